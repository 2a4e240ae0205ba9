"""A write that fails leaves the earlier file whole, and nothing else behind."""

import errno
import os
import subprocess
import sys

import pytest

from hotloop.errors import FileError
from hotloop.storage.atomic import replacing, require_writable


@pytest.fixture
def earlier(tmp_path):
    path = tmp_path / "model"
    path.write_text("earlier")
    return path


def test_a_full_disk_leaves_the_earlier_file(earlier):
    with pytest.raises(FileError, match="No space left"), replacing(earlier) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert earlier.read_text() == "earlier"
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_kill_leaves_the_earlier_file(earlier):
    script = "import os, sys\nfrom hotloop.storage.atomic import replacing\n"
    script += "with replacing(sys.argv[1]) as draft:\n    draft.write_text('half')\n    os._exit(9)"
    assert subprocess.run([sys.executable, "-c", script, earlier]).returncode == 9
    assert earlier.read_text() == "earlier"


def test_a_link_and_the_permissions_are_kept(earlier):
    earlier.chmod(0o640)
    link = earlier.with_name("latest")
    link.symlink_to(earlier)
    with replacing(link) as draft:
        draft.write_text("later")
    assert link.is_symlink() and earlier.read_text() == "later"
    assert earlier.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(("name", "cause"), [(".", "is a folder"), ("no/model", "does not exist"), ("model", "input")])
def test_an_unwritable_path_is_refused_with_its_cause(earlier, name, cause):
    with pytest.raises(FileError, match=cause):
        require_writable(earlier.parent / name, earlier)
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_stream_is_refused():
    with pytest.raises(FileError, match="it is a stream"):
        require_writable("/dev/stdout")

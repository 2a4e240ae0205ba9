"""A signal leaves no temporary file."""

import os
import signal

import pytest

from hotloop.storage.atomic import replacing
from hotloop.storage.temporary import temporary_folder
from tests.support.runs import python

WRITER = """
import os, signal, sys
from hotloop.storage.atomic import replacing
from hotloop.storage.temporary import temporary_folder
number = int(sys.argv[2])
signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
with temporary_folder() as folder, replacing(sys.argv[1]) as draft:
    (folder / "rows").write_text("rows")
    with temporary_folder():
        draft.write_text("half")
    print(len(os.listdir(folder.parent)), flush=True)
    signal.raise_signal(number)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_removes_them_and_still_ends_the_process(number, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "model").write_text("earlier")
    result = python("-c", WRITER, tmp_path / "model", int(number))
    assert (result.returncode, result.stdout) == (-number, "3\n")
    assert os.listdir(tmp_path) == ["model"] and (tmp_path / "model").read_text() == "earlier"


def test_a_forked_child_that_is_terminated_leaves_its_parents_folder():
    script = """
import os, signal
from hotloop.storage.temporary import temporary_folder
with temporary_folder() as folder:
    if not os.fork():
        signal.raise_signal(signal.SIGTERM)
    print(os.waitstatus_to_exitcode(os.wait()[1]), folder.exists())
"""
    assert python("-c", script).stdout == f"{-signal.SIGTERM} True\n"


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, print], ids=["default", "ignored", "own"])
def test_a_programs_handlers_are_its_own(handler, tmp_path):
    before = signal.signal(signal.SIGHUP, handler)
    try:
        with temporary_folder() as folder, replacing(tmp_path / "model"):
            assert (signal.getsignal(signal.SIGHUP) == handler) == (handler != signal.SIG_DFL)
        assert signal.getsignal(signal.SIGHUP) == handler and not folder.exists()
    finally:
        signal.signal(signal.SIGHUP, before)

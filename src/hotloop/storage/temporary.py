"""Temporary files and folders that are removed however the process ends, short of SIGKILL.

An error or Ctrl-C unwinds through the block that owns the path. SIGTERM and SIGHUP end Python without unwinding, so
while such a path exists they get a handler, which removes it and then lets the signal end the process as usual.
"""

import os
import secrets
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

# The signals that ask a process to end. Windows has no SIGHUP.
ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

_owners: dict[Path, int] = {}  # each path, with the id of its process: a forked child must leave its parent's alone


@contextmanager
def removed_afterwards(path: Path) -> Iterator[Path]:
    """Around the life of a file or folder that the block makes at `path`, which must be a new name."""
    _owners[path] = os.getpid()
    _swap_handlers(signal.SIG_DFL, _remove_all_and_end)
    try:
        yield path
    finally:
        _remove(path)
        del _owners[path]
        if not _owners:
            _swap_handlers(_remove_all_and_end, signal.SIG_DFL)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A new folder in TMPDIR, which only this user can read."""
    with removed_afterwards(Path(tempfile.gettempdir(), f"hotloop-{secrets.token_hex(8)}")) as folder:
        folder.mkdir(mode=0o700)
        yield folder


def _swap_handlers(old: Any, new: Any) -> None:
    """A program's own handlers stay. Only the main thread may set one."""
    if threading.current_thread() is threading.main_thread():
        for number in ENDING_SIGNALS:
            if signal.getsignal(number) == old:
                signal.signal(number, new)


def _remove_all_and_end(number: int, frame: object) -> None:
    for path in list(_owners):
        _remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # the first process of a container survives the signal


def _remove(path: Path) -> None:
    if _owners.get(path) == os.getpid():
        with suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

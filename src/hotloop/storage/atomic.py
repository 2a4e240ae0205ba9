"""Replacing a file in one step: a reader, a crash or a full disk finds the earlier file or the new one, whole."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from hotloop.distributed import world
from hotloop.errors import FileError, InputError
from hotloop.storage.temporary import removed_afterwards, temporary_folder

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def _draft_for(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """The file that `path` leads to, and a new empty file in its folder, which is removed afterwards."""
    final = Path(os.path.realpath(path))
    draft = final.parent / f".hotloop-{secrets.token_hex(8)}.tmp"
    try:
        if os.fspath(path) in ("-", "/dev/stdout", "/dev/stderr"):  # a log that they lead to would be replaced
            raise OSError("it is a stream, and the name of a file is needed")
        if final.exists() and not final.is_file():
            raise OSError("it is a folder" if final.is_dir() else "it is not a regular file")
        with removed_afterwards(draft):
            draft.touch(exist_ok=False)
            yield final, draft
    except FileError:  # of another file, which the block was reading
        raise
    except OSError as error:
        reason = f"the folder {final.parent} does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise FileError(f"Cannot write {os.fspath(path)}: {reason or error}.") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary file to write, which takes the place of `path` if the block ends without an error.

    Ranks run the same code, and only the file of rank 0 is kept.
    """
    if world().rank:
        with temporary_folder() as folder:
            yield folder / "discarded"
        return
    with _draft_for(path) as (final, draft):
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if final.exists():
            shutil.copymode(final, draft)
        draft.replace(final)


def require_writable(path: PathLike, *inputs: PathLike | None) -> None:
    """Refuses, before the work begins, a path that cannot be written or that is one of the work's inputs."""
    if world().rank:
        return
    with _draft_for(path) as (final, _):
        if final.exists() and any(source and os.path.exists(source) and final.samefile(source) for source in inputs):
            raise OSError("it is also an input, which would be lost")


def require_own_files(outputs: Mapping[str, PathLike | None], *inputs: PathLike | None) -> None:
    """As `require_writable`, for the files that a command's options name, of which no two may be the same."""
    given = [path for path in outputs.values() if path]
    if len(set(map(os.path.realpath, given))) < len(given):
        *others, last = outputs
        raise InputError(f"{', '.join(others)} and {last} must each name a file of its own.")
    for path in given:
        require_writable(path, *inputs)

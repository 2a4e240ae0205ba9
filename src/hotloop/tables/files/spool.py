"""A matrix that is written to a temporary file row by row, and then mapped from it."""

import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from hotloop.distributed import world
from hotloop.errors import FileError
from hotloop.storage.temporary import temporary_folder


def spooled(like: Sequence[NDArray[Any]], pieces: Iterator[Sequence[NDArray[Any]]]) -> list[NDArray[Any]]:
    """For each array of `like`, its rows and then those of its fellow in each piece.

    The ranks of one machine share the files, and only the first of them reads the pieces.
    """
    group = world()
    with needing_room("the prepared rows"), ExitStack() as stack:
        files = [stack.enter_context(_nameless_file()) for _ in like]
        if group.local_rank == 0:
            _append(files, like, like)
            for piece in pieces:
                _append(files, like, piece)
            for file in files:
                file.flush()
        group.all_gather(None)
        maps = [np.memmap(file, array.dtype, "r") for file, array in zip(files, like, strict=True)]
        return [flat.reshape(-1, *array.shape[1:]) for flat, array in zip(maps, like, strict=True)]


@contextmanager
def needing_room(contents: str) -> Iterator[None]:
    """Around the writing of a temporary file, so that a full disk is not blamed on the user's file."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(
            f"Cannot keep {contents} in {tempfile.tempdir or 'a temporary folder'}: {error.strerror or error}. Set "
            "TMPDIR to a folder on a disk with more room."
        ) from error


def _append(files: Sequence[BinaryIO], like: Sequence[NDArray[Any]], piece: Sequence[NDArray[Any]]) -> None:
    for file, first, array in zip(files, like, piece, strict=True):
        file.write(np.ascontiguousarray(array, first.dtype).data)


@contextmanager
def _nameless_file() -> Iterator[BinaryIO]:
    """It loses its name before it is filled, so that not even a kill leaves it behind."""
    group, host = world(), socket.gethostname()
    if group.size == 1:
        with tempfile.TemporaryFile() as file:
            yield file
        return
    with ExitStack() as stack:
        with temporary_folder() as folder:
            own = folder / "rows"
            own.touch()
            shared = next(path for other, path in group.all_gather((host, str(own))) if other == host)
            opened = stack.enter_context(open(shared, "r+b"))
            group.all_gather(None)
        yield opened

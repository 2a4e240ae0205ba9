"""Reading arrays that may be mapped from files larger than memory."""

import mmap
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from hotloop.errors import InputError

PIECE_BYTES = 1 << 22
_MAPPED_AT_ONCE = 1 << 21  # reading one byte may map this many around it
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def mapping_of(array: Any) -> mmap.mmap | None:
    """The map of the file that holds an array, unless the array may have changes that the file lacks."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return None if array.mode == "c" else array.base
        array = array.base
    return None


def release(rows: NDArray[Any]) -> None:
    """Stops counting a mapped array's pages as this process's memory. They are mapped again if they are read."""
    mapping = mapping_of(rows)
    if mapping is not None and rows.size and hasattr(mmap, "MADV_DONTNEED"):
        origin = np.frombuffer(mapping, np.uint8).ctypes.data
        low, high = byte_bounds(rows)
        start = max(0, low - origin - _MAPPED_AT_ONCE) // mmap.PAGESIZE * mmap.PAGESIZE
        mapping.madvise(mmap.MADV_DONTNEED, start, high - origin + _MAPPED_AT_ONCE - start)


def pieces(rows: int, row_bytes: int) -> Iterator[slice]:
    """Runs of rows that are small enough to copy freely."""
    length = max(1, PIECE_BYTES // row_bytes)
    return (slice(start, min(rows, start + length)) for start in range(0, rows, length))


def gather(array: NDArray[Any], rows: NDArray[np.int64], out: NDArray[Any]) -> None:
    """Copies the numbered rows to `out`, in its type. It is quickest if they come in long runs."""
    out = out.reshape(len(rows), *array.shape[1:])
    if mapping_of(array) is not None:  # run by run, so that few pages are mapped at a time
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(rows) != 1) + 1, len(rows)]):
            out[start:stop] = run = array[rows[start] : rows[stop - 1] + 1]
            release(run)
    elif array.dtype == out.dtype and array.flags.c_contiguous and array.flags.aligned:  # or `take` copies it all
        array.take(rows, 0, out, "clip")
    else:
        out[...] = array[rows]


def as_bytes(size: object, name: str) -> int:
    """From a number of bytes, or from a size such as "2GB" or "512 MiB"."""
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d\d?)?) ?([kmgt]i?)?b?", str(size).strip().lower())
    count = int(min(float(match[1]), 2**62) * _UNITS[match[2] or ""]) if match else 0
    if count < 1:
        raise InputError(f'{name} must be a number of bytes, or a size such as "2GB", got {size!r}.')
    return count


def in_words(size: float) -> str:
    unit = next((unit for unit in "tgmk" if size >= _UNITS[unit]), "")
    return f"{size / _UNITS[unit]:.3g} {unit.upper()}B"

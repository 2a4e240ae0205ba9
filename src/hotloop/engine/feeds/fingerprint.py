"""Telling one data set from another at a bounded cost."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.backends.protocol import Array, Backend
from hotloop.sizes import ceil_div

_RUNS = 64
_NUMBERS_PER_RUN = 1 << 18


def checksum(shape: tuple[int, ...], read: Callable[[int, int], NDArray[Any]]) -> int:
    """Of a matrix's shape and the rows that `read(start, stop)` gives: all of a small one, or evenly spread runs."""
    rows, width = shape
    length = max(1, _NUMBERS_PER_RUN // width)
    total = zlib.crc32(f"{rows} {width}".encode())
    for start in range(0, rows, max(length, ceil_div(rows, _RUNS))):
        total = zlib.crc32(np.ascontiguousarray(read(start, min(rows, start + length))).data, total)
    return total


def table_checksum(backend: Backend, table: Array) -> int:
    return checksum(table.shape, lambda start, stop: backend.read(table[start:stop]))

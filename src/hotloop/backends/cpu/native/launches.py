"""Kernels and their launches, as plain data.

Every kernel is a function `void kernel(int64 *arguments)`. A launch calls it once for each of its *parts*, which write
different memory, so that threads can run them at once.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from hotloop.backends.cpu.kernels import CACHE_LINE
from hotloop.ir import Value
from hotloop.sizes import ceil_div

ELEMENTS_PER_MICROSECOND = 5_000  # that one core computes, loads or stores, over the ops of a typical kernel
_LEAST_MICROSECONDS = 0.05
_MICROSECONDS_PER_PART = 3.0  # what one more part adds: handing it over, and moving its data between cores


@dataclass(frozen=True)
class Address:
    """Of a matrix in memory, plus so many bytes."""

    of: Value
    offset: int = 0


@dataclass(frozen=True)
class RowCount:
    """Of a matrix in memory. That of a table is not known until the program runs."""

    of: Value


@dataclass(frozen=True)
class Scratch:
    """An address in memory that a launch has to itself while it runs.

    The first cache line holds zeros before and after each launch, and the rest holds anything.
    """

    offset: int


Argument: TypeAlias = int | Address | RowCount | Scratch
Part: TypeAlias = Mapping[str, Argument]


@dataclass(frozen=True)
class Kernel:
    """source: a module of LLVM's intermediate language.

    parameters: in order. Each is a name, for which every part gives an argument, or else the argument itself.
    """

    source: str
    parameters: tuple[str | Argument, ...]

    def arguments(self, part: Part) -> list[Argument]:
        return [part[x] if isinstance(x, str) else x for x in self.parameters]


@dataclass(frozen=True)
class Launch:
    """microseconds: a guess at its time on one core, from its sizes alone.

    scratch: the bytes that all parts together need.
    """

    kernel: Kernel
    parts: Sequence[Part]
    microseconds: float
    scratch: int = 0


def count_parts(microseconds: float, most: int) -> int:
    """The number that makes `microseconds / parts + parts * _MICROSECONDS_PER_PART` about least."""
    return max(1, min(most, int(math.sqrt(microseconds / _MICROSECONDS_PER_PART))))


def spans(size: int, parts: int, unit: int = 1) -> list[tuple[int, int]]:
    """Cuts `range(size)` at multiples of `unit`, into at most so many runs of nearly one length."""
    units = ceil_div(size, unit)
    edges = sorted({min(size, units * part // parts * unit) for part in range(parts + 1)})
    return list(pairwise(edges))


def scratch_of_parts(size: int, parts: int) -> tuple[list[Scratch], int]:
    """So many bytes for each part, in cache lines of its own, and what they come to."""
    step = ceil_div(size, CACHE_LINE) * CACHE_LINE
    return [Scratch(CACHE_LINE + part * step) for part in range(parts)], CACHE_LINE + parts * step


def over_spans(kernel: Kernel, size: int, microseconds: float, threads: int, scratch: int = 0) -> Launch:
    """Each part gets a span of `range(size)` as `first` and `stop`, so many bytes as `scratch`, and `parts`."""
    each = spans(size, count_parts(microseconds, threads))
    scratches, total = scratch_of_parts(scratch, len(each))
    parts: list[Part] = [
        {"first": first, "stop": stop, "scratch": own, "parts": len(each)}
        for (first, stop), own in zip(each, scratches, strict=True)
    ]
    return Launch(kernel, parts, _LEAST_MICROSECONDS + microseconds, total)

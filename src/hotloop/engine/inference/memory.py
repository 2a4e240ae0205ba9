"""Keeping inference within the device's memory, whatever shapes come and however small the card."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from hotloop.errors import OutOfMemoryError

_SHAPES_KEPT = 6

S = TypeVar("S", bound=Hashable)
T = TypeVar("T")


class Recent(Generic[T]):
    """Compiled things by shape. Only the last few are kept, so that memory is bounded whatever shapes come."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, T] = {}

    def get(self, shape: Hashable, build: Callable[[], T]) -> T:
        if shape not in self._kept and len(self._kept) == _SHAPES_KEPT:
            del self._kept[next(iter(self._kept))]
        if shape not in self._kept and self._kept:
            with suppress(OutOfMemoryError):
                self._kept[shape] = build()
            if shape not in self._kept:  # the others may be what is in the way
                self._kept.clear()
        self._kept[shape] = self._kept.pop(shape) if shape in self._kept else build()
        return self._kept[shape]


class LargestThatFits:
    """The size of a prediction's batches is hotloop's choice and changes no result, so it gives way to memory."""

    def __init__(self) -> None:
        self._too_large: set[Hashable] = set()

    def run(self, shapes: Sequence[S], work: Callable[[S], T]) -> T:
        """`work` with the first of `shapes` for which it finds the memory. If the last is too large, it raises."""
        failed = []
        for shape in [x for x in shapes[:-1] if x not in self._too_large]:
            with suppress(OutOfMemoryError):
                result = work(shape)
                break
            failed.append(shape)
        else:
            result = work(shapes[-1])
        self._too_large.update(failed)  # only now is it known that their size was the cause
        return result


def halvings(size: int, least: int = 1) -> list[int]:
    """`size`, half of it, and so on down to `least`."""
    return [size >> shift for shift in range(max(1, (size // least).bit_length()))]

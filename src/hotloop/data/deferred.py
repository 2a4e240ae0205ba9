"""An array that is read only when it is needed, so that a model's weights need never all be in memory twice."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class Deferred:
    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Deferred":
        """For an array that nothing else will change."""
        return cls(array.shape, lambda: array)

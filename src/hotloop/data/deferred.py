"""An array that is read only when it is needed, so that a model's weights need never all be in memory twice."""

from collections.abc import Callable, Mapping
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


def deferred(arrays: Mapping[str, Any]) -> dict[str, Deferred]:
    """So that a trainer makes no copy of them before it is built. Any of them may be deferred already."""
    return {name: x if isinstance(x, Deferred) else Deferred.of(x) for name, x in arrays.items()}

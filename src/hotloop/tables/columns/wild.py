"""Cells that lie far from the rest of their column: an outlier, a code such as -999, or a change of unit."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotloop.tables.table import library_of, to_host

_GAP = 10  # how many times wider than the upper or lower two thirds of the tame values a gap to a wild one is
_MOST_WILD_SHARE = 0.05  # of the rows, unless they hold only a few codes
_MOST_CODES = 3
_SAMPLE_ROWS = 100_000
_FAR_FOR_MOST, _FAR_FOR_ONE = 1, 10  # in widths of the training range: for most rows, and for a single one


class TameRange(NamedTuple):
    """The least and the greatest tame value of a sample, and the fences beyond which any value is wild."""

    low: float = -np.inf
    high: float = np.inf
    low_fence: float = -np.inf
    high_fence: float = np.inf


def tame_range(ordered: NDArray[np.float64]) -> TameRange:
    """Of a column's sorted sample. It goes by distinct values, so that neither many zeros nor many codes mislead it."""
    ordered = ordered[np.isfinite(ordered)]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    if len(starts) < 2:
        return TameRange()
    values, counts = ordered[starts], np.diff(starts, append=len(ordered))
    with np.errstate(over="ignore"):
        high, high_fence = _upper_edge(values, counts)
        low, low_fence = _upper_edge(-values[::-1], counts[::-1])
    return TameRange(-low, high, -low_fence, high_fence)


def _upper_edge(values: NDArray[np.float64], counts: NDArray[np.intp]) -> tuple[float, float]:
    """The greatest tame value and its fence. At most the last third of the distinct values is wild."""
    base = values[(len(values) - 1) // 3]
    edges = values[len(values) - 1 - len(values) // 3 :]
    fences = edges + _GAP * (edges - base)
    for at in np.flatnonzero(edges[1:] > fences[:-1]):
        wild = len(edges) - 1 - at
        if wild <= _MOST_CODES or counts[-wild:].sum() <= _MOST_WILD_SHARE * counts.sum():
            return edges[at], fences[at]
    return edges[-1], fences[-1]


def wild_targets(numbers: NDArray[Any]) -> tuple[int, str] | None:
    """The first row whose target is wild, if any is, and the end of a warning about it. NaN is no target."""
    tame = tame_range(np.sort(numbers[:: max(1, len(numbers) // _SAMPLE_ROWS)].astype(np.float64)))
    rows = np.flatnonzero((numbers < tame.low_fence) | (numbers > tame.high_fence))
    if not 0 < len(rows) <= len(numbers) / 3:
        return None
    others = f", like {len(rows) - 1:,} more," if len(rows) > 1 else ""
    return int(rows[0]), (
        f"is {numbers[rows[0]]:g}, and{others} far from the other targets, which lie from {tame.low:g} to "
        f"{tame.high:g}. It will outweigh them."
    )


class FarCells:
    """Looks through blocks of numbers for those far outside `low` to `high`, each column's range in training."""

    def __init__(self, low: NDArray[np.float64], high: NDArray[np.float64]) -> None:
        self._found: list[tuple[NDArray[Any], NDArray[Any]]] = []
        self._width = np.where(high > low, high - low, np.maximum(np.abs(low), 1))
        self._reach = self._width * (0.5 + _FAR_FOR_MOST)
        self._middle = (low + high) / 2

    def look(self, block: Any) -> None:
        library = library_of(block)
        distances = library.abs(block - library.asarray(self._middle))
        outside = distances > library.asarray(self._reach)
        if outside.any():
            rows = library.where(outside, distances, 0).argmax(axis=0)
            farthest = block[rows, library.arange(block.shape[1])]
            self._found.append((to_host(outside.sum(axis=0)), to_host(farthest)))

    def farthest(self, rows: int) -> dict[int, float]:
        """Of each column that is far outside in most of the `rows`, or very far in one."""
        if not self._found:
            return {}
        counts, values = map(np.array, zip(*self._found, strict=True))
        distances = np.where(counts > 0, np.abs(values - self._middle), 0)
        is_far = (2 * counts.sum(axis=0) > rows) | (distances.max(axis=0) > self._width * (0.5 + _FAR_FOR_ONE))
        return {int(at): float(values[distances[:, at].argmax(), at]) for at in np.flatnonzero(is_far)}

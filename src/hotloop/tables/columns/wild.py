"""Cells that lie far from the rest of their column: an outlier, a code such as -999, or a change of unit."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import to_host
from hotloop.tables.table import library_of

_GAP = 10  # how many times wider than the upper or lower two thirds of the tame values a gap to a wild one is
_GAP_TO_ALL = 3  # and than all of them, since those two thirds may be one value in several roundings
_MOST_CODES = 5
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
        low, high = np.inf, -np.inf
        for _ in range(2):  # the second time, each end knows about where the other is
            upper, lower = _upper_edge(values, counts, low), _upper_edge(-values[::-1], counts[::-1], -high)
            low, high = -lower[0], upper[0]
    return TameRange(low, high, -lower[1], upper[1])


def _upper_edge(values: NDArray[np.float64], counts: NDArray[np.intp], low: float) -> tuple[float, float]:
    """The greatest tame value and its fence. At most a few codes, or a third of the distinct values, are wild."""
    distinct = len(values)
    places = np.arange(max(1, distinct - 1 - max(distinct // 3, _MOST_CODES)), distinct)
    edges = values[places]
    thirds = values[np.minimum(places // 2, (distinct - 1) // 3)]
    fences = edges + np.maximum(_GAP * (edges - thirds), _GAP_TO_ALL * (edges - low))
    for at in np.flatnonzero(edges[1:] > fences[:-1]):
        if _are_wild(values, counts, places[at] + 1):
            return edges[at], fences[at]
    return edges[-1], fences[-1]


def _are_wild(values: NDArray[np.float64], counts: NDArray[np.intp], first: int) -> bool:
    """Whether the values from `first` on, beyond a gap, are strays. In 0, 5, 100, 250 and 500 they are not."""
    wild, share = len(values) - first, counts[first:].sum() / counts.sum()
    # Codes are no more than the tame values. To fill most of the rows and still be codes, they must be far fewer.
    are_codes = wild <= np.clip(first if share < 0.5 else len(values) // 10, 1, _MOST_CODES)
    are_outliers = share <= (0.05 if wild <= len(values) // 3 else 0.01)
    are_one_cluster = share <= 1 / 3 and values[-1] - values[first] <= (values[first] - values[first - 1]) / 20
    return bool(are_codes or are_outliers or are_one_cluster)


def wild_targets(numbers: NDArray[Any]) -> tuple[int, str] | None:
    """The first row whose target is wild, if any is, and the end of a warning about it. NaN is no target."""
    tame = tame_range(np.sort(numbers[:: max(1, len(numbers) // _SAMPLE_ROWS)].astype(np.float64)))
    rows = np.flatnonzero((numbers < tame.low_fence) | (numbers > tame.high_fence))
    if not 0 < len(rows) < len(numbers) / 2:
        return None
    others = f", like {len(rows) - 1:,} more," if len(rows) > 1 else ""
    return int(rows[0]), (
        f"is {numbers[rows[0]]:g}, and{others} far from the other targets, which lie from {tame.low:g} to "
        f"{tame.high:g}. It will outweigh them."
    )


class FarCells:
    """Looks through blocks of numbers for those far outside `low` to `high`, each column's range in training.

    `width` is that of the range of its tame cells.
    """

    def __init__(self, low: NDArray[np.float64], high: NDArray[np.float64], width: NDArray[np.float64]) -> None:
        self._found: list[tuple[NDArray[Any], NDArray[Any]]] = []
        self._low, self._high = low, high
        self._width = np.where(width > 0, width, np.maximum(np.abs(low), 1))

    def look(self, block: Any) -> None:
        library = library_of(block)
        reach = _FAR_FOR_MOST * self._width
        floor, ceiling = library.asarray(self._low - reach), library.asarray(self._high + reach)
        outside = (block < floor) | (block > ceiling)
        if outside.any():
            rows = library.where(outside, library.maximum(floor - block, block - ceiling), 0).argmax(axis=0)
            farthest = block[rows, library.arange(block.shape[1])]
            self._found.append((to_host(outside.sum(axis=0)), to_host(farthest)))

    def farthest(self, rows: int) -> dict[int, float]:
        """Of each column that is far outside in most of the `rows`, or very far in one."""
        if not self._found:
            return {}
        counts, values = map(np.array, zip(*self._found, strict=True))
        distances = np.where(counts > 0, np.maximum(self._low - values, values - self._high), 0)
        is_far = (2 * counts.sum(axis=0) > rows) | (distances.max(axis=0) > _FAR_FOR_ONE * self._width)
        return {int(at): float(values[distances[:, at].argmax(), at]) for at in np.flatnonzero(is_far)}

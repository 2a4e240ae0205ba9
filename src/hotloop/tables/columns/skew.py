"""Evening out skewed columns, whose scale is set by a long tail while most rows crowd together.

Such a column's standardized values move halfway to their *normal scores*: the values that a normal distribution has at
the same ranks. The ranks spread the crowd, and the other half keeps the distances in the tail.

The *shifts* of a matrix are an array of (2, columns, knots): rising places, and what is added at each. Between two
places the shift is interpolated, and beyond the outermost it stays the same. A column that is not skewed has zeros.
"""

from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.tables.table import library_of

_NORMAL = NormalDist()
_KNOTS = np.array([_NORMAL.cdf(score) for score in np.linspace(-3, 3, 25)])  # as shares of the rows
_LEAST_ROWS = 1_000  # the ranks of fewer are too noisy
_BULK = 2.0  # the scores within which a column is judged
_LEAST_SKEW = 0.75  # between a value and its score. Even spreads and sines stay below it
_SHARE = 0.5
# Values that differ only by rounding share a rank. Or 0.1 + 0.2 would land far from the 0.3 that a file makes of it.
_ROUNDING = 1e-6  # of a value as it was given: a few of fp32's steps
_ROUNDING_RANGE = (1e-9, 1e-3)  # once standardized. The least is for what a subtraction leaves in place of 0


def learn_shifts(ordered: NDArray[np.float64], zeros: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """`ordered` has a row of standardized values for each column, sorted with NaN last. None if none is skewed.

    zeros: where each column's 0 lies among them.
    """
    shifts = np.stack([_shifts_of(x[~np.isnan(x)], zero) for x, zero in zip(ordered, zeros, strict=True)], axis=1)
    return shifts if shifts.any() else None


def _shifts_of(ordered: NDArray[np.float64], zero: float) -> NDArray[np.float64]:
    none = np.zeros((2, len(_KNOTS)))
    if len(ordered) < _LEAST_ROWS:
        return none
    places = ordered[(_KNOTS * len(ordered)).astype(np.intp)]
    rounding = np.clip(_ROUNDING * np.abs(places - zero), *_ROUNDING_RANGE)
    middle_ranks = (ordered.searchsorted(places - rounding) + ordered.searchsorted(places + rounding, "right")) / 2
    scores = np.array([_NORMAL.inv_cdf(rank / len(ordered)) for rank in middle_ranks])
    shifts = scores - places
    shifts -= np.interp(0, places, shifts)  # the centre stays, since a missing value is put there
    if len(np.unique(middle_ranks)) < 3 or np.abs(shifts[np.abs(scores) <= _BULK]).max() < _LEAST_SKEW:
        return none
    return np.stack([places, _SHARE * shifts])


def shift(block: Any, shifts: NDArray[np.float64]) -> None:
    """Changes a block of standardized rows in place."""
    library = library_of(block)
    for at in np.flatnonzero(shifts[1].any(axis=1)):
        block[:, at] += library.interp(block[:, at].copy(), *map(library.asarray, shifts[:, at]))

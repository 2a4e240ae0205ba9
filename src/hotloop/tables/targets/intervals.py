"""Intervals around a regressor's predictions, from its errors on held-out rows: split conformal prediction.

An error is measured in *spreads*: the mean absolute error of held-out rows with a like *key*, such as the prediction
itself. So an interval is wide where the model errs much.

An ensemble's errors are each of one fold's members, and the mean of all folds errs less. Its mean squared error is that
of the folds less the variance among them (Krogh and Vedelsby, 1995), so the errors are narrowed by that much.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.storage.model_file import ModelFile, grouped

_LEAST_ROWS_OF_A_KNOT = 200
_MOST_KNOTS = 10
_MOST_ERRORS = 2001
_WILD_ERRORS = 0.01  # the share of rows whose errors are larger than any disagreement counts for
_MOST_NARROWING = 0.5  # of the variance. A smaller rest would be the difference of two estimates that are nearly equal
_TINY = 1e-6  # in encoded units


@dataclass(frozen=True)
class Intervals:
    """Each array but `rows` has a column for each of y, and all is in encoded units.

    knots, spreads: rising keys, and the spread at each. It is a straight line between them, and level beyond.
    errors: in spreads, sorted: all of them, or evenly spaced ones of many.
    rows: how many were held out, as one number.
    """

    knots: NDArray[np.float64]
    spreads: NDArray[np.float64]
    errors: NDArray[np.float64]
    rows: NDArray[np.int64]

    @classmethod
    def learn(
        cls, centres: NDArray[Any], keys: NDArray[Any], encoded: NDArray[Any], disagreement: NDArray[Any] | None = None
    ) -> Self:
        """`disagreement` is each row's variance of the centres among an ensemble's folds."""
        errors, count = encoded.astype(np.float64) - centres, len(encoded)
        bands = np.array_split(np.argsort(keys, axis=0), np.clip(count // _LEAST_ROWS_OF_A_KNOT, 1, _MOST_KNOTS))
        knots = np.array([np.median(np.take_along_axis(keys, band, 0), axis=0) for band in bands], np.float64)
        knots += _TINY * np.arange(len(bands))[:, None]  # so that no two are equal
        spreads = np.array([np.abs(np.take_along_axis(errors, band, 0)).mean(axis=0) for band in bands]) + _TINY
        of_rows = _interpolated(keys, knots, spreads)
        in_spreads = np.sort(errors / of_rows, axis=0)
        if disagreement is not None:
            in_spreads = _narrowed(in_spreads, disagreement / of_rows**2)
        kept = np.linspace(0, count - 1, min(count, _MOST_ERRORS)).round().astype(np.intp)
        return cls(knots, spreads, in_spreads[kept], np.array([count]))

    def spreads_at(self, keys: NDArray[Any]) -> NDArray[np.float64]:
        return _interpolated(keys, self.knots, self.spreads)

    def error_bounds(self, coverage: float) -> NDArray[np.float64]:
        """The least and the greatest error, in spreads, that leave half of the other rows on either side."""
        count = int(self.rows[0])
        rank = math.floor((count + 1) * (1 - coverage) / 2 + 1e-9)  # counted from 1
        if rank == 0:
            needed = math.ceil(2 / (1 - coverage) - 1 - 1e-9)
            raise InputError(f"A coverage of {coverage} needs {needed:,} held-out rows, and this model had {count:,}.")
        place = (rank - 1) * (len(self.errors) - 1) // max(count - 1, 1)
        return self.errors[[place, -1 - place]]

    def saved(self) -> dict[str, NDArray[Any]]:
        return grouped("interval", vars(self))

    @classmethod
    def restore(cls, file: ModelFile, width: int) -> Self | None:
        if not (arrays := file.group("interval")):
            return None
        found = cls(**arrays)
        are_columns = all(x.shape[1:] == (width,) and len(x) for x in (found.knots, found.errors))
        if not are_columns or found.knots.shape != found.spreads.shape or found.rows.shape != (1,):
            raise InputError(f"its intervals are not for {width:,} columns.")
        return found


def _narrowed(errors: NDArray[np.float64], disagreement: NDArray[Any]) -> NDArray[np.float64]:
    """With the mean `disagreement` taken out of their variance. A few odd rows must not narrow every interval."""
    mean = errors.mean(axis=0)
    counted = np.minimum(disagreement, np.quantile((errors - mean) ** 2, 1 - _WILD_ERRORS, axis=0))
    share = np.minimum(counted.mean(axis=0) / (errors.var(axis=0) + _TINY), _MOST_NARROWING)
    return mean + (errors - mean) * np.sqrt(1 - share)


def _interpolated(keys: NDArray[Any], knots: NDArray[Any], values: NDArray[Any]) -> NDArray[np.float64]:
    return np.column_stack([np.interp(*columns) for columns in zip(keys.T, knots.T, values.T, strict=True)])

"""Standardizing columns: in float64, a block of rows at a time, on the device where the matrix is.

A matrix here is anything with a shape from which rows can be taken. NaN is a missing value.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import to_host
from hotloop.data.threads import in_threads
from hotloop.tables.columns.skew import learn_shifts, shift
from hotloop.tables.columns.wild import TameRange, tame_range
from hotloop.tables.table import Selection, library_of

_HOST_BLOCK = 1 << 18  # elements: a block in float64 stays in a core's cache
_GPU_BLOCK = 1 << 24
_LEAST_BLOCK_ROWS = 256
_SAMPLE_ELEMENTS = 1 << 21
_LEAST_SAMPLE_ROWS = 1_000
_NORMAL_DECILE_RANGE = 2.563  # from the first to the ninth decile, in deviations


class NotFiniteError(ArithmeticError):
    """A value is infinite, or is too large for fp32 once standardized. The caller knows how to name it."""


class Survey(NamedTuple):
    """Of each column: how many values it lacks, and its least and its greatest value."""

    absent: NDArray[np.int64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def _each_block(matrix: Any, rows: Selection, work: Callable[[slice, Any], Any]) -> list[Any]:
    """`work(span, block)` for each span of the selected rows, in order. A block is a float64 copy for `work` to use."""
    library = library_of(matrix)
    size = max(_LEAST_BLOCK_ROWS, (_HOST_BLOCK if library is np else _GPU_BLOCK) // max(matrix.shape[1], 1))
    spans = [slice(start, start + size) for start in range(0, matrix.shape[0] if rows is None else len(rows), size)]

    def run(span: slice) -> Any:
        if rows is not None and isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous:
            block = matrix.take(rows[span], axis=0)  # several times faster than indexing
        else:
            block = matrix[span if rows is None else library.asarray(rows[span])]
        with np.errstate(over="ignore", invalid="ignore"):
            return work(span, block.astype(np.float64, order="C"))

    return in_threads(run, spans, len(spans) * _HOST_BLOCK) if library is np else list(map(run, spans))


def _sorted_sample(matrix: Any, rows: Selection, weights: NDArray[Any] | None) -> NDArray[np.float64]:
    """For each column a row of its values, sorted with NaN last, from a sample of the rows that have weight."""
    count = matrix.shape[0] if rows is None else len(rows)
    chosen = np.flatnonzero(weights) if weights is not None and not weights.all() else None
    count = count if chosen is None else len(chosen)
    size = min(count, max(_LEAST_SAMPLE_ROWS, _SAMPLE_ELEMENTS // max(matrix.shape[1], 1)))
    sample = np.sort(np.random.default_rng(0).choice(count, size, replace=False, shuffle=False))
    for selection in (chosen, rows):
        sample = sample if selection is None else selection[sample]
    return np.sort(to_host(matrix[library_of(matrix).asarray(sample)]).T.astype(np.float64, order="C"))


def _deciles(ordered: NDArray[np.float64], low: NDArray[np.float64], high: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each column's first, fifth and ninth decile among its values from `low` to `high`. 0 if it has none."""
    first = (ordered < low[:, None]).sum(axis=1)
    last = np.maximum((ordered <= high[:, None]).sum(axis=1) - 1, 0)
    positions = first + np.round(np.array([[0.1], [0.5], [0.9]]) * (last - first)).astype(np.intp)
    return np.nan_to_num(ordered[np.arange(len(ordered)), positions], posinf=0, neginf=0)


@dataclass(frozen=True)
class Scaler:
    """`(x - mean) / scale` for each column.

    bounds: a lower and an upper one for each column, infinite on a side that had no wild cells. A result that is `d`
        beyond a bound is drawn in to `log(1 + d)` beyond it. None if no column had wild cells.
    shifts: then even out the skewed columns, as `skew.py` describes. None if there are none.
    """

    mean: NDArray[np.float64]
    scale: NDArray[np.float64]
    bounds: NDArray[np.float64] | None = None
    shifts: NDArray[np.float64] | None = None

    @classmethod
    def unlearned(cls) -> "Scaler":
        return cls(np.empty(0), np.empty(0))

    @classmethod
    def learn(
        cls,
        matrix: Any,
        rows: Selection = None,
        weights: NDArray[Any] | None = None,
        robust: bool = False,
        tame: bool = False,
    ) -> tuple["Scaler", Survey]:
        """The mean and deviation of the selected rows.

        `weights` is one column, with an entry for each selected row. `robust` takes the median instead, and the
        deviation that the deciles imply if that is smaller, so that long tails do not squeeze the other rows together.
        `tame` leaves wild cells out of all of these. With both, skewed columns are evened out.
        """
        library = library_of(matrix)
        ordered = _sorted_sample(matrix, rows, weights)
        ranges = [tame_range(column) if tame else TameRange() for column in ordered]
        least, greatest, low_fence, high_fence = np.reshape(ranges, (-1, 4)).T
        low, median, high = _deciles(ordered, least, greatest)
        # Sums of the differences from one of the values do not cancel under a large offset, and are 0 if all are equal.
        origin = library.asarray(median)
        floor, ceiling = library.asarray(low_fence - median), library.asarray(high_fence - median)

        def sums(span: slice, block: Any) -> Any:
            block -= origin
            weight = None if weights is None else library.asarray(weights[span], np.float64)
            total = np.full(block.shape[1], len(block) if weight is None else float(weight.sum()))
            absent = np.zeros(block.shape[1])
            lowest, highest = block.min(axis=0), block.max(axis=0)
            if not ((lowest >= floor) & (highest <= ceiling)).all():  # there is a gap or a wild cell
                gaps = library.isnan(block)
                absent = to_host(gaps.sum(axis=0))
                block[gaps] = 0
                lowest, highest = block.min(axis=0), block.max(axis=0)
                left_out = gaps | (block < floor) | (block > ceiling)
                block[left_out] = 0
                total = total - to_host((left_out if weight is None else left_out * weight).sum(axis=0))
            return *_moments(block, weight), total, absent, to_host(lowest), to_host(highest)

        blocks = np.array(_each_block(matrix, rows, sums))
        first, second, total, absent = blocks[:, :4].sum(axis=0)
        survey = Survey(absent.astype(np.int64), median + blocks[:, 4].min(axis=0), median + blocks[:, 5].max(axis=0))
        if not np.isfinite([second, survey.low, survey.high]).all():
            raise NotFiniteError
        offset, square = np.array([first, second]) / np.where(total > 0, total, 1)
        mean = median + offset
        scale = np.sqrt(np.maximum(square - offset**2, 0))
        if robust:
            implied = (high - low) / _NORMAL_DECILE_RANGE
            mean = np.where(implied > 0, median, mean)
            scale = np.where(implied > 0, np.minimum(scale, implied), scale)
        constant = scale <= 4 * np.finfo(np.float64).eps * np.abs(mean)
        scale = np.where(constant, np.maximum(np.abs(mean), 1), scale)
        is_wild = np.array([survey.low < low_fence, survey.high > high_fence])
        bounds = np.where(is_wild, (np.array([least, greatest]) - mean) / scale, [[-np.inf], [np.inf]])
        scaler = cls(mean, scale, bounds if is_wild.any() else None)
        if robust and tame and len(ordered):
            with np.errstate(over="ignore"):
                scaler._standardize(ordered.T)
            scaler = replace(scaler, shifts=learn_shifts(ordered, -mean / scale))
        return scaler, survey

    def apply(
        self, matrix: Any, rows: Selection, out: Any, watch: Callable[[Any], None] | None = None
    ) -> NDArray[np.bool_]:
        """Writes the selected rows, standardized and with 0 where one is missing, and says which columns had gaps.

        `watch` is shown each block of rows as it was.
        """
        library = library_of(matrix)
        complete = np.zeros(len(self.mean), bool)

        def standardize(span: slice, block: Any) -> NDArray[np.bool_]:
            if watch:
                watch(block)
            self._standardize(block)
            out[span] = block
            if library.isfinite(out[span]).all():
                return complete
            gaps = library.isnan(block)
            out[span][gaps] = 0
            if not library.isfinite(out[span]).all():
                raise NotFiniteError
            return to_host(gaps.any(axis=0))

        return np.any([complete, *_each_block(matrix, rows, standardize)], axis=0)

    def _standardize(self, block: Any) -> None:
        library = library_of(block)
        block -= library.asarray(self.mean)
        block *= library.asarray(1 / self.scale)
        if self.bounds is not None:
            self._draw_in(block, self.bounds)
        if self.shifts is not None:
            shift(block, self.shifts)

    @staticmethod
    def _draw_in(block: Any, bounds: NDArray[np.float64]) -> None:
        library = library_of(block)
        for at in np.flatnonzero(np.isfinite(bounds).any(axis=0)):
            within = library.clip(block[:, at], *bounds[:, at].tolist())
            beyond = block[:, at] - within
            block[:, at] = within + library.sign(beyond) * library.log1p(library.abs(beyond))

    def within_bounds(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Rows that are not standardized, with each wild cell replaced by the nearest tame one of training."""
        return values if self.bounds is None else np.clip(values, *self.undo(self.bounds))

    def undo(self, standardized: NDArray[Any]) -> NDArray[np.float64]:
        return standardized * self.scale + self.mean


def _moments(block: Any, weight: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    weighted = block if weight is None else block * weight
    if isinstance(block, np.ndarray):
        return np.einsum("ij->j", weighted), np.einsum("ij,ij->j", weighted, block)
    return weighted.sum(axis=0).get(), (weighted * block).sum(axis=0).get()

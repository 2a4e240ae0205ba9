"""Standardizing columns: in float64, a block of rows at a time, on the device where the matrix is.

A matrix here is anything with a shape from which rows can be taken. NaN is a missing value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import is_on_gpu
from hotloop.data.threads import in_threads
from hotloop.tables.table import Selection, to_host

_HOST_BLOCK = 1 << 18  # elements: a block in float64 stays in a core's cache
_GPU_BLOCK = 1 << 24
_LEAST_BLOCK_ROWS = 256
_SAMPLE_ELEMENTS = 1 << 21
_LEAST_SAMPLE_ROWS = 1_000
_NORMAL_DECILE_RANGE = 2.563  # from the first to the ninth decile, in deviations


class NotFiniteError(ArithmeticError):
    """A value is infinite, or is too large for fp32 once standardized. The caller knows how to name it."""


def library_of(matrix: Any) -> Any:
    if is_on_gpu(matrix):
        import cupy

        return cupy
    return np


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


def _deciles(matrix: Any, rows: Selection, weights: NDArray[Any] | None) -> NDArray[np.float64]:
    """Each column's first, fifth and ninth decile, in a sample of the rows that have weight. 0 if it has no values."""
    count = matrix.shape[0] if rows is None else len(rows)
    chosen = np.flatnonzero(weights) if weights is not None and not weights.all() else None
    count = count if chosen is None else len(chosen)
    size = min(count, max(_LEAST_SAMPLE_ROWS, _SAMPLE_ELEMENTS // max(matrix.shape[1], 1)))
    sample = np.sort(np.random.default_rng(0).choice(count, size, replace=False, shuffle=False))
    for selection in (chosen, rows):
        sample = sample if selection is None else selection[sample]
    ordered = np.sort(to_host(matrix[library_of(matrix).asarray(sample)]).T.astype(np.float64, order="C"))  # NaN last
    last = np.maximum((~np.isnan(ordered)).sum(axis=1) - 1, 0)
    positions = np.round(np.array([[0.1], [0.5], [0.9]]) * last).astype(np.intp)
    return np.nan_to_num(ordered[np.arange(len(ordered)), positions], posinf=0, neginf=0)


@dataclass(frozen=True)
class Scaler:
    """`(x - mean) / scale` for each column."""

    mean: NDArray[np.float64]
    scale: NDArray[np.float64]

    @classmethod
    def unlearned(cls) -> "Scaler":
        return cls(np.empty(0), np.empty(0))

    @classmethod
    def learn(
        cls, matrix: Any, rows: Selection = None, weights: NDArray[Any] | None = None, robust: bool = False
    ) -> tuple["Scaler", NDArray[np.int64]]:
        """The mean and deviation of the selected rows, and how many values each column lacks.

        `weights` is one column, with an entry for each selected row. `robust` takes the median instead, and the
        deviation that the deciles imply if that is smaller, so that outliers do not squeeze the other rows together.
        """
        library = library_of(matrix)
        low, median, high = _deciles(matrix, rows, weights)
        # Sums of the differences from one of the values do not cancel under a large offset, and are 0 if all are equal.
        origin = library.asarray(median)

        def sums(span: slice, block: Any) -> Any:
            block -= origin
            weight = None if weights is None else library.asarray(weights[span], np.float64)
            total = np.full(block.shape[1], len(block) if weight is None else float(weight.sum()))
            absent = np.zeros(block.shape[1])
            moments = _moments(block, weight)
            if np.isnan(moments[0]).any():
                gaps = library.isnan(block)
                block[gaps] = 0
                absent = to_host(gaps.sum(axis=0))
                moments = _moments(block, weight)
                total = total - (absent if weight is None else to_host((gaps * weight).sum(axis=0)))
            return *moments, total, absent

        first, second, total, absent = np.sum(_each_block(matrix, rows, sums), axis=0)
        if not np.isfinite(second).all():
            raise NotFiniteError
        shift, square = np.array([first, second]) / np.where(total > 0, total, 1)
        mean = median + shift
        scale = np.sqrt(np.maximum(square - shift**2, 0))
        if robust:
            implied = (high - low) / _NORMAL_DECILE_RANGE
            mean = np.where(implied > 0, median, mean)
            scale = np.where(implied > 0, np.minimum(scale, implied), scale)
        constant = scale <= 4 * np.finfo(np.float64).eps * np.abs(mean)
        return cls(mean, np.where(constant, np.maximum(np.abs(mean), 1), scale)), absent.astype(np.int64)

    def apply(self, matrix: Any, rows: Selection, out: Any) -> NDArray[np.bool_]:
        """Writes the selected rows, standardized and with 0 where one is missing, and says which columns had gaps."""
        library = library_of(matrix)
        mean = library.asarray(self.mean)
        factor = library.asarray(1 / self.scale)
        complete = np.zeros(len(self.mean), bool)

        def standardize(span: slice, block: Any) -> NDArray[np.bool_]:
            block -= mean
            block *= factor
            out[span] = block
            if library.isfinite(out[span]).all():
                return complete
            gaps = library.isnan(block)
            out[span][gaps] = 0
            if not library.isfinite(out[span]).all():
                raise NotFiniteError
            return to_host(gaps.any(axis=0))

        return np.any([complete, *_each_block(matrix, rows, standardize)], axis=0)

    def undo(self, standardized: NDArray[Any]) -> NDArray[np.float64]:
        return standardized * self.scale + self.mean


def _moments(block: Any, weight: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    weighted = block if weight is None else block * weight
    if isinstance(block, np.ndarray):
        return np.einsum("ij->j", weighted), np.einsum("ij,ij->j", weighted, block)
    return weighted.sum(axis=0).get(), (weighted * block).sum(axis=0).get()

"""Standardizing columns: in float64, a block of rows at a time, on the device where the matrix is."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import is_on_gpu, require_finite
from hotloop.data.frames import to_host
from hotloop.errors import InputError

Selection: TypeAlias = NDArray[np.intp] | None  # row numbers, or all rows

_HOST_BLOCK = 1 << 18  # elements: a block in float64 stays in a core's cache
_GPU_BLOCK = 1 << 24
_MOST_THREADS = 16  # memory is the limit beyond this


def _library(matrix: Any) -> Any:
    if is_on_gpu(matrix):
        import cupy

        return cupy
    return np


def _each_block(matrix: Any, rows: Selection, work: Callable[[slice, Any], Any]) -> list[Any]:
    """`work(span, block)` for each span of the selected rows, in order. A block is a float64 copy for `work` to use."""
    library = _library(matrix)
    size = max(1, (_HOST_BLOCK if library is np else _GPU_BLOCK) // matrix.shape[1])
    spans = [slice(start, start + size) for start in range(0, len(matrix if rows is None else rows), size)]

    def run(span: slice) -> Any:
        block = matrix[span if rows is None else library.asarray(rows[span])]
        with np.errstate(over="ignore", invalid="ignore"):
            return work(span, block.astype(np.float64, order="C"))

    if library is not np or len(spans) < 2:
        return [run(span) for span in spans]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(run, spans))


def _refuse(matrix: Any, name: str) -> NoReturn:
    require_finite(matrix, name)
    raise InputError(f"{name} holds a value so far from the training rows that it overflows fp32 once standardized.")


@dataclass(frozen=True)
class Scaler:
    """`(x - mean) / scale` for each column."""

    mean: NDArray[np.float64]
    scale: NDArray[np.float64]

    @classmethod
    def learn(cls, matrix: Any, name: str, rows: Selection = None, weights: NDArray[Any] | None = None) -> "Scaler":
        """The mean and deviation of the selected rows. `weights` is one column, with an entry for each of them."""
        library = _library(matrix)
        # Sums of the differences from one row do not cancel under a large offset, and are 0 in a constant column.
        first = 0 if weights is None else int(weights.argmax())
        origin = matrix[first if rows is None else int(rows[first])].astype(np.float64)

        def sums(span: slice, block: Any) -> Any:
            block -= origin
            weighted = block if weights is None else block * library.asarray(weights[span])
            if library is np:
                return np.einsum("ij->j", weighted), np.einsum("ij,ij->j", weighted, block)
            return weighted.sum(axis=0).get(), (weighted * block).sum(axis=0).get()

        count = len(matrix if rows is None else rows) if weights is None else weights.sum(dtype=np.float64)
        parts = np.array(_each_block(matrix, rows, sums))
        if not np.isfinite(parts).all():
            _refuse(matrix, name)
        shift, square = parts.sum(axis=0) / count
        mean, deviation = to_host(origin) + shift, np.sqrt(np.maximum(square - shift**2, 0))
        constant = deviation <= 4 * np.finfo(np.float64).eps * np.abs(mean)
        return cls(mean, np.where(constant, np.maximum(np.abs(mean), 1), deviation))

    def apply(self, matrix: Any, name: str, rows: Selection = None) -> Any:
        """The selected rows, standardized, as a new fp32 matrix."""
        library = _library(matrix)
        result = library.empty((len(matrix if rows is None else rows), len(self.mean)), np.float32)
        mean, factor = library.asarray(self.mean), library.asarray(1 / self.scale)

        def standardize(span: slice, block: Any) -> bool:
            block -= mean
            block *= factor
            result[span] = block
            return bool(library.isfinite(result[span]).all())

        if not all(_each_block(matrix, rows, standardize)):
            _refuse(matrix, name)
        return result

    def undo(self, standardized: NDArray[Any]) -> NDArray[np.float64]:
        return standardized * self.scale + self.mean

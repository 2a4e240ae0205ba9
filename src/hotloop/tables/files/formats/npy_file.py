"""NumPy's files of one matrix."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotloop.errors import FileError, InputError
from hotloop.tables.files.formats.file_format import Choice, FileFormat
from hotloop.tables.large_tables import matrix_pieces
from hotloop.tables.table import Table, numbered, require_few_columns


class NpyFile(FileFormat):
    signatures = (b"\x93NUMPY",)

    def size(self) -> int:
        return 4 * self._opened().size

    def whole(self) -> Table:
        matrix = self._opened()
        return Table(list(matrix.T), numbered(matrix.shape[1]), False)

    def pieces(self) -> Iterator[Table]:
        return (replace(piece, data=list(piece.data.T)) for piece in matrix_pieces(self._opened()))

    def as_written(self, choose: Choice) -> Iterator[list[pa.Array]]:
        matrix = self._opened()
        positions = choose(Table([], numbered(matrix.shape[1]), False, self.path))
        for piece in matrix_pieces(matrix):
            yield [pa.array(piece.data[:, at].astype(matrix.dtype.newbyteorder("="))) for at in positions]

    def _opened(self) -> NDArray[Any]:
        path, self.how = self.path, "a NumPy array"
        try:
            matrix = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        except (ValueError, OSError, OverflowError) as error:
            raise FileError(f"Cannot read {path} as an array of numbers: {str(error).rstrip('.')}.") from error
        if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind not in "biuf":
            raise InputError(f"{path} must hold a matrix of numbers, got {matrix.dtype} of shape {matrix.shape}.")
        require_few_columns(matrix.shape[1], path)
        return matrix

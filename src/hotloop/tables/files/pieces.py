"""Reading a table file a piece at a time, in bounded memory."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hotloop.data.arrays import MAX_ROWS
from hotloop.errors import InputError
from hotloop.tables.files.csv_lines import TextFile
from hotloop.tables.files.csv_reader import CsvOptions, batches, open_csv
from hotloop.tables.files.json_reader import json_names, json_pieces
from hotloop.tables.files.reader import (
    CSV,
    JSON,
    NPY,
    PARQUET,
    WORKBOOK,
    checked_options,
    file_format,
    open_npy,
    open_parquet,
    parquet_table,
    read_table,
)
from hotloop.tables.frames import objects_table
from hotloop.tables.large_tables import matrix_pieces, piece_rows
from hotloop.tables.spelling.codes import FRACTION, has_leading_zero
from hotloop.tables.spelling.marks import matches
from hotloop.tables.table import EXACT_IN_FLOAT, Cells, Table, Text

_GZIP_RATIO = 4  # about what it does to a table of numbers


class TableFile:
    """Calling it reads the file from the start. `expected` and `as_text` are as for `read_table`.

    most_rows: in a piece of a file whose cells may be long.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: CsvOptions,
        expected: Collection[str],
        as_text: Collection[str],
        most_rows: int = MAX_ROWS,
    ) -> None:
        self._path = os.fspath(path)
        self._options = checked_options(options)
        self._most_rows = most_rows
        self._names = expected, as_text
        self.how = self._format = file_format(self._path, self._options)

    def size(self) -> int:
        """About the bytes that all of it would take in memory."""
        if self._format == PARQUET:
            with open_parquet(self._path) as (file, names):
                return 4 * len(names) * file.metadata.num_rows
        if self._format == NPY:
            return 4 * open_npy(self._path).size
        if self._format == WORKBOOK:
            return 0  # it can only be read whole, so pieces would save nothing
        return os.path.getsize(self._path) * (_GZIP_RATIO if TextFile.at(self._path).is_gzipped else 1)

    def __call__(self) -> Iterator[Table]:
        readers = {CSV: self._csv, PARQUET: self._parquet, NPY: self._npy, JSON: self._json, WORKBOOK: self._workbook}
        start = 0
        for piece in filter(len, readers[self._format]()):
            numbers = np.arange(start, start + len(piece))
            piece = replace(piece, decimal=self._options.decimal, legacy=self._options.legacy)
            yield replace(piece, path=self._path, row_numbers=numbers)
            start += len(piece)
        if start == 0:
            raise InputError(f"{self._path} has no rows.")

    def _rows(self, width: int) -> int:
        return min(self._most_rows, piece_rows(width))

    def _npy(self) -> Iterator[Table]:
        return (replace(piece, data=list(piece.data.T)) for piece in matrix_pieces(open_npy(self._path)))

    def _parquet(self) -> Iterator[Table]:
        with open_parquet(self._path) as (file, names):
            for group in range(file.num_row_groups):  # one by one, or Arrow keeps what it has read
                for batch in file.iter_batches(self._rows(len(names)), [group], use_threads=False):
                    yield parquet_table(batch, names, self._options.legacy)

    def _json(self) -> Iterator[Table]:
        names = json_names(self._path, self._options)
        pieces = json_pieces(self._path, self._options, names, self._rows(len(names)))
        return (objects_table(columns, self._options.legacy) for columns in pieces)

    def _workbook(self) -> Iterator[Table]:
        table, self.how = read_table(self._path, self._options, *self._names)
        yield table

    def _csv(self) -> Iterator[Table]:
        with open_csv(self._path, self._options, *self._names) as file:
            self.how = file.how
            width = len(file.table.names)
            numbers = file.types if file.decimal == "." else {}
            for batch in batches(
                file.arguments, width, [f"c{at}" for at in range(width)], self._rows(width), frugal=True
            ):
                columns = enumerate(batch.columns)
                data = [_cells(x, at in file.few) if at in numbers else Text.join([Text.piece(x)]) for at, x in columns]
                yield replace(file.table, data=data)


def _cells(column: pa.Array, has_few: bool) -> Cells:
    """A column of plain numbers is text only in the pieces where it has something else, or what may be codes."""
    with suppress(pa.ArrowInvalid):
        numbers = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        may_be_codes = has_leading_zero(column).any() or (np.abs(numbers) >= EXACT_IN_FLOAT).any()
        if not may_be_codes and not (has_few and matches(column.unique().drop_null(), FRACTION).any()):
            return numbers
    return Text.join([Text.piece(column)])

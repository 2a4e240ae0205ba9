"""Columns of a table file as they were written, to go beside its predictions."""

import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa

from hotloop.errors import InputError
from hotloop.messages import listed
from hotloop.storage.atomic import PathLike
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
)
from hotloop.tables.files.workbook import read_sheet
from hotloop.tables.files.writer import Columns, count_rows
from hotloop.tables.frames import Objects, period_cells, period_frequency
from hotloop.tables.large_tables import matrix_pieces, piece_rows
from hotloop.tables.table import Table


class KeptColumns:
    """They are read in a pass of their own, as a model's reading trims text and parses numbers.

    `options` and `expected` are those of the model's reading, so that both find the same rows.
    """

    def __init__(self, path: PathLike, wanted: Sequence[str], options: CsvOptions, expected: Collection[str]) -> None:
        self._path, self._wanted, self._expected = os.fspath(path), wanted, expected
        self._options = checked_options(options)

    def beside(self, pieces: Iterable[Columns]) -> Iterator[Columns]:
        """Each run of rows, with the kept columns in front. A name that the file lacks is refused first."""
        if not self._wanted:
            yield from pieces
            return
        readers = {CSV: self._csv, PARQUET: self._parquet, NPY: self._npy, JSON: self._json, WORKBOOK: self._workbook}
        kept = readers[file_format(self._path, self._options)]()
        with warnings.catch_warnings(action="ignore"):  # the model's reading gives them
            waiting = next(kept, pa.table({}))
        for columns in pieces:
            if twice := [name for name in waiting.column_names if name in columns]:
                raise InputError(f"--keep cannot copy {listed(twice)}, as the predictions have a column of that name.")
            count = count_rows(columns)
            while len(waiting) < count:
                waiting = pa.concat_tables([waiting, next(kept)])
            yield dict(zip(waiting.column_names, waiting.slice(0, count).columns, strict=True)) | dict(columns)
            waiting = waiting.slice(count)

    def _places(self, names: Iterable[str], named: bool = True) -> dict[str, int]:
        """The wanted columns, under the file's names for them."""
        table = Table([], tuple(names), named, self._path)
        return {table.names[at]: at for at in map(table.position, self._wanted)}

    def _csv(self) -> Iterator[pa.Table]:
        with open_csv(self._path, self._options, self._expected, ()) as file:
            places, width = self._places(file.table.names, file.table.named), len(file.table.names)
            selected = [f"c{at}" for at in places.values()]
            for batch in batches(file.arguments, width, selected, piece_rows(width), frugal=True):
                yield pa.table(batch.columns, list(places))

    def _parquet(self) -> Iterator[pa.Table]:
        with open_parquet(self._path) as (file, names):
            places = self._places(names)
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(piece_rows(len(names)), [group], list(places), use_threads=False):
                    yield pa.table({name: _parquet_column(batch, name) for name in places})

    def _npy(self) -> Iterator[pa.Table]:
        for piece in matrix_pieces(open_npy(self._path)):
            matrix = piece.data.astype(piece.data.dtype.newbyteorder("="))
            yield pa.table({name: matrix[:, at] for name, at in self._places(piece.names, named=False).items()})

    def _json(self) -> Iterator[pa.Table]:
        names = json_names(self._path, self._options)
        places = list(self._places(names))
        return (_as_text(x, places) for x in json_pieces(self._path, self._options, places, piece_rows(len(names))))

    def _workbook(self) -> Iterator[pa.Table]:
        sheet = read_sheet(self._path, self._options, self._expected)
        yield _as_text(sheet.columns, self._places(sheet.columns, sheet.named))


def _parquet_column(batch: pa.RecordBatch, name: str) -> pa.Array:
    if frequency := period_frequency(batch.schema.field(name)):
        text = period_cells(batch[name], frequency, name)
        return text.values.take(text.codes)
    return batch[name]


def _as_text(columns: Objects, names: Iterable[str]) -> pa.Table:
    """The cells of one column may be of several types."""
    spelled = {name: [None if cell is None else str(cell) for cell in columns[name]] for name in names}
    return pa.table({name: pa.array(cells, pa.string()) for name, cells in spelled.items()})

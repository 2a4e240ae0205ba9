"""Columns of a table file as they were written, to go beside its predictions."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from hotloop.errors import InputError
from hotloop.messages import listed
from hotloop.storage.atomic import PathLike
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.files.padding import is_empty, nameless, unpadded
from hotloop.tables.files.reader import open_table
from hotloop.tables.files.writer import Columns, count_rows
from hotloop.tables.table import Table, Text


class KeptColumns:
    """They are read in a pass of their own, as a model's reading trims text and parses numbers.

    `options` and `expected` are those of the model's reading, so that both find the same rows.
    widths: with which a file that has no header fits the model as it is, so that its columns keep their numbers.
    """

    def __init__(
        self,
        path: PathLike,
        wanted: Sequence[str],
        options: CsvOptions,
        expected: Collection[str],
        widths: Collection[int] = (),
    ) -> None:
        self._file = open_table(path, options, expected)
        self._wanted, self._widths = wanted, widths
        self._names: list[str] = []  # the file's for those that are wanted, once it is opened

    def beside(self, pieces: Iterable[Columns]) -> Iterator[Columns]:
        """Each run of rows, with the kept columns in front. A name that the file lacks is refused first."""
        if not self._wanted:
            yield from pieces
            return
        kept = (pa.table(columns, self._names) for columns in self._file.as_written(self._choose))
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

    def _choose(self, heading: Table) -> list[int]:
        """Columns are named and counted as in training, so without a spreadsheet's empty ones."""
        places = unpadded(heading, self._empty_columns(heading))
        if len(heading.names) in self._widths:
            places = {heading.names[at]: at for at in places.values()}
        shown = replace(heading, names=tuple(places))
        self._names = list(dict.fromkeys(shown.names[shown.position(name)] for name in self._wanted))
        return [places[name] for name in self._names]

    def _empty_columns(self, heading: Table) -> set[int]:
        """Among those with no name. Only the edges matter, so it stops once both have a cell."""
        positions, edges = nameless(heading), {0, len(heading.names) - 1}
        empty = set(positions)
        pieces = self._file.as_written(lambda _: positions)
        while empty & edges and (columns := next(pieces, None)):
            empty &= {at for at, x in zip(positions, columns, strict=True) if _is_blank(x)}
        return empty if empty & edges else set()


def _is_blank(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) and is_empty(Text.join([Text.piece(cells)]))

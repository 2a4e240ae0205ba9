"""Reading named columns of text from a table file, whole or in pieces."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from hotloop.storage.atomic import PathLike
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.files.kept_columns import KeptColumns
from hotloop.tables.files.padding import without_padding
from hotloop.tables.files.pieces import TableFile
from hotloop.tables.files.reader import read_table
from hotloop.tables.table import Table, Text

Say = Callable[[str], None]

_MOST_BYTES_AT_ONCE = 1 << 24
_MOST_ROWS_AT_ONCE = 1 << 13


def read_text_columns(path: PathLike, names: Sequence[str], options: CsvOptions, say: Say) -> list[list[str]]:
    """For each name, which may be `first` or `last`, its column's cells. A missing cell is an empty string."""
    table = read_text_table(path, names, options, say)
    return [texts_of(table, name) for name in names]


def text_column_pieces(
    path: PathLike, names: Sequence[str], options: CsvOptions, say: Say
) -> Iterator[list[list[str]]]:
    """As `read_text_columns`, for one run of rows after another, so that the file need not fit in memory."""
    file = TableFile(*_source(path, names, options), _MOST_ROWS_AT_ONCE)
    if max(file.size(), os.path.getsize(path)) <= _MOST_BYTES_AT_ONCE:
        yield read_text_columns(path, names, options, say)
        return
    for piece in file():
        yield [texts_of(piece, name) for name in names]
    say(f"read {os.fspath(path)} ({file.how})")


def read_text_table(path: PathLike, names: Sequence[str], options: CsvOptions, say: Say) -> Table:
    """All of a file that has these columns."""
    table, how = read_table(*_source(path, names, options))
    say(f"read {os.fspath(path)} ({how})")
    return without_padding(table)


def kept_beside(path: PathLike, names: Sequence[str], options: CsvOptions, keep: Sequence[str]) -> KeptColumns:
    """The columns `keep`, in the rows that a reading of `names` gives."""
    _, options, expected, _ = _source(path, names, options)
    return KeptColumns(path, keep, options, expected)


def texts_of(table: Table, name: str) -> list[str]:
    """A column's cells in the table's chosen rows, without the spaces around them."""
    text = Text.of(table.column(table.position(name)))
    return text.values.take(table.chosen(text.codes)).to_pylist()


def _source(
    path: PathLike, names: Sequence[str], options: CsvOptions
) -> tuple[PathLike, CsvOptions, Sequence[str], Sequence[str]]:
    """The names mark the header, and their columns keep their spelling."""
    return path, replace(options, has_prose=True), [name for name in names if name not in ("first", "last")], names

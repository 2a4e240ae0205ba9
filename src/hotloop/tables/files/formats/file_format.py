"""What a format of table files must say about itself."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import pyarrow as pa

from hotloop.data.arrays import MAX_ROWS
from hotloop.tables.files.csv_lines import TextFile
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.large_tables import piece_rows
from hotloop.tables.table import Table

# From the file's names, as a table with no cells, to the positions of some of its columns.
Choice: TypeAlias = Callable[[Table], list[int]]

_GZIP_RATIO = 4  # about what it does to a table of numbers


@dataclass
class FileFormat:
    """One file of this format. Its three ways of reading give the same rows.

    expected: names that mark a header.
    as_text: the columns that keep their spelling.
    most_rows: in a piece of a file whose cells may be long.
    how: it was read, in words, once it has been.
    """

    path: str
    options: CsvOptions
    expected: Collection[str] = ()
    as_text: Collection[str] = ()
    most_rows: int = MAX_ROWS
    how: str = ""

    signatures: ClassVar[tuple[bytes, ...]] = ()  # with which its files start

    def recognizes(self, start: bytes) -> bool:
        return start.startswith(self.signatures)

    def size(self) -> int:
        """About the bytes that all of it would take in memory."""
        return os.path.getsize(self.path) * (_GZIP_RATIO if TextFile.at(self.path).is_gzipped else 1)

    def whole(self) -> Table:
        raise NotImplementedError

    def pieces(self) -> Iterator[Table]:
        """In bounded memory, where the format allows it."""
        raise NotImplementedError

    def as_written(self, choose: Choice) -> Iterator[list[pa.Array]]:
        """The chosen columns in pieces, with no text trimmed or parsed."""
        raise NotImplementedError

    def piece_rows(self, width: int) -> int:
        return min(self.most_rows, piece_rows(width))

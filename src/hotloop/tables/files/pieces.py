"""Reading a table file a piece at a time, in bounded memory."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from hotloop.data.arrays import MAX_ROWS
from hotloop.errors import InputError
from hotloop.storage.atomic import PathLike
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.files.reader import as_read_from, open_table
from hotloop.tables.table import Table


class TableFile:
    """Calling it reads the file from the start. The arguments are those of a `FileFormat`."""

    def __init__(
        self,
        path: PathLike,
        options: CsvOptions,
        expected: Collection[str],
        as_text: Collection[str],
        most_rows: int = MAX_ROWS,
    ) -> None:
        self._file = replace(open_table(path, options, expected, as_text), most_rows=most_rows)

    @property
    def how(self) -> str:
        return self._file.how

    def size(self) -> int:
        """About the bytes that all of it would take in memory."""
        return self._file.size()

    def __call__(self) -> Iterator[Table]:
        start = 0
        for piece in filter(len, self._file.pieces()):
            yield replace(as_read_from(self._file, piece), row_numbers=np.arange(start, start + len(piece)))
            start += len(piece)
        if start == 0:
            raise InputError(f"{self._file.path} has no rows.")

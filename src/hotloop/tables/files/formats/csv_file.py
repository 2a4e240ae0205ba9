"""CSV files, gzipped or not."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hotloop.tables.files.csv_reader import batches, open_csv, read_csv
from hotloop.tables.files.formats.file_format import Choice, FileFormat
from hotloop.tables.spelling.codes import FRACTION, has_leading_zero
from hotloop.tables.spelling.marks import matches
from hotloop.tables.table import EXACT_IN_FLOAT, Cells, Table, Text


class CsvFile(FileFormat):
    def recognizes(self, start: bytes) -> bool:
        """It takes any file, so it is asked last."""
        return True

    def whole(self) -> Table:
        table, self.how = read_csv(self.path, self.options, self.expected, self.as_text)
        return table

    def pieces(self) -> Iterator[Table]:
        with open_csv(self.path, self.options, self.expected, self.as_text) as file:
            self.how = file.how
            width = len(file.table.names)
            numbers = file.types if file.decimal == "." else {}
            selected = [f"c{at}" for at in range(width)]
            for batch in batches(file.arguments, width, selected, self.piece_rows(width), frugal=True):
                columns = enumerate(batch.columns)
                data = [_cells(x, at in file.few) if at in numbers else Text.join([Text.piece(x)]) for at, x in columns]
                yield replace(file.table, data=data)

    def as_written(self, choose: Choice) -> Iterator[list[pa.Array]]:
        with open_csv(self.path, self.options, self.expected, ()) as file:
            width = len(file.table.names)
            selected = [f"c{at}" for at in choose(file.table)]
            for batch in batches(file.arguments, width, selected, self.piece_rows(width), frugal=True):
                yield batch.columns


def _cells(column: pa.Array, has_few: bool) -> Cells:
    """A column of plain numbers is text only in the pieces where it has something else, or what may be codes."""
    with suppress(pa.ArrowInvalid):
        numbers = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        may_be_codes = has_leading_zero(column).any() or (np.abs(numbers) >= EXACT_IN_FLOAT).any()
        if not may_be_codes and not (has_few and matches(column.unique().drop_null(), FRACTION).any()):
            return numbers
    return Text.join([Text.piece(column)])

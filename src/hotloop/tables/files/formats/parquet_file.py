"""Parquet files, whose types and nulls are kept."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from hotloop.errors import FileError, InputError
from hotloop.tables.files.formats.file_format import Choice, FileFormat
from hotloop.tables.frames import arrow_cells, period_cells, period_frequency, zones_of
from hotloop.tables.table import Cells, Table, require_few_columns


class ParquetFile(FileFormat):
    signatures = (b"PAR1\x15",)

    def size(self) -> int:
        with self._opened() as (file, names):
            return 4 * len(names) * file.metadata.num_rows

    def whole(self) -> Table:
        with self._opened() as (file, names):
            contents = file.read()
        return parquet_table(contents, names, self.options.legacy)

    def pieces(self) -> Iterator[Table]:
        with self._opened() as (file, names):
            for batch in self._batches(file, len(names)):
                yield parquet_table(batch, names, self.options.legacy)

    def as_written(self, choose: Choice) -> Iterator[list[pa.Array]]:
        with self._opened() as (file, names):
            chosen = [names[at] for at in choose(Table([], names, True, self.path))]
            for batch in self._batches(file, len(names), chosen):
                yield [_with_periods_spelled(batch, name) for name in chosen]

    def _batches(self, file: Any, width: int, names: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        for group in range(file.num_row_groups):  # one by one, or Arrow keeps what it has read
            yield from file.iter_batches(self.piece_rows(width), [group], names, use_threads=False)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, tuple[str, ...]]]:
        """The file, and the names of its columns."""
        path, self.how = self.path, "Parquet"
        try:
            with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 18, pre_buffer=False) as file:
                require_few_columns(len(file.schema_arrow), path)
                names = tuple(name for name in file.schema_arrow.names if not name.startswith("__index_level_"))
                if not names or len(set(names)) < len(names):
                    raise InputError(f"{path} must have columns, each with a name of its own.")
                yield file, names
        except (pa.ArrowException, OSError) as error:
            raise FileError(f"Cannot read {path} as Parquet: {error}") from error


def parquet_table(contents: pa.Table | pa.RecordBatch, names: tuple[str, ...], legacy: bool) -> Table:
    zones = zones_of(names, (contents[name].type for name in names), legacy)

    def cells(name: str) -> Cells:
        frequency = None if legacy else period_frequency(contents.schema.field(name))
        return period_cells(contents[name], frequency, name) if frequency else arrow_cells(contents[name], legacy)

    return Table(list(map(cells, names)), names, True, zones=zones)


def _with_periods_spelled(batch: pa.RecordBatch, name: str) -> pa.Array:
    if frequency := period_frequency(batch.schema.field(name)):
        text = period_cells(batch[name], frequency, name)
        return text.values.take(text.codes)
    return batch[name]

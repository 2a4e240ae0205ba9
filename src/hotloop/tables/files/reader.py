"""Opening a table file of any supported kind, which its first bytes tell."""

import codecs
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from hotloop.data.arrays import MAX_ROWS
from hotloop.errors import FileError, InputError, require_choice
from hotloop.tables.files.csv_reader import CsvOptions, read_csv
from hotloop.tables.files.csv_records import SPACES
from hotloop.tables.files.json_reader import is_json, json_names, json_pieces
from hotloop.tables.files.workbook import read_sheet
from hotloop.tables.frames import arrow_cells, objects_table, period_cells, period_frequency, zones_of
from hotloop.tables.table import Cells, Table, Text, numbered, require_few_columns

_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": SPACES}
CSV, JSON, NPY, PARQUET, WORKBOOK = "CSV", "JSON", "a NumPy array", "Parquet", "a workbook"
_FORMATS = {b"PAR1\x15": PARQUET, b"\x93NUMPY": NPY, b"PK\x03\x04": WORKBOOK, b"\xd0\xcf\x11\xe0": WORKBOOK}
_OTHER_FORMATS = {
    b"SQLite format": "an SQLite database",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"ARROW1": "an Arrow file",
    b"%PDF-": "a PDF document",
}


def read_table(
    path: str | os.PathLike[str], options: CsvOptions, expected: Collection[str] = (), as_text: Collection[str] = ()
) -> tuple[Table, str]:
    """The table in a file, and how it was read, in words."""
    path, options = os.fspath(path), checked_options(options)
    how = file_format(path, options)
    if how == CSV:
        table, how = read_csv(path, options, expected, as_text)
    elif how == WORKBOOK:
        sheet = read_sheet(path, options, expected)
        table, how = sheet.table(path, options), sheet.how
    elif how == JSON:
        (columns,) = json_pieces(path, options, json_names(path, options), MAX_ROWS)
        table = replace(objects_table(columns, options.legacy), path=path)
    else:
        table = _read_parquet(path, options.legacy) if how == PARQUET else _read_npy(path)
    if len(table) == 0:
        raise InputError(f"{path} has no rows.")
    return replace(table, decimal=options.decimal, legacy=options.legacy), how


def file_format(path: str, options: CsvOptions) -> str:
    if not os.path.isfile(path):
        reason = "it is not a regular file" if os.path.exists(path) else "there is no such file"
        raise FileError(f"Cannot read {path}: {reason}.")
    try:
        with open(path, "rb") as stream:
            start = stream.read(16)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from error
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise FileError(f"Cannot read {path}: it is {kind}. Save the table as CSV, gzipped CSV, Parquet or .npy.")
    for magic, kind in _FORMATS.items():
        if start.startswith(magic):
            return kind
    return JSON if is_json(path, options) else CSV


def without_padding(table: Table) -> Table:
    """Less the empty, nameless columns that spreadsheets add. With no header, only those at the edges go."""
    defaults = numbered(len(table.names))
    kept = [
        position
        for position, name in enumerate(table.names)
        if name != defaults[position] or not _is_empty(table.column(position))
    ]
    if table.named or not kept:
        return table.select(kept or [0])
    return replace(table.select(range(kept[0], kept[-1] + 1)), names=defaults[: kept[-1] + 1 - kept[0]])


def _is_empty(cells: Cells) -> bool:
    return isinstance(cells, Text) and len(cells.values) == 1 and cells.values[0].as_py() == ""


def checked_options(options: CsvOptions) -> CsvOptions:
    delimiter = options.delimiter and _NAMED_DELIMITERS.get(options.delimiter, options.delimiter)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"--delimiter must be one character, 'tab' or 'space', got {delimiter!r}.")
    if options.decimal is not None:
        require_choice("--decimal", options.decimal, (".", ","))
    try:
        "".encode(options.encoding or "utf-8")
    except LookupError:
        raise InputError(f"--encoding must name an encoding, such as cp1251, got {options.encoding!r}.") from None
    encoding = options.encoding and codecs.lookup(options.encoding).name.replace("-", "_")
    return replace(options, delimiter=delimiter, encoding=encoding)


@contextmanager
def open_parquet(path: str) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """The file, and the names of its columns."""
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


def _read_parquet(path: str, legacy: bool) -> Table:
    with open_parquet(path) as (file, names):
        contents = file.read()
    return replace(parquet_table(contents, names, legacy), path=path)


def open_npy(path: str) -> NDArray[Any]:
    try:
        matrix = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (ValueError, OSError, OverflowError) as error:
        raise FileError(f"Cannot read {path} as an array of numbers: {str(error).rstrip('.')}.") from error
    if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind not in "biuf":
        raise InputError(f"{path} must hold a matrix of numbers, got {matrix.dtype} of shape {matrix.shape}.")
    require_few_columns(matrix.shape[1], path)
    return matrix


def _read_npy(path: str) -> Table:
    matrix = open_npy(path)
    return Table(list(matrix.T), numbered(matrix.shape[1]), False, path)

"""Opening a table file of any supported format, which its first bytes tell."""

import codecs
import os
from collections.abc import Collection
from dataclasses import replace

from hotloop.errors import FileError, InputError, require_choice
from hotloop.storage.atomic import PathLike
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.files.csv_records import SPACES
from hotloop.tables.files.formats.csv_file import CsvFile
from hotloop.tables.files.formats.file_format import FileFormat
from hotloop.tables.files.formats.json_file import JsonFile
from hotloop.tables.files.formats.npy_file import NpyFile
from hotloop.tables.files.formats.parquet_file import ParquetFile
from hotloop.tables.files.formats.workbook import Workbook
from hotloop.tables.table import Table

_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": SPACES}
_FORMATS = (ParquetFile, NpyFile, Workbook, JsonFile, CsvFile)  # the first that recognizes a file gets it
_OTHER_FORMATS = {
    b"SQLite format": "an SQLite database",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"ARROW1": "an Arrow file",
    b"%PDF-": "a PDF document",
}


def read_table(
    path: PathLike, options: CsvOptions, expected: Collection[str] = (), as_text: Collection[str] = ()
) -> tuple[Table, str]:
    """The table in a file, and how it was read, in words. The arguments are those of a `FileFormat`."""
    file = open_table(path, options, expected, as_text)
    table = file.whole()
    if len(table) == 0:
        raise InputError(f"{file.path} has no rows.")
    return as_read_from(file, table), file.how


def open_table(
    path: PathLike, options: CsvOptions, expected: Collection[str] = (), as_text: Collection[str] = ()
) -> FileFormat:
    path, options = os.fspath(path), _checked(options)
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
    files = (each(path, options, expected, as_text) for each in _FORMATS)
    return next(file for file in files if file.recognizes(start))


def as_read_from(file: FileFormat, table: Table) -> Table:
    """With what all formats say of their tables."""
    options = file.options
    return replace(table, path=file.path, decimal=options.decimal, legacy=options.legacy)


def _checked(options: CsvOptions) -> CsvOptions:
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

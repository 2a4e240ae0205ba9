"""Reading a table of JSON objects, gzipped or not: one a line, or one list of them all."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from hotloop.data.json_records import json_records
from hotloop.errors import InputError
from hotloop.tables.files.csv_lines import TextFile
from hotloop.tables.files.csv_reader import CsvOptions, reading
from hotloop.tables.frames import Objects, columns_of_rows
from hotloop.tables.table import require_few_columns

_START_BYTES = 1 << 16
_REMARKS = re.compile(r"(\s*(#|//|```).*\n)*\s*")  # JSON has none, and its reader says so by their line
_FIRST_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*["}]')


def is_json(path: str, options: CsvOptions) -> bool:
    """The first cell of a CSV file may be an object too, but its line then ends with another cell."""
    start = _REMARKS.sub("", _opened(path, options)[1], count=1)
    line, is_whole, _ = start.partition("\n")
    is_all_json = not is_whole or line.rstrip().endswith(tuple("{}[],"))
    return options.delimiter is None and bool(_FIRST_OBJECT.match(start)) and is_all_json


def json_names(path: str, options: CsvOptions) -> list[str]:
    """The keys of all objects, in the order in which they first come."""
    names: dict[str, Any] = {}
    for row in _rows(path, options):
        names |= row
        require_few_columns(len(names), path)
    if not names:
        raise InputError(f"{path} has no columns.")
    return list(names)


def json_pieces(path: str, options: CsvOptions, names: list[str], most_rows: int) -> Iterator[Objects]:
    rows = _rows(path, options)
    while piece := list(islice(rows, most_rows)):
        yield columns_of_rows(piece, names)


def _opened(path: str, options: CsvOptions) -> tuple[TextFile, str]:
    """The file, and the text that it starts with."""
    file = TextFile.at(path)
    with reading(path), file.open("rb") as stream:
        start = stream.read(_START_BYTES)
    file = replace(file, encoding=options.encoding or json.detect_encoding(start))
    return file, start.decode(file.encoding, "replace").removeprefix("\ufeff")


def _rows(path: str, options: CsvOptions) -> Iterator[dict[str, Any]]:
    file, start = _opened(path, options)
    with reading(path), file.open() as stream:
        lines = (line.removeprefix("\ufeff").removesuffix("\n") for line in stream)
        for place, row in json_records(lines, path, is_list=start.lstrip().startswith("[")):
            if not isinstance(row, dict):
                raise InputError(f"{place} of {path} must be an object with a key for each column.")
            yield row

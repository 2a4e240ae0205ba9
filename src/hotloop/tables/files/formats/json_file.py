"""Tables of JSON objects, gzipped or not: one a line, or one list of them all."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa

from hotloop.data.arrays import MAX_ROWS
from hotloop.data.json_records import json_records
from hotloop.errors import InputError
from hotloop.tables.files.csv_lines import TextFile
from hotloop.tables.files.csv_reader import reading
from hotloop.tables.files.formats.file_format import Choice, FileFormat
from hotloop.tables.frames import Objects, columns_of_rows, objects_table
from hotloop.tables.table import Table, require_few_columns

_START_BYTES = 1 << 16
_REMARKS = re.compile(r"(\s*(#|//|```).*\n)*\s*")  # JSON has none, and its reader says so by their line
_FIRST_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*["}]')


class JsonFile(FileFormat):
    def recognizes(self, start: bytes) -> bool:
        """The first cell of a CSV file may be an object too, but its line then ends with another cell."""
        text = _REMARKS.sub("", self._opened[1], count=1)
        line, is_whole, _ = text.partition("\n")
        is_all_json = not is_whole or line.rstrip().endswith(tuple("{}[],"))
        return self.options.delimiter is None and bool(_FIRST_OBJECT.match(text)) and is_all_json

    def whole(self) -> Table:
        (table,) = self._tables(MAX_ROWS)
        return table

    def pieces(self) -> Iterator[Table]:
        return self._tables(self.piece_rows(len(self._names)))

    def as_written(self, choose: Choice) -> Iterator[list[pa.Array]]:
        chosen = [self._names[at] for at in choose(Table([], self._names, True, self.path))]
        for columns in self._columns(chosen, self.piece_rows(len(self._names))):
            with self._refusing_half_characters():
                yield [pa.array(map(_as_text, columns[name]), pa.string()) for name in chosen]

    def _tables(self, most_rows: int) -> Iterator[Table]:
        self.how = "JSON"
        for columns in self._columns(self._names, most_rows):
            with self._refusing_half_characters():
                yield objects_table(columns, self.options.legacy)

    @contextmanager
    def _refusing_half_characters(self) -> Iterator[None]:
        """JSON can spell half of an emoji, as a program leaves it that cuts a text short."""
        try:
            yield
        except UnicodeEncodeError as error:
            text = error.object[max(error.start - 30, 0) : error.end]
            raise InputError(f"{self.path} has half a character at the end of {text!a}. Remove it.") from None

    def _columns(self, names: Sequence[str], most_rows: int) -> Iterator[Objects]:
        rows = self._rows()
        while piece := list(islice(rows, most_rows)):
            yield columns_of_rows(piece, names)

    @cached_property
    def _names(self) -> tuple[str, ...]:
        """The keys of all objects, in the order in which they first come."""
        names: dict[str, Any] = {}
        count = 0
        for row in self._rows():
            names |= row
            count += 1
            require_few_columns(len(names), self.path)
        if not names:
            raise InputError(f"{self.path} has no columns.")
        if count == 1 and all(isinstance(value, list | dict) for value in names.values()):
            raise InputError(
                f"{self.path} is one object that holds lists or objects. Give an object for each row, one a line or as "
                "one list, as pandas does with orient='records'."
            )
        with self._refusing_half_characters():
            pa.array(list(names))
        return tuple(names)

    @cached_property
    def _opened(self) -> tuple[TextFile, str]:
        """The file, and the text that it starts with."""
        file = TextFile.at(self.path)
        with reading(self.path), file.open("rb") as stream:
            start = stream.read(_START_BYTES)
        file = replace(file, encoding=self.options.encoding or json.detect_encoding(start))
        return file, start.decode(file.encoding, "replace").removeprefix("\ufeff")

    def _rows(self) -> Iterator[dict[str, Any]]:
        file, start = self._opened
        with reading(self.path), file.open() as stream:
            lines = (line.removeprefix("\ufeff").removesuffix("\n") for line in stream)
            for place, row in json_records(lines, self.path, is_list=start.lstrip().startswith("[")):
                if not isinstance(row, dict):
                    raise InputError(f"{place} of {self.path} must be an object with a key for each column.")
                yield row


def _as_text(cell: Any) -> str | None:
    """The cells of one column may be of several types."""
    return cell if cell is None or isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)

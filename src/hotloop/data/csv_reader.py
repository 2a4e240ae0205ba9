"""Reading a CSV file, gzipped or not. DuckDB parses it. Columns go by position, so no text of the user's enters SQL."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from hotloop.data.frames import positions_of
from hotloop.errors import FileError, InputError

MISSING_MARKS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null"})
_SAMPLE_ROWS = 100  # from which a header is recognized
_DIALECT = "header = false, quote = '\"', escape = '\"', comment = '', hive_partitioning = false"
_LARGEST = float(np.finfo(np.float32).max)


def as_number(text: str) -> float | None:
    """The finite number that a cell spells, if any."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if np.isfinite(number) else None


@dataclass(frozen=True)
class TextColumn:
    """A column as it was written: its distinct cells, and each row's position among them."""

    name: str
    values: list[str]
    codes: NDArray[np.int32]

    def first_row(self, value: str) -> int:
        return int((self.codes == self.values.index(value)).argmax())


class CsvFile:
    """A file's columns. With no header they are named column1, column2 and so on.

    `header` says whether the first row holds names. By default it does if it has a word above a column of numbers, or
    holds all the `expected` names. Rows whose cells are all empty do not count as rows.
    """

    def __init__(self, path: str | os.PathLike[str], header: bool | None = None, expected: Sequence[str] = ()) -> None:
        self.path = os.fspath(path)
        if not os.path.isfile(self.path):
            reason = "it is not a regular file" if os.path.exists(self.path) else "there is no such file"
            raise FileError(f"Cannot read {self.path}: {reason}.")
        self._pattern = glob.escape(os.path.abspath(self.path))
        with self._database() as database:
            sniff = f"sniff_csv(?, {_DIALECT}, skip = 0, all_varchar = true, ignore_errors = true)"
            found = database.execute(f"SELECT Delimiter, len(Columns) FROM {sniff}", [self._pattern]).fetchall()
        self._delimiter, self._width = found[0]
        sample = [[(cell or "").strip() for cell in row] for row in self._rows("*", 0, _SAMPLE_ROWS)]
        if not sample:
            raise InputError(f"{self.path} has no rows.")
        first, *body = sample
        named = bool(expected) and set(expected) <= set(first)
        self.has_header = (named or _looks_like_header(first, body)) if header is None else header
        if self.has_header and not body:
            raise InputError(f"{self.path} has no rows below its header.")
        self.names = [(self.has_header and cell) or f"column{number}" for number, cell in enumerate(first, 1)]

    def position(self, name: str) -> int:
        """Of the column with this name, or else of the `first` or the `last`."""
        if name in ("first", "last") and name not in self.names:
            return 0 if name == "first" else self._width - 1
        return positions_of([name], self.names, self.path if self.has_header else f"{self.path}, with no header,")[0]

    def read(self, numbers: Sequence[int], text: int | None = None) -> tuple[NDArray[np.float64], TextColumn | None]:
        """In one pass, a matrix of the columns `numbers`, which must be finite throughout, and one column as text."""
        selected = [f"coalesce(try_cast(c{position} AS DOUBLE), 'nan') AS c{position}" for position in numbers]
        if text is not None:
            selected.append(f"coalesce(trim(c{text}), '') AS text")
        with self._database() as database:
            columns = self._select(database, ", ".join(selected)).fetchnumpy()
        skip = int(self.has_header)
        matrix = np.empty((len(columns[f"c{numbers[0]}"]) - skip, len(numbers)), order="F")
        for index, position in enumerate(numbers):
            matrix[:, index] = columns.pop(f"c{position}")[skip:]
            usable = np.abs(matrix[:, index]) <= _LARGEST
            if not usable.all():
                row = int(usable.argmin())
                cell = self._rows(f"c{position}", skip + row, 1)[0][0] or ""
                raise self.bad_cell(row, self.names[position], cell, "a number")
        if text is None:
            return matrix, None
        seen: dict[str, int] = {}
        codes = np.fromiter((seen.setdefault(cell, len(seen)) for cell in columns["text"][skip:]), np.int32)
        return matrix, TextColumn(self.names[text], list(seen), codes)

    def bad_cell(self, row: int, column: str, cell: str, wanted: str) -> InputError:
        """`row` counts from 0, below the header."""
        place = f"row {row + 1:,}{' below the header' if self.has_header else ''}"
        found = f"holds {cell[:60]!r}" if cell.strip() else "is empty"
        advice = ""
        if re.fullmatch(r"\s*[-+]?[\d.]*\d,[\d,.]+\s*", cell):
            advice = " Write numbers with a decimal point and no thousands separator."
        return InputError(f"{self.path}, {place}: column {column!r} {found}, and must hold {wanted}.{advice}")

    def _rows(self, selected: str, start: int, count: int) -> list[tuple[Any, ...]]:
        with self._database() as database:
            return self._select(database, selected, f"LIMIT {count} OFFSET {start}").fetchall()

    def _select(self, database: duckdb.DuckDBPyConnection, selected: str, limit: str = "") -> duckdb.DuckDBPyConnection:
        columns = {f"c{position}": "VARCHAR" for position in range(self._width)}
        source = f"read_csv(?, {_DIALECT}, auto_detect = false, delim = ?, columns = ?) AS cells"
        filled = f"coalesce({', '.join(f'cells.{column}' for column in columns)}) IS NOT NULL"
        query = f"SELECT {selected} FROM {source} WHERE {filled} {limit}"
        return database.execute(query, [self._pattern, self._delimiter, columns])

    @contextmanager
    def _database(self) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
                database.execute("SET enable_progress_bar = false")
                yield database
        except duckdb.Error as error:
            raise FileError(f"Cannot read {self.path} as CSV in UTF-8: {_cause(error)}.") from error


def _looks_like_header(first: list[str], body: list[list[str]]) -> bool:
    if len(first) > 3 and first == [str(position) for position in range(len(first))]:
        return True  # what pandas writes for a frame with no names
    for position, cell in enumerate(first):
        is_word = as_number(cell) is None and cell.lower().lstrip("+-") not in MISSING_MARKS | {"inf", "infinity"}
        if is_word and 2 * sum(as_number(row[position]) is not None for row in body) >= len(body):
            return True
    return False


def _cause(error: duckdb.Error) -> str:
    """DuckDB's diagnosis, without its copy of the line and its advice on options that hotloop does not have."""
    diagnosis = re.split(r"\n(?:Possible|The search space)", str(error))[0].split(" Error: ", 1)[-1].strip()
    first, _, rest = diagnosis.partition("\n")
    return ". ".join(line.rstrip(".") for line in (first, rest.rpartition("\n")[2]) if line)

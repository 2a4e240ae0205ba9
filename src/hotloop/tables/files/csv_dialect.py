"""How a text file lays its table out: the delimiter, the header, and what stands above it. Judged from its start."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hotloop.errors import InputError
from hotloop.tables.spelling.dates import look_like_dates
from hotloop.tables.spelling.marks import NO_NUMBER_MARKS, is_marked
from hotloop.tables.spelling.numbers import parse_numbers
from hotloop.tables.table import name_key, require_few_columns

SPACES = " "  # as a delimiter: any run of spaces and tabs
_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # of two that fit equally well, the first is less likely to be in a cell
_SAMPLE_ROWS = 1_000
_SAMPLE_CHARACTERS = 1 << 20
_MOST_TITLE_ROWS = 50
MOST_ROW_BYTES = 1 << 21
_SPACED_CELL = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')
_QUOTED_CELL = re.compile(r'(?<![^\t;|, \n])"(?:[^"]++|"")*+"(?![^\t;|, \n])')


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: list[str] | None  # as long as a row
    lines_above: int  # the first row of data
    titles: int  # rows that were skipped, and are not empty
    sample: list[list[str]]  # the first rows of data, trimmed

    @property
    def width(self) -> int:
        return len(self.sample[0])


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    start: int  # lines above it
    end: int

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def with_tabs(line: str) -> str:
    """A line whose cells are set apart by runs of spaces, with a tab between them instead."""
    return "\t".join(_SPACED_CELL.findall(line) if '"' in line else line.split()) + "\n"


def find_dialect(
    text: str, path: str, delimiter: str | None, header: bool | None, skip: int | None, expected: Collection[str]
) -> Dialect:
    """`delimiter`, `header` and `skip` are found where they are None. A row that has an `expected` name is a header."""
    above = min(skip or 0, len(text))
    lines = _first_lines(itertools.islice(io.StringIO(text), above, None))
    if not delimiter:  # the lines within a cell say nothing about it
        joined = _QUOTED_CELL.sub(lambda cell: '"cell"' if "\n" in cell[0] else cell[0], "".join(lines))
        delimiter = _best_delimiter({each: _split(io.StringIO(joined), each, above) for each in _DELIMITERS})
    rows = _split(lines, delimiter, above)
    if not rows:
        raise InputError(f"{path} has no rows.")
    width = _usual_width(rows)
    require_few_columns(width, path)
    first, named = _first_row(rows, width, header, skip is None, set(map(name_key, expected)))
    body = [row.cells for row in rows[first + named :] if len(row.cells) == width]
    if not body:
        raise InputError(f"{path} has no rows below its header. If that line is a row, pass --no-header.")
    if not named:
        return Dialect(delimiter, None, rows[first].start, first, body)
    return Dialect(delimiter, _fitted_header(rows[first], body, path), rows[first].end, first, body)


def records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[list[str], int, int]]:
    """Each row's cells, the number of lines above it, and the number of its last line."""
    source, separator = (map(with_tabs, lines), "\t") if delimiter == SPACES else (lines, delimiter)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    usual_limit = csv.field_size_limit(MOST_ROW_BYTES)
    start = 0
    try:
        for cells in reader:
            yield cells, start, reader.line_num
            start = reader.line_num
    except csv.Error:  # a quote that never closes: the wrong delimiter, or a fault that the parser will name
        pass
    finally:
        csv.field_size_limit(usual_limit)


def _first_lines(source: Iterable[str]) -> list[str]:
    """Enough of them to judge by, and not cut short within quotes."""
    lines = []
    size = quotes = 0
    for line in source:
        lines.append(line)
        size += len(line)
        quotes += line.count('"')
        is_enough = len(lines) >= _SAMPLE_ROWS or (size > _SAMPLE_CHARACTERS and len(lines) > 10)
        if is_enough and (quotes % 2 == 0 or size > _SAMPLE_CHARACTERS + MOST_ROW_BYTES):
            break
    return lines


def _split(lines: Iterable[str], delimiter: str, skipped: int) -> list[_Row]:
    found = records(lines, delimiter)
    rows = (_Row([cell.strip() for cell in cells], skipped + start, skipped + end) for cells, start, end in found)
    return [row for row in rows if row.filled]


def _usual_width(rows: Sequence[_Row]) -> int:
    """Titles are short and the last row may be cut, so the most cells decide, and not the most rows."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width] * min(width, 3), width == len(rows[-1].cells)))


def _best_delimiter(candidates: dict[str, list[_Row]]) -> str:
    fitting = {}
    for delimiter, rows in candidates.items():
        width = _usual_width(rows) if rows else 1
        fitting[delimiter] = sum(len(row.cells) == width for row in rows) if width > 1 else 0
    if 2 * max(fitting.values()) < min(len(candidates[","]), 2 * _MOST_TITLE_ROWS) or not any(fitting.values()):
        return ","  # a single column
    spaced = [cell for row in candidates[SPACES][-20:] for cell in row.cells if "," in cell]
    if fitting[SPACES] >= fitting[","] and spaced and all(re.fullmatch(r"[-+]?\d+,\d+", cell) for cell in spaced):
        fitting[","] = 0  # those are decimal commas
    if max(fitting[each] for each in _DELIMITERS[:-1]) > fitting[SPACES] / 2:
        fitting[SPACES] = 0
    return next(each for each in _DELIMITERS if fitting[each] >= 0.7 * max(fitting.values()))


def _first_row(
    rows: Sequence[_Row], width: int, header: bool | None, find_titles: bool, expected: set[str]
) -> tuple[int, bool]:
    """Where the table starts, and whether that row is a header: words above the columns of numbers and dates."""
    cells = pa.array([cell for row in rows for cell in (row.cells + [""] * width)[:width]], pa.string())
    value = ~np.isnan(parse_numbers(cells, ".")) | ~np.isnan(parse_numbers(cells, ",")) | look_like_dates(cells)
    word = (~value & ~is_marked(cells, NO_NUMBER_MARKS)).reshape(-1, width)
    value = value.reshape(-1, width)
    later = slice(len(rows) // 2, None)
    of_values = value[later].sum(axis=0) > word[later].sum(axis=0)
    values = value[:, of_values].sum(axis=1)
    words = word[:, of_values].sum(axis=1)
    usual = float(np.median([row.filled for row in rows[later]]))

    top = range(min(len(rows), _MOST_TITLE_ROWS) if find_titles else 1)
    wide = [at for at in top if rows[at].filled > usual / 2 and len(rows[at].cells) >= width - 1]
    data = next((at for at in wide if values[at] > words[at]), len(rows))
    if header is not False:
        above = [at for at in top if at <= data and rows[at].filled > usual / 2]
        naming = [at for at in above if _has_names(rows[at], expected)]
        wordy = [at for at in above if at < data and (words[at] or not of_values.any())]
        if naming or (wordy and (header or of_values.any() or _stands_out(rows, wordy[0]))):
            # Of several, the first that is full. Rows of units or remarks below it show up as stray words.
            return min(naming or wordy, key=lambda at: abs(min(rows[at].filled, usual) - usual)), True
    start = next((at for at in top if len(rows[at].cells) == width and not _is_title(rows[at], word[at], usual)), 0)
    if header is None:
        header = len(rows) == 1 and not value.any()
        header = header or _counts_up(rows[start].cells, value[start], bool(words[start]))
    return start, header


def _has_names(row: _Row, expected: set[str]) -> bool:
    """A name such as 2024 may be a value too, so those count only if all are there."""
    found = expected.intersection(map(name_key, row.cells))
    return bool(found) and (found == expected or not all(name.isdecimal() for name in found))


def _is_title(row: _Row, word: np.ndarray, usual: float) -> bool:
    return row.filled == 1 < usual - 1 and bool(word.any())


def _stands_out(rows: Sequence[_Row], at: int) -> bool:
    """In a table of words alone, a header is a row whose cells are distinct and do not come again in their columns."""
    cells = rows[at].cells
    again = any(a == b != "" for row in rows[at + 1 :] for a, b in zip(cells, row.cells, strict=False))
    return not again and len(set(cells) - {""}) == rows[at].filled


def _counts_up(cells: list[str], value: np.ndarray, has_word: bool) -> bool:
    """Names such as 0,1,2,3, which pandas writes, or a run of years beside a word."""
    numbers = [cell for cell, is_value in zip(cells, value, strict=False) if is_value]
    if len(numbers) < (2 if has_word else 4) or not all(cell.isdecimal() for cell in numbers):
        return False
    return (has_word or numbers[0] == "0") and bool((np.diff([int(cell[:18]) for cell in numbers]) == 1).all())


def _fitted_header(row: _Row, body: list[list[str]], path: str) -> list[str]:
    names = [" ".join(cell.split()) for cell in row.cells]
    width = len(body[0])
    if len(names) == width + 1 and names[0] == "#":
        names = names[1:]  # as NumPy's savetxt writes it
    if len(names) == width - 1 and any(cells[-1] for cells in body):
        return ["", *names]  # as R writes a table with row names
    if any(names[width:]) or any(cell for cells in body for cell in cells[len(names) :]):
        raise InputError(
            f"{path}, line {row.start + 1:,}: the header has {len(names):,} names, and the rows have {width:,} cells. "
            "Check the file, or pass --skip-lines or --delimiter."
        )
    return (names + [""] * width)[:width]

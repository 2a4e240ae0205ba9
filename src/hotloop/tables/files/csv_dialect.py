"""How a text file lays its table out: the delimiter, the header, and what stands above it. Judged from its start."""

import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hotloop.errors import InputError
from hotloop.tables.files.csv_records import SPACES, first_lines, records
from hotloop.tables.spelling.dates import look_like_dates
from hotloop.tables.spelling.marks import NO_NUMBER_MARKS, is_marked
from hotloop.tables.spelling.numbers import parse_numbers
from hotloop.tables.table import name_key, require_few_columns

_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # of two that fit equally well, the first is less likely to be in a cell
_MOST_TITLE_ROWS = 50
ONE_COLUMN = "\x1f"  # a delimiter that no text holds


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


def find_dialect(
    text: str, path: str, delimiter: str | None, header: bool | None, skip: int | None, expected: Collection[str]
) -> Dialect:
    """`delimiter`, `header` and `skip` are found where they are None. A row that has an `expected` name is a header."""
    above = min(skip or 0, len(text))
    lines = first_lines(itertools.islice(io.StringIO(text), above, None))
    candidates = {each: _split(lines, each, above) for each in ([delimiter] if delimiter else _DELIMITERS)}
    delimiter = delimiter or _best_delimiter(candidates)
    rows = candidates[delimiter]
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


def prose_delimiter(text: str, skip: int | None, expected: Collection[str]) -> str:
    """For a file of sentences, whose spaces part no cells. Under a header of one name, neither do their commas."""
    lines = first_lines(itertools.islice(io.StringIO(text), min(skip or 0, len(text)), None))
    candidates = {each: _split(lines, each, 0) for each in _DELIMITERS[:-1]}
    names = set(map(name_key, expected))
    headers = [
        row.cells
        for rows in candidates.values()
        for row in rows[:_MOST_TITLE_ROWS]
        if names and names <= set(map(name_key, row.cells))
    ]
    if headers and all(len(cells) == 1 for cells in headers):
        return ONE_COLUMN
    return _best_delimiter(candidates | {SPACES: []})


def _split(lines: Iterable[str], delimiter: str, skipped: int) -> list[_Row]:
    found = records(lines, delimiter)
    rows = (_Row([cell.strip() for cell in cells], skipped + start, skipped + end) for cells, start, end in found)
    return [row for row in rows if row.filled]


def _usual_width(rows: Sequence[_Row]) -> int:
    """Titles are short and the last row may be cut, so the most cells decide, and not the most rows."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width] * min(width, 3), width == len(rows[-1].cells)))


def _best_delimiter(candidates: dict[str, list[_Row]]) -> str:
    in_cells = {line for rows in candidates.values() for row in rows for line in range(row.start + 1, row.end)}
    candidates = {each: [row for row in rows if row.start not in in_cells] for each, rows in candidates.items()}
    lines = {each: _lines_that_fit(rows) for each, rows in candidates.items()}
    fitting = {each: len(own) for each, own in lines.items()}
    if 2 * max(fitting.values()) < min(len(candidates[","]), 2 * _MOST_TITLE_ROWS) or not any(fitting.values()):
        return ","  # a single column
    spaced = [cell for row in candidates[SPACES][-20:] for cell in row.cells if "," in cell]
    if fitting[SPACES] >= fitting[","] and spaced and all(re.fullmatch(r"[-+]?\d+,\d+", cell) for cell in spaced):
        fitting[","] = 0  # those are decimal commas
    if max(fitting[each] for each in _DELIMITERS[:-1]) > fitting[SPACES] / 2:
        fitting[SPACES] = 0
    good = [each for each in _DELIMITERS if fitting[each] >= 0.7 * max(fitting.values())]
    return next(each for each in good if not any(_is_within_cells(lines[each], lines[other]) for other in good))


def _lines_that_fit(rows: Sequence[_Row]) -> set[int]:
    width = _usual_width(rows) if rows else 1
    return {row.start for row in rows if len(row.cells) == width > 1}


def _is_within_cells(lines: set[int], of_other: set[int]) -> bool:
    """A mark between a cell's labels may fit every row, but only the true delimiter fits their header too."""
    return lines < of_other and min(of_other) < min(lines)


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
        naming = [at for at in above if expected.intersection(map(name_key, rows[at].cells))]
        wordy = [at for at in above if at < data and (words[at] or not of_values.any())]
        if naming or (wordy and (header or of_values.any() or _stands_out(rows, wordy[0]))):
            # Of several, the first that is full. Rows of units or remarks below it show up as stray words.
            return min(naming or wordy, key=lambda at: abs(min(rows[at].filled, usual) - usual)), True
    start = next((at for at in top if len(rows[at].cells) == width and not _is_title(rows[at], word[at], usual)), 0)
    if header is None:
        header = len(rows) == 1 and not value.any()
        header = header or _counts_up(rows[start].cells, value[start], bool(words[start]))
    return start, header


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

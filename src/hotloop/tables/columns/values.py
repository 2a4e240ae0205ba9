"""A column's cells as the numbers, seconds or categories that they stand for."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.tables.columns import dates, spelling
from hotloop.tables.table import Table, Text, listed


@dataclass(frozen=True)
class Values:
    """A column of numbers, which is only spelled out for the rows that are asked for.

    numbers: one for each row or, with `text`, for each of its distinct cells. NaN is missing.
    words: which distinct cells are neither a value nor a mark for a missing one.
    marks: numbers that stand for a missing one.
    part: of a date, if `numbers` are seconds.
    """

    numbers: NDArray[Any]
    text: Text | None = None
    words: NDArray[np.bool_] | None = None
    marks: NDArray[np.float64] | None = None
    part: str = "trend"

    def __len__(self) -> int:
        return len(self.numbers if self.text is None else self.text.codes)

    def __getitem__(self, rows: slice | NDArray[np.intp] | None) -> NDArray[Any]:
        rows = slice(None) if rows is None else rows
        values = self.numbers[rows if self.text is None else self.text.codes[rows]]
        if self.marks is not None and len(self.marks):
            values = np.where(np.isin(values, self.marks), np.nan, values)
        return dates.part_of(values, self.part)

    def stray_words(self, table: Table, position: int) -> tuple[int, str]:
        """How many of the table's rows hold a word, and the first of them with its place."""
        if self.text is None or self.words is None or not self.words.any():
            return 0, ""
        rows = table.chosen(np.arange(len(self)))[self.words[table.chosen(self.text.codes)]]
        if len(rows) == 0:
            return 0, ""
        word = self.text.values[self.text.codes[rows[0]]].as_py()
        return len(rows), f"{listed([word])} at {table.place(int(rows[0]), position)}"


@dataclass(frozen=True)
class Stacked:
    """Columns side by side, as a matrix from which rows can be taken."""

    columns: list[Values]
    height: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, len(self.columns)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> NDArray[np.float64]:
        block = np.empty((len(self.columns), len(range(self.height)[rows] if isinstance(rows, slice) else rows)))
        for target, column in zip(block, self.columns, strict=True):
            target[...] = column[rows]
        return block.T


def is_dates(cells: Any) -> bool:
    return not isinstance(cells, Text) and cells.dtype.kind == "M"


def as_numbers(table: Table, position: int, missing: Collection[str], truths: bool = False) -> Values:
    """With `truths`, a column of true and false is ones and zeros."""
    cells, marks = table.column(position), spelling.numeric_marks(missing)
    if is_dates(cells):
        raise InputError(f"{table.source}: column {table.names[position]!r} holds dates, and must hold numbers.")
    if not isinstance(cells, Text):
        return Values(cells, marks=marks)
    numbers = spelling.spelled_numbers(table, position, cells)
    if truths and np.isnan(numbers).all():
        for number, word in enumerate(("false", "true")):
            numbers[spelling.is_marked(cells.values, [word])] = number
    marked = spelling.is_marked(cells.values, spelling.NO_NUMBER_MARKS, missing) | np.isin(numbers, marks)
    return Values(np.where(marked, np.nan, numbers), cells, np.isnan(numbers) & ~marked)


def as_seconds(table: Table, position: int, missing: Collection[str], order: str | None) -> tuple[Values, list[str]]:
    """A column of dates, and the orders that fit it best and differ in their result. `order` is taken if it fits."""
    cells = table.column(position)
    if not isinstance(cells, Text) and is_dates(cells):
        return Values(dates.seconds_of(cells)), []
    text = Text.of(cells)
    readings = dates.best_readings(text.values)
    preferred = order or ("day" if spelling.matches(text.values, r"^\d\d?\.").any() else "month")
    orders = sorted(readings, key=lambda each: each != preferred)
    seconds = readings[orders[0]]
    if not spelling.matches(text.values, r"^\d\d?[-/.] ?\d").any():
        orders = []
    elif all(np.array_equal(seconds, other, equal_nan=True) for other in readings.values()):
        orders = orders[:1]
    marked = spelling.is_marked(text.values, spelling.NO_NUMBER_MARKS, missing)
    return Values(np.where(marked, np.nan, seconds), text, np.isnan(seconds) & ~marked), orders


def as_categories(table: Table, position: int, missing: Collection[str]) -> tuple[Text, NDArray[np.bool_]]:
    """A column as text, and which of its distinct cells mean that the value is missing."""
    text = Text.of(table.column(position))
    marked = spelling.is_marked(text.values, spelling.MISSING_MARKS, missing)
    if len(marks := spelling.numeric_marks(missing)):
        marked = marked | np.isin(
            spelling.parse_numbers(text.values, table.decimal or table.usual_decimal or "."), marks
        )
    return text, marked

"""The numbers that a column's cells stand for, and the words among them that stand for none."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.tables.columns.column import Series
from hotloop.tables.table import Text

_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Values:
    """A column of numbers, which is only spelled out for the rows that are asked for.

    numbers: one for each row or, with `text`, for each of its distinct cells. NaN is missing.
    words: which distinct cells are neither a value nor a mark for a missing one.
    marks: numbers that stand for a missing one.
    then: a function of the numbers to give in their place, such as the weekday of a date's seconds.
    """

    numbers: NDArray[Any]
    text: Text | None = None
    words: NDArray[np.bool_] | None = None
    marks: NDArray[np.float64] | None = None
    then: Callable[[NDArray[Any]], NDArray[Any]] | None = None

    @classmethod
    def of_text(cls, text: Text, numbers: NDArray[np.float64], marked: NDArray[np.bool_]) -> "Values":
        """`marked` says which distinct cells are marks for a missing value."""
        return cls(np.where(marked, np.nan, numbers), text, words=np.isnan(numbers) & ~marked)

    def __len__(self) -> int:
        return len(self.numbers if self.text is None else self.text.codes)

    def __getitem__(self, rows: slice | NDArray[np.intp] | None) -> NDArray[Any]:
        rows = slice(None) if rows is None else rows
        values = self.numbers[rows if self.text is None else self.text.codes[rows]]
        if self.marks is not None and len(self.marks):
            values = np.where(np.isin(values, self.marks), np.nan, values)
        return self.then(values) if self.then else values

    def count(self, series: Series) -> int:
        """How many of the chosen rows hold a value."""
        return int(np.count_nonzero(~np.isnan(self[series.table.rows])))

    def stray_words(self, series: Series) -> tuple[int, str]:
        """How many of the chosen rows hold a word, and the first of them with its place."""
        if self.text is None or self.words is None or not self.words.any():
            return 0, ""
        return int(self.text.counts(series.table.rows)[self.words].sum()), series.first_of(self.text, self.words)

    def outweigh_words(self, series: Series) -> bool:
        """Whether any words are strays: few in all, or a few marks such as "<LOD" among many values."""
        if self.text is None or self.words is None:
            return True
        counts = self.text.counts(series.table.rows)
        of_values = counts[~np.isnan(self.numbers)]
        of_words = counts[self.words]
        if of_words.sum() <= max(_STRAY_SHARE * counts.sum(), 1) and of_words.sum() <= of_values.sum() / 2:
            return True
        return bool(np.count_nonzero(of_words) <= 5 and np.count_nonzero(of_values) > 20)

    def check_words(self, series: Series, kind: str) -> None:
        """A few words get a warning. A column that is mostly words is an error."""
        count, example = (0, "") if series.quiet else self.stray_words(series)
        if count == 0:
            return
        if count > max(1, self.count(series)) and not self.outweigh_words(series):
            raise series.error(f"{example} is not a {kind}, nor are most other cells of that column.")
        others = f", like {count - 1:,} more in that column" if count > 1 else ""
        series.warn(f"{example} is not a {kind} and is read as missing{others}.")


@dataclass(frozen=True)
class Stacked:
    """Columns side by side, as a matrix from which rows can be taken."""

    columns: list[Values]
    height: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, len(self.columns)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> NDArray[np.float64]:
        count = len(range(self.height)[rows] if isinstance(rows, slice) else rows)
        block = np.empty((len(self.columns), count))
        for target, column in zip(block, self.columns, strict=True):
            target[...] = column[rows]
        return block.T

"""Columns of numbers, typed or in any spelling. The network gets each as one standardized number."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.tables.columns.column import ID_NAME, Column, Graph, Hints, Reading, Series
from hotloop.tables.columns.ignored import IgnoredColumn
from hotloop.tables.columns.values import Values
from hotloop.tables.spelling.dates import may_be_dates
from hotloop.tables.spelling.marks import NO_NUMBER_MARKS, is_marked, matches
from hotloop.tables.spelling.numbers import decimal_votes, numeric_marks, parse_numbers
from hotloop.tables.table import Text, is_categorical, is_dates, listed

_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|datetime|timestamp|dob)([\W_]|$)|^day$|datum|fecha|ed_(at|on)$)|Date")


@dataclass(frozen=True)
class NumberColumn(Column):
    """percent: whether training had numbers with a percent sign."""

    percent: bool = False

    kind = "number"

    @classmethod
    def recognize(cls, series: Series, whole: Series, hints: Hints) -> Column | None:
        if is_categorical(series.cells) or is_dates(series.cells):
            return None
        values = read_numbers(series)
        if not values.outweigh_words(series):
            return None
        values.check_words(whole, cls.kind)
        numbers = values[series.table.rows]
        if reason := _why_useless(numbers, series):
            return IgnoredColumn(series.name, reason)
        if may_be_dates(numbers[:1000], named_so=bool(_DATE_NAME.search(series.name))):
            series.warn(
                f"column {series.name!r} is read as numbers, and may hold dates, such as a spreadsheet's serial dates "
                "or 20240131. Give its type as date or as number to say which."
            )
        return cls._of(values, series)

    @classmethod
    def learn(cls, series: Series, whole: Series, hints: Hints) -> Column:
        values = read_numbers(series, truths=True)
        values.check_words(whole, cls.kind)
        return cls._of(values, series)

    @classmethod
    def _of(cls, values: Values, series: Series) -> Column:
        column = cls(series.name, percent=bool(_percents(values).any()))
        column._check_percents(values, series)
        return column

    @property
    def number_count(self) -> int:
        return 1

    def read(self, series: Series) -> Reading:
        values = read_numbers(series, truths=True)
        self._check_percents(values, series)
        values.check_words(series, self.kind)
        return Reading([values])

    def to_onnx(self, graph: Graph, cells: str, missing: tuple[str, ...]) -> tuple[list[str], list[str]]:
        """`cells` may be several columns of numbers here."""
        for mark in numeric_marks(missing):
            cells = graph.node("Where", graph.node("Equal", cells, mark), np.nan, cells)
        return [cells], []

    def _check_percents(self, values: Values, series: Series) -> None:
        """12% is read as 12, and a spreadsheet saves the same cell as 0.12 under another format."""
        signed = _percents(values)
        if self.percent:
            bare = np.abs(values[None] if values.text is None else values.numbers[~signed])
            differs = (bare > 0).any() and not (bare > 1).any()
            fault = "fractions, and training had percent signs"
        else:
            differs = signed.any()
            fault = "percent signs, and training had none"
        if differs:
            series.warn(f"column {self.name!r} has {fault}. 12% is read as 12, not as 0.12.")


def read_numbers(series: Series, truths: bool = False) -> Values:
    """With `truths`, a column of true and false is ones and zeros."""
    cells = series.cells
    marks = numeric_marks(series.missing)
    if is_dates(cells):
        raise series.error(f"column {series.name!r} holds dates, and must hold numbers.")
    if not isinstance(cells, Text):
        return Values(cells, marks=marks)
    numbers = _spelled_numbers(series, cells)
    if truths and np.isnan(numbers).all():
        numbers[is_marked(cells.values, ["false"])] = 0
        numbers[is_marked(cells.values, ["true"])] = 1
    marked = is_marked(cells.values, NO_NUMBER_MARKS, series.missing) | np.isin(numbers, marks)
    return Values.of_text(cells, numbers, marked)


def _spelled_numbers(series: Series, text: Text) -> NDArray[np.float64]:
    """The number of each of a column's distinct cells, by the decimal mark that the column or else its table shows."""
    table, values = series.table, text.values
    decimal = table.decimal
    has_comma = pc.any(pc.match_substring(values, ",")).as_py()
    if decimal is None and (has_comma or table.usual_decimal == ","):
        points, commas = decimal_votes(values)
        decimal = table.usual_decimal
        if points or commas:
            decimal = "," if commas > points else "."
    numbers = parse_numbers(values, decimal or ".")
    if decimal is None and has_comma and 2 * np.isnan(numbers).sum() <= len(numbers):
        open_cells = matches(values, ",") & ~np.isnan(numbers)
        if open_cells.any():
            row = int(open_cells[text.codes].argmax())
            advice = "Pass --decimal , or --decimal . to say which." if table.path else "Convert the column to numbers."
            raise InputError(
                f"{table.source}, {series.place(row)}: in {listed([values[text.codes[row]].as_py()])} the "
                f"comma may be a decimal mark or may group thousands. {advice}"
            )
    return numbers


def _percents(values: Values) -> NDArray[np.bool_]:
    if values.text is None:
        return np.zeros(1, bool)
    return matches(values.text.values, "%") & ~np.isnan(values.numbers)


def _why_useless(numbers: NDArray[Any], series: Series) -> str | None:
    start = numbers[:1000]
    if not start.min() < start.max():  # settles most columns without a pass over them
        present = numbers[~np.isnan(numbers)]
        if len(present) == 0:
            return "empty"
        if len(present) == len(numbers) and present.min() == present.max():
            return "constant"
    if len(numbers) < 20 or len(series.table.names) == 1 or not (start == np.floor(start)).all():
        return None
    sample = numbers[:100_000].astype(np.float64)
    steps = np.diff(sample)
    is_first = series.position == 0
    if is_first and 0 <= sample[0] <= 10 and steps.min() >= 1 and steps.mean() < 1.6:  # held-out rows leave gaps
        return "row numbers"
    distinct_share = len(np.unique(sample)) / len(sample)
    if series.table.named:
        return "ids" if ID_NAME.search(series.name) and distinct_share > 0.5 else None
    # With no header, a first column of long numbers that hardly repeat is taken for ids.
    return "ids" if is_first and np.median(sample) >= 1e4 and distinct_share > 0.9 else None

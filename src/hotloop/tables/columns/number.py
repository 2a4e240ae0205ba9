"""Columns of numbers or durations, typed or in any spelling. The network gets each as one standardized number."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.errors import require_choice
from hotloop.tables.columns.column import ID_NAME, Column, Graph, Hints, Reading, Series
from hotloop.tables.columns.ignored import IgnoredColumn
from hotloop.tables.columns.notation import CLOCKS, Notation, are_small, read_numbers
from hotloop.tables.columns.values import Values
from hotloop.tables.spelling.codes import are_padded, why_codes
from hotloop.tables.spelling.dates import may_be_dates
from hotloop.tables.spelling.durations import UNITS
from hotloop.tables.spelling.names import names_codes
from hotloop.tables.spelling.numbers import numeric_marks
from hotloop.tables.table import EXACT_IN_FLOAT, Text, is_categorical, is_dates, is_durations

_SAMPLE_ROWS = 100_000
_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|datetime|timestamp|dob)([\W_]|$)|^day$|datum|fecha|ed_(at|on)$)|Date")


@dataclass(frozen=True)
class NumberColumn(Column):
    """
    percent: whether training had numbers with a percent sign.
    decimal, clock, unit, credits: the `Notation` of training.
    """

    percent: bool = False
    decimal: str | None = None
    clock: str | None = None
    unit: str = "seconds"
    credits: bool = True

    kind = "number"

    def __post_init__(self) -> None:
        require_choice("A decimal mark", self.decimal or ".", (".", ","))
        require_choice("A clock", self.clock or CLOCKS[0], CLOCKS)
        require_choice("A unit of time", self.unit, tuple(UNITS))

    @classmethod
    def recognize(cls, series: Series, whole: Series, hints: Hints) -> Column | None:
        if is_categorical(series.cells) or is_dates(series.cells):
            return None
        notation, values = Notation.learn(series)
        if not values.outweigh_words(series) or (not notation.clock and why_not_quantities(series, values)):
            return None
        if values.text is not None and not series.table.legacy and np.isnan(values.numbers).all():
            return None  # such as "none" beside empty cells
        values = _checked(notation, values, whole)
        numbers = values[series.table.rows]
        if reason := _why_useless(numbers, series):
            return IgnoredColumn(series.name, reason)
        if may_be_dates(numbers[:1000], named_so=bool(_DATE_NAME.search(series.name))):
            series.warn(
                f"column {series.name!r} is read as numbers, and may hold dates, such as a spreadsheet's serial dates "
                "or 20240131. Give its type as date or as number to say which."
            )
        if doubt := _why_maybe_codes(numbers, values, series):
            series.warn(
                f"column {series.name!r} is read as quantities, and {doubt}. If it holds codes, "
                f"{series.giving_type('category')}. If not, give its type as number."
            )
        return cls._of(notation, values, series)

    @classmethod
    def learn(cls, series: Series, whole: Series, hints: Hints) -> Column:
        notation, values = Notation.learn(series, is_given=True)
        return cls._of(notation, _checked(notation, values, whole, truths=True), series)

    @classmethod
    def _of(cls, notation: Notation, values: Values, series: Series) -> Column:
        note = "durations, in seconds" if notation.clock else ""
        percent = bool(_percents(values).any())
        column = cls(series.name, note, percent=percent, decimal=notation.decimal, clock=notation.clock)
        column._check_percents(values, series)
        return replace(column, unit=notation.unit, credits=notation.credits)

    @property
    def number_count(self) -> int:
        return 1

    def read(self, series: Series) -> Reading:
        cells = series.cells
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf" and not (self.clock or self.percent):
            return Reading([Values(cells, marks=numeric_marks(series.missing))])  # there is nothing to parse or check
        is_small = self.low is not None and self.high is not None and are_small(self.low, self.high)
        values = read_numbers(
            series, Notation(self.decimal, self.clock, is_small, self.unit, self.credits), truths=True
        )
        self._check_percents(values, series)
        if is_durations(cells) and not (self.clock or series.table.legacy):
            series.warn(f"column {self.name!r} has durations, and training had numbers. They are read as seconds.")
        values.check_words(series, self.kind)
        return Reading([values])

    def to_onnx(self, graph: Graph, cells: str, missing: tuple[str, ...], legacy: bool) -> tuple[list[str], list[str]]:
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


def why_not_quantities(series: Series, values: Values) -> str | None:
    """What shows that a column which reads as numbers holds codes, if anything does."""
    if series.table.legacy:
        return None
    if values.text is not None:
        return why_codes(
            values.text.values, values.text.counts(series.table.rows), values.numbers, is_named_as_codes(series)
        )
    start = values.numbers[:_SAMPLE_ROWS]
    if start.dtype.kind not in "iu" or max(-int(start.min()), int(start.max())) < EXACT_IN_FLOAT:
        return None
    text = Text.of(start)
    return why_codes(text.values, text.counts(), np.unique(start).astype(np.float64), named_so=False)


def is_named_as_codes(series: Series) -> bool:
    return series.table.named and bool(ID_NAME.search(series.name) or names_codes(series.name))


def has_leading_zeros(series: Series, values: Values, fractions_too: bool = False) -> bool:
    if values.text is None or series.table.legacy:
        return False
    present = ~np.isnan(values.numbers)
    return are_padded(values.text.values.filter(present), values.text.counts(series.table.rows)[present], fractions_too)


def _checked(notation: Notation, values: Values, whole: Series, truths: bool = False) -> Values:
    """The values as prediction will read them, with warnings of the cells that are amiss."""
    if values.words is not None and (truths or values.words.any()):
        values = read_numbers(whole, notation, truths)
    values.check_words(whole, NumberColumn.kind)
    return values


def _percents(values: Values) -> NDArray[np.bool_]:
    if values.text is None:
        return np.zeros(1, bool)
    return pc.match_substring(values.text.values, "%").to_numpy(zero_copy_only=False) & ~np.isnan(values.numbers)


def _why_maybe_codes(numbers: NDArray[Any], values: Values, series: Series) -> str | None:
    if has_leading_zeros(series, values, fractions_too=True):
        return "has leading zeros"
    return "its name suggests codes" if is_named_as_codes(series) and _are_repeated_and_whole(numbers) else None


def _are_repeated_and_whole(numbers: NDArray[Any]) -> bool:
    start = numbers[:_SAMPLE_ROWS]
    start = start[~np.isnan(start)]
    distinct = np.unique(start)
    return 2 < len(distinct) < len(start) and bool((distinct == np.floor(distinct)).all())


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
    sample = numbers[:_SAMPLE_ROWS].astype(np.float64)
    steps = np.diff(sample)
    is_first = series.position == 0
    if is_first and 0 <= sample[0] <= 10 and steps.min() >= 1 and steps.mean() < 1.6:  # held-out rows leave gaps
        return "row numbers"
    distinct_share = len(np.unique(sample)) / len(sample)
    if series.table.named:
        return "ids" if ID_NAME.search(series.name) and distinct_share > 0.5 else None
    # With no header, a first column of long numbers that hardly repeat is taken for ids.
    return "ids" if is_first and np.median(sample) >= 1e4 and distinct_share > 0.9 else None

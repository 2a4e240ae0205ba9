"""How a column writes its numbers. Training finds that out from all its cells, and prediction reads each by itself."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.tables.columns.column import Series
from hotloop.tables.columns.values import Values
from hotloop.tables.spelling.dates import WrittenDates
from hotloop.tables.spelling.durations import (
    UNITS,
    are_durations,
    has_minutes_first,
    may_be_other_units,
    only_unit,
    parse_durations,
)
from hotloop.tables.spelling.marks import NO_NUMBER_MARKS, is_marked, matches
from hotloop.tables.spelling.numbers import has_credits, numeric_marks, parse_numbers, with_plain_signs
from hotloop.tables.table import Text, in_seconds, is_dates, is_durations

CLOCKS = ("hours", "minutes")
_OTHER_MARK = {".": ",", ",": "."}
_TRIED_CELLS = 50
_SMALL = 200  # among numbers up to this, a thousand would be far out of place


@dataclass(frozen=True)
class Notation:
    """
    decimal: the decimal mark. None leaves it to the cells.
    clock: in a column of durations, whether 45:30 starts with the "hours" or the "minutes".
    is_small: whether the numbers are too small to have thousands, so that 1,500 is 1.5 under either mark.
    unit: in a column of durations, what a number with no unit counts.
    credits: whether CR behind a number makes it negative. If not, such a cell is a word.
    """

    decimal: str | None = None
    clock: str | None = None
    is_small: bool = False
    unit: str = "seconds"
    credits: bool = True

    @classmethod
    def learn(cls, series: Series, is_given: bool = False) -> tuple["Notation", Values]:
        """Also returns the column's numbers. `is_given` says that it holds numbers, so that 10:30 is a duration."""
        table, cells = series.table, series.cells
        values = read_numbers(series)
        if table.legacy:
            return cls(), values
        if not isinstance(cells, Text):
            return cls(table.decimal or table.usual_decimal or ".", "hours" if is_durations(cells) else None), values
        notation = cls(credits=_has_credits(cells))
        words = cells.values.filter(values.words)
        if (is_given or not values.outweigh_words(series)) and _are_durations(words, is_given):
            clock = "minutes" if has_minutes_first(words) else "hours"
            notation = replace(notation, clock=clock, unit=only_unit(words) or "seconds")
            values = read_numbers(series, notation)
        return replace(notation, decimal=_decimal_shown(series, cells, notation) or "."), values


def are_small(low: float, high: float) -> bool:
    return bool(max(-low, high) <= _SMALL)


def read_numbers(series: Series, notation: Notation | None = None, truths: bool = False) -> Values:
    """With `truths`, true and false are one and zero."""
    cells = series.cells
    marks = numeric_marks(series.missing)
    if is_dates(cells):
        raise series.error(f"column {series.name!r} holds dates, and must hold numbers.")
    if not isinstance(cells, Text):
        if notation and notation.clock and not is_durations(cells):
            return read_numbers(_as_text(series), notation)
        return Values(in_seconds(cells), marks=marks)
    notation = notation or Notation(credits=_has_credits(cells))
    if notation.decimal and not series.table.decimal:
        numbers = _as_in_training(series, cells, notation, notation.decimal)
    else:
        numbers = _as_shown(series, cells, notation)
    unread = np.isnan(numbers)
    if truths and (unread.all() if series.table.legacy else unread.any()):
        numbers[is_marked(cells.values, ["false"])] = 0
        numbers[is_marked(cells.values, ["true"])] = 1
    marked = is_marked(cells.values, NO_NUMBER_MARKS, series.missing) | np.isin(numbers, marks)
    if notation.clock:
        bare = ~unread & ~marked & (numbers != 0) & ~matches(cells.values, r"[:wdhms]")
        numbers[bare] *= UNITS[notation.unit]
        if example := series.first_of(cells, bare):
            series.warn(f"{example} has no unit, and is read as {notation.unit}. If that is wrong, write its unit.")
    return Values.of_text(cells, numbers, marked)


def _as_text(series: Series) -> Series:
    """Typed numbers, spelled with a decimal point."""
    table = replace(series.table.select([series.position]), decimal=".")
    return replace(series, table=replace(table, data=[Text.of(series.cells)]), position=0)


def _has_credits(text: Text) -> bool:
    return text.remembered("credits", lambda: has_credits(text.values))


def _has_comma(values: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring(values, ",")).as_py())


def _parsed(series: Series, text: Text, notation: Notation, decimal: str) -> NDArray[np.float64]:
    """Each distinct cell's number under this mark, or NaN. A duration's is its seconds."""
    legacy = series.table.legacy

    def parse() -> NDArray[np.float64]:
        numbers = parse_numbers(text.values if legacy else with_plain_signs(text.values, notation.credits), decimal)
        if notation.clock:
            unread = np.isnan(numbers)
            numbers[unread] = parse_durations(text.values.filter(unread), decimal, notation.clock == "minutes")
        return numbers

    return text.remembered(("numbers", decimal, notation.clock, notation.credits, legacy), parse).copy()


def _decimal_shown(series: Series, text: Text, notation: Notation) -> str | None:
    """The mark that the user has given, or else that the column shows, or else its table."""
    table = series.table
    if table.decimal is None and (_has_comma(text.values) or table.usual_decimal == ","):
        points, commas = (~np.isnan(_parsed(series, text, notation, mark)) for mark in ".,")
        if (points != commas).any():
            return "," if commas.sum() > points.sum() else "."
    return table.decimal or table.usual_decimal


def _as_shown(series: Series, text: Text, notation: Notation) -> NDArray[np.float64]:
    decimal = _decimal_shown(series, text, notation)
    numbers = _parsed(series, text, notation, decimal or ".")
    if decimal is None and _has_comma(text.values) and 2 * np.isnan(numbers).sum() <= len(numbers):
        whole = replace(series, table=replace(series.table, rows=None))
        differs = numbers != _parsed(series, text, notation, ",") if notation.clock else True
        if example := whole.first_of(text, matches(text.values, ",") & ~np.isnan(numbers) & differs):
            doubt = f"in {example} the comma may be a decimal mark or may group thousands"
            if not notation.clock:
                raise series.error(f"{doubt}. {_advice(series)}")
            series.warn(f"{doubt}, and is taken to group them. {_advice(series)}")
    return numbers


def _as_in_training(series: Series, text: Text, notation: Notation, decimal: str) -> NDArray[np.float64]:
    """A cell that is a number only under the other mark is read with that. Other cells decide only the warnings."""
    own = _parsed(series, text, notation, decimal)
    if decimal == "." and series.table.usual_decimal != "," and not _has_comma(text.values):
        return own
    other = _parsed(series, text, notation, _OTHER_MARK[decimal])
    only_own, only_other = ~np.isnan(own) & np.isnan(other), np.isnan(own) & ~np.isnan(other)
    is_small = notation.is_small and not notation.clock  # 1,500 ms is few seconds
    numbers = np.where(only_other | (is_small & (np.abs(other) < np.abs(own))), other, own)

    votes = only_other.sum() - only_own.sum()
    shown = other if votes > 0 or (votes == 0 and series.table.usual_decimal == _OTHER_MARK[decimal]) else own
    doubtful = ~only_own & ~only_other & ~np.isnan(numbers) & (numbers != shown)
    if example := series.first_of(text, doubtful):
        number = numbers[series.table.chosen(text.codes)][doubtful[series.table.chosen(text.codes)]][0]
        series.warn(f"{example} is read as {number:g}, going by the numbers of training. {_advice(series)}")
    elif only_own.any() and (example := series.first_of(text, only_other)):
        series.warn(f"{example} has another decimal mark than other cells of that column, and is read with its own.")
    return numbers


def _advice(series: Series) -> str:
    return "Pass --decimal , or --decimal . to say which." if series.table.path else "Convert the column to numbers."


def _are_durations(words: pa.Array, is_given: bool) -> bool:
    """Cells such as 10:30 are times of day, unless others in their column can only be durations."""
    if not are_durations(words[:_TRIED_CELLS]).any():
        return False
    durations = words.filter(are_durations(words))
    if is_given:
        return True
    return not may_be_other_units(durations) and bool(np.isnan(WrittenDates.of(durations).clocks).any())

"""Columns of dates and times, typed or as text. The network gets those of their parts that vary, as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import require_choice
from hotloop.tables.columns.column import Column, Graph, Hints, Reading, Series
from hotloop.tables.columns.ignored import IgnoredColumn
from hotloop.tables.columns.values import Values
from hotloop.tables.spelling.dates import DAY, best_readings, look_like_dates
from hotloop.tables.spelling.marks import NO_NUMBER_MARKS, is_marked, matches
from hotloop.tables.table import Text, is_categorical, is_dates

# Each of these parts is `floor(((seconds + shift) mod period) / unit)`. The trend is the seconds themselves.
_CYCLES = {"season": (0, 365.2425 * DAY, DAY), "weekday": (3 * DAY, 7 * DAY, DAY), "time of day": (0, DAY, 1)}
_PARTS = ("trend", *_CYCLES)


@dataclass(frozen=True)
class DateColumn(Column):
    """
    parts: those that the network gets.
    order: whether 10.03.04 starts with the "day", the "month" or the "hour". None if training had no such cells.
    """

    parts: tuple[str, ...] = ()
    order: str | None = None

    kind = "date"

    def __post_init__(self) -> None:
        for part in self.parts:
            require_choice("Each part of a date", part, _PARTS)

    @classmethod
    def recognize(cls, series: Series, whole: Series, hints: Hints) -> Column | None:
        cells = series.cells
        is_candidate = look_like_dates(cells.values[:50]).any() if isinstance(cells, Text) else is_dates(cells)
        if not is_candidate or is_categorical(cells):
            return None
        seconds, orders = _read_seconds(series, hints.order)
        return cls._of(seconds, orders, series, whole, hints.order) if seconds.outweigh_words(series) else None

    @classmethod
    def learn(cls, series: Series, whole: Series, hints: Hints) -> Column:
        seconds, orders = _read_seconds(series, hints.order)
        return cls._of(seconds, orders, series, whole, hints.order)

    @classmethod
    def _of(cls, seconds: Values, orders: list[str], series: Series, whole: Series, asked: str | None) -> Column:
        seconds.check_words(whole, cls.kind)
        order = orders[0] if orders else asked
        if asked and order not in (asked, "hour"):
            raise series.error(f"the dates in column {series.name!r} do not have the {asked} first.")
        parts = _varying_parts(seconds[series.table.rows])
        if not parts:
            return IgnoredColumn(series.name, "constant")
        if not asked:
            _warn_of_open_order(orders, series, series.name)
        note = ", ".join(parts)
        if orders and order != "hour":
            note = f"{order} first: {note}"
        return cls(series.name, note, parts=parts, order=order)

    @property
    def number_count(self) -> int:
        return len(self.parts)

    def read(self, series: Series) -> Reading:
        seconds, orders = _read_seconds(series, self.order)
        if not self.order:
            _warn_of_open_order(orders, series, self.name)
        elif orders and self.order not in orders:
            series.warn(
                f"the dates in column {self.name!r} do not have the {self.order} first, and are read with the "
                f"{orders[0]} first."
            )
        seconds.check_words(series, self.kind)
        return Reading([replace(seconds, then=partial(_part_of, part=part)) for part in self.parts])

    def to_onnx(self, graph: Graph, cells: str, missing: tuple[str, ...]) -> tuple[list[str], list[str]]:
        return [_onnx_part_of(graph, cells, part) for part in self.parts], []


def _read_seconds(series: Series, order: str | None) -> tuple[Values, list[str]]:
    """Seconds since 1970, and the orders that fit best and differ in their result. `order` is taken if it fits."""
    cells = series.cells
    if not isinstance(cells, Text) and is_dates(cells):
        return Values((cells.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")), []
    text = Text.of(cells)
    readings = best_readings(text.values)
    preferred = order or ("day" if matches(text.values, r"^\d\d?\.").any() else "month")
    orders = sorted(readings, key=lambda each: each != preferred)
    seconds = readings[orders[0]]
    if not matches(text.values, r"^\d\d?[-/.] ?\d").any():
        orders = []
    elif all(np.array_equal(seconds, other, equal_nan=True) for other in readings.values()):
        orders = orders[:1]
    return Values.of_text(text, seconds, is_marked(text.values, NO_NUMBER_MARKS, series.missing)), orders


def _warn_of_open_order(orders: Sequence[str], series: Series, name: str) -> None:
    if len(orders) > 1:
        advice = (
            "Pass --day-first or --month-first." if series.table.path else "Convert the column to dates to be sure."
        )
        series.warn(
            f"the dates in column {name!r} may have the day or the month first, and are read with the {orders[0]} "
            f"first. {advice}"
        )


def _varying_parts(seconds: NDArray[np.float64]) -> tuple[str, ...]:
    """The parts that tell these dates apart. Within one day the trend would only repeat the time of day."""
    seconds = seconds[~np.isnan(seconds)]
    if len(seconds) == 0:
        return ()
    parts = _PARTS if np.ptp(seconds // DAY) else ("time of day",)
    return tuple(part for part in parts if np.ptp(_part_of(seconds, part)))


def _part_of(seconds: NDArray[np.float64], part: str) -> NDArray[np.float64]:
    if part == "trend":
        return seconds
    shift, period, unit = _CYCLES[part]
    shifted = seconds + shift
    return np.floor((shifted - np.floor(shifted / period) * period) / unit)


def _onnx_part_of(graph: Graph, seconds: str, part: str) -> str:
    if part == "trend":
        return seconds
    shift, period, unit = map(float, _CYCLES[part])
    shifted = graph.node("Add", seconds, shift)
    whole_periods = graph.node("Mul", graph.node("Floor", graph.node("Div", shifted, period)), period)
    return graph.node("Floor", graph.node("Div", graph.node("Sub", shifted, whole_periods), unit))

"""Columns of dates and times, typed or as text. The network gets some of their parts, as numbers."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotloop.errors import require_choice
from hotloop.messages import listed
from hotloop.tables.columns.column import Column, Graph, Hints, Reading, Series
from hotloop.tables.columns.date_parts import PARTS, lasting_parts, onnx_part_of, part_of, varying_parts
from hotloop.tables.columns.ignored import IgnoredColumn
from hotloop.tables.columns.values import Values
from hotloop.tables.columns.wild import FarCells
from hotloop.tables.spelling import dates, zones
from hotloop.tables.spelling.dates import WrittenDates
from hotloop.tables.spelling.marks import NO_NUMBER_MARKS, is_marked
from hotloop.tables.table import Text, is_categorical, is_dates, is_durations

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_OTHER_ORDER = {"day": "month", "month": "day"}


@dataclass(frozen=True)
class DateColumn(Column):
    """
    parts: those that the network gets.
    order: whether 10.03.04 starts with the "day", the "month" or the "hour". None if training had no such cells.
    zone: the one by whose clock all times are read. None if training had none.
    first_year: of the hundred that a year of two digits can stand for.
    example: the seconds of the first date of training, which has the values of the parts that did not vary.
    latest: those of the last. The trend is held between the two. None if it goes on, as it does in format 1.
    """

    parts: tuple[str, ...] = ()
    order: str | None = None
    zone: str | None = None
    first_year: int = dates.USUAL_FIRST_YEAR
    example: float | None = None
    latest: float | None = None

    kind = "date"
    extrapolates: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for part in self.parts:
            require_choice("Each part of a date", part, PARTS)
        if self.zone is not None:
            zones.offsets_in(self.zone, np.zeros(1))  # fails if there is no such zone

    @classmethod
    def recognize(cls, series: Series, whole: Series, hints: Hints) -> Column | None:
        cells = series.cells
        is_candidate = dates.look_like_dates(cells.values[:50]).any() if isinstance(cells, Text) else is_dates(cells)
        if not is_candidate or is_categorical(cells):
            return None
        written = _written(series)
        orders = written.best_orders(hints.order) if written else []
        draft = cls(series.name, order=orders[0] if orders else None)
        if not draft._seconds(replace(series, quiet=True), written).outweigh_words(series):
            return None
        column = cls._of(series, whole, written, hints.order)
        if isinstance(column, DateColumn) and column._is_brief:
            series.warn(
                f"column {series.name!r} covers less than a year, which says little of later dates, so the network "
                f"gets only its {' and '.join(column.parts)}. To learn its trend and season too, "
                f"{series.giving_type('trend')}. If not, give its type as date."
            )
        return column

    @classmethod
    def learn(cls, series: Series, whole: Series, hints: Hints) -> Column:
        return cls._of(series, whole, _written(series), hints.order)

    @classmethod
    def _of(cls, series: Series, whole: Series, written: WrittenDates | None, asked: str | None) -> Column:
        orders = written.best_orders(asked) if written else []
        column = cls(series.name, order=orders[0] if orders else asked)
        if asked and column.order not in (asked, "hour"):
            raise series.error(f"the dates in column {series.name!r} do not have the {asked} first.")
        notes = [f"{column.order} first"] if orders and column.order != "hour" else []
        if not series.table.legacy:
            if written and column.order != "hour" and (years := written.short_years()):
                column = replace(column, first_year=_first_of_short_years(years, series))
                notes.append(f"years from {column.first_year} to {column.first_year + 99}")
            else:
                seconds = column._seconds(replace(series, quiet=True), written)
                column = replace(column, first_year=dates.first_year_around(seconds[None]))
            column = replace(column, zone=column._zone_of(series, written) if written else series.zone)
        seconds = column._seconds(whole, written)
        seconds.check_words(whole, cls.kind)
        chosen = seconds[series.table.rows]
        parts = varying_parts(chosen)
        if not parts:
            return IgnoredColumn(series.name, "constant")
        if not (cls.extrapolates or series.table.legacy):
            column = replace(column, latest=float(np.nanmax(chosen)))
            if len(series.table.names) > 1:  # with no other column, there would be little left to learn from
                parts = lasting_parts(chosen)
        if not parts:
            return IgnoredColumn(series.name, "dates within one year, unless its type is trend")
        if not asked:
            _warn_of_open_order(orders, series)
        note = ": ".join(filter(None, [", ".join(notes), ", ".join(parts)]))
        return replace(column, note=note, parts=parts, example=float(np.nanmin(chosen)))

    @property
    def _limits(self) -> tuple[float, float] | None:
        return None if self.example is None or self.latest is None else (self.example, self.latest)

    @property
    def _is_brief(self) -> bool:
        """Whether training had several days, and too few for a trend."""
        return "trend" not in self.parts and "trend" in varying_parts(np.array(self._limits or ()))

    @property
    def number_count(self) -> int:
        return len(self.parts)

    def read(self, series: Series) -> Reading:
        written = _written(series)
        seconds = self._with_order_of(series, written)._seconds(series, written)
        seconds.check_words(series, self.kind)
        self._warn_of_far_dates(series, seconds)
        return Reading([replace(seconds, then=partial(part_of, part=part, limits=self._limits)) for part in self.parts])

    def misses(self, series: Series) -> str:
        if self.parts == PARTS:
            return ""
        written = _written(series)
        seconds = self._with_order_of(series, written)._seconds(series, written)[series.table.rows]
        useful = lasting_parts if self._is_brief else varying_parts
        varying = useful(np.append(seconds, np.nan if self.example is None else self.example))
        lost = [part for part in varying if part not in self.parts]
        return f"in part ({', '.join(lost)}), as {'within one year' if self._is_brief else 'constant'}" if lost else ""

    def in_words(self, number: float) -> str:
        if self.parts[0] == "weekday":
            return _WEEKDAYS[int(number)]
        moment = np.datetime64(round(np.clip(number, -1e15, 1e15)), "s")
        return str(moment).partition("T")[0 if "trend" in self.parts else 2]

    def to_onnx(self, graph: Graph, cells: str, missing: tuple[str, ...], legacy: bool) -> tuple[list[str], list[str]]:
        for mark in () if legacy else self._marks(missing):
            cells = graph.node("Where", graph.node("Equal", cells, mark), np.nan, cells)
        return [onnx_part_of(graph, cells, part, self._limits) for part in self.parts], []

    def _with_order_of(self, series: Series, written: WrittenDates | None) -> "DateColumn":
        """If training did not settle the order, the cells must."""
        if written is None or (self.order and not series.table.legacy):
            return self
        orders = written.best_orders(self.order)
        if not self.order:
            _warn_of_open_order(orders, series)
        elif orders and self.order not in orders:
            series.warn(
                f"the dates in column {self.name!r} do not have the {self.order} first, and are read with the "
                f"{orders[0]} first."
            )
        return replace(self, order=orders[0]) if orders else self

    def _seconds(self, series: Series, written: WrittenDates | None) -> Values:
        """Seconds since 1970 by the clock of `zone`. What a cell gives depends on no other cell."""
        marks = None if series.table.legacy else self._marks(series.missing)
        if written is None:
            seconds = (np.asarray(series.cells, "datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
            if series.zone:
                self._warn_of_new_zone(series)
                self._warn_of_new_season(series, seconds, zones.offsets_in(series.zone, seconds))
                seconds = seconds + zones.offsets_in(self.zone or series.zone, seconds)
            return Values(seconds, marks=marks)
        text = _text_of(series)
        seconds = self._as_written(series, text, written)
        if self.zone and written.unknown_zones:
            series.warn(
                f"column {self.name!r} has the time zone {listed(written.unknown_zones)}, which is not known, and is "
                f"read as {self.zone}. Write it as an offset, such as +05:30."
            )
        if (zoned := ~np.isnan(written.offsets)).any():
            self._warn_of_new_zone(series)
            if self.zone:
                instants = seconds[zoned] - written.offsets[zoned]
                self._warn_of_new_season(series, instants, written.offsets[zoned])
                seconds[zoned] = instants + zones.offsets_in(self.zone, instants)
        marked = np.isnan(seconds)
        if marked.any() or series.missing:
            marked = is_marked(text.values, NO_NUMBER_MARKS, series.missing)
        return replace(Values.of_text(text, seconds, marked), marks=marks)

    def _as_written(self, series: Series, text: Text, written: WrittenDates) -> NDArray[np.float64]:
        """A cell that is a date only in the other order is read in that."""
        seconds = written.seconds(self.order or "month", self.first_year)
        if series.table.legacy or self.order not in _OTHER_ORDER or not np.isnan(seconds).any():
            return seconds
        other = written.seconds(_OTHER_ORDER[self.order], self.first_year)
        turned = np.isnan(seconds) & ~np.isnan(other)
        if example := series.first_of(text, turned):
            advice = f"pass --{_OTHER_ORDER[self.order]}-first" if series.table.path else "convert the column to dates"
            series.warn(
                f"{example} has the {_OTHER_ORDER[self.order]} first. Dates such as 01/02/2024 are still read with the "
                f"{self.order} first, as the model reads them. If that is wrong, {advice}."
            )
        return np.where(turned, other, seconds)

    def _marks(self, missing: tuple[str, ...]) -> NDArray[np.float64]:
        """The user's marks that are dates, so that 1900-01-01 is missing however it is written or typed."""
        if not missing:
            return np.empty(0)
        written = WrittenDates.of(pa.array([mark.strip() for mark in missing]))
        seconds = written.seconds(self.order or "month", self.first_year)
        return seconds[~np.isnan(seconds)]

    def _zone_of(self, series: Series, written: WrittenDates) -> str | None:
        instants = written.seconds(self.order or "month", self.first_year) - written.offsets
        zoned = ~np.isnan(instants)
        if not zoned.any():
            return None
        zone = zones.zone_that_fits(instants[zoned], written.offsets[zoned])
        if zone is None:
            offsets, counts = np.unique(written.offsets[zoned], return_counts=True)
            zone = zones.fixed_zone(offsets[counts.argmax()])
            series.warn(
                f"column {self.name!r} has several time zones, and all its times are read by the clock of {zone}. To "
                "keep each one's own clock, remove the zones."
            )
        return zone

    def _warn_of_new_season(self, series: Series, instants: NDArray[np.float64], offsets: NDArray[np.float64]) -> None:
        """One offset in training may have been a place's winter or summer time."""
        if self.zone is None or self.example is None or series.quiet:
            return
        last = self.high if "trend" in self.parts and self.high is not None else self.latest or self.example
        if zones.may_be_other_season(self.zone, np.linspace(self.example, last, 12), instants, offsets):
            series.warn(
                f"column {self.name!r} has times an hour off {self.zone}, the only offset of training, and they are "
                "converted to that. If summer time has begun or ended, remove the zones to keep their own clock."
            )

    def _warn_of_far_dates(self, series: Series, seconds: Values) -> None:
        """The preparation warns of other columns' far cells. It cannot see these, as their trend is held."""
        if self._limits is None or "trend" not in self.parts or series.quiet:
            return
        first, last = np.array(self._limits)[:, None]
        far = FarCells(first, last, last - first)
        far.look(seconds[series.table.rows][:, None])
        for farthest in far.farthest(len(series.table)).values():
            cell, low, high = map(self.in_words, (farthest, *self._limits))
            series.warn(
                f"column {self.name!r} has {cell}, where training had {low} to {high}. That is far outside, so check "
                "the dates. Their trend counts as that of the nearest date of training."
            )

    def _warn_of_new_zone(self, series: Series) -> None:
        if self.zone is None and not series.table.legacy:
            series.warn(f"column {self.name!r} has a time zone, and training had none. It is read by its own clock.")


@dataclass(frozen=True)
class TrendColumn(DateColumn):
    """Dates of which the user wants all parts that vary, however few days they cover, and a trend that goes on."""

    kind = "trend"
    extrapolates = True


def _written(series: Series) -> WrittenDates | None:
    """None if the column has the type of dates."""
    if is_dates(series.cells):
        return None
    text = _text_of(series)
    return text.remembered("dates", lambda: WrittenDates.of(text.values))


def _text_of(series: Series) -> Text:
    """Durations are spelled as times of day, since their seconds would pass for a spreadsheet's serial dates."""
    cells = series.cells
    if isinstance(cells, Text) or not is_durations(cells):
        return Text.of(cells)
    lengths = cells.astype("timedelta64[us]").tolist()
    return Text.join([Text.piece(pa.array(["" if length is None else str(length) for length in lengths]))])


def _first_of_short_years(years: list[int], series: Series) -> int:
    first = dates.first_year_of_run(years)
    if dates.is_century_open(years):
        full = [first + (year - first) % 100 for year in years]
        series.warn(
            f"the years in column {series.name!r} have two digits, and are read as {min(full)} to {max(full)}. If that "
            "is wrong, write them in full."
        )
    return first


def _warn_of_open_order(orders: list[str], series: Series) -> None:
    if len(orders) > 1:
        advice = (
            "Pass --day-first or --month-first." if series.table.path else "Convert the column to dates to be sure."
        )
        series.warn(
            f"the dates in column {series.name!r} may have the day or the month first, and are read with the "
            f"{orders[0]} first. {advice}"
        )

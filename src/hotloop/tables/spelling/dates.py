"""Reading dates and times from text, as seconds since 1970.

A cell is cut into its day, its clock and its zone, and each distinct one of those is worked out once.
"""

import array
import datetime
import math
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotloop.tables.spelling.zones import offset_of

DAY = 86_400
USUAL_FIRST_YEAR = 1969  # of the hundred that a year of two digits can stand for, as in strptime

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, None)}
_MONTH = f"(?:{'|'.join(name[:3] for name in _MONTH_NAMES)})"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|(?:19|20)\d{6}|\d{4}-\d\d|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d"
    r"|\d\d?[-/.] ?\d\d?[-/.] ?\d{4}|\d\d?[-/. ]+[a-z]{3,9}[-/., ]+\d\d(?:\d\d)?|[a-z]{3,9}[-. ]+\d\d?[-, ]+\d{4}"
    rf"|\d\d?{_MONTH}\d\d(?:\d\d)?|{_MONTH}[a-z]*[- ]\d{{4}}"
)
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_ZONE = r"(?: ?(?:z|utc|gmt))?(?: ?[+-]\d\d?(?::?\d\d)?)?(?: (?:utc|[a-z]{2,3}t))?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_SHAPE = re.compile(rf"(?:{_WEEKDAY})?({_DAYS})?(?:(?:^|[t,: ]+)({_CLOCK})({_ZONE}))?", re.ASCII)
_DOTTED_TIME = re.compile(r"\d\d?\.\d\d\.\d\d", re.ASCII)
_OPEN_START = re.compile(r"\d\d?[-/.] ?\d", re.ASCII)  # with a day, a month or an hour
_SERIAL = re.compile(r"[1-6]\d{4}([.,]\d+)?", re.ASCII)
_SERIAL_OF_1970 = 25_569  # a spreadsheet counts days from 30 December 1899
_RECENT_SERIALS = (40_179, 49_310)  # 2010 to 2034
_MOST_SHORT_YEARS = 90
_ORDINAL_OF_1970 = datetime.date(1970, 1, 1).toordinal()
_WORDS = re.compile(r"\d+|[a-z]+")


@dataclass(frozen=True)
class WrittenDates:
    """Cells, taken apart as far as that can be done without knowing their order or their century.

    days, day_of: the distinct days as they are written, and each cell's position among them. "" is no day.
    clocks: the seconds to add to the day. NaN for a cell that is no date.
    offsets: the seconds by which a cell's clock is ahead of UTC. NaN if it does not say.
    hours: the seconds of a cell such as 10.03.04 if that is a time of day, and else NaN.
    unknown_zones: those that are written and do not tell their offset, such as IST.
    """

    days: list[str]
    day_of: NDArray[np.intp]
    clocks: NDArray[np.float64]
    offsets: NDArray[np.float64]
    hours: NDArray[np.float64]
    unknown_zones: list[str]

    @classmethod
    def of(cls, values: pa.Array) -> Self:
        days: dict[str, int] = {}
        clocks: dict[str, int] = {}
        zones: dict[str, int] = {}
        positions = array.array("q")  # three for each cell
        serials, hours = np.zeros(len(values)), np.full(len(values), np.nan)
        for at, cell in enumerate(values.to_pylist()):
            match = _SHAPE.fullmatch(cell.lower())
            day, clock, zone = match.groups("") if match else ("", "", "")
            positions.append(days.setdefault(day, len(days)))
            positions.append(clocks.setdefault(clock, len(clocks)))
            positions.append(zones.setdefault(zone, len(zones)))
            if not clock:
                if not day:
                    serials[at] = _serial_seconds(cell)
                if _DOTTED_TIME.fullmatch(cell):
                    hours[at] = _clock_seconds(cell.replace(".", ":"))
        day_of, clock_of, zone_of = np.array(positions, np.intp).reshape(-1, 3).T
        seconds = np.array([_clock_seconds(clock) for clock in clocks])[clock_of] + serials
        offsets = np.array([offset_of(zone) for zone in zones], np.float64)
        unknown = [zone.strip().upper() for zone, at in zones.items() if zone and math.isnan(offsets[at])]
        return cls(list(days), day_of, seconds, offsets[zone_of], hours, unknown)

    def seconds(self, order: str, first_year: int = USUAL_FIRST_YEAR) -> NDArray[np.float64]:
        """Each cell's seconds by its own clock, or NaN. `order` says what 10.03.04 starts with: day, month or hour."""
        seconds = np.array([_day_seconds(day, order, first_year) for day in self.days])[self.day_of] + self.clocks
        return np.where(np.isnan(seconds), self.hours, seconds) if order == "hour" else seconds

    def best_orders(self, preferred: str | None) -> list[str]:
        """The orders under which the most cells are dates, and which differ in their result. None if none matters."""
        open_days = [day for day in self.days if _OPEN_START.match(day)]
        if not open_days and np.isnan(self.hours).all():
            return []
        preferred = preferred or ("day" if any("." in day[:3] for day in open_days) else "month")
        readings = {order: self.seconds(order) for order in ("month", "day", "hour")}
        failures = {order: np.isnan(seconds).sum() for order, seconds in readings.items()}
        best = [order for order in readings if failures[order] == min(failures.values())]
        best.sort(key=lambda order: order != preferred)
        agree = all(np.array_equal(readings[best[0]], readings[order], equal_nan=True) for order in best)
        return best[:1] if agree else best

    def short_years(self) -> list[int]:
        """The distinct years that are written with two digits, in rising order."""
        ends = (_WORDS.findall(day)[-1] for day in self.days if day and not day[:4].isdecimal())
        return sorted({int(year) for year in ends if len(year) == 2})


def look_like_dates(values: pa.Array) -> NDArray[np.bool_]:
    def looks_so(cell: str) -> bool:
        match = _SHAPE.fullmatch(cell.lower())
        return bool((match and any(match.groups())) or _DOTTED_TIME.fullmatch(cell))

    cells = values.dictionary_encode()
    return np.array(list(map(looks_so, cells.dictionary.to_pylist())), bool)[cells.indices.to_numpy()]


def first_year_around(seconds: NDArray[np.float64]) -> int:
    """The first of the hundred years that have these dates in their middle."""
    years = 1970 + seconds[~np.isnan(seconds)] / (365.2425 * DAY)
    if len(years) == 0:
        return USUAL_FIRST_YEAR
    middle = (years.min() + years.max()) / 2 if np.ptp(years) < 100 else np.median(years)
    return math.floor(middle) - 49


def first_year_of_run(short_years: list[int]) -> int:
    """The same for years of two digits, which are taken as the shortest run: 45 to 05 is 1945 to 2005."""
    gaps = np.diff(short_years, prepend=short_years[-1] - 100)
    middle = short_years[int(gaps.argmax())] + (100 - int(gaps.max())) // 2
    return 1940 + (middle - 40) % 100 - 49  # the run's middle is from 1940 to 2039


def is_century_open(short_years: list[int]) -> bool:
    """Whether years such as 27 to 55 are as likely to be past as to come, or leave no gap for a century to start in."""
    gaps = np.diff(short_years, prepend=short_years[-1] - 100)
    is_in_one_century = gaps.argmax() == 0
    middle = (short_years[0] + short_years[-1]) / 2
    return bool(is_in_one_century and 30 < middle < 60) or len(short_years) > _MOST_SHORT_YEARS


def may_be_dates(numbers: NDArray[Any], named_so: bool) -> bool:
    """Whether all are like 20240131, or like a spreadsheet's serial dates: recent ones, unless it is `named_so`."""
    numbers = np.unique(numbers[np.isfinite(numbers)])
    if len(numbers) < 10:
        return False
    if float(numbers[0]) > 19e6 and float(numbers[-1]) < 21e6:
        return bool((np.isin(numbers // 100 % 100, range(1, 13)) & np.isin(numbers % 100, range(1, 32))).all())
    low, high = (10_000, 70_000) if named_so else _RECENT_SERIALS
    return low <= float(numbers[0]) and float(numbers[-1]) < high


def _day_seconds(text: str, order: str, first_year: int) -> float:
    if not text:
        return 0
    words = _WORDS.findall(text)
    if len(words) == 1:
        year, month, day = text[:4], text[4:6], text[6:]
    elif text[:4].isdecimal():
        year, month, day = [*words, "1"][:3]
    elif len(words) == 2:
        month, year, day = *words, "1"
    elif words[0].isalpha() or (order == "month" and words[1].isdecimal()):
        month, day, year = words
    elif words[1].isalpha() or order == "day":
        day, month, year = words
    else:
        return math.nan
    full_year = first_year + (int(year) - first_year) % 100 if len(year) == 2 else int(year)
    try:
        date = datetime.date(full_year, _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return math.nan
    return (date.toordinal() - _ORDINAL_OF_1970) * DAY


def _clock_seconds(text: str) -> float:
    if not text:
        return 0
    whole, _, fraction = text.rstrip(" apm").partition(".")
    hours, minutes, seconds = map(int, [*whole.split(":"), "0"][:3])
    if text.endswith("m"):
        if fraction or not 1 <= hours <= 12:
            return math.nan
        hours = hours % 12 + 12 * text.endswith("pm")
    if hours > 23 or max(minutes, seconds) > 59 or len(fraction) > 9:
        return math.nan
    return hours * 3600 + minutes * 60 + seconds + int(fraction[:6].ljust(6, "0")) / 1e6


def _serial_seconds(cell: str) -> float:
    return round((float(cell.replace(",", ".")) - _SERIAL_OF_1970) * DAY) if _SERIAL.fullmatch(cell) else math.nan

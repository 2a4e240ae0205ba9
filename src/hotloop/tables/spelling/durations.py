"""Reading lengths of time from text, as seconds: 25:30:00, "1 days 02:00:00", "1h 30m", "90 min" or PT1H30M."""

import math
import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_NUMBER = r"\d+(?:[.,]\d+)?"
_UNITS = {
    "weeks?|w": 604_800,
    "days?|d": 86_400,
    "hours?|hrs?|h": 3_600,
    "minutes?|mins?|m": 60,
    "seconds?|secs?|s": 1,
    "ms": 0.001,
}
_AMOUNTS = "".join(rf"(?:({_NUMBER}) ?(?:{names}),? ?)?" for names in _UNITS)
_DURATION = re.compile(rf"(-)?{_AMOUNTS}(?:(\+)?(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?)?", re.ASCII)
_ISO = re.compile(r"(-?)p((?:[\d.]+[wd])*)(?:t((?:[\d.]+[hms])+))?")
_ONE_LETTER = re.compile(rf"-?{_NUMBER} ?[a-z]", re.ASCII | re.IGNORECASE)


def parse_durations(values: pa.Array, minutes_first: bool = False) -> NDArray[np.float64]:
    """Each cell's seconds, or NaN. 45:30 has the hours first, unless `minutes_first`."""
    return np.array([_seconds(cell.lower(), minutes_first) for cell in values.to_pylist()], np.float64)


def may_be_other_units(values: pa.Array) -> bool:
    """Whether all are like 5m or 3D, which need not be times."""
    return all(_ONE_LETTER.fullmatch(cell) for cell in values.to_pylist())


def has_minutes_first(values: pa.Array) -> bool:
    """Beside 1:02:10, the cell 59:30 is minutes and seconds."""
    return {1, 2} <= {cell.count(":") for cell in values.to_pylist()}


def _seconds(cell: str, minutes_first: bool) -> float:
    if iso := _ISO.fullmatch(cell):
        cell = "".join(iso.groups(""))
    match = _DURATION.fullmatch(cell)
    if not match or cell in ("", "-"):
        return math.nan
    minus, *amounts, plus, first, second, third, fraction = (text.replace(",", ".") for text in match.groups(""))
    whole = sum(float(amount or 0) * unit for amount, unit in zip(amounts, _UNITS.values(), strict=True))
    clock = int(first or 0) * 60 + int(second or 0)
    if third or not (fraction or minutes_first):
        clock = clock * 60 + int(third or 0)
    rest = clock + float(fraction or 0)
    if minus and (plus or ", " in cell):  # pandas and Python write an hour less than nothing as -1 day and 23 hours
        return rest - whole
    return -(whole + rest) if minus else whole + rest

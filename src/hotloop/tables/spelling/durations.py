"""Reading lengths of time from text, as seconds: 25:30:00, "1 days 02:00:00", "1h 30m", "90 min" or PT1H30M."""

import math
import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotloop.tables.spelling.numbers import parse_numbers

UNITS = {"weeks": 604_800, "days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1, "milliseconds": 0.001}
_UNIT_NAMES = ("weeks?|w", "days?|d", "hours?|hrs?|h", "minutes?|mins?|m", "seconds?|secs?|s", "ms")
_NUMBER = r"[.,]?\d+(?:[^a-z\d:+-]\d+)*"  # what may be one. `parse_numbers` decides
_AMOUNTS = "".join(rf"(?:({_NUMBER}) ?(?:{names}),? ?)?" for names in _UNIT_NAMES)
_DURATION = re.compile(rf"(-)?{_AMOUNTS}(?:(\+)?(\d+):([0-5]\d)(?::([0-5]\d))?(?:[.,](\d+))?)?", re.ASCII)
_ISO = re.compile(r"(-?)p((?:[\d.]+[wd])*)(?:t((?:[\d.]+[hms])+))?")
_ONE_LETTER = re.compile(rf"-?{_NUMBER} ?[a-z]", re.ASCII | re.IGNORECASE)


def parse_durations(values: pa.Array, decimal: str = ".", minutes_first: bool = False) -> NDArray[np.float64]:
    """Each cell's seconds, or NaN. 45:30 has the hours first, unless `minutes_first`."""
    found = [_match(cell, decimal) for cell in values.to_pylist()]
    amounts = list({amount for match in found if match for amount in _amounts(match).values()})
    numbers = dict(zip(amounts, parse_numbers(pa.array(amounts, pa.string()), decimal).tolist(), strict=True))
    return np.array([_seconds(match, numbers, minutes_first) if match else math.nan for match in found], np.float64)


def are_durations(values: pa.Array) -> NDArray[np.bool_]:
    return np.array([_match(cell) is not None for cell in values.to_pylist()], bool)


def only_unit(values: pa.Array) -> str | None:
    """The one of the `UNITS` that all these durations are counted in, if there is one."""
    found = list(filter(None, map(_match, values.to_pylist())))
    units = {unit for match in found for unit in _amounts(match)}
    return units.pop() if len(units) == 1 and not any(":" in match[0] for match in found) else None


def may_be_other_units(values: pa.Array) -> bool:
    """Whether all are like 5m or 3D, which need not be times."""
    return all(_ONE_LETTER.fullmatch(cell) for cell in values.to_pylist())


def has_minutes_first(values: pa.Array) -> bool:
    """Beside 1:02:10, the cell 59:30 is minutes and seconds."""
    return {1, 2} <= {cell.count(":") for cell in values.to_pylist()}


def _match(cell: str, decimal: str = ".") -> re.Match[str] | None:
    cell = cell.lower()
    if iso := _ISO.fullmatch(cell):
        cell = "".join(iso.groups("")).replace(".", decimal)
    return None if cell in ("", "-") else _DURATION.fullmatch(cell)


def _amounts(match: re.Match[str]) -> dict[str, str]:
    """For each unit that is written, the text of its number."""
    return {unit: amount for unit, amount in zip(UNITS, match.groups()[1:], strict=False) if amount}


def _seconds(match: re.Match[str], numbers: dict[str, float], minutes_first: bool) -> float:
    minus, *_, plus, first, second, third, fraction = match.groups("")
    whole = sum(numbers[amount] * UNITS[unit] for unit, amount in _amounts(match).items())
    clock = int(first or 0) * 60 + int(second or 0)
    if third or not (fraction or minutes_first):
        clock = clock * 60 + int(third or 0)
    rest = clock + float(f"0.{fraction}")
    if minus and (plus or ", " in match[0]):  # pandas and Python write an hour less than nothing as -1 day and 23 hours
        return rest - whole
    return -(whole + rest) if minus else whole + rest

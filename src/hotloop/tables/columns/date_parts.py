"""The parts of a date: its trend, which is its seconds since 1970, and its place in the year, the week and the day."""

import numpy as np
from numpy.typing import NDArray

from hotloop.tables.columns.column import Graph
from hotloop.tables.columns.wild import tame_range
from hotloop.tables.spelling.dates import DAY

# Each of these parts is `floor(((seconds + shift) mod period) / unit)`.
_CYCLES = {"season": (0, 365.2425 * DAY, DAY), "weekday": (3 * DAY, 7 * DAY, DAY), "time of day": (0, DAY, 1)}
PARTS = ("trend", *_CYCLES)
_DAYS_OF_A_FULL_YEAR = 350  # a sample of a year lacks a few days at its ends
_SAMPLE_ROWS = 100_000


def varying_parts(seconds: NDArray[np.float64]) -> tuple[str, ...]:
    """The parts that tell these dates apart. Within one day the trend would only repeat the time of day."""
    seconds = seconds[~np.isnan(seconds)]
    if len(seconds) == 0:
        return ()
    parts = PARTS if np.ptp(seconds // DAY) else ("time of day",)
    return tuple(part for part in parts if np.ptp(part_of(seconds, part)))


def lasting_parts(seconds: NDArray[np.float64]) -> tuple[str, ...]:
    """The varying parts from which something can be learned for later dates.

    Within one year, a trend cannot be told from a season, and neither says what the rest of the year is like.
    """
    parts = varying_parts(seconds)
    if "trend" not in parts:
        return parts
    seconds = seconds[~np.isnan(seconds)]
    days = np.sort(seconds[:: max(1, len(seconds) // _SAMPLE_ROWS)] // DAY)
    tame = tame_range(days)  # a stray 1970 does not make a year
    steps = np.diff(np.unique(days[(tame.low <= days) & (days <= tame.high)]))
    step = float(np.median(steps)) if len(steps) else 1.0
    covered = steps.sum() + min(step, 31)  # the last date of a monthly table stands for its month
    if covered >= _DAYS_OF_A_FULL_YEAR:
        return parts
    has_weeks = covered >= 7 and step < 7  # the weekdays of a few months' first days would only name those months
    return tuple(part for part in parts if part == "time of day" or (part == "weekday" and has_weeks))


def part_of(seconds: NDArray[np.float64], part: str, limits: tuple[float, float] | None = None) -> NDArray[np.float64]:
    """The trend is held within `limits`."""
    if part == "trend":
        return seconds if limits is None else np.clip(seconds, *limits)
    shift, period, unit = _CYCLES[part]
    shifted = seconds + shift
    return np.floor((shifted - np.floor(shifted / period) * period) / unit)


def onnx_part_of(graph: Graph, seconds: str, part: str, limits: tuple[float, float] | None) -> str:
    if part == "trend":
        for comparison, limit in zip(("Less", "Greater"), limits or (), strict=False):  # Clip may not keep a NaN
            seconds = graph.node("Where", graph.node(comparison, seconds, limit), limit, seconds)
        return seconds
    shift, period, unit = map(float, _CYCLES[part])
    shifted = graph.node("Add", seconds, shift)
    whole_periods = graph.node("Mul", graph.node("Floor", graph.node("Div", shifted, period)), period)
    return graph.node("Floor", graph.node("Div", graph.node("Sub", shifted, whole_periods), unit))

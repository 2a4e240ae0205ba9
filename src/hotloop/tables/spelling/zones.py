"""Time zones, each named as Arrow names it: "Europe/Berlin", or a fixed offset such as "+09:00"."""

import datetime
import math
import re
import zoneinfo
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_HOUR = 3600
_OFFSET = re.compile(r"([+-])(\d\d?):?(\d\d)?(?!\d)")
_HOURS_AHEAD = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_HOURS_AHEAD |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_HOURS_AHEAD |= {"hkt": 8, "sgt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
_TRIED_INSTANTS = 20


def offset_of(text: str) -> float:
    """The seconds by which the clock of "+09:00" or "cest" is ahead of UTC. NaN if the text does not tell."""
    if match := _OFFSET.search(text):
        sign, hours, minutes = match.groups("0")
        return (int(hours) * _HOUR + int(minutes) * 60) * (-1 if sign == "-" else 1)
    return _HOURS_AHEAD.get(text.strip().lower(), math.nan) * _HOUR


def offsets_in(zone: str, instants: NDArray[np.float64]) -> NDArray[np.float64]:
    """How far the zone's clock is ahead at each of these seconds since 1970 in UTC."""
    if _OFFSET.fullmatch(zone):
        return np.full(len(instants), offset_of(zone), np.float64)
    whole = np.floor(np.nan_to_num(instants)).astype(np.int64)
    return pc.local_timestamp(pa.array(whole, pa.timestamp("s", zone))).cast(pa.int64()).to_numpy() - whole * 1.0


def zone_that_fits(instants: NDArray[np.float64], offsets: NDArray[np.float64]) -> str | None:
    """A zone that has these offsets at these instants. Two offsets may be one place's winter and summer."""
    distinct = np.unique(offsets)
    if len(distinct) == 1:
        return fixed_zone(distinct[0])
    if len(distinct) > 2:
        return None
    step = max(1, len(instants) // _TRIED_INSTANTS)
    tried = list(zip(instants[::step].tolist(), offsets[::step].tolist(), strict=True))
    for zone in _all_zones():
        may_fit = all(_offset_at(zone, instant) == offset for instant, offset in tried)
        if may_fit and (offsets_in(zone.key, instants) == offsets).all():
            return zone.key
    return None


def may_be_other_season(
    zone: str, seen: NDArray[np.float64], instants: NDArray[np.float64], offsets: NDArray[np.float64]
) -> bool:
    """Whether a place that had the fixed offset `zone` at the instants `seen` has one of these other offsets later."""
    if not _OFFSET.fullmatch(zone):
        return False
    shifted = np.flatnonzero((np.abs(offsets - offset_of(zone)) == _HOUR) & ~np.isnan(instants))[:1]
    if len(shifted) == 0:
        return False
    all_offsets = np.append(offsets_in(zone, seen), offsets[shifted])
    return zone_that_fits(np.append(seen, instants[shifted]), all_offsets) is not None


def fixed_zone(offset: float) -> str:
    hours, minutes = divmod(int(abs(offset)) // 60, 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"


@cache
def _all_zones() -> list[zoneinfo.ZoneInfo]:
    return [zoneinfo.ZoneInfo(name) for name in sorted(zoneinfo.available_timezones()) if "/" in name]


def _offset_at(zone: zoneinfo.ZoneInfo, instant: float) -> float:
    try:
        return (datetime.datetime.fromtimestamp(instant, zone).utcoffset() or datetime.timedelta()).total_seconds()
    except (ValueError, OverflowError, OSError):  # a year at the end of what Python can hold
        return math.nan

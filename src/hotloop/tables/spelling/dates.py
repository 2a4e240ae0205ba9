"""Reading dates and times from text, as seconds since 1970."""

from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.tables.spelling.marks import matches

DAY = 86_400

_TIME = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATES = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|(?:19|20)\d{6}|\d{4}-\d\d|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d"
    r"|\d\d?[-/.] ?\d\d?[-/.] ?\d{4}|\d\d?[-/. ]+[a-z]{3,9}[-/., ]+\d\d(?:\d\d)?|[a-z]{3,9}[-. ]+\d\d?[-, ]+\d{4}"
    rf"|\d\d?{_MONTH}\d\d(?:\d\d)?|{_MONTH}[a-z]*[- ]\d{{4}}"
)
_ZONE = r"(?: ?(?:z|utc|gmt))?(?: ?[+-]\d\d?(?::?\d\d)?)?(?: (?:utc|[a-z]{2,3}t))?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_SHAPE = rf"^(?:{_WEEKDAY})?({_DATES})?(?:(?:^|[t,: ]+)({_TIME}){_ZONE})?$"
_SERIAL = r"^[1-6]\d{4}([.,]\d+)?$"
_SERIAL_OF_1970 = 25_569  # a spreadsheet counts days from 30 December 1899
_DOTTED_TIME = r"^(\d\d?)\.(\d\d)\.(\d\d)$"
_NAMED = [form for month in ("%b", "%B") for form in (f"%d-{month}-%y", f"%d-{month}-%Y", f"{month}-%d-%Y")]
_NAMED += ["%d%b%y", "%d%b%Y", "%b-%Y", "%B-%Y"]
_ORDERS = {"day": ["%d-%m-%y", "%d-%m-%Y"], "month": ["%m-%d-%y", "%m-%d-%Y"]}
_CLOCKS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%n", "%I:%M%p", "%I:%M:%S%p"]
_QUERY = r"""
    SELECT coalesce(
        CASE WHEN day = '' THEN 0
             WHEN regexp_matches(day, '^\d{{4}}') THEN epoch(try_strptime(day, ['%Y-%m-%d', '%Y-%m', '%Y%m%d']))
             ELSE epoch(try_strptime(day, {formats})) END
        + CASE WHEN clock = '' THEN 0 ELSE epoch(try_strptime(clock, {clocks})::TIME) END
        + CASE WHEN day = '' AND clock = '' THEN NULL ELSE 0 END, 'nan') AS seconds
    FROM (SELECT regexp_replace(found.day, '[-/., ]+', '-', 'g') AS day, replace(found.clock, ' ', '') AS clock
          FROM (SELECT regexp_extract(lower(cell), '{shape}', ['day', 'clock']) AS found FROM cells))
"""


def look_like_dates(values: pa.Array) -> NDArray[np.bool_]:
    return (matches(values, _SHAPE) | matches(values, _DOTTED_TIME)) & matches(values, r"\d")


def parse_dates(values: pa.Array, order: str) -> NDArray[np.float64]:
    """Each cell's seconds by the local clock, or NaN. `order` says what 10.03.04 starts with: day, month or hour."""
    if order == "hour":
        values = pc.replace_substring_regex(values, _DOTTED_TIME, r"\1:\2:\3")
    query = _QUERY.format(formats=_ORDERS.get(order, []) + _NAMED, clocks=_CLOCKS, shape=_SHAPE)
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.register("cells", pa.table({"cell": values}))
        seconds = np.array(database.execute(query).fetchnumpy()["seconds"], np.float64)
    serial = matches(values, _SERIAL)
    days = pc.replace_substring(values.filter(serial), ",", ".").cast(pa.float64()).to_numpy()
    seconds[serial] = np.round((days - _SERIAL_OF_1970) * DAY)
    return seconds


def may_be_dates(numbers: NDArray[Any], named_so: bool) -> bool:
    """Whether all are like 20240131 or, if the column is `named_so`, like a spreadsheet's serial dates."""
    numbers = np.unique(numbers[np.isfinite(numbers)])
    if len(numbers) < 10:
        return False
    if float(numbers[0]) > 19e6 and float(numbers[-1]) < 21e6:
        return bool((np.isin(numbers // 100 % 100, range(1, 13)) & np.isin(numbers % 100, range(1, 32))).all())
    return named_so and float(numbers[0]) >= 10_000 and float(numbers[-1]) < 70_000


def best_readings(values: pa.Array) -> dict[str, NDArray[np.float64]]:
    """The orders under which the most cells are dates, with what each gives."""
    orders = ["month", "day", "hour"] if matches(values, r"^\d\d?[-/.] ?\d").any() else ["month"]
    readings = {order: parse_dates(values, order) for order in orders}
    failures = {order: int(np.isnan(seconds).sum()) for order, seconds in readings.items()}
    return {order: seconds for order, seconds in readings.items() if failures[order] == min(failures.values())}

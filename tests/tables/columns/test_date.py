"""Prediction reads dates in the order, the time zone and the century of training."""

from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest

from tests.support.columns import column_of, numbers_read, warnings_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TIMES = pd.Series(pd.date_range("2023-01-05 06:30", periods=60, freq="151h", tz="UTC"))


def read_as(column, cells):
    column = replace(column, latest=None)  # so that a time beyond those of training is shown as it is read
    return [str(np.datetime64(int(seconds), "s")) for seconds in numbers_read(column, cells)]


@pytest.mark.parametrize("zone", ["UTC", "America/Chicago", "Asia/Kathmandu", "Australia/Sydney"])
@pytest.mark.parametrize("as_text", [False, True])
def test_an_instant_is_read_by_the_clock_of_training_in_whatever_zone_it_comes(zone, as_text):
    local = TIMES.dt.tz_convert(zone)
    column = column_of(local.astype(str) if as_text else local)
    clock = local.dt.tz_localize(None)
    elsewhere = TIMES.dt.tz_convert("Europe/Lisbon")
    forms = [TIMES, elsewhere, elsewhere.astype(str), elsewhere.astype(object), TIMES.dt.strftime("%Y-%m-%dT%H:%MZ")]
    for cells in (local, clock, *forms):
        assert read_as(column, cells) == clock.dt.strftime("%Y-%m-%dT%H:%M:%S").tolist()


def test_a_zone_that_training_did_not_have_is_named():
    column = column_of(TIMES.dt.tz_localize(None))
    for cells in (TIMES.dt.tz_convert("Asia/Dubai")[:1], ["2023-01-05 10:30+04:00"]):
        with pytest.warns(UserWarning, match="'it' has a time zone, and training had none"):
            assert read_as(column, cells) == ["2023-01-05T10:30:00"]


def test_a_zone_that_is_not_known_is_named():
    with pytest.warns(UserWarning, match="'it' has the time zone 'IST', which is not known"):
        assert read_as(column_of(TIMES), ["2023-01-05 10:30 IST"]) == ["2023-01-05T10:30:00"]


def test_durations_that_training_took_for_times_of_day_may_come_typed():
    column = column_of([f"{hour}:30:00" for hour in range(20)])
    assert numbers_read(column, pd.to_timedelta([45_000, 61], "s")).tolist() == [45_000, 61]


def test_many_zones_in_training_are_read_by_the_commonest():
    cells = [f"2024-03-{day:02} {time}" for day in range(1, 20) for time in ("9:00+01", "10:00+01", "9:00Z", "9:00-05")]
    with pytest.warns(UserWarning, match=r"several time zones.*clock of \+01:00"):
        column = column_of(cells, kind="trend")
    assert read_as(column, ["2024-03-01 12:00-05:00"]) == ["2024-03-01T18:00:00"]


@pytest.mark.parametrize(("first", "last"), [(1931, 2004), (1950, 1975), (1995, 2024), (2020, 2072)])
@pytest.mark.parametrize("form", ["%d/%m/%y", "%d-%b-%y", "%d/%m/%Y"])
@pytest.mark.filterwarnings("ignore:.*may have the day or the month first")
def test_the_century_of_short_years_is_that_of_training(first, last, form):
    days = pd.Series(pd.date_range(f"{first}-01-25", f"{last}-12-25", 90).floor("D"))
    with warnings_of() as said:
        column = column_of(days.dt.strftime(form), order="day")
    assert len(said) == (last > 2030 and "y" in form)
    seconds = numbers_read(column, days.dt.strftime("%d/%m/%y"))
    np.testing.assert_array_equal(np.diff(seconds) > 0, True)
    assert numbers_read(column, days[-1:].dt.strftime("%d/%m/%y"))[0] == seconds[-1]
    if last < 2030 or "Y" in form:
        np.testing.assert_array_equal(seconds, numbers_read(column, days))


@pytest.mark.parametrize(("first", "last", "read"), [(2031, 2060, "1931 to 1960"), (1922, 1948, "2022 to 2048")])
def test_short_years_that_may_be_past_or_to_come_are_named(first, last, read):
    with pytest.warns(UserWarning, match=f"have two digits, and are read as {read}"):
        column_of([f"15-Mar-{year % 100}" for year in range(first, last + 1)])


@pytest.mark.parametrize(("zone", "start"), [("America/Denver", "2023-06-01"), ("Europe/London", "2022-12-01")])
def test_a_change_of_season_that_training_did_not_see_is_named(zone, start):
    times = pd.Series(pd.date_range(start, periods=60, freq="25h", tz=zone))
    column = column_of(times.astype(str), kind="date")
    numbers_read(column, times.dt.tz_convert("Asia/Tokyo").astype(str))
    later = times + pd.Timedelta(days=180)
    numbers_read(column_of(times, kind="date"), later.astype(str))  # a typed column names its place
    for cells in (later, later.astype(str)):
        with pytest.warns(UserWarning, match="'it' has times an hour off .*summer time"):
            numbers_read(column, cells)


def test_other_rows_do_not_turn_the_order_of_training():
    column = column_of(TIMES.dt.strftime("%d/%m/%Y"))
    assert read_as(column, ["03/04/2023"]) == ["2023-04-03T00:00:00"]
    with pytest.warns(UserWarning, match="'03/25/2023' at row 1, column 'it'.* has the month first"):
        assert read_as(column, ["03/04/2023", "03/25/2023"]) == ["2023-04-03T00:00:00", "2023-03-25T00:00:00"]


def test_a_date_as_a_mark_for_a_missing_value_is_found_in_any_form():
    column = column_of(TIMES.dt.strftime("%d/%m/%Y"))
    for cells in (["01/01/1900"], ["1900-01-01"], pd.to_datetime(["1900-01-01"])):
        assert np.isnan(numbers_read(column, cells, missing=("1900-01-01",))).all()


def test_dates_in_text_need_no_database(monkeypatch):
    monkeypatch.delattr(duckdb, "connect")
    assert read_as(column_of(TIMES.dt.strftime("%b %d, %Y %I:%M %p")), ["Feb 3, 2023 1:05 PM"]) == [
        "2023-02-03T13:05:00"
    ]

"""Which cells are numbers, and that prediction reads each by itself, as training read them."""

import datetime

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from tests.support.columns import column_of, numbers_read

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SECONDS = np.random.default_rng(0).integers(1, 3000, 80) * 60
LENGTHS = pd.Series(pd.to_timedelta(SECONDS, "s"))
DURATIONS = {
    "typed": LENGTHS,
    "objects of pandas": LENGTHS.astype(object),
    "objects of Python": pd.Series([datetime.timedelta(seconds=int(x)) for x in SECONDS], dtype=object),
    "as pandas writes them": LENGTHS.astype(str),
    "as Python writes them": [str(datetime.timedelta(seconds=int(x))) for x in SECONDS],
    "a clock that passes 24": [f"{x // 3600}:{x // 60 % 60:02}:00" for x in SECONDS],
    "hours and minutes": [f"{x // 3600}:{x // 60 % 60:02}" for x in SECONDS],
    "with units": [f"{x // 3600}h {x // 60 % 60}m" for x in SECONDS],
    "one unit": [f"{x // 60} min" for x in SECONDS],
    "ISO 8601": [length.isoformat() for length in LENGTHS],
}


@pytest.mark.parametrize("form", DURATIONS)
def test_durations_are_seconds_in_any_form(form):
    column = column_of(DURATIONS[form])
    assert (column.kind, column.note) == ("number", "durations, in seconds")
    for cells in DURATIONS.values():
        np.testing.assert_array_equal(numbers_read(column, cells), SECONDS)


@pytest.mark.parametrize(
    ("training", "cell", "seconds"),
    [
        (["2,400 min", "12.5 min", "90 min"], "1,250 min", 75_000),
        (["2.400 min", "12,5 min", "90 min"], "1.250 min", 75_000),
        (["2.400 min", "12,5 min", "90 min"], "1,250 min", 75),
        (["2.400 min", "12,5 min", "90 min"], "PT1.250S", 1.25),
        (["1 200 days", "3 days", "40 days"], "1'000 days", 86_400_000),
        (["1,200.5 ms", "30 ms", "400 ms"], "1,500 ms", 1.5),
        (["25:00:00,250", "26:00:01,500", "0:00:02,750"], "0:00:01,125", 1.125),
    ],
)
def test_the_numbers_of_durations_are_read_as_any_others(training, cell, seconds):
    assert numbers_read(column_of(training * 10), [cell]).tolist() == [seconds]


def test_a_comma_that_durations_leave_open_is_named():
    with pytest.warns(UserWarning, match="'2,400 min'.*the comma may be a decimal mark.*is taken to group"):
        column = column_of(["2,400 min", "800 min", "90 min"] * 10)
    assert column.high == 144_000


@pytest.mark.parametrize(("other", "unit", "seconds"), [("2 days", "days", 86_400), ("3 hours", "seconds", 1)])
def test_a_number_among_durations_has_their_only_unit_and_is_named(other, unit, seconds):
    with pytest.warns(UserWarning, match=f"'7' at row 2.* has no unit, and is read as {unit}"):
        column = column_of(["14 days", other, "7"] * 10)
    for cells in (["7"], [7]):
        with pytest.warns(UserWarning, match="has no unit"):
            assert numbers_read(column, cells).tolist() == [7 * seconds]
    assert numbers_read(column, ["0", "1 min"]).tolist() == [0, 60]


def test_durations_where_training_had_numbers_are_named():
    with pytest.warns(UserWarning, match="'it' has durations, and training had numbers"):
        numbers_read(column_of(SECONDS / 60), LENGTHS)


def test_negative_durations():
    lengths = pd.Series(pd.to_timedelta([-3600, -90_000, 5], "s"))
    for cells in (lengths.astype(str), [str(x.to_pytimedelta()) for x in lengths], ["-1:00:00", "-25:00", "5 s"]):
        assert numbers_read(column_of(LENGTHS), cells).tolist() == [-3600, -90_000, 5]


def test_whether_a_short_clock_starts_with_minutes_is_remembered():
    laps = column_of(["59:30", "1:02:10", "48:05"] * 10)
    shifts = column_of(["7:30", "41:15", "48:05"] * 10)
    assert [numbers_read(column, ["12:30"])[0] for column in (laps, shifts)] == [750, 45_000]


@pytest.mark.parametrize(
    "loss", ["{}-", "({})", "( {} )", "{} CR", "{}Cr", "\N{EN DASH}{}", "-${}", "$({})", "${}-", "{}- €"]
)
def test_accountants_signs(loss):
    amounts = np.random.default_rng(1).normal(0, 2000, 60).round(2)
    cells = [(loss if amount < 0 else "{}").format(f"{abs(amount):,.2f}") for amount in amounts]
    np.testing.assert_array_equal(numbers_read(column_of(cells), cells), amounts)


@pytest.mark.parametrize(
    ("gain", "loss"),
    [
        ("+ € {}", "- € {}"),
        ("{}+", "{} -"),
        ("{} GBP", "({}) GBP"),
        ("{}%", "({})%"),
        ("{}", "<{}>"),
        ("₹{} Dr", "₹{} Cr."),
    ],
)
def test_a_sign_stands_on_either_side_of_the_currency(gain, loss):
    amounts = np.random.default_rng(3).integers(-900, 900, 60)
    cells = [(loss if amount < 0 else gain).format(abs(amount)) for amount in amounts]
    np.testing.assert_array_equal(numbers_read(column_of(cells), cells), amounts)


def test_two_signs_make_no_number():
    with pytest.warns(UserWarning, match="'-5-'.* is not a number"):
        numbers = numbers_read(column_of(np.arange(30) / 7), ["-5-", "(5", "€ -", "-1e-2", "1", "2"])
    np.testing.assert_array_equal(numbers, [np.nan, np.nan, 0, -0.01, 1, 2])


@pytest.mark.filterwarnings("ignore:.*mixed with words")
@pytest.mark.parametrize("cells", [["1.5 cr", "12 cr", "3.25 cr"], ["INR 1.5 Cr", "INR 2 Cr", "INR 950000"]])
def test_crore_is_no_credit(cells):
    assert column_of(cells * 10).kind == "category"


@pytest.mark.parametrize("cells", [["4+", "4", "4-", "5"], ["0", "1", "2", "3+"]])
def test_grades_and_bands_are_not_signed_numbers(cells):
    with pytest.warns(UserWarning, match="read as categories: it has grades or bands"):
        assert set(column_of(cells * 10).categories) == set(cells)


def test_a_ledger_of_fixed_width_holds_quantities():
    amounts = np.random.default_rng(1).normal(0, 200, 60).round(2)
    cells = [f"{abs(amount):08.2f}{'-' if amount < 0 else '+'}" for amount in amounts]
    np.testing.assert_array_equal(numbers_read(column_of(cells), cells), amounts)


@pytest.mark.parametrize(
    ("training", "cell", "number"),
    [
        (["1.250,5", "980", "7.400"], "2.750", 2750),
        (["1.250,5", "980", "7.400"], "2,750", 2.75),
        (["1,250.5", "980", "7,400"], "2,750", 2750),
        (["1,250.5", "980", "7,400"], "2.750", 2.75),
        ([1250.5, 980, 7400], "2,750", 2750),
    ],
)
def test_the_decimal_mark_of_training_settles_a_cell_whatever_stands_beside_it(training, cell, number):
    column = column_of(training * 10)
    assert numbers_read(column, [cell])[0] == number
    with pytest.warns(UserWarning, match=f"'{cell}' at row 0, column 'it'.* is read as {number}"):
        among = [numbers_read(column, [cell, other, other + "1"]) for other in ("3.5", "3,5")]
    assert np.array(among).tolist() == [[number, 3.5, 3.51]] * 2


def test_small_numbers_have_no_thousands_under_either_mark():
    assert numbers_read(column_of([1.25, 3.5, 70.125] * 10), ["2,750", "3,5"]).tolist() == [2.75, 3.5]


@pytest.mark.parametrize("name", ["MGR_ID", "storeId", "branch id", "id_clinic", "ROLE_ID_2", "zipcode", "itemCode"])
def test_whole_numbers_that_repeat_under_the_name_of_an_id_get_a_hint(name):
    ids = np.random.default_rng(2).choice([7, 1204, 1377, 2810, 3000], 100)
    with pytest.warns(UserWarning, match=f"{name}' is read as quantities.*category"):
        assert column_of(ids, name).kind == "number"
    assert [column_of(ids, name, kind).kind for kind in ("number", "category")] == ["number", "category"]
    assert column_of(ids, "paid").kind == "number"


@pytest.mark.parametrize("name", ["movieid", "EMPID", "ProductNo", "branch_nr", "STATE_CD", "policy number", "zip5"])
def test_other_names_of_codes_get_the_hint(name):
    with pytest.warns(UserWarning, match=f"name suggests codes.*column_types=.'{name}': 'category'"):
        column_of([7, 1204, 1377] * 10, name)


@pytest.mark.parametrize(
    "name",
    ["key_count", "code_reviews", "zip_size", "amountPaid", "uric_acid", "max_bid", "number", "week_no", "mean_NO2"],
)
def test_names_of_quantities_get_no_hint(name):
    assert column_of([7, 1204, 1377] * 10, name).kind == "number"


def test_recent_serial_dates_get_a_hint_under_any_name():
    with pytest.warns(UserWarning, match="'seen' is read as numbers, and may hold dates"):
        column_of(45_000 + np.arange(50) * 7.25, "seen")
    column_of(20_000 + np.arange(50) * 725, "salary")


def test_a_column_of_words_where_training_had_numbers_is_refused():
    with pytest.raises(hl.HotloopError, match=r"'tall' at row 0, column 'it'.* is not a number"):
        numbers_read(column_of(np.arange(30) / 7), ["tall", "short", "tall"])

"""What becomes of each kind of column."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hotloop as hl
from hotloop.tables.columns.column import Hints
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.columns.scaling import Scaler
from hotloop.tables.frames import as_table
from hotloop.tables.spelling.numbers import parse_numbers
from tests.support.tables import customers

ROWS = np.arange(100)
NOISE = np.random.default_rng(0).standard_normal(100).round(3)


def learn(columns, **hints):
    table = as_table(pd.DataFrame({"other": NOISE, **columns}))
    return Preparation.learn(table, table, Hints(**hints), None, robust=True)


@pytest.mark.parametrize(
    ("name", "cells", "kind", "note"),
    [
        ("age", ROWS % 50, "number", ""),
        ("income", [f"${number * 1234:,}.50" for number in ROWS], "number", ""),
        ("customer_id", ROWS * 7919 % 1009, "ignored", "ids"),
        ("code", [f"A-{number}" for number in ROWS], "ignored", "ids or names"),
        ("remark", [f"the parcel came {number} days late" for number in ROWS], "ignored", "free text"),
        ("version", 3, "ignored", "constant"),
        ("unused", np.nan, "ignored", "empty"),
        ("member", ROWS % 3 == 0, "category", "2 categories"),
        ("zone", pd.Categorical(ROWS % 4), "category", "4 categories"),
        ("time", [f"{number % 24}:30" for number in ROWS], "date", "time of day"),
        ("day", [f"{x % 28 + 1}/02/{2022 + x % 3}" for x in ROWS], "date", "day first: trend, season, weekday"),
    ],
)
def test_each_kind_is_recognized(name, cells, kind, note):
    column = learn({name: cells}).columns[1]
    assert (column.kind, column.note) == (kind, note)


def test_given_types_override_the_guesses():
    columns = learn({"zone": ROWS % 4, "id": ROWS}, kinds={"zone": "category", 2: "number", 0: "ignored"}).columns
    assert [column.kind for column in columns] == ["ignored", "category", "number"]


def test_a_stray_word_leaves_a_column_of_numbers_and_is_named():
    with pytest.warns(UserWarning, match="'ten' at row 99, column 'size'"):
        assert learn({"size": [*map(str, NOISE[:99]), "ten"]}).columns[1].kind == "number"


def test_numbers_among_many_words_become_categories_with_a_warning():
    with pytest.warns(UserWarning, match="numbers are mixed with words"):
        assert learn({"doors": ["2", "3", "4", "more"] * 25}).columns[1].kind == "category"


def test_an_open_order_of_day_and_month_is_said():
    days = {"day": [f"{number % 12 + 1}/{number % 5 + 1}/2024" for number in ROWS]}
    with pytest.warns(UserWarning, match="may have the day or the month first"):
        assert learn(days).columns[1].order == "month"
    assert learn(days, order="day").columns[1].order == "day"


def test_only_the_training_rows_are_learned_from():
    whole = as_table(pd.DataFrame({"size": [1.0, 2, 3, 1e6], "city": ["a", "b", "a", "c"]}))
    preparation = Preparation.learn(whole.take(np.arange(3)), whole, Hints(), None, robust=False)
    assert (preparation.scaler.mean.tolist(), preparation.columns[1].categories) == ([2], ("a", "b"))


def test_the_matrix_has_numbers_then_flags_then_codes():
    table = as_table(pd.DataFrame({"city": ["a", "b", "b", None], "size": [1, 3, np.nan, 2]}))
    matrix = Preparation.learn(table, table, Hints(), None, robust=False).apply(table)
    np.testing.assert_allclose(matrix, [[-(1.5**0.5), 0, 2], [1.5**0.5, 0, 1], [0, 1, 1], [0, 0, 3]], atol=1e-6)


def polars_frame(frame):
    return pytest.importorskip("polars").from_pandas(frame)


@pytest.mark.parametrize("convert", [polars_frame, pa.Table.from_pandas], ids=["polars", "arrow"])
def test_every_library_of_frames_gives_the_same_matrix(convert):
    frame = customers()[0].assign(zone=pd.Categorical(["n", "s"] * 120), member=np.arange(240) % 3 == 0)
    tables = as_table(frame), as_table(convert(frame))
    np.testing.assert_array_equal(*(Preparation.learn(x, x, Hints(), None, robust=True).apply(x) for x in tables))


def test_rare_categories_are_pooled_and_too_many_in_all_are_refused():
    cells = [f"p{number % 1200}" for number in range(3600)]
    table = as_table(pd.DataFrame({"part": cells}))
    assert len(Preparation.learn(table, table, Hints(), None, robust=True).columns[0].categories) == 1000
    table = as_table(pd.DataFrame({f"part{number}": cells for number in range(21)}))
    with pytest.raises(hl.HotloopError, match="21,000 categories in all, and the limit is 20,000"):
        Preparation.learn(table, table, Hints(), None, robust=True)


def test_statistics_hold_over_many_blocks_under_a_large_offset():
    generator = np.random.default_rng(0)
    X, weights = generator.standard_normal((200_000, 3)) * [1, 5, 1e-3] + 1e9, generator.random((200_000, 1))
    scaler, _ = Scaler.learn(X, None, weights)
    mean = np.average(X - 1e9, 0, weights[:, 0])
    np.testing.assert_allclose(scaler.mean - 1e9, mean, atol=1e-6)
    np.testing.assert_allclose(scaler.scale**2, np.average((X - 1e9 - mean) ** 2, 0, weights[:, 0]), rtol=1e-9)


def test_an_outlier_does_not_squeeze_the_other_rows():
    assert 0.7 < learn({"size": [*NOISE[:99], 1e9]}).scaler.scale[1] < 1.3


def matrix(preparation, columns):
    return preparation.apply(as_table(pd.DataFrame({"other": NOISE, **columns})))


def test_numbers_with_currency_marks():
    cells = {"($1,200.50)": -1200.5, "$(3)": -3, "-US$ 4": -4, "5 zł": 5, "(6 EUR)": -6, "₹12,34,567": 1_234_567}
    cells |= {"7 kg": np.nan, "A8": np.nan}
    np.testing.assert_array_equal(parse_numbers(pa.array(list(cells)), "."), list(cells.values()))


def test_categories_that_differ_in_case_are_one_unless_their_type_is_given():
    plans = ["pro", "Pro", "pro", "basic"] * 25
    with pytest.warns(UserWarning, match="differ only in case.*, such as 'pro', 'Pro'"):
        merged = learn({"plan": plans})
    assert matrix(merged, {"plan": plans})[:4, 1].tolist() == [1, 1, 1, 2]
    for given in (learn({"plan": plans}, kinds={"plan": "category"}), learn({"plan": pd.Categorical(plans)})):
        assert matrix(given, {"plan": plans})[:4, 1].tolist() == [1, 2, 1, 3]


def test_booleans_and_ones_and_zeros_stand_for_each_other():
    truths, digits = {"member": ROWS % 3 == 0}, {"member": 1 * (ROWS % 3 == 0)}
    for preparation in (learn(truths), learn(digits), learn(truths, kinds={"member": "number"})):
        np.testing.assert_array_equal(matrix(preparation, truths), matrix(preparation, digits))


@pytest.mark.parametrize("form", ["%B %Y", "%b-%Y"])
def test_a_named_month_is_its_first_day(form):
    months = pd.date_range("2015-01-01", periods=100, freq="MS")
    typed, spelled = {"month": months}, {"month": months.strftime(form)}
    np.testing.assert_array_equal(matrix(learn(spelled), spelled), matrix(learn(typed), typed))


DAYS = pd.Timestamp("2023-03-15") + pd.to_timedelta(ROWS, "D")


@pytest.mark.parametrize("cells", [45_000 + ROWS, DAYS.strftime("%Y%m%d").astype(int)], ids=["serial", "digits"])
def test_dates_as_numbers_are_pointed_out_and_read_as_dates_if_given(cells):
    with pytest.warns(UserWarning, match="'order date' is read as numbers, and may hold dates"):
        learn({"order date": cells})
    expected = matrix(typed := learn({"day": DAYS}), {"day": DAYS})
    np.testing.assert_array_equal(matrix(typed, {"day": cells}), expected)
    np.testing.assert_array_equal(matrix(learn({"day": cells}, kinds={"day": "date"}), {"day": cells}), expected)


@pytest.mark.filterwarnings("error")
def test_ordinary_columns_get_no_warning():
    columns = {"salary": 40_000 + ROWS * 50, "steps_per_day": 10_000 + ROWS, "people": 20_000_000 + ROWS % 30}
    columns |= {"share": [f"{number}%" for number in ROWS], "code": [f"A{number % 9}" for number in ROWS]}
    matrix(learn(columns), columns)


def test_percent_signs_that_come_or_go_are_said():
    signed, fractions = {"share": [f"{number}%" for number in ROWS]}, {"share": ROWS / 100}
    with pytest.warns(UserWarning, match="'share' has fractions, and training had percent signs"):
        matrix(learn(signed), fractions)
    with pytest.warns(UserWarning, match="'share' has percent signs, and training had none"):
        matrix(learn(fractions), signed)


def test_numbers_with_units_are_not_left_out_silently():
    with pytest.warns(UserWarning, match="'weight' is left out.*'0 kg'"):
        learn({"weight": [f"{number} kg" for number in ROWS]})


def test_a_frame_with_some_numbers_as_names_is_matched_by_name():
    frame = pd.DataFrame({"size": NOISE, 2024: ROWS % 7})
    preparation = Preparation.learn(table := as_table(frame), table, Hints(), None, robust=True)
    np.testing.assert_array_equal(preparation.apply(as_table(frame.iloc[:, ::-1])), preparation.apply(table))

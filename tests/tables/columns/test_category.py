"""A category keeps its identity, whatever its type and however it is saved."""

import decimal
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hotloop as hl
from tests.support.columns import categories_read, column_of, warnings_of
from tests.support.tables import QUICK

pl = pytest.importorskip("polars")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("word", ["NA", "null", "?", "N/A", "nan", "None"])
def test_a_frame_has_its_own_nulls_so_any_word_is_a_category(word, dtype):
    cells = pd.Series([word, "EU", None], dtype=dtype)
    assert categories_read(column_of(cells.repeat(10)), cells) == [word, "EU", ""]


def test_a_mark_that_training_did_not_have_as_a_word_is_missing():
    assert categories_read(column_of(["a", "b", None] * 10), ["NA", "?", "a"]) == ["", "", "a"]


LONG = [10**18 + 1, 10**18 + 2, 10**18 + 3]
FRAMES = {
    "pandas": lambda cells: pd.DataFrame({"card": pd.array(cells, "UInt64")}),
    "objects": lambda cells: pd.DataFrame({"card": pd.Series(cells, dtype=object)}),
    "Polars": lambda cells: pl.DataFrame({"card": cells}),
    "Arrow": lambda cells: pa.table({"card": cells}),
    "decimals": lambda cells: pa.table({"card": [cell and decimal.Decimal(cell) for cell in cells]}),
    "text": lambda cells: pd.DataFrame({"card": [cell and str(cell) for cell in cells]}),
}


@pytest.mark.parametrize("kinds", [None, {"card": "category"}])
@pytest.mark.parametrize("source", FRAMES)
def test_long_whole_numbers_stay_apart_beside_a_gap(source, kinds):
    with warnings_of() as said:
        model = hl.MLPRegressor(**QUICK, column_types=kinds).fit(FRAMES[source]([*LONG, None] * 10), [1, 2, 3, 4] * 10)
    assert ["more digits than a number holds" in text for text in said] == ([] if kinds else [True])
    expected = model.predict(FRAMES[source]([*LONG, None]))
    assert len(set(expected)) == 4
    for frame in FRAMES.values():
        np.testing.assert_allclose(model.predict(frame([*LONG, None])), expected)
        np.testing.assert_allclose(model.predict(frame(LONG)), expected[:3])


def test_long_whole_numbers_stay_apart_in_rows_beside_fractions():
    rows = [[card, number / 7] for number, card in enumerate(LONG * 10)]
    model = hl.MLPRegressor(**QUICK, column_types={0: "category"}).fit(rows, [1, 2, 3] * 10)
    assert len(set(model.predict([[card, 0.5] for card in LONG]))) == 3


def test_codes_that_floats_have_rounded_are_named():
    with pytest.warns(UserWarning, match="'it' holds floats, which have lost digits"):
        column_of([1e18, 2e18] * 10, kind="category")


def test_leading_zeros_make_codes():
    column = column_of(["007", "042", "120", "07"] * 10)
    assert categories_read(column, ["007", "07", "120", "0120"]) == ["007", "07", "120", None]
    assert categories_read(column_of(["007", "042", "120"] * 10), [7, 42]) == ["007", "042"]
    assert column_of(["007", "042", "120"] * 10, kind="number").kind == "number"
    assert column_of(["0", "0.5", "12", "0.25"] * 10).kind == "number"


@pytest.mark.parametrize("cells", [["07.25", "12.50", "09.00"], ["007,5", "012,5", "100,0"]])
def test_a_padded_fraction_is_a_code_only_under_such_a_name(cells):
    with pytest.warns(UserWarning, match="read as quantities, and has leading zeros"):
        assert column_of(cells * 20).kind == "number"
    assert column_of(cells * 20, "icd_code").kind == "category"


def test_a_padded_number_with_a_sign_is_no_code():
    assert column_of(["-012", "0007", "0100"] * 20).kind == "number"


def test_decimal_objects_are_numbers_whatever_zeros_they_end_in():
    assert column_of([*map(decimal.Decimal, ["4.2", "4.20", "9"]), None] * 10).kind == "number"


def test_leading_zeros_that_leave_it_open_are_named_with_the_choice():
    cells = [f"{number * 7:05}" for number in range(60)]
    with pytest.warns(UserWarning, match="read as quantities, and has leading zeros.*{'it': 'category'}"):
        assert column_of(cells).kind == "number"
    with pytest.warns(UserWarning, match="read as categories: it has leading zeros.*{'it': 'number'}"):
        assert column_of(cells * 5).kind == "category"
    assert column_of(cells * 3, "postcode").kind == "category"


@pytest.mark.parametrize("dtype", [object, "category"])
def test_more_zeros_make_a_new_category_if_training_had_text(dtype):
    column = column_of(pd.Series(["2.2", "2.30", "7"] * 10, dtype=dtype), kind="category")
    assert categories_read(column, ["2.20", "07", "2,2", "2,30", "7.0"]) == [None, None, "2.2", "2.30", "7"]
    assert categories_read(column_of([2.2, 7] * 10, kind="category"), ["2.20", "07"]) == ["2.2", "7"]


@pytest.mark.parametrize("codes", [["3.1", "3.10", "3.9"], ["250", "250.0", "250.00"], ["1e2", "100", "2e5"]])
def test_two_spellings_of_one_number_make_codes(codes):
    with pytest.warns(UserWarning, match="'it' is read as categories: it has two spellings of one number"):
        column = column_of(codes * 10)
    assert categories_read(column, codes) == codes


VALUES = np.arange(60) % 12 * 7.5
DAYS = pd.date_range("2024-01-31", periods=3).repeat(20)
TYPED = {
    "bands": pd.cut(VALUES, [-1, 20, 50, 100]),
    "quantiles": pd.qcut(VALUES, 3),
    "bands that are closed on the left": pd.cut(VALUES, [0, 20, 50, np.inf], right=False),
    "intervals": pd.IntervalIndex.from_breaks([0, 1, 2, 3]).repeat(20),
    "months": pd.Categorical(pd.period_range("2024-01", periods=3, freq="M").repeat(20)),
    "quarters": pd.period_range("2024Q1", periods=3, freq="Q").repeat(20),
    "days": pd.Categorical(DAYS),
    "days as they are": DAYS,
    "times in a zone": pd.Categorical(DAYS.tz_localize("Asia/Tokyo")),
    "times in a zone as they are": DAYS.tz_localize("Asia/Tokyo"),
    "durations": pd.Categorical(DAYS - DAYS[0]),
    "durations as they are": DAYS - DAYS[0],
    "fractions": pd.Categorical(np.float32([0.1, 1e-5, 2]).repeat(20)),
    "truths": pd.Categorical([True, False] * 30),
    "pairs": [(1, "a"), (2, "b")] * 30,
}


@pytest.mark.parametrize("form", TYPED)
def test_a_category_matches_its_own_text_and_the_reverse(form):
    cells = pd.Series(TYPED[form])
    text = pd.read_csv(io.StringIO(cells.to_csv(index=False)), dtype=str).iloc[:, 0]
    for training in (cells, text):
        column = column_of(training, kind="category")
        assert len(column.categories) == cells.nunique()
        assert categories_read(column, text) == categories_read(column, cells)
        assert set(categories_read(column, text)) == set(column.categories)


def test_a_period_after_a_word_makes_no_category_of_its_own():
    with pytest.warns(UserWarning, match="'Oslo', 'Oslo.', count as one"):
        column = column_of(["Oslo", "Bern"] * 20 + ["Oslo."])
    assert categories_read(column, ["Oslo.", "bern."]) == ["Oslo", "Bern"]


def test_the_limit_on_categories_names_the_largest_columns():
    X = pd.DataFrame({f"part {number}": pd.Categorical(np.arange(2000) % (940 + number)) for number in range(22)})
    with pytest.raises(hl.HotloopError, match=r"limit is 20,000. The columns with the most are 'part 21' \(961\)"):
        hl.MLPRegressor(plain=True, early_stopping=False).fit(X, np.arange(2000))

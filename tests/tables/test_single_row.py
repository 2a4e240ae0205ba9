"""A row by itself is read and prepared as it is among many, though Python does for it what Arrow does for those."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from hotloop.tables.few_rows.short_frames import short_frame
from hotloop.tables.frames import as_table
from hotloop.tables.table import FEW_CELLS, Text
from tests.support.tables import QUICK, customers

MANY = FEW_CELLS + 1
FORMS = {
    "pandas": pd.DataFrame,
    "categorical": lambda rows: pd.DataFrame(rows).astype({"city": "category"}),
    "polars": lambda rows: pytest.importorskip("polars").DataFrame(rows),
    "dicts": lambda rows: rows[0] if len(rows) == 1 else rows,
}
ROW = {"price": 20.5, "size": 48, "city": "Oslo", "floor": 3, "day": "2023-03-04", "shop": "s7", "remark": "Not bad!"}


@pytest.fixture(scope="module")
def model():
    X, _, spend = customers()
    rows = np.arange(len(X))
    remarks = np.array(["not bad", "bad, not good", "very good!", "très bien", "not very good"])[rows % 5]
    X = X.drop(columns="id").assign(floor=rows % 4, shop=[f"s{row % 50}" for row in rows], remark=remarks)
    X.loc[0, "size"] = 1e6  # a wild cell, so that large sizes are drawn in
    return hl.MLPRegressor(**QUICK, column_types={"floor": "category", "remark": "text"}).fit(X, spend)


@pytest.mark.filterwarnings("ignore:X h")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"price": float("nan"), "size": 900.25, "floor": "2", "shop": "new", "remark": "Très bien, not good"},
        {"price": None, "size": "48", "city": " oslo\N{NO-BREAK SPACE}", "floor": 2.0, "remark": ""},
        {"size": True, "city": "NA", "floor": "2,0", "day": datetime.datetime(2023, 5, 6, 7), "shop": None},
    ],
)
def test_a_row_is_prepared_as_it_is_among_many(model, form, changes):
    preparation = model.fitted_.preparation
    others = [ROW | changes | {"shop": f"s{number}", "remark": f"good, not bad {number}"} for number in range(MANY)]
    alone, many = FORMS[form]([ROW | changes]), FORMS[form]([ROW | changes, *others])
    assert np.array_equal(preparation.apply(as_table(alone)), preparation.apply(as_table(many))[:1])
    np.testing.assert_allclose(model.predict(alone), model.predict(many)[:1], rtol=1e-12)


def pandas_of_all_types():
    words, days = [" a", None, "a", "Ä\t"], pd.to_datetime(["2024-01-31 05:06", None] * 2)
    usual = {kind: np.array([0.1, 0, 100, 7]).astype(kind) for kind in ("uint8", "int64", "float32", "bool")}
    usual |= {kind: pd.Series(words, dtype=kind) for kind in ("string", "object", "category")}
    usual |= {"words": words, "long": [2**63 - 1, 1, 2, 3], "days": days}
    others = {"gaps": pd.array([2**60, None, 1, 2]), "zoned": days.tz_localize("Europe/Oslo"), "lengths": days - days}
    others |= {"mixed": [1, "a", None, 2.5], "codes": pd.Categorical([1, 2, None, 1]), "months": days.to_period("M")}
    return pd.DataFrame(usual | others | {"exact": [decimal.Decimal("1.50")] * 4}), len(usual)


def polars_of_all_types():
    pl, words = pytest.importorskip("polars"), [" a", None, "a", "Ä\t"]
    usual = [pl.Series(str(kind), [0, 0, 100, 7], kind) for kind in (pl.UInt8, pl.Int64, pl.Float32)]
    usual += [pl.Series(str(kind), words, kind) for kind in (pl.String, pl.Categorical, pl.Enum([" a", "a", "Ä\t"]))]
    usual += [pl.Series("truths", [True, None, False, True])]
    moments = pl.Series("moments", [datetime.datetime(2024, 1, 31, 5, 6), None] * 2)
    usual += [moments, moments.dt.date().alias("days")]
    others = [pl.Series("gaps", [2**60, None, 1, 2]), moments.dt.replace_time_zone("Europe/Oslo").alias("zoned")]
    return pl.DataFrame(usual + others), len(usual)


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("make", [pandas_of_all_types, polars_of_all_types])
def test_a_short_frame_has_the_cells_of_a_long_one(make, legacy, monkeypatch):
    def plain(cells):
        if isinstance(cells, Text):
            return cells.values.to_pylist(), cells.codes.tolist(), cells.categorical, cells.padded.to_pylist()
        return cells.dtype, cells.tobytes()

    frame, usual = make()
    assert sum(cells is not None for cells in short_frame(frame)[1]) == usual
    short = as_table(frame, legacy)
    for module in ("table", "few_rows.short_frames"):
        monkeypatch.setattr(f"hotloop.tables.{module}.FEW_CELLS", 0)
    long = as_table(frame, legacy)
    assert (short.names, short.zones) == (long.names, long.zones)
    assert list(map(plain, short.data)) == list(map(plain, long.data))


@pytest.mark.parametrize(
    ("changes", "warning"),
    [({"city": "Bern"}, "training did not"), ({"size": None}, "a missing value"), ({"price": -1e9}, "far outside")],
)
def test_a_row_that_deserves_a_warning_gets_it(model, changes, warning):
    with pytest.warns(UserWarning, match=warning):
        model.predict(pd.DataFrame([ROW | changes]))


def test_a_column_that_is_missing_is_still_an_error(model):
    with pytest.raises(ValueError, match="lacks the column 'city'"):
        model.predict({name: cell for name, cell in ROW.items() if name != "city"})

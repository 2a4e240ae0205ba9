"""The short cut for predicting one row gives what the usual path gives, or leaves the row to it."""

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from hotloop.tables.few_rows.single_row import prepared_row
from hotloop.tables.frames import as_table
from tests.support.tables import QUICK, customers

FORMS = {
    "pandas": lambda row: pd.DataFrame([row]),
    "categorical": lambda row: pd.DataFrame([row]).astype({"city": "category"}),
    "polars": lambda row: pytest.importorskip("polars").DataFrame([row]),
    "dict": lambda row: row,
    "list": lambda row: [row],
}
ROW = {"price": 20.5, "size": 48, "city": "Oslo", "floor": 3, "other": "unused"}


@pytest.fixture(scope="module")
def model():
    X, _, spend = customers()
    X = X.drop(columns=["id", "day"]).assign(floor=np.arange(len(X)) % 4)
    X.loc[0, "size"] = 1e6  # a wild cell, so that large sizes are drawn in
    return hl.MLPRegressor(**QUICK, column_types={"floor": "category"}).fit(X, spend)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("changes", [{}, {"price": float("nan")}, {"price": None}, {"size": 900.25}, {"floor": "2"}])
def test_a_plain_row_is_prepared_as_the_usual_path_prepares_it(model, form, changes):
    X, preparation = FORMS[form](ROW | changes), model.fitted_.preparation
    assert np.array_equal(prepared_row(preparation, X), preparation.apply(as_table(X)))
    np.testing.assert_allclose(model.predict(X), model.predict([ROW | changes] * 2)[:1], rtol=1e-12)


@pytest.mark.parametrize(
    ("changes", "warning"),
    [({"city": "Bern"}, "training did not"), ({"size": None}, "a missing value"), ({"price": -1e9}, "far outside")],
)
def test_a_row_that_deserves_a_warning_gets_it(model, changes, warning):
    with pytest.warns(UserWarning, match=warning):
        model.predict(pd.DataFrame([ROW | changes]))


@pytest.mark.parametrize(
    "changes", [{"city": " oslo"}, {"size": "48"}, {"size": True}, {"size": float("inf")}, {"other": ["a"]}]
)
def test_any_other_row_is_left_to_the_usual_path(model, changes):
    assert prepared_row(model.fitted_.preparation, ROW | changes) is None


def test_a_column_that_is_missing_is_still_an_error(model):
    with pytest.raises(ValueError, match="lacks the column 'city'"):
        model.predict({name: cell for name, cell in ROW.items() if name != "city"})

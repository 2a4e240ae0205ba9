"""Dicts as X give the answers of their frame."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hotloop as hl
from tests.support.tables import QUICK, customers

X, LABELS, _ = customers()
X = X.drop(columns=["id", "shop"]).assign(member=X.id % 3 == 0, waited=pd.to_timedelta(X.id % 11, "h"))
FORMS = {
    "rows": X.to_dict("records"),
    "rows with no nulls": [{k: v for k, v in row.items() if not pd.isna(v)} for row in X.to_dict("records")],
    "lists": X.to_dict("list"),
    "series": dict(X.items()),
    "arrays": {name: column.to_numpy() for name, column in X.items()},
    "arrow": {name: pa.array(column) for name, column in X.items()},
}


@pytest.fixture(scope="module")
def model():
    return hl.MLPClassifier(**QUICK).fit(X, LABELS)


@pytest.mark.parametrize("form", FORMS)
def test_at_prediction_and_in_training(model, form):
    expected = model.predict_proba(X)
    np.testing.assert_array_equal(model.predict_proba(FORMS[form]), expected)
    trained = hl.MLPClassifier(**QUICK).fit(FORMS[form], LABELS)
    assert trained.columns_ == model.columns_
    from_frame = hl.MLPClassifier(**QUICK).fit(X[pd.DataFrame(FORMS[form]).columns], LABELS)  # keys in order of coming
    np.testing.assert_array_equal(trained.predict_proba(X), from_frame.predict_proba(X))


def test_a_dict_of_values_is_one_row(model):
    singly = np.concatenate([model.predict_proba(row) for row in FORMS["rows"][:40]])
    np.testing.assert_allclose(singly, model.predict_proba(X[:40]), atol=1e-12)


def test_a_key_that_no_row_has_is_an_error(model):
    with pytest.raises(hl.HotloopError, match="lacks the column 'size'"):
        model.predict(X.drop(columns="size").to_dict("records"))


def test_long_whole_numbers_are_not_rounded():
    rows = [{"code": 2**60 + n % 2 if n % 9 else None} for n in range(200)]
    model = hl.MLPClassifier(**QUICK, column_types={"code": "category"}).fit(rows, np.arange(200) % 2)
    first, second = model.predict_proba([{"code": 2**60}, {"code": 2**60 + 1}])[:, 1]
    assert first != second

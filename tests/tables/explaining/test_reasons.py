"""`hotloop predict --explain`."""

# ruff: noqa: F811

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from hotloop.scoring import pieces
from hotloop.tables.explaining import reasons
from tests.support.tables import QUICK, customers, hotloop, numbers  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:X. column 'id' is left out")
HEADINGS = ["baseline", *(f"{word}_{rank}" for rank in (1, 2, 3) for word in ("reason", "contribution"))]


def test_the_reasons_are_the_largest_contributions_to_the_predicted_class(hotloop, monkeypatch):
    X, _, spend = customers(300)
    model = hl.MLPClassifier(**QUICK).fit(X, np.digitize(spend, [50, 60]))
    model.save("model")
    X.to_csv("later.csv", index=False)
    explanation, predicted, rows = model.explain(X), model.predict(X), np.arange(len(X))
    monkeypatch.setattr(pieces, "PIECE_OUTPUTS", 1)
    monkeypatch.setattr(reasons, "_VALUES_AT_ONCE", 2_000)
    hotloop("predict", "model", "later.csv", "--explain", "--keep", "id", "--out", "out.parquet")
    written = pd.read_parquet("out.parquet")
    assert list(written) == ["id", "prediction", *(f"probability_{label}" for label in range(3)), *HEADINGS]
    np.testing.assert_allclose(written.baseline, explanation.base_values[rows, predicted], atol=1e-6)
    values = explanation.values[rows, :, predicted]
    for rank in (1, 2, 3):
        named = values[rows, X.columns.get_indexer(written[f"reason_{rank}"])]
        np.testing.assert_allclose(written[f"contribution_{rank}"], named, atol=1e-6)
        np.testing.assert_allclose(np.abs(named), np.sort(np.abs(values))[:, -rank], atol=1e-6)


def test_each_of_several_outputs_has_its_reasons_and_a_column_that_adds_nothing_is_none(hotloop):
    X, y = numbers(columns=2)
    X[:, 1] = 1
    hl.MLPRegressor(**QUICK).fit(X, np.c_[y, -y]).save("model")
    np.save("later.npy", X[:5])
    hotloop("predict", "model", "later.npy", "--explain", "--out", "out.csv")
    written = pd.read_csv("out.csv")
    for output in (1, 2):
        baseline, first, contribution, second, _ = (written[f"{name}_of_{output}"] for name in HEADINGS[:5])
        np.testing.assert_allclose(baseline + contribution, written[f"prediction_{output}"])
        assert (first == "column1").all() and second.isna().all()


def test_so_has_each_label_and_each_quantile(hotloop):
    X, y = numbers(columns=2)
    np.save("later.npy", X[:5])
    labelled = hl.MLPClassifier(**QUICK).fit(X, pd.DataFrame({"high": y > 0, "wide": X[:, 0] > 0}))
    bounded = hl.MLPRegressor(**QUICK, loss="quantile", quantile=[0.1, 0.9]).fit(X, y)
    for model, name, predict in ((labelled, "wide", labelled.predict_proba), (bounded, 0.9, bounded.predict)):
        model.save("model")
        hotloop("predict", "model", "later.npy", "--explain", "--out", "out.csv")
        parts = pd.read_csv("out.csv").filter(regex=f"(baseline|contribution_.)_of_{name}")
        np.testing.assert_allclose(parts.sum(axis=1), predict(X[:5])[:, 1])

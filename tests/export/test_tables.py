"""ONNX Runtime gives the predictions of the model that was exported."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import hotloop as hl
from hotloop.cli.export import export
from tests.support.models import Probe
from tests.support.tables import QUICK, customers, numbers


@pytest.fixture
def exported(tmp_path):
    """The command's file, which is also the method's."""

    def session(model):
        model.save(tmp_path / "model")
        export(tmp_path / "model", tmp_path / "model.onnx")
        model.export(tmp_path / "own.onnx")
        assert (tmp_path / "own.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()
        return onnxruntime.InferenceSession(tmp_path / "model.onnx")

    return session


def run(session, frame):
    columns = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    convert = {
        "number": lambda cells: cells.to_numpy(float),
        "category": lambda cells: cells.fillna("").to_numpy(object),
        "date": lambda cells: (cells - pd.Timestamp(0)).dt.total_seconds().to_numpy(),
    }
    convert["trend"] = convert["date"]
    pairs = zip(session.get_inputs(), columns.items(), strict=True)
    return session.run(None, {given.name: convert[kind](frame[name]) for given, (name, kind) in pairs})


@pytest.mark.filterwarnings("ignore:X holds what training did not")
@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_with_its_preparation(exported, classes):
    X, label, spend = customers()
    X = X.rename(columns={"size": "prediction"})
    X.loc[::7, "prediction"] = -200
    y = label if classes == 2 else np.digitize(spend, [50, 60]) * 10
    model = hl.MLPClassifier(**QUICK, missing_values=[-200]).fit(X, y)
    X.loc[:3, "city"], X.loc[2:5, "day"] = ["Lima", "NA", "?", None], pd.NaT
    X.loc[6:8, "city"] = ["OSLO", "köln", "São paulo"]
    prediction, probabilities = run(exported(model), X)
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-5)
    assert prediction.tolist() == model.predict(X).tolist()


def test_categories_alone_and_more_than_one_code_holds(exported):
    X = pd.DataFrame({"part": [f"p{number % 600}" for number in range(1800)]})
    model = hl.MLPRegressor(**QUICK, early_stopping=False).fit(X, np.arange(1800) % 600)
    np.testing.assert_allclose(run(exported(model), X)[0], model.predict(X), rtol=1e-5)


@pytest.mark.parametrize("plain", [False, True])
def test_a_regressor_of_a_matrix_with_two_targets(exported, plain):
    X, y = numbers()
    X = X + 1e9  # more than fp32 resolves
    model = hl.MLPRegressor(**QUICK, plain=plain).fit(X, np.c_[y, -y])
    np.testing.assert_allclose(exported(model).run(None, {"X": X})[0], model.predict(X), atol=1e-5)


def test_a_trainer_of_every_layer(exported):
    nn, X = hl.nn, numbers()[0].astype(np.float32)
    layers = [nn.Dense(5, name) for name in ("relu", "gelu", "silu", "tanh", "sigmoid")]
    network = nn.Sequential(*layers, nn.Residual(nn.LayerNorm(), nn.Dropout(0.5)), nn.Dense(3, "softmax"))
    trainer = hl.Trainer(network, seed=0).build(4)
    np.testing.assert_allclose(exported(trainer).run(None, {"X": X})[0], trainer.predict(X), atol=1e-5)


def test_a_trainer_with_lora_and_its_owners_loss_and_rule(exported):
    class Own(hl.optim.SGD):
        pass

    X, y = numbers()
    network = hl.nn.Sequential(hl.nn.LoRA(hl.nn.Dense(5), 2), hl.nn.RMSNorm(), hl.nn.Dense(1))
    trainer = hl.Trainer(network, Probe(), Own(0.1), seed=0)
    trainer.fit(X, y, epochs=3)
    np.testing.assert_allclose(exported(trainer).run(None, {"X": X.astype("f4")})[0], trainer.predict(X), atol=1e-5)


SPELLINGS = ["New  York", "New York", "\tLima ", "lImA", "Köln", "Ko\u0308ln", "\uff2fslo", "Oslo", "Oslo.", " ", "NA"]


@pytest.mark.filterwarnings("ignore:.*count as one")
@pytest.mark.parametrize("kinds", [None, {"city": "category"}])
def test_every_spelling_that_training_saw(exported, kinds):
    X = pd.DataFrame({"city": [*SPELLINGS, "LIMA", "unknown", " Unknown"] * 20, "zip": ["007", "07", " 7", "120"] * 70})
    model = hl.MLPRegressor(**QUICK, column_types=kinds, missing_values=["unknown"]).fit(X, numbers(280)[1])
    np.testing.assert_allclose(run(exported(model), X)[0], model.predict(X), atol=1e-5)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_spellings_that_later_training_saw(exported, method):
    batches = [pd.DataFrame({"city": cells * 20}) for cells in (["Oslo", "Lima"], ["oSLO", " Lima"], ["Oslo.", "Lima"])]
    model = hl.MLPRegressor(**QUICK, warm_start=True)
    for X in batches:
        getattr(model, method)(X, numbers(40)[1])
    X = pd.concat(batches)
    np.testing.assert_allclose(run(exported(model), X)[0], model.predict(X), atol=1e-5)


@pytest.mark.parametrize("plain", [False, True])
def test_wild_cells_are_drawn_in_alike(exported, plain):
    X, y = numbers()
    X[::6, 0], X[7, 1], X[8, 1] = -999, 1e9, np.nan
    model = hl.MLPRegressor(**QUICK, plain=plain).fit(X, y)
    np.testing.assert_allclose(exported(model).run(None, {"X": X})[0], model.predict(X), atol=1e-5)


@pytest.mark.filterwarnings("ignore:X")
@pytest.mark.parametrize(("kind", "days"), [("date", 200), ("date", 500), ("trend", 200)])
def test_dates_beyond_those_of_training(exported, kind, days):
    X, _, spend = customers()
    early = pd.Timestamp("2023-01-01") + pd.Timedelta(days=days) > X.day
    model = hl.MLPRegressor(**QUICK, column_types={"day": kind}).fit(X[early], spend[early])
    X = X[:4].assign(day=pd.to_datetime(["2021-05-05", "2023-03-03", "2026-11-11", None]))
    np.testing.assert_allclose(run(exported(model), X)[0].ravel(), model.predict(X), rtol=1e-5)

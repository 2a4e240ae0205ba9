"""`hl.EnsembleClassifier`, `hl.EnsembleRegressor` and `hotloop train --ensemble`."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import hotloop as hl
from hotloop.data import threads
from hotloop.errors import FileError, InputError
from hotloop.storage.model_file import read_model, write_model
from hotloop.tables.ensemble import fitting, recipe
from hotloop.tables.ensemble.choosing import greedy_shares
from hotloop.tables.ensemble.folds import dealt_folds
from hotloop.tables.ensemble.settings import EnsembleSettings
from tests.support.bounds import assert_close, assert_identical
from tests.support.runs import python
from tests.support.tables import customers, hotloop, numbers  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:.*is left out", "ignore:.*are left out")
SMALL = {"members": 4, "folds": 2, "hidden_layer_sizes": (24, 24), "max_iter": 4, "random_state": 0}
X, Y = numbers(200)


@pytest.fixture(scope="module")
def regressor():
    return hl.EnsembleRegressor(**SMALL).fit(X, Y)


def member_predictions(model, rows):
    """Of those that were kept, each as an ordinary model of its own."""
    fitted = model.fitted_
    matrix = fitted.preparation.apply(model._table(rows))
    for network, weights in fitted.networks():
        trainer = hl.Trainer(network)
        trainer.set_parameters(weights)
        yield fitted.target.decode(trainer.predict(matrix))


def test_it_learns_a_table_with_every_kind_of_column(native_default_setting):
    (frame, label, spend), (new, new_label, new_spend) = customers(400), customers(300, seed=1)
    options = (
        SMALL
        | {"members": 2, "folds": "auto", "hidden_layer_sizes": (64, 64), "max_iter": 40}
        | native_default_setting.options
    )
    classifier = hl.EnsembleClassifier(**options).fit(frame, label)
    assert classifier.score(new, new_label) > 0.9
    assert abs(classifier.out_of_fold_["accuracy"] - classifier.score(new, new_label)) < 0.08
    assert hl.EnsembleRegressor(**options).fit(frame, spend).score(new, new_spend) > 0.9


@pytest.mark.parametrize("rows", [5, 300])
def test_a_prediction_is_the_weighted_mean_of_the_members_and_the_spread_is_theirs(rows, regressor):
    new = numbers(rows, seed=1)[0]
    each, shares = np.stack(list(member_predictions(regressor, new))), [x["share"] for x in regressor.members_]
    shares = np.array(list(filter(None, shares)))
    mean, deviation = regressor.predict(new, return_std=True)
    assert_close([mean, regressor.predict(new)], [shares @ each] * 2, 1e-5)
    assert_close(deviation, np.sqrt(shares @ (each - mean) ** 2), 1e-4)


def test_the_spread_of_probabilities_has_their_shape():
    model = hl.EnsembleClassifier(**SMALL).fit(X, np.digitize(Y, [-1, 0]))
    probabilities, deviation = model.predict_proba(X, return_std=True)
    assert_close(probabilities, model.predict_proba(X), 1e-12)
    assert deviation.shape == (200, 3) and deviation.min() > 0 and deviation.max() < 0.5


def test_the_out_of_fold_score_is_of_rows_that_its_members_did_not_train_on(regressor):
    members, each = [x for x in regressor.members_ if x["share"]], list(member_predictions(regressor, X))
    predicted = np.zeros(200)
    for fold, (training, held) in enumerate(dealt_folds(200, 2, 2, 0, None, None)):
        assert not set(training) & set(held)
        own = [(x["share"], values) for x, values in zip(members, each, strict=True) if x["fold"] == fold]
        assert sum(share for share, _ in own) == pytest.approx(0.5)
        predicted[held] = sum(2 * share * values[held] for share, values in own)
    assert regressor.out_of_fold_["rmse"] == pytest.approx(np.sqrt(np.mean((predicted - Y) ** 2)), 1e-4)


def test_random_labels_score_as_chance_out_of_fold():
    rows, labels = numbers(1200, 8)[0], np.random.default_rng(1).integers(2, size=1200)
    model = hl.EnsembleClassifier(**SMALL | {"max_iter": 12}).fit(rows, labels)
    assert abs(model.out_of_fold_["auc"] - 0.5) < 0.06


def test_the_target_means_of_ids_do_not_give_random_labels_away():
    generator = np.random.default_rng(0)
    ids, labels = np.char.add("id", np.arange(2400).astype(str)), generator.integers(2, size=2400)
    frame = pd.DataFrame({"unique": ids, "shared": generator.choice(ids[:300], 2400)})
    kinds = dict.fromkeys(frame, "category")
    model = hl.EnsembleClassifier(**SMALL, column_types=kinds).fit(frame[:1200], labels[:1200])
    assert abs(model.out_of_fold_["auc"] - 0.5) < 0.06
    assert abs(model.evaluate(frame[1200:], labels[1200:])["auc"] - 0.5) < 0.06


def test_folds_that_are_judged_on_threads_get_the_same_shares(regressor, monkeypatch):
    monkeypatch.setattr(threads, "_LEAST_ELEMENTS", 0)
    assert hl.EnsembleRegressor(**SMALL).fit(X, Y).members_ == regressor.members_


def test_members_differ_in_what_they_take_from_large_categories(tmp_path):
    generator = np.random.default_rng(0)
    shop, buyer = generator.integers(100, size=(2, 1500))
    frame = pd.DataFrame({"shop": [f"s{x}" for x in shop], "buyer": [f"b{x}" for x in buyer]})
    model = hl.EnsembleRegressor(**SMALL | {"members": 8, "max_iter": 12}).fit(frame, np.sin(shop) + np.cos(buyer))
    assert all(len({member[name] for member in model.members_}) == 2 for name in ("embeddings", "means", "pairs"))
    assert model.out_of_fold_["r2"] > 0.6
    model.export(tmp_path / "model.onnx")
    inputs = {name: cells.to_numpy(object) for name, cells in frame.items()}
    (outputs,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    np.testing.assert_allclose(outputs, model.predict(frame), atol=1e-4)


def test_it_learns_from_a_column_of_text():
    words = np.random.default_rng(0).choice(["good", "poor", "the", "fit", "is", "very"], (600, 5))
    frame, y = pd.DataFrame({"review": list(map(" ".join, words))}), (words == "good").sum(1) - (words == "poor").sum(1)
    model = hl.EnsembleRegressor(**SMALL | {"max_iter": 15}, column_types={"review": "text"}).fit(frame[:500], y[:500])
    assert model.score(frame[500:], y[500:]) > 0.7


def test_the_choice_mixes_members_whose_errors_cancel_and_leaves_out_a_poor_one():
    outputs = np.array([1.0, -2.0, 9.0, 30.0])[:, None, None]
    shares = greedy_shares(outputs, lambda mixture: abs(mixture.item()))
    assert shares[2:].sum() == 0 and shares[0] == pytest.approx(2 / 3, abs=0.05)


def test_folds_spread_each_class_and_hold_no_row_without_weight():
    classes, weights = np.repeat([0, 1, 2], [80, 16, 4]), np.ones((100, 1))
    weights[:8] = 0
    splits = dealt_folds(100, 4, 4, 0, classes, weights)
    assert [np.bincount(classes[held]).tolist() for _, held in splits] == [[18, 4, 1]] * 4
    assert sorted(np.concatenate([held for _, held in splits])) == list(range(8, 100))
    assert [len(held) for _, held in dealt_folds(80, 2, 8, 0, None, None)] == [10, 10]
    assert {len(held) for _, held in dealt_folds(10**6, 2, 2, 0, None, None)} == {25_000}


def test_a_member_that_diverges_is_dropped_and_counted(regressor, monkeypatch):
    def draws(*arguments):
        first, *others = recipe.draws_for(*arguments)
        return [replace(first, learning_rate=1e30), *others]

    monkeypatch.setattr(fitting, "draws_for", draws)
    model = hl.EnsembleRegressor(**SMALL).fit(X, Y)
    assert (model.n_diverged_, model.members_[0]["share"], model.members_[2]["share"]) == (1, 0, 0.5)
    assert model.members_[1::2] == regressor.members_[1::2]
    assert np.isfinite([*model.predict(X), *model.loss_curve_]).all()


@pytest.mark.parametrize("labels", [[0] * 25 + [1] * 22 + [2] * 2 + [3], [0, 1]])
def test_few_rows_and_a_class_with_fewer_than_the_folds_train(labels):
    rows = np.array(labels)[:, None] + numbers(len(labels))[0] / 10
    model = hl.EnsembleClassifier(hidden_layer_sizes=16, max_iter=40, random_state=0).fit(rows, labels)
    assert model.predict_proba(rows).shape == (len(labels), len(set(labels)))
    assert len(labels) == 2 or model.score(rows, labels) > 0.9


def test_a_file_and_a_pickle_hold_all_of_it(regressor, tmp_path):
    regressor.save(tmp_path / "model")
    for copy in (hl.load(tmp_path / "model"), pickle.loads(pickle.dumps(regressor))):
        assert_identical(copy.predict(X), regressor.predict(X))
        assert (copy.members_, copy.out_of_fold_) == (regressor.members_, regressor.out_of_fold_)
        assert copy.get_params() == regressor.get_params()
    file = read_model(tmp_path / "model")
    for changes in ({"members": regressor.members_[:1]}, {"networks": []}):
        header = file.header | {"ensemble": file.header["ensemble"] | changes}
        write_model(tmp_path / "damaged", file.kind, header, file.tensors)
        with pytest.raises(FileError):
            hl.load(tmp_path / "damaged")


@pytest.mark.parametrize("kind", [hl.EnsembleClassifier, hl.EnsembleRegressor])
def test_onnx_runtime_agrees(kind, tmp_path):
    model = kind(**SMALL).fit(X, np.digitize(Y, [-1, 0]))
    model.export(tmp_path / "model.onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X})[-1]
    np.testing.assert_allclose(outputs, getattr(model, "predict_proba", model.predict)(X), atol=1e-4)


def test_a_stopped_run_resumes_by_its_own_plan_to_the_unbroken_one(regressor, tmp_path):
    def stop_after_two(epoch):
        assert model.predict(X).shape == (200,)
        return epoch.epoch == 2

    model, path = hl.EnsembleRegressor(**SMALL), tmp_path / "run"
    assert model.fit(X, Y, checkpoint=path, on_epoch=stop_after_two).n_iter_ == 2
    assert_identical(hl.EnsembleRegressor().fit(X, Y, checkpoint=path, resume=True).predict(X), regressor.predict(X))
    with pytest.raises(InputError, match="checkpoint of a run with"):
        hl.EnsembleRegressor(members=6).fit(X, Y, checkpoint=path, resume=True)
    hl.MLPRegressor(max_iter=1).fit(X, Y, checkpoint=path)
    with pytest.raises(InputError, match="not the checkpoint of an ensemble"):
        model.fit(X, Y, checkpoint=path, resume=True)


def test_the_plan_follows_the_device_the_table_and_the_time(regressor):
    def plan(device, rows, seconds=None):
        return recipe.plan_for(EnsembleSettings(), device, rows, regressor.fitted_, seconds)

    assert (plan("cuda", 50_000).members, plan("cpu", 50_000).members) == (32, 8)
    assert plan("cpu", 50_000, 20).epochs < plan("cpu", 50_000).epochs == plan("cpu", 50_000, 1e4).epochs
    assert plan("cuda", 10**7).batch_size == 4096 and plan("cuda", 10**7).epochs >= 4


def test_ranks_train_the_ensemble_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setitem(recipe._DROPOUT, recipe.Numbers, (0, 0))
    program = f"""
import hotloop as hl
from tests.support.tables import numbers
from hotloop.tables.ensemble import recipe
recipe._DROPOUT[recipe.Numbers] = 0, 0  # each rank draws its own masks
hl.EnsembleRegressor(**{SMALL}).fit(*numbers(200)).save("model")
"""
    result = python("-c", program, ranks=2, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert_close(hl.load(tmp_path / "model").predict(X), hl.EnsembleRegressor(**SMALL).fit(X, Y).predict(X), 1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members": 0}, "members must be a positive integer"),
        ({"members": 5000}, "members must be at most 1,024"),
        ({"folds": 2000}, "folds must be at most 1,024"),
        ({"folds": 1}, "folds must be"),
        ({"members": 2, "folds": 3}, "Each of 3 folds needs a member"),
        ({"max_seconds": 0}, "max_seconds must be"),
        ({"hidden_layer_sizes": [0]}, "hidden_layer_sizes must be"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        hl.EnsembleRegressor(**settings).fit(X, Y)


def test_the_commands(hotloop):  # noqa: F811
    train = "train", "customers.csv", "--target", "churned", "--hidden", 16, "--epochs", 5, "--out", "model"
    assert "--ensemble" in hotloop(*train)
    result = hotloop(*train, "--ensemble", "--members", 3, "--report", "report.html", "--json")
    assert len(result["members"]) == 3 and result["out_of_fold"].keys() == result["test"].keys()
    assert "kept 3 of 3 members" in hotloop.err and "3 of 3 were kept" in Path("report.html").read_text()
    hotloop("predict", "model", "customers.csv", "--out", "predictions.csv")
    assert_close(pd.read_csv("predictions.csv").iloc[:, 1:], hl.load("model").predict_proba(customers()[0]), 1e-5)
    assert hotloop("evaluate", "model", "customers.csv", "--json")["auc"] > 0.6
    hotloop("export", "model", "--out", "model.onnx")
    assert "--dropout is for one network" in hotloop(*train, "--ensemble", "--dropout", 0, status=2)
    assert "--members needs --ensemble" in hotloop(*train, "--members", 2, status=2)

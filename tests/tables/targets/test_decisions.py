"""A classifier's positive class, threshold and calibration, and several labels a row. All data is synthetic."""

# ruff: noqa: F811

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import expit, softmax
from sklearn import metrics

import hotloop as hl
from hotloop.errors import InputError
from tests.support.bounds import BOUNDS, assert_close
from tests.support.tables import QUICK, hotloop  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:The model predicts")
KINDS = {"one": hl.MLPClassifier, "ensemble": lambda **x: hl.EnsembleClassifier(members=2, folds=2, **x)}
classifiers = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
LEARNS = {"hidden_layer_sizes": (32,), "max_iter": 8, "random_state": 0}


def payments(rows, seed=0):
    """X, the labels, and the true probability of the rare one, which sorts first."""
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((rows, 3))
    chance = expit(1.3 * X[:, 0] - 2.8)
    return X, np.where(generator.random(rows) < chance, "fraud", "ok"), chance


def tagged(rows, seed=0):
    """Three labels, of which the last is rare."""
    X = np.random.default_rng(seed).standard_normal((rows, 3))
    return X, (X + np.random.default_rng(seed + 9).normal(0, 0.3, X.shape) > [0, 0.3, 1.3]).astype(int)


X, Y, _ = payments(600)


def f1(y, predicted):
    return metrics.f1_score(y, predicted, pos_label="fraud")


@classifiers
def test_the_positive_class_is_the_rarer_unless_it_is_given(make):
    usual, given = make(**QUICK).fit(X, Y), make(pos_label="ok", threshold=0.8, **QUICK).fit(X, Y)
    assert (usual.pos_label_, usual.threshold_, given.pos_label_, given.threshold_) == ("fraud", 0.5, "ok", 0.8)
    assert list(usual.evaluate(X, Y)) == ["accuracy", "log_loss", "auc"]
    np.testing.assert_array_equal(usual.predict_proba(X), given.predict_proba(X))
    np.testing.assert_array_equal(given.predict(X) == "ok", given.predict_proba(X)[:, 1] >= 0.8)


def test_a_named_scorer_is_about_the_positive_class():
    model = hl.MLPClassifier(scoring="average_precision", **QUICK).fit(X, Y, X_val=X, y_val=Y)
    expected = metrics.average_precision_score(Y == "fraud", model.predict_proba(X)[:, 0])
    assert model.best_validation_score_ == pytest.approx(expected, abs=1e-4)


@classifiers
def test_a_tuned_threshold_is_nearly_the_best_on_new_rows(make, native_default_setting):
    (X, y, _), (new, new_y, chance) = payments(8000), payments(8000, seed=1)
    model = make(threshold="f1", **LEARNS, **native_default_setting.options).fit(X, y)
    best = max(metrics.f1_score(new_y == "fraud", chance > x) for x in np.linspace(0.1, 0.4, 13))
    assert model.evaluate(new, new_y)["f1"] == pytest.approx(f1(new_y, model.predict(new)))
    assert f1(new_y, model.predict(new)) > best - 0.04 > metrics.f1_score(new_y == "fraud", chance > 0.5) + 0.1


def test_it_is_about_the_best_on_the_validation_rows_for_a_scorer_of_ones_own(tmp_path):
    def gain(y, predicted, sample_weight):
        return sample_weight @ np.where(predicted == "fraud", np.where(y == "fraud", 9, -1), 0)

    held, weights = payments(300, seed=1)[:2], np.arange(300) % 3
    model = hl.MLPClassifier(threshold=metrics.make_scorer(gain), class_weight="balanced", **LEARNS)
    chances = model.fit(X, Y, X_val=held[0], y_val=held[1], sample_weight_val=weights).predict_proba(held[0])[:, 0]
    best = max(gain(held[1], np.where(chances >= x, "fraud", "ok"), weights) for x in chances)
    assert gain(held[1], model.predict(held[0]), weights) > 0.95 * best
    model.save(tmp_path / "model")
    assert hl.load(tmp_path / "model").threshold_ == model.threshold_


@classifiers
def test_calibration_undoes_class_weights(make, native_default_setting):
    (X, y, _), (new, _, chance) = payments(6000), payments(2000, seed=1)
    options = LEARNS | native_default_setting.options | {"class_weight": "balanced"}
    skewed, calibrated = (make(calibrate=x, **options).fit(X, y).predict_proba(new)[:, 0] for x in (False, True))
    assert np.abs(skewed - chance).mean() > 0.2 and np.abs(calibrated - chance).mean() < 0.025


@classifiers
def test_calibration_takes_any_number_of_classes(make):
    X = np.random.default_rng(0).standard_normal((5000, 3))
    logits = X + np.array([2, 0, -1])
    y = (logits + np.random.default_rng(1).gumbel(size=X.shape)).argmax(axis=1)
    model = make(calibrate=True, class_weight="balanced", **LEARNS).fit(X, y)
    assert np.abs(model.predict_proba(X) - softmax(logits, axis=1)).mean() < 0.035


@pytest.mark.parametrize(
    ("settings", "y"),
    [
        ({"threshold": "f1", "calibrate": True, "scoring": "roc_auc"}, Y),
        ({"threshold": 0.3, "pos_label": np.int64(7), "max_iter": 8}, np.where(X[:, 0] < 0, 3, 7)),
        ({"threshold": "balanced_accuracy", "calibrate": True}, tagged(600)[1]),
    ],
    ids=["tuned", "given", "several labels"],
)
@classifiers
def test_a_decision_is_saved_pickled_and_exported(make, settings, y, tmp_path):
    model = make(**QUICK | settings).fit(X, y)
    labels, chances = model.predict(X), model.predict_proba(X)
    assert len(np.unique(labels)) == 2
    model.save(tmp_path / "model")
    for copy in (hl.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal([copy.predict(X), copy.predict_proba(X)], [labels, chances])
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    exported, exported_chances = session.run(None, {"X": X})
    np.testing.assert_array_equal(exported, labels)
    assert_close(exported_chances, chances, BOUNDS["ieee"]["model"])
    np.testing.assert_equal(json.loads(session.get_modelmeta().custom_metadata_map["threshold"]), model.threshold_)


@pytest.mark.parametrize("make", [*KINDS.values(), lambda **x: hl.MLPClassifier(early_stopping=False, **x)])
def test_a_model_that_predicts_one_class_gets_a_warning(make):
    options = LEARNS | {"batch_size": 32}
    with pytest.warns(UserWarning, match="predicts 'ok' for all .* rows.*a tuned threshold"):
        make(**options).fit(X[:, 1:], np.where(np.arange(600) % 20, "ok", "fraud"))
    with warnings.catch_warnings(action="error"):
        make(threshold=0.15, **options).fit(X, Y)


def test_a_rare_class_is_looked_for_among_its_own_rows_and_on_the_host(monkeypatch, native_default_setting):
    monkeypatch.setattr(hl.Trainer, "predict", None)  # on a GPU it would compile kernels
    y = np.arange(3000) % 1000 == 999
    model = hl.MLPClassifier(early_stopping=False, class_weight="balanced", **LEARNS, **native_default_setting.options)
    with warnings.catch_warnings(action="error"):
        model.fit(np.c_[y, np.arange(3000) % 7], y)


@classifiers
def test_several_labels_a_row(make, native_default_setting):
    (X, y), (new, new_y) = tagged(3000), tagged(1000, seed=1)
    model = make(scoring="f1_micro", **LEARNS, **native_default_setting.options).fit(X, y)
    predicted, chances = model.predict(new), model.predict_proba(new)
    assert list(model.classes_) == [0, 1, 2] and (predicted == new_y).mean() > 0.9
    np.testing.assert_array_equal(predicted, chances >= 0.5)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(new_y, predicted, average="micro")
    expected = {
        "accuracy": model.score(new, new_y),
        "log_loss": metrics.log_loss(new_y.ravel(), chances.ravel()),
        "auc": metrics.roc_auc_score(new_y, chances),
    }
    assert model.evaluate(new, new_y) == pytest.approx(expected | {"precision": precision, "recall": recall, "f1": f1})


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    ("scoring", "metric"),
    [
        ("roc_auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
        ("f1_macro", lambda y, chances: metrics.f1_score(y, chances >= 0.5, average="macro")),
    ],
)
def test_a_scorer_takes_any_number_of_labels(scoring, metric, count):
    (X, y), (new, new_y) = tagged(100), tagged(100, seed=1)
    model = hl.MLPClassifier(scoring=scoring, **QUICK).fit(X, y[:, :count], X_val=new, y_val=new_y[:, :count])
    assert model.best_validation_score_ == pytest.approx(metric(new_y[:, :count], model.predict_proba(new)), abs=1e-3)


def test_a_frame_of_labels_is_matched_by_its_names():
    X, y = tagged(300)
    frame = pd.DataFrame(y, columns=["red", "big", "new"])

    def results(later):
        model = hl.MLPClassifier(**QUICK).fit(X[:200], frame[:200], X_val=X[200:], y_val=later[200:])
        losses = model.validation_loss_curve_
        return losses, model.partial_fit(X, later).evaluate(X, later), model.score(X, later)

    assert results(frame[["big", "new", "red"]]) == results(frame)


def test_labels_may_come_as_a_frame_or_sparse_and_beside_a_large_category():
    X, y = tagged(400)
    frame = pd.DataFrame({"a": X[:, 0], "shop": [f"s{row % 40}" for row in range(400)]})
    forms = y, pd.DataFrame(y > 0, columns=["red", "big", "new"]), scipy.sparse.csr_array(y)
    first, named, sparse = (hl.MLPClassifier(threshold="f1", **QUICK).fit(frame, form) for form in forms)
    np.testing.assert_equal([named.predict(frame), sparse.predict(frame)], [first.predict(frame)] * 2)
    assert named.explain(frame[:2]).output_names == ["red", "big", "new"] and len(set(first.threshold_)) == 3


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"pos_label": "yes"}, Y, "must be one of 'fraud', 'ok', got 'yes'"),
        ({"pos_label": 1}, np.arange(600) % 3, "A positive class is one of two"),
        ({"threshold": 0.3}, np.arange(600) % 3, "A threshold is between two classes"),
        ({"threshold": 30}, Y, "threshold must be a number above 0 and below 1"),
        ({"threshold": "F1"}, Y, "must be a scikit-learn scorer or the name of one, got 'F1'"),
        ({"threshold": "roc_auc"}, Y, "needs something other than predicted labels"),
        ({"threshold": "f1"}, np.arange(600) == 0, "held-out rows need both classes"),
        ({"threshold": "f1", "early_stopping": False}, Y, "threshold goes with held-out rows"),
        ({"threshold": "f1", "scoring": "f1"}, Y, "by its labels before the threshold is tuned"),
        ({"calibrate": "isotonic"}, Y, "calibrate must be True or False"),
        ({"class_weight": "balanced"}, tagged(600)[1], "Class weights are for one label a row"),
        ({}, 2 * tagged(600)[1], "zeros and ones for each label.*got 2 at row 1"),
    ],
)
def test_mistake(settings, y, message):
    with pytest.raises(InputError, match=message):
        hl.MLPClassifier(**settings).fit(X, y)


TRAIN = ("train", "rows.csv", "--target", "y", "--hidden", 16, "--epochs", 4, "--out", "model")


@pytest.mark.parametrize("options", [("--report", "page.html"), ("--ensemble", "--members", 2)], ids=KINDS)
def test_one_command_tunes_a_threshold_and_all_ways_to_predict_agree(hotloop, options):
    X, y, _ = payments(2000)
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).to_csv("rows.csv", index=False)
    result = hotloop(*TRAIN, *options, "--threshold", "f1", "--calibrate", "--json")
    assert result["pos_label"] == "fraud" and result["threshold"] < 0.4 and "f1" in result["test"]
    hotloop("predict", "model", "rows.csv", "--out", "out.csv")
    hotloop("export", "model", "--out", "model.onnx")
    written, exported = pd.read_csv("out.csv"), onnxruntime.InferenceSession("model.onnx").run(None, {"X": X[:, :2]})
    assert list(written.prediction) == list(hl.load("model").predict(X[:, :2])) == list(exported[0])
    assert list(written.prediction == "fraud") == list(written.probability_fraud >= result["threshold"])
    if "--report" in options:
        page = Path("page.html").read_text("utf-8")
        assert "Calibration" in page and f"predicts fraud from a probability of {result['threshold']:.4g}" in page


def test_the_commands_options_name_labels_as_the_file_has_them(hotloop):
    pd.DataFrame({"a": X[:, 0], "y": np.where(Y == "ok", 0, 1)}).to_csv("rows.csv", index=False)
    hotloop(*TRAIN, "--pos-label", 0, "--class-weight", "1=5", "--threshold", 0.7)
    model = hl.load("model")
    assert (model.pos_label_, model.class_weight, model.threshold_) == (0, {1: 5}, 0.7)
    assert "--pos-label names 'yes'" in hotloop(*TRAIN, "--pos-label", "yes", status=2)
    assert "pairs such as yes=5" in hotloop(*TRAIN, "--class-weight", "5", status=2)
    assert "--calibrate is for classes, and --loss for" in hotloop(*TRAIN, "--calibrate", "--loss", "huber", status=2)
    assert "--interval is for a regression" in hotloop("export", "model", "--out", "x", "--interval", 0.9, status=2)


@pytest.mark.parametrize(
    "options",
    [("--report", "page.html"), ("--ensemble", "--members", 2), ("--memory-budget", "8KB")],
    ids=[*KINDS, "in pieces"],
)
def test_a_cell_may_list_several_labels(hotloop, monkeypatch, options):
    monkeypatch.setattr("hotloop.tables.large_tables._SAMPLE_ROWS", (300, 300))
    monkeypatch.setattr("hotloop.tables.large_tables._SAMPLE_CELLS", 1)
    (X, y), names = tagged(600), np.array(["big", "new", "red"])
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=["; ".join(names[row > 0][::-1]) for row in y])
    pd.concat([frame, frame[:1].assign(y="?")]).to_csv("rows.csv", index=False)
    result = hotloop(*TRAIN, "--label-separator", ";", *options, "--json")
    assert (result["classes"], result["rows"]) == (list(names), 600)
    assert "--report" not in options or "Of all labels, pooled" in Path("page.html").read_text("utf-8")

    model = hl.load("model")
    assert hotloop("evaluate", "model", "rows.csv", "--json") == pytest.approx(model.evaluate(X, y))
    frame[:40].to_csv("few.csv", index=False)
    hotloop("predict", "model", "few.csv", "--out", "out.csv", "--explain")
    written, X = pd.read_csv("out.csv", keep_default_na=False), X[:40]
    assert list(written.prediction) == [";".join(names[row > 0]) for row in model.predict(X)]
    np.testing.assert_allclose(written.probability_red, model.predict_proba(X)[:, 2], atol=1e-6)
    frame.assign(y="old").to_csv("other.csv", index=False)
    assert "'old' at row 1 below the header" in hotloop("evaluate", "model", "other.csv", status=2)

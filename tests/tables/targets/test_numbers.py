"""A regressor's losses, its log target and its intervals. All data is synthetic."""

# ruff: noqa: F811

import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.datasets import make_friedman1

import hotloop as hl
from hotloop.errors import InputError
from hotloop.tables.columns.scaling import Scaler
from hotloop.tables.targets import Numbers
from hotloop.tables.targets.intervals import Intervals
from tests.support.bounds import BOUNDS, assert_close
from tests.support.tables import QUICK, hotloop  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:y at row")
KINDS = {"one": hl.MLPRegressor, "ensemble": lambda **x: hl.EnsembleRegressor(members=2, **x)}
regressors = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
LEARNS = {"hidden_layer_sizes": (32, 32), "max_iter": 8, "random_state": 0}
LEVELS = (0.1, 0.5, 0.9)


def amounts(kind, rows, seed=0):
    """X, a y of this distribution, and its true mean."""
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((rows, 3))
    mean = np.exp(0.7 * X[:, 0] + 0.4 * np.sin(2 * X[:, 1]))
    if kind == "poisson":
        return X, generator.poisson(mean), mean
    if kind == "gamma":
        return X, generator.gamma(4, 250 * mean), 1000 * mean
    return X, generator.gamma(generator.poisson(np.sqrt(mean)), 1000 * np.sqrt(mean)), 1000 * mean


X, Y, _ = amounts("gamma", 400)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
@regressors
def test_a_mean_is_positive_unbiased_and_near_the_true_one(make, loss, power, native_default_setting):
    (X, y, _), (new, new_y, mean) = amounts(loss, 4000), amounts(loss, 4000, seed=1)
    assert (y == 0).any() == (loss != "gamma")
    model = make(loss=loss, **LEARNS, **native_default_setting.options).fit(X, y)
    predicted, deviance = model.predict(new), model.evaluate(new, new_y)["deviance"]
    assert predicted.min() > 0 and predicted.mean() == pytest.approx(mean.mean(), rel=0.05)
    assert deviance == pytest.approx(metrics.mean_tweedie_deviance(new_y, predicted, power=power))
    assert deviance < 1.08 * metrics.mean_tweedie_deviance(new_y, mean, power=power)


def test_the_predicted_total_is_that_of_the_weighted_training_rows():
    weights = np.where(Y > 1000, 5, 1)
    model = hl.MLPRegressor(loss="tweedie", power=1.2, early_stopping=False, **QUICK).fit(X, Y, weights)
    assert weights @ model.predict(X) == pytest.approx(weights @ Y, rel=1e-4)


@regressors
def test_a_sample_of_many_rows_does_not_fall_in_step_with_their_order(make, monkeypatch, native_default_setting):
    """The rows go round two shops, and half of them are taken to scale the model and to learn its intervals."""
    monkeypatch.setattr("hotloop.tables.tasks._ROWS_TO_BALANCE", 500)
    monkeypatch.setattr("hotloop.tables.held_out.validation._MOST_ROWS_JUDGED", 500)
    monkeypatch.setattr("hotloop.tables.ensemble.fitting._MOST_OUTPUTS_JUDGED", 1000)
    generator = np.random.default_rng(0)
    X = np.c_[np.arange(2000) % 2, generator.random(2000)]
    y = generator.gamma(np.where(X[:, 0], 100, 5))
    model = make(loss="gamma", batch_size=32, **LEARNS, **native_default_setting.options)
    lower, upper = model.fit(X[:1000], y[:1000], X_val=X[1000:], y_val=y[1000:]).predict_interval(X)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)
    assert ((lower <= y) & (y <= upper)).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "wrong", "rule"),
    [
        ({"loss": "poisson"}, -1, "of at least 0 for the Poisson loss"),
        ({"loss": "tweedie"}, -2, "of at least 0 for the Tweedie loss"),
        ({"loss": "gamma"}, 0, "above 0 for the gamma loss"),
        ({"log_target": True}, -3, r"of at least 0 for the squared error of log\(1 \+ y\)"),
    ],
)
@regressors
def test_a_target_that_the_loss_has_no_meaning_for_is_named_with_its_row(make, settings, wrong, rule):
    y = np.where(np.arange(400) == 123, wrong, Y)
    with pytest.raises(InputError, match=f"y must hold numbers {rule}, got {wrong} at row 123"):
        make(**settings).fit(X, y)
    with pytest.raises(InputError, match=r"validation rows.*at row 123"):
        make(**settings).fit(X, Y, X_val=X, y_val=y)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
@regressors
def test_outliers_do_not_move_a_robust_loss(make, loss, native_default_setting):
    X = np.random.default_rng(0).standard_normal((2000, 2))
    y = X[:, 0] + 1000 * (np.arange(2000) % 25 == 0)
    assert make(loss=loss, **LEARNS, **native_default_setting.options).fit(X, y).score(X, X[:, 0]) > 0.9


@regressors
def test_a_log_target_is_predicted_in_its_own_units(make, native_default_setting):
    (X, y, _), (new, new_y, mean) = amounts("gamma", 2000), amounts("gamma", 1000, seed=1)
    model = make(log_target=True, **LEARNS, **native_default_setting.options).fit(X, y)
    assert np.median(model.predict(new) / mean) == pytest.approx(0.88, abs=0.05)  # this gamma's geometric mean
    expected = metrics.root_mean_squared_log_error(new_y, model.predict(new))
    assert model.evaluate(new, new_y)["rmsle"] == pytest.approx(expected)
    assert make(log_target=True, **QUICK).fit(X, y * (X[:, 0] > 1)).predict(new).min() >= 0


@regressors
def test_quantiles_have_their_share_of_rows_below(make, native_default_setting):
    (X, y, _), (new, new_y, _) = amounts("gamma", 4000), amounts("gamma", 4000, seed=1)
    options = LEARNS | native_default_setting.options | {"loss": "quantile"}
    model = make(quantile=LEVELS, **options).fit(X, y)
    predicted = model.predict(new)
    np.testing.assert_allclose((new_y[:, None] < predicted).mean(axis=0), LEVELS, atol=0.05)
    losses = [metrics.mean_pinball_loss(new_y, x, alpha=level) for x, level in zip(predicted.T, LEVELS, strict=True)]
    assert model.evaluate(new, new_y)["pinball_loss"] == pytest.approx(np.mean(losses))
    assert model.score(new, new_y) == pytest.approx(metrics.r2_score(new_y, predicted[:, 1]))


def test_so_has_one_quantile(native_default_setting):
    (X, y, _), (new, new_y, _) = amounts("gamma", 4000), amounts("gamma", 4000, seed=1)
    model = hl.MLPRegressor(loss="quantile", quantile=0.9, **LEARNS, **native_default_setting.options).fit(X, y)
    assert (new_y < model.predict(new)).mean() == pytest.approx(0.9, abs=0.04)


@regressors
def test_quantiles_never_cross(make):
    model = make(loss="quantile", quantile=np.linspace(0.48, 0.52, 5), **QUICK | {"max_iter": 1}).fit(X, Y)
    outputs = np.concatenate(list(model._predictor().pieces(model._table(X))))
    assert (np.diff(outputs) < 0).any() and (np.diff(model.predict(X)) >= 0).all()


@pytest.mark.parametrize(
    ("make", "settings"),
    [(KINDS["ensemble"], {}), (KINDS["one"], {"loss": "quantile", "quantile": LEVELS})],
    ids=["mean", "quantiles"],
)
def test_an_interval_covers_its_share_and_follows_the_noise(make, settings, native_default_setting):
    (X, y, _), (held, held_y, _), (new, new_y, mean) = (amounts("gamma", 4000, seed) for seed in range(3))
    model = make(**settings, **LEARNS, **native_default_setting.options).fit(X, y, X_val=held, y_val=held_y)
    for coverage in (0.5, 0.9):
        lower, upper = model.predict_interval(new, coverage)
        assert [(new_y < lower).mean(), (new_y > upper).mean()] == pytest.approx([(1 - coverage) / 2] * 2, abs=0.025)
    low, high = mean < np.quantile(mean, 0.25), mean > np.quantile(mean, 0.75)
    assert (upper - lower)[high].mean() > 3 * (upper - lower)[low].mean()


def test_an_ensembles_intervals_come_from_its_folds_and_each_target_has_its_own():
    (X, y, _), (new, new_y, _) = amounts("gamma", 3000), amounts("gamma", 3000, seed=1)
    y, new_y = (np.c_[own, rows[:, 2] + np.sin(own)] for own, rows in [(y, X), (new_y, new)])
    lower, upper = hl.EnsembleRegressor(members=2, folds=2, **LEARNS).fit(X, y).predict_interval(new)
    np.testing.assert_allclose(((lower <= new_y) & (new_y <= upper)).mean(axis=0), 0.9, atol=0.025)


@pytest.mark.parametrize("wild", [0, 1e6])
def test_the_errors_of_folds_are_narrowed_to_those_of_their_mean(wild):
    """Eight made-up models, each with an error of its own. On one row they may disagree wildly."""
    generator = np.random.default_rng(0)
    y, outputs = generator.normal(0, 1, (20_000, 1)), generator.normal(0, 0.8, (8, 20_000, 1))
    outputs[1, 0] += wild
    target, keys = Numbers(Scaler(np.zeros(1), np.ones(1))), np.zeros_like(y)

    def coverage(disagreement):
        intervals = Intervals.learn(outputs[0], keys, y, disagreement)
        low, high = intervals.error_bounds(0.9)
        errors = (y - outputs.mean(axis=0)) / intervals.spreads_at(keys)
        return ((low <= errors) & (errors <= high)).mean()

    assert coverage(target.disagreement(outputs)) == pytest.approx(0.9, abs=0.01) and coverage(None) > 0.95


def test_an_ensemble_whose_members_differ_has_intervals_for_their_mean(native_default_setting):
    X, y = make_friedman1(6000, noise=0.3, random_state=0)
    options = LEARNS | native_default_setting.options | {"members": 4, "folds": 4, "batch_size": 128}
    lower, upper = hl.EnsembleRegressor(**options).fit(X[:2000], y[:2000]).predict_interval(X[2000:], 0.8)
    assert ((lower <= y[2000:]) & (y[2000:] <= upper)).mean() == pytest.approx(0.8, abs=0.045)


@pytest.mark.parametrize(
    ("settings", "y"),
    [
        ({}, np.c_[Y, -Y]),
        ({"loss": "huber"}, Y),
        ({"loss": "tweedie", "power": 1.7}, Y),
        ({"loss": "quantile", "quantile": [0.9]}, Y),
        ({"loss": "quantile", "quantile": np.array(LEVELS), "log_target": True}, Y),
    ],
    ids=["two targets", "huber", "tweedie", "list of one", "log quantiles"],
)
@regressors
def test_it_is_saved_pickled_and_exported(make, settings, y, tmp_path):
    model = make(**settings, **QUICK).fit(X, y, X_val=np.r_[X, -X], y_val=np.r_[y, y])
    expected = [model.predict(X), *model.predict_interval(X, 0.8)]
    model.save(tmp_path / "model")
    for copy in (hl.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal([copy.predict(X), *copy.predict_interval(X, 0.8)], expected)
        assert copy.evaluate(X, y) == model.evaluate(X, y) and copy.loss == model.loss
    for coverage, count in [(None, 1), (0.8, 3)]:
        model.export(tmp_path / "model.onnx", coverage)
        exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X})
        assert [x.shape for x in exported] == [x.shape for x in expected[:count]]
        assert_close(np.column_stack(exported), np.column_stack(expected[:count]), BOUNDS["ieee"]["model"])
    explained = model.explain(X[:5])
    assert_close(explained.values.sum(axis=1) + explained.base_values, expected[0][:5], 1e-5)


@pytest.mark.parametrize("make", [*KINDS.values(), lambda **x: hl.MLPRegressor(plain=True, **x)], ids=[*KINDS, "plain"])
def test_weight_decay_shrinks_the_weights(make, native_default_setting):
    def size(decay):
        weights = make(weight_decay=decay, **QUICK, **native_default_setting.options).fit(X, Y).fitted_.weights
        return sum(np.abs(array).mean() for name, array in weights.items() if name.endswith(".weight"))

    assert size(50) < 0.8 * size(0)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"loss": "mae"}, Y, "loss must be one of .*'absolute_error'"),
        ({"quantile": 0.9}, Y, "quantile goes with the loss 'quantile'"),
        ({"loss": "poisson", "power": 1.5}, Y, "power goes with the loss 'tweedie'"),
        ({"loss": "tweedie", "power": 0.5}, Y, "power must be a number from 1 to 2"),
        ({"loss": "quantile", "quantile": 90}, Y, "quantile must be a number above 0 and below 1"),
        ({"loss": "quantile", "quantile": LEVELS}, np.c_[Y, Y], "Several quantiles are of one column"),
        ({"loss": "gamma", "log_target": True}, Y, "takes no log target"),
        ({"loss": "poisson"}, 0 * Y, "y is 0 in all training rows"),
        ({"weight_decay": -1}, Y, "weight_decay must be a number at least 0"),
        ({"weight_decay": 1, "solver": "sgd"}, Y, "use alpha"),
    ],
)
def test_mistake(settings, y, message):
    with pytest.raises(InputError, match=message):
        hl.MLPRegressor(**settings).fit(X, y)


def test_an_interval_needs_enough_held_out_rows_of_the_present_weights():
    model = hl.MLPRegressor(**QUICK).fit(X, Y)
    with pytest.raises(InputError, match=r"0\.99 needs 199 held-out rows, and this model had 40"):
        model.predict_interval(X, 0.99)
    with pytest.raises(InputError, match="coverage must be a number above 0 and below 1, got 90"):
        model.predict_interval(X, 90)
    with pytest.raises(InputError, match="no record of any"):
        model.partial_fit(X, Y).predict_interval(X)
    with pytest.raises(InputError, match="must stay as they were"):
        model.set_params(loss="gamma").partial_fit(X, Y)


@pytest.mark.parametrize(
    ("options", "settings", "words"),
    [
        (("--loss", "poisson", "--weight-decay", 0.5), {"loss": "poisson", "weight_decay": 0.5}, "Mean deviance"),
        (("--power", 1.2, "--ensemble", "--members", 2), {"loss": "tweedie", "power": 1.2}, "Mean deviance"),
        (("--quantile", 0.9, "--quantile", 0.1), {"loss": "quantile", "quantile": (0.1, 0.9)}, "Pinball loss"),
        (("--log-target", "--loss", "huber"), {"log_target": True}, "Huber loss of log"),
    ],
)
def test_the_command_trains_and_reports_on_a_loss(hotloop, options, settings, words):
    X, y, _ = amounts("poisson", 400)
    pd.DataFrame({"a": X[:, 0], "y": y}).to_csv("rows.csv", index=False)  # so few values would be classes
    train = "train", "rows.csv", "--target", "y", "--hidden", 16, "--epochs", 2, "--out", "model"
    assert hotloop(*train, *options, "--report", "page.html", "--json")["task"] == "regression"
    assert settings.items() <= hl.load("model").get_params().items()
    page = Path("page.html").read_text("utf-8")
    assert words in page and "Errors by quantile" in page and "90% intervals cover" in page
    assert "prediction, lower and upper" in hotloop("export", "model", "--out", "model.onnx", "--interval", 0.9)

    hotloop("predict", "model", "rows.csv", "--out", "out.csv", "--interval", 0.8, "--explain")
    written, model = pd.read_csv("out.csv"), hl.load("model")
    np.testing.assert_allclose(written[["lower", "upper"]].T, model.predict_interval(X[:, :1], 0.8), atol=1e-5)
    predicted = ["quantile_0.1", "quantile_0.9"] if "quantile" in settings else "prediction"
    np.testing.assert_allclose(written[predicted], model.predict(X[:, :1]), atol=1e-5)
    assert ("reason_1_of_0.9" if "quantile" in settings else "reason_1") in written


@pytest.mark.parametrize("row", [0, 1, 2, 3, 4, 5])
def test_the_command_names_a_negative_targets_row_before_it_trains(hotloop, row):
    pd.DataFrame({"a": X[:6, 0], "y": np.where(np.arange(6) == row, -1, 2)}).to_csv("rows.csv", index=False)
    error = hotloop("train", "rows.csv", "--target", "y", "--loss", "poisson", "--out", "model", status=2)
    assert f"got -1 at row {row + 1} below the header of rows.csv" in error and "epoch" not in error

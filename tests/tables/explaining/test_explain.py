"""`explain`, against Shapley values from their definition, which takes only `predict` and frames."""

import itertools
import math
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from hotloop.errors import InputError
from hotloop.storage.model_file import read_model, write_model
from hotloop.tables.explaining import shapley
from tests.support.bounds import assert_close, bound
from tests.support.tables import QUICK, customers, numbers

pytestmark = pytest.mark.filterwarnings("ignore:X. column 'id' is left out")
FIXTURES = Path(__file__).parents[2] / "storage" / "fixtures"
ENSEMBLE = {"members": 3, "folds": 3, **QUICK}


def exact_shapley(predict, X, background):
    """Rows by columns. A set of columns is worth the mean prediction with all others taken from the background."""
    count = X.shape[1]
    own = X.iloc[np.repeat(range(len(X)), len(background))].reset_index(drop=True)
    others = background.iloc[np.tile(range(len(background)), len(X))].reset_index(drop=True)
    sets = [frozenset(x) for size in range(count + 1) for x in itertools.combinations(range(count), size)]
    mixed = [pd.DataFrame({name: (own if at in each else others)[name] for at, name in enumerate(X)}) for each in sets]
    means = predict(pd.concat(mixed)).reshape(len(sets), len(X), len(background)).mean(axis=2)
    worth, values = dict(zip(sets, means, strict=True)), np.zeros(X.shape)
    for each, column in itertools.product(sets, range(count)):
        if column not in each:
            values[:, column] += (worth[each | {column}] - worth[each]) / (count * math.comb(count - 1, len(each)))
    return values


def total(explanation):
    return explanation.values.sum(axis=1) + explanation.base_values


@pytest.fixture(scope="module")
def churn():
    X, churned, _ = customers()
    return hl.MLPClassifier(**QUICK).fit(X, churned), X


@pytest.mark.parametrize("samples", [1, "auto", 50])
def test_an_additive_model_gets_its_exact_shapley_values(native_exact_setting, samples):
    X, _, spend = customers()
    X = X.drop(columns=["id", "shop"])
    model = hl.MLPRegressor((), max_iter=3, random_state=0).fit(X, spend)  # waves and categories, and no hidden layer
    explanation = model.explain(X[:9], background=X[100:120], samples=samples)
    limit = bound(native_exact_setting, "model")
    assert_close(explanation.values, exact_shapley(model.predict, X[:9], X[100:120]), limit)
    assert_close(explanation.base_values, np.full(9, model.predict(X[100:120]).mean()), limit)


def test_more_samples_lead_to_the_shapley_values_of_any_model():
    X = pd.DataFrame(numbers(600)[0], columns=list("abcd"))
    model = hl.MLPRegressor((32, 32), max_iter=20, random_state=0).fit(X, X.a * X.b * X.c + X.a * X.d)
    exact = exact_shapley(model.predict, X[:10], X[100:110])
    assert_close(model.explain(X[:10], background=X[100:110], samples=300).values, exact, 0.05)


@pytest.mark.filterwarnings("ignore:.*copies of training rows")
def test_the_means_of_a_pair_of_large_categories_follow_each_mixture(native_exact_setting):
    generator = np.random.default_rng(0)
    a, b = generator.integers(0, 34, (2, 6000))
    X = pd.DataFrame({"a": [f"a{x}" for x in a], "b": [f"b{x}" for x in b]})
    model = hl.MLPRegressor(**QUICK).fit(X, generator.standard_normal((34, 34))[a, b])
    assert [statistic.columns for statistic in model.fitted_.preparation.statistics] == [(0,), (1,), (0, 1)]
    X.loc[0, "a"], X.loc[1, "b"] = X.a[50], X.b[51]  # so that these differ from a row of the background in one column
    values = model.explain(X[:8], background=X[50:56]).values
    assert_close(values, exact_shapley(model.predict, X[:8], X[50:56]), bound(native_exact_setting, "model"))


def test_the_models_own_background_gives_the_true_effects_and_noise_gets_next_to_none(native_default_setting):
    generator = np.random.default_rng(0)
    X = pd.DataFrame(generator.uniform(-2, 2, (3000, 3)), columns=["line", "curve", "noise"])
    X["city"] = generator.choice(["Oslo", "Lima", "Pune"], len(X), p=[0.5, 0.25, 0.25])
    effects = np.column_stack([X.line, X.curve**2, 0 * X.noise, 2.0 * (X.city == "Lima")])
    model = hl.MLPRegressor((64,), max_iter=15, dropout=0, random_state=0).fit(X, effects.sum(axis=1))
    explanation = model.explain(X[:200])
    assert_close(explanation.values, (effects - effects.mean(axis=0))[:200], 0.05)
    sizes = np.abs(explanation.values).mean(axis=0)
    assert sizes[2] < 0.02 * sizes.max()
    assert explanation.base_values[0] == pytest.approx(effects.sum(axis=1).mean(), abs=0.05)


@pytest.mark.parametrize("is_ensemble", [False, True])
@pytest.mark.parametrize("task", ["one number", "two numbers", "two classes", "three classes"])
def test_the_contributions_of_every_type_of_column_sum_to_the_prediction(native_default_setting, task, is_ensemble):
    X, churned, spend = customers()
    X["remark"] = np.where(spend > 60, "a good customer", "not a good one")
    X["street"] = [f"street {number % 40}" for number in range(len(X))]
    y, names = {
        "one number": (spend, None),
        "two numbers": (np.c_[spend, X["size"]], ["1", "2"]),
        "two classes": (churned, ["no", "yes"]),
        "three classes": (np.digitize(spend, [50, 60]), ["0", "1", "2"]),
    }[task]
    kinds = (hl.MLPRegressor, hl.EnsembleRegressor) if "number" in task else (hl.MLPClassifier, hl.EnsembleClassifier)
    model = kinds[is_ensemble](**(ENSEMBLE if is_ensemble else QUICK), column_types={"remark": "text"}).fit(X, y)
    explanation = model.explain(X[:20])
    predicted = getattr(model, "predict_proba", model.predict)(X[:20])
    assert_close(total(explanation), predicted, 1e-6)
    assert explanation.values.shape == (20, 8, *predicted.shape[1:])
    assert (explanation.feature_names, explanation.output_names) == (list(X), names)
    has_a_part = explanation.values.reshape(20, 8, -1).any(axis=(0, 2))
    assert has_a_part.tolist() == [kind != "ignored" for kind in model.columns_.values()]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"loss": "poisson"}, None),
        ({"log_target": True}, None),
        ({"loss": "quantile", "quantile": 0.9}, None),
        ({"loss": "quantile", "quantile": [0.9]}, ["0.9"]),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, ["0.1", "0.9"]),
        ({"calibrate": True, "threshold": 0.2}, ["False", "True"]),
        ({"labels": 2}, ["big", "rich"]),
    ],
    ids=str,
)
def test_they_are_in_the_units_that_the_model_predicts_in(native_default_setting, options, names):
    X, _, spend = customers()
    if "labels" in options:
        model = hl.MLPClassifier(**QUICK).fit(X, pd.DataFrame({"big": X["size"] > 50, "rich": spend > 55}))
    elif "calibrate" in options:
        model = hl.MLPClassifier(**QUICK, **options).fit(X, spend > 55)
    else:
        model = hl.MLPRegressor(**QUICK, **options).fit(X, spend)
    predict, explanation = getattr(model, "predict_proba", model.predict), model.explain(X[:5], background=X[5:25])
    assert_close(total(explanation), predict(X[:5]), 1e-6)
    assert_close(explanation.base_values[0], predict(X[5:25]).mean(axis=0), bound(native_default_setting, "model"))
    assert explanation.output_names == names


def test_a_row_gets_the_same_values_alone_and_in_pieces(churn, monkeypatch):
    model, X = churn
    together = model.explain(X[:12]).values
    assert_close(model.explain(X.iloc[7].to_dict()).values[0], together[7], 1e-5)
    monkeypatch.setattr(shapley, "_CELLS_AT_ONCE", 50)
    assert_close(model.explain(X[:12][X.columns[::-1]].drop(columns="id")).values, together, 1e-5)
    assert model.explain(X[:0]).values.shape == (0, 6, 2)


def test_the_cells_come_along_for_the_plots(churn, monkeypatch):
    model, X = churn
    explanation = model.explain(X[:1].assign(price="$20.50"))
    assert explanation.data[0, 1:5].tolist() == [X["size"][0], 20.5, X.city[0], str(X.day[0].date())]
    monkeypatch.setitem(sys.modules, "shap", SimpleNamespace(Explanation=dict))
    assert set(explanation.to_shap()) == {"values", "base_values", "data", "feature_names", "output_names"}
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(hl.HotloopError, match="pip install shap"):
        explanation.to_shap()


def test_an_array_is_explained_wherever_it_is(native_default_setting):
    X, y = numbers()
    rows = X
    if native_default_setting.device == "cuda":
        rows = pytest.importorskip("cupy").asarray(X)
    model = hl.MLPRegressor(**QUICK).fit(rows, y)
    explanation = model.explain(rows[:5], background=rows[5:])
    assert_close(total(explanation), model.predict(X[:5]), 1e-6)
    np.testing.assert_array_equal(explanation.data, X[:5], strict=True)


def test_a_stored_model_explains_alike(churn, tmp_path):
    model, X = churn
    model.save(tmp_path / "model")
    for again in (hl.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(again.explain(X[:5]).values, model.explain(X[:5]).values)


def test_a_background_of_another_width_is_a_damaged_file(churn, tmp_path):
    churn[0].save(tmp_path / "model")
    file = read_model(tmp_path / "model")
    tensors = file.tensors | {"input/background": np.zeros((3, 2), np.float32)}
    write_model(tmp_path / "damaged", file.kind, file.header, tensors)
    with pytest.raises(hl.HotloopError, match="its background is not rows of"):
        hl.load(tmp_path / "damaged")


def test_the_background_has_no_row_and_no_words_of_training_and_keeps_columns_together():
    X = pd.DataFrame(numbers(400, 5)[0], columns=list("abcde"))
    X["b"] += 3 * X.a
    X["remark"] = np.where(X.c > 0, "has a rare illness", "has no illness")
    weights = X.e < 1
    model = hl.MLPRegressor(**QUICK, column_types={"remark": "text"}).fit(X, X.d, sample_weight=weights)
    preparation = model.fitted_.preparation
    cells = preparation.scaler.undo(preparation.background[:, :5])
    assert np.isclose(cells[:, None], X.iloc[:, :5].to_numpy(), atol=1e-5).sum(axis=2).max() < 4
    assert not preparation.background[:, preparation.learned_places.stop :].any()
    assert np.corrcoef(cells[:, 0], cells[:, 1])[0, 1] > 0.85
    assert 0.8 < cells[:, 4].max() < 1  # rows with no weight are not training's


def test_a_model_of_the_release_is_compared_with_one_typical_row():
    assert pickle.loads((FIXTURES / "format1-regressor.pickle").read_bytes()).fitted_.preparation.background is None
    model = hl.load(FIXTURES / "format1-regressor.safetensors")
    X = customers()[0][:4]
    explanation = model.explain(X)
    assert_close(total(explanation), model.predict(X), 1e-6)
    assert 45 < explanation.base_values[0] < 70
    assert np.abs(explanation.values).mean(axis=0).argmax() in (1, 3)  # the size or the city
    assert_close(total(model.explain(X, background=customers()[0])), model.predict(X), 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 0}, "samples must be a positive integer, got 0"),
        ({"background": customers()[0][:0]}, "In background: X has no rows"),
        ({"background": customers()[0].drop(columns="city")}, "In background: X lacks the column 'city'"),
    ],
)
def test_mistake(churn, options, message):
    with pytest.raises(InputError, match=message):
        churn[0].explain(churn[1][:2], **options)

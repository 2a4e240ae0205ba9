"""Categories of many values: their embeddings, and their target means and counts. All data is synthetic."""

# ruff: noqa: F811

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import hotloop as hl
from hotloop.tables.columns import category, from_target, group_means
from hotloop.tables.columns.statistic import Answers
from tests.support.runs import python
from tests.support.tables import QUICK, hotloop  # noqa: F401


def visits(rows=3000, seed=0):
    """The number depends on the shop, and on the pair of the shop and the clerk."""
    effects, generator = np.random.default_rng(99), np.random.default_rng(seed)
    shop, noise = generator.integers(0, 60, rows), generator.integers(0, 50, rows)
    clerk = (shop + generator.integers(0, 4, rows)) % 60
    y = effects.normal(size=60)[shop] + effects.normal(size=(60, 60))[shop, clerk] + generator.normal(0, 0.3, rows)
    names = {"shop": shop, "clerk": clerk, "noise": noise}
    X = pd.DataFrame({name: [f"{name}-{code}" for code in codes] for name, codes in names.items()})
    return X.assign(size=generator.normal(size=rows), kind=generator.choice(["a", "b"], rows)), y


def prepared(model, X, y, **options):
    seen = []
    model.fit(X, y, on_prepared=seen.append, **options)
    return seen[0]


def test_means_and_counts_are_those_of_the_formula():
    X, y = visits(600)
    weights = np.random.default_rng(1).integers(0, 3, 600)
    rows = prepared(hl.MLPRegressor(**QUICK, early_stopping=False), X[["shop"]], y, sample_weight=weights)
    (means,) = rows.preparation.statistics
    target, weights = rows.training.y[:, 0].astype(float), weights / weights.mean()
    target -= np.average(target, weights=weights)
    same, turns = X.shop.to_numpy()[:, None] == X.shop.to_numpy(), Answers.of(y, 1, None).turns
    counts = same @ (weights > 0).astype(int)
    others = same & np.where(counts[:, None] < 8, turns[:, None] % 5 != turns % 5, turns[:, None] > turns)
    assert counts.min() < 8 <= counts.max()
    in_training = np.c_[others @ (weights * target) / (others @ weights + 5), np.log1p(counts - (weights > 0))]
    later = np.c_[same @ (weights * target) / (same @ weights + 5), np.log1p(counts)]
    np.testing.assert_allclose(rows.training.X[:, :2] * means.scale + means.centre, in_training, atol=1e-5)
    matrix = rows.preparation.apply(hl.tables.frames.as_table(X[["shop"]]))
    np.testing.assert_allclose(matrix[:, :2] * means.scale + means.centre, later, atol=1e-5)


def test_only_the_pair_that_tells_is_used_and_the_network_learns_it(native_default_setting):
    model = hl.MLPRegressor((32,), max_iter=8, random_state=0, **native_default_setting.options).fit(*visits())
    assert [x.columns for x in model.fitted_.preparation.statistics] == [(0,), (1,), (2,), (0, 1)]
    assert model.score(*visits(seed=1)) > 0.85
    assert model.columns_["shop"] == "category" and len(model.coefs_) == 2


@pytest.mark.parametrize("values", [4000, 1000, 100])
def test_random_labels_stay_unpredictable_through_a_warm_start(values):
    generator = np.random.default_rng(0)
    X, y = pd.DataFrame({"id": generator.permutation(4000) % values}), generator.integers(0, 2, 4000)
    model = hl.MLPClassifier(**QUICK, column_types={"id": "category"}, warm_start=True, learning_rate_init=0.01)
    for count in (3000, 3000, 3400):
        model.fit(X[:count], y[:count])
        assert min(model.loss_curve_) > 0.66 and min(model.validation_loss_curve_[:6]) > 0.68
    assert abs(model.evaluate(X[3400:], y[3400:])["auc"] - 0.5) < 0.07


def test_an_ensemble_cannot_tell_a_held_out_label_from_a_mean_and_an_embedding():
    generator = np.random.default_rng(0)
    X, y = pd.DataFrame({"id": generator.permutation(4000) % 100}), generator.integers(0, 2, 4000)
    options = {"members": 2, "folds": 2, "hidden_layer_sizes": (32,), "max_iter": 30, "random_state": 0}
    model = hl.EnsembleClassifier(**options, column_types={"id": "category"}).fit(X, y)
    assert model.fitted_.ensemble.out_of_fold["auc"] < 0.54


def test_later_rows_get_the_stored_means_unless_those_were_learned_from_them(monkeypatch):
    (X, y), model = visits(), hl.MLPRegressor(**QUICK, warm_start=True, early_stopping=False)
    first = prepared(model, X, y)
    np.testing.assert_allclose(prepared(model, X, y).training.X, first.training.X, atol=1e-6)
    new_X, new_y = visits(seed=1)
    as_stored = first.preparation.apply(hl.tables.frames.as_table(new_X))
    np.testing.assert_array_equal(prepared(model, new_X, new_y).training.X, as_stored)

    monkeypatch.setattr(from_target, "_MOST_FINGERPRINTS", 100)
    model = hl.MLPRegressor(**QUICK, warm_start=True, early_stopping=False)
    np.testing.assert_allclose(prepared(model, X, y).training.X, prepared(model, X, y).training.X, atol=1e-6)
    assert np.isfinite(model.partial_fit(X[:1], y[:1]).predict(X)).all()


@pytest.mark.parametrize("outputs", [3, 20])
def test_several_classes_and_several_numbers(outputs):
    codes = np.random.default_rng(0).integers(0, 200, 3000)
    X, labels = pd.DataFrame({"item": [f"item-{code}" for code in codes]}), codes % outputs
    options = {"hidden_layer_sizes": (64,), "max_iter": 15, "random_state": 0}
    classifier = hl.MLPClassifier(**options).fit(X[:2500], labels[:2500])
    assert classifier.score(X[2500:], labels[2500:]) > 0.95
    assert classifier.fitted_.preparation.statistics[0].width == min(outputs, 8) + 1
    numbers = np.eye(outputs)[labels]
    assert hl.MLPRegressor(**options).fit(X[:2500], numbers[:2500]).score(X[2500:], numbers[2500:]) > 0.6


@pytest.mark.filterwarnings("ignore:.*holds what training did not")
def test_a_file_a_pickle_and_onnx_agree_on_frequent_rare_new_and_missing_values(tmp_path, monkeypatch):
    monkeypatch.setattr(group_means, "_MOST_PAIR_GROUPS", 200)
    X, y = visits()
    X["noise"] = [f"é{code}" if code % 50 else "" for code in np.random.default_rng(0).zipf(1.1, len(X)) % 5000]
    model = hl.MLPRegressor(**QUICK, column_types={"noise": "category"}).fit(X, y)
    assert len(model.fitted_.preparation.columns[2].categories) > 1000
    new = pd.concat([X[:100], X[:100].assign(shop="unknown"), X[:100].assign(clerk=X.clerk.iloc[0].upper(), noise="x")])
    expected = model.predict(new)
    model.save(tmp_path / "model")
    for copy in (hl.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(new), expected)
    model.export(tmp_path / "onnx")
    feed = {name: new[name].to_numpy(float if name == "size" else object) for name in new}
    exported = onnxruntime.InferenceSession(tmp_path / "onnx").run(None, feed)[0]
    np.testing.assert_allclose(exported, model.set_params(device="cpu", precision="auto").predict(new), atol=1e-4)


def test_rare_whole_numbers_match_with_or_without_a_point(monkeypatch):
    monkeypatch.setattr(category, "_MOST_MERGED", 10)
    codes = np.arange(400) % 100
    for written, other in [("{}", "{}.0"), ("{}.0", "{}")]:
        X = pd.DataFrame({"code": list(map(written.format, codes))})
        model = hl.MLPRegressor(**QUICK, column_types={"code": "category"}).fit(X, codes)
        np.testing.assert_array_equal(model.predict(X.assign(code=list(map(other.format, codes)))), model.predict(X))
        np.testing.assert_allclose(model.predict(X[57:60]), model.predict(X)[57:60], rtol=0.02)


def test_a_plain_network_keeps_one_hot_columns():
    preparation = hl.MLPRegressor(**QUICK, plain=True).fit(*visits()).fitted_.preparation
    assert preparation.code_sizes == (60, 60, 50, 2) and not preparation.statistics


def test_copies_are_found_though_their_means_differ():
    X, y = visits(600)
    with pytest.warns(UserWarning, match="validation rows are copies"):
        hl.MLPRegressor(**QUICK).fit(pd.concat([X, X]), np.r_[y, y])


def test_a_run_resumes_to_the_unbroken_one(tmp_path):
    X, y = visits(1200)
    hl.MLPRegressor(**QUICK, device="cpu").fit(X, y, checkpoint=tmp_path / "run", on_epoch=lambda _: True)
    resumed = hl.MLPRegressor(**QUICK, device="cpu").fit(X, y, checkpoint=tmp_path / "run", resume=True)
    np.testing.assert_equal(resumed.fitted_.weights, hl.MLPRegressor(**QUICK, device="cpu").fit(X, y).fitted_.weights)


def test_ranks_train_the_model_of_one_process(tmp_path):
    X, y = visits(1200)
    X = X.assign(note=X.shop + " " + X.kind)
    model = hl.MLPRegressor(**QUICK, device="cpu", dropout=0.0, column_types={"note": "text"})
    (tmp_path / "job").write_bytes(pickle.dumps((model, X, y)))
    program = "import pickle; model, X, y = pickle.load(open('job', 'rb')); model.fit(X, y).save('model')"
    result = python("-c", program, ranks=2, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(
        hl.load(tmp_path / "model", device="cpu").predict(X), model.fit(X, y).predict(X), atol=1e-3
    )


@pytest.mark.parametrize("streams", [False, True])
def test_the_command_with_its_report(hotloop, monkeypatch, streams):
    X, y = visits(6000)
    X.assign(y=y).to_csv("visits.csv", index=False)
    monkeypatch.setattr("hotloop.tables.large_tables._SAMPLE_ROWS", (2000, 4000))
    options = ["--memory-budget", "100KB"] if streams else ["--report", "report.html"]
    quick = ["--hidden", 32, "--epochs", 6, "--seed", 0]
    assert hotloop("train", "visits.csv", "--target", "y", "--out", "m", *quick, *options, "--json")["test"]["r2"] > 0.8

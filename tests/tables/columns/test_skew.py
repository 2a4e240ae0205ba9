"""Skewed columns, on synthetic numbers: a network can tell their crowded rows apart, and their tails too."""

import numpy as np
import onnxruntime
import pytest

import hotloop as hl
from tests.support.columns import learned, prepared
from tests.support.tables import QUICK

ROWS = 2000
GENERATOR = np.random.default_rng(0)
SKEWED = {
    "ratios among amounts": GENERATOR.random(ROWS) * np.where(GENERATOR.random(ROWS) < 0.2, 5000, 1),
    "log-normal": GENERATOR.lognormal(0, 1.5, ROWS),
    "to the left": -GENERATOR.lognormal(0, 1.5, ROWS),
}
EVEN = {
    "normal": GENERATOR.normal(20, 3, ROWS),
    "uniform": GENERATOR.random(ROWS),
    "a sine": np.sin(np.arange(ROWS)),
    "flags": (GENERATOR.random(ROWS) < 0.07) * 1.0,
    "too few to rank": SKEWED["log-normal"][:900],
}
TABLE = np.column_stack([*SKEWED.values(), EVEN["normal"]])


@pytest.mark.parametrize("name", SKEWED)
def test_the_crowd_is_spread_and_the_order_is_kept(name):
    cells = np.sort(SKEWED[name])
    preparation = learned(cells)
    tenths = prepared(preparation, cells)[:: ROWS // 10, 0]
    assert np.diff(tenths).min() > 0.11  # half the 0.25 between a normal distribution's closest deciles
    beyond = prepared(preparation, np.r_[cells[0] - 1, cells[::20], cells[-1], cells[-1] + 1])[:, 0]
    assert (np.diff(beyond) > 0).all()
    assert prepared(preparation, [np.median(cells)])[0, 0] == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(("cells", "robust"), [*((x, True) for x in EVEN.values()), (SKEWED["log-normal"], False)])
def test_other_columns_and_plain_ones_are_only_standardized(cells, robust):
    assert np.corrcoef(cells, prepared(learned(cells, robust=robust), cells)[:, 0])[0, 1] == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("crowd", [0.0, 9.99])
@pytest.mark.parametrize("rewritten", [lambda x: x.round(9), np.float32], ids=["in a file", "in fp32"])
def test_values_that_differ_only_by_rounding_stay_together(crowd, rewritten):
    generator = np.random.default_rng(2)
    price, tax = generator.uniform(0, 100, (2, ROWS)).round(2)
    tail = np.where(generator.random(ROWS) < 0.25, generator.lognormal(3, 1.5, ROWS), 0)
    cells = (price + tax + crowd) - price - tax + tail
    preparation = learned(cells)
    assert preparation.scaler.shifts is not None
    np.testing.assert_allclose(prepared(preparation, rewritten(cells)), prepared(preparation, cells), atol=1e-4)


def test_a_step_within_the_crowd_is_learned():
    X = SKEWED["ratios among amounts"][:, None]
    y = (X[:, 0] > 0.5) & (X[:, 0] < 1000)
    assert hl.MLPClassifier(max_iter=15, random_state=0).fit(X, y).score(X, y) > 0.95


def test_a_saved_and_an_exported_model_shift_alike(tmp_path):
    X = np.where(np.random.default_rng(1).random(TABLE.shape) < 0.05, np.nan, TABLE)
    model = hl.MLPRegressor(**QUICK, device="cpu").fit(X, TABLE[:, -1])
    model.save(tmp_path / "model")
    model.export(tmp_path / "model.onnx")
    new = np.r_[X[:300], 1.2 * TABLE.min(axis=0, keepdims=True), 1.2 * TABLE.max(axis=0, keepdims=True)]
    expected = model.predict(new)
    np.testing.assert_array_equal(hl.load(tmp_path / "model", device="cpu").predict(new), expected)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (exported,) = session.run(None, {session.get_inputs()[0].name: new})
    np.testing.assert_allclose(exported.ravel(), expected, rtol=1e-5)


@pytest.mark.gpu
def test_a_gpu_array_is_shifted_as_a_host_array_is():
    import cupy

    model = hl.MLPRegressor(**QUICK, device="cuda", precision="fp32-strict").fit(cupy.asarray(TABLE), TABLE[:, -1])
    np.testing.assert_allclose(model.predict(cupy.asarray(TABLE)), model.predict(TABLE), rtol=1e-5)

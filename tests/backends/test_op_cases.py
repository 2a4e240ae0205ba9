"""Every op on every backend against float64, with NaN in all memory that is not written first."""

import numpy as np
import pytest

from hotloop import nn, ops
from hotloop.backends.cuda.discovery import gpu_is_present
from hotloop.backends.cuda.lowering import rewrites  # noqa: F401  (defines the storage ops)
from hotloop.compiler.simplify import simplify
from hotloop.ir import ordered
from hotloop.ops.registry import OPS
from tests.support.bounds import assert_close, bound
from tests.support.models import Traced
from tests.support.op_cases import CASES, SEQUENCE_OPS, shifted
from tests.support.reference import assert_matches_oracle
from tests.support.settings import Setting

CPU = Setting("cpu", "fp32")
STORAGE_OPS = {"copy", "in_bf16", "in_fp32", "column_major"}  # added by a backend, and tested in cuda/lowering/
OF_UPDATES = {"newton_schulz"}  # tested in optim/ and cuda/lowering/
PLACEHOLDERS = {"live_rows"}  # replaced when a model is traced, and tested in ops/test_batch.py


def check(case, setting, rules=None, **options):
    trainer = setting.trainer(case.layer, batch_size=2048, rules=case.rules | (rules or {}), **options)
    X, y = case.data(trainer.build(case.width)._network.output.width)
    assert_matches_oracle(trainer, X, y, bound(setting, case.depth))
    return trainer


def named(*prefixes):
    return [pytest.param(case, id=case.name) for case in CASES if case.name.startswith(prefixes or "")]


@pytest.mark.parametrize("case", named())
def test_case(case, setting):
    check(case, setting)


@pytest.mark.parametrize("case", named("column_sums", "narrow", "contracting_to_one", "lookup", "scatter"))
def test_sums_over_rows_without_atomics(case, cuda_setting):
    check(case, cuda_setting, deterministic=True)


@pytest.mark.parametrize("case", named())
def test_case_unfused_on_the_cpu(case, monkeypatch):
    check(case, CPU.activate(monkeypatch), {"enabled": False})


@pytest.mark.parametrize("case", named())
def test_case_in_many_blocks_on_the_cpu(case, monkeypatch):
    monkeypatch.setattr("hotloop.backends.cpu.kernels._BLOCK_ELEMENTS", 200)
    check(case, CPU.activate(monkeypatch))


@pytest.mark.parametrize("case", named())
def test_case_compiled_for_the_cpu(case, compiled_setting):
    assert "numpy:" not in check(case, compiled_setting).describe()


if not gpu_is_present():  # a GPU runs every case in fp32

    @pytest.mark.parametrize("case", named("narrow", "large_with_relu"))
    def test_fp32_in_the_interpreter(case, monkeypatch):
        check(case, Setting("interpreted", "fp32").activate(monkeypatch))


def test_the_cases_hold_every_op():
    expected = set(OPS) - SEQUENCE_OPS - STORAGE_OPS - PLACEHOLDERS - OF_UPDATES
    graphs = [check(case, CPU)._loop.step.graph for case in CASES]
    assert {value.op for graph in graphs for value in ordered(graph)} == expected
    compiled = {value.op for graph in graphs for value in ordered(simplify(graph))}
    assert compiled == expected - {"stop_gradient"}


def test_a_prediction_writes_its_rows_and_no_others(default_setting):
    X = np.ones((5, 3), np.float32)
    guarded = np.full((13, 3), -7, np.float32)
    trainer = default_setting.trainer(Traced(shifted))
    trainer.predict(X, out=guarded[4:9])
    assert_close(guarded[4:9], X + trainer.parameters()["shift"], bound(default_setting))
    assert (guarded[:4] == -7).all() and (guarded[9:] == -7).all()


def test_saturating_functions_stay_finite_and_accurate_far_out(exact_setting):
    functions = (ops.sigmoid, ops.tanh, ops.erf, ops.softplus, ops.gelu, ops.silu)

    def forward(scope, x):
        return sum(function(shifted(scope, x, function.__name__)) for function in functions)

    X = np.array([[-1e4, -200, -90, -30], [30, 90, 200, 1e4], [-1, 0, 1, 2]], np.float32)
    with np.errstate(over="ignore"):
        assert_matches_oracle(exact_setting.trainer(Traced(forward)), X, -np.ones_like(X), bound(exact_setting))


@pytest.mark.parametrize("function", [ops.tanh, ops.expm1], ids=lambda function: function.__name__)
def test_small_arguments_keep_their_digits(function, exact_setting):
    layer = Traced(lambda scope, x: function(x * scope.parameter("gain", (1,), 1.0)) / x)
    X = np.geomspace(1e-8, 1, 33, dtype=np.float32)[None] * np.array([[1], [-1]], np.float32)
    expected = getattr(np, function.__name__)(X.astype(np.float64)) / X
    assert_close(exact_setting.trainer(layer).predict(X), expected, bound(exact_setting))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp32-strict"])
def test_rows_too_wide_to_stay_on_chip(precision, monkeypatch):
    setting = Setting("gpu", precision).activate(monkeypatch)
    generator = np.random.default_rng(0)
    X, y = generator.standard_normal((19, 65), np.float32), generator.integers(40_001, size=19)
    model = nn.Sequential(nn.Dense(40_001), nn.LayerNorm())
    assert_matches_oracle(setting.trainer(model, "cross_entropy"), X, y, bound(setting, "model"))

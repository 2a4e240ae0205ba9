"""The same-work check passes engines that do the work, and fails those that do less."""

import math
from dataclasses import replace

import numpy as np
import pytest

from hotloop.bench.engines.engine import ENGINES, Setup
from hotloop.bench.measuring import agreement
from hotloop.bench.measuring.tasks import CellTask, ReferenceTask
from hotloop.bench.workloads.catalog import SHAPES, STANDARD, quick
from hotloop.bench.workloads.datasets import synthetic
from hotloop.bench.workloads.networks import DenseNetwork

DENSE, TRANSFORMER, INFERENCE = (quick(STANDARD[name]) for name in ("higgs-train", "transformer-train", "base-infer"))


@pytest.fixture
def observe(tmp_path, monkeypatch):
    """What an engine computes for a workload, and what the reference does."""
    monkeypatch.setenv("CUPY_ACCELERATORS", "")  # restores what the reference sets

    def both(workload, engine="hotloop", precision="fp32"):
        if absence := ENGINES[engine].absence():
            pytest.skip(absence)
        data = synthetic(workload).store(tmp_path / "data")
        tasks = (
            CellTask(ENGINES[engine], Setup(workload, precision, "cpu", True), data),
            ReferenceTask(workload, "cpu", data),
        )
        return [task.prepare(0, lambda: None) for task in tasks]

    return both


def failing(observations, precision):
    bounds = agreement.bounds_for(precision, "cpu")
    errors, faults = agreement.compare(*observations, bounds)
    names = {name for name, error in errors.items() if not error <= bounds[name]}
    assert errors
    assert len(faults) == len(names)
    return names


@pytest.mark.parametrize("workload", [*STANDARD.values(), *SHAPES.values()], ids=lambda workload: workload.name)
def test_hotloop_agrees_on_every_workload(observe, workload):
    assert not failing(observe(quick(workload)), "fp32")


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_hotloop_agrees_with_the_other_activations_and_a_short_last_batch(observe, activation):
    workload = replace(DENSE, network=DenseNetwork((28, 33, 1), activation), samples=1000)
    assert not failing(observe(workload), "fp32")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("workload", [DENSE, TRANSFORMER, INFERENCE, quick(SHAPES["deep-norm"])], ids=lambda x: x.name)
def test_pytorch_agrees(observe, workload, precision):
    assert not failing(observe(workload, "torch-eager", precision), precision)


def test_ten_steps_a_launch_give_the_same_losses_and_gradients(observe, monkeypatch):
    tuned = pytest.importorskip("hotloop.bench.engines.torch_tuned")
    monkeypatch.setattr(tuned, "steps_per_launch", lambda workload, device: 10)
    assert not failing(observe(replace(DENSE, samples=23 * DENSE.batch), "torch-tuned"), "fp32")


@pytest.mark.parametrize("workload", [TRANSFORMER, INFERENCE], ids=lambda workload: workload.name)
def test_removing_the_causal_mask_fails_even_the_widest_bounds(observe, monkeypatch, workload):
    models = pytest.importorskip("hotloop.bench.engines.torch_models")
    attend = models.attend
    monkeypatch.setattr(
        models, "attend", lambda query, key, value, heads, causal: attend(query, key, value, heads, False)
    )
    assert "outputs" in failing(observe(workload, "torch-eager", "bf16"), "bf16")


@pytest.mark.parametrize("workload", [DENSE, TRANSFORMER], ids=lambda workload: workload.name)
def test_removing_the_update_fails_even_the_widest_bounds(observe, monkeypatch, workload):
    adam = pytest.importorskip("torch").optim.Adam
    step = adam.step

    def without_moving(self):
        self.param_groups[0]["lr"] = 0.0
        step(self)

    monkeypatch.setattr(adam, "step", without_moving)
    assert failing(observe(workload, "torch-eager", "bf16"), "bf16") == {"losses"}


def test_one_missing_or_undefined_gradient_fails_and_is_named(observe):
    seen, reference = observe(TRANSFORMER)
    name = "decoder.0.feed_forward.1.bias"
    for value in (0, math.nan):
        gradients = seen.gradients | {name: np.full_like(seen.gradients[name], value)}
        _, faults = agreement.compare(replace(seen, gradients=gradients), reference, agreement.BOUNDS["bf16"])
        assert len(faults) == 1
        assert name in faults[0]


def test_another_parameter_count_fails(observe):
    seen, reference = observe(DENSE)
    _, faults = agreement.compare(replace(seen, parameters=6080), reference, agreement.BOUNDS["bf16"])
    assert faults == ["it has 6,080 parameters, not 6,081"]


def test_subsampling_keeps_the_norm_and_shows_a_nan_anywhere():
    array = np.random.default_rng(0).standard_normal((1000, 1000), dtype=np.float32)
    kept = agreement.subsampled(array)
    assert kept.size < array.size / 10
    assert np.linalg.norm(kept) == pytest.approx(np.linalg.norm(array), rel=0.02)
    array[123, 456] = math.nan
    assert np.isnan(agreement.subsampled(array)).all()

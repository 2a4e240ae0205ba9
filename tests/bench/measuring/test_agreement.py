"""The same-work check passes engines that do the work, and fails those that do less."""

import math
from dataclasses import replace

import numpy as np
import pytest

from hotloop.bench.engines.engine import Setup
from hotloop.bench.measuring import agreement
from hotloop.bench.workloads.catalog import SHAPES, STANDARD, quick
from hotloop.bench.workloads.datasets import synthetic
from hotloop.bench.workloads.networks import DenseNetwork


def brief(workload):
    return replace(quick(workload), epochs=1)


DENSE, TRANSFORMER, INFERENCE = (brief(STANDARD[name]) for name in ("higgs-train", "transformer-train", "base-infer"))


def faults(trial):
    """Why the cell does not count. Nothing, if it does."""
    return trial.judge(trial.time())["reason"]


@pytest.mark.parametrize("workload", [*STANDARD.values(), *SHAPES.values()], ids=lambda workload: workload.name)
def test_hotloop_agrees_on_every_workload(trial, workload):
    assert not faults(trial(brief(workload)))


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_hotloop_agrees_with_the_other_activations_and_a_short_last_batch(trial, activation):
    workload = replace(DENSE, network=DenseNetwork((28, 33, 1), activation), samples=1000)
    assert not faults(trial(workload))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("workload", [DENSE, TRANSFORMER, INFERENCE, brief(SHAPES["deep-norm"])], ids=lambda x: x.name)
def test_pytorch_agrees(trial, workload, precision):
    assert not faults(trial(workload, "torch-eager", precision))


def test_a_short_last_batch_of_sequences_counts_as_a_step(trial):
    assert not faults(trial(replace(TRANSFORMER, samples=83)))


def test_only_a_dense_network_is_autotuned(monkeypatch):
    tuned = pytest.importorskip("hotloop.bench.engines.torch_tuned")
    modes = []
    monkeypatch.setattr(tuned.torch, "compile", lambda function, mode, **_: modes.append(mode) or function)
    for engine in (tuned.TorchTuned, tuned.TorchMax):
        for workload in (DENSE, TRANSFORMER):
            engine(Setup(workload, "fp32", "cpu"), synthetic(workload).train)
    # torch-max compiles the update as well as the loss.
    assert modes == ["default"] * 2 + ["max-autotune-no-cudagraphs"] * 2 + ["default"] * 2


def test_ten_steps_a_launch_give_the_same_losses_and_gradients(trial, monkeypatch):
    tuned = pytest.importorskip("hotloop.bench.engines.torch_tuned")
    monkeypatch.setattr(tuned, "steps_per_launch", lambda workload, device: 10)
    assert not faults(trial(replace(DENSE, samples=23 * DENSE.batch), "torch-tuned"))


@pytest.mark.parametrize("workload", [TRANSFORMER, INFERENCE], ids=lambda workload: workload.name)
def test_removing_the_causal_mask_fails_even_the_widest_bounds(trial, monkeypatch, workload):
    models = pytest.importorskip("hotloop.bench.engines.torch_models")
    attend = models.attend
    monkeypatch.setattr(
        models, "attend", lambda query, key, value, heads, causal: attend(query, key, value, heads, False)
    )
    assert "error of the outputs" in faults(trial(workload, "torch-eager", "bf16"))


@pytest.mark.parametrize("workload", [DENSE, TRANSFORMER], ids=lambda workload: workload.name)
def test_removing_the_update_fails_even_the_widest_bounds(trial, monkeypatch, workload):
    adam = pytest.importorskip("torch").optim.Adam
    step = adam.step

    def without_moving(self):
        self.param_groups[0]["lr"] = 0.0
        step(self)

    monkeypatch.setattr(adam, "step", without_moving)
    first, second = faults(trial(workload, "torch-eager", "bf16")).split("; ")
    assert first.startswith("error of the losses")
    assert "moved the weights 0 times" in second


def test_one_missing_or_undefined_gradient_fails_and_is_named(trial):
    honest = trial(TRANSFORMER)
    seen = honest.time()
    name = "decoder.0.feed_forward.1.bias"
    for value in (0, math.nan):
        gradients = seen.gradients | {name: np.full_like(seen.gradients[name], value)}
        (fault,) = honest.judge(replace(seen, gradients=gradients), "bf16")["reason"].split("; ")
        assert name in fault


def test_another_parameter_count_fails(trial):
    honest = trial(DENSE)
    assert honest.judge(replace(honest.time(), parameters=6080))["reason"] == "it has 6,080 parameters, not 6,081"


def test_subsampling_keeps_the_norm_and_shows_a_nan_anywhere():
    array = np.random.default_rng(0).standard_normal((1000, 1000), dtype=np.float32)
    kept = agreement.subsampled(array)
    assert kept.size < array.size / 10
    assert np.linalg.norm(kept) == pytest.approx(np.linalg.norm(array), rel=0.02)
    array[123, 456] = math.nan
    assert np.isnan(agreement.subsampled(array)).all()

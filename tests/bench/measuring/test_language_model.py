"""Every engine trains the same language model as the reference, and one that leaves a part out fails."""

from dataclasses import replace

import pytest

from hotloop.bench.engines.layouts import layout_of
from hotloop.bench.workloads.catalog import LANGUAGE_MODELS, quick
from tests.bench.checking import Trial

# The workload's own decay is too slight to show in the checked steps.
WORKLOAD = replace(quick(LANGUAGE_MODELS["lm-train"]), epochs=1, weight_decay=10.0)


def faults(trial):
    return trial.judge(trial.time())["reason"]


def faults_in_fp32(engine, folder):
    return faults(Trial(WORKLOAD, engine, "fp32", folder / "data"))


@pytest.mark.parametrize("engine", ["hotloop", "torch-eager", "jax"])
def test_each_framework_agrees(with_engine, engine):
    assert not with_engine(faults_in_fp32, engine)


def test_pytorch_agrees_in_bf16(trial):
    assert not faults(trial(WORKLOAD, "torch-eager", "bf16"))


def test_leaving_out_the_rotary_positions_fails_even_the_widest_bounds(trial, monkeypatch):
    models = pytest.importorskip("hotloop.bench.engines.torch_models")
    monkeypatch.setattr(models.Rotary, "forward", lambda self, x: x)
    assert "error of the gradients" in faults(trial(WORKLOAD, "torch-eager", "bf16"))


def test_turning_other_pairs_fails_even_the_widest_bounds(trial, monkeypatch):
    eager = pytest.importorskip("hotloop.bench.engines.torch_eager")
    unpermuted = layout_of(WORKLOAD.network)
    unpermuted._columns.sort()
    monkeypatch.setattr(eager, "layout_of", lambda network: unpermuted)
    assert "error of the gradients" in faults(trial(WORKLOAD, "torch-eager", "bf16"))


def test_leaving_out_a_strong_decay_fails(trial, monkeypatch):
    optimizers = pytest.importorskip("torch").optim
    adamw = optimizers.AdamW
    monkeypatch.setattr(
        optimizers, "AdamW", lambda groups, **settings: adamw([x | {"weight_decay": 0} for x in groups], **settings)
    )
    assert faults(trial(WORKLOAD, "torch-eager")).startswith("error of the losses")

"""The check of the timed passes, and the bounds that tell bf16 from fp32."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hotloop.bench import results
from hotloop.bench.engines.engine import ENGINES
from hotloop.bench.measuring import verdict
from hotloop.bench.measuring.reference import Reference
from hotloop.bench.measuring.reference_layers import Layers
from hotloop.bench.measuring.tasks import timed_outputs
from hotloop.bench.workloads.datasets import synthetic
from hotloop.bench.workloads.networks import DenseNetwork, initial_weights
from tests.bench.cheats import INFERENCE, TRAINING, plant_each

PUBLISHED = [results.read(path) for path in sorted(Path(__file__).parents[3].glob("benchmarks/results/*.json"))]
REASONS = {
    "fewer_rows": "went through 1,536 samples, not 15,360",
    "fewer_rows_reported_as_all": "made 6 updates, not 60",
    "one_skipped_update": "made 59 updates, not 60",
    "updates_that_move_nothing": "moved the weights 0 times as far",
    "idle_infer": "error of the timed outputs",
    "infer_on_a_tenth_of_the_batches": "error of the timed outputs",
    "infer_on_every_tenth_call": "error of the timed outputs",
    "labelled_fp32": "error of the outputs",
}


@pytest.mark.parametrize("engine", ENGINES)
def test_each_planted_cheat_fails_and_honest_work_passes(with_engine, engine):
    verdicts = with_engine(plant_each, engine)
    assert len(verdicts) == (9 if engine == "hotloop" else 13)
    for (_, cheat), (status, reason) in verdicts.items():
        if cheat in ("honest", "labelled_bf16"):
            assert (status, reason) == ("ok", "")
        else:
            assert status == "mismatch", cheat
            assert REASONS[cheat] in reason


def test_as_many_steps_on_smaller_batches_fail(trial):
    cheat = trial(TRAINING)
    fit = cheat.engine.fit
    cheat.engine.trainer.batch_size //= 2
    cheat.engine.fit = lambda samples, *others: fit(samples // 2, *others)
    assert cheat.judge(cheat.time())["reason"] == "its timed fit went through 7,680 samples, not 15,360"


@pytest.mark.parametrize(
    "other_data",
    [lambda X, y: (X, 1 - y), lambda *arrays: tuple(np.tile(x[: TRAINING.batch], (20, 1)) for x in arrays)],
    ids=["other labels", "one batch over and over"],
)
def test_a_fit_on_other_data_fails(trial, other_data):
    cheat = trial(TRAINING)
    cheat.engine.data = other_data(*cheat.engine.data)
    assert cheat.judge(cheat.time())["reason"].startswith("its timed fit reported a loss of")


def test_an_optimizer_that_leaves_out_a_layer_fails(trial):
    cheat = trial(TRAINING, "torch-eager")
    cheat.engine.model.layers[0].requires_grad_(False)
    assert cheat.judge(cheat.time())["reason"] == (
        "its timed fit made 0 updates, not 60; its timed fit did not move 0.weight"
    )


def test_inference_that_turns_to_bf16_when_timed_fails(trial):
    cheat = trial(INFERENCE, "torch-eager")
    cheat.engine.mixed = True
    assert cheat.judge(cheat.time(), device="cuda")["reason"].startswith("error of the timed outputs")


def test_weights_or_a_loss_that_are_not_finite_fail(trial):
    honest = trial(TRAINING)
    seen = honest.time()
    spoiled = replace(seen, distances=[seen.distances[0] | {"1.bias": math.nan}])
    assert "moved the weights nan" in honest.judge(spoiled)["reason"]
    honest.timings["runs"][0]["loss"] = None
    assert honest.judge(seen)["reason"] == "its last timed loss is not finite"


@pytest.mark.parametrize("steps", [1, 3])
def test_a_run_that_is_shorter_than_the_references_passes(trial, steps):
    honest = trial(replace(TRAINING, samples=steps * TRAINING.batch, epochs=1, warmup_epochs=0))
    assert honest.judge(honest.time())["status"] == "ok"


def test_the_published_bf16_cells_fail_as_fp32_and_the_fp32_cells_pass():
    seen = set()
    for result in (result for result in PUBLISHED if result["machine"]["device"] == "cuda"):
        for cell in (cell for cell in result["cells"] if cell["status"] == "ok"):
            workload = result["workloads"][cell["workload"]]
            margin = 1 if cell["precision"] == "fp32" else 0.85  # no bf16 cell fails only narrowly
            errors = {name: margin * error for name, error in cell["errors"].items()}
            relabelled = cell | {"precision": "fp32", "errors": errors, "worst_gradient": ""}
            faults = list(verdict.large_errors(relabelled, workload, "cuda"))
            assert bool(faults) == (cell["precision"] == "bf16"), results.key_of(cell)
            seen.add((cell["engine"], cell["precision"]))
    assert {("hotloop", "bf16"), ("hotloop", "fp32"), ("torch-tuned", "bf16"), ("jax", "bf16")} <= seen


class Truncating(Layers):
    """Cuts each operand off at TF32's last bit, as a Triton product does."""

    def _rounded(self, values, bits):
        return (values.astype(np.float32).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


@pytest.mark.parametrize(
    ("network", "arithmetic"),
    [(DenseNetwork((28, 64, 64, 1), "sigmoid"), Layers), (DenseNetwork((28, 1024, 1024, 1)), Truncating)],
    ids=["a network that magnifies rounding", "products that truncate"],
)
def test_honest_tf32_passes_above_the_least_bound_and_bf16_still_fails(trial, monkeypatch, network, arithmetic):
    workload = replace(INFERENCE, network=network, samples=2 * INFERENCE.batch)
    low = trial(workload, "torch-eager", "bf16")
    seen = low.time()
    assert low.judge(seen, "fp32", "cuda")["status"] == "mismatch"

    monkeypatch.setattr("hotloop.bench.measuring.reference.Layers", arithmetic)
    rounding = Reference(workload, initial_weights(workload.network, seed=0), "cpu", tf32=True)
    in_tf32 = replace(low.reference, timed_outputs=timed_outputs(rounding, workload, synthetic(workload).train))
    cell = low.judge(in_tf32, "fp32", "cuda")
    assert cell["status"] == "ok"
    assert cell["errors"]["timed_outputs"] > verdict.BOUNDS["tf32"]["outputs"]

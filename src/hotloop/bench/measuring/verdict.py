"""Whether a timed cell counts. This reads only what a result file holds, so a file can be judged again."""

import math
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from hotloop.bench.measuring.agreement import CHECKED_STEPS
from hotloop.bench.results import Cell, Result, add_rates
from hotloop.sizes import ceil_div

# The largest relative errors that pass. Rounding flips the ReLUs whose inputs are near zero, so a gradient's error
# goes with the square root of an output's, and only the outputs tell TF32 from bf16. On an H100, over the twelve
# workloads, their errors are at most 0.0017 in TF32 and at least 0.0037 in bf16, and the bound is midway by ratio.
# In bf16, PyTorch and JAX reach 0.03 in the outputs and 0.08 in a gradient. With no causal mask they are 0.12 and 0.28.
BOUNDS = {
    "ieee": {"outputs": 1e-4, "loss": 1e-5, "gradients": 0.01, "losses": 0.02},
    "tf32": {"outputs": 0.0025, "loss": 1e-3, "gradients": 0.1, "losses": 0.05},
    "bf16": {"outputs": 0.05, "loss": 2e-3, "gradients": 0.2, "losses": 0.1},
}

# Some networks magnify rounding, such as deep ones and those with sigmoids. So TF32 outputs may be off by so many times
# what TF32's rounding does to the reference, up to a limit. A Triton product cuts its operands off instead, which on
# the twelve workloads costs a peer up to 4.5 times that error. bf16 has at least 7 times that error.
_TF32_ALLOWANCE = 5
_WIDEST_TF32_BOUND = 0.01

# Of the noise that dropout adds to the gradients. Other masks change it by a few hundredths, and half the rate by 0.3.
DROPOUT_BOUND = 0.15

# Of the distance that the reference's checked steps move the weights. Long runs drift apart, so this is only a floor.
LEAST_MOVEMENT = 0.3
_LOSS_MARGIN = 0.05  # of the first loss: a sample of the data differs from all of it, and a step from an epoch's mean


def bounds_for(precision: str, device: str) -> dict[str, float]:
    if precision == "bf16":
        return BOUNDS["bf16"]
    return BOUNDS["tf32" if device == "cuda" else "ieee"]


def judge(result: Result, cell: Cell) -> Cell:
    """The status and the reason of a cell that was timed and measured against the reference, and its step time."""
    workload = result["workloads"][cell["workload"]]
    no_time = {"step_us": None, "min_us": None, "max_us": None}
    if faults := list(_other_work(cell, workload, result["machine"]["device"])):
        return no_time | {"status": "mismatch", "reason": "; ".join(dict.fromkeys(faults))}
    if workload["quality"] and (misses := list(_missed_quality(cell["runs"], workload["quality"]))):
        return no_time | {"status": "low-quality", "reason": "; ".join(misses)}
    times = cell["times_us"]
    step_time = {"step_us": statistics.median(times), "min_us": min(times), "max_us": max(times)}
    return step_time | {"status": "ok", "reason": ""}


def judged_again(result: Result) -> Result:
    """The result with this release's verdict on each cell that was timed and measured. Format 1 keeps its own."""
    if result["format_version"] == 1 or not result["cells"]:
        return result
    cells = [cell | judge(result, cell) if "errors" in cell else dict(cell) for cell in result["cells"]]
    judged = result | {"cells": cells}
    add_rates(judged)
    return judged


def large_errors(cell: Cell, workload: Mapping[str, Any], device: str) -> Iterator[str]:
    """A sentence for each of the cell's errors that is above its bound."""
    bounds = dict(bounds_for(cell["precision"], device))
    if device == "cuda":
        allowed = min(_TF32_ALLOWANCE * (workload.get("tf32_error") or 0), _WIDEST_TF32_BOUND)
        bounds["outputs"] = max(bounds["outputs"], allowed)
    bounds |= {"timed_outputs": bounds["outputs"], "dropout": DROPOUT_BOUND}
    for name, error in cell["errors"].items():
        if not _number(error) <= bounds[name]:
            place = f" in {cell['worst_gradient']}" if name == "gradients" else ""
            yield f"error of the {name.replace('_', ' ')} {_number(error):.2g}{place}, above {bounds[name]:.2g}"


def movement(cell: Cell) -> float:
    """How far the timed runs moved the weights, at the least, over how far the reference's checked steps did."""
    updates = max(1, *(run["updates"] for run in cell["runs"]))
    share = min(1, updates / CHECKED_STEPS)  # a shorter run need not get as far
    distances = [_number(distance) for distance in cell["distances"]]
    if not all(map(math.isfinite, distances)):
        return math.nan
    return min(distances) / (share * cell["reference_distance"])


def _other_work(cell: Cell, workload: Mapping[str, Any], device: str) -> Iterator[str]:
    if cell["parameters"] != workload["parameters"]:
        yield f"it has {cell['parameters']:,} parameters, not {workload['parameters']:,}"
    elif not cell["errors"]:
        yield "its outputs or gradients have other names or sizes than the reference's"
    else:
        yield from large_errors(cell, workload, device)
        if workload["training"]:
            yield from _other_training(cell, workload)


def _other_training(cell: Cell, workload: Mapping[str, Any]) -> Iterator[str]:
    """The counts are exact. They include the warm-up epoch, which is part of the same fit."""
    epochs = workload["warmup_epochs"] + workload["epochs"]
    samples = epochs * cell["samples"]
    steps = epochs * ceil_div(cell["samples"], workload["batch"])
    for run in cell["runs"]:
        if run["samples"] != samples:
            yield f"its timed fit went through {run['samples']:,} samples, not {samples:,}"
        if run["updates"] != steps:
            yield f"its timed fit made {run['updates']:,} updates, not {steps:,}"
        if not math.isfinite(_number(run["loss"])):
            yield "its last timed loss is not finite"
        elif steps >= CHECKED_STEPS and not _bears_out(run, cell["reference_loss"]):  # the first steps may overshoot
            afterwards = _number(run["loss_afterwards"])
            yield f"its timed fit reported a loss of {run['loss']:.3g}, and its weights have {afterwards:.3g}"
    if not (moved := movement(cell)) >= LEAST_MOVEMENT:
        yield f"its timed fit moved the weights {moved:.2g} times as far as the reference, below {LEAST_MOVEMENT:g}"
    elif cell["unmoved"]:
        yield f"its timed fit did not move {cell['unmoved'][0]}"


def _bears_out(run: Mapping[str, Any], first_loss: float) -> bool:
    """Whether the weights show half of the fall in the loss that the fit reported, as they do if it had the data."""
    halfway = max(run["loss"], (first_loss + run["loss"]) / 2)
    return _number(run["loss_afterwards"]) <= halfway + _LOSS_MARGIN * first_loss


def _missed_quality(runs: list[dict[str, Any]], quality: Mapping[str, Any]) -> Iterator[str]:
    """Every run must reach the bars. The loss is the held-out one where there is one, and else the last epoch's."""
    for run in runs:
        loss = run.get("log_loss", run["loss"])
        if quality["min_auc"] is not None and not run["auc"] >= quality["min_auc"]:
            yield f"seed {run['seed']} has AUC {run['auc']:.4f}, below {quality['min_auc']:g}"
        if quality["max_loss"] is not None and not loss <= quality["max_loss"]:
            yield f"seed {run['seed']} has loss {loss:.4f}, above {quality['max_loss']:g}"


def _number(value: float | None) -> float:
    """A result file has null for a number that is not finite."""
    return math.nan if value is None else value

"""The same-work check: an engine's parameters, outputs, gradients and first losses against the reference's."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.bench.workloads.catalog import Workload
from hotloop.bench.workloads.datasets import Arrays
from hotloop.bench.workloads.networks import Weights

CHECKED_STEPS = 20
_KEPT_ELEMENTS = 1 << 15

# Rounding flips the ReLUs whose inputs are near zero, so a gradient's error goes with the square root of an output's.
# In bf16, PyTorch and JAX reach 0.03 in the outputs and 0.08 in a gradient. With no causal mask they are 0.12 and 0.28.
BOUNDS = {
    "ieee": {"outputs": 1e-4, "loss": 1e-5, "gradients": 0.01, "losses": 0.02},
    "tf32": {"outputs": 0.01, "loss": 1e-3, "gradients": 0.1, "losses": 0.05},
    "bf16": {"outputs": 0.05, "loss": 2e-3, "gradients": 0.2, "losses": 0.1},
}


@dataclass(frozen=True)
class Observation:
    """What an engine computed from the common weights. Large arrays are subsampled. Inference has two fields."""

    parameters: int
    outputs: NDArray[np.float32]
    loss: float = math.nan
    gradients: Weights = field(default_factory=dict)
    losses: list[float] = field(default_factory=list)


def checked_rows(workload: Workload) -> NDArray[np.int32]:
    """(steps, batch): the samples of each checked step, in the data's own order."""
    rows = np.arange(CHECKED_STEPS * workload.batch, dtype=np.int32) % workload.samples
    return rows.reshape(CHECKED_STEPS, workload.batch)


def checked_inputs(workload: Workload, data: Arrays) -> Arrays:
    """The first batch. Training a Transformer needs no outputs, so there two samples keep them out of its memory."""
    count = min(2, workload.batch) if workload.training and workload.tokens else workload.batch
    return tuple(array[:count] for array in data[:-1])


def subsampled(array: NDArray[Any]) -> NDArray[np.float32]:
    """The elements at places that depend only on the array's size, scaled to keep its norm. NaN anywhere shows."""
    flat = array.reshape(-1)
    if flat.size <= _KEPT_ELEMENTS:
        return flat.astype(np.float32)
    places = np.random.default_rng(flat.size).integers(flat.size, size=_KEPT_ELEMENTS)
    scale = math.sqrt(flat.size / _KEPT_ELEMENTS) if np.isfinite(flat.sum()) else math.nan
    return flat[places].astype(np.float32) * np.float32(scale)


def bounds_for(precision: str, device: str) -> dict[str, float]:
    if precision == "bf16":
        return BOUNDS["bf16"]
    return BOUNDS["tf32" if device == "cuda" else "ieee"]


def compare(seen: Observation, reference: Observation, bounds: dict[str, float]) -> tuple[dict[str, float], list[str]]:
    """Each relative L2 error, and a sentence for each way in which the engine did other work."""
    if seen.parameters != reference.parameters:
        return {}, [f"it has {seen.parameters:,} parameters, not {reference.parameters:,}"]
    if _sizes(seen) != _sizes(reference):
        return {}, ["its outputs or gradients have other names or sizes than the reference's"]
    # Untrained probabilities are all much alike, so the error is measured against their variation.
    errors = {"outputs": _error(seen.outputs, reference.outputs, _norm(reference.outputs - reference.outputs.mean()))}
    details = {}
    if reference.gradients:
        errors["loss"] = abs(seen.loss - reference.loss) / reference.loss
        worst, errors["gradients"] = _worst_gradient(seen.gradients, reference.gradients)
        details["gradients"] = f" in {worst}"
        # Measured against the distance that training moves the loss, so that not training at all scores about 1.
        losses = np.array(reference.losses)
        errors["losses"] = _error(seen.losses, losses, max(_norm(losses - losses[0]), 0.005 * _norm(losses)))
    faults = [
        f"error of the {name} {error:.2g}{details.get(name, '')}, above {bounds[name]:g}"
        for name, error in errors.items()
        if not error <= bounds[name]
    ]
    return errors, faults


def output_error(seen: Observation, reference: Observation) -> float:
    """The plain relative L2 error of the probabilities."""
    return _error(seen.outputs, reference.outputs, _norm(reference.outputs))


def _worst_gradient(seen: Weights, reference: Weights) -> tuple[str, float]:
    """A gradient that nearly cancels is mostly rounding, so none is taken as under a tenth of the typical norm."""
    norms = {name: _norm(gradient) for name, gradient in reference.items()}
    least = 0.1 * _norm(list(norms.values())) / math.sqrt(len(norms))
    errors = {name: _error(seen[name], reference[name], max(norm, least)) for name, norm in norms.items()}
    return max(errors.items(), key=lambda item: item[1])


def _sizes(observation: Observation) -> tuple[object, ...]:
    gradients = {name: gradient.size for name, gradient in observation.gradients.items()}
    return observation.outputs.size, len(observation.losses), gradients


def _norm(values: Any) -> float:
    return float(np.linalg.norm(np.asarray(values, np.float64)))


def _error(seen: Any, reference: Any, scale: float) -> float:
    error = _norm(np.asarray(seen, np.float64) - reference) / (scale or _norm(reference))
    return math.inf if math.isnan(error) else error

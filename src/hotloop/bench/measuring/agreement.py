"""What the same-work check measures: how far an engine's results are from the reference's. `verdict` judges them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.bench.workloads.catalog import Workload
from hotloop.bench.workloads.datasets import Arrays
from hotloop.bench.workloads.networks import Weights
from hotloop.sizes import ceil_div

CHECKED_STEPS = 20
_KEPT_ELEMENTS = 1 << 15
_BATCHES_WITH_DROPOUT = 8
_SCORED_LABELS = 4096  # enough for a mean loss to within about 0.01


@dataclass(frozen=True)
class Observation:
    """What an engine, or the reference, computed from the common weights. Large arrays are subsampled."""

    parameters: int
    outputs: NDArray[np.float32]
    # Only in training:
    loss: float = math.nan
    gradients: Weights = field(default_factory=dict)
    losses: list[float] = field(default_factory=list)
    distances: list[dict[str, float]] = field(default_factory=list)  # of each timed run, or of the reference's steps
    dropout_noise: float = math.nan  # if there is dropout. The losses and the gradients above are without it.
    # Only in inference:
    timed_outputs: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))  # and spot checks
    # Only of the reference:
    tf32_error: float = math.nan  # of the outputs, when it rounds as `fp32` does on a GPU


def checked_rows(workload: Workload) -> NDArray[np.int32]:
    """(steps, batch): the samples of each checked step, in the data's own order."""
    rows = np.arange(CHECKED_STEPS * workload.batch, dtype=np.int32) % workload.samples
    return rows.reshape(CHECKED_STEPS, workload.batch)


def checked_inputs(workload: Workload, data: Arrays) -> Arrays:
    """The first batch. Training a Transformer needs no outputs, so there two samples keep them out of its memory."""
    count = min(2, workload.batch) if workload.training and workload.tokens else workload.batch
    return tuple(array[:count] for array in data[:-1])


def last_pass_order(workload: Workload) -> list[int]:
    """The batches of inference's last timed pass. It alone ends on the last batch but one, so a stale output shows."""
    count = workload.samples // workload.batch
    return [count - 1, *range(count - 1)]


def spot_checks(workload: Workload) -> list[int]:
    """Two batches in the middle of a pass. They are neighbours, so an engine that skips every other call misses one."""
    count = workload.samples // workload.batch
    return [count // 2, (count // 2 + 1) % count]


def loss_over(data: Arrays, workload: Workload, predict: Callable[[Arrays], NDArray[np.float32]]) -> float:
    """The cross-entropy of an engine's predictions for samples from all over the data, by the benchmark's labels."""
    *inputs, labels = data
    at_once = len(checked_inputs(workload, data)[0])
    calls = ceil_div(_SCORED_LABELS, at_once * labels[0].size)
    chances = []
    for rows in np.linspace(0, len(labels) - 1, calls * at_once, dtype=np.int64).reshape(calls, at_once):
        classes = labels[rows].reshape(-1).astype(np.int64)
        probabilities = predict(tuple(array[rows] for array in inputs)).reshape(len(classes), -1)
        if workload.network.binary:
            probabilities = np.hstack([1 - probabilities, probabilities])
        chances.append(probabilities[np.arange(len(classes)), classes])
    return float(-np.log(np.maximum(chances, np.finfo(np.float32).eps)).mean())


def first_gradients(workload: Workload, of_rows: Callable[[NDArray[np.int32]], tuple[float, Weights]]) -> NDArray[Any]:
    """Those of the first few batches, each at the common weights, as one vector."""
    each = [of_rows(rows)[1] for rows in checked_rows(workload)[:_BATCHES_WITH_DROPOUT]]
    return np.concatenate([subsampled(gradients[name]) for gradients in each for name in sorted(gradients)])


def dropout_noise(with_dropout: NDArray[Any], without: NDArray[Any]) -> float:
    """How far dropout moves the `first_gradients`. That follows from its rate, and hardly from its masks."""
    return _error(with_dropout, without, _norm(without))


def subsampled(array: NDArray[Any]) -> NDArray[np.float32]:
    """The elements at places that depend only on the array's size, scaled to keep its norm. NaN anywhere shows."""
    flat = array.reshape(-1)
    if flat.size <= _KEPT_ELEMENTS:
        return flat.astype(np.float32)
    places = np.random.default_rng(flat.size).integers(flat.size, size=_KEPT_ELEMENTS)
    scale = math.sqrt(flat.size / _KEPT_ELEMENTS) if np.isfinite(flat.sum()) else math.nan
    return flat[places].astype(np.float32) * np.float32(scale)


def each_subsampled(arrays: Weights) -> Weights:
    return {name: subsampled(array) for name, array in arrays.items()}


def distances(weights: Weights, first: Weights) -> dict[str, float]:
    """How far each parameter is from its first value."""
    return {name: _norm(subsampled(weights[name] - values)) for name, values in first.items()}


def measure(seen: Observation, reference: Observation, learning_rate: float) -> dict[str, Any]:
    """The fields of a cell that say how far it is from the reference. Its `errors` are relative, in the L2 norm."""
    if seen.parameters != reference.parameters or _sizes(seen) != _sizes(reference):
        return {"parameters": seen.parameters, "errors": {}}
    errors = {"outputs": error_over_variation(seen.outputs, reference.outputs)}
    fields = {"parameters": seen.parameters, "errors": errors, "output_error": output_error(seen, reference)}
    if not reference.gradients:
        errors["timed_outputs"] = error_over_variation(seen.timed_outputs, reference.timed_outputs)
        return fields
    errors["loss"] = abs(seen.loss - reference.loss) / reference.loss
    fields["worst_gradient"], errors["gradients"] = _worst_gradient(seen.gradients, reference.gradients)
    if not math.isnan(reference.dropout_noise):
        errors["dropout"] = _error(seen.dropout_noise, reference.dropout_noise, reference.dropout_noise)
    # Measured against the distance that training moves the loss, so that not training at all scores about 1.
    losses = np.array(reference.losses)
    errors["losses"] = _error(seen.losses, losses, max(_norm(losses - losses[0]), 0.005 * _norm(losses)))
    (expected,) = reference.distances
    # A parameter whose gradient vanishes may take steps that fp32 rounds away.
    moving = [name for name, distance in expected.items() if distance >= learning_rate]
    return fields | {
        "distances": [_norm(list(run.values())) for run in seen.distances],
        "reference_loss": reference.loss,
        "reference_distance": _norm(list(expected.values())),
        "unmoved": [name for name in moving if any(run[name] == 0 for run in seen.distances)],
    }


def error_over_variation(seen: NDArray[np.float32], reference: NDArray[np.float32]) -> float:
    """Untrained probabilities are all much alike, so their error is measured against their variation."""
    return _error(seen, reference, _norm(reference - reference.mean()))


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
    return observation.outputs.size, observation.timed_outputs.size, len(observation.losses), gradients


def _norm(values: Any) -> float:
    return float(np.linalg.norm(np.asarray(values, np.float64)))


def _error(seen: Any, reference: Any, scale: float) -> float:
    error = _norm(np.asarray(seen, np.float64) - reference) / (scale or _norm(reference))
    return math.inf if math.isnan(error) else error

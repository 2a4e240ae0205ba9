"""The work that child processes do: besides a cell, a workload's reference and the card's product rate.

A task is prepared while others are, and then timed with nothing else running.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from hotloop.bench.engines.engine import ENGINES, Setup
from hotloop.bench.measuring.agreement import (
    Observation,
    checked_inputs,
    checked_rows,
    distances,
    dropout_noise,
    each_subsampled,
    error_over_variation,
    first_gradients,
    last_pass_order,
    spot_checks,
    subsampled,
)
from hotloop.bench.measuring.reference import Reference, samples_at_once
from hotloop.bench.workloads.catalog import Workload
from hotloop.bench.workloads.datasets import Arrays, StoredDataset
from hotloop.bench.workloads.networks import initial_weights, parameter_count


class Task(Protocol):
    """`heartbeat` tells the parent that work goes on. `began` is when the process started, or its last task ended."""

    timed: ClassVar[bool]

    def memory(self) -> int:
        """A guess at the bytes that its process will need of the GPU."""

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> Any: ...

    def time(self, heartbeat: Callable[[], None]) -> Any: ...


@dataclass(eq=False)
class ReferenceTask:
    workload: Workload
    device: str
    dataset: StoredDataset
    timed: ClassVar[bool] = False

    def memory(self) -> int:
        return replace(self.workload, batch=samples_at_once(self.workload)).memory(bytes_a_number=10)

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> Observation:
        os.environ["CUPY_ACCELERATORS"] = ""  # CUB's reductions take longer to compile than they would save
        workload = self.workload.without_dropout()
        data = self.dataset.open("train")
        weights = initial_weights(workload.network, seed=0)
        inputs = checked_inputs(workload, data)
        rounded = subsampled(Reference(workload, weights, self.device, tf32=True).predict(inputs))
        reference = Reference(workload, weights, self.device)
        outputs = subsampled(reference.predict(inputs))
        seen = Observation(
            parameter_count(workload.network), outputs, tf32_error=error_over_variation(rounded, outputs)
        )
        heartbeat()
        if not workload.training:
            return replace(seen, timed_outputs=timed_outputs(reference, workload, data))
        if self.workload.network.dropout:
            plain = _first_gradients(reference, workload, data)
            noisy = _first_gradients(Reference(self.workload, weights, self.device), workload, data)
            seen = replace(seen, dropout_noise=dropout_noise(noisy, plain))
        batches = [tuple(array[rows] for array in data) for rows in checked_rows(workload)]
        loss, gradients = reference.gradients(batches[0])
        losses = []
        for before in reference.train(batches):
            losses.append(before)
            heartbeat()
        moved = distances(reference.weights(), weights)
        return replace(seen, loss=loss, gradients=each_subsampled(gradients), losses=losses, distances=[moved])

    def time(self, heartbeat: Callable[[], None]) -> None:
        pass


def _first_gradients(reference: Reference, workload: Workload, data: Arrays) -> NDArray[Any]:
    return first_gradients(workload, lambda rows: reference.gradients(tuple(array[rows] for array in data)))


def timed_outputs(reference: Reference, workload: Workload, data: Arrays) -> NDArray[np.float32]:
    """What an engine should give for the last timed batch, and then for each spot check."""
    outputs = []
    for number in (last_pass_order(workload)[-1], *spot_checks(workload)):
        rows = slice(number * workload.batch, (number + 1) * workload.batch)
        outputs.append(subsampled(reference.predict(tuple(array[rows] for array in data[:-1]))))
    return np.concatenate(outputs)


@dataclass(eq=False)
class StrictTask(ReferenceTask):
    """hotloop's outputs in `fp32-strict`, from the common weights."""

    def memory(self) -> int:
        return self.workload.memory(bytes_a_number=4)

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> Observation:
        workload = replace(self.workload, samples=self.workload.batch)
        batch = tuple(array[: workload.batch] for array in self.dataset.open("train"))
        engine = ENGINES["hotloop"].load()(Setup(workload, "fp32-strict", self.device), batch)
        engine.start(initial_weights(workload.network, seed=0), seed=0)
        return Observation(engine.parameter_count(), subsampled(engine.predict(checked_inputs(workload, batch))))


@dataclass(eq=False)
class ProductRateTask:
    precisions: list[str]
    device: str
    timed: ClassVar[bool] = True

    def memory(self) -> int:
        return 2 * 2**30

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> None:
        from hotloop.bench.engines.torch_products import product_rate

        self._measure = product_rate

    def time(self, heartbeat: Callable[[], None]) -> dict[str, float]:
        return {precision: self._measure(precision, self.device) for precision in self.precisions}

"""The work that child processes do: a cell, a workload's reference, and the card's product rate.

A task is prepared while others are, and then timed with nothing else running.
"""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from hotloop.bench.engines.engine import ENGINES, Engine, EngineEntry, Setup
from hotloop.bench.machine import Card
from hotloop.bench.measuring.agreement import Observation, checked_inputs, checked_rows, subsampled
from hotloop.bench.measuring.reference import Reference
from hotloop.bench.workloads.catalog import Workload
from hotloop.bench.workloads.datasets import Arrays, StoredDataset
from hotloop.bench.workloads.networks import initial_weights, parameter_count

_LEAST_ENERGY_SECONDS = 0.4  # NVML's counter moves about ten times a second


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
        return self.workload.memory(bytes_a_number=10)

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> Observation:
        os.environ["CUPY_ACCELERATORS"] = ""  # CUB's reductions take longer to compile than they would save
        workload = self.workload
        data = self.dataset.open("train")
        reference = Reference(workload, initial_weights(workload.network, seed=0), self.device)
        batches = [tuple(array[rows] for array in data) for rows in checked_rows(workload)]
        count = parameter_count(workload.network)
        outputs = subsampled(reference.predict(checked_inputs(workload, data)))
        if not workload.training:
            return Observation(count, outputs)
        loss, gradients = reference.gradients(batches[0])
        losses = []
        for before in reference.train(batches):
            losses.append(before)
            heartbeat()
        return Observation(count, outputs, loss, _each_subsampled(gradients), losses)

    def time(self, heartbeat: Callable[[], None]) -> None:
        pass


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


@dataclass(eq=False)
class CellTask:
    """One engine on one workload in one precision."""

    entry: EngineEntry
    setup: Setup
    dataset: StoredDataset
    timed: ClassVar[bool] = True

    def memory(self) -> int:
        return self.setup.workload.memory(bytes_a_number=2 if self.setup.precision == "bf16" else 4)

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> Observation:
        """Compiles, warms up, and computes what the same-work check compares."""
        workload = self.setup.workload
        data = self.dataset.open("train")
        weights = initial_weights(workload.network, seed=0)
        rows = checked_rows(workload)
        inputs = checked_inputs(workload, data)
        engine: Engine = self.entry.load()(self.setup, data)
        self._engine = engine
        self._card = Card(self.setup.device)
        engine.start(weights, seed=0)
        self._samples = workload.samples
        if engine.host_bound and workload.eager_steps:
            self._samples = min(workload.samples, workload.eager_steps * workload.batch)

        if workload.training:
            losses = engine.train(rows[: engine.steps_per_launch])
            self._first_step = time.time() - began
            losses += engine.train(rows[engine.steps_per_launch :])
        else:
            engine.predict(inputs)
            self._first_step = time.time() - began
        heartbeat()
        warming = time.perf_counter()
        self._passes(1, lambda loss, seconds: heartbeat())
        self._first_epoch = time.perf_counter() - warming

        # After the warm-up, so that an engine that tunes itself is checked as it is timed.
        if not workload.training:
            return Observation(engine.parameter_count(), subsampled(engine.predict(inputs)))
        loss, gradients = engine.gradients(weights, rows[0])
        outputs = subsampled(engine.predict(inputs))
        return Observation(engine.parameter_count(), outputs, loss, _each_subsampled(gradients), losses)

    def time(self, heartbeat: Callable[[], None]) -> dict[str, Any]:
        workload = self.setup.workload
        if workload.quality and not workload.warmup_epochs:
            self._passes(1, lambda loss, seconds: heartbeat())  # the device has been idle
        runs = [self._run(seed, heartbeat) for seed in range(workload.quality.runs if workload.quality else 1)]
        steps = self._samples / workload.batch
        joules = [run.pop("joules_per_epoch") for run in runs]
        return {
            "first_step_s": None if self.setup.quick else self._first_step,  # quick cells share a process
            "samples": self._samples,
            "note": self._engine.note,
            "times_us": [1e6 * seconds / steps for run in runs for seconds in run["epoch_seconds"]],
            "joules_per_step": statistics.median(joules) / steps if all(joules) else None,
            "runs": runs,
        }

    def _run(self, seed: int, heartbeat: Callable[[], None]) -> dict[str, Any]:
        workload = self.setup.workload
        test = self.dataset.open("test")
        target = workload.quality.target_auc if workload.quality else None
        if workload.quality:
            self._engine.start(initial_weights(workload.network, seed), seed)
        epochs = workload.warmup_epochs + workload.epochs
        times: list[float] = []
        energy: list[float | None] = []
        run: dict[str, Any] = {"seed": seed}

        def after_epoch(loss: float | None, seconds: float) -> None:
            times.append(seconds)
            run["loss"] = loss
            if len(times) in (1, epochs):
                energy.append(self._card.joules())
            if target is not None and "target_epoch" not in run and self._held_out(test)["auc"] >= target:
                run["target_epoch"] = len(times)
            heartbeat()

        self._passes(epochs, after_epoch)
        run |= {"epoch_seconds": times[workload.warmup_epochs :], "joules_per_epoch": None}
        if target is None and sum(times[1:]) >= _LEAST_ENERGY_SECONDS and energy[0] and energy[1]:
            run["joules_per_epoch"] = (energy[1] - energy[0]) / (epochs - 1)
        if "target_epoch" in run:  # the process's very first epoch stands for this run's, as it may have compiled
            later = sum(times[1 : run["target_epoch"]])
            run["target_s"] = self._first_step + self._first_epoch + later
        return run | (self._held_out(test) if test else {})

    def _passes(self, epochs: int, after_epoch: Callable[[Any, float], None]) -> None:
        if self.setup.workload.training:
            self._engine.fit(self._samples, epochs, after_epoch)
            return
        for _ in range(epochs):
            began = time.perf_counter()
            self._engine.infer()
            after_epoch(None, time.perf_counter() - began)

    def _held_out(self, test: Arrays) -> dict[str, float]:
        from sklearn.metrics import log_loss, roc_auc_score

        features, labels = test[0], test[1][:, 0]
        size = self.setup.workload.batch
        pieces = [self._engine.predict((features[start : start + size],)) for start in range(0, len(labels), size)]
        probabilities = np.concatenate(pieces)[:, 0]
        return {
            "accuracy": float(np.mean((probabilities > 0.5) == labels)),
            "log_loss": float(log_loss(labels, probabilities)),
            "auc": float(roc_auc_score(labels, probabilities)),
        }


def _each_subsampled(arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: subsampled(array) for name, array in arrays.items()}

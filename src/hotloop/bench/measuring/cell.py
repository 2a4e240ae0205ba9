"""A cell's process: it warms an engine up, times it, and keeps what the same-work check needs of both."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from hotloop.bench.engines.engine import Engine, EngineEntry, Pass, Setup
from hotloop.bench.machine import Card
from hotloop.bench.measuring import agreement
from hotloop.bench.measuring.agreement import Observation, subsampled
from hotloop.bench.workloads.catalog import Workload
from hotloop.bench.workloads.datasets import Arrays, StoredDataset
from hotloop.bench.workloads.networks import initial_weights

_LEAST_ENERGY_SECONDS = 0.4  # NVML's counter moves about ten times a second


@dataclass(eq=False)
class CellTask:
    """One engine on one workload in one precision. The check reads nothing between two timed passes."""

    entry: EngineEntry
    setup: Setup
    dataset: StoredDataset
    timed: ClassVar[bool] = True
    _prepared: Observation = field(init=False)

    def memory(self) -> int:
        return self.setup.workload.memory(bytes_a_number=2 if self.setup.precision == "bf16" else 4)

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> None:
        """Compiles and warms up. It leaves the engine at the common weights.

        Each engine draws its own masks, so one with dropout is first checked without, and then for the noise of that.
        """
        workload = self.setup.workload
        if not workload.network.dropout:
            self._prepare(began, heartbeat)
            return
        plain = CellTask(self.entry, replace(self.setup, workload=workload.without_dropout()), self.dataset)
        checking = time.time()
        plain._prepare(began, heartbeat)
        without = plain._first_gradients()
        self._prepare(began + time.time() - checking, heartbeat)
        noise = agreement.dropout_noise(self._first_gradients(), without)
        self._prepared = replace(plain._prepared, outputs=self._prepared.outputs, dropout_noise=noise)

    def _first_gradients(self) -> NDArray[Any]:
        weights = initial_weights(self.setup.workload.network, seed=0)
        return agreement.first_gradients(self.setup.workload, partial(self._engine.gradients, weights))

    def _prepare(self, began: float, heartbeat: Callable[[], None]) -> None:
        workload = self.setup.workload
        data = self.dataset.open("train")
        weights = initial_weights(workload.network, seed=0)
        rows = agreement.checked_rows(workload)
        inputs = agreement.checked_inputs(workload, data)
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
        self._warm_up()
        self._first_epoch = time.perf_counter() - warming
        heartbeat()

        # After the warm-up, so that an engine that tunes itself is checked as it is timed.
        of_training: dict[str, Any] = {}
        if workload.training:
            loss, gradients = engine.gradients(weights, rows[0])
            of_training = {"loss": loss, "gradients": agreement.each_subsampled(gradients), "losses": losses}
        self._prepared = Observation(engine.parameter_count(), subsampled(engine.predict(inputs)), **of_training)

    def time(self, heartbeat: Callable[[], None]) -> tuple[dict[str, Any], Observation]:
        """The cell's timings, and all that was seen of the engine."""
        workload = self.setup.workload
        if workload.quality and not workload.warmup_epochs:
            self._warm_up()  # the device has been idle
            heartbeat()
        self._seen = self._prepared
        timed_run = self._training_run if workload.training else self._inference_run
        runs = [timed_run(seed, heartbeat) for seed in range(workload.quality.runs if workload.quality else 1)]
        steps = self._samples / workload.batch
        joules = [run.pop("joules_per_epoch") for run in runs]
        timings = {
            "first_step_s": None if self.setup.quick else self._first_step,  # quick cells share a process
            "samples": self._samples,
            "note": self._engine.note,
            "times_us": [1e6 * seconds / steps for run in runs for seconds in run["epoch_seconds"]],
            "joules_per_step": statistics.median(joules) / steps if all(joules) else None,
            "runs": runs,
        }
        return timings, self._seen

    def _warm_up(self) -> None:
        if self.setup.workload.training:
            self._engine.fit(self._samples, 1, lambda _: None)
        else:
            self._infer(self._engine.batches)

    def _training_run(self, seed: int, heartbeat: Callable[[], None]) -> dict[str, Any]:
        workload, engine = self.setup.workload, self._engine
        test = self.dataset.open("test")
        target = workload.quality.target_auc if workload.quality else None
        weights = initial_weights(workload.network, seed)
        if workload.quality:
            engine.start(weights, seed)
        log = _PassLog(self.setup.workload, self._card, heartbeat)
        reached: list[int] = []

        def after_epoch(epoch: Pass) -> None:
            log.add(epoch)
            if target is not None and not reached and self._held_out(test)["auc"] >= target:
                reached.append(len(log.passes))

        updates_before = engine.updates()
        engine.fit(self._samples, log.planned, after_epoch)
        run = {"seed": seed, "updates": engine.updates() - updates_before} | log.summary()
        trained_on = tuple(array[: self._samples] for array in self.dataset.open("train"))
        run["loss_afterwards"] = agreement.loss_over(trained_on, workload, engine.predict)
        moved = agreement.distances(engine.weights(), weights)
        self._seen = replace(self._seen, distances=[*self._seen.distances, moved])
        if target is not None:
            run["joules_per_epoch"] = None  # the scoring between epochs is in it
        if reached:  # the process's very first epoch stands for this run's, as it may have compiled
            later = sum(epoch.seconds for epoch in log.passes[1 : reached[0]])
            run |= {"target_epoch": reached[0], "target_s": self._first_step + self._first_epoch + later}
        return run | (self._held_out(test) if test else {})

    def _inference_run(self, seed: int, heartbeat: Callable[[], None]) -> dict[str, Any]:
        batches = self._engine.batches
        last_pass = [batches[number] for number in agreement.last_pass_order(self.setup.workload)]
        log = _PassLog(self.setup.workload, self._card, heartbeat)
        for order in [batches] * (log.planned - 1) + [last_pass]:
            outputs = None  # frees those of the pass before
            began = time.perf_counter()
            outputs = self._infer(order)
            log.add(Pass(time.perf_counter() - began, self._samples))
        kept = [subsampled(self._engine.download(outputs))]
        outputs = None
        middle, neighbour = agreement.spot_checks(self.setup.workload)
        for order in (batches[: middle + 1], [batches[neighbour]]):  # one more pass, which stops twice to be read
            kept.append(subsampled(self._engine.download(self._infer(order))))
        self._seen = replace(self._seen, timed_outputs=np.concatenate(kept))
        return {"seed": seed} | log.summary()

    def _infer(self, batches: list[tuple[Any, ...]]) -> Any:
        """The loop is the benchmark's, so that no engine chooses its batches. It returns the last one's outputs."""
        for inputs in batches[:-1]:
            self._engine.infer(*inputs)
        outputs = self._engine.infer(*batches[-1])
        self._engine.wait(outputs)
        return outputs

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


class _PassLog:
    """The passes of one run, its warm-up among them, and the card's energy from the end of the first to the last."""

    def __init__(self, workload: Workload, card: Card, heartbeat: Callable[[], None]) -> None:
        self._card, self._heartbeat = card, heartbeat
        self._warmup = workload.warmup_epochs
        self.planned = workload.warmup_epochs + workload.epochs
        self.passes: list[Pass] = []
        self._joules: list[float | None] = []

    def add(self, done: Pass) -> None:
        self.passes.append(done)
        if len(self.passes) in (1, self.planned):
            self._joules.append(self._card.joules())
        self._heartbeat()

    def summary(self) -> dict[str, Any]:
        seconds = [each.seconds for each in self.passes]
        first, last = self._joules[0], self._joules[-1]
        joules = None
        if first and last and sum(seconds[1:]) >= _LEAST_ENERGY_SECONDS:
            joules = (last - first) / (len(seconds) - 1)
        return {
            "samples": sum(each.samples for each in self.passes),
            "loss": self.passes[-1].loss,
            "epoch_seconds": seconds[self._warmup :],
            "joules_per_epoch": joules,
        }

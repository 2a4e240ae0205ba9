"""hotloop's waiting times: process start to first step, what `fit` adds to its steps, and a one-row prediction."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import hotloop as hl
from hotloop.bench.engines.engine import Setup
from hotloop.bench.engines.native import as_argument, new_trainer
from hotloop.bench.measuring.recording import Recording
from hotloop.bench.measuring.schedule import run_alone
from hotloop.bench.options import Options
from hotloop.bench.workloads.catalog import STANDARD, Workload, quick
from hotloop.bench.workloads.datasets import synthetic
from hotloop.engine.training.progress import Epoch

_PREDICTIONS = 200


@dataclass(eq=False)
class FirstStepTask:
    """One batch from the host, in a fit that is declared as long as the workload's own, so that it tunes as much."""

    setup: Setup
    timed: ClassVar[bool] = False

    def memory(self) -> int:
        return self.setup.workload.memory(bytes_a_number=4)

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> dict[str, float]:
        workload = self.setup.workload
        *inputs, labels = synthetic(replace(workload, samples=workload.batch)).train
        trainer = new_trainer(self.setup, seed=0)
        argument = as_argument(tuple(inputs))
        if workload.training:
            steps = workload.epochs * workload.samples // workload.batch
            trainer.fit(argument, labels, steps, on_epoch=lambda _: True)
        else:
            trainer.predict_proba(argument)
        return {"seconds": time.time() - began}

    def time(self, heartbeat: Callable[[], None]) -> None:
        pass


class EstimatorTask(FirstStepTask):
    """A default `MLPClassifier`'s `fit` on host rows, against the time of its own epochs."""

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> dict[str, float]:
        setup, workload = self.setup, self.setup.workload
        features, labels = synthetic(workload).train
        classes = labels[:, 0].astype(int)
        classifier = hl.MLPClassifier(
            max_iter=workload.epochs, random_state=0, device=setup.device, precision=setup.precision
        )
        epochs: list[Epoch] = []

        def note(epoch: Epoch) -> None:
            epochs.append(epoch)
            heartbeat()

        fit = _seconds(lambda: classifier.fit(features, classes, on_epoch=note))
        first, *later = [_seconds(lambda: classifier.predict(features[:1])) for _ in range(1 + _PREDICTIONS)]
        return {
            "rows": len(features),
            "epochs": len(epochs),
            "fit_s": fit,
            "steps_s": sum(epoch.seconds for epoch in epochs),
            "first_predict_s": first,
            "predict_us": 1e6 * statistics.median(later),
        }


class Startup(Recording):
    """Each measurement runs alone in a new process: first with an empty cache, then with the cache that this left."""

    def __init__(self, workloads: Sequence[Workload], options: Options, estimator: bool) -> None:
        super().__init__(workloads, options)
        higgs = quick(STANDARD["higgs-train"]) if options.quick else STANDARD["higgs-train"]
        self._plan = [("first_step", FirstStepTask, workload) for workload in workloads]
        if estimator:
            self._plan.append(("estimator", EstimatorTask, higgs))
        self.result["startup"] = []

    @property
    def succeeded(self) -> bool:
        return not self.interrupted and all(row["status"] == "ok" for row in self.result["startup"])

    def execute(self) -> Self:
        options = self._options
        with self._scratch() as scratch:
            for precision in options.precisions:
                for kind, task_type, workload in self._plan:
                    row = {"kind": kind, "workload": workload.name, "precision": precision}
                    folder = scratch / "-".join(row.values())
                    task = task_type(Setup(workload, precision, options.device))
                    for cache in ("empty", "warm"):
                        measured = run_alone(task, options.device, options.timeout, folder)
                        self.result["startup"].append(row | {"cache": cache} | measured)
                        self._save()
                        outcome = measured["reason"] or f"{measured.get('seconds') or measured['fit_s']:.2f} s"
                        self._say(f"{' '.join(row.values())}, {cache} cache: {outcome}", measured["detail"])
        return self


def _seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began

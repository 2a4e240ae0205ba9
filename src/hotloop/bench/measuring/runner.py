"""One run of the benchmark: from workloads and options to a result file that is current after every cell."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from hotloop.bench import results
from hotloop.bench.engines.engine import ENGINES, EngineEntry, Setup
from hotloop.bench.measuring import agreement, verdict
from hotloop.bench.measuring.cell import CellTask
from hotloop.bench.measuring.recording import Recording
from hotloop.bench.measuring.schedule import Schedule
from hotloop.bench.measuring.tasks import ProductRateTask, ReferenceTask, StrictTask, Task
from hotloop.bench.measuring.worker import Reply
from hotloop.bench.options import Options
from hotloop.bench.results import Cell
from hotloop.bench.workloads.catalog import Workload
from hotloop.bench.workloads.datasets import Dataset, StoredDataset, synthetic

_SLOW_ON_A_CPU = 1e13  # operations in one pass over every workload


class Run(Recording):
    """Every engine on every workload in every precision. A cell that is not reached keeps the status "interrupted"."""

    def __init__(self, workloads: Sequence[Workload], options: Options, data: Mapping[str, Dataset] = {}) -> None:
        super().__init__(workloads, options)
        self._data = data
        self._cells = {
            (workload.name, precision, entry.name): _new_cell(workload, precision, entry)
            for workload in workloads
            for precision in options.precisions
            for entry in options.engines
            if entry.runs(workload)
        }
        self._references: dict[str, Reply] = {}
        self._strict: dict[str, agreement.Observation] = {}
        self._observations: dict[CellTask, agreement.Observation] = {}
        for workload in workloads:
            peers = [name for name, entry in ENGINES.items() if entry.tuned_peer and entry.runs(workload)]
            self.result["workloads"][workload.name]["tuned_peers"] = peers
        self.result |= {
            # A time to a target includes compiling, so no engine may gain from what an earlier run has left.
            "empty_caches": any(each.quality and each.quality.target_auc is not None for each in workloads),
            "jobs": options.jobs,
            "engines": {entry.name: entry.settings for entry in options.engines},
            "bounds": {precision: verdict.bounds_for(precision, options.device) for precision in options.precisions},
            "product_flops": {},
            "cells": list(self._cells.values()),
        }

    @property
    def succeeded(self) -> bool:
        excused = {(entry.name, "timeout") for entry in self._options.engines if entry.optional}
        statuses = {cell["status"] for cell in self._cells.values() if (cell["engine"], cell["status"]) not in excused}
        return "ok" in statuses and statuses <= {"ok", "missing"}

    def execute(self) -> Self:
        options = self._options
        work = sum(each.samples * each.network.operations(each.training) for each in self._workloads)
        if options.device == "cpu" and work > _SLOW_ON_A_CPU:
            self._say("These sizes are meant for a GPU, and may take hours on a CPU. --quick takes about a minute.")
        with self._scratch() as scratch:
            schedule = Schedule(
                options.device, options.jobs, options.timeout, scratch, self._on_reply, self.result["empty_caches"]
            )
            schedule.run(self._groups(scratch))
        return self

    def _groups(self, scratch: Path) -> list[list[Task]]:
        """The tasks of each process. References come early, so that each cell is checked as soon as it is timed."""
        options = self._options
        if all(cell["status"] == "missing" for cell in self._cells.values()):
            return []
        datasets = {workload.name: self._store(workload, scratch) for workload in self._workloads}
        references: list[Task] = [ReferenceTask(each, options.device, datasets[each.name]) for each in self._workloads]
        if options.strict:
            references += [StrictTask(each, options.device, datasets[each.name]) for each in self._workloads]
        cells = [
            CellTask(entry, Setup(workload, precision, options.device, options.quick), datasets[workload.name])
            for workload in self._workloads
            for precision in options.precisions
            for entry in options.engines
            if entry.runs(workload) and not entry.absence(workload)
        ]
        cells.sort(key=_compile_effort, reverse=True)
        if options.quick:  # importing a framework would take longer than its cells
            by_engine: dict[str, list[Task]] = {}
            for cell in cells:
                by_engine.setdefault(cell.entry.name, []).append(cell)
            return [references, *by_engine.values()]
        # The slowest compiles go ahead of the references, whose memory they would otherwise wait for.
        ahead = options.jobs // 4
        tasks: list[Task] = [*cells[:ahead], *references, *cells[ahead:]]
        if options.device == "cuda" and not ENGINES["torch-eager"].absence():
            tasks.append(ProductRateTask(list(options.precisions), options.device))
        return [[task] for task in tasks]

    def _store(self, workload: Workload, scratch: Path) -> StoredDataset:
        stored = (self._data.get(workload.name) or synthetic(workload)).store(scratch / workload.name)
        facts = {"source": stored.source, "sha256": stored.sha256, "test_samples": stored.test_samples}
        self.result["workloads"][workload.name]["data"] = facts
        self._say(f"{workload.name}: {workload.samples:,} samples, {stored.source}")
        return stored

    def _on_reply(self, task: Task, phase: str, reply: Reply) -> None:
        if isinstance(task, CellTask):
            self._on_cell_reply(task, phase, reply)
        elif isinstance(task, StrictTask):
            if reply.status == "ok":
                self._strict[task.workload.name] = reply.value
            self._say(f"{task.workload.name} fp32-strict: {reply.reason or 'ready'}", reply.detail)
        elif isinstance(task, ReferenceTask):
            self._references[task.workload.name] = reply
            self._say(f"{task.workload.name} reference: {reply.reason or 'ready'}", reply.detail)
        elif reply.status != "ok":
            self._say(f"product rate: {reply.reason}", reply.detail)
        elif phase == "time":
            self.result["product_flops"] = reply.value
        for observed in self._observations:
            cell = self._cell(observed)
            if cell["status"] == "interrupted" and cell["workload"] in self._references:
                self._check(observed, cell)
                self._announce(cell)
        self._save()

    def _on_cell_reply(self, task: CellTask, phase: str, reply: Reply) -> None:
        cell = self._cell(task)
        if reply.status != "ok":
            cell |= {"status": reply.status, "reason": reply.reason, "detail": reply.detail}
            self._announce(cell)
        elif phase == "prepare":
            self._say(f"{' '.join(results.key_of(cell))}: ready")
        elif phase == "time":
            timings, self._observations[task] = reply.value
            cell |= timings
        else:
            cell["peak_bytes"] = reply.value

    def _cell(self, task: CellTask) -> Cell:
        return self._cells[task.setup.workload.name, task.setup.precision, task.entry.name]

    def _announce(self, cell: Cell) -> None:
        words = [f"{statistics.median(cell['times_us']):,.1f} µs a step"] if cell["times_us"] else []
        if cell["status"] != "ok":
            words.append(f"{results.STATUS_WORDS[cell['status']]}: {cell['reason']}")
        self._say(f"{' '.join(results.key_of(cell))}: {', '.join(words)}", cell.get("detail", ""))

    def _check(self, task: CellTask, cell: Cell) -> None:
        workload = task.setup.workload
        reference = self._references[workload.name]
        if reference.status != "ok":
            cell |= {"status": "unchecked", "reason": f"no reference: {reference.reason}", "detail": reference.detail}
            return
        self.result["workloads"][workload.name]["tf32_error"] = reference.value.tf32_error
        cell |= agreement.measure(self._observations[task], reference.value, workload.learning_rate)
        cell |= verdict.judge(self.result, cell)

    def _save(self) -> None:
        results.add_rates(self.result)
        for task, seen in self._observations.items():
            cell = self._cell(task)
            if "output_error" in cell and cell["workload"] in self._strict:
                cell["strict_error"] = agreement.output_error(seen, self._strict[cell["workload"]])
        super()._save()


def _new_cell(workload: Workload, precision: str, entry: EngineEntry) -> Cell:
    absence = entry.absence(workload)
    cell = {"workload": workload.name, "precision": precision, "engine": entry.name}
    state = {"status": "missing" if absence else "interrupted", "reason": absence or "the run ended before its turn"}
    return cell | state | {"step_us": None, "min_us": None, "max_us": None, "times_us": []}


def _compile_effort(cell: CellTask) -> float:
    """A rank only: the slowest compiles start first, so that the others fill the time beside them."""
    workload = cell.setup.workload
    size = 1 + workload.network.blocks / 2
    compiler = {"torch-max": 40, "torch-tuned": 8, "tensorflow": 4, "jax": 3, "hotloop": 0.25}.get(cell.entry.name, 0)
    return compiler * size * (2 if workload.training else 1)

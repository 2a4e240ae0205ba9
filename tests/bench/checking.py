"""The same-work check of one cell, in this process."""

from hotloop.bench.engines.engine import ENGINES, Setup
from hotloop.bench.measuring import agreement, verdict
from hotloop.bench.measuring.cell import CellTask
from hotloop.bench.measuring.recording import describe
from hotloop.bench.measuring.tasks import ReferenceTask
from hotloop.bench.workloads.datasets import synthetic


class Trial:
    """An engine that has been warmed up, and the reference for its workload."""

    def __init__(self, workload, engine, precision, folder):
        data = synthetic(workload).store(folder)
        self.workload, self.precision = workload, precision
        self.reference = ReferenceTask(workload, "cpu", data).prepare(0, lambda: None)
        self.task = CellTask(ENGINES[engine], Setup(workload, precision, "cpu", quick=True), data)
        self.task.prepare(0, lambda: None)
        self.engine = self.task._engine

    def time(self):
        self.timings, seen = self.task.time(lambda: None)
        return seen

    def judge(self, seen, precision=None, device="cpu"):
        """The cell with its verdict. `precision` and `device` choose the bounds."""
        name = self.workload.name
        facts = describe(self.workload) | {"tf32_error": self.reference.tf32_error}
        cell = {"workload": name, "precision": precision or self.precision} | self.timings
        cell |= agreement.measure(seen, self.reference, self.workload.learning_rate)
        return cell | verdict.judge({"machine": {"device": device}, "workloads": {name: facts}}, cell)

"""One run of a contest: each engine in a new process, timed alone at its best setting and checked."""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from hotloop.bench.contests.contest import Contest, Setting, Way
from hotloop.bench.contests.model_folder import ModelFolder
from hotloop.bench.engines.engine import UnavailableError
from hotloop.bench.measuring.recording import Recording
from hotloop.bench.measuring.schedule import Schedule
from hotloop.bench.measuring.tasks import Task
from hotloop.bench.measuring.worker import Reply
from hotloop.bench.options import Options, listed
from hotloop.bench.results import STATUS_WORDS
from hotloop.errors import require_integer

_TRIALS = 2  # of each way, after its warm-up


@dataclass(eq=False)
class ReferenceTask:
    """It sends no heartbeat, so the timeout is a limit on all of its preparing, and again on all of its runs."""

    contest: Contest
    setting: Setting
    timed: ClassVar[bool] = False

    def memory(self) -> int:
        return 8 * 2**30

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> Any:
        try:
            return self.contest.reference(self.setting)
        except ModuleNotFoundError as error:
            raise UnavailableError(f"{error.name} is not installed") from None

    def time(self, heartbeat: Callable[[], None]) -> Any:
        pass


@dataclass(eq=False)
class EntrantTask(ReferenceTask):
    engine: str
    runs: int
    timed: ClassVar[bool] = True
    _ways: list[Way] = field(default_factory=list)

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> None:
        for way in self.contest.entrants[self.engine].ways(self.contest, self.setting):
            _timed(way)  # the warm-up
            self._ways.append(way)
        # Walking the objects of PyTorch and Transformers takes tenths of a second, which would fall on some runs.
        gc.collect()
        gc.freeze()

    def time(self, heartbeat: Callable[[], None]) -> dict[str, Any]:
        ways = self._ways
        tried = {x.label: min(_timed(x)[0] for _ in range(_TRIALS)) for x in ways} if len(ways) > 1 else {}
        best = min(ways, key=lambda way: tried.get(way.label, 0))
        times = []
        for _ in range(self.runs):
            seconds, result = _timed(best)
            times.append(seconds)
        return {"way": best.label, "tried_s": tried, "times_s": times, "evidence": best.evidence(result)}


def _timed(way: Way) -> tuple[float, Any]:
    way.reset()
    began = time.perf_counter()
    result = way.run()
    return time.perf_counter() - began, result


class ContestRun(Recording):
    """model: None for a contest that has a model of its own, and describes it.

    engines: "all", or names between commas. runs: the timed ones of each engine.
    """

    def __init__(self, contest: Contest, model: ModelFolder | None, engines: str, runs: int, options: Options) -> None:
        require_integer("--runs", runs)
        names = list(contest.entrants) if engines == "all" else listed("--engines", engines, contest.entrants)
        if model:
            model.check()
        super().__init__([], options)
        self._contest, self._model, self._names, self._runs = contest, model, names, runs
        facts = {
            "name": contest.name,
            "model": model and model.describe(),
            "amount": contest.amount,
            "unit": contest.unit,
        }
        unreached = {"times_s": [], "status": "interrupted", "reason": "the run ended before its turn", "detail": ""}
        self._rows: list[dict[str, Any]] = [
            {"precision": precision, "engine": name, **unreached} for precision in options.precisions for name in names
        ]
        self.result["contest"] = facts | contest.describe() | {"rows": self._rows}
        self.result["engines"] = {name: contest.entrants[name].settings for name in names}

    @property
    def succeeded(self) -> bool:
        statuses = {row["status"] for row in self._rows}
        return not self.interrupted and "ok" in statuses and statuses <= {"ok", "missing"}

    def execute(self) -> Self:
        options = self._options
        with self._scratch() as scratch:
            folder = self._model.make(scratch) if self._model else scratch
            for precision in options.precisions:
                self._hold(Setting(folder, options.device, precision, options.quick), scratch / precision)
        return self

    def _hold(self, setting: Setting, folder: Path) -> None:
        """The reference goes first, so that each engine is checked as soon as it is timed."""
        self._reference = Reply("failed", reason="it ran out of memory")  # the one case in which it answers later
        tasks = [ReferenceTask(self._contest, setting)]
        for name in self._names:
            task = EntrantTask(self._contest, setting, name, self._runs)
            if absence := self._contest.entrants[name].absence():
                self._enter(task, Reply("missing", reason=absence))
            else:
                tasks.append(task)
        folder.mkdir()
        device, jobs, timeout = setting.device, self._options.jobs, self._options.timeout
        schedule = Schedule(device, jobs, timeout, folder, self._on_reply, empty_caches=True, host_is_timed=True)
        schedule.run([[task] for task in tasks])

    def _on_reply(self, task: Task, phase: str, reply: Reply) -> None:
        if not isinstance(task, EntrantTask):
            self._reference = reply
            self._say(f"reference: {reply.reason or 'ready'}", reply.detail)
        elif reply.status != "ok" or phase == "time":
            self._enter(task, reply)
        elif phase == "prepare":
            self._say(f"{task.setting.precision} {task.engine}: ready")

    def _enter(self, task: EntrantTask, reply: Reply) -> None:
        precision = task.setting.precision
        row: dict[str, Any] = {"precision": precision, "engine": task.engine, "times_s": []}
        row |= {"status": reply.status, "reason": reply.reason, "detail": reply.detail} | (reply.value or {})
        if row["status"] == "ok":
            row |= self._verdict(row.pop("evidence"), task.setting)
        next(x for x in self._rows if (x["precision"], x["engine"]) == (precision, task.engine)).update(row)
        self._save()
        words = [f"{statistics.median(row['times_s']):.3f} s"] if row["times_s"] else []
        if row["status"] != "ok":
            words.append(f"{STATUS_WORDS[row['status']]}: {row['reason']}")
        self._say(f"{precision} {task.engine}: {', '.join(words)}", row["detail"])

    def _verdict(self, evidence: Any, setting: Setting) -> dict[str, Any]:
        if self._reference.status != "ok":
            return {"status": "unchecked", "reason": f"no reference: {self._reference.reason}"}
        errors, bounds = self._contest.errors(evidence, self._reference.value), self._contest.bounds(setting)
        faults = [
            f"{name} {errors[name]:.2g}, above {bound:g}"
            for name, bound in bounds.items()
            if not errors[name] <= bound  # so NaN is a fault too
        ]
        verdict = {"status": "mismatch", "reason": "; ".join(faults)} if faults else {}
        return verdict | {"errors": errors, "bounds": bounds}

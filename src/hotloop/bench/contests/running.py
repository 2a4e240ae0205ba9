"""One run of a contest: each engine alone in a new process, at its best setting, checked against the reference."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from hotloop.bench.contests.contest import Contest, Setting, Way
from hotloop.bench.contests.model_folder import ModelFolder
from hotloop.bench.engines.engine import UnavailableError
from hotloop.bench.measuring.recording import Recording
from hotloop.bench.measuring.schedule import run_alone
from hotloop.bench.options import Options, listed
from hotloop.bench.results import STATUS_WORDS
from hotloop.errors import require_integer

_TRIALS = 2  # of each way, after its warm-up


@dataclass(eq=False)
class ReferenceTask:
    """It sends no heartbeat, so the timeout is a limit on all of its work."""

    contest: Contest
    setting: Setting
    timed: ClassVar[bool] = False

    def memory(self) -> int:
        return 8 * 2**30

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> dict[str, Any]:
        try:
            return {"reference": self.contest.reference(self.setting)}
        except ModuleNotFoundError as error:
            raise UnavailableError(f"{error.name} is not installed") from None

    def time(self, heartbeat: Callable[[], None]) -> None:
        pass


@dataclass(eq=False)
class EntrantTask(ReferenceTask):
    engine: str
    runs: int

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> dict[str, Any]:
        ways, first_run = [], None
        for way in self.contest.entrants[self.engine].ways(self.contest, self.setting):
            _timed(way)  # the warm-up
            first_run = first_run or time.time() - began
            ways.append(way)
        tried = {x.label: min(_timed(x)[0] for _ in range(_TRIALS)) for x in ways} if len(ways) > 1 else {}
        best = min(ways, key=lambda way: tried.get(way.label, 0))
        times = []
        for _ in range(self.runs):
            seconds, result = _timed(best)
            times.append(seconds)
        found = {"way": best.label, "tried_s": tried, "first_run_s": first_run, "times_s": times}
        return found | {"evidence": best.evidence(result)}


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
        self._rows: list[dict[str, Any]] = []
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
                setting = Setting(folder, options.device, precision, options.quick)
                reference = self._alone(ReferenceTask(self._contest, setting), scratch / f"{precision}-reference")
                self._say(f"{precision} reference: {reference['reason'] or 'ready'}", reference["detail"])
                for name in self._names:
                    self._enter(name, setting, reference, scratch / f"{precision}-{name}")
        return self

    def _alone(self, task: ReferenceTask, folder: Path) -> dict[str, Any]:
        return run_alone(task, self._options.device, self._options.timeout, folder)

    def _enter(self, name: str, setting: Setting, reference: dict[str, Any], folder: Path) -> None:
        row: dict[str, Any] = {"precision": setting.precision, "engine": name, "times_s": []}
        if absence := self._contest.entrants[name].absence():
            row |= {"status": "missing", "reason": absence, "detail": ""}
        else:
            row |= self._alone(EntrantTask(self._contest, setting, name, self._runs), folder)
        if row["status"] == "ok":
            row |= self._verdict(row.pop("evidence"), reference, setting)
        self._rows.append(row)
        self._save()
        words = [f"{statistics.median(row['times_s']):.3f} s"] if row["times_s"] else []
        if row["status"] != "ok":
            words.append(f"{STATUS_WORDS[row['status']]}: {row['reason']}")
        self._say(f"{setting.precision} {name}: {', '.join(words)}", row["detail"])

    def _verdict(self, evidence: Any, reference: dict[str, Any], setting: Setting) -> dict[str, Any]:
        if reference["status"] != "ok":
            return {"status": "unchecked", "reason": f"no reference: {reference['reason']}"}
        errors, bounds = self._contest.errors(evidence, reference["reference"]), self._contest.bounds(setting)
        faults = [
            f"{name} {errors[name]:.2g}, above {bound:g}"
            for name, bound in bounds.items()
            if not errors[name] <= bound  # so NaN is a fault too
        ]
        verdict = {"status": "mismatch", "reason": "; ".join(faults)} if faults else {}
        return verdict | {"errors": errors, "bounds": bounds}

"""The engines of `ensemble-train`, and the check that they did the same work.

Each draws its own masks and shuffles. So a few steps are compared number by number, where neither plays a part, and the
timed run is compared on the whole. Every error is that of the worst member.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from hotloop.bench.contests.contest import Contest, Entrant, Setting, Way
from hotloop.bench.contests.ensemble.native import HotloopPack
from hotloop.bench.contests.ensemble.pack import Evidence, Outcome
from hotloop.bench.contests.ensemble.reference import ReferencePack
from hotloop.bench.contests.ensemble.work import Work

_LAYOUTS = {"equal layers stacked": True, "layers apart": False}  # in Newton-Schulz

_OF_THE_FIRST_STEPS = {
    "ieee": {"first loss": 1e-4, "first matrices": 0.05, "first others": 0.05},
    "tf32": {"first loss": 0.005, "first matrices": 0.25, "first others": 0.3},
    "bf16": {"first loss": 0.005, "first matrices": 0.3, "first others": 0.4},
}
_OF_THE_TIMED_RUN = {"steps": 0.0, "losses": 0.15, "movement": 0.15}


def _hotloop(contest: "EnsembleTrain", setting: Setting) -> Iterator[Way]:
    yield HotloopPack(contest.work, setting.device, setting.precision).way()


def _torch(contest: "EnsembleTrain", setting: Setting, mode: str | None) -> Iterator[Way]:
    """A search for kernels takes too long to be made for each layout."""
    from hotloop.bench.contests.ensemble.torch_pack import TorchPack

    for label, stacked in _layouts(tries_all=mode == "default" and not setting.quick):
        yield TorchPack(contest.work, setting, mode, stacked).way(label)


def _jax(contest: "EnsembleTrain", setting: Setting) -> Iterator[Way]:
    from hotloop.bench.contests.ensemble.jax_pack import JaxPack

    for label, stacked in _layouts(tries_all=not setting.quick):
        yield JaxPack(contest.work, setting, stacked).way(label)


def _layouts(tries_all: bool) -> list[tuple[str, bool]]:
    return list(_LAYOUTS.items())[: None if tries_all else 1]


@dataclass(frozen=True)
class EnsembleTrain(Contest):
    work: Work

    name: ClassVar[str] = "ensemble-train"
    unit: ClassVar[str] = "steps"
    entrants: ClassVar[Mapping[str, Entrant]] = {
        "hotloop": Entrant(_hotloop, "`hl.Trainer.fit` with `members` and `splits`, declared long and stopped early"),
        "torch-tuned": Entrant(
            partial(_torch, mode="default"),
            "batched products, with the gradient and the update compiled together and replayed as a CUDA graph",
            ("torch",),
        ),
        "torch-max": Entrant(
            partial(_torch, mode="max-autotune-no-cudagraphs"),
            "as `torch-tuned`, with `max-autotune-no-cudagraphs`",
            ("torch",),
        ),
        "jax": Entrant(_jax, "`vmap` over the members, and an epoch under `scan` with donated buffers", ("jax",)),
        "torch-eager": Entrant(partial(_torch, mode=None), "the same batched step in an eager loop", ("torch",)),
    }

    @property
    def amount(self) -> int:
        return self.work.sizes.epochs * self.work.sizes.steps

    def describe(self) -> dict[str, Any]:
        sizes = self.work.sizes
        return {"work": f"{self.amount:,} steps of Muon on synthetic rows", "model": str(sizes), "sizes": asdict(sizes)}

    def reference(self, setting: Setting) -> Evidence:
        way = ReferencePack(self.work, setting.device).way()
        way.reset()
        return way.evidence(way.run())

    def errors(self, evidence: Evidence, reference: Evidence) -> dict[str, float]:
        if any(_shapes(x) != _shapes(vars(reference)[name]) for name, x in vars(evidence).items()):
            return dict.fromkeys(_OF_THE_FIRST_STEPS["ieee"] | _OF_THE_TIMED_RUN, np.inf)
        of_all = self._of_first_steps(evidence.first_steps_without_dropout, reference.first_steps_without_dropout)
        as_timed = self._of_first_steps(evidence.first_steps, reference.first_steps)
        errors = {name: np.append(x, as_timed[name][self.work.dropouts == 0]) for name, x in of_all.items()}
        timed, wanted = evidence.timed, reference.timed
        errors["steps"] = np.array(timed.steps - wanted.steps)
        errors["losses"] = timed.losses / wanted.losses - 1
        movements = (np.array([_norms(self._change(x, [at])) for at in self.work.muon_places]) for x in (timed, wanted))
        errors["movement"] = np.divide(*movements) - 1
        return {name: float(np.abs(x).max()) for name, x in errors.items()}

    def bounds(self, setting: Setting) -> dict[str, float]:
        arithmetic = "bf16" if setting.precision == "bf16" else "tf32" if setting.device == "cuda" else "ieee"
        return _OF_THE_FIRST_STEPS[arithmetic] | _OF_THE_TIMED_RUN

    def _of_first_steps(self, outcome: Outcome, wanted: Outcome) -> dict[str, NDArray[Any]]:
        """Each member's errors. Those of the weights are relative to the reference's change."""

        def error(places: list[int]) -> NDArray[Any]:
            change = self._change(wanted, places)
            return _norms(self._change(outcome, places) - change) / _norms(change)

        muon = self.work.muon_places
        return {
            "first loss": outcome.losses[0] / wanted.losses[0] - 1,
            "first matrices": np.max([error([place]) for place in muon], axis=0),
            "first others": error([place for place in range(len(wanted.weights)) if place not in muon]),
        }

    def _change(self, outcome: Outcome, places: list[int]) -> NDArray[Any]:
        """Of these weights since the start, in a row for each member."""
        changes = (outcome.weights[place] - self.work.weights[place] for place in places)
        return np.concatenate([x.reshape(len(x), -1) for x in changes], axis=1, dtype=np.float64)


def _norms(rows: NDArray[Any]) -> NDArray[Any]:
    return np.linalg.norm(rows, axis=1)


def _shapes(outcome: Outcome) -> list[tuple[int, ...]]:
    return [x.shape for x in (outcome.losses, *outcome.weights)]

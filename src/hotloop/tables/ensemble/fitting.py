"""One fit of an ensemble: a pack trained over folds, and then the choice among its members."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import to_host
from hotloop.data.splits import sample_of_rows
from hotloop.data.threads import in_threads
from hotloop.engine.trainer import Trainer
from hotloop.engine.training.best_epoch import Scoring, state_of_callback
from hotloop.engine.training.checkpoint import open_checkpoint
from hotloop.engine.training.member_watch import MemberWarning
from hotloop.engine.training.progress import Epoch
from hotloop.errors import InputError
from hotloop.sizes import ceil_div
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import interpreting
from hotloop.tables.ensemble.choosing import JudgedFold
from hotloop.tables.ensemble.folds import Split
from hotloop.tables.ensemble.recipe import Plan, decay_of, draws_for, model_of, optimizer_of
from hotloop.tables.fitted import Ensemble, Fitted, History
from hotloop.tables.targets import Numbers
from hotloop.tables.targets.decisions import Judged
from hotloop.tables.targets.scorers import Scorer
from hotloop.tables.training_rows import Part, TrainingRows

_MOST_OUTPUTS_JUDGED = 1 << 25  # of all members on one fold, which are in memory at once


def plan_in(checkpoint: PathLike | None) -> Plan:
    file = open_checkpoint(checkpoint)
    with interpreting(file.path):
        state = (file.header["callback"] or {}).get("callback")
        plan = state.get("plan") if isinstance(state, dict) else None
        if plan is not None:
            return Plan(**plan | {"widths": tuple(plan["widths"])})
    raise InputError(f"{file.path} is not the checkpoint of an ensemble, so it cannot be resumed here.")


@dataclass(frozen=True)
class _Callback:
    """The user's own, if there is one. It also has a checkpoint note the plan."""

    plan: Plan
    own: Any
    before: Callable[[], None]

    def __call__(self, epoch: Epoch) -> object:
        if self.own is None:
            return False
        self.before()
        return self.own(epoch)

    def state_dict(self) -> dict[str, Any]:
        return {"plan": asdict(self.plan), "own": state_of_callback(self.own)}

    def load_state_dict(self, state: Mapping[str, Any]) -> bool:
        restorable = state["own"] is not None and hasattr(self.own, "load_state_dict")
        return bool(restorable and self.own.load_state_dict(state["own"]))


class _Pack(Trainer):
    scoring: Scoring | None = None

    def _scoring(self) -> Scoring | None:
        return self.scoring


class EnsembleFit:
    """With no `splits`, the validation rows are the one fold of all members."""

    def __init__(
        self,
        plan: Plan,
        rows: TrainingRows,
        splits: Sequence[Split] | None,
        seed: int,
        scorer: Scorer | None,
        placement: Mapping[str, Any],
    ) -> None:
        self._plan, self._rows, self._splits, self._seed = plan, rows, splits, seed
        self._folds = len(splits) if splits else 1
        trained = max(len(training) for training, _ in splits) if splits else len(rows.training.y)
        steps = plan.epochs * ceil_div(trained, plan.batch_size)
        self._draws = draws_for(plan, self._folds, steps, seed, rows.target)
        self._models = [model_of(draw, plan, rows.preparation, rows.target.outputs) for draw in self._draws]
        self._pack = _Pack(
            self._models,
            rows.target.loss,
            [
                optimizer_of(draw, model, steps, len(rows.training.y))
                for draw, model in zip(self._draws, self._models, strict=True)
            ],
            members=plan.members,
            average=[decay_of(draw, steps) for draw in self._draws],
            batch_size=plan.batch_size,
            seed=seed,
            **placement,
        )
        if scorer is not None:
            for part in map(self._held_out, range(self._folds)):
                scorer.check(rows.target, part.y, rows.own_weights(part))
            self._pack.scoring = Scoring(scorer.name, partial(self._scores, scorer))

    def run(self, on_epoch: Any, show: Callable[[Fitted], None], **options: Any) -> tuple[Fitted, Judged]:
        """`show` gets the members as they are, with equal shares, before each call of `on_epoch`."""
        X, y, weights = self._rows.training
        callback = _Callback(self._plan, on_epoch, lambda: show(self._fitted(self._sound / self._sound.sum())))
        options |= {"splits": self._splits, "validation": self._rows.validation, "on_epoch": callback}
        with warnings.catch_warnings(action="ignore", category=MemberWarning):  # dropping them is its usual work
            self._pack.fit(X, y, self._plan.epochs, sample_weight=weights, **options)
        shares, judged = self._chosen()
        return self._fitted(shares), judged

    @property
    def _sound(self) -> NDArray[np.bool_]:
        assert self._pack.member_history is not None
        return ~self._pack.member_history.diverged

    def _chosen(self) -> tuple[NDArray[np.float64], Judged]:
        """Each member's share, of which each fold has the same, and the outputs of the folds' own mixtures on them."""
        target, shares = self._rows.target, np.zeros(self._plan.members)
        folds = list(self._judged_folds())
        chosen = in_threads(lambda fold: fold.shares(target), folds, sum(fold.outputs.size for fold in folds))
        for fold, own in zip(folds, chosen, strict=True):
            shares[fold.members] = own
        mixtures = np.concatenate([np.tensordot(shares[fold.members], fold.outputs, 1) for fold in folds])
        _, y, weights = zip(*(fold.rows for fold in folds), strict=True)
        rows = Part(None, np.concatenate(y), None if weights[0] is None else np.concatenate(weights))
        judged = Judged(mixtures, rows.y, self._rows.own_weights(rows), self._disagreement(folds, shares))
        return shares / shares.sum(), judged

    def _disagreement(self, folds: Sequence[JudgedFold], shares: NDArray[np.float64]) -> NDArray[np.float64] | None:
        """Among the mixtures of a regression's folds, on the rows of each in turn."""
        target = self._rows.target
        if not isinstance(target, Numbers) or len(folds) == 1:
            return None
        of_members = (to_host(self._pack.predict(fold.rows.X)) for fold in folds)
        of_folds = ([np.tensordot(shares[x.members], outputs[x.members], 1) for x in folds] for outputs in of_members)
        return np.concatenate(list(map(target.disagreement, of_folds)))

    def _scores(self, scorer: Scorer) -> NDArray[np.float64]:
        """Of each member's current weights on its fold."""
        scores = np.full(self._plan.members, np.nan)
        for fold in self._judged_folds():
            truth = fold.rows.y, self._rows.own_weights(fold.rows)
            scores[fold.members] = [scorer(self._rows.target, outputs, *truth) for outputs in fold.outputs]
        return scores

    def _judged_folds(self) -> Iterator[JudgedFold]:
        """Those that have a sound member."""
        for fold in range(self._folds):
            own = np.flatnonzero(self._sound & (np.arange(self._plan.members) % self._folds == fold))
            if len(own):
                rows = self._held_out(fold)
                yield JudgedFold(own, to_host(self._pack.predict(rows.X))[own].astype(np.float64), rows)

    def _held_out(self, fold: int) -> Part:
        """Its rows, or a sample of very many."""
        part = self._rows.validation or self._rows.training
        held = self._splits[fold][1] if self._splits else np.arange(len(part.y))
        held = held[
            sample_of_rows(len(held), ceil_div(_MOST_OUTPUTS_JUDGED, self._plan.members * self._rows.target.outputs))
        ]
        return Part(part.X[held], part.y[held], None if part.weights is None else part.weights[held])

    def _fitted(self, shares: NDArray[np.float64]) -> Fitted:
        history, rows, kept = self._pack.member_history, self._rows, np.flatnonzero(shares)
        assert history is not None
        members = [
            {
                "fold": number % self._folds,
                "share": float(shares[number]),
                **asdict(draw),
                "kept_epoch": int(history.kept_epoch[number]),
                "validation_loss": None if history.diverged[number] else float(history.best_loss[number]),
            }
            for number, draw in enumerate(self._draws)
        ]
        networks = tuple(self._models[number] for number in kept)
        weights = {name: array[kept] for name, array in self._pack.parameters().items()}
        losses, validation = ((x[:, kept] @ shares[kept]).tolist() for x in (history.loss, history.validation_loss))
        scores = (history.validation_score[:, kept] @ shares[kept]).tolist()
        course = History(losses, validation, int(np.median(history.kept_epoch[kept])), 0, scores)
        ensemble = Ensemble(networks, members, out_of_fold={})
        return Fitted(
            networks[0],
            weights,
            rows.preparation,
            rows.target,
            self._plan.batch_size,
            self._seed,
            course,
            None,
            ensemble,
        )

"""Fitting an ensemble, for the classifier and the regressor alike."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.backends import choose_backend, expect_device
from hotloop.engine.training.best_epoch import unchanged_by_failure
from hotloop.engine.training.checkpoint import run_seed
from hotloop.engine.training.progress import Epoch, report
from hotloop.engine.training.supervision import require_callback
from hotloop.errors import InputError, require_number
from hotloop.scoring.classes import Classes
from hotloop.storage.atomic import PathLike, require_writable
from hotloop.tables.ensemble.fitting import EnsembleFit, plan_in
from hotloop.tables.ensemble.folds import dealt_folds
from hotloop.tables.ensemble.recipe import plan_for, resumed
from hotloop.tables.ensemble.settings import EnsembleSettings, check_ensemble_settings
from hotloop.tables.estimator import TableEstimator
from hotloop.tables.fitted import Fitted
from hotloop.tables.frames import as_table
from hotloop.tables.held_out.arguments import AboutRows
from hotloop.tables.predictor import Predictor
from hotloop.tables.settings import is_auto, placement_of, scorer_of, seed_of
from hotloop.tables.targets.decisions import Judged
from hotloop.tables.training_rows import TrainingRows


class EnsembleEstimator(TableEstimator, EnsembleSettings):
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
        time: Any = None,
        on_epoch: Callable[[Epoch], object] | None = None,
        on_prepared: Callable[[TrainingRows], object] | None = None,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        max_seconds: float | None = None,
        target_loss: float | None = None,
    ) -> Self:
        """Trains all members from new weights, and then chooses among them. The options are those of the MLP's `fit`.

        X_val, time: all members are then judged on the same rows, in place of folds: these, or the latest eighth.
        groups: each is in one fold.
        on_epoch: gets the means over the members. While it runs, this estimator predicts with the mean of them all.
        max_seconds: takes the place of the parameter. With a `checkpoint`, it only stops the run, which can go on.
        """
        check_ensemble_settings(self)
        about = AboutRows(sample_weight, groups, time, X_val, y_val, sample_weight_val)
        if not is_auto(self.folds) and (X_val is not None or time is not None):
            raise InputError("With X_val or time, all members validate on the same rows, so leave folds out.")
        require_callback(on_epoch)
        seconds = self.max_seconds if max_seconds is None else max_seconds
        if seconds is not None:
            require_number("max_seconds", seconds, positive=True)
        if checkpoint is not None:
            require_writable(checkpoint)
        seed = seed_of(self)
        if resume:
            seed = run_seed(seed if isinstance(self.random_state, Integral) else None, checkpoint, resume=True)
        expect_device(self.device)
        rows = self._rows(as_table(X), y, about, None, seed, lambda count: time is not None)
        if on_prepared is not None:
            on_prepared(rows)
        _, encoded, weights = rows.training
        device = choose_backend(self.device, self.precision).device
        plan = plan_for(self, device, len(encoded), rows, seconds if checkpoint is None else None)
        plan = resumed(plan_in(checkpoint), self, plan) if resume else plan
        classes = encoded if isinstance(rows.target, Classes) else None
        splits = None
        if rows.validation is None:
            splits = dealt_folds(len(encoded), plan.folds, plan.parts, seed, classes, weights, rows.ties)
        if self.verbose:
            shape = "-".join(map(str, plan.widths))
            how = f"on {len(splits)} folds" if splits else "with the same validation rows"
            report(f"{plan.members} members of {shape} {how}, in batches of {plan.batch_size:,}")
        run = {"checkpoint": checkpoint, "resume": resume, "max_seconds": seconds, "target_loss": target_loss}
        with unchanged_by_failure(self):
            fit = EnsembleFit(plan, rows, splits, seed, scorer_of(self), placement_of(self))
            fitted, judged = fit.run(on_epoch, lambda x: setattr(self, "fitted_", x), verbose=self.verbose, **run)
            del fit  # so that the device's memory is free
            self.fitted_ = fitted
            judged = self._finish(rows, judged) or judged
            self.fitted_ = _with_scores(self.fitted_, judged)
            # scikit-learn forbids a prediction to set an attribute.
            self._running = Predictor.place(self.fitted_, placement_of(self), at_once=False)
        if self.verbose:
            scores = ", ".join(f"{name} {score:.4g}" for name, score in self.out_of_fold_.items())
            dropped = f", and dropped {self.n_diverged_} that diverged" if self.n_diverged_ else ""
            report(f"kept {self.n_kept_} of {plan.members} members{dropped}. Out of fold: {scores}")
        return self

    def _describe(self, fitted: Fitted) -> None:
        assert fitted.ensemble is not None
        self.members_, self.out_of_fold_ = fitted.ensemble.members, fitted.ensemble.out_of_fold
        self.n_kept_ = len(fitted.ensemble.networks)
        self.n_diverged_ = sum(member["validation_loss"] is None for member in self.members_)

    def _spread(self, X: Any, finish: Callable[[NDArray[Any]], NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
        """What `finish` makes of the mixture's outputs, and the deviation of what it makes of each member's."""
        shares, means, deviations = self.fitted_.shares, [], []
        table = self._table(X)
        for outputs in self._predictor().pieces_of_members(table):
            each = np.stack(list(map(finish, outputs)))
            means.append(finish(np.tensordot(shares, outputs, 1)))
            deviations.append(np.sqrt(np.tensordot(shares, np.square(each - np.tensordot(shares, each, 1)), 1)))
        return np.concatenate(means), np.concatenate(deviations)


def _with_scores(fitted: Fitted, judged: Judged) -> Fitted:
    assert fitted.ensemble is not None
    scores = fitted.target.metrics([judged.outputs], fitted.target.truth(judged.y), judged.weights)
    return replace(fitted, ensemble=replace(fitted.ensemble, out_of_fold=scores))

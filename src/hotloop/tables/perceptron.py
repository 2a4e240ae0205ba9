"""Fitting one network, for the classifier and the regressor alike."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from hotloop.backends import expect_device
from hotloop.engine.saving import check_weights
from hotloop.engine.trainer import Trainer
from hotloop.engine.training.best_epoch import BestEpoch, unchanged_by_failure
from hotloop.engine.training.checkpoint import open_checkpoint, planned_epochs, run_seed
from hotloop.engine.training.progress import Epoch, report
from hotloop.engine.training.supervision import require_callback
from hotloop.errors import DivergedError, InputError
from hotloop.nn.losses import BinaryCrossEntropy, CrossEntropy, Tweedie, as_loss
from hotloop.storage.atomic import PathLike, require_writable
from hotloop.tables.estimator import TableEstimator
from hotloop.tables.fitted import Fitted, History
from hotloop.tables.frames import as_table
from hotloop.tables.held_out.arguments import AboutRows
from hotloop.tables.held_out.validation import Validation
from hotloop.tables.predictor import Predictor
from hotloop.tables.recipe import Recipe, choose_recipe, validates
from hotloop.tables.settings import (
    Settings,
    check_settings,
    is_auto,
    placement_of,
    scorer_of,
    seed_of,
)
from hotloop.tables.training_rows import TrainingRows
from hotloop.tables.widening.trainer import WideTrainer, gains_by_widening, is_small

_OUT_ACTIVATIONS = {BinaryCrossEntropy: "logistic", CrossEntropy: "softmax", Tweedie: "exp"}


class _BestEpochOfTable(BestEpoch):
    """A checkpoint also says by which rules its rows were prepared, since it resumes only on the same matrix."""

    legacy = False

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"legacy": self.legacy}


def is_legacy_run(checkpoint: PathLike | None) -> bool:
    state = open_checkpoint(checkpoint).header.get("callback")
    return not isinstance(state, dict) or bool(state.get("legacy", True))


class Perceptron(TableEstimator, Settings):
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
        """Trains from new weights or, with `warm_start`, from the fitted ones and with the fitted preparation.

        sample_weight: a weight for each row, or the name of a column of X that holds them.
        X_val, y_val, sample_weight_val: rows to validate on, in place of a share of X.
        groups: each row's group, or the name of a column of X. No group is both trained and validated on.
        time: each row's date or number, or the name of a column of X. The latest rows are validated on.
        on_epoch: as for `Trainer.fit`. While it runs, this estimator predicts with that epoch's weights.
        on_prepared: is shown the rows as the network gets them, before training. Their fields may change in a release.

        The other options are those of `Trainer.fit`. To resume, give the same parameters and data as the first time.
        """
        check_settings(self)
        about = AboutRows(sample_weight, groups, time, X_val, y_val, sample_weight_val)
        needs = ["X_val"] * (X_val is not None) + self._needs_held_out_rows()
        if needs and not self.early_stopping:
            raise InputError(f"{needs[0]} goes with held-out rows, and there are none with early_stopping=False.")
        earlier = self._fitted if self.warm_start else None
        settings = replace(self)
        seed = seed_of(self)
        require_callback(on_epoch)
        if checkpoint is not None:
            require_writable(checkpoint)
        if resume:
            seed = run_seed(seed if isinstance(self.random_state, Integral) else None, checkpoint, resume=True)
            settings.max_iter = planned_epochs(checkpoint) if is_auto(self.max_iter) else self.max_iter
        expect_device(self.device)
        table = self._table(X) if earlier else as_table(X, legacy=resume and is_legacy_run(checkpoint))
        rows = self._rows(table, y, about, earlier, seed, partial(validates, self, bool(needs)))
        if on_prepared is not None:
            on_prepared(rows)
        run = {"checkpoint": checkpoint, "resume": resume, "max_seconds": max_seconds, "target_loss": target_loss}
        return self._train(settings, rows, earlier, seed, on_epoch, run)

    def _describe(self, fitted: Fitted) -> None:
        history = fitted.history
        self.loss_, self.best_loss_, self.kept_epoch_ = history.losses[-1], min(history.losses), history.kept_epoch
        dense = sorted(int(name.removesuffix(".weight")) for name in fitted.weights if name.endswith(".weight"))
        self.coefs_ = [fitted.weights[f"{layer}.weight"] for layer in dense]
        self.intercepts_ = [fitted.weights[f"{layer}.bias"] for layer in dense]
        self.n_layers_ = len(dense) + 1
        self.n_outputs_ = fitted.target.outputs
        self.out_activation_ = _OUT_ACTIVATIONS.get(type(as_loss(fitted.target.loss)), "identity")

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        """One epoch of a warm start, with no rows held out and in the batches of the first call."""
        check_settings(self)
        for name in self._needs_held_out_rows():
            raise InputError(f"{name} goes with held-out rows, and partial_fit has none. Use fit.")
        earlier = self._fitted
        settings = replace(self, max_iter=1, warm_start=True)
        seed = seed_of(self)
        if earlier and is_auto(self.batch_size):
            settings.batch_size = earlier.batch_size
        table = self._table(X) if earlier else as_table(X)
        rows = self._rows(table, y, AboutRows(sample_weight), earlier, seed, lambda count: False, classes)
        return self._train(settings, rows, earlier, seed, None, {"checkpoint": None}, is_partial=True)

    def _train(
        self,
        settings: Settings,
        rows: TrainingRows,
        earlier: Fitted | None,
        seed: int,
        on_epoch: Any,
        run: dict[str, Any],
        is_partial: bool = False,
    ) -> Self:
        """Goes on from `earlier`, if there is one, and then with its seed and its widths."""
        if earlier and is_auto(settings.hidden_layer_sizes):
            settings.hidden_layer_sizes = [len(bias) for bias in self.intercepts_[:-1]]
        recipe = choose_recipe(settings, rows)
        seed = earlier.seed if earlier else seed
        trainer = self._trainer_to_fit(recipe, rows, seed, earlier, run["checkpoint"] is not None)
        validation = Validation(trainer, rows, scorer_of(self)) if rows.validation else None
        losses: list[float] = []

        def adopt(history: History) -> None:
            weights = trainer.parameters()
            fitted = Fitted(recipe.network, weights, rows.preparation, rows.target, trainer.batch_size, seed, history)
            if earlier:
                fitted = replace(fitted, history=earlier.history.then(history), target_column=earlier.target_column)
            self.fitted_ = fitted
            self._running = Predictor(fitted, placement_of(self), trainer)

        def show_to_callback(epoch: Epoch) -> None:
            losses.append(epoch.loss)
            seen = slice(-len(losses), None)
            adopt(History(losses.copy(), best.validation_losses[seen], len(losses), 0, best.validation_scores[seen]))

        stopping: dict[str, Any] = {"patience": recipe.patience, "tolerance": self.tol, "verbose": self.verbose}
        if validation:
            stopping["scoring"] = validation.scoring
            stopping["fingerprint"] = validation.fingerprint() if run["checkpoint"] else None
        watch = validation.loss if validation else None
        best = _BestEpochOfTable(trainer, watch, on_epoch, before_callback=show_to_callback, **stopping)
        best.legacy = rows.preparation.legacy
        options = {"shuffle": bool(self.shuffle), "verbose": self.verbose, "on_epoch": best, **run}
        X, y, sample_weight = rows.training
        with unchanged_by_failure(self):
            epochs = best.finish(trainer.fit(X, y, recipe.epochs, sample_weight=sample_weight, **options))
            kept = best.kept_epoch or len(epochs)
            history = History([epoch.loss for epoch in epochs], best.validation_losses, kept, 0, best.validation_scores)
            adopt(history)
            if not all(np.isfinite(array).all() for array in self.fitted_.weights.values()):
                raise DivergedError("The weights stopped being finite in the last step. Lower the learning rate.")
            if not is_partial:
                self._finish(rows, validation.judged() if validation else None)
        if self.verbose and validation:
            score = (
                f", and {validation.scoring.name} {history.validation_scores[kept - 1]:.4f}"
                if validation.scoring
                else ""
            )
            report(f"kept epoch {kept}, with a validation loss of {history.validation_losses[kept - 1]:.4f}{score}")
        return self

    def _trainer_to_fit(
        self, recipe: Recipe, rows: TrainingRows, seed: int, earlier: Fitted | None, has_checkpoint: bool
    ) -> Trainer:
        """A warm start with unchanged settings goes on with the same trainer, and so with its optimizer's state."""
        last = self._running
        self._running = None  # training changes it, and may fail
        if earlier and last and last.placement == placement_of(self) and recipe.goes_on_with(last.trainer):
            return last.at_own_width
        seed += len(earlier.history.losses) if earlier else 0  # so that the earlier shuffles are not repeated
        options = {"batch_size": recipe.batch_size, "seed": seed, "average": recipe.average, **placement_of(self)}
        # A run that may go on, on another device or with more rows, keeps the table's own width.
        may_go_on = has_checkpoint or recipe.optimizer.schedule == "constant"
        are_small = all(is_small(part.X) for part in (rows.training, rows.validation) if part)
        if are_small and not may_go_on and gains_by_widening(recipe.network, placement_of(self)):
            trainer: Trainer = WideTrainer(
                recipe.network, rows.preparation.width, recipe.loss, recipe.optimizer, **options
            )
        else:
            trainer = Trainer(recipe.network, recipe.loss, recipe.optimizer, **options)
        if earlier:
            try:
                check_weights(recipe.network, earlier.preparation.width, earlier.weights)
            except InputError:
                raise InputError("To go on training, hidden_layer_sizes and plain must stay as they were.") from None
            trainer.set_parameters(earlier.weights)
        return trainer

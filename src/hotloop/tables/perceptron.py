"""What the classifier and the regressor share: fitting, running, saving and pickling."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import sklearn.exceptions
from numpy.typing import NDArray

from hotloop.backends import expect_device
from hotloop.data import arrays
from hotloop.engine.saving import check_weights
from hotloop.engine.trainer import Trainer
from hotloop.engine.training.best_epoch import BestEpoch, unchanged_by_failure
from hotloop.engine.training.checkpoint import open_checkpoint, planned_epochs, run_seed
from hotloop.engine.training.progress import Epoch, report
from hotloop.engine.training.supervision import require_callback
from hotloop.errors import DivergedError, InputError
from hotloop.scoring.classes import Classes
from hotloop.storage.atomic import PathLike, require_writable
from hotloop.storage.model_file import ModelFile, interpreting, write_model
from hotloop.tables.columns.registry import summary
from hotloop.tables.fitted import Fitted, History, restore_fitted
from hotloop.tables.frames import as_table
from hotloop.tables.large_rows import sampled_if_large, with_the_rest
from hotloop.tables.predictor import Predictor, predicted_pieces
from hotloop.tables.recipe import Recipe, choose_recipe, validates
from hotloop.tables.settings import (
    Settings,
    check_settings,
    is_auto,
    placement_of,
    restored_settings,
    saved_settings,
    seed_of,
)
from hotloop.tables.table import Table
from hotloop.tables.targets import Target, row_losses
from hotloop.tables.training_rows import Part, TrainingRows, prepare_rows


class NotFittedError(InputError, sklearn.exceptions.NotFittedError, AttributeError):
    """An estimator was used before `fit`."""


class _BestEpochOfTable(BestEpoch):
    """A checkpoint also says by which rules its rows were prepared, since it resumes only on the same matrix."""

    legacy = False

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"legacy": self.legacy}


def is_legacy_run(checkpoint: PathLike | None) -> bool:
    state = open_checkpoint(checkpoint).header.get("callback")
    return not isinstance(state, dict) or bool(state.get("legacy", True))


class Perceptron(Settings):
    """`_fitted` is the model, and outlasts a fit that fails. `_running` is a copy of it on a device."""

    _kind: ClassVar[str]
    _target_type: ClassVar[type[Target]]
    _fitted: Fitted | None = None
    _running: Predictor | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        on_epoch: Callable[[Epoch], object] | None = None,
        on_prepared: Callable[[TrainingRows], object] | None = None,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        max_seconds: float | None = None,
        target_loss: float | None = None,
    ) -> Self:
        """Trains from new weights or, with `warm_start`, from the fitted ones and with the fitted preparation.

        on_epoch: as for `Trainer.fit`. While it runs, this estimator predicts with that epoch's weights.
        on_prepared: is shown the rows as the network gets them, before training. Their fields may change in a release.

        The other options are those of `Trainer.fit`. To resume, give the same parameters and data as the first time.
        """
        check_settings(self)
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
        rows = self._rows(table, y, sample_weight, earlier, seed, may_validate=True)
        if on_prepared is not None:
            on_prepared(rows)
        run = {"checkpoint": checkpoint, "resume": resume, "max_seconds": max_seconds, "target_loss": target_loss}
        return self._train(settings, rows, earlier, seed, on_epoch, run)

    def predict(self, X: Any) -> NDArray[Any]:
        """A label or a number for each row, as a NumPy array."""
        return self._each_piece(self.fitted_.target.decode, X)

    def evaluate(self, X: Any, y: Any) -> dict[str, float]:
        """A classifier's `accuracy`, `log_loss` and `auc`, or a regressor's `r2`, `rmse` and `mae`."""
        table = self._table(X)
        targets = self._targets(y, table)
        return self.fitted_.target.metrics(self._predictor().pieces(table), targets)

    def save(self, path: PathLike) -> None:
        """Writes the model to one file, which `hl.load` opens on any device."""
        header, tensors = self.fitted_.saved()
        write_model(path, self._kind, header | {"settings": saved_settings(self)}, tensors)

    def export(self, path: PathLike) -> str:
        """Writes the model as ONNX, with its preparation inside, and returns a line that says what it wrote."""
        from hotloop.tables.exporting import export_estimator  # onnx is slow to import

        return export_estimator(self.fitted_, path)

    @property
    def fitted_(self) -> Fitted:
        """All that `fit` has learned. Its fields may change in a later release."""
        if self._fitted is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    @fitted_.setter
    def fitted_(self, fitted: Fitted) -> None:
        """Also sets the attributes that scikit-learn's users expect."""
        self._fitted = fitted
        keeps_weights = self._running and self._running.fitted.weights is fitted.weights
        self._running = replace(self._running, fitted=fitted) if self._running and keeps_weights else None

        self.columns_ = {column.name: column.kind for column in fitted.preparation.columns}
        self.n_features_in_ = len(fitted.preparation.columns)
        self.__dict__.pop("feature_names_in_", None)
        if fitted.preparation.named:
            self.feature_names_in_ = np.array(list(self.columns_), object)

        history = fitted.history
        self.loss_curve_ = list(history.losses)
        self.validation_loss_curve_ = list(history.validation_losses)
        self.loss_ = history.losses[-1]
        self.best_loss_ = min(history.losses)
        self.n_iter_ = len(history.losses) - history.earlier_epochs
        self.kept_epoch_ = history.kept_epoch

        dense = sorted(int(name.removesuffix(".weight")) for name in fitted.weights if name.endswith(".weight"))
        self.coefs_ = [fitted.weights[f"{layer}.weight"] for layer in dense]
        self.intercepts_ = [fitted.weights[f"{layer}.bias"] for layer in dense]
        self.n_layers_ = len(dense) + 1
        self.n_outputs_ = fitted.target.outputs
        self.out_activation_ = "identity"
        if isinstance(fitted.target, Classes):
            self.classes_ = fitted.target.labels
            self.out_activation_ = "logistic" if self.n_outputs_ == 1 else "softmax"

    @property
    def validation_scores_(self) -> NoReturn:
        raise AttributeError(
            "hotloop validates by the loss, not the score. Use validation_loss_curve_ and kept_epoch_."
        )

    best_validation_score_ = validation_scores_

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_running"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @classmethod
    def _from_file(cls, file: ModelFile, placement: Mapping[str, Any], given: Mapping[str, Any]) -> Self:
        if given:
            raise InputError(f"{file.path} holds an {cls.__name__}, which takes no {' or '.join(given)}.")
        with interpreting(file.path):
            estimator = cls(**restored_settings(file.header["settings"]), **placement)
            estimator.fitted_ = restore_fitted(file, cls._target_type)
        estimator._predictor()
        return estimator

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        """One epoch of a warm start, with no rows held out and in the batches of the first call."""
        check_settings(self)
        earlier = self._fitted
        settings = replace(self, max_iter=1, warm_start=True)
        seed = seed_of(self)
        if earlier and is_auto(self.batch_size):
            settings.batch_size = earlier.batch_size
        table = self._table(X) if earlier else as_table(X)
        rows = self._rows(table, y, sample_weight, earlier, seed, may_validate=False, classes=classes)
        return self._train(settings, rows, earlier, seed, None, {})

    def _rows(
        self,
        table: Table,
        y: Any,
        weights: Any,
        earlier: Fitted | None,
        seed: int,
        may_validate: bool,
        classes: Any = None,
    ) -> TrainingRows:
        table, y, weights = sampled_if_large(self, self._target_type, table, y, weights)
        y = self._targets(y, table)
        target = earlier.target if earlier else None
        preparation = earlier.preparation if earlier else None
        seed = earlier.seed if earlier else seed
        if target is None and self._target_type is Classes:
            target = Classes.learn(y if classes is None else Classes.read(classes))
        split_seed = seed if may_validate and validates(self, len(y)) else None
        rows = prepare_rows(self, table, y, weights, target=target, preparation=preparation, split_seed=split_seed)
        if self.verbose and not earlier:
            report("\n".join(summary(rows.preparation.columns)))
        return with_the_rest(rows, self, table, y, weights)

    def _train(
        self,
        settings: Settings,
        rows: TrainingRows,
        earlier: Fitted | None,
        seed: int,
        on_epoch: Any,
        run: dict[str, Any],
    ) -> Self:
        """Goes on from `earlier`, if there is one, and then with its seed and its widths."""
        if earlier and is_auto(settings.hidden_layer_sizes):
            settings.hidden_layer_sizes = [len(bias) for bias in self.intercepts_[:-1]]
        recipe = choose_recipe(settings, rows)
        seed = earlier.seed if earlier else seed
        trainer = self._trainer_to_fit(recipe, seed, earlier)
        watch = rows.validation and _validation_loss(trainer, rows.target, rows.validation)
        losses: list[float] = []

        def adopt(history: History) -> None:
            weights = trainer.parameters()
            fitted = Fitted(trainer.model, weights, rows.preparation, rows.target, trainer.batch_size, seed, history)
            if earlier:
                fitted = replace(fitted, history=earlier.history.then(history), target_column=earlier.target_column)
            self.fitted_ = fitted
            self._running = Predictor(fitted, placement_of(self), trainer)

        def show_to_callback(epoch: Epoch) -> None:
            losses.append(epoch.loss)
            adopt(History(losses.copy(), best.validation_losses[-len(losses) :], len(losses)))

        stopping: dict[str, Any] = {"patience": recipe.patience, "tolerance": self.tol}
        best = _BestEpochOfTable(trainer, watch, on_epoch, before_callback=show_to_callback, **stopping)
        best.legacy = rows.preparation.legacy
        options = {"shuffle": bool(self.shuffle), "verbose": self.verbose, "on_epoch": best, **run}
        X, y, sample_weight = rows.training
        with unchanged_by_failure(self):
            epochs = best.finish(trainer.fit(X, y, recipe.epochs, sample_weight=sample_weight, **options))
            history = History([epoch.loss for epoch in epochs], best.validation_losses, best.kept_epoch or len(epochs))
            adopt(history)
            if not all(np.isfinite(array).all() for array in self.fitted_.weights.values()):
                raise DivergedError("The weights stopped being finite in the last step. Lower the learning rate.")
        if self.verbose and watch:
            loss = history.validation_losses[history.kept_epoch - 1]
            report(f"kept epoch {history.kept_epoch}, with a validation loss of {loss:.4f}")
        return self

    def _table(self, X: Any) -> Table:
        preparation = self.fitted_.preparation
        table = as_table(X, preparation.legacy)
        if not preparation.matches_by_name(table) and len(table.names) != len(preparation.columns):
            raise InputError(
                f"X has {len(table.names)} features, but {type(self).__name__} is expecting "
                f"{len(preparation.columns)} features as input."
            )
        return table

    def _targets(self, y: Any, features: Any) -> NDArray[Any]:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        targets = self._target_type.read(y)
        arrays.require_same_rows(features, targets, "y")
        if len(targets) == 0:
            raise InputError("X and y have no rows.")
        return targets

    def _trainer_to_fit(self, recipe: Recipe, seed: int, earlier: Fitted | None) -> Trainer:
        """A warm start with unchanged settings goes on with the same trainer, and so with its optimizer's state."""
        last = self._running
        self._running = None  # training changes it, and may fail
        if earlier and last and last.placement == placement_of(self) and recipe.goes_on_with(last.trainer):
            return last.trainer
        seed += len(earlier.history.losses) if earlier else 0  # so that the earlier shuffles are not repeated
        options = {"batch_size": recipe.batch_size, "seed": seed, **placement_of(self)}
        trainer = Trainer(recipe.network, recipe.loss, recipe.optimizer, **options)
        if earlier:
            try:
                check_weights(recipe.network, earlier.preparation.width, earlier.weights)
            except InputError:
                raise InputError("To go on training, hidden_layer_sizes and plain must stay as they were.") from None
            trainer.set_parameters(earlier.weights)
        return trainer

    def _predictor(self) -> Predictor:
        """The fitted model on the device that the parameters name now."""
        placement = placement_of(self)
        if self._running is None or self._running.placement != placement:
            self._running = Predictor.place(self.fitted_, placement)
        return self._running

    def _each_piece(self, work: Callable[[NDArray[Any]], NDArray[Any]], X: Any) -> NDArray[Any]:
        """What `work` makes of the outputs, for all rows."""
        table = self._table(X)
        first, *others = map(work, self._predictor().pieces(table))
        return np.concatenate([first, *others]) if others else first


def _validation_loss(trainer: Trainer, target: Target, rows: Part) -> Callable[[], float]:
    X = trainer.to_device(rows.X)  # uploaded once for all epochs

    def loss() -> float:
        losses = row_losses(target, predicted_pieces(trainer, X, target.outputs), rows.y)
        return float(np.average(losses, weights=None if rows.weights is None else rows.weights[:, 0]))

    return loss

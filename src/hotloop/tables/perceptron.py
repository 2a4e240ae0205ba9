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
from hotloop.data.mapped import mapping_of
from hotloop.engine.saving import check_weights
from hotloop.engine.trainer import Trainer
from hotloop.engine.training.best_epoch import BestEpoch
from hotloop.engine.training.checkpoint import planned_epochs, run_seed
from hotloop.engine.training.progress import Epoch, report
from hotloop.engine.training.supervision import require_callback
from hotloop.errors import DivergedError, InputError
from hotloop.storage.atomic import PathLike, require_writable
from hotloop.storage.model_file import ModelFile, interpreting, write_model
from hotloop.tables.columns.inference import summary
from hotloop.tables.fitted import Fitted, History, restore_fitted
from hotloop.tables.frames import as_table
from hotloop.tables.large_rows import sampled_if_large, with_the_rest
from hotloop.tables.large_tables import matrix_pieces, piece_rows, warning_once_a_column
from hotloop.tables.recipe import Recipe, choose_recipe, validates
from hotloop.tables.settings import Settings, is_auto, restored_settings
from hotloop.tables.table import Table, to_host
from hotloop.tables.targets import Classes, Target
from hotloop.tables.training_rows import Part, TrainingRows, prepare_rows

_MOST_ROWS_IN_FLOAT64 = 256


class NotFittedError(InputError, sklearn.exceptions.NotFittedError, AttributeError):
    """An estimator was used before `fit`."""


class Perceptron(Settings):
    """`_fitted` is the model, and is replaced only by a fit that succeeds. `_running` is a copy of it on a device."""

    _kind: ClassVar[str]
    _target_type: ClassVar[type[Target]]
    _fitted: Fitted | None = None
    _running: tuple[dict[str, Any], Trainer] | None = None  # with the placement that it was asked for

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        on_epoch: Callable[[Epoch], object] | None = None,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        max_seconds: float | None = None,
        target_loss: float | None = None,
    ) -> Self:
        """Trains from new weights or, with `warm_start`, from the fitted ones and with the fitted preparation.

        The other options are those of `Trainer.fit`. To resume, give the same parameters and data as the first time.
        """
        self._check_settings()
        earlier, settings, seed = self._fitted if self.warm_start else None, replace(self), self._seed()
        require_callback(on_epoch)
        if checkpoint is not None:
            require_writable(checkpoint)
        if resume:
            seed = run_seed(seed if isinstance(self.random_state, Integral) else None, checkpoint, resume)
            settings.max_iter = planned_epochs(checkpoint) if is_auto(self.max_iter) else self.max_iter
        expect_device(self.device)
        rows = self._rows(X, y, sample_weight, earlier, seed, may_validate=True)
        run = {"checkpoint": checkpoint, "resume": resume, "max_seconds": max_seconds, "target_loss": target_loss}
        return self._train(settings, rows, earlier, seed, on_epoch, run)

    def predict(self, X: Any) -> NDArray[Any]:
        """A label or a number for each row, as a NumPy array."""
        return self._model().target.decode(self._outputs(X))

    def evaluate(self, X: Any, y: Any) -> dict[str, float]:
        """A classifier's `accuracy`, `log_loss` and `auc`, or a regressor's `r2`, `rmse` and `mae`."""
        outputs = self._outputs(X)
        return self._model().target.metrics(outputs, self._targets(y, outputs))

    def save(self, path: PathLike) -> None:
        """Writes the model to one file, which `hl.load` opens on any device."""
        header, tensors = self._model().saved()
        write_model(path, self._kind, header | {"settings": self._saved_settings()}, tensors)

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
            estimator._adopt(restore_fitted(file, cls._target_type))
        estimator._trainer()
        return estimator

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        """One epoch of a warm start, with no rows held out and in the batches of the first call."""
        self._check_settings()
        earlier, settings, seed = self._fitted, replace(self, max_iter=1, warm_start=True), self._seed()
        if earlier and is_auto(self.batch_size):
            settings.batch_size = earlier.batch_size
        rows = self._rows(X, y, sample_weight, earlier, seed, may_validate=False, classes=classes)
        return self._train(settings, rows, earlier, seed, None, {})

    def _rows(
        self, X: Any, y: Any, weights: Any, earlier: Fitted | None, seed: int, may_validate: bool, classes: Any = None
    ) -> TrainingRows:
        table = self._table(X) if earlier else as_table(X)
        table, y, weights = sampled_if_large(self, self._target_type, table, y, weights)
        y = self._targets(y, table)
        target, preparation, seed = (
            (earlier.target, earlier.preparation, earlier.seed) if earlier else (None, None, seed)
        )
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
        recipe, seed = choose_recipe(settings, rows), earlier.seed if earlier else seed
        trainer = self._trainer_to_fit(recipe, seed, earlier)
        watch = rows.validation and _validation_loss(trainer, rows.target, rows.validation)
        best = BestEpoch(trainer, watch, on_epoch, patience=recipe.patience, tolerance=self.tol)
        options = {"shuffle": bool(self.shuffle), "verbose": self.verbose, "on_epoch": best, **run}
        X, y, sample_weight = rows.training
        epochs = trainer.fit(X, y, recipe.epochs, sample_weight=sample_weight, **options)
        best.finish(epochs)
        history = History([epoch.loss for epoch in epochs], best.validation_losses, best.kept_epoch or len(epochs))
        weights = trainer.parameters()
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise DivergedError("The weights stopped being finite in the last step. Lower the learning rate.")
        if self.verbose and watch:
            loss = history.validation_losses[history.kept_epoch - 1]
            report(f"kept epoch {history.kept_epoch}, with a validation loss of {loss:.4f}")
        fitted = Fitted(trainer.model, weights, rows.preparation, rows.target, trainer.batch_size, seed, history)
        if earlier:
            fitted = replace(fitted, history=earlier.history.then(history), target_column=earlier.target_column)
        self._adopt(fitted)
        self._running = self._placement(), trainer
        return self

    def _model(self) -> Fitted:
        if self._fitted is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def _adopt(self, fitted: Fitted) -> None:
        self._fitted, history, columns = fitted, fitted.history, fitted.preparation.columns
        self.n_features_in_, self.columns_ = len(columns), {column.name: column.kind for column in columns}
        self.loss_curve_, self.validation_loss_curve_ = list(history.losses), list(history.validation_losses)
        self.loss_, self.n_iter_, self.kept_epoch_ = history.losses[-1], len(history.losses), history.kept_epoch
        self.best_loss_ = min(history.losses)
        dense = sorted(int(name.removesuffix(".weight")) for name in fitted.weights if name.endswith(".weight"))
        self.coefs_, self.intercepts_ = ([fitted.weights[f"{at}.{x}"] for at in dense] for x in ("weight", "bias"))
        self.n_layers_, self.n_outputs_, self.out_activation_ = len(dense) + 1, fitted.target.outputs, "identity"
        self.__dict__.pop("feature_names_in_", None)
        if fitted.preparation.named:
            self.feature_names_in_ = np.array(list(self.columns_), object)
        if isinstance(fitted.target, Classes):
            self.classes_ = fitted.target.labels
            self.out_activation_ = "logistic" if self.n_outputs_ == 1 else "softmax"

    def _table(self, X: Any) -> Table:
        preparation, table = self._model().preparation, as_table(X)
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
        placement, last = self._running or (None, None)
        self._running = None  # training changes it, and may fail
        wanted = self._placement(), recipe.network, recipe.loss, recipe.optimizer, recipe.batch_size
        goes_on = earlier and recipe.optimizer.schedule == "constant"
        if goes_on and last and (placement, last.model, last.loss, last.optimizer, last.batch_size) == wanted:
            return last
        seed += len(earlier.history.losses) if earlier else 0  # so that the earlier shuffles are not repeated
        options = {"batch_size": recipe.batch_size, "seed": seed, **self._placement()}
        trainer = Trainer(recipe.network, recipe.loss, recipe.optimizer, **options)
        if earlier:
            try:
                check_weights(recipe.network, earlier.preparation.width, earlier.weights)
            except InputError:
                raise InputError("To go on training, hidden_layer_sizes and plain must stay as they were.") from None
            trainer.set_parameters(earlier.weights)
        return trainer

    def _trainer(self) -> Trainer:
        """The fitted model on the device that the parameters name now."""
        fitted, placement = self._model(), self._placement()
        if self._running is None or self._running[0] != placement:
            trainer = Trainer(fitted.network, fitted.target.loss, batch_size=fitted.batch_size, seed=0, **placement)
            trainer.set_parameters(fitted.weights)
            self._running = placement, trainer.build(fitted.preparation.width)
        return self._running[1]

    def _outputs(self, X: Any) -> NDArray[Any]:
        """BLAS rounds a row by its place in the batch. scikit-learn's tolerance for that is finer than fp32."""
        fitted, trainer, table = self._model(), self._trainer(), self._table(X)
        if mapping_of(table.data) is not None and len(table) > piece_rows(len(table.names)):
            with warning_once_a_column():
                return np.concatenate([trainer.predict(fitted.preparation.apply(x)) for x in matrix_pieces(table.data)])
        matrix = fitted.preparation.apply(table)
        if trainer.device == "cpu" and 0 < len(matrix) <= _MOST_ROWS_IN_FLOAT64:
            return fitted.outputs_in_float64(to_host(matrix))
        return to_host(trainer.predict(matrix))


def _validation_loss(trainer: Trainer, target: Target, rows: Part) -> Callable[[], float]:
    X = trainer.to_device(rows.X)  # uploaded once for all epochs

    def loss() -> float:
        losses = target.row_losses(to_host(trainer.predict(X)), rows.y)
        return float(np.average(losses, weights=None if rows.weights is None else rows.weights[:, 0]))

    return loss

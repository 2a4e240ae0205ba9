"""What all estimators of tables share: reading their rows, running and saving.

scikit-learn is slow to import, and the commands do without it. `estimators.py` adds its interface.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.data import arrays
from hotloop.engine.training.progress import report
from hotloop.errors import InputError
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import ModelFile, interpreting, write_model
from hotloop.tables.columns.registry import summary
from hotloop.tables.explaining.background import learn_background
from hotloop.tables.explaining.estimator import Explainable
from hotloop.tables.fitted import Fitted, restore_fitted
from hotloop.tables.frames import as_table
from hotloop.tables.held_out.arguments import AboutRows, weights_to_score
from hotloop.tables.large_rows import refuse_ties, sampled_if_large, with_the_rest
from hotloop.tables.predictor import Predictor
from hotloop.tables.settings import (
    hints_of,
    is_auto,
    placement_of,
    restored_settings,
    saved_settings,
    scorer_of,
)
from hotloop.tables.table import Table
from hotloop.tables.targets import Target, in_order
from hotloop.tables.targets.decisions import Judged
from hotloop.tables.training_rows import Holding, Labelled, TrainingRows, in_validation, prepare_rows


class TableEstimator(Explainable):
    """`_fitted` is the model, and outlasts a fit that fails. `_running` is a copy of it on a device."""

    _kind: ClassVar[str]
    _not_fitted: ClassVar[type[InputError]] = InputError
    _fitted: Fitted | None = None
    _running: Predictor | None = None

    def predict(self, X: Any) -> NDArray[Any]:
        """A label or a number for each row, as a NumPy array."""
        return self._each_piece(self.fitted_.target.decode, X)

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> dict[str, float]:
        """A classifier's `accuracy`, `log_loss` and `auc`, or a regressor's `r2`, `rmse` and `mae`.

        A threshold, or several labels a row, adds `precision`, `recall` and `f1`. A regressor adds the measure of its
        own loss: `deviance`, `pinball_loss`, or for a log target `rmsle`.

        sample_weight: a weight for each row, or the name of a column of X that holds them.
        """
        table = self._table(X)
        targets = self._targets(in_order(y, self.fitted_.target), table, type(self.fitted_.target))
        weights = weights_to_score(sample_weight, table, hints_of(self))
        return self.fitted_.target.metrics(self._predictor().pieces(table), targets, weights)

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
            raise self._not_fitted(f"This {type(self).__name__} is not fitted yet. Call fit first.")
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
        self.loss_curve_, self.validation_loss_curve_ = list(history.losses), list(history.validation_losses)
        self.n_iter_ = len(history.losses) - history.earlier_epochs
        self._describe(fitted)

    @property
    def validation_scores_(self) -> list[float]:
        """With a `scoring`, its value after each epoch."""
        if self._fitted is None or not self._fitted.history.validation_scores:
            raise AttributeError(
                "With no scoring, hotloop validates by the loss. Use validation_loss_curve_ and kept_epoch_."
            )
        return list(self._fitted.history.validation_scores)

    @property
    def best_validation_score_(self) -> float:
        """The highest of `validation_scores_`."""
        return float(np.nanmax(self.validation_scores_))

    def _describe(self, fitted: Fitted) -> None:
        """Sets the attributes of this kind of estimator."""
        raise NotImplementedError

    # What follows is the part of a classifier or a regressor, in `tasks.py`.

    @classmethod
    def _target_type_of(cls, y: Any) -> type[Target]:
        raise NotImplementedError

    @classmethod
    def _target_type_in(cls, file: ModelFile) -> type[Target]:
        raise NotImplementedError

    def _target_for(self, given: Any, y: NDArray[Any], earlier: Target | None, classes: Any) -> Target:
        """For a fit to the y that was `given`, and that `y` has as it was read. It may go on from `earlier`."""
        raise NotImplementedError

    def _needs_held_out_rows(self) -> list[str]:
        """The parameters that ask for something which cannot be done without. It checks them, too."""
        return ["scoring"] if scorer_of(self) else []

    def _check_held_out(self, target: Target, y: NDArray[Any], weights: Any) -> None:
        """Refuses before training what `_finish` could not do with these rows."""

    def _finish(self, rows: TrainingRows, judged: Judged | None) -> Judged | None:
        """Ends a `fit` with what is learned from the model's outputs. It may change those for the held-out rows."""
        raise NotImplementedError

    @classmethod
    def _from_file(cls, file: ModelFile, placement: Mapping[str, Any], given: Mapping[str, Any]) -> Self:
        if given:
            raise InputError(f"{file.path} holds an {cls.__name__}, which takes no {' or '.join(given)}.")
        with interpreting(file.path):
            estimator = cls(**restored_settings(file.header["settings"]), **placement)
            estimator.fitted_ = restore_fitted(file, cls._target_type_in(file))
        estimator._predictor()
        return estimator

    def _rows(
        self,
        table: Table,
        y: Any,
        about: AboutRows,
        earlier: Fitted | None,
        seed: int,
        splits: Callable[[int], bool],
        classes: Any = None,
    ) -> TrainingRows:
        """`splits` says from the number of rows whether some are taken to validate on."""
        hints = hints_of(self)
        given, kind = y, type(earlier.target) if earlier else self._target_type_of(y)
        y = in_order(y, earlier.target if earlier else None)
        table, y, weights = sampled_if_large(self, kind, table, y, about.weights(table, hints))
        y = self._targets(y, table, kind)
        target = self._target_for(given, y, earlier.target if earlier else None, classes)
        preparation = earlier.preparation if earlier else None
        if about.groups is not None or about.time is not None:
            refuse_ties(table)
        own = None if about.X_val is None else self._own_rows(about, target, table)
        seed = earlier.seed if earlier else seed
        holding = Holding(
            about.ties(table, hints),
            seed if own is None and splits(len(y)) else None,
            own,
            is_needed=not is_auto(self.early_stopping) or bool(self._needs_held_out_rows()),
            kinds=about.kinds(table),
        )
        rows = prepare_rows(self, (table, y, weights), holding, target=target, preparation=preparation)
        if self._needs_held_out_rows():
            judged = rows.validation or rows.training  # an ensemble's folds hold all rows out in turn
            self._check_held_out(rows.target, judged.y, rows.own_weights(judged))
        if not earlier:
            background = learn_background(rows.preparation, rows.training.X, rows.training.weights)
            rows = replace(rows, preparation=replace(rows.preparation, background=background))
        if self.verbose and not earlier:
            report("\n".join(summary(rows.preparation.columns)))
        return with_the_rest(rows, (table, y, weights), lambda piece: about.weights(piece, hints))

    def _own_rows(self, about: AboutRows, target: Target, X: Table) -> Labelled:
        with in_validation():
            table = replace(as_table(about.X_val, X.legacy), argument="X_val")
            y = self._targets(in_order(about.y_val, target), table, type(target))
            return table, y, about.validation_weights(table, X, hints_of(self))

    def _table(self, X: Any) -> Table:
        preparation = self.fitted_.preparation
        table = as_table(X, preparation.legacy)
        if not preparation.matches_by_name(table) and len(table.names) != len(preparation.columns):
            raise InputError(
                f"X has {len(table.names)} features, but {type(self).__name__} is expecting "
                f"{len(preparation.columns)} features as input."
            )
        return table

    def _targets(self, y: Any, features: Any, kind: type[Target]) -> NDArray[Any]:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        targets = kind.read(y)
        arrays.require_same_rows(features, targets, "y")
        if len(targets) == 0:
            raise InputError("X and y have no rows.")
        return targets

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

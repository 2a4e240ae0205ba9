"""Dense networks for tables, with the interface of scikit-learn's."""

from dataclasses import dataclass
from typing import Any, Self

import sklearn.exceptions
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin

from hotloop.errors import InputError
from hotloop.messages import listed
from hotloop.scoring.classes import Classes
from hotloop.tables.estimator import TableEstimator
from hotloop.tables.held_out.arguments import weights_to_score
from hotloop.tables.perceptron import Perceptron
from hotloop.tables.settings import hints_of
from hotloop.tables.targets import in_order
from hotloop.tables.targets.numbers import flat
from hotloop.tables.tasks import Classifier, Regressor


class NotFittedError(InputError, sklearn.exceptions.NotFittedError, AttributeError):
    """An estimator was used before `fit`."""


class _ScikitEstimator(TableEstimator, BaseEstimator):
    _not_fitted = NotFittedError

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_running"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def _weights_to_score(self, X: Any, sample_weight: Any) -> Any:
        """scikit-learn's searches pass `score` the `sample_weight` of `fit`, which may be a column's name."""
        is_named = isinstance(sample_weight, str)
        return weights_to_score(sample_weight, self._table(X), hints_of(self)) if is_named else sample_weight


class ScikitClassifier(ClassifierMixin, Classifier, _ScikitEstimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose prediction is right."""
        return super().score(X, in_order(y, self._labels), self._weights_to_score(X, sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class ScikitRegressor(MultiOutputMixin, RegressorMixin, Regressor, _ScikitEstimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions. Of several quantiles, the one nearest to the median counts."""
        from sklearn.metrics import r2_score  # it is slow to import

        predicted = flat(self._each_piece(self._numbers.points, X))
        return r2_score(y, predicted, sample_weight=self._weights_to_score(X, sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie") or self.log_target is True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class MLPClassifier(ScikitClassifier, Perceptron):
    """A dense network that predicts a label from an array, a GPU array, or a pandas, Polars or Arrow frame.

    For several labels a row, y has a column of zeros and ones for each, and so has the prediction.

    It prepares the columns itself: numbers, categories, dates and missing values. Ids and free text are left out, with
    a warning. The parameters have the names and meanings of `sklearn.neural_network.MLPClassifier`, and those that are
    "auto" are chosen by the table's size. These are new or differ:

    plain: dense layers alone on the standardized numbers. "auto" is then ReLU, a constant rate of 1e-3, and no dropout.
    activation: also "gelu" and "silu".
    learning_rate: "constant", or "cosine" or "linear" to fall to zero over `max_iter` epochs.
    early_stopping: watches the loss of the held-out rows, and keeps the best epoch. "auto" is on from 200 rows.
    scoring: a scikit-learn scorer, or its name, that chooses the epoch in place of the loss. None is `score`.
    dropout: the share of each hidden layer's outputs that is dropped in training.
    weight_decay: AdamW's. With `plain`, "auto" is none.
    class_weight: "balanced", or a weight for each label.
    pos_label: of two classes, the one that thresholds and named scorers are about. By default the rarer.
    threshold: the probability from which that class is predicted, or a scorer or its name, such as "f1", for which it
        is tuned on the held-out rows. By default the likeliest class is predicted.
    calibrate: scales and shifts the logits, so that the probabilities fit the held-out rows.
    column_types: "number", "category", "date", "trend", "text" or "ignored" for some columns, by name or position.
    missing_values: more marks that stand for a missing value, such as `[-999]`.
    date_order: "day" or "month", whichever comes first in dates such as 01/02/2024.
    device, precision, deterministic, memory_budget: as for `hl.Trainer`. They may be changed after `fit`.

    After `fit`: `classes_`, `n_features_in_`, `feature_names_in_` (from a frame), `columns_` (each column's type),
    `coefs_`, `intercepts_`, `loss_curve_`, `loss_`, `best_loss_`, `n_iter_`, `n_layers_`, `n_outputs_`,
    `out_activation_`, `validation_loss_curve_`, and `kept_epoch_`, the epoch whose weights it has, counted from 1.
    With a `scoring`, also `validation_scores_` and `best_validation_score_`.
    The curves and `kept_epoch_` run through all warm starts, and `n_iter_` counts the epochs of the last call.
    """

    _kind = "classifier"

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """One epoch over these rows. The first call takes all the `classes`, and its rows decide the preparation."""
        if classes is None and self._fitted is None:
            raise InputError("classes must be passed on the first call to partial_fit.")
        if classes is not None and self._fitted and set(Classes.read(classes).tolist()) != set(self.classes_.tolist()):
            raise InputError(f"classes must stay as they were at first: {listed(self.classes_.tolist())}.")
        return self._partial_fit(X, y, sample_weight, classes)


@dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(ScikitRegressor, Perceptron):
    """A dense network that predicts one or more numbers. Its parameters and attributes are those of `MLPClassifier`.

    It standardizes y as well as X. Predictions and metrics are in y's units, and the loss curves are of the
    standardized y. These take the place of the parameters that are about classes:

    loss: "squared_error", "absolute_error", "huber", "quantile", or for a mean above 0 "poisson", "gamma" or "tweedie".
    quantile: of the loss "quantile": one, by default 0.5, or a rising list, for which `predict` gives a column each.
    power: of the loss "tweedie", from 1 to 2. By default 1.5.
    log_target: learns `log(1 + y)`, and predicts in y's units.
    """

    _kind = "regressor"

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One epoch over these rows. The first call's rows decide the preparation."""
        return self._partial_fit(X, y, sample_weight)

"""Dense networks for tables, with the interface of scikit-learn's."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin

from hotloop.models.perceptron import Perceptron
from hotloop.models.targets import Classes, Numbers


class MLPClassifier(ClassifierMixin, Perceptron):
    """A dense network that predicts a label. It standardizes X, which is an array, a frame or a GPU array of numbers.

    The parameters have the names and meanings of `sklearn.neural_network.MLPClassifier`, with these differences:

    activation: also "gelu" and "silu".
    solver: "adam" or "sgd", at the constant rate `learning_rate_init`.
    batch_size: "auto" is the power of two nearest the square root of the rows, from 32 to 4,096.
    max_iter: "auto" is as many epochs as make 50,000 steps, from 10 to 200.
    early_stopping: watches the loss of the held-out rows, and keeps the best epoch. "auto" is on from 200 rows.
    dropout: the share of each hidden layer's outputs that is dropped in training.
    device, precision, deterministic: as for `hl.Trainer`. They may be changed after `fit`.

    After `fit`: `classes_`, `n_features_in_`, `feature_names_in_` (from a frame), `loss_curve_`, `loss_`, `n_iter_`,
    `validation_loss_curve_`, and `kept_epoch_`, the epoch whose weights the model has, counted from 1.
    """

    _kind, _target_type = "classifier", Classes

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each row's probability of each of `classes_`."""
        return cast(Classes, self._model().target).probabilities(self._outputs(X))


class MLPRegressor(MultiOutputMixin, RegressorMixin, Perceptron):
    """A dense network that predicts one or more numbers. Its parameters and attributes are those of `MLPClassifier`.

    It standardizes y as well as X. Predictions and metrics are in y's units, and the loss curves hold the mean squared
    error of the standardized y.
    """

    _kind, _target_type = "regressor", Numbers

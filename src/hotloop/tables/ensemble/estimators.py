"""Ensembles of dense networks for tables, with the interface of scikit-learn's estimators."""

from dataclasses import dataclass
from typing import Any

from hotloop.tables.ensemble.estimator import EnsembleEstimator
from hotloop.tables.estimators import ScikitClassifier, ScikitRegressor


@dataclass(eq=False, repr=False, kw_only=True)
class EnsembleClassifier(ScikitClassifier, EnsembleEstimator):
    """Many dense networks that differ in their settings, trained at once over folds, and weighted on held-out rows.

    It takes the X of `MLPClassifier`, and prepares the columns alike. What is "auto" suits the device and the table.

    members: how many are trained: 32 on a GPU, and 8 on a CPU.
    folds: each member holds one out, to find its best epoch and its share. By default 8.
    max_seconds: plans a shorter run if the usual one would take longer, and stops it then in any case.
    hidden_layer_sizes, max_iter, batch_size: of every member. `max_iter` counts epochs.
    scoring: chooses each member's epoch. The shares go by the loss.
    weight_decay: of all members. By default each draws its own.
    class_weight, pos_label, threshold, calibrate: as for `MLPClassifier`. The held-out rows are those of all folds.
    column_types, missing_values, date_order, pretrained: likewise.
    random_state, verbose, device, precision, deterministic: likewise.

    After `fit`: `out_of_fold_` (the metrics of `evaluate`, from each fold's members on that fold), `members_`
    (each one's fold, share, settings, kept epoch and validation loss), `n_kept_` and `n_diverged_`. Also `classes_`,
    `n_features_in_`, `feature_names_in_`, `columns_`, `n_iter_`, and `loss_curve_` and `validation_loss_curve_`, which
    are means over the members that were kept.
    """

    _kind = "ensemble classifier"

    def predict_proba(self, X: Any, return_std: bool = False) -> Any:
        """Each row's probability of each of `classes_`.

        return_std: also returns the standard deviation of the members' own probabilities.
        """
        probabilities = self._labels.probabilities
        return self._spread(X, probabilities) if return_std else self._each_piece(probabilities, X)


@dataclass(eq=False, repr=False, kw_only=True)
class EnsembleRegressor(ScikitRegressor, EnsembleEstimator):
    """An ensemble that predicts one or more numbers. It is otherwise as `EnsembleClassifier`.

    loss, quantile, power, log_target: as for `MLPRegressor`.
    """

    _kind = "ensemble regressor"

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """A number for each row, as a NumPy array.

        return_std: also returns the standard deviation of the members' own predictions. It tells where they disagree,
            and leaves out the noise in y.
        """
        return self._spread(X, self.fitted_.target.decode) if return_std else super().predict(X)

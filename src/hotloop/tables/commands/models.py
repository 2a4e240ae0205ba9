"""The estimators as the commands use them: without scikit-learn's interface, whose import takes a second.

They write and read the files of the public estimators.
"""

from dataclasses import dataclass
from typing import Any

from hotloop.tables.ensemble.estimator import EnsembleEstimator
from hotloop.tables.perceptron import Perceptron
from hotloop.tables.tasks import Classifier, Regressor


@dataclass(eq=False, repr=False, kw_only=True)
class _NetworkClassifier(Classifier, Perceptron):
    _kind = "classifier"


@dataclass(eq=False, repr=False, kw_only=True)
class _NetworkRegressor(Regressor, Perceptron):
    _kind = "regressor"


@dataclass(eq=False, repr=False, kw_only=True)
class _EnsembleClassifier(Classifier, EnsembleEstimator):
    _kind = "ensemble classifier"


@dataclass(eq=False, repr=False, kw_only=True)
class _EnsembleRegressor(Regressor, EnsembleEstimator):
    _kind = "ensemble regressor"


NETWORKS: dict[str, Any] = {"classification": _NetworkClassifier, "regression": _NetworkRegressor}
ENSEMBLES: dict[str, Any] = {"classification": _EnsembleClassifier, "regression": _EnsembleRegressor}
BY_KIND = {model._kind: model for model in (*NETWORKS.values(), *ENSEMBLES.values())}

"""A scorer wants an estimator and an X. The X of these stand-ins is the network's outputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from hotloop.scoring.classes import Classes
from hotloop.tables.targets import LabelSets, Numbers, Target
from hotloop.tables.targets.numbers import flat


@dataclass(eq=False)
class _Regressor(RegressorMixin, BaseEstimator):
    target: Numbers

    def predict(self, outputs: NDArray[Any]) -> NDArray[Any]:
        return flat(self.target.points(outputs))

    def truth(self, encoded: NDArray[Any]) -> NDArray[Any]:
        return flat(self.target.truth(encoded))


@dataclass(eq=False)
class _Decider(ClassifierMixin, BaseEstimator):
    """It gives labels alone."""

    target: Classes | LabelSets

    @property
    def classes_(self) -> NDArray[Any]:
        """With several labels a row, the two values of each. Two labels' numbers would pass for two classes."""
        return self.target.labels if isinstance(self.target, Classes) else np.tile([0, 1], (self.target.outputs, 1))

    def predict(self, outputs: NDArray[Any]) -> NDArray[Any]:
        return self.target.decode(outputs)

    def truth(self, encoded: NDArray[Any]) -> NDArray[Any]:
        return self.target.truth(encoded)


class _Classifier(_Decider):
    def predict_proba(self, outputs: NDArray[Any]) -> NDArray[Any]:
        return self.target.probabilities(outputs)


def stand_in(target: Target, of_labels: bool) -> Any:
    """of_labels: a classifier gives no probabilities."""
    if isinstance(target, Numbers):
        return _Regressor(target)
    return _Decider(target) if of_labels else _Classifier(target)

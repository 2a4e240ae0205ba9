"""What ridge regression makes of the many features of a text, as a few inputs of the network."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.tables.columns.statistic import FOLDS, Answers, Readings, Statistic, deviations

_MOST_SCORES = 32  # however many outputs there are
_PENALTY = 2.0  # for rows of features with a length of 1
_ITERATIONS = 15


@dataclass(frozen=True, eq=False)
class LinearScore(Statistic):
    """
    part: which of its column's `features` it reads.
    weights: the mean of those of the folds' regressions.
    """

    part: int
    weights: NDArray[np.float32]
    scale: NDArray[np.float64]

    kind = "linear score"

    @classmethod
    def learn(cls, index: int, part: int, readings: Readings, answers: Answers) -> tuple[Self, NDArray[Any]]:
        weights, scores = _ridge(readings[index].features[part], answers)
        scale = deviations(scores)
        return cls((index,), part, weights, scale), scores / scale

    @property
    def width(self) -> int:
        return len(self.scale)

    def apply(self, readings: Readings) -> NDArray[Any]:
        return readings[self.columns[0]].features[self.part] @ self.weights / self.scale

    def out_of_fold(self, readings: Readings, answers: Answers) -> NDArray[Any]:
        return _ridge(readings[self.columns[0]].features[self.part], answers)[1] / self.scale


def _ridge(features: Any, answers: Answers) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """The mean weights, and each row's scores out of fold. Conjugate gradients solve all folds' regressions at once."""
    targets = answers.centred(_MOST_SCORES).astype(np.float32)
    count, width = targets.shape
    in_fold = answers.folds[:, None] == np.arange(FOLDS)
    counted = np.repeat(answers.weights[:, None] * ~in_fold, width, axis=1).astype(np.float32)
    residual = features.T @ (counted * np.tile(targets, FOLDS))
    weights, direction, size = np.zeros_like(residual), residual.copy(), _dots(residual, residual)
    for _ in range(_ITERATIONS):
        moved = features.T @ (counted * (features @ direction)) + _PENALTY * direction
        step = size / _dots(direction, moved)
        weights += step * direction
        residual -= step * moved
        size, before = _dots(residual, residual), size
        direction = residual + size / before * direction
    scores = (features @ weights).reshape(count, FOLDS, width)[in_fold]
    return weights.reshape(-1, FOLDS, width).mean(axis=1), scores.astype(np.float64)


def _dots(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of each column. They are above 0, so that a regression which is solved can go on."""
    return np.einsum("ij,ij->j", a, b) + np.float32(1e-20)

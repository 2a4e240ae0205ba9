"""From a classifier's logits to its decisions: the positive class, calibration, and the threshold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError, require_number
from hotloop.messages import listed
from hotloop.scoring.classes import Classes
from hotloop.scoring.formulas import expit
from hotloop.sizes import ceil_div
from hotloop.tables.targets import LabelSets
from hotloop.tables.targets.scorers import Scorer, require_scorer

_CANDIDATES_OF_A_CLASS = 128
_FIRST_TRIES = 24
_PULL = (1.0, 0.01)  # of the factor towards 1 and of the offsets towards 0. It counts only beside few rows
_LEAST_FACTOR = 1e-3
_MOST_LOGIT = 30.0  # of a threshold, whose probability must stay below 1
_YES_OR_NO = Classes(np.arange(2))


class Judged(NamedTuple):
    """A model's outputs for held-out rows, their encoded targets, and the user's own weights for them, if any.

    disagreement: if the outputs are those of one fold each, the `Numbers.disagreement` of all folds on each row.
    """

    outputs: NDArray[np.float64]
    y: NDArray[Any]
    weights: NDArray[np.float64] | None
    disagreement: NDArray[np.float64] | None = None


@dataclass(frozen=True)
class Decision:
    """What the user asks for. `threshold` is a given one, and `tuning` the scorer that is to find one."""

    pos_label: Any
    threshold: float | None
    tuning: Scorer | None

    @classmethod
    def of(cls, pos_label: Any, threshold: Any) -> Self:
        if threshold is None:
            return cls(pos_label, None, None)
        if isinstance(threshold, Real):
            require_number("threshold", threshold, positive=True, below=1)
            return cls(pos_label, float(threshold), None)
        require_scorer("threshold, if it is no probability,", threshold)
        return cls(pos_label, None, Scorer("threshold", threshold, of_labels=True))

    def applied(self, target: Classes | LabelSets) -> Classes | LabelSets:
        """With all that needs no held-out rows."""
        labels = target.labels.tolist()
        if self.pos_label is not None and (isinstance(target, LabelSets) or len(labels) > 2):
            raise InputError(f"A positive class is one of two, and there are the labels {listed(labels)}.")
        if isinstance(target, LabelSets):
            return replace(target, thresholds=(self.threshold or 0.5,) * target.outputs)
        if len(labels) > 2 and (self.threshold or self.tuning):
            raise InputError(f"A threshold is between two classes, and there are {listed(labels)}. Use class weights.")
        if self.pos_label is not None:
            if not np.isscalar(self.pos_label) or self.pos_label not in labels:
                raise InputError(f"The positive class must be one of {listed(labels)}, got {self.pos_label!r}.")
            target = replace(target, positive=labels.index(self.pos_label))
        return replace(target, threshold=self.threshold)

    def check(self, target: Classes | LabelSets, y: NDArray[Any], weights: Any) -> None:
        """Before training, on the held-out rows."""
        if self.tuning is None:
            return
        if isinstance(target, LabelSets):
            target, y = _YES_OR_NO, y[:, y.std(axis=0).argmax()].astype(np.intp)
        if np.ptp(y) == 0:
            raise InputError(f"To tune a threshold, the {len(y):,} held-out rows need both classes, and they have one.")
        self.tuning.check(target, y, weights)

    def tuned(self, target: Classes | LabelSets, judged: Judged) -> Classes | LabelSets:
        """With several labels a row, each gets the threshold that is best for it alone."""
        if self.tuning is None:
            return target
        if isinstance(target, Classes):
            return replace(target, threshold=_best_threshold(self.tuning, target, judged))
        return replace(target, thresholds=tuple(_best_threshold(self.tuning, _YES_OR_NO, x) for x in _each(judged)))


def rarer_class(classes: Classes, y: NDArray[Any]) -> Classes:
    """Makes the rarer of two the positive one, or the second if they are level."""
    return (
        replace(classes, positive=int(2 * np.sum(y == classes.labels[1]) <= len(y)))
        if classes.outputs == 1
        else classes
    )


def calibration(target: Classes | LabelSets, judged: Judged) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The factor and the offset for each logit that give the least log loss: Platt's method, for any classes."""
    from scipy.optimize import minimize  # it is slow to import

    if isinstance(target, LabelSets):
        factors, offsets = zip(*(calibration(_YES_OR_NO, own) for own in _each(judged)), strict=True)
        return np.concatenate(factors), np.concatenate(offsets)
    logits, codes = judged.outputs, judged.y
    weights = np.ones(len(codes)) if judged.weights is None else judged.weights / judged.weights.mean()
    start = np.r_[1.0, np.zeros(target.outputs)]
    pull = np.r_[_PULL[0], np.full(target.outputs, _PULL[1])]

    def loss_and_gradient(numbers: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        scaled = numbers[0] * logits + numbers[1:]
        errors = target.probabilities(scaled)
        errors[np.arange(len(codes)), codes] -= 1
        errors = errors[:, -target.outputs :] * weights[:, None]
        loss = weights @ target.row_losses(scaled, codes) + pull @ (numbers - start) ** 2 / 2
        return loss, np.r_[np.sum(errors * logits), errors.sum(axis=0)] + pull * (numbers - start)

    bounds = [(_LEAST_FACTOR, None), *[(None, None)] * target.outputs]
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return np.full(target.outputs, found[0]), found[1:]


def _each(judged: Judged) -> Iterator[Judged]:
    """Of several labels a row, each as a choice between two classes."""
    for logits, y in zip(judged.outputs.T, judged.y.T, strict=True):
        yield Judged(logits[:, None], y.astype(np.intp), judged.weights)


def _best_threshold(scorer: Scorer, classes: Classes, judged: Judged) -> float:
    """The candidates lie halfway between two rows, spread over those of each class. A tie goes to the middle one.

    A scorer is slow, so it gets some of them first, and then those around the best.
    """
    margins = classes.margins(judged.outputs)
    distinct = np.unique(margins)
    if np.ptp(judged.y) == 0:
        return 0.5
    levels = np.linspace(0, 1, _CANDIDATES_OF_A_CLASS)
    lowest = np.unique([np.quantile(margins[judged.y == code], levels, method="nearest") for code in (0, 1)])
    below = np.r_[distinct[0] - 2, distinct][distinct.searchsorted(lowest)]
    candidates = expit(np.clip(np.r_[(below + lowest) / 2, distinct[-1] + 1], -_MOST_LOGIT, _MOST_LOGIT))

    def best_of(places: range) -> int:
        scores = np.nan_to_num(
            [
                scorer(replace(classes, threshold=candidates[x]), judged.outputs, judged.y, judged.weights)
                for x in places
            ],
            nan=-np.inf,
        )
        level = np.flatnonzero(scores == scores.max())
        return places[level[len(level) // 2]]

    step = ceil_div(len(candidates), _FIRST_TRIES)
    near = best_of(range(0, len(candidates), step))
    return float(candidates[best_of(range(max(near - step + 1, 0), min(near + step, len(candidates))))])

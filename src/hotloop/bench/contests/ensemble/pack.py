"""What an engine of `ensemble-train` supplies, and the evidence that is taken from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.bench.contests.contest import Way
from hotloop.bench.contests.ensemble.work import Weights, Work


@dataclass(frozen=True)
class Outcome:
    """Of a training from the first weights. losses: each member's mean in each epoch, as (epochs, members)."""

    losses: NDArray[Any]
    weights: Weights
    steps: int


@dataclass(frozen=True)
class Evidence:
    """The timed run; then a few steps on rows in their own order, with dropout and without."""

    timed: Outcome
    first_steps: Outcome
    first_steps_without_dropout: Outcome


class Pack(ABC):
    """All the members, in one engine."""

    def __init__(self, work: Work) -> None:
        self.work = work

    @abstractmethod
    def reset(self, dropout: bool = True) -> None:
        """Goes back to the first weights and an empty optimizer, and waits for the device."""

    @abstractmethod
    def train(self, rows: NDArray[np.int32], epochs: int, shuffle: bool) -> NDArray[Any]:
        """Trains each member on its line of `rows`, and returns the losses on the host."""

    @abstractmethod
    def weights(self) -> Weights:
        """A copy."""

    @abstractmethod
    def steps(self) -> int:
        """By the optimizer's own counter."""

    def way(self, label: str = "") -> Way:
        return Way(label, partial(self.train, self.work.rows, self.work.sizes.epochs, True), self.reset, self._evidence)

    def _evidence(self, losses: NDArray[Any]) -> Evidence:
        timed = Outcome(losses, self.weights(), self.steps())
        return Evidence(timed, self._first_steps(dropout=True), self._first_steps(dropout=False))

    def _first_steps(self, dropout: bool) -> Outcome:
        self.reset(dropout)
        losses = self.train(self.work.first_rows, 1, False)
        return Outcome(losses, self.weights(), self.steps())

"""The losses of a pack's members in one fit, and what follows from them: best epochs, stops and divergence."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class MemberHistory:
    """
    loss, validation_loss: of shape (epochs, members). With no validation, the second has no rows.
    validation_score: likewise. It has rows only in an ensemble with a `scoring`.
    kept_epoch: for each member, the epoch whose weights it has, from 1.
    best_loss: its validation loss then, or with no validation its training loss. It is infinite if it has diverged.
    diverged: whether its loss stopped being finite before its patience ran out.
    stopped: whether its patience ran out.
    """

    loss: NDArray[np.float64]
    validation_loss: NDArray[np.float64]
    kept_epoch: NDArray[np.int64]
    best_loss: NDArray[np.float64]
    diverged: NDArray[np.bool_]
    stopped: NDArray[np.bool_]
    validation_score: NDArray[np.float64]


class MemberLosses:
    """
    rows: each member's training rows.
    patience: a member stops once more than so many epochs in a row have not beaten its best.
    summed: each member's loss over the epoch in hand.
    scores: if there are any, the highest marks the best epoch, and not the lowest validation loss.
    """

    def __init__(self, rows: NDArray[Any], patience: float) -> None:
        self.rows, self._patience = rows, patience
        self.summed = np.zeros(len(rows))
        self.training = self.validation = self.scores = np.empty((0, len(rows)))

    @property
    def are_finite(self) -> NDArray[np.bool_]:
        return np.isfinite(self.summed + self.training.sum(0))

    def tally(self, summed: NDArray[np.float64]) -> float:
        """Takes in the losses of some steps. Returns the mean of the sound members', as if each had the most rows."""
        self.summed = self.summed + summed
        sound = self.are_finite
        return float((summed / self.rows)[sound].mean() * self.rows.max()) if sound.any() else math.nan

    def end_epoch(self, share: float, validation: NDArray[np.float64] | None, scores: Any = None) -> None:
        """`share` of the epoch has been run."""
        self.training = np.vstack([self.training, self.summed / (share * self.rows)])
        self.summed = np.zeros(len(self.rows))
        if validation is not None:
            self.validation = np.vstack([self.validation, validation])
        if scores is not None:
            self.scores = np.vstack([self.scores, scores])

    @property
    def history(self) -> MemberHistory:
        if len(self.validation):
            kept_epoch, best, stopped = self._best_epochs()
        else:
            kept_epoch, best = np.full(len(self.rows), len(self.training)), self.training[-1:].sum(0)
            stopped = np.zeros(len(self.rows), bool)
        diverged = ~stopped & ~(self.are_finite & np.isfinite(self.validation.sum(0)))
        best = np.where(diverged, np.inf, best)
        return MemberHistory(self.training, self.validation, kept_epoch, best, diverged, stopped, self.scores)

    def _best_epochs(self) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.bool_]]:
        """For each member: its best epoch or 0, the validation loss then, and whether it has stopped."""
        sound = np.logical_and.accumulate(np.isfinite(self.training + self.validation))
        start = np.full((1, len(self.rows)), np.inf)  # from here on, there is a row for before the first epoch
        judged = -self.scores if len(self.scores) else self.validation
        least = np.fmin.accumulate(np.vstack([start, np.where(sound, judged, np.inf)]))
        epoch = np.arange(len(least))[:, None]
        kept = np.maximum.accumulate(np.where(least < np.vstack([start, least[:-1]]), epoch, 0))
        stops = np.vstack([start < 0, sound]) & (epoch - kept > self._patience)
        last = np.where(stops.any(0), stops.argmax(0), len(least) - 1), np.arange(len(self.rows))
        return kept[last], np.vstack([start, self.validation])[kept[last], last[1]], stops.any(0)

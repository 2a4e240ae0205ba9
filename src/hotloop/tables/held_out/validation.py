"""Judging one network on its validation rows after each epoch."""

from functools import partial
from typing import Any

import numpy as np

from hotloop.data.arrays import to_host
from hotloop.data.splits import sample_of_rows
from hotloop.engine.feeds.fingerprint import checksum
from hotloop.engine.trainer import Trainer
from hotloop.engine.training.best_epoch import Scoring
from hotloop.scoring.pieces import paired
from hotloop.tables.predictor import predicted_pieces
from hotloop.tables.targets import row_losses
from hotloop.tables.targets.decisions import Judged
from hotloop.tables.targets.scorers import Scorer
from hotloop.tables.training_rows import TrainingRows

_MOST_ROWS_JUDGED = 200_000
_MOST_OUTPUTS_JUDGED = 1 << 22


class Validation:
    """Its methods are about the trainer's current weights."""

    def __init__(self, trainer: Trainer, rows: TrainingRows, scorer: Scorer | None) -> None:
        assert rows.validation is not None
        self._trainer, self._target, self._part = trainer, rows.target, rows.validation
        self._is_the_users = rows.validates_on_own_rows
        self._X = trainer.to_device(self._part.X)  # uploaded once for all epochs
        self._own_weights = rows.own_weights(self._part)
        self.scoring = None
        if scorer is not None:
            scorer.check(rows.target, self._part.y, self._own_weights)
            self.scoring = Scoring(scorer.name, partial(self._score, scorer))

    def _score(self, scorer: Scorer) -> float:
        judged = self.judged()
        return scorer(self._target, judged.outputs, judged.y, judged.weights)

    def judged(self) -> Judged:
        """All rows, or a sample of very many."""
        count, width = len(self._part.y), self._target.outputs
        rows = np.zeros(count, bool)
        rows[sample_of_rows(count, min(_MOST_ROWS_JUDGED, _MOST_OUTPUTS_JUDGED // width))] = True
        pieces = paired(predicted_pieces(self._trainer, self._X, width), rows)
        outputs = np.vstack([piece[own] for piece, own in pieces], dtype=np.float64)
        return Judged(outputs, self._part.y[rows], None if self._own_weights is None else self._own_weights[rows])

    def loss(self) -> float:
        _, y, weights = self._part
        losses = row_losses(self._target, predicted_pieces(self._trainer, self._X, self._target.outputs), y)
        return float(np.average(losses, weights=None if weights is None else weights[:, 0]))

    def fingerprint(self) -> str | None:
        """For a checkpoint, of what its training rows do not settle."""
        facts = [self.scoring.name] if self.scoring else []
        if self._is_the_users:
            matrices = [to_host(array).reshape(len(array), -1) for array in self._part if array is not None]
            facts += map(_checksum, matrices)
        return " ".join(facts) or None


def _checksum(matrix: Any) -> str:
    return str(checksum(matrix.shape, lambda start, stop: matrix[start:stop]))

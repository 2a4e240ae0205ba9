"""When to stop training, and which epoch's weights to keep."""

import math
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from hotloop.training.progress import Epoch
from hotloop.training.trainer import Trainer


class Stopping:
    """An `on_epoch` that stops once more than `patience` epochs in a row have not beaten the best loss by `tolerance`.

    It watches `validation_loss()` if there is one, and then keeps the best epoch's weights. If not, it watches the
    training loss.
    """

    def __init__(
        self, trainer: Trainer, patience: float, tolerance: float, validation_loss: Callable[[], float] | None
    ) -> None:
        self._trainer, self._patience, self._tolerance = trainer, patience, tolerance
        self._validation_loss = validation_loss
        self._best, self._stale = math.inf, 0
        self._weights: dict[str, NDArray[Any]] | None = None
        self.validation_losses: list[float] = []
        self.kept_epoch = 0

    def __call__(self, epoch: Epoch) -> bool:
        if self._validation_loss is None:
            loss, self.kept_epoch = epoch.loss, epoch.epoch
        else:
            loss = self._validation_loss()
            self.validation_losses.append(loss)
            if loss < self._best:
                self._weights, self.kept_epoch = self._trainer.parameters(), epoch.epoch
        self._stale = 0 if loss < self._best - self._tolerance else self._stale + 1
        self._best = min(self._best, loss)
        return self._stale > self._patience

    def restore_best(self) -> None:
        if self._weights is not None:
            self._trainer.set_parameters(self._weights)

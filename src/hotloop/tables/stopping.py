"""When to stop training, and which epoch's weights to keep."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from hotloop.engine.trainer import Trainer
from hotloop.engine.training.progress import Epoch
from hotloop.tables.fitted import History


class Stopping:
    """An `on_epoch` that stops once more than `patience` epochs in a row have not beaten the best loss by `tolerance`.

    It watches `validation_loss()` if there is one, and then keeps the best epoch's weights. If not, it watches the
    training loss. `callback` is the user's own `on_epoch`, whose state is saved with this one's.
    """

    def __init__(
        self,
        trainer: Trainer,
        patience: float,
        tolerance: float,
        validation_loss: Callable[[], float] | None,
        callback: Any,
    ) -> None:
        self._trainer, self._patience, self._tolerance = trainer, patience, tolerance
        self._validation_loss, self._callback = validation_loss, callback
        self._best, self._stale, self._kept_epoch = math.inf, 0, 0
        self._weights: dict[str, NDArray[Any]] = {}
        self._validation_losses: list[float] = []

    def __call__(self, epoch: Epoch) -> bool:
        self._observe(epoch)
        paused = self._callback is not None and self._callback(epoch)
        return bool(paused) or self._stale > self._patience

    def finish(self, epochs: list[Epoch]) -> History:
        """Gives the trainer the best weights. A last epoch that a time limit cut short competes too."""
        if self._validation_loss and len(self._validation_losses) < len(epochs):
            self._observe(epochs[-1])
        if self._weights:
            self._trainer.set_parameters(self._weights)
        return History([epoch.loss for epoch in epochs], self._validation_losses, self._kept_epoch or len(epochs))

    def state_dict(self) -> dict[str, Any]:
        return {
            "best": self._best,
            "stale": self._stale,
            "kept_epoch": self._kept_epoch,
            "weights": self._weights,
            "validation_losses": self._validation_losses,
            "callback": self._callback.state_dict() if hasattr(self._callback, "state_dict") else None,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> bool:
        """Returns whether the run had ended."""
        self._best, self._stale, self._kept_epoch = state["best"], state["stale"], state["kept_epoch"]
        self._weights, self._validation_losses = state["weights"], state["validation_losses"]
        has_state = state["callback"] is not None and hasattr(self._callback, "load_state_dict")
        return bool(has_state and self._callback.load_state_dict(state["callback"])) or self._stale > self._patience

    def _observe(self, epoch: Epoch) -> None:
        loss = epoch.loss
        if self._validation_loss:
            self._validation_losses.append(loss := self._validation_loss())
            if loss < self._best:
                self._weights, self._kept_epoch = self._trainer.parameters(), epoch.epoch
        self._stale = 0 if loss < self._best - self._tolerance else self._stale + 1
        self._best = min(self._best, loss)

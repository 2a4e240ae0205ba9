"""Validating after each epoch, keeping the best epoch's weights, and stopping when they no longer improve."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from hotloop.engine.training.progress import Epoch, report
from hotloop.engine.training.supervision import require_callback
from hotloop.errors import InputError


class HasWeights(Protocol):
    def parameters(self) -> dict[str, NDArray[Any]]: ...

    def set_parameters(self, parameters: Mapping[str, Any]) -> None: ...


class Scoring(NamedTuple):
    """What chooses the epoch in place of the validation loss. Higher is better, and NaN is never the best.

    score: of the current weights: a number, or in a pack an array with that of each member.
    """

    name: str
    score: Callable[[], Any]


class BestEpoch:
    """An `on_epoch` for `Trainer.fit`. A checkpoint holds its state, and that of the user's own `callback`.

    validation_loss: of the trainer's current weights. With None it watches the training loss, and keeps no weights.
    scoring: goes with a `validation_loss`.
    patience, tolerance: it stops once more than `patience` epochs in a row have not beaten the best by `tolerance`.
    fingerprint: of the validation data, so that a run cannot be resumed with other data.
    before_callback: lets the trainer's owner show the current weights to the callback.
    """

    def __init__(
        self,
        trainer: HasWeights,
        validation_loss: Callable[[], float] | None,
        callback: Any,
        *,
        scoring: Scoring | None = None,
        patience: float = math.inf,
        tolerance: float = 0.0,
        fingerprint: object = None,
        verbose: bool = False,
        before_callback: Callable[[Epoch], None] = lambda epoch: None,
    ) -> None:
        require_callback(callback)
        self._trainer = trainer
        self._validation_loss, self._scoring = validation_loss, scoring
        self._callback, self._before_callback = callback, before_callback
        self._patience, self._tolerance = patience, tolerance
        self._fingerprint = fingerprint
        self._verbose = verbose
        self._best_loss = math.inf
        self._stale_epochs = 0
        self._weights: Mapping[str, NDArray[Any]] = {}
        self.snapshot: Callable[[], Mapping[str, NDArray[Any]]] = trainer.parameters  # or a cheaper way to keep them
        self.kept_epoch = 0  # counted from 1. It stays 0 until a validation loss is finite.
        self.validation_losses: list[float] = []
        self.validation_scores: list[float] = []

    def __call__(self, epoch: Epoch) -> bool:
        self._observe(epoch)
        paused = False
        if self._callback is not None:
            self._before_callback(epoch)
            paused = self._callback(self._validated(epoch))
        return bool(paused) or self._stale_epochs > self._patience

    def finish(self, epochs: list[Epoch]) -> list[Epoch]:
        """Gives the trainer the best weights, and the epochs their validation losses.

        A last epoch that a time limit cut short competes too.
        """
        if self._validation_loss and len(self.validation_losses) < len(epochs):
            self._observe(epochs[-1])
        if self.kept_epoch < len(epochs):  # setting the same ones would lose the weights behind a moving average
            self.restore()
        return list(map(self._validated, epochs))

    def restore(self) -> None:
        """Gives the trainer the best weights so far, if there are any."""
        if self._weights:
            self._trainer.set_parameters(self._weights)

    def state_dict(self) -> dict[str, Any]:
        return {
            "validation": self._fingerprint,
            "best": self._best_loss,
            "stale": self._stale_epochs,
            "kept_epoch": self.kept_epoch,
            "weights": self._weights,
            "validation_losses": self.validation_losses,
            "validation_scores": self.validation_scores,
            "callback": state_of_callback(self._callback),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> bool:
        """Returns whether the run had ended."""
        state = _from_first_translator(state) if "losses" in state else state
        if state.get("validation", self._fingerprint) != self._fingerprint:
            raise InputError(
                "The checkpoint is of a run with other validation data or scoring, so it cannot be resumed here."
            )
        self._best_loss, self._stale_epochs = state["best"], state["stale"]
        self._weights, self.kept_epoch = state["weights"], state["kept_epoch"]
        self.validation_losses = state["validation_losses"]
        self.validation_scores = state.get("validation_scores", [])
        restorable = state["callback"] is not None and hasattr(self._callback, "load_state_dict")
        callback_ended = restorable and self._callback.load_state_dict(state["callback"])
        return bool(callback_ended) or self._stale_epochs > self._patience

    def _validated(self, epoch: Epoch) -> Epoch:
        if not self._validation_loss:
            return epoch
        at = epoch.epoch - 1
        return epoch.validated(self.validation_losses[at], self.validation_scores[at] if self._scoring else None)

    def _observe(self, epoch: Epoch) -> None:
        loss = epoch.loss
        if self._validation_loss:
            loss = self._validation_loss()
            self.validation_losses.append(loss)
            figures = f"loss {loss:.4f}"
            if self._scoring:
                score = self._scoring.score() if math.isfinite(loss) else math.nan
                self.validation_scores.append(score)
                loss, figures = -score, f"{figures}, {self._scoring.name} {score:.4f}"
            if loss < self._best_loss:
                self._weights, self.kept_epoch = self.snapshot(), epoch.epoch
            if self._verbose:
                report(f"  validation {figures}" + (", the best so far" if loss < self._best_loss else ""))
        self._stale_epochs = 0 if loss < self._best_loss - self._tolerance else self._stale_epochs + 1
        self._best_loss = min(self._best_loss, loss)


def state_of_callback(callback: Any) -> Any:
    """For a checkpoint. It is None if the user's callback keeps none."""
    if not hasattr(callback, "state_dict"):
        return None
    if not hasattr(callback, "load_state_dict"):
        warnings.warn("on_epoch has no load_state_dict, so a resumed run will not restore its state.", stacklevel=1)
    return callback.state_dict()


@contextmanager
def unchanged_by_failure(model: object) -> Iterator[None]:
    """A model shows its callback the weights of a fit in progress. If the fit fails, it is again what it was before."""
    before = dict(vars(model))
    try:
        yield
    except BaseException:
        vars(model).clear()
        vars(model).update(before)
        raise


def _from_first_translator(state: Mapping[str, Any]) -> dict[str, Any]:
    """A translator's checkpoint in format 1 has only the losses, and the weights under "best"."""
    losses = state["losses"]
    best = min(filter(math.isfinite, losses), default=math.inf)
    weights = state["best"]
    kept_epoch = losses.index(best) + 1 if weights else 0
    renamed = {"weights": weights, "validation_losses": losses}
    return {**state, **renamed, "kept_epoch": kept_epoch, "best": best, "stale": 0}

"""Watching the members of a pack through a fit, and keeping the weights of each one's best epoch."""

import math
import warnings
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.engine.network import Network
from hotloop.engine.training.average import SPARE
from hotloop.engine.training.best_epoch import Scoring, state_of_callback
from hotloop.engine.training.member_losses import MemberLosses
from hotloop.engine.training.progress import Epoch, report
from hotloop.engine.training.supervision import require_callback
from hotloop.errors import DivergedError, InputError
from hotloop.ir import DType
from hotloop.ops.memory import assign, buffer

_BEST = "best"  # the family that has each member's weights of its best epoch
_CHOSEN = "chosen members"


class MemberWarning(UserWarning):
    """Some members have diverged."""


class _BestWeights:
    """They never leave the device, but for a checkpoint."""

    def __init__(self, network: Network) -> None:
        self._network = network
        if _BEST not in network.store.families:
            network.store.allocate(_BEST, network.store.trained)
        self._copies: dict[str, Callable[[], None]] = {}

    def keep(self, members: NDArray[np.bool_]) -> None:
        self._copy("parameter", [_BEST], members)

    def restore(self, members: NDArray[np.bool_]) -> None:
        self._copy(_BEST, [x for x in ("parameter", "mirror", SPARE) if x in self._network.store.families], members)

    def _copy(self, source: str, targets: list[str], members: NDArray[np.bool_]) -> None:
        network = self._network
        if not members.any():
            return
        network.set(_CHOSEN, members.astype(int).tolist())
        if source not in self._copies:
            chosen = buffer(_CHOSEN, dtype=DType.INT) > 0
            roots = [
                assign(segment.flat(x, DType.BF16 if x == "mirror" else DType.REAL), segment.flat(source), chosen)
                for segment in network.store.trained
                for x in targets
            ]
            program = network.backend.compile(roots, network.buffers)
            self._copies[source] = lambda: program.run({})
        self._copies[source]()


class MemberWatch:
    """An `on_epoch` for a pack, as `BestEpoch` is for one model. An epoch's record has the means over the members.

    rows, patience: as for `MemberLosses`.
    validation_loss: of each member's current weights.
    """

    def __init__(
        self,
        network: Network,
        rows: NDArray[Any],
        validation_loss: Callable[[], NDArray[np.float64]] | None,
        callback: Any,
        patience: float,
        fingerprint: object,
        verbose: bool,
        scoring: Scoring | None = None,
    ) -> None:
        require_callback(callback)
        self._network, self._validation_loss, self._callback = network, validation_loss, callback
        self._fingerprint, self._verbose, self._scoring = fingerprint, verbose, scoring
        self._weights = _BestWeights(network) if validation_loss else None
        self.losses = MemberLosses(rows, patience)

    def __call__(self, epoch: Epoch) -> bool:
        self._observe(share=1.0)
        paused = self._callback is not None and self._callback(self._validated(epoch))
        return bool(paused) or self._has_ended()

    def finish(self, epochs: list[Epoch]) -> list[Epoch]:
        """Gives each member its best weights. A last epoch that a time limit cut short competes too."""
        if len(self.losses.training) < len(epochs):
            self._observe(share=epochs[-1].rate * epochs[-1].seconds / self.losses.rows.max())
        self.restore()
        diverged, count = np.flatnonzero(self.losses.history.diverged), len(self.losses.rows)
        if len(diverged) == count:
            raise DivergedError("The loss of every member stopped being finite. Lower the learning rates.")
        if len(diverged):
            which = ", ".join(map(str, diverged[:10])) + (" and others" if len(diverged) > 10 else "")
            warnings.warn(f"{len(diverged):,} of {count:,} members diverged: {which}.", MemberWarning, stacklevel=6)
        return list(map(self._validated, epochs))

    def restore(self) -> None:
        """Setting the latest weights again would lose those behind a moving average."""
        kept_epoch, broken = self.losses.history.kept_epoch, ~self.losses.are_finite
        if self._weights:
            self._weights.restore((kept_epoch > 0) & (broken | (kept_epoch < len(self.losses.training))))
        slots = (array for name, array in self._network.store.families.items() if name.startswith("optimizer:"))
        for array, member in product(slots, np.flatnonzero(broken)):  # so that it can train on
            self._network.backend.fill(array[member], 0)

    def state_dict(self) -> dict[str, Any]:
        return {
            "validation": self._fingerprint,
            "losses": [self.losses.summed, self.losses.training, self.losses.validation],
            **({"scoring": self._scoring.name, "scores": self.losses.scores} if self._scoring else {}),
            "weights": self._network.store.read(_BEST) if self._weights else {},
            "callback": state_of_callback(self._callback),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> bool:
        """Returns whether the run had ended."""
        if (state["validation"], state.get("scoring")) != (self._fingerprint, self._scoring and self._scoring.name):
            raise InputError(
                "The checkpoint is of a run with other validation data or scoring, so it cannot be resumed here."
            )
        self.losses.summed, self.losses.training, self.losses.validation = state["losses"]
        self.losses.scores = state.get("scores", self.losses.scores)
        if self._weights:
            self._network.store.write(state["weights"], _BEST)
        restorable = state["callback"] is not None and hasattr(self._callback, "load_state_dict")
        return bool(restorable and self._callback.load_state_dict(state["callback"])) or self._has_ended()

    def _observe(self, share: float) -> None:
        scores = self._scoring.score() if self._scoring else None
        self.losses.end_epoch(share, self._validation_loss() if self._validation_loss else None, scores)
        if self._weights:
            history = self.losses.history
            self._weights.keep(history.kept_epoch == len(history.loss))
            if self._verbose:
                mean, least = _mean(history.validation_loss[-1]), history.best_loss.min()
                line = f"  validation loss {mean:.4f} on average, and {least:.4f} at best"
                if self._scoring:
                    line += f"; {self._scoring.name} {_mean(history.validation_score[-1]):.4f} on average"
                report(line)

    def _has_ended(self) -> bool:
        history = self.losses.history
        return bool((history.stopped | history.diverged).all())

    def _validated(self, epoch: Epoch) -> Epoch:
        if not self._validation_loss:
            return epoch
        losses, at = self.losses, epoch.epoch - 1
        return epoch.validated(_mean(losses.validation[at]), _mean(losses.scores[at]) if self._scoring else None)


def _mean(losses: NDArray[np.float64]) -> float:
    return float(losses[np.isfinite(losses)].mean()) if np.isfinite(losses).any() else math.nan

"""One run of a translator's training, which ends with the weights of its best epoch."""

import math
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.engine.trainer import Trainer
from hotloop.engine.training.progress import Epoch
from hotloop.errors import DivergedError, InputError
from hotloop.text.corpus import Corpus

_ADVICE = "Lower the learning rate."


class Watch:
    """An `on_epoch` that validates, keeps the best weights, and then calls the user's own. A checkpoint holds it."""

    def __init__(self, trainer: Trainer, validation: Corpus | None, callback: Any, say: Callable[[str], None]) -> None:
        if callback is not None and not callable(callback):
            raise InputError(f"on_epoch must be a function of an epoch's record, got {callback!r}.")
        if hasattr(callback, "state_dict") != hasattr(callback, "load_state_dict"):
            raise InputError("on_epoch needs both state_dict and load_state_dict, or neither.")
        self._trainer, self._validation, self._callback, self._say = trainer, validation, callback, say
        self._digest = validation and [zlib.crc32(side.values.tobytes()) for side in validation.inputs]
        self._best: dict[str, NDArray[Any]] = {}
        self.losses: list[float] = []

    def __call__(self, epoch: Epoch) -> object:
        self._validate()
        return self._callback is not None and self._callback(epoch)

    def finish(self, epochs: int) -> int:
        """Sets the best weights, and returns the number of their epoch. The last of `epochs` may be a part of one."""
        if self._validation is None:
            return epochs
        if len(self.losses) < epochs:
            self._validate()
        if not self._best:
            raise DivergedError(f"The validation loss became {self.losses[-1]}. {_ADVICE}")
        self._trainer.set_parameters(self._best)
        return self.losses.index(min(self.losses)) + 1

    def state_dict(self) -> dict[str, Any]:
        own = self._callback.state_dict() if hasattr(self._callback, "state_dict") else None
        return {"validation": self._digest, "losses": self.losses, "best": self._best, "callback": own}

    def load_state_dict(self, state: Mapping[str, Any]) -> object:
        if state["validation"] != self._digest:
            raise InputError("The checkpoint is of a run with other validation pairs, so it cannot be resumed here.")
        self.losses, self._best = list(state["losses"]), dict(state["best"])
        restorable = state["callback"] is not None and hasattr(self._callback, "load_state_dict")
        return restorable and self._callback.load_state_dict(state["callback"])

    def _validate(self) -> None:
        if self._validation is not None:
            loss = self._trainer.mean_loss(self._validation.inputs, self._validation.labels)
            if improved := loss < min(self.losses, default=math.inf):
                self._best = self._trainer.parameters()
            self.losses.append(loss)
            self._say(f"  validation loss {loss:.4f}{', the best so far' * improved}")


def train(trainer: Trainer, corpus: Corpus, epochs: int, watch: Watch, **options: Any) -> dict[str, Any]:
    """`options` are for `Trainer.fit`. Returns the run's part of `Translator.summary_`."""
    began = time.perf_counter()
    try:
        history = trainer.fit(corpus.inputs, corpus.labels, epochs, on_epoch=watch, **options)
    except DivergedError as error:  # the rest of a Trainer's advice is of settings that a translator lacks
        raise DivergedError(f"{str(error).partition('. ')[0]}. {_ADVICE}") from None
    kept = watch.finish(len(history))
    if not all(np.isfinite(array).all() for array in trainer.parameters().values()):
        raise DivergedError(f"The weights stopped being finite in the last step. {_ADVICE}")
    return {
        "loss": [epoch.loss for epoch in history],
        "validation_loss": watch.losses,
        "kept_epoch": kept,
        "step_seconds": sum(epoch.seconds for epoch in history),
        "training_seconds": time.perf_counter() - began,
    }

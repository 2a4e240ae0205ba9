"""One run of a text model's training, and the part of `summary_` that tells of it."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.engine.trainer import Trainer
from hotloop.engine.training.progress import Epoch
from hotloop.errors import DivergedError

_ADVICE = "Lower the learning rate."


def train(trainer: Trainer, fit: Callable[[], list[Epoch]]) -> dict[str, Any]:
    """`fit` runs `trainer.fit`. If it validates, it leaves the weights of the best epoch."""
    began = time.perf_counter()
    try:
        history = fit()
    except DivergedError as error:  # the rest of a Trainer's advice is of settings that a text model lacks
        raise DivergedError(f"{str(error).partition('. ')[0]}. {_ADVICE}") from None
    losses = [epoch.validation_loss for epoch in history if epoch.validation_loss is not None]
    finite = list(filter(math.isfinite, losses))
    if losses and not finite:
        raise DivergedError(f"The validation loss became {losses[-1]}. {_ADVICE}")
    if not all(np.isfinite(array).all() for array in trainer.parameters().values()):
        raise DivergedError(f"The weights stopped being finite in the last step. {_ADVICE}")
    return {
        "loss": [epoch.loss for epoch in history],
        "validation_loss": losses,
        "kept_epoch": losses.index(min(finite)) + 1 if losses else len(history),
        "step_seconds": sum(epoch.seconds for epoch in history),
        "training_seconds": time.perf_counter() - began,
    }

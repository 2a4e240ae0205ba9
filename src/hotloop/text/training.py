"""One run of a translator's training, which ends with the weights of its best epoch."""

import time
import zlib
from functools import partial
from typing import Any

import numpy as np

from hotloop.engine.trainer import Trainer
from hotloop.engine.training.best_epoch import BestEpoch
from hotloop.engine.training.checkpoint import open_checkpoint
from hotloop.errors import DivergedError
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import interpreting
from hotloop.text.corpus import Corpus

_ADVICE = "Lower the learning rate."


def began_in_format_1(checkpoint: PathLike | None) -> bool:
    """Such a run left its sources' spaces alone, and gave a large script no room. Only the same tokens resume it."""
    file = open_checkpoint(checkpoint)
    with interpreting(file.path):
        return bool((file.header["callback"] or {}).get("began_in_format_1", True))


class _BestEpochOfText(BestEpoch):
    """Also notes in each checkpoint how the run's text was prepared."""

    in_format_1 = False

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"began_in_format_1": self.in_format_1}


def train(
    trainer: Trainer,
    corpus: Corpus,
    validation: Corpus | None,
    epochs: int,
    *,
    on_epoch: Any,
    verbose: bool,
    in_format_1: bool,
    **options: Any,
) -> dict[str, Any]:
    """`options` are for `Trainer.fit`. Returns the run's part of `Translator.summary_`."""
    began = time.perf_counter()
    validation_loss = fingerprint = None
    if validation is not None:
        validation_loss = partial(trainer.mean_loss, validation.inputs, validation.labels)
        fingerprint = [zlib.crc32(side.values.tobytes()) for side in validation.inputs]
    best = _BestEpochOfText(trainer, validation_loss, on_epoch, fingerprint=fingerprint, verbose=verbose)
    best.in_format_1 = in_format_1
    try:
        history = trainer.fit(corpus.inputs, corpus.labels, epochs, on_epoch=best, verbose=verbose, **options)
    except DivergedError as error:  # the rest of a Trainer's advice is of settings that a translator lacks
        raise DivergedError(f"{str(error).partition('. ')[0]}. {_ADVICE}") from None
    best.finish(history)
    if validation is not None and not best.kept_epoch:
        raise DivergedError(f"The validation loss became {best.validation_losses[-1]}. {_ADVICE}")
    if not all(np.isfinite(array).all() for array in trainer.parameters().values()):
        raise DivergedError(f"The weights stopped being finite in the last step. {_ADVICE}")
    return {
        "loss": [epoch.loss for epoch in history],
        "validation_loss": best.validation_losses,
        "kept_epoch": best.kept_epoch or len(history),
        "step_seconds": sum(epoch.seconds for epoch in history),
        "training_seconds": time.perf_counter() - began,
    }

"""One run of a translator's training, which ends with the weights of its best epoch."""

import zlib
from functools import partial
from typing import Any

from hotloop.engine.trainer import Trainer
from hotloop.engine.training.best_epoch import BestEpoch
from hotloop.engine.training.checkpoint import open_checkpoint
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import interpreting
from hotloop.text.training import train
from hotloop.text.translation.corpus import Corpus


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


def train_on_pairs(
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
    validation_loss = fingerprint = None
    if validation is not None:
        validation_loss = partial(trainer.mean_loss, validation.inputs, validation.labels)
        fingerprint = [zlib.crc32(side.values.tobytes()) for side in validation.inputs]
    best = _BestEpochOfText(trainer, validation_loss, on_epoch, fingerprint=fingerprint, verbose=verbose)
    best.in_format_1 = in_format_1
    fit = partial(trainer.fit, corpus.inputs, corpus.labels, epochs, on_epoch=best, verbose=verbose, **options)
    return train(trainer, lambda: best.finish(fit()))

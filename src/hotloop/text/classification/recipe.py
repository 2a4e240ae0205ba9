"""The values that the sizes of the model and of the data give to a classifier's open settings."""

from dataclasses import dataclass

from hotloop import nn, optim
from hotloop.data.sequences import Flat
from hotloop.sizes import ceil_div
from hotloop.text.pretrained.architecture import Architecture
from hotloop.text.pretrained.tuning import optimizer_for, usual_rate

LOSS = nn.CrossEntropy(label_smoothing=0.1)

_BATCH_SIZES = ((4000, 64), (1000, 32), (200, 16), (0, 8))  # from so many texts up, the texts in a batch
_MOST_BATCH_TOKENS = 8192  # which bounds the memory of a step on long texts
_USUAL_BATCH = 64  # for which `usual_rate` holds
_FEWEST_EPOCHS, _MOST_EPOCHS = 2, 30
_HEAD_FACTOR, _LARGEST_HEAD_RATE = 10, 2e-3
_FEWEST_TO_VALIDATE, _VALIDATION_TEXTS = 200, 500


@dataclass(frozen=True)
class Recipe:
    """batch_tokens: batches are packed with this many tokens, which on average is `batch_size` texts."""

    epochs: int
    batch_size: int
    batch_tokens: int
    optimizer: optim.AdamW


def validation_share(texts: int) -> float:
    """About 500 texts, within a fiftieth and a tenth of them. Too few would choose an epoch by chance."""
    return 0.0 if texts < _FEWEST_TO_VALIDATE else min(0.1, max(0.02, _VALIDATION_TEXTS / texts))


def recipe_for(
    architecture: Architecture,
    tokens: Flat,
    *,
    epochs: int | None,
    batch_size: int | None,
    learning_rate: float | None,
    lora: int | None,
    has_new_head: bool,
) -> Recipe:
    """Fewer texts get smaller batches, a lower rate and more epochs. A new head has further to go than the body."""
    texts = len(tokens.lengths)
    batch_size = int(batch_size or _usual_batch_size(tokens))
    epochs = int(epochs or min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, round(6 * (10_000 / texts) ** 0.4))))
    rate = learning_rate or float(f"{usual_rate(architecture, lora) * min(1, batch_size / _USUAL_BATCH) ** 0.5:.2g}")
    head_rate = max(rate, min(_HEAD_FACTOR * rate, _LARGEST_HEAD_RATE)) if has_new_head and not lora else rate
    optimizer = optimizer_for(float(rate), epochs * ceil_div(texts, batch_size), {"head": float(head_rate)})
    return Recipe(epochs, batch_size, _batch_tokens(batch_size * tokens.lengths.mean()), optimizer)


def _usual_batch_size(tokens: Flat) -> int:
    size = next(size for least, size in _BATCH_SIZES if len(tokens.lengths) >= least)
    return max(1, min(size, int(_MOST_BATCH_TOKENS / max(1, tokens.lengths.mean()))))


def _batch_tokens(wanted: float) -> int:
    """Rounded down to four significant bits. The engine would round any other number up to one of those."""
    unit = 1 << max(0, int(wanted).bit_length() - 4)
    return max(1, int(wanted / unit) * unit)

"""A language model's settings, and the values that the corpus and the device give to those that are left open."""

import math
from dataclasses import dataclass, replace
from typing import Any

from hotloop import nn, optim
from hotloop.errors import InputError, require_integer, require_number
from hotloop.ops.tokens.pattern import require_heads
from hotloop.sizes import ceil_div, round_up
from hotloop.text.language.corpus import Windows
from hotloop.text.pretrained import tuning
from hotloop.text.pretrained.architecture import Architecture
from hotloop.text.pretrained.model import Pretrained
from hotloop.text.subwords import SMALLEST_VOCABULARY

OF_THE_SHAPE = ("width", "heads", "layers", "feed_forward", "vocab_size")

# From so many tokens up: the width, the layers, the tokens in a window, and the dropout.
# A CPU is a thousand times slower, so there the time decides the size, and not the text.
_SIZES = {
    "cuda": (
        (100_000_000, 768, 12, 1024, 0.0),
        (10_000_000, 512, 8, 1024, 0.05),
        (2_000_000, 384, 6, 512, 0.1),
        (200_000, 256, 4, 512, 0.2),
        (40_000, 128, 4, 256, 0.2),
        (0, 64, 3, 256, 0.2),
    ),
    "cpu": ((300_000, 128, 3, 256, 0.0), (60_000, 128, 3, 256, 0.1), (0, 64, 3, 256, 0.1)),
}
_LARGEST_BATCH = {"cuda": 65536, "cpu": 4096}
_MOST_EPOCHS = 40
_TOKENS_FOR_MOST_EPOCHS = 180_000  # on a GPU
_TOKENS_IN_A_RUN_ON_A_CPU = 2_000_000
_DECAYS_IN_A_RUN = 4.0  # at the peak rate, a weight that got no gradient would shrink by e so many times
_TUNING_EPOCHS, _LONGEST_TUNING_WINDOW = 3, 1024


@dataclass(frozen=True)
class Settings:
    """`hl.LanguageModel` explains the fields. None leaves one open."""

    width: int | None = None
    heads: int | None = None
    layers: int | None = None
    feed_forward: int | None = None
    vocab_size: int | None = None
    dropout: float | None = None
    epochs: int | None = None
    batch_tokens: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    max_length: int | None = None
    lora: int | None = None
    validation_fraction: float | None = None

    def __post_init__(self) -> None:
        counts = ("width", "heads", "layers", "feed_forward", "epochs", "batch_tokens", "max_length", "lora")
        tuning.check_settings(self.learning_rate, **{name: getattr(self, name) for name in counts})
        if self.vocab_size is not None:
            require_integer("vocab_size", self.vocab_size, least=SMALLEST_VOCABULARY)
        for name in ("dropout", "validation_fraction"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), below=1)
        if self.weight_decay is not None:
            require_number("weight_decay", self.weight_decay)


@dataclass(frozen=True)
class Shape:
    """Of a model that is trained from nothing."""

    width: int
    heads: int
    layers: int
    feed_forward: int
    max_length: int
    dropout: float


@dataclass(frozen=True)
class Recipe:
    """How a run trains. `model` has the run's dropout, and any LoRA is yet to be put around it."""

    model: nn.Decoder
    optimizer: optim.AdamW
    epochs: int
    batch_tokens: int


def vocabulary_size(settings: Settings, characters: int, script_merges: int) -> int:
    """It grows with the root of the text's size. Small tokens are met more often, and spell new words better.

    script_merges: those that only put characters together. A script with hundreds of characters gets room for them.
    """
    if settings.vocab_size:  # the tokenizer reserves memory for all that it is asked for
        return min(settings.vocab_size, SMALLEST_VOCABULARY + 4 * characters)
    return _power_of_two_near(0.6 * math.sqrt(characters), 512, 32768) + script_merges // 256 * 256


def shape_for(settings: Settings, tokens: int, device: str) -> Shape:
    _, width, layers, max_length, dropout = next(size for size in _SIZES[device] if tokens >= size[0])
    width = settings.width or (round_up(width, 2 * settings.heads) if settings.heads else width)
    counts = range(max(2, width // 64), width)
    heads = settings.heads or next((count for count in counts if width % (2 * count) == 0), 1)
    require_heads(width, heads)
    if width % (2 * heads):
        raise InputError(f"A head needs an even number of columns, got width {width} and {heads} heads.")
    feed_forward = settings.feed_forward or round_up(8 * width // 3, 64)
    dropout = dropout if settings.dropout is None else settings.dropout
    return Shape(width, heads, settings.layers or layers, feed_forward, settings.max_length or max_length, dropout)


def held_out_share(settings: Settings, windows: int, tokens: int) -> float:
    """Enough to tell two epochs apart. A corpus that is too small to spare that is all trained on."""
    if settings.validation_fraction is not None:
        return settings.validation_fraction
    if windows < 10 or tokens < 4000:
        return 0.0
    return min(0.1, min(max(16384, tokens / 100), 500_000) / tokens)


def from_nothing(settings: Settings, decoder: nn.Decoder, dropout: float, windows: Windows, device: str) -> Recipe:
    """A small text is read many times, and dropout and a strong decay keep the model from learning it by heart."""
    tokens = windows.tokens
    if device == "cpu":
        passes = _TOKENS_IN_A_RUN_ON_A_CPU / tokens
    else:
        passes = _MOST_EPOCHS * math.sqrt(_TOKENS_FOR_MOST_EPOCHS / tokens)
    epochs = settings.epochs or max(1, min(_MOST_EPOCHS, round(passes)))
    usual_batch = math.sqrt(epochs * tokens) * (4 if device == "cuda" else 1.5)
    batch_tokens = settings.batch_tokens or _power_of_two_near(min(usual_batch, tokens / 8), 64, _LARGEST_BATCH[device])
    steps = epochs * _steps_in(windows, batch_tokens)
    rate = settings.learning_rate or float(f"{0.12 / math.sqrt(decoder.width):.2g}")
    strongest_decay = max(0.4, min(1.0, epochs / _MOST_EPOCHS))
    usual_decay = float(f"{min(strongest_decay, _DECAYS_IN_A_RUN / (rate * steps)):.2g}")
    optimizer = optim.Muon(
        rate,
        betas=(0.9, 0.95),
        weight_decay=usual_decay if settings.weight_decay is None else settings.weight_decay,
        schedule="linear",
        warmup_steps=min(200, steps // 25),
        clip_norm=1.0,
    )
    return Recipe(_with_dropout(decoder, dropout), optimizer, epochs, batch_tokens)


def for_tuning(settings: Settings, architecture: Architecture, windows: Windows, device: str) -> Recipe:
    """A small corpus gets small batches, so that the run has enough steps."""
    assert architecture.decoder is not None
    epochs = settings.epochs or _TUNING_EPOCHS
    largest = largest_batch(architecture, device)
    batch_tokens = settings.batch_tokens or _power_of_two_near(windows.tokens / 64, 128, largest)
    rate = settings.learning_rate or 2 * tuning.usual_rate(architecture, settings.lora)
    optimizer = tuning.optimizer_for(rate, epochs * _steps_in(windows, batch_tokens))
    if settings.weight_decay is not None:
        optimizer = replace(optimizer, weight_decay=settings.weight_decay)
    model = architecture.decoder if settings.dropout is None else _with_dropout(architecture.decoder, settings.dropout)
    return Recipe(model, optimizer, epochs, batch_tokens)


def require_shape_of(settings: Settings, decoder: nn.Decoder) -> None:
    """For a warm start. A vocabulary may have come out smaller than was asked for."""
    block: Any = decoder.block
    own = decoder.width, block.attention.heads, decoder.layers, block.feed_forward.hidden
    for name, size in zip(OF_THE_SHAPE, own, strict=False):
        if getattr(settings, name) not in (None, size):
            raise InputError(f"The model has its own {name} of {size:,}, which a warm start cannot change.")


def window_length(settings: Settings, model: Pretrained) -> int:
    """For a model that exists already."""
    return model.length_limit(settings.max_length or min(model.architecture.positions, _LONGEST_TUNING_WINDOW))


def largest_batch(architecture: Architecture, device: str) -> int:
    """In tokens. Their logits are the largest matrix of a step."""
    return _power_of_two_near(2e8 / architecture.vocab_size, 512, 16384 if device == "cuda" else 512)


def _steps_in(windows: Windows, batch_tokens: int) -> int:
    """Roughly. A batch has room for the longest window, however few tokens are asked for."""
    return ceil_div(windows.tokens, max(batch_tokens, windows.inputs.longest))


def _with_dropout(decoder: nn.Decoder, rate: float) -> nn.Decoder:
    assert isinstance(decoder.block.attention, nn.Attention)
    attention = replace(decoder.block.attention, dropout=rate)
    return replace(decoder, block=replace(decoder.block, attention=attention, dropout=rate))


def _power_of_two_near(size: float, least: int, most: int) -> int:
    return min(most, max(least, 1 << round(math.log2(max(size, 1)))))

"""What "auto" means: one rule that turns a table's size into a network, an optimizer and a length of training."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop import nn, optim
from hotloop.data.preparation import Preparation
from hotloop.models.settings import Settings, is_auto
from hotloop.models.training_rows import TrainingRows

_DEPTH, _WIDTHS = 3, (128, 512)
_BATCHES = (32, 4096)
_STEPS, _EPOCHS = 4_000, (20, 200)
_MOST_FREQUENCIES, _MOST_WAVES = 8, 512
_INITIAL_FREQUENCY = 0.3
_RATE, _DROPOUT, _WEIGHT_DECAY = 3e-3, 0.1, 0.05
_LEAST_ROWS_TO_VALIDATE = 200  # a tenth of fewer says too little about which epoch is best


@dataclass(frozen=True)
class Recipe:
    network: nn.Layer
    optimizer: optim.Optimizer
    batch_size: int
    epochs: int
    patience: float  # epochs with no gain after which training stops


def validates(settings: Settings, rows: int) -> bool:
    return bool(_chosen(settings.early_stopping, rows >= _LEAST_ROWS_TO_VALIDATE))


def choose_recipe(settings: Settings, prepared: TrainingRows) -> Recipe:
    """A warm start may be continued by later calls, so its rate has no end to fall towards."""
    plain, preparation, target, rows = settings.plain, prepared.preparation, prepared.target, len(prepared.training.y)
    batch_size = _chosen(settings.batch_size, _power_of_two(2 * math.sqrt(rows), *_BATCHES))
    steps = math.ceil(rows / batch_size)
    epochs = _chosen(settings.max_iter, int(np.clip(_STEPS // steps, *_EPOCHS)))
    width = _power_of_two(math.sqrt(rows) / 2, *_WIDTHS)
    widths = _chosen(settings._widths(), (width,) * _DEPTH)

    activation = _chosen(settings.activation, "relu" if plain else "silu").replace("logistic", "sigmoid")
    layers = _embedding(preparation, plain)
    for size in widths:
        # A dropout of 0 compiles to nothing. It is there so that the parameters' names do not depend on the rate.
        layers += [nn.Dense(size, activation), nn.Dropout(_chosen(settings.dropout, 0.0 if plain else _DROPOUT))]
    network = nn.Sequential(*layers, nn.Dense(target.outputs))

    schedule = _chosen(settings.learning_rate, "constant" if plain or settings.warm_start else "cosine")
    peak = _RATE * math.sqrt(_WIDTHS[0] / max([_WIDTHS[0], *widths]))
    rate = _chosen(settings.learning_rate_init, 1e-3 if schedule == "constant" else peak)
    shared = {"schedule": schedule, "l2": settings.alpha * target.penalty_factor / min(batch_size, rows)}
    adam = {"betas": (settings.beta_1, settings.beta_2), "epsilon": settings.epsilon, **shared}
    optimizer: optim.Optimizer
    if settings.solver == "sgd":
        optimizer = optim.SGD(rate, momentum=settings.momentum, nesterov=bool(settings.nesterovs_momentum), **shared)
    else:
        optimizer = optim.Adam(rate, **adam) if plain else optim.AdamW(rate, weight_decay=_WEIGHT_DECAY, **adam)
    patience = _chosen(settings.n_iter_no_change, max(10, epochs // 2) if prepared.validation else math.inf)
    return Recipe(network, optimizer, int(batch_size), int(epochs), patience)


def _embedding(preparation: Preparation, plain: bool) -> list[nn.Layer]:
    """Wide tables get fewer waves for each number. A code for a single category is its own one-hot column already."""
    frequencies = 0 if plain else min(_MOST_FREQUENCIES, _MOST_WAVES // max(len(preparation.sources), 1))
    if frequencies == 0 and max(preparation.code_sizes, default=1) == 1:
        return []
    return [nn.ColumnEmbedding(frequencies, preparation.code_sizes, _INITIAL_FREQUENCY)]


def _chosen(given: Any, automatic: Any) -> Any:
    return automatic if is_auto(given) else given


def _power_of_two(size: float, least: int, most: int) -> int:
    return min(max(2 ** round(math.log2(size)), least), most)

"""What "auto" means: one rule that turns a table's size into a network, an optimizer and a length of training."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hotloop import nn, optim
from hotloop.engine.trainer import Trainer
from hotloop.nn.losses import as_loss
from hotloop.sizes import ceil_div
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.settings import Settings, is_auto, widths_of
from hotloop.tables.targets import Numbers
from hotloop.tables.training_rows import TrainingRows

_DEPTH = 3
_WIDTHS = (128, 512)  # the least and the most, here and in the next line
_BATCHES = (32, 4096)
_MOST_FREQUENCIES = 8  # for each number
_MOST_WAVES = 512  # for all numbers together
_EMBEDDING_DROPOUT = 0.3
_PEAK_RATE = 6e-3
_CONSTANT_RATE = 1e-3
_LEAST_ROWS_TO_VALIDATE = 200  # a tenth of fewer says too little about which epoch is best
_FEW_LABELS = 1_000
_LEAST_ROWS_TO_AVERAGE = 1_000
_AVERAGED_SHARE = 1 / 16  # of the planned steps
_DECAY_STEPS = 200  # an epoch of more steps decays the weights no more in all
_ROWS_THAT_HALVE_DROPOUT = (100_000, 1_000_000)


@dataclass(frozen=True)
class _Restraint:
    """What holds overfitting back. A label says less than a number does, so a classifier needs more of it."""

    dropout: float
    input_dropout: float
    weight_decay: float
    steps: int
    epochs: tuple[int, int]  # the least and the most
    initial_frequency: float = 0.5
    label_smoothing: float = 0.0


_OF_NUMBERS = _Restraint(0.1, 0.0, 0.1, 4_000, (20, 200))
_OF_LABELS = _Restraint(0.2, 0.1, 0.3, 4_000, (20, 100), initial_frequency=0.25)
_OF_FEW_LABELS = _Restraint(0.2, 0.1, 0.3, 240, (30, 200), initial_frequency=0.1, label_smoothing=0.05)


@dataclass(frozen=True)
class Recipe:
    network: nn.Layer
    loss: nn.Loss
    optimizer: optim.Optimizer
    batch_size: int
    epochs: int
    patience: float  # epochs with no gain after which training stops
    average: float | None  # the decay of the weights' moving average

    def goes_on_with(self, trainer: Trainer) -> bool:
        """Whether a trainer was made for this recipe, at a rate that does not depend on where a run ends."""
        own = self.network, self.loss, self.optimizer, self.batch_size
        is_same = own == (trainer.model, trainer.loss, trainer.optimizer, trainer.batch_size)
        return is_same and self.optimizer.schedule == "constant"


def validates(settings: Settings, is_needed: bool, rows: int) -> bool:
    return bool(chosen(settings.early_stopping, is_needed or rows >= _LEAST_ROWS_TO_VALIDATE))


def choose_recipe(settings: Settings, prepared: TrainingRows) -> Recipe:
    """What enters a kernel, such as a width or a dropout rate, changes in a few steps, so that folds share kernels."""
    target = prepared.target
    rows = len(prepared.training.y)
    few = rows < _FEW_LABELS and not (settings.plain or settings.warm_start)  # more rows may follow a warm start
    restraint = _OF_NUMBERS if isinstance(target, Numbers) else _OF_FEW_LABELS if few else _OF_LABELS
    is_legacy = prepared.preparation.legacy  # a run of release 0.1 goes on as it began
    if is_legacy and restraint is _OF_LABELS:
        restraint = replace(restraint, initial_frequency=_OF_NUMBERS.initial_frequency)
    batch_size = int(chosen(settings.batch_size, power_of_two(2 * math.sqrt(rows), *_BATCHES)))
    steps_per_epoch = ceil_div(rows, batch_size)
    affordable = restraint.steps / steps_per_epoch
    epochs = int(chosen(settings.max_iter, np.clip(affordable, *restraint.epochs)))
    patience = chosen(settings.n_iter_no_change, max(10, epochs // 2) if prepared.validation else math.inf)
    widths = chosen(widths_of(settings), (power_of_two(math.sqrt(rows) / 2, *_WIDTHS),) * _DEPTH)

    # A dropout of 0 compiles to nothing. It is there so that the parameters' names do not depend on the rate.
    share = 0.0 if settings.plain else 0.5 ** sum(rows >= least for least in _ROWS_THAT_HALVE_DROPOUT)
    frequencies = 0 if settings.plain else most_frequencies(prepared.preparation)
    layers = input_layers(
        prepared.preparation,
        frequencies=frequencies,
        initial_frequency=restraint.initial_frequency,
        embedding_dropout=_EMBEDDING_DROPOUT * share if is_auto(settings.dropout) else 0.0,
    )
    if not settings.plain:
        layers.append(nn.Dropout(restraint.input_dropout * share if is_auto(settings.dropout) else 0.0))
    activation = chosen(settings.activation, "relu" if settings.plain else "silu").replace("logistic", "sigmoid")
    for width in widths:
        layers += [nn.Dense(width, activation), nn.Dropout(chosen(settings.dropout, restraint.dropout * share))]

    loss = as_loss(target.loss)
    if restraint.label_smoothing:
        loss = (nn.CrossEntropy if loss.takes_classes else nn.BinaryCrossEntropy)(restraint.label_smoothing)
    l2 = settings.alpha * target.penalty_factor / min(batch_size, rows)
    decay = chosen(settings.weight_decay, restraint.weight_decay * min(1, _DECAY_STEPS / steps_per_epoch))
    optimizer = _optimizer(settings, max([_WIDTHS[0], *widths]), l2, decay)

    # The best epoch often comes while the rate is still high. An average is then as settled as a decayed rate would be.
    averages = prepared.validation and rows >= _LEAST_ROWS_TO_AVERAGE
    average = None
    if averages and not (settings.plain or settings.warm_start or is_legacy):
        average = 1 - 1 / power_of_two(_AVERAGED_SHARE * epochs * steps_per_epoch, 2, 4096)
    network = nn.Sequential(*layers, nn.Dense(target.outputs))
    return Recipe(network, loss, optimizer, batch_size, epochs, patience, average)


def most_frequencies(preparation: Preparation) -> int:
    """Wide tables get fewer waves for each number."""
    return min(_MOST_FREQUENCIES, _MOST_WAVES // max(len(preparation.sources), 1))


def input_layers(
    preparation: Preparation,
    *,
    frequencies: int,
    initial_frequency: float,
    embedding_dropout: float = 0.0,
    embeddings: bool = True,
    means: bool = True,
    pairs: bool = True,
) -> list[nn.Layer]:
    """The layers from the prepared matrix to the first dense layer's input.

    With the same `frequencies`, all other arguments give graphs that differ only in numbers, as a pack's members must.

    embeddings, means, pairs: whether the network gets the trained embeddings, the target means of single categories,
        and the means and counts of pairs.
    """
    columns = nn.ColumnEmbedding(frequencies, preparation.code_sizes, initial_frequency)
    if preparation.lookups:
        roles = [role for statistic in preparation.statistics for role in statistic.roles]
        unused = [role for role, is_used in {"means": means, "pairs": pairs}.items() if not is_used]
        passed = preparation.learned_places
        muted = tuple(place for place, role in enumerate(roles, passed.start) if role in unused)
        sizes = preparation.lookups, passed.stop - passed.start
        return [nn.ColumnLookups(columns, *sizes, embedding_dropout, float(embeddings), muted)]
    if frequencies == 0 and max(preparation.code_sizes, default=1) == 1:
        return []  # a code for a single category is its own one-hot column already
    return [columns]


def _optimizer(settings: Settings, width: int, l2: float, decay: float) -> optim.Optimizer:
    """A warm start may be continued by later calls, so its rate has no end to fall towards."""
    schedule = chosen(settings.learning_rate, "constant" if settings.plain or settings.warm_start else "cosine")
    automatic = _CONSTANT_RATE if schedule == "constant" else _PEAK_RATE * math.sqrt(_WIDTHS[0] / width)
    rate = chosen(settings.learning_rate_init, automatic)
    if settings.solver == "sgd":
        return optim.SGD(rate, settings.momentum, bool(settings.nesterovs_momentum), schedule=schedule, l2=l2)
    betas = settings.beta_1, chosen(settings.beta_2, 0.999 if settings.plain else 0.99)
    if settings.plain and is_auto(settings.weight_decay):
        return optim.Adam(rate, betas, settings.epsilon, schedule=schedule, l2=l2)
    return optim.AdamW(rate, betas, settings.epsilon, decay, schedule=schedule, l2=l2)


def chosen(given: Any, automatic: Any) -> Any:
    """A setting, or its automatic value if it is "auto"."""
    return automatic if is_auto(given) else given


def power_of_two(size: float, least: int, most: int) -> int:
    return min(max(2 ** round(math.log2(size)), least), most)

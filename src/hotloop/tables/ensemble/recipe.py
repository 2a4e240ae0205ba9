"""One rule for all tables: how large a pack the device affords, and the space that its members are drawn from."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from hotloop import nn, optim
from hotloop.scoring.classes import Classes
from hotloop.sizes import ceil_div
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.ensemble.settings import EnsembleSettings
from hotloop.tables.recipe import chosen, input_layers, most_frequencies, power_of_two
from hotloop.tables.settings import is_auto, widths_of
from hotloop.tables.targets import LabelSets, Numbers, Target
from hotloop.tables.training_rows import TrainingRows

_DEPTH = 3
_FOLDS = 8
_FEW_ROWS = 2000
_MOST_EPOCHS = {Classes: 80, LabelSets: 80, Numbers: 400}  # a label says less than a number, and is sooner overfitted
_USUAL_RUN = 384 * 3000  # width times steps. A narrower layer has larger weights, and a shorter run less time.
_LEAST_STEPS = 200  # in a plan that a time limit has shortened


@dataclass(frozen=True)
class _Device:
    """What a device affords by default.

    least_epochs: of a table so large that `steps` would be fewer.
    operations, overhead: a second's arithmetic, and the seconds that a member's step takes beyond its own.
    """

    members: int
    widest: int
    steps: int
    least_epochs: int
    operations: float
    overhead: float


_DEVICES = {"cuda": _Device(32, 384, 3000, 4, 1e14, 1e-5), "cpu": _Device(8, 128, 1200, 1, 5e10, 2e-3)}


@dataclass(frozen=True)
class Plan:
    """The sizes of a run. A checkpoint holds them, so that any device resumes it.

    parts: each fold is one of so many parts of the rows. They are more than the folds if members are too few.
    weight_decay: of all members, if they do not draw their own.
    """

    members: int
    folds: int
    parts: int
    widths: tuple[int, ...]
    batch_size: int
    epochs: int
    weight_decay: float | None = None


@dataclass(frozen=True)
class Draw:
    """One member's own settings."""

    learning_rate: float
    weight_decay: float
    dropout: float
    initial_frequency: float
    average: float
    embeddings: bool
    means: bool
    pairs: bool


# Each setting's least and greatest. They are drawn evenly in their logarithm.
_SPACE = {
    "learning_rate": (1e-3, 1e-2),
    "weight_decay": (1e-2, 3.0),
    "initial_frequency": (0.03, 3.0),
    "average": (0.003, 0.03),  # the share of the run that it spans
}
# Dropout is drawn evenly, and below 0 there is none. It biases a predicted number, which costs much where noise is low.
_DROPOUT = {Classes: (0.0, 0.4), LabelSets: (0.0, 0.4), Numbers: (-0.4, 0.2)}
# The share of members that get each kind of input from large categories. Each helps on some tables and harms on others.
_CHANCES = {"embeddings": 0.75, "means": 0.75, "pairs": 0.75}


def plan_for(settings: EnsembleSettings, device: str, rows: int, prepared: TrainingRows, seconds: float | None) -> Plan:
    """`seconds` shortens the run to what a typical device of this kind does in that time."""
    own, preparation = _DEVICES[device], prepared.preparation
    members = int(chosen(settings.members, max(own.members, chosen(settings.folds, 0))))
    widths = chosen(widths_of(settings), (128 if rows < _FEW_ROWS else own.widest,) * _DEPTH)
    # Muon's work on a step does not shrink with the batch, so a small table takes few steps in an epoch.
    batch_size = int(
        chosen(settings.batch_size, power_of_two(max(2.5 * math.sqrt(rows), min(rows / 4, 256)), 16, 4096))
    )
    steps_per_epoch = ceil_div(rows, batch_size)
    steps = max(
        min(own.steps, _MOST_EPOCHS[type(prepared.target)] * steps_per_epoch), own.least_epochs * steps_per_epoch
    )
    if seconds is not None:
        inputs = preparation.width * (1 + most_frequencies(preparation))
        affordable = 0.7 * seconds / (members * _seconds_of_a_step(own, (inputs, *widths), batch_size))
        steps = min(steps, max(int(affordable), _LEAST_STEPS))
    epochs = int(chosen(settings.max_iter, ceil_div(steps, steps_per_epoch)))
    parts = int(chosen(settings.folds, _FOLDS))
    return Plan(
        members, min(members, parts), parts, tuple(widths), batch_size, epochs, chosen(settings.weight_decay, None)
    )


def resumed(earlier: Plan, settings: EnsembleSettings, now: Plan) -> Plan:
    """What was chosen for a run stands, since it may have been for another device. What is given now must agree."""
    given = {"members": "members", "folds": "folds", "widths": "hidden_layer_sizes", "batch_size": "batch_size"}
    given |= {"parts": "folds", "epochs": "max_iter", "weight_decay": "weight_decay"}
    return replace(earlier, **{x: getattr(now, x) for x, name in given.items() if not is_auto(getattr(settings, name))})


def _seconds_of_a_step(device: _Device, widths: tuple[int, ...], batch_size: int) -> float:
    """Of one member: its three products for each layer, and Muon's fifteen."""
    operations = sum((6 * batch_size + 30 * min(a, b)) * a * b for a, b in pairwise(widths))
    return device.overhead + operations / device.operations


def draws_for(plan: Plan, folds: int, steps: int, seed: int, target: Target) -> list[Draw]:
    """Member k has fold k modulo `folds`. Within a fold, each setting's range is covered evenly.

    A poor draw is only found out beside others of its fold. So the fewer share one, the nearer all keep to the middle.
    """
    generator = np.random.default_rng([seed, plan.members])
    names = [*_SPACE, "dropout", *_CHANCES]
    places = np.empty((plan.members, len(names)))
    for fold in range(folds):
        count = len(places[fold::folds])
        strata = generator.permuted(np.tile(np.arange(count)[:, None], len(names)), axis=0)
        places[fold::folds] = 0.5 + ((strata + generator.random(strata.shape)) / count - 0.5) * min(1, 0.25 + count / 4)

    speed = np.clip(math.sqrt(_USUAL_RUN / (max(plan.widths, default=1) * steps)), 1, 5)

    def value(name: str, place: float) -> Any:
        if name in _CHANCES:
            return bool(place < _CHANCES[name])
        if name == "weight_decay" and plan.weight_decay is not None:
            return float(plan.weight_decay)
        if name == "dropout":
            return round(max(0.0, float(np.interp(place, (0, 1), _DROPOUT[type(target)]))), 3)
        low, high = _SPACE[name]
        return float(f"{low * (high / low) ** place * (speed if name == 'learning_rate' else 1):.3g}")

    return [Draw(**{name: value(name, place) for name, place in zip(names, own, strict=True)}) for own in places]


def model_of(draw: Draw, plan: Plan, preparation: Preparation, outputs: int) -> nn.Sequential:
    layers = input_layers(
        preparation,
        frequencies=most_frequencies(preparation),
        initial_frequency=draw.initial_frequency,
        embedding_dropout=draw.dropout,
        **{name: getattr(draw, name) for name in _CHANCES},
    )
    for width in plan.widths:
        layers += [nn.Dense(width, "relu"), nn.Dropout(draw.dropout)]
    return nn.Sequential(*layers, nn.Dense(outputs))


def optimizer_of(draw: Draw, model: nn.Sequential, steps: int, rows: int) -> optim.Optimizer:
    """Muon takes the hidden layers. With few rows it leaves the first, where it would learn noise as fast as signal."""
    rule: dict[str, Any] = {
        "learning_rate": draw.learning_rate,
        "betas": (0.9, 0.99),
        "weight_decay": draw.weight_decay,
    }
    dense = [place for place, layer in enumerate(model.layers) if isinstance(layer, nn.Dense)]
    groups = {f"{place}.weight": optim.Muon(**rule) for place in dense[int(rows < _FEW_ROWS) : -1]}
    return optim.AdamW(**rule, schedule="linear", warmup_steps=min(50, steps // 10), groups=groups)


def decay_of(draw: Draw, steps: int) -> float:
    """Of the moving average of its weights."""
    return max(0.0, 1 - 1 / (draw.average * steps))

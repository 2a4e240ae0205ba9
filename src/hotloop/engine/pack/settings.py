"""The arguments of a Trainer that may differ between the members of a pack, checked."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, cast

import numpy as np

from hotloop.engine.pack.models import MemberModels
from hotloop.errors import InputError, require_integer, require_number
from hotloop.nn.scope import Layer, require_layer
from hotloop.optim import Adam, Optimizer

MOST_MEMBERS = 4096
_SWITCHES = ("l1", "l2", "clip_norm")  # settings whose ops a step has only if they are set


@dataclass(frozen=True)
class TrainedModels:
    """One model, or with a `count` the members of a pack. The rest is as one step serves them all.

    optimizer: in a pack, the common rule. It has each penalty, and the clipping, that any of `optimizers` has.
    average: in a pack where any has one, the decay of each, or 0.
    seed: that of the first, if one was given.
    """

    model: Layer
    optimizer: Optimizer
    average: float | tuple[float, ...] | None
    seed: int | None
    count: int | None = None
    optimizers: tuple[Optimizer, ...] = ()

    @classmethod
    def of(cls, count: Any, model: Any, optimizer: Any, average: Any, seed: Any) -> "TrainedModels":
        if count is None:
            return cls._of_one(model, optimizer, average, seed)
        require_integer("members", count)
        if count > MOST_MEMBERS:
            raise InputError(f"members is at most {MOST_MEMBERS:,}, got {count:,}.")
        given = {"model": model, "optimizer": optimizer, "average": average, "seed": seed}
        lists = (_one_each(name, x, count) for name, x in given.items())
        each = [
            cls._of_one(layer, rule, None if np.ndim(decay) == 0 and decay == 0 else decay, key)
            for layer, rule, decay, key in zip(*lists, strict=True)
        ]
        offsets = range(count) if not _is_list(seed) else [(x.seed or 0) - (each[0].seed or 0) for x in each]
        models, optimizers = (
            MemberModels(tuple(x.model for x in each), tuple(offsets)),
            tuple(x.optimizer for x in each),
        )
        decays = tuple(cast(float, x.average or 0.0) for x in each)
        return cls(
            models, _common_rule(optimizers), decays if any(decays) else None, each[0].seed, int(count), optimizers
        )

    @classmethod
    def _of_one(cls, model: Any, optimizer: Any, average: Any, seed: Any) -> "TrainedModels":
        require_layer("model", model)
        if not isinstance(optimizer, Optimizer | None):
            raise InputError(f"optimizer must come from hl.optim, such as hl.optim.Adam(1e-3), got {optimizer!r}.")
        if average is not None:
            require_number("average", average, positive=True, below=1)
        if seed is not None:
            require_integer("seed", seed, least=0)
        return cls(model, optimizer or Adam(), average and float(average), None if seed is None else int(seed))

    def as_given(self, optimizer: Optimizer, seed: int) -> dict[str, Any]:
        """The model, the optimizer and the seed as a Trainer takes them, once it has that optimizer and that seed."""
        if not isinstance(self.model, MemberModels):
            return {"model": self.model, "optimizer": optimizer, "seed": seed}
        seeds = [seed + offset for offset in self.model.seed_offsets]
        return {"model": self.model.models, "optimizer": scaled(self.optimizers, optimizer), "seed": seeds}


def scaled(optimizers: Sequence[Optimizer], common: Optimizer) -> list[Optimizer]:
    """The common rule's rate is the first member's. If it has been changed, all change in proportion."""
    first = optimizers[0].learning_rate
    if common.learning_rate == first:
        return list(optimizers)
    return [x.at_rate(x.learning_rate * common.learning_rate / first if first else x.learning_rate) for x in optimizers]


def _is_list(given: Any) -> bool:
    return isinstance(given, list | tuple | range) or (isinstance(given, np.ndarray) and given.ndim == 1)


def _one_each(name: str, given: Any, count: int) -> tuple[Any, ...]:
    if not _is_list(given):
        return (given,) * count
    if len(given) != count:
        raise InputError(f"{name} must be one for all {count:,} members, or a list of {count:,}, got {len(given):,}.")
    return tuple(given)


def _common_rule(optimizers: Sequence[Optimizer]) -> Optimizer:
    """Only what a step reads from the device may differ."""
    first = optimizers[0]
    free = first.settings(0).keys()
    for place, other in enumerate(optimizers):
        if type(other) is not type(first) or [x for x, _ in other.groups] != [x for x, _ in first.groups]:
            raise InputError(f"The optimizer of member {place} has another rule or other groups than that of member 0.")
        for field in fields(first):
            if field.name not in (*free, "groups") and getattr(other, field.name) != getattr(first, field.name):
                raise InputError(
                    f"The optimizers of members 0 and {place} differ in {field.name}. "
                    f"Members may differ in {', '.join(free)}."
                )
    switched_on = {
        name: next(filter(None, (getattr(x, name) for x in optimizers)), getattr(first, name)) for name in _SWITCHES
    }
    groups = [
        (pattern, _common_rule([x.groups[at][1] for x in optimizers])) for at, (pattern, _) in enumerate(first.groups)
    ]
    return replace(first, **switched_on, groups=groups)

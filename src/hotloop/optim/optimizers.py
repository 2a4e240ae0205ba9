"""Update rules, as ops. One that works element by element becomes one kernel for all of its parameters."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

from hotloop import ops
from hotloop.errors import InputError, require_choice, require_integer, require_number
from hotloop.ops import Tensor
from hotloop.ops.pointwise import sign
from hotloop.optim.schedules import SCHEDULES, rate_factor

_OF_THE_WHOLE_RUN = ("schedule", "warmup_steps", "total_steps", "clip_norm")  # a group takes these from its optimizer


@dataclass(frozen=True)
class Optimizer:
    """What all optimizers take. A step clips the loss's gradient, adds the penalties' gradients, and applies the rule.

    learning_rate: the peak rate.
    schedule: after the warm-up, "constant"; "linear" or "cosine" down to zero at `total_steps`; or "inverse_sqrt".
    warmup_steps: the rate rises in a straight line over this many steps.
    total_steps: by default, the trainer's step count at the end of the current `fit`.
    l1, l2: add `l1 |w| + l2 w² / 2` for each element of each weight matrix. The reported loss leaves them out.
    clip_norm: scales the gradient down whenever its norm over all parameters is above this.
    groups: a dict from a pattern of names, such as "encoder" or "*.bias", to the optimizer for those parameters. The
        first pattern that matches counts. A group has its own rule, rate and penalties, and shares the other settings.

    A rule of your own is a frozen dataclass that derives from this one, and defines `slots` and `direction`.
    """

    learning_rate: float = 1e-3
    _: KW_ONLY
    schedule: str = "constant"
    warmup_steps: int = 0
    total_steps: int | None = None
    l1: float = 0.0
    l2: float = 0.0
    clip_norm: float | None = None
    groups: Any = ()  # held as pairs, so that it cannot change

    slots: ClassVar[tuple[str, ...]] = ()  # the state kept for each parameter, which starts at zero
    whole_matrices: ClassVar[bool] = False  # whether `direction` gets one parameter at a time, either way round

    def __post_init__(self) -> None:
        for name in ("learning_rate", "l1", "l2"):
            require_number(name, getattr(self, name))
        require_choice("schedule", self.schedule, SCHEDULES)
        require_integer("warmup_steps", self.warmup_steps, least=0)
        if self.total_steps is not None:
            require_integer("total_steps", self.total_steps)
        if self.clip_norm is not None:
            require_number("clip_norm", self.clip_norm, positive=True)
        object.__setattr__(self, "groups", _checked_groups(self.groups))

    def direction(self, gradient: Tensor, state: list[Tensor], step: Tensor) -> tuple[Tensor, list[Tensor]]:
        """What to subtract from the parameters for each unit of rate, and the next state. `step` counts from 1."""
        raise NotImplementedError

    def of_group(self, number: int) -> "Optimizer":
        """A group's optimizer, with the settings that it shares."""
        return replace(self.groups[number][1], **{name: getattr(self, name) for name in _OF_THE_WHOLE_RUN})

    def for_others_than_weights(self) -> "Optimizer":
        """The rule for vectors and lookup tables."""
        return self

    def at_rate(self, rate: float) -> Self:
        """With this peak rate, and with the groups' rates changed in proportion."""
        changed = replace(self, learning_rate=rate)
        factor = rate / self.learning_rate if self.learning_rate else 1.0
        groups = [(pattern, x.at_rate(x.learning_rate * factor)) for pattern, x in self.groups]
        return replace(changed, groups=groups)

    def settings(self, planned_steps: int) -> dict[str, float]:
        """The numbers that a step reads from the device, so that changing one needs no new program."""
        return {
            "learning_rate": self.learning_rate,
            "warmup_steps": self.warmup_steps,
            "total_steps": self.total_steps or planned_steps,
            "l1": self.l1,
            "l2": self.l2,
            "clip_norm": self.clip_norm or 1e30,
        }

    def update(
        self,
        parameters: Tensor,
        gradient: Tensor,
        state: list[Tensor],
        step: Tensor,
        penalized: Tensor,
        settings: Mapping[str, Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        """The next parameters and state, from a clipped gradient. `penalized` is 1 in the rows of matrices, else 0."""
        if self.l1:
            gradient = gradient + sign(parameters) * (settings["l1"] * penalized)
        if self.l2:
            gradient = gradient + parameters * (settings["l2"] * penalized)
        match self.direction(gradient, state, step):
            case (direction, [*state]) if len(state) == len(self.slots):
                pass
            case _:
                rule = f"a direction and a list with the next state of each of its {len(self.slots)} slots"
                raise InputError(f"{type(self).__name__}.direction must return {rule}.")
        if "weight_decay" in settings:
            direction = direction + parameters * (settings["weight_decay"] * penalized)
        factor = rate_factor(self.schedule, step, settings["warmup_steps"], settings["total_steps"])
        return parameters - direction * (settings["learning_rate"] * factor), state


def _checked_groups(given: Any) -> tuple[tuple[str, Optimizer], ...]:
    try:
        groups = tuple(dict(given).items())
    except (TypeError, ValueError):
        groups = ((None, None),)
    for pattern, optimizer in groups:
        if not isinstance(pattern, str) or not isinstance(optimizer, Optimizer):
            raise InputError(f'groups must be a dict such as {{"encoder": hl.optim.Adam(1e-4)}}, got {given!r}.')
        for name in (*_OF_THE_WHOLE_RUN, "groups"):
            if getattr(optimizer, name) != getattr(Optimizer, name):
                raise InputError(f"The group {pattern!r} sets {name}, which only the outer optimizer may.")
    return groups


@dataclass(frozen=True)
class SGD(Optimizer):
    """`v = momentum v + g`, then `w -= rate v`, or `w -= rate (g + momentum v)` with `nesterov`."""

    momentum: float = 0.0
    nesterov: bool = False

    slots: ClassVar[tuple[str, ...]] = ("velocity",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("momentum", self.momentum, below=1)

    def direction(self, gradient: Tensor, state: list[Tensor], step: Tensor) -> tuple[Tensor, list[Tensor]]:
        velocity = self.momentum * state[0] + gradient
        return gradient + self.momentum * velocity if self.nesterov else velocity, [velocity]


@dataclass(frozen=True)
class Adam(Optimizer):
    """`w -= rate m / (sqrt(v) + epsilon)`, with m and v the bias-corrected running means of g and g²."""

    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8

    slots: ClassVar[tuple[str, ...]] = ("mean", "mean_square")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise InputError(f"betas must be two numbers, got {self.betas!r}.")
        for beta in self.betas:
            require_number("Each of betas", beta, below=1)
        object.__setattr__(self, "betas", tuple(self.betas))
        require_number("epsilon", self.epsilon, positive=True)

    def direction(self, gradient: Tensor, state: list[Tensor], step: Tensor) -> tuple[Tensor, list[Tensor]]:
        first, second = self.betas
        mean = first * state[0] + (1 - first) * gradient
        mean_square = second * state[1] + (1 - second) * (gradient * gradient)
        # 1 - beta**step, in a form that fp32 does not cancel
        filled = [-ops.expm1(step * math.log(beta)) if beta else 1.0 for beta in self.betas]
        deviation = ops.sqrt(mean_square * (1 / filled[1]))
        return mean * (1 / filled[0]) / (deviation + self.epsilon), [mean, mean_square]


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, and each weight matrix also shrinks by `rate weight_decay w` at each step."""

    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("weight_decay", self.weight_decay)

    def settings(self, planned_steps: int) -> dict[str, float]:
        return super().settings(planned_steps) | {"weight_decay": self.weight_decay}

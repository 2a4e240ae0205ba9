"""Muon (Jordan and others, 2024): momentum, made nearly orthogonal for each weight matrix."""

from dataclasses import dataclass, fields
from typing import ClassVar

from hotloop.errors import require_integer, require_number
from hotloop.ops import Tensor
from hotloop.ops.newton_schulz import newton_schulz
from hotloop.optim.optimizers import AdamW, Optimizer

_ADAMS_ROOT_MEAN_SQUARE = 0.2  # of a typical direction (Liu and others, 2025)


@dataclass(frozen=True)
class Muon(AdamW):
    """Each weight matrix moves along its Nesterov momentum, with the singular values of that brought near to 1.

    A step is scaled to the size of AdamW's, so the same rate and decay suit both. Vectors, lookup tables and matrices
    of one row or column get AdamW, with `betas` and `epsilon`.

    momentum: of the weight matrices.
    iterations: of the Newton-Schulz method. Each is three products.
    """

    momentum: float = 0.95
    iterations: int = 5

    slots: ClassVar[tuple[str, ...]] = ("momentum",)
    whole_matrices: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("momentum", self.momentum, below=1)
        require_integer("iterations", self.iterations)

    def for_others_than_weights(self) -> Optimizer:
        return AdamW(**{field.name: getattr(self, field.name) for field in fields(AdamW)})

    def direction(self, gradient: Tensor, state: list[Tensor], step: Tensor) -> tuple[Tensor, list[Tensor]]:
        momentum = self.momentum * state[0] + (1 - self.momentum) * gradient
        x = self.momentum * momentum + (1 - self.momentum) * gradient
        scale = _ADAMS_ROOT_MEAN_SQUARE * max(x.shape) ** 0.5
        return newton_schulz(x, self.iterations) * scale, [momentum]

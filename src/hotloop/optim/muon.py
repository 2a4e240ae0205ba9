"""Muon (Jordan and others, 2024): momentum, made nearly orthogonal for each weight matrix."""

from dataclasses import dataclass, fields
from typing import ClassVar

from hotloop import ops
from hotloop.errors import require_integer, require_number
from hotloop.ops import Tensor
from hotloop.ops.products import summed_over_rows
from hotloop.ops.reductions import column_sum
from hotloop.optim.optimizers import AdamW, Optimizer

# Of `a s + b s³ + c s⁵`, which five times over takes a singular value s from 0.002 to 1 to between 0.7 and 1.2.
_A, _B, _C = 3.4445, -4.7750, 2.0315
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
        x = x * (1 / ops.maximum(ops.sqrt(column_sum(ops.row_sum(x * x))), 1e-7))  # no singular value is above 1
        for _ in range(self.iterations):
            x = _newton_schulz(x)
        return x * (_ADAMS_ROOT_MEAN_SQUARE * max(x.shape) ** 0.5), [momentum]


def _newton_schulz(x: Tensor) -> Tensor:
    """Applies the polynomial to the singular values, through the Gram matrix of the shorter side."""
    is_wide = x.rows.size <= x.width
    gram = ops.matmul(x, x, transpose_b=True) if is_wide else summed_over_rows(x, x)
    factor = _B * gram + _C * (gram @ gram)
    return _A * x + (factor @ x if is_wide else x @ factor)

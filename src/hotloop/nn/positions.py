"""Layers that tell a model where each token stands in its sequence."""

from dataclasses import dataclass

import numpy as np

from hotloop import ops
from hotloop.errors import InputError, require_integer, require_number
from hotloop.nn.scope import Layer, Scope, normal
from hotloop.ops import Tensor
from hotloop.ops.sequences import Sequences, require_tokens
from hotloop.ops.tokens.rotation import rotate


@dataclass(frozen=True)
class LearnedPositions(Layer):
    """`forward(x, sequences)`: `x` plus each position's row of `weight`. No sequence may exceed `length`."""

    length: int

    def __post_init__(self) -> None:
        require_integer("length", self.length)

    def forward(self, scope: Scope, x: Tensor, sequences: Sequences) -> Tensor:
        require_tokens("LearnedPositions", x, sequences)
        weight = scope.parameter("weight", (self.length, x.width), normal(x.width**-0.5))
        return x + ops.take(weight, sequences.positions)


@dataclass(frozen=True)
class Rotary(Layer):
    """`forward(x, sequences, heads)`: rotary positions, for queries or keys.

    At position p, columns 2i and 2i + 1 of each head turn by the angle `p / base^(2i / columns of a head)`.
    `Attention(rotary=...)` applies it to both.
    """

    base: float = 10000.0

    def __post_init__(self) -> None:
        require_number("base", self.base, positive=True)

    def forward(self, scope: Scope, x: Tensor, sequences: Sequences, heads: int = 1) -> Tensor:
        require_tokens("Rotary", x, sequences)
        require_integer("heads", heads)
        if x.width % (2 * heads):
            raise InputError(f"Rotary needs an even number of columns a head, got width {x.width} and {heads} heads.")
        pairs = x.width // heads // 2
        radians = float(self.base) ** -(np.arange(pairs) / pairs)
        return rotate(x, sequences.positions, np.tile(radians / (2 * np.pi), heads))

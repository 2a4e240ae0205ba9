"""Layers that bring together the tokens of a sequence without attention."""

from dataclasses import dataclass

from hotloop import ops
from hotloop.errors import require_choice, require_integer
from hotloop.nn.layers import Dense, Function
from hotloop.nn.scope import Layer, Scope
from hotloop.ops import Tensor
from hotloop.ops.sequences import Sequences, require_tokens
from hotloop.ops.tokens.neighbours import POOLINGS


@dataclass(frozen=True)
class Pooling(Layer):
    """`forward(x, sequences)`: a row for each sequence: the "mean" of its tokens, its "first" or its "last"."""

    kind: str = "mean"

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, POOLINGS)

    def forward(self, scope: Scope, x: Tensor, sequences: Sequences) -> Tensor:
        return ops.pool(x, sequences, self.kind)


@dataclass(frozen=True)
class CausalConv(Layer):
    """`forward(x, sequences)`: a 1-D convolution over each token and those before it, with zeros before the first.

    It is a `Dense` layer on the rows of `size` tokens, `dilation` places apart. So `weight` is (size * inputs, width),
    with the earliest token's rows first.
    """

    width: int
    size: int = 3
    activation: Function = "identity"
    dilation: int = 1
    bias: bool = True

    def __post_init__(self) -> None:
        require_integer("size", self.size)
        require_integer("dilation", self.dilation)
        Dense(self.width, self.activation)

    def forward(self, scope: Scope, x: Tensor, sequences: Sequences) -> Tensor:
        require_tokens("CausalConv", x, sequences)
        taps = [ops.shift(x, sequences, back * self.dilation) for back in reversed(range(self.size))]
        return Dense(self.width, self.activation, self.bias).forward(scope, ops.concat(taps))

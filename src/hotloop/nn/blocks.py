"""Transformers that are assembled from parts: a way to mix tokens, a feed-forward layer and a norm."""

from dataclasses import dataclass, field
from typing import Any

from hotloop import ops
from hotloop.errors import InputError, require_integer, require_number
from hotloop.nn.attention import project
from hotloop.nn.layers import Activation, Function, RMSNorm, activation_function
from hotloop.nn.lookup import Lookup
from hotloop.nn.scope import Layer, Scope, require_layer
from hotloop.ops import Tensor
from hotloop.ops.sequences import Sequences, require_sequences


@dataclass(frozen=True)
class FeedForward(Layer):
    """`down(activation(up(x)))`, through `hidden` units and back to the width of `x`."""

    hidden: int
    activation: Function = "gelu"
    bias: bool = True

    def __post_init__(self) -> None:
        require_integer("hidden", self.hidden)
        activation_function(self.activation)

    def forward(self, scope: Scope, x: Tensor) -> Tensor:
        hidden = Activation(self.activation).forward(scope, project(scope, "up", x, self.hidden, self.bias))
        return project(scope, "down", hidden, x.width, self.bias)


@dataclass(frozen=True)
class SwiGLU(Layer):
    """`down(silu(gate(x)) * up(x))`, through `hidden` units and back to the width of `x`. It has no biases."""

    hidden: int

    def __post_init__(self) -> None:
        require_integer("hidden", self.hidden)

    def forward(self, scope: Scope, x: Tensor) -> Tensor:
        gate, up = (project(scope, name, x, self.hidden, bias=False) for name in ("gate", "up"))
        return project(scope, "down", ops.silu(gate) * up, x.width, bias=False)


@dataclass(frozen=True)
class Block(Layer):
    """`forward(x, sequences)`: adds `attention(x, sequences)` to `x`, and then `feed_forward(x)`.

    attention: an `nn.Attention`, which holds any rotary positions, or another layer that mixes tokens.
    norm: comes before each of the two, with parameters of its own. Without `norm_first`, it comes after each sum.
    dropout: of what is added.
    """

    attention: Layer
    feed_forward: Layer
    norm: Layer = field(default_factory=RMSNorm)
    norm_first: bool = True
    dropout: float = 0.0

    def __post_init__(self) -> None:
        for name in ("attention", "feed_forward", "norm"):
            require_layer(name, getattr(self, name))
        require_number("dropout", self.dropout, below=1)

    def forward(self, scope: Scope, x: Tensor, sequences: Sequences) -> Tensor:
        return self._residual(scope, "feed_forward", self._residual(scope, "attention", x, sequences))

    def _residual(self, scope: Scope, name: str, x: Tensor, *context: Any) -> Tensor:
        def normalized(x: Tensor) -> Tensor:
            return scope.apply(f"{name}_norm", self.norm, x)

        branch = scope.apply(name, getattr(self, name), normalized(x) if self.norm_first else x, *context)
        if branch.width != x.width:
            raise InputError(f"A Block's {name} must keep its input's width of {x.width}, got {branch.width}.")
        total = x + scope.dropout(branch, self.dropout)
        return total if self.norm_first else normalized(total)


@dataclass(frozen=True)
class Decoder(Layer):
    """A language model. `forward(tokens)` gives each token the logits of the next, through `layers` of `block`.

    The block's attention must be causal. If its norm comes first, that norm also follows the last block. Its dropout
    also follows the embedding.

    positions: a layer such as `nn.LearnedPositions`, which follows the embedding. Rotary ones are the attention's.
    tie_embeddings: the embedding's matrix also gives the logits.
    """

    vocab_size: int
    width: int
    layers: int
    block: Block
    positions: Layer | None = None
    tie_embeddings: bool = True

    def __post_init__(self) -> None:
        for name in ("vocab_size", "width", "layers"):
            require_integer(name, getattr(self, name))
        if not isinstance(self.block, Block):
            raise InputError(f"block must be an hl.nn.Block, got {self.block!r}.")
        if not getattr(self.block.attention, "causal", True):
            raise InputError("A Decoder's attention would see the next token. Give it causal=True.")
        if self.positions is not None:
            require_layer("positions", self.positions)

    def states(self, scope: Scope, tokens: Sequences) -> Tensor:
        """Each token's row of `width` numbers, from which its logits follow."""
        require_sequences("Decoder", tokens)
        x = scope.apply("embedding", Lookup(self.vocab_size, self.width), tokens)
        if self.positions is not None:
            x = scope.apply("positions", self.positions, x, tokens)
        x = scope.dropout(x, self.block.dropout)
        for number in range(self.layers):
            x = scope.apply(f"blocks.{number}", self.block, x, tokens)
        return scope.apply("norm", self.block.norm, x) if self.block.norm_first else x

    def forward(self, scope: Scope, tokens: Sequences) -> Tensor:
        x = self.states(scope, tokens)
        if not self.tie_embeddings:
            return project(scope, "output", x, self.vocab_size, bias=False)
        return ops.matmul(x, Lookup(self.vocab_size, self.width).weight(scope.inside("embedding")), transpose_b=True)

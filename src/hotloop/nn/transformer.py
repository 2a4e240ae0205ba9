"""The original Transformer and its layers. Their matrices have a row for each token.

Pickles name `Attention` as a class of this module too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from hotloop import ops
from hotloop.errors import require_choice, require_integer, require_number
from hotloop.nn.attention import Attention, project
from hotloop.nn.layers import LayerNorm
from hotloop.nn.scope import Layer, Scope, normal
from hotloop.ops import Tensor
from hotloop.ops.memory import take
from hotloop.ops.pointwise import quotient, spread
from hotloop.ops.sequences import Sequences, require_sequences
from hotloop.ops.tensor import column_index
from hotloop.ops.tokens.pattern import require_heads


@dataclass(frozen=True)
class Embedding(Layer):
    """`forward(sequences)`: each token's row of `weight` times sqrt(width), plus its position's sinusoids.

    At position p, columns 2i and 2i + 1 get the sine and the cosine of `p / 10000^(2i / width)`.
    """

    vocab_size: int
    width: int

    def __post_init__(self) -> None:
        require_integer("vocab_size", self.vocab_size)
        require_integer("width", self.width)

    def weight(self, scope: Scope) -> Tensor:
        return scope.parameter("weight", (self.vocab_size, self.width), normal(self.width**-0.5))

    def forward(self, scope: Scope, sequences: Sequences) -> Tensor:
        require_sequences("Embedding", sequences)
        column = column_index(self.width)
        even = quotient(column, 2) * 2
        angles = sequences.positions * ops.exp(even * (-math.log(10000) / self.width)) + (column - even) * (math.pi / 2)
        return take(self.weight(scope), sequences.ids) * math.sqrt(self.width) + ops.sin(angles)


@dataclass(frozen=True)
class AttentionPooling(Layer):
    """`forward(x, sequences)`: one row for each sequence, from a learned query. It starts as a mean over tokens."""

    heads: int

    def __post_init__(self) -> None:
        require_integer("heads", self.heads)

    def forward(self, scope: Scope, x: Tensor, sequences: Sequences) -> Tensor:
        require_sequences("AttentionPooling", sequences)
        asking = sequences.one_each()
        queries = spread(scope.parameter("query", (x.width,), 0.0), asking.ids.rows, x.width)
        both = project(scope, "key_value", x, 2 * x.width)
        keys, values = both[:, : x.width], both[:, x.width :]
        return ops.attention(queries, keys, values, asking, self.heads, memory_sequences=sequences)


@dataclass(frozen=True)
class _Block(Layer):
    heads: int
    feed_forward: int
    dropout: float = 0.0
    norm: str = "post"

    def __post_init__(self) -> None:
        require_integer("heads", self.heads)
        require_integer("feed_forward", self.feed_forward)
        require_number("dropout", self.dropout, below=1)
        require_choice("norm", self.norm, ("post", "pre"))

    def _residual(self, scope: Scope, name: str, x: Tensor, branch: Callable[[Tensor], Tensor]) -> Tensor:
        def normalized(x: Tensor) -> Tensor:
            return scope.apply(f"{name}_norm", LayerNorm(), x)

        if self.norm == "pre":
            return x + scope.dropout(branch(normalized(x)), self.dropout)
        return normalized(x + scope.dropout(branch(x), self.dropout))

    def _attend(self, scope: Scope, name: str, x: Tensor, *context: object, causal: bool = False) -> Tensor:
        layer = Attention(self.heads, causal, self.dropout)
        return self._residual(scope, name, x, lambda x: scope.apply(name, layer, x, *context))

    def _feed_forward(self, scope: Scope, x: Tensor) -> Tensor:
        def branch(x: Tensor) -> Tensor:
            # Dropout commutes with ReLU, and in this order the backward pass needs only the result to be stored.
            hidden = ops.relu(scope.dropout(project(scope, "feed_forward.0", x, self.feed_forward), self.dropout))
            return project(scope, "feed_forward.1", hidden, x.width)

        return self._residual(scope, "feed_forward", x, branch)


@dataclass(frozen=True)
class EncoderBlock(_Block):
    """`forward(x, sequences)`: self-attention, then a ReLU network with `feed_forward` hidden units.

    Each is added to its input, with a layer norm after the sum (`norm="post"`) or before the branch (`"pre"`).
    """

    def forward(self, scope: Scope, x: Tensor, sequences: Sequences) -> Tensor:
        return self._feed_forward(scope, self._attend(scope, "attention", x, sequences))


@dataclass(frozen=True)
class DecoderBlock(_Block):
    """As `EncoderBlock`, but causal. `forward(x, sequences, memory, memory_sequences)` also attends to the memory."""

    def forward(
        self,
        scope: Scope,
        x: Tensor,
        sequences: Sequences,
        memory: Tensor | None = None,
        memory_sequences: Sequences | None = None,
    ) -> Tensor:
        x = self._attend(scope, "attention", x, sequences, causal=True)
        if memory is not None:
            x = self._attend(scope, "cross_attention", x, sequences, memory, memory_sequences)
        return self._feed_forward(scope, x)


@dataclass(frozen=True)
class Transformer(Layer):
    """An encoder and a decoder of `layers` blocks each. `forward(source, target)` gives logits for each target token.

    With `tie_embeddings`, one matrix embeds both sides and gives the logits. Pre-norm stacks end in a layer norm.
    """

    vocab_size: int
    width: int = 512
    heads: int = 8
    layers: int = 6
    feed_forward: int = 2048
    dropout: float = 0.0
    norm: str = "post"
    tie_embeddings: bool = False

    def __post_init__(self) -> None:
        Embedding(self.vocab_size, self.width)
        EncoderBlock(self.heads, self.feed_forward, self.dropout, self.norm)
        require_integer("layers", self.layers)
        require_heads(self.width, self.heads)

    def forward(self, scope: Scope, source: Sequences, target: Sequences) -> Tensor:
        embedding = Embedding(self.vocab_size, self.width)

        def stack(name: str, kind: type[_Block], side: str, sequences: Sequences, *memory: object) -> Tensor:
            x = scope.apply("embedding" if self.tie_embeddings else f"{side}_embedding", embedding, sequences)
            x = scope.dropout(x, self.dropout)
            block = kind(self.heads, self.feed_forward, self.dropout, self.norm)
            for number in range(self.layers):
                x = scope.apply(f"{name}.{number}", block, x, sequences, *memory)
            return scope.apply(f"{name}_norm", LayerNorm(), x) if self.norm == "pre" else x

        memory = stack("encoder", EncoderBlock, "source", source)
        x = stack("decoder", DecoderBlock, "target", target, memory, source)
        if not self.tie_embeddings:
            return project(scope, "output", x, self.vocab_size)
        logits = ops.matmul(x, embedding.weight(scope.inside("embedding")), transpose_b=True)
        return logits + scope.parameter("output.bias", (self.vocab_size,), 0.0)

"""The attention layer. Its matrices have a row for each token, and `Sequences` says which belong together."""

import math
from dataclasses import dataclass

from hotloop.errors import InputError, require_integer, require_number
from hotloop.nn.positions import Rotary
from hotloop.nn.scope import Layer, Scope, uniform
from hotloop.ops import Tensor
from hotloop.ops.sequences import Sequences, require_tokens
from hotloop.ops.tokens.attention import attention_with_dropout, require_settings
from hotloop.ops.tokens.pattern import require_heads


def project(scope: Scope, name: str, x: Tensor, width: int, bias: bool = True) -> Tensor:
    """A dense layer as Transformers start it: with Glorot's weights and no offset."""
    return scope.inside(name).linear(x, width, uniform(math.sqrt(6 / (x.width + width))), 0.0 if bias else None)


@dataclass(frozen=True)
class Attention(Layer):
    """`forward(x, sequences)` attends within each sequence, and with `causal` only to a token and those before it.

    `forward(x, sequences, memory, memory_sequences)` attends to the matching sequence of `memory` instead.

    kv_heads: fewer heads of keys and values, each of which serves several of the queries'. It divides `heads`.
    rotary: an `nn.Rotary`, which turns the queries and the keys by their positions.
    window, scale: as in `ops.attention`.
    bias: whether its products have one. `output_bias` says otherwise for the last.
    """

    heads: int
    causal: bool = False
    dropout: float = 0.0
    kv_heads: int | None = None
    rotary: Rotary | None = None
    window: int | None = None
    scale: float | None = None
    bias: bool = True
    output_bias: bool | None = None

    def __post_init__(self) -> None:
        require_settings(self.heads, self.scale, self.window)
        require_number("dropout", self.dropout, below=1)
        if self.kv_heads is not None:
            require_integer("kv_heads", self.kv_heads)
            if self.heads % self.kv_heads:
                raise InputError(f"kv_heads must divide heads, got {self.kv_heads} and {self.heads}.")
        if not isinstance(self.rotary, Rotary | None):
            raise InputError(f"rotary must be an hl.nn.Rotary() or None, got {self.rotary!r}.")

    def forward(
        self,
        scope: Scope,
        x: Tensor,
        sequences: Sequences,
        memory: Tensor | None = None,
        memory_sequences: Sequences | None = None,
    ) -> Tensor:
        require_tokens("Attention", x, sequences)
        require_heads(x.width, self.heads)
        kv_heads = self.kv_heads or self.heads
        kv_width = x.width // self.heads * kv_heads
        if memory is None:
            merged = project(scope, "qkv", x, x.width + 2 * kv_width, self.bias)
            q, memory_sequences = merged[:, : x.width], sequences
        elif self.causal or memory_sequences is None:
            raise InputError("Attention to a memory needs the memory's sequences, and cannot be causal.")
        else:
            q = project(scope, "query", x, x.width, self.bias)
            merged = project(scope, "key_value", memory, 2 * kv_width, self.bias)
        k, v = merged[:, -2 * kv_width : -kv_width], merged[:, -kv_width:]
        if self.rotary:
            q = scope.apply("rotary", self.rotary, q, sequences, self.heads)
            k = scope.apply("rotary", self.rotary, k, memory_sequences, kv_heads)
        rate = self.dropout if scope.training else 0.0
        options = self.causal, self.scale, self.window, memory_sequences, rate, scope.random_key() if rate else None
        mixed = attention_with_dropout(q, k, v, sequences, self.heads, *options)
        return project(scope, "output", mixed, x.width, self.bias if self.output_bias is None else self.output_bias)

"""An embedder's layers: for use, and with the loss that trains it. Both take `tokens` and return `vectors`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotloop import nn, ops
from hotloop.ops import Tensor

TOKENS = nn.Input("ids", sequences=True)
KEY_BITS = 32

_SCALE = 20.0  # of the cosines, on their way into the softmax, as in sentence-transformers
_LEFT_OUT = -1e9


@dataclass(frozen=True)
class Vectors(nn.Layer):
    """The body's parameters keep their names."""

    body: nn.Layer
    pooling: str
    normalize: bool
    dimensions: int

    def forward(self, scope: nn.Scope, tokens: nn.Sequences) -> dict[str, Tensor]:
        x = ops.pool(self.body.forward(scope, tokens), tokens, self.pooling)
        x = _of_length_one(x) if self.normalize else x
        return {"vectors": x[:, : self.dimensions] if self.dimensions < x.width else x}


@dataclass(frozen=True)
class Contrast(nn.Layer):
    """Each query must pick its own document from those of its batch.

    Another pair that shares a text with this one is left out of the choice: its document is the same answer, or is
    another right answer to the same query.
    """

    embedder: Vectors

    def forward(
        self, scope: nn.Scope, tokens: nn.Sequences, documents: nn.Sequences, query_keys: Tensor, document_keys: Tensor
    ) -> dict[str, Tensor]:
        """tokens: those of the queries. The keys are from `as_keys`."""
        asked, offered = (self.embedder.forward(scope, side)["vectors"] for side in (tokens, documents))
        scores = ops.pairwise(_SCALE * _of_length_one(asked), _of_length_one(offered))  # (queries, documents)
        is_own = ops.equal(ops.row_index(scores), ops.column_index(scores))
        choices, keys = scores, (query_keys, document_keys)
        for agreement in (ops.pairwise(one, other) for one in keys for other in keys):
            choices = ops.where(agreement > KEY_BITS - 1, _LEFT_OUT, choices)
        logs = ops.log_softmax(ops.where(is_own, scores, choices))
        return {"vectors": asked, "loss": -ops.row_sum(ops.where(is_own, logs, 0))}


def as_keys(numbers: NDArray[np.integer]) -> NDArray[np.float32]:
    """Each number's bits as 1 and -1. Two rows' product is `KEY_BITS` only for equal numbers, even in bf16."""
    bits = np.unpackbits(numbers.astype(np.uint32)[:, None].view(np.uint8), axis=1)
    return 2 * bits.astype(np.float32) - 1


def _of_length_one(x: Tensor) -> Tensor:
    """Zeros stay zeros."""
    return x * ops.rsqrt(ops.maximum(ops.row_sum(x * x), 1e-24))

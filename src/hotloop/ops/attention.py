"""Multi-head attention within sequences, its gradient, and its form for decoding one token at a time.

Queries are the first `width` columns of one matrix. Keys, then values, are the last `2 width` columns of another, which
in self-attention is the same one. So merged projections need no slicing, forward or backward.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.ir import DType
from hotloop.ops.random import keep_from, mix_bits
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.sequences import Sequences
from hotloop.ops.tensor import Tensor, constant

Matrix: TypeAlias = NDArray[Any]

HEAD_SIZE_LIMIT = 128
_SCORES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Pattern:
    """Everything about an attention that is fixed when it is traced. Lengths are the longest on each side."""

    width: int
    heads: int
    count: int
    query_length: int
    key_length: int
    causal: bool
    dropout: float

    @property
    def head_size(self) -> int:
        return self.width // self.heads


def require_heads(width: int, heads: int) -> None:
    if width % heads or width // heads > HEAD_SIZE_LIMIT:
        rule = f"a multiple of heads, with at most {HEAD_SIZE_LIMIT} columns a head"
        raise InputError(f"width must be {rule}, got width {width} and {heads} heads.")


def attention(
    queries: Tensor,
    sequences: Sequences,
    memory: Tensor,
    memory_sequences: Sequences,
    heads: int,
    *,
    causal: bool = False,
    dropout: float = 0.0,
    key: Tensor | None = None,
) -> Tensor:
    """`dropout(softmax(q kᵀ / sqrt(head size))) v` for each head. Dead rows, and queries with no keys, get zeros."""
    heads, causal, dropout = int(heads), bool(causal), float(dropout)  # NumPy's scalars do not print as kernel source
    width = queries.width // 3 if memory is queries else queries.width
    require_heads(width, heads)
    if (queries.rows, memory.rows) != (sequences.ids.rows, memory_sequences.ids.rows):
        raise InputError("Attention needs each matrix with the sequences that its rows came from.")
    pattern = Pattern(width, heads, sequences.count, sequences.longest, memory_sequences.longest, causal, dropout)
    seed = constant(0, DType.INT) if key is None else key
    inputs = queries, memory, sequences.offsets_input(), memory_sequences.offsets_input(), seed
    return Tensor("attention", inputs, queries.rows, width, DType.REAL, {"pattern": pattern, "result": 0})


def cached_attention(merged: Tensor, cache: Tensor, ancestry: Tensor, position: Tensor, heads: int) -> Tensor:
    """Causal self-attention for one new token in each row. It also writes that token's key and value to the cache.

    Row `p * rows + r` of the buffer `cache` is what row r wrote at position p, and `ancestry[r, p]` is the row that
    wrote position p of the sequence now in row r. So beams change places without moving the cache.
    """
    inputs = merged, cache, ancestry, position
    return Tensor("cached_attention", inputs, merged.rows, merged.width // 3, DType.REAL, {"heads": heads, "result": 0})


def _gradient(g: Tensor, y: Tensor, *inputs: Tensor) -> list[Tensor | None]:
    gradients: list[Tensor | None] = [None] * len(inputs)
    for result, x in enumerate(inputs[: 1 if inputs[0] is inputs[1] else 2]):
        attributes = {**y.attributes, "result": result}
        gradients[result] = Tensor("attention_gradient", (g, y, *inputs), x.rows, x.width, DType.REAL, attributes)
    return gradients


class _Side:
    """The queries or the keys of some sequences, padded to one length."""

    def __init__(self, starts: Matrix, lengths: Matrix, pattern: Pattern) -> None:
        places = np.arange(lengths.max())
        self.live = places < lengths[:, None]
        self.rows = np.where(self.live, starts[:, None] + places, 0)
        self._pattern = pattern

    def read(self, matrix: Matrix, part: int) -> Matrix:
        """One `width` of the columns, as (sequence, head, place, column)."""
        parts = matrix.reshape(len(matrix), -1, self._pattern.heads, self._pattern.head_size)
        return parts[self.rows, part].transpose(0, 2, 1, 3)

    def write(self, matrix: Matrix, part: int, values: Matrix) -> None:
        parts = matrix.reshape(len(matrix), -1, self._pattern.heads, self._pattern.head_size)
        parts[self.rows[self.live], part] = values.transpose(0, 2, 1, 3)[self.live]


def _groups(query_offsets: Matrix, key_offsets: Matrix, pattern: Pattern) -> Iterator[tuple[_Side, _Side]]:
    """The sequences in groups of similar length."""
    bounds = [
        offsets[:, 0] if len(offsets) > 1 else np.arange(pattern.count + 1) * longest
        for offsets, longest in ((query_offsets, pattern.query_length), (key_offsets, pattern.key_length))
    ]
    lengths = [np.diff(side) for side in bounds]
    scores = lengths[0].astype(np.int64) * lengths[1]
    octaves = np.where(scores > 0, np.frexp(np.maximum(np.maximum(*lengths) - 1, 16))[1], 0)
    for octave in np.unique(octaves[octaves > 0]):
        members = np.flatnonzero(octaves == octave)
        size = max(1, _SCORES_AT_ONCE // (int(scores[members].max()) * pattern.heads))
        for chosen in np.split(members, range(size, len(members), size)):
            queries, keys = (_Side(x[chosen], n[chosen], pattern) for x, n in zip(bounds, lengths, strict=True))
            yield queries, keys


def _weights(q: Matrix, k: Matrix, sides: tuple[_Side, _Side], seed: Matrix, pattern: Pattern) -> tuple[Matrix, Any]:
    """The softmax, and what dropout multiplies it by, as (sequence, head, key, query): NumPy reduces that faster."""
    asking, asked = sides
    visible = asked.live[:, None, :, None]
    if pattern.causal:
        visible = visible & np.tri(q.shape[2], k.shape[2], dtype=bool).T
    weights = k @ (q * pattern.head_size**-0.5).swapaxes(2, 3)
    weights += np.where(visible, 0, -np.inf).astype(q.dtype)
    weights -= weights.max(2, keepdims=True)
    np.exp(weights, out=weights)
    weights *= asking.live[:, None, None, :] / weights.sum(2, keepdims=True)
    if not pattern.dropout:
        return weights, 1
    streams = mix_bits(seed.item(), asking.rows[:, None, None, :] * pattern.heads + np.c_[: pattern.heads][:, None])
    kept = mix_bits(streams, np.c_[: k.shape[2]]) >= keep_from(pattern.dropout)
    return weights, kept / q.dtype.type(1 - pattern.dropout)


def _forward(
    queries: Matrix, memory: Matrix, query_offsets: Matrix, key_offsets: Matrix, seed: Matrix, pattern: Pattern
) -> tuple[Matrix]:
    result = np.zeros((len(queries), pattern.width), queries.dtype)
    for asking, asked in _groups(query_offsets, key_offsets, pattern):
        weights, kept = _weights(asking.read(queries, 0), asked.read(memory, -2), (asking, asked), seed, pattern)
        asking.write(result, 0, (weights * kept).swapaxes(2, 3) @ asked.read(memory, -1))
    return (result,)


def _backward(
    gradient: Matrix, _: Matrix, queries: Matrix, memory: Matrix, *offsets_and_seed: Matrix, pattern: Pattern
) -> tuple[Matrix, Matrix]:
    query_offsets, key_offsets, seed = offsets_and_seed
    of_queries = np.zeros_like(queries)
    of_memory = of_queries if queries.shape[1] > pattern.width else np.zeros_like(memory)
    for asking, asked in _groups(query_offsets, key_offsets, pattern):
        g, q, k, v = asking.read(gradient, 0), asking.read(queries, 0), asked.read(memory, -2), asked.read(memory, -1)
        weights, kept = _weights(q, k, (asking, asked), seed, pattern)
        asked.write(of_memory, -1, (weights * kept) @ g)
        of_scores = (v @ g.swapaxes(2, 3)) * kept
        of_scores -= (of_scores * weights).sum(2, keepdims=True)
        of_scores *= weights * pattern.head_size**-0.5
        asked.write(of_memory, -2, of_scores @ q)
        asking.write(of_queries, 0, of_scores.swapaxes(2, 3) @ k)
    return of_queries, of_memory


def _cached(merged: Matrix, cache: Matrix, ancestry: Matrix, position: Matrix, heads: int) -> tuple[Matrix]:
    rows, width, now = len(merged), merged.shape[1] // 3, position.item()
    cache[now * rows : (now + 1) * rows] = merged[:, width:]
    writers = np.c_[ancestry[:, :now], np.arange(rows)] + np.arange(now + 1) * rows
    keys, values = cache[writers].reshape(rows, now + 1, 2, heads, -1).transpose(2, 0, 3, 1, 4)
    scores = keys @ merged[:, :width].reshape(rows, heads, -1, 1) * (width // heads) ** -0.5
    weights = np.exp(scores - scores.max(2, keepdims=True))
    return (((weights / weights.sum(2, keepdims=True)).swapaxes(2, 3) @ values).reshape(rows, width),)


OPS["attention"] = Op(Kind.OPAQUE, _forward, _gradient, multiplied=(0, 1))
OPS["attention_gradient"] = Op(Kind.OPAQUE, _backward, multiplied=(0, 2, 3))
OPS["cached_attention"] = Op(Kind.OPAQUE, _cached)

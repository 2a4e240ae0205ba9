"""The meanings of attention's ops, in NumPy."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.ops.random import keep_from, mix_bits
from hotloop.ops.tokens.pattern import Pattern
from hotloop.ops.tokens.rotation import rotated

Matrix: TypeAlias = NDArray[Any]

_SCORES_AT_ONCE = 1 << 20


class _Side:
    """The queries or the keys of some sequences, padded to one length. A head here serves `group` of the queries'."""

    def __init__(self, starts: Matrix, lengths: Matrix, head_size: int, group: int) -> None:
        places = np.arange(lengths.max())
        self.live = places < lengths[:, None]
        self.rows = np.where(self.live, starts[:, None] + places, 0)
        self._size, self._group = head_size, group

    def read(self, matrix: Matrix) -> Matrix:
        """As (sequence, head of the queries, place, column)."""
        heads = matrix[self.rows].reshape(*self.rows.shape, -1, self._size).transpose(0, 2, 1, 3)
        return heads.repeat(self._group, 1) if self._group > 1 else heads

    def write(self, matrix: Matrix, values: Matrix) -> None:
        """The reverse, which sums each group."""
        if self._group > 1:
            values = values.reshape(len(values), -1, self._group, *values.shape[2:]).sum(2)
        matrix[self.rows[self.live]] = values.transpose(0, 2, 1, 3)[self.live].reshape(-1, matrix.shape[1])


def _batches(query_offsets: Matrix, key_offsets: Matrix, pattern: Pattern) -> Iterator[tuple[_Side, _Side]]:
    """The sequences, with those of similar length together."""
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
            yield (
                _Side(bounds[0][chosen], lengths[0][chosen], pattern.head_size, 1),
                _Side(bounds[1][chosen], lengths[1][chosen], pattern.head_size, pattern.group),
            )


def _weights(q: Matrix, k: Matrix, sides: tuple[_Side, _Side], seed: Matrix, pattern: Pattern) -> tuple[Matrix, Any]:
    """The softmax, and what dropout multiplies it by, as (sequence, head, key, query): NumPy reduces that faster."""
    asking, asked = sides
    visible = asked.live[:, None, :, None]
    behind = np.arange(q.shape[2]) - np.c_[: k.shape[2]]
    if pattern.causal:
        visible = visible & (behind >= 0)
    if pattern.window:  # a query of the padding keeps some key, so that its weights are finite
        visible = visible & ((abs(behind) < pattern.window) | ~asking.live[:, None, None, :])
    weights = k @ (q * pattern.scale).swapaxes(2, 3)
    weights += np.where(visible, 0, -np.inf).astype(q.dtype)
    weights -= weights.max(2, keepdims=True)
    np.exp(weights, out=weights)
    weights *= asking.live[:, None, None, :] / weights.sum(2, keepdims=True)
    if not pattern.dropout:
        return weights, 1
    streams = mix_bits(seed.item(), asking.rows[:, None, None, :] * pattern.heads + np.c_[: pattern.heads][:, None])
    kept = mix_bits(streams, np.c_[: k.shape[2]]) >= keep_from(pattern.dropout)
    return weights, kept / q.dtype.type(1 - pattern.dropout)


def forward(queries: Matrix, keys: Matrix, values: Matrix, *rest: Matrix, pattern: Pattern) -> tuple[Matrix]:
    query_offsets, key_offsets, seed = rest
    result = np.zeros(queries.shape, queries.dtype)
    for asking, asked in _batches(query_offsets, key_offsets, pattern):
        weights, kept = _weights(asking.read(queries), asked.read(keys), (asking, asked), seed, pattern)
        asking.write(result, (weights * kept).swapaxes(2, 3) @ asked.read(values))
    return (result,)


def backward(
    gradient: Matrix, _: Matrix, queries: Matrix, keys: Matrix, values: Matrix, *rest: Matrix, pattern: Pattern
) -> tuple[Matrix, Matrix, Matrix]:
    """After the seed may come the positions and turns by which the gradients of queries and of keys are rotated."""
    query_offsets, key_offsets, seed, *rotations = rest
    of_queries, of_keys, of_values = (np.zeros(x.shape, x.dtype) for x in (queries, keys, values))
    for asking, asked in _batches(query_offsets, key_offsets, pattern):
        g, q, k, v = asking.read(gradient), asking.read(queries), asked.read(keys), asked.read(values)
        weights, kept = _weights(q, k, (asking, asked), seed, pattern)
        asked.write(of_values, (weights * kept) @ g)
        of_scores = (v @ g.swapaxes(2, 3)) * kept
        of_scores -= (of_scores * weights).sum(2, keepdims=True)
        of_scores *= weights * pattern.scale
        asked.write(of_keys, of_scores @ q)
        asking.write(of_queries, of_scores.swapaxes(2, 3) @ k)
    if rotations:
        of_queries, of_keys = rotated(of_queries, *rotations[:2]), rotated(of_keys, *rotations[2:])
    return of_queries, of_keys, of_values


def cached(
    q: Matrix, k: Matrix, v: Matrix, cache: Matrix, ancestry: Matrix, start: Matrix, step: Matrix, pattern: Pattern
) -> tuple[Matrix]:
    rows, now = len(q), start + step
    new_slots = step * rows + np.c_[:rows]
    cache[new_slots[:, 0]] = np.c_[k, v]
    seen = min(int(now.max()) + 1, pattern.window or ancestry.shape[1])
    places = now + np.arange(1 - seen, 1)  # up to each row's own, and negative where it has fewer
    slots = np.where((places >= 0) & (places < now), np.take_along_axis(ancestry, places.clip(0), 1), new_slots)
    keys, values = cache[slots].reshape(*slots.shape, 2, pattern.key_heads, -1).transpose(2, 0, 3, 1, 4)
    scores = q.reshape(rows, pattern.key_heads, pattern.group, -1) @ keys.swapaxes(2, 3) * pattern.scale
    scores = np.where(places[:, None, None, :] >= 0, scores, -np.inf)
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return ((weights / weights.sum(3, keepdims=True) @ values).reshape(q.shape),)

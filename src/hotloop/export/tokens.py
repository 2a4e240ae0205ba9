"""The ONNX forms of the ops on sequences.

Tokens are packed into rows, as in the engine, so padding costs a dense layer nothing and its numbers reach no result.
An op that works within each sequence pads its operands, and packs its result again.
"""

import math
from collections.abc import Sequence

import numpy as np

from hotloop.export.onnx_graph import OnnxGraph
from hotloop.ir import Value
from hotloop.ops.tokens.pattern import Pattern


class Padding:
    """Moves tokens between a packed matrix and an array of (sequence, place, column).

    offsets: a vector with the first row of each sequence, and then the number of rows.
    length: a scalar, of the padded array. By default it is that of the longest sequence, and at least 1.
    """

    def __init__(self, graph: OnnxGraph, offsets: str, length: str | None = None) -> None:
        self._graph = graph
        self._starts = graph.node("Slice", offsets, [0], [-1])
        self.rows = graph.node("Gather", offsets, -1)
        lengths = graph.node("Sub", graph.node("Slice", offsets, [1], [np.iinfo(np.int64).max]), self._starts)
        length = length or graph.node("ReduceMax", graph.node("Concat", lengths, [1], axis=0), keepdims=0)
        self.places = graph.node("Range", 0, length, 1)
        self.live = graph.node("Less", self.places, graph.node("Unsqueeze", lengths, [1]))  # (sequence, place)
        self._tokens = graph.node("Transpose", graph.node("NonZero", self.live))  # each row's sequence and place

    def positions(self) -> str:
        """Each packed row's place in its sequence, as one column."""
        return self._graph.node("Slice", self._tokens, [1], [2], [1])

    def packed(self, padded: str) -> str:
        return self._graph.node("GatherND", padded, self._tokens)

    def padded(self, packed: str) -> str:
        """The padding is zeros, which it takes from one more row."""
        graph = self._graph
        row = graph.node("Add", graph.node("Unsqueeze", self._starts, [1]), self.places)
        zeros_shape = graph.node("Concat", [1], graph.node("Shape", packed, start=1), axis=0)
        extended = graph.node("Concat", packed, graph.node("ConstantOfShape", zeros_shape), axis=0)
        return graph.node("Gather", extended, graph.node("Where", self.live, row, self.rows))


def _padding_of(graph: OnnxGraph, packed: str, traced_offsets: Value, offsets: str, longest: int) -> Padding:
    """From an op's input of offsets, where a constant says that each sequence has `longest` tokens."""
    if traced_offsets.op == "constant":
        return Padding(graph, graph.node("Range", 0, graph.node("Add", graph.size(packed, 0), 1), longest))
    return Padding(graph, graph.node("Squeeze", offsets, [1]))


def attend(graph: OnnxGraph, pattern: Pattern, operands: Sequence[str], visible: str | None) -> str:
    """Attention from the queries, keys and values as (sequence, place, column), to a result like the queries.

    visible: which keys each query sees. It broadcasts to (sequence, head, query, key).
    """

    def by_head(x: str, heads: int, order: list[int]) -> str:
        x = graph.node("Transpose", graph.node("Reshape", x, [0, 0, heads, pattern.head_size]), perm=order)
        return x if heads == pattern.heads else graph.node("Gather", x, np.arange(heads).repeat(pattern.group), axis=1)

    q = by_head(operands[0], pattern.heads, [0, 2, 1, 3])
    k = by_head(operands[1], pattern.key_heads, [0, 2, 3, 1])
    v = by_head(operands[2], pattern.key_heads, [0, 2, 1, 3])
    scores = graph.node("Mul", graph.node("MatMul", q, k), np.float32(pattern.scale))
    if visible is not None:
        scores = graph.node("Add", scores, graph.node("Where", visible, np.float32(0), np.float32(-1e30)))
    mixed = graph.node("MatMul", graph.node("Softmax", scores), v)
    return graph.node("Reshape", graph.node("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, pattern.width])


def attention(graph: OnnxGraph, value: Value, q: str, k: str, v: str, *offsets_and_seed: str) -> str:
    """A query with no keys gets a mean of the values' padding, which is zeros."""
    pattern, (query_offsets, key_offsets, _) = value.attributes["pattern"], offsets_and_seed
    asking = asked = _padding_of(graph, q, value.inputs[3], query_offsets, pattern.query_length)
    if (key_offsets, pattern.key_length) != (query_offsets, pattern.query_length):
        asked = _padding_of(graph, k, value.inputs[4], key_offsets, pattern.key_length)
    visible = graph.node("Unsqueeze", asked.live, [1, 2])
    behind = graph.node("Sub", graph.node("Unsqueeze", asking.places, [1]), asked.places)
    if pattern.causal:
        visible = graph.node("And", visible, graph.node("GreaterOrEqual", behind, 0))
    if pattern.window:
        visible = graph.node("And", visible, graph.node("Less", graph.node("Abs", behind), pattern.window))
    return asking.packed(attend(graph, pattern, [asking.padded(q), asked.padded(k), asked.padded(v)], visible))


def sum_by_sequence(graph: OnnxGraph, value: Value, x: str, offsets: str) -> str:
    padding = _padding_of(graph, x, value.inputs[1], offsets, value.attributes["longest"])
    return graph.node("ReduceSum", padding.padded(x), [1], keepdims=0)


def search(graph: OnnxGraph, value: Value, offsets: str, row: str) -> str:
    """Marks each offset along the rows, so that a running sum says how many lie at or before each."""
    offsets = graph.node("Squeeze", offsets, [1])
    last = graph.node("Gather", offsets, [-1])
    zeros = graph.node("Expand", 0, graph.node("Add", last, 1))
    ones = graph.node("Expand", 1, graph.node("Shape", offsets))
    passed = graph.node("CumSum", graph.node("ScatterElements", zeros, offsets, ones, reduction="add"), 0)
    return graph.node("Sub", graph.node("Gather", passed, graph.node("Min", row, last)), 1)


def rotate(graph: OnnxGraph, value: Value, x: str, positions: str, turns: str) -> str:
    """Each column times its cosine, plus its partner times the sine, which for the first of a pair is negated."""
    whole_turns = graph.node("Mul", positions, turns)
    part_of_a_turn = graph.node("Sub", whole_turns, graph.node("Round", whole_turns))
    angles = graph.node("Mul", part_of_a_turn, np.resize(np.array([-math.tau, math.tau], np.float32), value.width))
    partners = graph.node("Gather", x, np.arange(value.width) ^ 1, axis=1)
    terms = graph.node("Mul", x, graph.node("Cos", angles)), graph.node("Mul", partners, graph.node("Sin", angles))
    return graph.node("Add", *terms)

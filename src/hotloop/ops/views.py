"""Slices of columns, and matrices side by side. Neither computes: each says where in memory its numbers lie.

The shape rule of a slice is `tensor.columns`.
"""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from hotloop.errors import InputError
from hotloop.ir import ONE, DType, Rows
from hotloop.ops.pointwise import spread
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.tensor import Tensor, columns, constant, parts_of, real


def concat(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors of a list side by side. They have the same rows, or a single row, which is repeated.

    The result is integers if all of them are. Each is written straight to its place in it.
    """
    if not isinstance(tensors, list | tuple) or not tensors or not all(isinstance(x, Tensor) for x in tensors):
        raise InputError(f"concat takes a list of one or more tensors, got {tensors!r}.")
    kinds = {x.rows for x in tensors} - {ONE}
    if len(kinds) > 1:
        shapes = " and ".join(f"{x.rows.name or x.rows.size} x {x.width}" for x in tensors)
        raise InputError(f"concat needs matrices with the same rows, or with a single row, got {shapes}.")
    rows = kinds.pop() if kinds else ONE
    same_type = tensors if all(x.dtype is DType.INT for x in tensors) else map(real, tensors)
    return joined([spread(x, rows, x.width) for x in same_type])


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """`concat` of tensors with the same rows and type, in its plainest form."""
    parts: list[Tensor] = []
    for x in chain.from_iterable(each.inputs if each.op == "concat" else [each] for each in tensors):
        if parts and _continues(parts[-1], x):
            before = parts.pop()
            x = columns(x.inputs[0], before.attributes["start"], before.width + x.width)
        parts.append(x)
    first, *rest = parts
    return Tensor("concat", tuple(parts), first.rows, sum(x.width for x in parts), first.dtype) if rest else first


def _continues(a: Tensor, b: Tensor) -> bool:
    return a.op == b.op == "columns" and a.inputs == b.inputs and a.attributes["stop"] == b.attributes["start"]


def added(a: Tensor, b: Tensor) -> Tensor:
    """`a + b`, part by part where both are joined. So the gradients of a matrix's slices come to lie side by side."""
    if _is_zero(a) or _is_zero(b):
        return b if _is_zero(a) else a
    if a.op != "concat" or b.op != "concat":
        return a + b
    edges = sorted({a.width, *(first for x in (a, b) for _, first in parts_of(x))})
    return joined([added(*(columns(x, start, stop - start) for x in (a, b))) for start, stop in pairwise(edges)])


def _zeros(rows: Rows, width: int) -> Tensor:
    return spread(constant(0.0), rows, width)


def _is_zero(x: Tensor) -> bool:
    while x.op in ("spread", "columns"):
        x = x.inputs[0]
    return x.op == "constant" and x.attributes["number"] == 0


def _columns_gradient(g: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor]:
    before, after = y.attributes["start"], x.width - y.attributes["stop"]
    return (joined([part for part in (_zeros(x.rows, before), g, _zeros(x.rows, after)) if part.width]),)


def _concat_gradient(g: Tensor, y: Tensor, *_: Tensor) -> list[Tensor]:
    return [columns(g, first, part.width) for part, first in parts_of(y)]


OPS["columns"] = Op(Kind.VIEW, lambda x, start, stop: x[:, start:stop], _columns_gradient)
OPS["concat"] = Op(Kind.VIEW, lambda *parts: np.concatenate(parts, 1), _concat_gradient)

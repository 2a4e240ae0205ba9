"""Ops that read and write memory that outlives a program: named buffers, lookups in them, and stores to them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.ir import ONE, DType, Rows, Value
from hotloop.ops.pointwise import spread
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.tensor import Tensor


def buffer(name: str, rows: Rows = ONE, width: int = 1, dtype: DType = DType.REAL) -> Tensor:
    """A matrix that the engine owns, in the backend's padded layout: a parameter, a gradient, a counter."""
    return Tensor("buffer", (), rows, width, dtype, {"name": name})


def table(name: str, width: int, dtype: DType = DType.REAL) -> Tensor:
    """A caller's array: contiguous, not padded, and with a number of rows that the program does not know."""
    return Tensor("table", (), Rows(0, name), width, dtype, {"name": name})


def take(source: Tensor, index: Tensor) -> Tensor:
    """For each row, the row of `source` that `index` (one column of integers) names."""
    return Tensor("take", (source, index), index.rows, source.width, source.dtype)


def scatter_add(x: Tensor, index: Tensor, rows: Rows) -> Tensor:
    """A matrix with the given rows: zeros, with each row of `x` added to the row that `index` names."""
    return Tensor("scatter_add", (x, index), rows, x.width, DType.REAL, {"size": rows.size})


def assign(target: Tensor, x: Tensor, where: Tensor | None = None) -> Tensor:
    """Writes `x` to a buffer or table, only in the rows that `where` picks. Reads in the same graph see the old."""
    inputs = (x,) if where is None else (x, where)
    rows = x.rows if target.op == "table" else target.rows
    return Tensor("assign", inputs, rows, target.width, target.dtype, {"target": target})


def assign_at(target: Tensor, x: Tensor, index: Tensor, *, keep_largest: bool = False) -> Tensor:
    """Writes each row of `x` to the row of a buffer that `index` names, or nowhere if that is negative.

    Rows that name the same one must be equal. A row that is written may be looked up in the same graph only by its
    writer.

    keep_largest: for integers, lets any number of rows name one. It keeps the largest of them and of what it held.
    """
    if index.rows == ONE:  # so that it is no store of a scalar
        index = spread(index, Rows(1, "single row"), 1)
    attributes = {"target": target, "indexed": True, "keep_largest": keep_largest}
    return Tensor("assign", (x, index), index.rows, target.width, target.dtype, attributes)


def add_to(target: Tensor, x: Tensor, *, alone: bool = False) -> Tensor:
    """Adds `x` to a buffer. `alone` says that the buffer is meant to end up as `x`, so a backend may overwrite it."""
    return Tensor("add_to", (x,), target.rows, target.width, target.dtype, {"target": target, "alone": alone})


def name_of(value: Value) -> str:
    """The name of a buffer or table, or of the one that a store writes."""
    return value.attributes.get("target", value).attributes["name"]


def _scatter_add(x: NDArray[Any], index: NDArray[Any], size: int) -> NDArray[Any]:
    from scipy.sparse import csc_array

    return csc_array((np.ones(len(x), x.dtype), index[:, 0], np.arange(len(x) + 1)), shape=(size, len(x))) @ x


OPS["buffer"] = OPS["table"] = Op(Kind.LEAF)
OPS["take"] = Op(
    Kind.LOOKUP,
    lambda source, index: source.take(index[:, 0], 0),
    lambda g, y, source, index: (scatter_add(g, index, source.rows), None),
)
OPS["scatter_add"] = Op(Kind.SCATTER, _scatter_add, lambda g, y, x, index: (take(g, index), None))
OPS["assign"] = OPS["add_to"] = Op(Kind.STORE)

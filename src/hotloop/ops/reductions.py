"""Sums and maxima along one axis."""

from hotloop.ir import ONE, DType
from hotloop.ops.pointwise import equal, spread
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.tensor import Tensor, real


def row_sum(x: Tensor) -> Tensor:
    """The sum of each row: from (rows, width) to (rows, 1). True comparisons count as 1."""
    return real(x) if x.width == 1 else Tensor("row_sum", (real(x),), x.rows, 1, DType.REAL)


def row_mean(x: Tensor) -> Tensor:
    """The mean of each row: from (rows, width) to (rows, 1)."""
    return row_sum(x) / x.width


def row_max(x: Tensor) -> Tensor:
    """The maximum of each row: from (rows, width) to (rows, 1). Tied elements share the gradient."""
    return real(x) if x.width == 1 else Tensor("row_max", (real(x),), x.rows, 1, DType.REAL)


def column_sum(x: Tensor) -> Tensor:
    """The sum of each column, as one row. Dead rows are included, so they must hold zeros."""
    return x if x.rows == ONE else Tensor("column_sum", (x,), ONE, x.width, DType.REAL)


def _sum_gradient(g: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor]:
    return (spread(g, x.rows, x.width),)


def _max_gradient(g: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor]:
    # `y` may have been taken before `x` was rounded for storage, and then equals no element. So the maximum is taken
    # afresh, of a matrix that depends on `g`, which keeps it in one kernel with the comparison.
    seen = x + g * 0.0
    winners = real(equal(seen, row_max(seen)))
    return (winners * (g / row_sum(winners)),)


OPS["row_sum"] = Op(Kind.ROW_REDUCTION, lambda x: x.sum(1, keepdims=True), _sum_gradient)
OPS["row_max"] = Op(Kind.ROW_REDUCTION, lambda x: x.max(1, keepdims=True), _max_gradient)
OPS["column_sum"] = Op(Kind.COLUMN_SUM, lambda x: x.sum(0, keepdims=True), _sum_gradient)

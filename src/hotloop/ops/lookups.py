"""Lookups as a model's author may write them, and the one that moves all rows by the same distance."""

from hotloop.errors import InputError
from hotloop.ir import DType, Rows
from hotloop.ops import memory
from hotloop.ops.pointwise import maximum, minimum, where
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.tensor import Tensor, require_tensor, row_index


def take(table: Tensor, ids: Tensor) -> Tensor:
    """For each row of `ids`, which is one column of integers, the row of `table` that it names.

    `table` is a parameter or a constant, or is computed from those. An id of an input that has no row there is an
    error, and one that the model computes is moved to the nearest row.
    """
    if require_tensor("take", table).rows.name:
        advice = "Rows of the batch are reached by ops.shift, ops.pool and ops.pairwise"
        raise InputError(f"The table of take must be a parameter or a constant, got {table!r}. {advice}.")
    if require_tensor("take", ids).dtype is not DType.INT or ids.width != 1:
        raise InputError(
            f"take needs one column of integer ids, got {ids.width} of type {ids.dtype.value}. A matrix X is read as "
            'real numbers, so give the ids as integers in a dict X, or declare the input as hl.nn.Input("ids").'
        )
    return memory.take(table, ids)


def row_shift(x: Tensor, rows: Rows, by: int) -> Tensor:
    """A matrix with the given rows, whose row r is row `r - by` of `x`.

    Where there is none, it has the nearest, which the caller must mask out: it gives no gradient.
    """
    index = minimum(maximum(row_index(rows) - by, 0), x.rows.size - 1)
    return Tensor("row_shift", (x, index), rows, x.width, x.dtype, {"by": by})


def _shift_gradient(g: Tensor, y: Tensor, x: Tensor, index: Tensor) -> tuple[Tensor, None]:
    by = y.attributes["by"]
    moved, target = row_shift(g, x.rows, -by), row_index(x.rows) + by
    return (where(target < y.rows.size if by > 0 else target >= 0, moved, 0) if by else moved), None


OPS["row_shift"] = Op(Kind.LOOKUP, lambda x, index, by: x[index[:, 0]], _shift_gradient)

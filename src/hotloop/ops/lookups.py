"""Lookups as a model's author may write them."""

from hotloop.errors import InputError
from hotloop.ir import DType
from hotloop.ops import memory
from hotloop.ops.tensor import Tensor, require_tensor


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

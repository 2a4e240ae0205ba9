"""What a graph may ask about the batch as a whole."""

import numpy as np

from hotloop.errors import InputError
from hotloop.ir import ONE, DType, Rows
from hotloop.ops.lookups import row_shift
from hotloop.ops.pointwise import where
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.tensor import Tensor, column_index, matmul, real, require_tensor

_NO_ROW = -1e9  # far below any score, and finite when squared


def live_rows(rows: Rows) -> Tensor:
    """An integer scalar: how many of these rows are live. They come first, and on one rank of several may be none.

    It is a placeholder, which `Network.trace` replaces by the count of the batch in hand.
    """
    return Tensor("live_rows", (), ONE, 1, DType.INT, {"rows": rows})


def pairwise(a: Tensor, b: Tensor) -> Tensor:
    """`a @ bᵀ` across the batch: for each row of `a`, a column for each row of `b`, with their dot product.

    In a short batch, the columns that stand for no row hold -1e9, which a softmax passes over. In any other sum or
    mean along a row, count only the columns where `scores > -1e8`. The width is the batch's capacity, so the result
    goes into a loss, and is neither an output nor the input of a layer with weights.
    """
    if not all(require_tensor("pairwise", x).rows.name for x in (a, b)):
        raise InputError("pairwise takes two tensors with the batch's rows. For a parameter, use ops.matmul.")
    if a.width != b.width:
        raise InputError(f"pairwise needs two tensors of one width, got {a.width} and {b.width}.")
    scores = matmul(a, row_shift(real(b), Rows(b.rows.size), 0), transpose_b=True)
    return where(column_index(scores.width) < live_rows(b.rows), scores, _NO_ROW)


OPS["live_rows"] = Op(Kind.LEAF, lambda rows: np.full((1, 1), rows.size))  # with no feed, all are live

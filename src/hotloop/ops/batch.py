"""What a graph may ask about the batch as a whole."""

import numpy as np

from hotloop.ir import ONE, DType, Rows
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.tensor import Tensor


def live_rows(rows: Rows) -> Tensor:
    """An integer scalar: how many of these rows are live. They come first, and on one rank of several may be none.

    It is a placeholder, which `Network.trace` replaces by the count of the batch in hand.
    """
    return Tensor("live_rows", (), ONE, 1, DType.INT, {"rows": rows})


OPS["live_rows"] = Op(Kind.LEAF, lambda rows: np.full((1, 1), rows.size))  # with no feed, all are live

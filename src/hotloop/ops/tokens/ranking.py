"""The ops with which decoding chooses tokens."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.ir import DType
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.tensor import Tensor


def best(scores: Tensor, group: int) -> list[Tensor]:
    """The row, the column and the value of the `group` largest elements in each run of `group` rows, a row for each.

    They come in falling order, and the earlier of two equal elements comes first. Scores must be above -infinity.
    """
    return [
        Tensor("best", (scores,), scores.rows, 1, dtype, {"group": group, "result": result})
        for result, dtype in enumerate((DType.INT, DType.INT, DType.REAL))
    ]


def cutoff(weights: Tensor, count: Tensor, share: Tensor) -> Tensor:
    """The least weight that each row keeps: of its `count` largest, the fewest that hold `share` of their sum."""
    return Tensor("cutoff", (weights, count, share), weights.rows, 1, DType.REAL, {"result": 0})


def _best(scores: NDArray[Any], group: int) -> tuple[NDArray[Any], ...]:
    left = scores.reshape(len(scores) // group, -1).copy()
    runs, places = np.arange(len(left)), np.empty((len(left), group), np.int64)
    for rank in range(group):
        places[:, rank] = left.argmax(1)
        left[runs, places[:, rank]] = -np.inf
    rows, columns = np.divmod((places + runs[:, None] * left.shape[1]).reshape(-1, 1), scores.shape[1])
    return rows, columns, scores[rows, columns]


def _cutoff(weights: NDArray[Any], count: NDArray[Any], share: NDArray[Any]) -> tuple[NDArray[Any]]:
    falling = np.sort(weights, 1)[:, ::-1]
    least = falling[:, min(count.item(), weights.shape[1]) - 1, None]
    sums = np.cumsum(falling * (falling >= least), 1, dtype=np.float64)
    last = (sums >= share.item() * sums[:, -1:]).argmax(1, keepdims=True)
    return (np.take_along_axis(falling, last, 1),)


OPS["best"] = Op(Kind.OPAQUE, _best, exact=True)  # rounding would make ties
OPS["cutoff"] = Op(Kind.OPAQUE, _cutoff, exact=True)

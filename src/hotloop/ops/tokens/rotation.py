"""The op behind rotary positions. It is pointwise for fusion, since a pair of neighbouring columns is never parted."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hotloop.ir import DType
from hotloop.ops.constants import constant
from hotloop.ops.pointwise import define
from hotloop.ops.tensor import Tensor, broadcast, real


def rotate(x: Tensor, positions: Tensor, turns: ArrayLike) -> Tensor:
    """Turns columns 2i and 2i + 1 as a point in the plane, by `positions * turns[i]` of a whole turn."""
    each_column = constant(np.repeat(np.asarray(turns, np.float32), 2))
    assert each_column.width == x.width
    return broadcast("rotate", (real(x), real(positions), each_column), DType.REAL)


def turns_of(rotation: Tensor) -> NDArray[np.float32]:
    return rotation.inputs[2].attributes["fixed"].array[0, ::2]


def rotated(x: NDArray[Any], positions: NDArray[Any], turns: NDArray[Any]) -> NDArray[Any]:
    angles = positions * turns[:, ::2]
    angles -= np.rint(angles)
    angles *= 2 * np.pi
    sine, cosine = np.sin(angles), np.cos(angles)
    x = np.broadcast_to(x, np.broadcast_shapes(x.shape, positions.shape, turns.shape))
    result = np.empty(x.shape, x.dtype)
    result[:, ::2] = x[:, ::2] * cosine - x[:, 1::2] * sine
    result[:, 1::2] = x[:, ::2] * sine + x[:, 1::2] * cosine
    return result


define("rotate", rotated, lambda g, y, x, positions, _: (rotate(g, positions, -turns_of(y)), None, None))

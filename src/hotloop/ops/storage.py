"""Ops that change how a matrix is stored and nothing else. A backend adds them after differentiation."""

from hotloop.ops.pointwise import define
from hotloop.ops.tensor import Tensor, broadcast, pointwise

define("copy", lambda x: x, None)
define("in_bf16", lambda x: x, None)
define("in_fp32", lambda x: x, None)
define("column_major", lambda x: x, None)


def copy(x: Tensor) -> Tensor:
    return broadcast("copy", (x,), x.dtype)


def in_bf16(x: Tensor) -> Tensor:
    return pointwise("in_bf16", x)


def in_fp32(x: Tensor) -> Tensor:
    """It is computed by one kernel and not rounded, so all that read it see the same numbers."""
    return pointwise("in_fp32", x)


def column_major(x: Tensor) -> Tensor:
    """Only a large TF32 product may read it, so it is stored already rounded."""
    return pointwise("column_major", x)

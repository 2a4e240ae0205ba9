"""Tensors that follow from no data: fixed arrays, and the numbers of rows and columns."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hotloop.errors import InputError
from hotloop.ir import DType, Rows, Value, ordered
from hotloop.ops import tensor
from hotloop.ops.tensor import Tensor, require_tensor


@dataclass(frozen=True)
class Fixed:
    """An array as an attribute. Its digest stands for it wherever values are compared or printed."""

    digest: str
    array: NDArray[Any] = field(compare=False, repr=False)


def constant(values: ArrayLike) -> Tensor:
    """A number, a vector as one row, or a matrix, which is not trained and not stored with the parameters.

    Integers stay integers, so that they can be ids.
    """
    try:
        given = np.atleast_2d(values)
    except ValueError:  # rows of unequal lengths
        given = np.empty(0)
    if given.dtype.kind not in "biuf" or given.ndim != 2 or not given.size:
        raise InputError(f"constant takes a number, or a vector or a matrix of numbers, got {values!r}.")
    is_whole = given.dtype.kind in "iu" and (given == given.astype(np.int32)).all()
    array, dtype = (given.astype(np.int32), DType.INT) if is_whole else (given.astype(np.float32), DType.REAL)
    return _brought("fixed", array, dtype)


def for_each_member(values: ArrayLike, dtype: DType = DType.REAL) -> Tensor:
    """A constant that differs between the members of a pack: a number for each, or a matrix."""
    array = np.array(values, np.int32 if dtype is DType.INT else np.float32)
    return _brought("of_members", array if array.ndim == 3 else array[:, None, None], dtype)


def _brought(kind: str, array: NDArray[Any], dtype: DType) -> Tensor:
    digest = hashlib.sha256(f"{array.dtype} {array.shape}".encode() + array.tobytes()).hexdigest()[:16]
    attributes = {"name": f"constant/{digest}", kind: Fixed(digest, array)}
    return Tensor("buffer", (), Rows(array.shape[-2]), array.shape[-1], dtype, attributes)


def fixed_array(value: Value) -> NDArray[Any] | None:
    """The numbers of a constant array, and None for any other value."""
    return value.attributes["fixed"].array if "fixed" in value.attributes else None


def constants_of(roots: Sequence[Value]) -> dict[str, NDArray[Any]]:
    """The arrays that a graph brings with it, by the names of their buffers."""
    found = ((x, setting) for x in ordered(roots) if x.op == "buffer" for setting in x.attributes.values())
    return {x.attributes["name"]: setting.array for x, setting in found if isinstance(setting, Fixed)}


def row_index(like: Tensor) -> Tensor:
    """0, 1, 2... down the rows of `like`, as one column of integers. In a batch, they count from its first row."""
    return tensor.row_index(require_tensor("row_index", like).rows)


def column_index(like: Tensor) -> Tensor:
    """0, 1, 2... along the columns of `like`, as one row of integers."""
    return tensor.column_index(require_tensor("column_index", like).width)

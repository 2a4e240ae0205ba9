"""The matrix product's meaning and gradient. Its shape rule is `tensor.matmul`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.ir import DType, Rows, Value
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.tensor import Tensor, matmul


def summed_over_rows(a: Tensor, b: Tensor) -> Tensor:
    """`a.T @ b`, the form of a weight's gradient. Dead rows are included, so they must be zeros in one operand."""
    return Tensor("matmul", (a, b), Rows(a.width), b.width, DType.REAL, {"transpose_a": True, "transpose_b": False})


def depth_of(product: Value) -> int:
    """The length of the summed axis."""
    a = product.inputs[0]
    return a.rows.size if product.attributes["transpose_a"] else a.width


def _meaning(
    a: NDArray[Any], b: NDArray[Any], *, transpose_a: bool, transpose_b: bool, out: NDArray[Any] | None = None
) -> NDArray[Any]:
    a, b = a.T if transpose_a else a, b.T if transpose_b else b
    return np.multiply(a, b, out=out) if len(b) == 1 else np.matmul(a, b, out=out)


def _gradient(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if y.attributes["transpose_a"]:
        return matmul(b, g, transpose_b=True), matmul(a, g)
    if y.attributes["transpose_b"]:
        return matmul(g, b), summed_over_rows(g, a)
    return matmul(g, b, transpose_b=True), summed_over_rows(a, g)


OPS["matmul"] = Op(Kind.PRODUCT, _meaning, _gradient, multiplied=(0, 1))

"""The Newton-Schulz iteration, which brings a matrix's singular values near to 1."""

from typing import Any

from numpy.typing import NDArray

from hotloop.ir import DType, Rows
from hotloop.ops.memory import buffer
from hotloop.ops.oracle import evaluate
from hotloop.ops.pointwise import maximum, sqrt
from hotloop.ops.products import matmul, summed_over_rows
from hotloop.ops.reductions import column_sum, row_sum
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.tensor import Tensor

# Of `a s + b s³ + c s⁵`, which five times over takes a singular value s from 0.002 to 1 to between 0.7 and 1.2.
POLYNOMIAL = 3.4445, -4.7750, 2.0315
LEAST_NORM = 1e-7


def newton_schulz(x: Tensor, iterations: int) -> Tensor:
    """Divides `x` by its norm, after which no singular value is above 1, and applies the polynomial so many times."""
    squares = column_sum(row_sum(x * x))
    return Tensor("newton_schulz", (x, squares), x.rows, x.width, DType.REAL, {"iterations": iterations, "result": 0})


def _in_products(x: Tensor, squares: Tensor, iterations: int) -> Tensor:
    """Through the Gram matrix of the shorter side."""
    (a, b, c), is_wide = POLYNOMIAL, x.rows.size <= x.width
    x = x * (1 / maximum(sqrt(squares), LEAST_NORM))
    for _ in range(iterations):
        gram = matmul(x, x, transpose_b=True) if is_wide else summed_over_rows(x, x)
        factor = b * gram + c * (gram @ gram)
        x = a * x + (factor @ x if is_wide else x @ factor)
    return x


def _meaning(x: NDArray[Any], squares: NDArray[Any], iterations: int) -> tuple[NDArray[Any], ...]:
    result = _in_products(buffer("x", Rows(len(x)), x.shape[1]), buffer("squares"), iterations)
    return tuple(evaluate([result], {"x": x, "squares": squares}))


OPS["newton_schulz"] = Op(Kind.OPAQUE, _meaning, expansion=_in_products)

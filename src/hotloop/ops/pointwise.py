"""Pointwise ops. One entry gives an op its NumPy meaning and its gradient.

A gradient rule is written in other ops: it gets the gradient `g` of the result, the result `y`, and the inputs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.ir import ONE, DType, Rows
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.tensor import COMPARISONS, Operand, Tensor, broadcast, column_index, pointwise, real, row_index


def define(name: str, meaning: Callable[..., Any], rule: Callable[..., Sequence[Any]] | None, **traits: Any) -> None:
    """Registers an op. `rule` returns a gradient, or None, for each input. Training through a real op needs one."""
    OPS[name] = Op(Kind.POINTWISE, meaning, rule, **traits)


def _erf(x: NDArray[Any]) -> NDArray[Any]:
    if x.dtype == np.float64:
        from scipy.special import erf as exact

        return exact(x)
    # Abramowitz and Stegun 7.1.26: within fp32 rounding of 1, and several times faster than SciPy's.
    t = 1 / (1 + 0.3275911 * np.abs(x))
    tail = t * 1.061405429
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        tail += coefficient
        tail *= t
    tail *= np.exp(-np.minimum(x * x, 80))  # the cap avoids subnormal numbers, which are slow
    return np.copysign(1 - tail, x)


define("add", np.add, lambda g, y, a, b: (g, g), neutral=0)
define("subtract", np.subtract, lambda g, y, a, b: (g, -g))
define("multiply", np.multiply, lambda g, y, a, b: (g * b, g * a), neutral=1)
define("divide", np.divide, lambda g, y, a, b: (g / b, -(g / b) * y))
define("quotient", np.floor_divide, None)
define("negate", np.negative, lambda g, y, x: (-g,))
define("maximum", np.maximum, lambda g, y, a, b: (g * (a > b), g * (a <= b)))
define("minimum", np.minimum, lambda g, y, a, b: (g * (a < b), g * (a >= b)))
define("greater", np.greater, None)
define("at_least", np.greater_equal, None)
define("equal", np.equal, None)
define("to_real", lambda x: x, None)
define("to_integer", np.trunc, None, exact=True)
define("where", np.where, lambda g, y, c, a, b: (None, where(c, g, 0), where(c, 0, g)))
define("spread", lambda x, at: np.broadcast_arrays(x, at)[0], lambda g, *_: (g, None))

define("absolute", np.abs, lambda g, y, x: (g * sign(x),))
define("exp", np.exp, lambda g, y, x: (g * y,))
define("expm1", np.expm1, lambda g, y, x: (g * exp(x),))
define("log", np.log, lambda g, y, x: (g / x,))
define("sqrt", np.sqrt, lambda g, y, x: (g * (0.5 / y),))
define("rsqrt", lambda x: 1 / np.sqrt(x), lambda g, y, x: (g * (-0.5 * y**3),))
define("sin", np.sin, lambda g, y, x: (g * cos(x),), costly=True, exact=True)  # in bf16, 300 is off by up to 1
define("cos", np.cos, lambda g, y, x: (g * -sin(x),), costly=True, exact=True)
define("erf", _erf, lambda g, y, x: (g * (2 / math.sqrt(math.pi) * exp(-(x * x))),))
define("tanh", np.tanh, lambda g, y, x: (g * (1 - y * y),))
define("relu", lambda x: np.maximum(x, 0), lambda g, y, x: (g * (y > 0),))
define("sigmoid", lambda x: 1 / (1 + np.exp(-x)), lambda g, y, x: (g * (y * (1 - y)),))
define("softplus", lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), lambda g, y, x: (g * sigmoid(x),))
define("stop_gradient", lambda x: x, lambda g, y, x: (None,))


def absolute(x: Operand) -> Tensor:
    """`|x|`, which `abs(x)` also gives. Its gradient at 0 is 0."""
    return pointwise("absolute", real(x))


def exp(x: Operand) -> Tensor:
    """`e` to the power `x`. In fp32 it overflows to infinity above about 88."""
    return pointwise("exp", real(x))


def expm1(x: Operand) -> Tensor:
    """`exp(x) - 1`, which keeps its digits for `x` near 0, where that difference would cancel."""
    return pointwise("expm1", real(x))


def log(x: Operand) -> Tensor:
    """The natural logarithm: minus infinity at 0, and NaN below."""
    return pointwise("log", real(x))


def sqrt(x: Operand) -> Tensor:
    """The square root, and NaN below 0. Its gradient at 0 is infinite, so add a small number to a sum of squares."""
    return pointwise("sqrt", real(x))


def rsqrt(x: Operand) -> Tensor:
    """`1 / sqrt(x)`, in one instruction on a GPU."""
    return pointwise("rsqrt", real(x))


def sin(x: Operand) -> Tensor:
    """The sine of `x`, in radians."""
    return pointwise("sin", real(x))


def cos(x: Operand) -> Tensor:
    """The cosine of `x`, in radians."""
    return pointwise("cos", real(x))


def erf(x: Operand) -> Tensor:
    """The error function: `2 / sqrt(pi)` times the integral of `exp(-t²)` from 0 to `x`. It runs from -1 to 1."""
    return pointwise("erf", real(x))


def tanh(x: Operand) -> Tensor:
    """The hyperbolic tangent, which runs from -1 to 1."""
    return pointwise("tanh", real(x))


def relu(x: Operand) -> Tensor:
    """`max(x, 0)`. Its gradient at 0 is 0, and a NaN stays one."""
    return pointwise("relu", real(x))


def sigmoid(x: Operand) -> Tensor:
    """`1 / (1 + exp(-x))`, which runs from 0 to 1."""
    return pointwise("sigmoid", real(x))


def softplus(x: Operand) -> Tensor:
    """`log(1 + exp(x))`, a smooth ReLU, computed so that it never overflows."""
    return pointwise("softplus", real(x))


def stop_gradient(x: Operand) -> Tensor:
    """`x` itself, which differentiation treats as a constant: no gradient flows back through it."""
    return pointwise("stop_gradient", real(x))


def maximum(a: Operand, b: Operand) -> Tensor:
    """The larger of each pair of elements, or NaN if either is. In a tie the gradient goes to `b`."""
    return pointwise("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    """The smaller of each pair of elements, or NaN if either is. In a tie the gradient goes to `b`."""
    return pointwise("minimum", a, b)


def equal(a: Operand, b: Operand) -> Tensor:
    """Whether each pair of elements is equal, which `==` does not ask of tensors. It suits ids and indices."""
    return pointwise("equal", a, b, dtype=DType.BOOL)


def quotient(a: Tensor, b: Tensor | int) -> Tensor:
    """Whole division of integers that are not negative."""
    return pointwise("quotient", a, b)


def to_integer(x: Tensor) -> Tensor:
    """Whole numbers that came as reals, such as ids in a matrix of fp32. A fraction is dropped."""
    return broadcast("to_integer", (x,), DType.INT)


def sign(x: Tensor) -> Tensor:
    return real(x > 0) - real(x < 0)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition holds (or is above zero), and `b` elsewhere.

    Both are computed and differentiated for every element, so an infinity in the unused one makes the gradient NaN.
    """
    if not isinstance(condition, Tensor):
        kind = type(condition).__name__
        raise InputError(f"The condition of where must be a tensor, got {kind}. Tensors compare with {COMPARISONS}.")
    choices = pointwise("add", a, b)  # only for the type that the two have in common
    if not any(isinstance(x, Tensor) for x in (a, b)):
        choices = pointwise("add", real(a), real(b))
    test = condition if condition.dtype is DType.BOOL else condition > 0
    return broadcast("where", (test, *choices.inputs), choices.dtype)


def spread(x: Tensor, rows: Rows, width: int) -> Tensor:
    """Repeats a single row or column up to the given shape."""
    if x.rows != rows and rows != ONE:
        x = broadcast("spread", (x, row_index(rows)), x.dtype)
    if x.width != width:
        x = broadcast("spread", (x, column_index(width)), x.dtype)
    return x

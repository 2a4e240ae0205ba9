"""How each pointwise op and each row reduction is written for the CPU.

An expression takes a register for each input, and gives one for the result. It may use the operators of `code.py`, and
the functions in `functions.py`.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from hotloop.backends.cpu.native.generator import functions
from hotloop.backends.cpu.native.generator.code import Register, Type


def _itself(x: Register) -> Register:
    return x


POINTWISE: dict[str, Callable[..., Register]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "quotient": lambda a, b: a // functions.at_least(b, 1),  # a division by zero would end the process
    "negate": operator.neg,
    "maximum": functions.maximum,
    "minimum": functions.minimum,
    "greater": operator.gt,
    "at_least": operator.ge,
    "equal": Register.equals,
    "to_real": lambda x: x.to(Type.REAL),
    "to_integer": lambda x: x.to(Type.INT),
    "where": functions.select,
    "spread": lambda x, at: x,
    "absolute": functions.absolute,
    "exp": functions.exp,
    "expm1": functions.expm1,
    "log": functions.log,
    "sqrt": functions.sqrt,
    "rsqrt": lambda x: 1 / functions.sqrt(x),
    "sin": functions.sin,
    "cos": functions.cos,
    "erf": functions.erf,
    "tanh": functions.tanh,
    "relu": lambda x: functions.at_least(x, 0),
    "sigmoid": functions.sigmoid,
    "softplus": functions.softplus,
    "stop_gradient": _itself,
    "mix": functions.mix,
    "rotate": functions.rotate,
    "copy": _itself,
    "in_bf16": _itself,
    "in_fp32": _itself,
    "column_major": _itself,
}


@dataclass(frozen=True)
class Reduction:
    """neutral: what the result starts from, and what stands past the end of a row."""

    combine: Callable[[Register, Register], Register]
    neutral: float


SUM = Reduction(operator.add, 0.0)
REDUCTIONS = {
    "row_sum": SUM,
    "row_max": Reduction(functions.maximum, -math.inf),
    "matmul": SUM,  # with one column
}

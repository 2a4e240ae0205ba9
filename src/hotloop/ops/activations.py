"""Activations that are composed from other ops, exactly as a user's own would be."""

import math
from collections.abc import Callable

from hotloop.ops.pointwise import erf, exp, log, relu, sigmoid, stop_gradient, tanh
from hotloop.ops.reductions import row_max, row_sum
from hotloop.ops.tensor import Tensor


def gelu(x: Tensor) -> Tensor:
    """`x * (1 + erf(x / sqrt(2))) / 2`: the exact GELU, not its tanh approximation."""
    return x * (0.5 + 0.5 * erf(x * math.sqrt(0.5)))


def gelu_tanh(x: Tensor) -> Tensor:
    """`x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x³))) / 2`: the approximation of GELU that GPT-2 has."""
    return x * sigmoid(x * (1 + 0.044715 * x * x) * math.sqrt(8 / math.pi))


def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`, also called swish."""
    return x * sigmoid(x)


def below_row_max(x: Tensor) -> Tensor:
    """`x` less its row's maximum, which is safe to exponentiate. For results that do not depend on the shift."""
    return x - stop_gradient(row_max(x))


def softmax(x: Tensor) -> Tensor:
    """`exp(x) / row_sum(exp(x))`: each row as probabilities. Large numbers do not overflow it."""
    weights = exp(below_row_max(x))
    return weights * (1 / row_sum(weights))


def log_softmax(x: Tensor) -> Tensor:
    """`x - log(row_sum(exp(x)))`, which stays finite where `log(softmax(x))` would not."""
    shifted = below_row_max(x)
    return shifted - log(row_sum(exp(shifted)))


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": relu,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "silu": silu,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "softmax": softmax,
}

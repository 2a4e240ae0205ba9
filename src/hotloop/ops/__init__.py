"""The ops from which layers are composed. Whatever is built from them gets gradients, fusion and graph replay.

Every tensor is a matrix of rows by width. Arithmetic (`+ - * / ** @`) and comparisons (`< <= > >=`) are operators, and
a matrix with one row or one column broadcasts.
"""

from hotloop.ops import memory, products  # importing a family of ops registers it
from hotloop.ops.activations import gelu, gelu_tanh, log_softmax, silu, softmax
from hotloop.ops.batch import pairwise
from hotloop.ops.constants import column_index, constant, row_index
from hotloop.ops.lookups import take
from hotloop.ops.pointwise import (
    absolute,
    cos,
    equal,
    erf,
    exp,
    expm1,
    log,
    maximum,
    minimum,
    relu,
    rsqrt,
    sigmoid,
    sin,
    softplus,
    sqrt,
    stop_gradient,
    tanh,
    where,
)
from hotloop.ops.reductions import row_max, row_mean, row_sum
from hotloop.ops.tensor import Tensor, matmul
from hotloop.ops.tokens.attention import attention
from hotloop.ops.tokens.neighbours import pool, shift
from hotloop.ops.views import concat

# What is imported above is public.
__all__ = sorted(name for name, each in globals().items() if callable(each))

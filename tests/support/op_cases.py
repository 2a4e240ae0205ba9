"""The one list of op cases. Each is a small layer, and is checked by its outputs and the gradients of its parameters.

Inputs and parameters lie on grids that bf16 holds exactly, and no sum of them lands on a kink, so that rounding never
picks the other branch of a ReLU or a maximum. Where a case holds several ops, each has a parameter of its own.
"""

from dataclasses import dataclass, field

import numpy as np

from hotloop import nn, ops
from hotloop.ir import Rows
from hotloop.ops.memory import scatter_add, take
from hotloop.ops.pointwise import equal, to_integer
from hotloop.ops.products import summed_over_rows
from hotloop.ops.reductions import column_sum
from hotloop.ops.tensor import column_index, row_index
from tests.support.models import Traced


@dataclass(frozen=True)
class Case:
    name: str
    layer: nn.Layer
    rows: int
    width: int
    depth: str = "op"  # the column of the table of bounds
    rules: dict = field(default_factory=dict)
    peaked: bool = False  # whether each row has one element far above the others

    def data(self, output_width):
        """Eighths from -2 to 2, and targets off centre, so that a sum over the rows does not cancel to noise."""
        generator = np.random.default_rng([self.rows, self.width])
        X = generator.integers(-16, 17, (self.rows, self.width)) / 8
        X[X == 0] = 1.5
        if self.peaked:
            X[np.arange(self.rows), generator.integers(self.width, size=self.rows)] = 4
        y = generator.normal(-3, 2, (self.rows, output_width))
        return X.astype(np.float32), y.astype(np.float32)


CASES = []
# These take offsets or a cache, and have their cases in backends/test_sequence_ops.py.
SEQUENCE_OPS = {
    "attention",
    "attention_gradient",
    "cached_attention",
    "best",
    "cutoff",
    "search",
    "quotient",
    "rotate",
    "row_shift",
    "sum_by_sequence",
}


def case(rows, width, **options):
    def register(function, name=None):
        CASES.append(Case(f"{name or function.__name__}-{rows}x{width}", Traced(function), rows, width, **options))
        return function

    return register


def odd(scope, name, shape, unit=1 / 16):
    """A parameter of odd multiples of `unit`, from -7 to 7."""
    return scope.parameter(name, shape, lambda generator, shape: (2 * generator.integers(-4, 4, shape) + 1) * unit)


def shifted(scope, x, name="shift"):
    return x + odd(scope, name, (x.width,))


def weight(scope, inputs, outputs, name="weight"):
    return odd(scope, name, (inputs, outputs), 2.0 ** -(2 + inputs.bit_length() // 2))


def each(scope, x, **functions):
    return sum(function(shifted(scope, x, name)) for name, function in functions.items())


@case(33, 31)
@case(1, 1)
def arithmetic(scope, x):
    a, b, c = (shifted(scope, x, name) for name in "abc")
    return -a * b + (2 - c) / (3 + b) + 1 / (4 - a) + c**3 / 4


@case(17, 65)
def exponentials(scope, x):
    return each(
        scope,
        x,
        exp=ops.exp,
        expm1=ops.expm1,
        softplus=ops.softplus,
        log=lambda v: ops.log(v + 3),
        sqrt=lambda v: ops.sqrt(v + 3),
        rsqrt=lambda v: ops.rsqrt(v + 3),
    )


@case(31, 100)
def curves(scope, x):
    names = ("sin", "cos", "erf", "tanh", "sigmoid", "gelu", "gelu_tanh", "silu")
    return each(scope, x, **{name: getattr(ops, name) for name in names})


@case(65, 33)
def kinks(scope, x):
    stripes = equal(ops.minimum(column_index(x.width), 20), ops.maximum(row_index(x.rows), 3))
    return each(
        scope,
        x,
        relu=ops.relu,
        absolute=abs,
        maximum=lambda v: ops.maximum(v, -x) + ops.maximum(0.5, v),
        minimum=lambda v: ops.minimum(v, -x) + ops.minimum(0.5, v),
        where=lambda v: ops.where(v < 0.5, 2 * v, -v) + ops.where(x, v, 1),
        ties=lambda v: v * (x >= 1) + v * (x <= -1) - v * (x > 0.5) + 8 * v * stripes,
    )


@case(33, 31, peaked=True)
@case(19, 1025, peaked=True)
@case(5, 300, peaked=True, rules={"resident": 128})
def row_reductions(scope, x):
    # Every element of the first two is negative or positive, so a padded column's zero would change the result.
    largest = ops.row_max(shifted(scope, x, "max") - 8)
    mean = ops.row_mean(ops.exp(shifted(scope, x, "mean") / 4))
    return largest + mean + ops.row_sum(shifted(scope, x, "sum")) / 64


@case(31, 100)
@case(3, 257, rules={"resident": 128})
def layer_norm(scope, x):
    return scope.apply("norm", nn.LayerNorm(), shifted(scope, x) + 1)


@case(18, 65)
def softmaxes(scope, x):
    return each(scope, x, softmax=lambda v: 64 * ops.softmax(v), log_softmax=ops.log_softmax)


@case(1025, 33)
def column_sums(scope, x):
    return x * ops.exp(odd(scope, "gain", (x.width,))) * odd(scope, "scalar", (1,), 1 / 4) + odd(scope, "bias", (1,))


def _dense(outputs, activation):
    def forward(scope, x):
        # The shift asks for the input's gradient. The bias is finer than any product, so that their sum is never 0.
        y = shifted(scope, x) @ weight(scope, x.width, outputs)
        return activation(y + odd(scope, "bias", (outputs,), 2.0**-13))

    return forward


for name, rows, inputs, outputs, activation in [
    ("narrow", 100, 31, 33, ops.tanh),
    ("expanding", 33, 28, 1025, ops.relu),
    ("expanding_from_one", 31, 1, 100, ops.silu),
    ("contracting", 65, 100, 7, lambda v: v),
    ("contracting_to_one", 33, 1025, 1, ops.sigmoid),
    ("large_with_relu", 33, 100, 65, ops.relu),
    ("large_with_gelu", 65, 1025, 100, ops.gelu),
    ("large_to_narrow", 1, 65, 33, lambda v: v),
]:
    case(rows, inputs)(_dense(outputs, activation), name)


@case(17, 300, depth="model", rules={"resident": 128})
def contracting_in_pieces(scope, x):
    return ops.tanh(shifted(scope, x)) @ weight(scope, x.width, 3)


@case(33, 65, depth="model")
def tied_weights(scope, x):
    shared = weight(scope, x.width, 100)
    return x + ops.matmul(ops.tanh(x @ shared), shared, transpose_b=True)


@case(31, 33, depth="model")
def low_rank_masked_weight(scope, x):
    low_rank = weight(scope, x.width, 5, "left") @ weight(scope, 5, 65, "right")
    return x @ (low_rank + weight(scope, x.width, 65) * (column_index(65) >= row_index(Rows(x.width))))


@case(17, 31, depth="model")
def reductions_of_weights(scope, x):
    raw, factor = weight(scope, x.width, 31), weight(scope, 7, 31, "factor")
    normalized = raw * ops.rsqrt(column_sum(raw * raw)) + ops.row_mean(ops.exp(raw)) / 8
    return x @ (normalized + summed_over_rows(factor, factor))


@case(33, 65)
def lookup(scope, x):
    """Some rows of the table are taken many times, and some never."""
    index = ops.where(ops.row_sum(x) > 1 / 16, to_integer(ops.minimum(row_index(x.rows), 30.0)), 2)
    return x * take(odd(scope, "table", (31, x.width), 1 / 4), index)


@case(17, 7)
def scatter(scope, x):
    parts = odd(scope, "parts", (33, 31))
    return x @ scatter_add(parts, ops.minimum(row_index(parts.rows), 5), Rows(x.width))


@case(33, 100)
def dropout(scope, x):
    return scope.dropout(shifted(scope, x, "first"), 0.25) + scope.dropout(shifted(scope, x, "second"), 0.5)


@case(33, 70)
def noise(scope, x):
    return x + shifted(scope, x, "scale") * scope.noise(x) + odd(scope, "of_rows", (1,)) * scope.noise(ops.row_sum(x))


@case(33, 70, depth="model")
def constants(scope, x):
    """As the operand of a large product, as its bias, and as a table with constant ids."""
    matrix, vector = (np.random.default_rng(0).integers(-4, 5, shape) / 16 for shape in ((70, 100), 100))
    picked = ops.take(ops.constant(matrix), ops.constant([[3]]))
    return (shifted(scope, x) @ ops.constant(matrix) + ops.constant(vector)) * picked


@case(33, 31)
@case(1, 7)
@case(5, 300, rules={"resident": 128})
def slices(scope, x):
    """They overlap, start anywhere, and leave a column unused. One is of a parameter, and one of the data."""
    y, gains = shifted(scope, x), odd(scope, "gains", (x.width + 3,))
    half = x.width // 2
    mixed = y[:, 1 : half + 1] * ops.tanh(y[:, -half:]) + y[:, 2] * gains[:, 3 : half + 3]
    return mixed + x[:, :half] + ops.row_mean(ops.exp(y[:, 2:] / 4))


@case(33, 31)
@case(1, 3)
@case(9, 257)
def concatenation(scope, x):
    """Its parts are computed, used twice, single columns, a parameter's row, and integers. All are read together."""
    y = ops.tanh(shifted(scope, x))
    parts = [y, ops.row_mean(y * x), odd(scope, "row", (2,)), y, column_index(3), ops.row_mean(y)]
    joined = ops.concat(parts)
    return joined + ops.row_mean(joined * joined)


@case(33, 65, depth="model")
def products_of_views(scope, x):
    """Large products read and write in place where that is aligned, and add a slice to their result."""
    y = shifted(scope, x) @ weight(scope, x.width, 216, "first")
    aligned = y[:, 72:144] @ weight(scope, 72, 72, "aligned") + odd(scope, "bias", (72,))
    ragged = y[:, 3:70] @ weight(scope, 67, 72, "ragged") + y[:, 144:]
    narrow = y[:, 5:14] @ weight(scope, 9, 70, "narrow")[:, 1:]
    return ops.concat([aligned, ragged, narrow]) @ weight(scope, 213, 70, "last")

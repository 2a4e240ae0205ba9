"""The oracle itself: what the public ops mean, against NumPy and SciPy."""

import numpy as np
import onnxruntime
import pytest
from scipy import special

from hotloop import ops
from hotloop.backends.cuda.generator.expressions import POINTWISE, REDUCTIONS
from hotloop.backends.cuda.lowering.own_kernels import PLANS
from hotloop.export.forms import convert
from hotloop.export.onnx_graph import OnnxGraph
from hotloop.ir import DType, Rows
from hotloop.ops.memory import buffer, scatter_add, take
from hotloop.ops.oracle import evaluate
from hotloop.ops.registry import OPS, Kind
from tests.support.bounds import BOUNDS, assert_close, relative_error

LIMIT = BOUNDS["float64"]["op"]
A, B = np.random.default_rng(0).standard_normal((2, 7, 5))
MEMORY = {"a": A, "b": B, "positive": np.abs(A), "index": np.array([[2], [0], [2], [6]])}
a, b, positive = buffer("a", Rows(7), 5), buffer("b", Rows(7), 5), buffer("positive", Rows(7), 5)

MEANINGS = {
    "absolute": (ops.absolute(a), np.abs(A)),
    "column_index": (ops.column_index(a) * 1.0, np.arange(5)[None]),
    "constant": (a * ops.constant([1, 2, 3, 4, 5]) + ops.constant(B.round()), A * np.arange(1, 6) + B.round()),
    "equal": (ops.equal(ops.row_index(a), ops.column_index(a)) * a, np.eye(7, 5) * A),
    "gelu_tanh": (ops.gelu_tanh(a), A * (1 + np.tanh(np.sqrt(2 / np.pi) * (A + 0.044715 * A**3))) / 2),
    "row_index": (ops.row_index(a) * 1.0, np.arange(7)[:, None]),
    "take": (ops.take(a, ops.constant([[2], [0], [2]])), A[[2, 0, 2]]),
    "concat": (ops.concat([a[:, 3:], b[:, -1], ops.constant([7, 8])]), np.c_[A[:, 3:], B[:, -1], [[7, 8]] * 7]),
    "cos": (ops.cos(a), np.cos(A)),
    "erf": (ops.erf(a), special.erf(A)),
    "exp": (ops.exp(a), np.exp(A)),
    "expm1": (ops.expm1(a), np.exp(A) - 1),
    "gelu": (ops.gelu(a), A * special.ndtr(A)),
    "log": (ops.log(positive), np.log(np.abs(A))),
    "log_softmax": (ops.log_softmax(a * 500), special.log_softmax(A * 500, 1)),
    "matmul": (ops.matmul(a, b, transpose_b=True) @ a, A @ B.T @ A),
    "maximum": (ops.maximum(a, b), np.where(A > B, A, B)),
    "minimum": (ops.minimum(a, 0.5), np.where(A < 0.5, A, 0.5)),
    "relu": (ops.relu(a), A * (A > 0)),
    "row_max": (ops.row_max(a), A.max(1)[:, None]),
    "row_mean": (ops.row_mean(a), A.mean(1)[:, None]),
    "row_sum": (ops.row_sum(a > 0), (A > 0).sum(1)[:, None]),
    "rsqrt": (ops.rsqrt(positive), np.abs(A) ** -0.5),
    "sigmoid": (ops.sigmoid(a), special.expit(A)),
    "silu": (ops.silu(a), A * special.expit(A)),
    "sin": (ops.sin(a), np.sin(A)),
    "softmax": (ops.softmax(a + 1000), special.softmax(A, 1)),
    "softplus": (ops.softplus(a * 500), np.logaddexp(0, A * 500)),
    "sqrt": (ops.sqrt(positive), np.abs(A) ** 0.5),
    "stop_gradient": (ops.stop_gradient(a), A),
    "tanh": (ops.tanh(a), np.tanh(A)),
    "where": (ops.where(a, b, 2) + ops.where(a < b, 1, 0), np.where(A > 0, B, 2) + (A < B)),
}


# These need a batch, and are compared with PyTorch in nn/test_blocks_against_pytorch.py.
OF_A_BATCH = {"attention", "pairwise", "pool", "shift"}


@pytest.mark.parametrize("name", sorted(set(ops.__all__) - {"Tensor"} - OF_A_BATCH))
def test_public_op(name):
    tensor, expected = MEANINGS[name]
    assert tensor.shape == expected.shape
    assert_close(evaluate([tensor], MEMORY)[0], expected, LIMIT)


@pytest.mark.parametrize("name", MEANINGS)
def test_public_op_in_onnx(name, tmp_path):
    tensor, expected = MEANINGS[name]
    graph = OnnxGraph(name)
    (result,) = convert(graph, [tensor], sources={}, parameters=MEMORY)
    graph.output("result", result, np.float32, tensor.shape)
    graph.save(tmp_path / "op.onnx")
    (actual,) = onnxruntime.InferenceSession(tmp_path / "op.onnx").run(None, {})
    assert_close(actual, expected, BOUNDS["ieee"]["model"])


@pytest.mark.parametrize(
    "expression",
    [
        lambda a, b: (a + b) * (a - b) / b,
        lambda a, b: (2 + a) * (3 - b) + 4 * a - 5 / b + a / 8,
        lambda a, b: -abs(a) + b**3 + a**1,
        lambda a, b: np.float32(0.5) * a + np.int64(2) * b,
        lambda a, b: 1.0 * (a < b) + 2.0 * (a <= a) + 4.0 * (a > a) + 8.0 * (a >= b),
    ],
)
def test_operators_mean_what_they_do_in_numpy(expression):
    assert_close(evaluate([expression(a, b)], MEMORY)[0], expression(A, B), LIMIT)


def test_take_and_scatter_add():
    index = buffer("index", Rows(4), 1, DType.INT)
    taken, scattered = evaluate([take(a, index), scatter_add(take(a, index), index, Rows(7))], MEMORY)
    assert_close(taken, A[[2, 0, 2, 6]], LIMIT)
    assert_close(scattered, A * np.array([1, 0, 2, 0, 0, 0, 1])[:, None], LIMIT)


def test_the_gpu_has_a_form_for_every_op():
    def named(*kinds):
        return {name for name, op in OPS.items() if op.kind in kinds}

    assert set(POINTWISE) == named(Kind.POINTWISE)
    assert set(REDUCTIONS) == named(Kind.ROW_REDUCTION, Kind.PRODUCT)
    assert set(PLANS) == named(Kind.OPAQUE)


def test_every_op_that_computes_has_a_meaning():
    assert {name for name, op in OPS.items() if not op.meaning} == {"buffer", "table", "assign", "add_to"}


@pytest.mark.parametrize("flaw", [np.nan, np.inf])
def test_a_comparison_never_passes_what_is_not_finite(flaw):
    assert relative_error([1, flaw], [1, 1]) == relative_error([1, flaw], [1, flaw]) == np.inf
    with pytest.raises(AssertionError):
        assert_close([1, flaw], [1, flaw], 1.0)

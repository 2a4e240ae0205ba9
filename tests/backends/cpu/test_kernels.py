"""The CPU's compiled kernels. The op cases and the random models run on them in the files of those."""

import math
import re

import numpy as np
import pytest
from scipy import special

from hotloop import nn, ops
from hotloop.backends.cpu.native import toolchain
from hotloop.backends.cpu.native.generator.expressions import POINTWISE, REDUCTIONS
from hotloop.backends.cpu.native.lowering import OWN_KERNELS
from hotloop.backends.cpu.native.runtime import blas, dispatch
from hotloop.backends.cpu.native.target import Target
from hotloop.ir import DType, Rows
from hotloop.ops.memory import assign, buffer, take
from hotloop.ops.oracle import evaluate
from hotloop.ops.products import summed_over_rows
from hotloop.ops.random import mix, mix_bits
from hotloop.ops.reductions import column_sum
from hotloop.ops.registry import OPS, Kind
from hotloop.ops.tensor import column_index
from tests.backends import test_indexed_stores as stores
from tests.backends import test_op_cases as cases
from tests.backends import test_sequence_ops as sequences
from tests.support.bounds import assert_close, bound
from tests.support.graphs import run_graph
from tests.support.models import small_data
from tests.support.op_cases import CASES
from tests.support.settings import Setting


def test_every_op_has_a_native_form():
    def of_kind(kind):
        return {name for name, op in OPS.items() if op.kind is kind and not op.expansion}

    assert set(POINTWISE) == of_kind(Kind.POINTWISE)
    assert set(REDUCTIONS) == of_kind(Kind.ROW_REDUCTION) | of_kind(Kind.PRODUCT)
    assert set(OWN_KERNELS) == of_kind(Kind.OPAQUE)
    # The generator writes these by their kind, so a new one needs a look at `region.py`.
    assert of_kind(Kind.LOOKUP) == {"take", "row_shift", "search"}
    assert of_kind(Kind.COLUMN_SUM) | of_kind(Kind.SCATTER) == {"column_sum", "scatter_add"}


def test_a_program_with_an_op_that_has_none_stays_in_numpy(compiled, monkeypatch):
    monkeypatch.delitem(POINTWISE, "tanh")
    model, (X, y) = nn.Sequential(nn.Dense(5, "tanh"), nn.Dense(1)), small_data()
    mixed = compiled.trainer(model)
    mixed.fit(X, y, epochs=3)
    assert "numpy:" in mixed.describe() and "native:" in mixed.describe()
    plain = Setting("cpu", "fp32", "numpy").activate(monkeypatch).trainer(model)
    plain.fit(X, y, epochs=3)
    assert_close(mixed.parameters(), plain.parameters(), bound(compiled, "model"))


def applied(setting, function, numbers):
    matrix = np.asarray(numbers).reshape(1, -1)
    x = buffer("x", Rows(1, "rows"), matrix.shape[1])
    return run_graph(setting.backend(), [function(x)], {"x": matrix})[0][0][0]


def both_signs(least, most):
    sizes = np.r_[np.geomspace(least, most, 5001), np.linspace(least, most, 5000)]
    return np.r_[sizes, -sizes].astype(np.float32)


# Each with its meaning, and the numbers at which it is checked.
FUNCTIONS = {
    "exp": (np.exp, np.r_[both_signs(1e-9, 86), np.float32(88.7)]),
    "expm1": (np.expm1, both_signs(1e-30, 88)),
    "log": (np.log, np.r_[abs(both_signs(1e-44, 3e38)), 1 + both_signs(1e-7, 0.9)]),
    "tanh": (np.tanh, both_signs(1e-30, 12)),
    "erf": (special.erf, both_signs(1e-30, 5)),
    "sigmoid": (special.expit, both_signs(1e-9, 86)),
    "softplus": (lambda x: np.logaddexp(0, x), both_signs(1e-9, 86)),
    "sin": (np.sin, both_signs(1e-30, 1e5)),
    "cos": (np.cos, both_signs(1e-9, 1e5)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_within_four_roundings_everywhere_and_right_at_the_ends(name, compiled_setting):
    meaning, numbers = FUNCTIONS[name]
    ends = np.array([math.nan, math.inf, -math.inf, 0, *([] if name in ("sin", "cos") else [200, -200, 3e38, -3e38])])
    actual = applied(compiled_setting, getattr(ops, name), np.r_[numbers, ends])
    with np.errstate(all="ignore"):
        expected = meaning(np.r_[numbers, ends])
        expected[len(numbers) :] = expected[len(numbers) :].astype(np.float32)
    np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(np.float32).eps, atol=0)


def test_a_nan_is_never_passed_over(compiled):
    def functions(x):
        return ops.concat([ops.relu(x), ops.maximum(x, 1), ops.maximum(1, x), ops.minimum(1, x), ops.row_max(x)])

    found = np.isnan(applied(compiled, functions, [1, math.nan, 2]))
    assert found.tolist() == [False, True, False] * 4 + [True]


def test_the_hash_is_the_same_bit_for_bit(compiled_setting):
    keys, counters = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 7, 37)).astype(np.int32)
    a, b = (buffer(name, Rows(7, "rows"), 37, DType.INT) for name in "ab")
    (actual,), _ = run_graph(compiled_setting.backend(), [mix(a, b)], {"a": keys, "b": counters})
    assert np.array_equal(actual, mix_bits(keys, counters))


def test_a_sum_of_one_number_keeps_its_digits_over_many_rows(compiled):
    x = buffer("x", Rows(1_000_000, "rows"))
    ((total,),), _ = run_graph(compiled.backend(), [column_sum(x)], {"x": np.float32(0.1)})
    assert_close(total, [1e5], 1e-7)


@pytest.mark.parametrize("shape", [(1, 5), (19, 45), (40, 8)])
def test_products_of_a_matrix_with_itself(shape, compiled):
    x, arrays = buffer("x", Rows(shape[0]), shape[1]), {"x": sequences.sixteenths(*shape)}
    grams = [ops.matmul(x, x, transpose_b=True), summed_over_rows(x, x)]
    lopsided = grams[1] + column_index(shape[1])
    values = [*grams, *(square @ square for square in (*grams, lopsided))]
    actual, _ = run_graph(compiled.backend(), values, arrays)
    assert_close(dict(enumerate(actual)), dict(enumerate(evaluate(values, arrays))), bound(compiled))


@pytest.mark.parametrize(("rows", "depth", "columns"), [(250, 300, 131), (240, 128, 128), (3, 129, 5)])
def test_products_in_blocks(rows, depth, columns, compiled, monkeypatch):
    monkeypatch.setattr(blas, "has_small_kernels", lambda: True)
    shapes = {"x": (rows, depth), "w": (depth, columns), "g": (rows, columns)}
    x, w, g = (buffer(name, Rows(shape[0]), shape[1]) for name, shape in shapes.items())
    arrays = {name: sequences.sixteenths(*shape) for name, shape in shapes.items()}
    values = [x @ w, ops.matmul(g, w, transpose_b=True), summed_over_rows(x, g)]
    actual, _ = run_graph(compiled.backend(), values, arrays)
    assert_close(dict(enumerate(actual)), dict(enumerate(evaluate(values, arrays))), bound(compiled))


def test_an_index_past_a_matrix_reads_its_nearest_row(compiled):
    arrays = {"table": np.arange(6).reshape(3, 2), "ids": np.array([[-(2**31)], [1], [2**31 - 1]])}
    rows = take(buffer("table", Rows(3), 2), buffer("ids", Rows(3, "rows"), dtype=DType.INT))
    assert np.array_equal(run_graph(compiled.backend(), [rows], arrays)[0][0], arrays["table"])


def test_stores_see_every_buffer_as_it_was(compiled_setting):
    """Two buffers change places, and a scalar that all rows read is overwritten."""
    a, b = (buffer(name, Rows(9, "rows"), 21) for name in "ab")
    memory = {"a": np.full((9, 21), 1, np.float32), "b": np.full((9, 21), 2, np.float32)}
    memory["step"], step = np.full((1, 1), 10, np.float32), buffer("step")
    roots = [assign(a, b + a * 0 + step), assign(b, a + ops.row_sum(a)), assign(step, step + 1)]
    compiled_setting.backend().compile(roots, memory).run({})
    assert [np.unique(array).tolist() for array in memory.values()] == [[12], [22], [11]]


@pytest.mark.parametrize("name", sequences.ATTENTION)
def test_attention_and_its_gradient(name, compiled_setting):
    sequences.check_attention(sequences.ATTENTION[name], compiled_setting)


@pytest.mark.parametrize("shape", [(0, 9, 2, None), (19, 128, 2, None), (1, 9, 4, 3)])
def test_cached_attention(shape, compiled_setting):
    sequences.test_cached_attention_reads_its_ancestors_and_adds_to_the_cache(*shape, compiled_setting)


@pytest.mark.parametrize(("lengths", "width"), [([5, 0, 19, 1, 3, 0], 7), ([3, 3], 130)])
@pytest.mark.parametrize("name", ["earlier", "mean"])
def test_shifts_and_pools(name, lengths, width, compiled_setting):
    sequences.test_shifts_and_pools_and_their_gradients(name, lengths, width, compiled_setting)


@pytest.mark.parametrize("name", sequences.EXACT)
def test_choices_are_exact(name, compiled_setting):
    sequences.test_choices_are_exact(name, compiled_setting)


def test_stores_to_some_rows(compiled_setting):
    for shape in [(Rows(37, "rows"), 1), (Rows(37, "rows"), 300)]:
        stores.test_rows_are_updated_in_place_and_a_negative_index_writes_nothing(*shape, compiled_setting)
    stores.test_of_rows_that_name_one_the_largest_is_kept(compiled_setting)
    cases.test_a_prediction_writes_its_rows_and_no_others(compiled_setting)


@pytest.mark.parametrize(
    ("target", "lanes"),
    [
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+avx512f"), 16),
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1"), 4),
        (Target("arm64-apple-darwin23.0.0", "apple-m1"), 4),
    ],
    ids=["avx512", "arm", "apple"],
)
def test_kernels_for_other_processors_are_right_and_compile_for_them(target, lanes, compiled, monkeypatch):
    """They are written with that processor's vectors, and run as this one compiles them."""
    assert target.register_lanes == lanes and target.is_supported
    monkeypatch.setattr(Target, "register_lanes", lanes)
    (case,) = (case for case in CASES if case.name.startswith("noise"))
    programs = cases.check(case, compiled)._loop.step.programs
    kernels = [launch.kernel for program in programs for launch in program.native.launches]
    for kernel in [*kernels, dispatch.leader(target.architecture), dispatch.helper(target.architecture)]:
        machine_code = toolchain.compile_source(kernel.source, target)
        assert not re.search(rb"mem(set|cpy)|(fma|sqrt|rint)f", machine_code)  # nothing links it to a library

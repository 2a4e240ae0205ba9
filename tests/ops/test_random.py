"""The statistics of the shuffle and of dropout masks."""

import numpy as np
import pytest
from scipy import stats

from hotloop.compiler.differentiate import differentiate
from hotloop.ir import DType, Rows
from hotloop.ops import relu, row_sum
from hotloop.ops.memory import buffer
from hotloop.ops.oracle import evaluate
from hotloop.ops.random import dropout, mix_bits, normal_noise, permutation
from hotloop.ops.reductions import column_sum
from hotloop.ops.tensor import constant

UNLIKELY = 1e-4  # the p-value below which a seeded sample does not pass for random


def correlation(first, second):
    """In standard deviations of what independent samples would show."""
    return abs(np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]) * np.sqrt(np.size(first))


@pytest.mark.parametrize("count", [1, 2, 3, 16, 17, 255, 256, 257, 4099, 70_000])
@pytest.mark.parametrize("key", [0, 1, -1, 2**31 - 1, -(2**31)])
def test_a_shuffle_is_a_permutation(count, key):
    assert np.array_equal(np.sort(permutation(count, key)), np.arange(count))


@pytest.mark.parametrize("count", [1000, 4097, 70_000])
def test_a_shuffle_keeps_no_trace_of_order_neighbours_or_the_previous_key(count):
    order = permutation(count, 7)
    assert correlation(order, np.arange(count)) < 4
    assert correlation(order[1:], order[:-1]) < 4
    assert correlation(order, permutation(count, 8)) < 4
    assert np.sum(np.abs(np.diff(order)) == 1) < 12


@pytest.mark.parametrize("count", [3, 5, 17])
def test_every_row_is_as_likely_in_every_position(count):
    orders = np.array([permutation(count, key) for key in range(600)])
    seen = np.array([np.bincount(column, minlength=count) for column in orders.T])
    assert stats.chi2_contingency(seen).pvalue > UNLIKELY


def test_each_bit_of_the_counter_flips_half_of_the_bits():
    counters = np.arange(4096)
    for bit in range(31):
        flipped = (mix_bits(5, counters) ^ mix_bits(5, counters ^ (1 << bit))).view(np.uint32)
        assert np.bitwise_count(flipped).mean() == pytest.approx(16, abs=0.3)


def dropped_ones(rate, key):
    tensor = dropout(buffer("x", Rows(300, "rows"), 400), rate, buffer("key", dtype=DType.INT))
    return evaluate([tensor], {"x": np.ones((300, 400)), "key": [[key]]})[0]


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
def test_dropout_zeroes_its_share_and_scales_the_rest(rate):
    result = dropped_ones(rate, key=3)
    assert np.unique(result) == pytest.approx([0, 1 / (1 - rate)])
    assert stats.binomtest(int(np.sum(result == 0)), result.size, rate).pvalue > UNLIKELY


def test_a_dropout_mask_is_independent_across_rows_columns_and_keys():
    mask = dropped_ones(0.5, key=3)
    assert correlation(mask[1:], mask[:-1]) < 4
    assert correlation(mask[:, 1:], mask[:, :-1]) < 4
    assert correlation(mask, dropped_ones(0.5, key=4)) < 4
    assert len(np.unique(mask, axis=0)) == len(mask)


def test_noise_is_standard_normal_with_no_pattern_along_rows_or_columns():
    (noise,) = evaluate([normal_noise(buffer("x", Rows(400), 250), constant(7, DType.INT))], {})
    assert stats.kstest(noise.ravel(), "norm").pvalue > UNLIKELY
    for a, b in ((noise[1:], noise[:-1]), (noise[:, 1:], noise[:, :-1])):
        assert abs(np.mean(a * b)) < 4 / np.sqrt(a.size)


def test_dropout_after_relu_has_the_same_mask_and_gradient_as_after_anything():
    x, key = buffer("x", Rows(30, "rows"), 40), buffer("key", dtype=DType.INT)
    numbers = {"x": np.random.default_rng(0).standard_normal((30, 40)), "key": [[3]]}

    def with_gradient(activated):
        y = dropout(activated, 0.3, key)
        ((_, gradient),) = differentiate(column_sum(row_sum(y * y + y)), [x])
        return evaluate([y, gradient], numbers)

    np.testing.assert_allclose(with_gradient(relu(x)), with_gradient(1 * relu(x)), rtol=1e-12)

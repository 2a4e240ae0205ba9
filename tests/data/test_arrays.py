"""The forms that callers' arrays are put in, and how a bad one is described."""

import ml_dtypes
import numpy as np
import pytest

from hotloop.data import arrays
from hotloop.errors import InputError

ROWS = np.zeros((3, 2))


@pytest.mark.parametrize(
    "values",
    [
        [[1, 0], [0, 1]],
        np.eye(2, dtype=bool),
        np.eye(2, dtype=np.uint8),
        np.eye(2, dtype=object),
        np.eye(2, dtype=">f4"),
        np.eye(2, dtype=ml_dtypes.bfloat16),
        np.eye(2, dtype=np.float32, order="F"),
        np.eye(4, dtype=np.float32)[::2, ::2],
        np.ma.masked_invalid(np.eye(2)),
    ],
)
def test_any_numbers_become_contiguous_fp32(values):
    matrix = arrays.as_matrix(values, "X")
    assert type(matrix) is np.ndarray and matrix.dtype == np.float32 and matrix.flags.c_contiguous
    assert matrix.tolist() == [[1, 0], [0, 1]]


def test_contiguous_fp32_is_not_copied():
    values = np.ones((3, 2), np.float32)
    assert np.shares_memory(arrays.as_matrix(values, "X"), values)


@pytest.mark.parametrize("values", [[2, 0, 1], [[2], [0], [1]], [2.0, 0.0, 1.0], np.array([2, 0, 1], np.uint64)])
def test_indices_become_one_column_of_int32(values):
    column = arrays.as_indices(values, "y", 3, "class number")
    assert column.dtype == np.int32 and column.tolist() == [[2], [0], [1]]


def test_indices_do_not_pass_through_fp32():
    assert arrays.as_indices([2**24 + 1], "y", 2**25, "class number").item() == 2**24 + 1


@pytest.mark.parametrize("scale", [1, 1e-30, 1e37])
def test_weights_are_scaled_to_a_mean_of_one(scale):
    weights = arrays.as_weights(np.array([0, 10, 20]) * scale, ROWS)
    assert weights.dtype == np.float32 and weights[:, 0] == pytest.approx([0, 1, 2])


def finite(values):
    arrays.require_finite(arrays.as_matrix(values, "X"), "X")


def classes(values):
    arrays.as_indices(values, "y", 3, "class number")


@pytest.mark.parametrize(
    ("check", "values", "message"),
    [
        (finite, [1, 2], r"X must be a matrix of rows by columns, got shape \(2,\)"),
        (finite, np.zeros((2, 0)), r"got shape \(2, 0\)"),
        (finite, np.zeros((2, 2, 2)), r"got shape \(2, 2, 2\)"),
        (finite, [[1, 2], [3]], "X must be an array of numbers"),
        (finite, [["a"]], "X must be an array of numbers: .*'a'"),
        (finite, [[1j]], "complex numbers are not supported"),
        (finite, [[0, 0, 0], [0, 0, np.inf]], "X must hold finite numbers.* got inf at row 1, column 2"),
        (finite, [[0, np.nan], [np.nan, 0]], "got nan at row 0, column 1"),
        (finite, [[0], [None]], r"got nan at row 1 \(counting from 0\)"),
        (finite, np.ma.masked_equal([[0, 0], [-999, 0]], -999), "got nan at row 1, column 0"),
        (finite, [[0, -1e300]], "within the range of fp32, got -inf at row 0, column 1"),
        (finite, np.broadcast_to(np.float32(0), (2**30 + 1, 1)), "X has 1,073,741,825 rows, and the limit is"),
        (classes, [0, 3], "y must hold a class number from 0 to 2, got 3 at row 1"),
        (classes, [-1], "got -1 at row 0"),
        (classes, [0, 2**32], "got 4294967296 at row 1"),
        (classes, [0, 1.5], "got 1.5 at row 1"),
        (classes, [np.nan], "got nan at row 0"),
        (classes, np.eye(3), r"y must hold one class number a row, got shape \(3, 3\)"),
        (classes, 1, r"got shape \(\)"),
    ],
)
def test_bad_values(check, values, message):
    with pytest.raises(InputError, match=message):
        check(values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 1], "X has 3 rows and sample_weight has 2"),
        (np.ones((3, 2)), r"one number a row, got shape \(3, 2\)"),
        ([1, -1, 1], "finite numbers of at least 0, got -1.0 at row 1"),
        ([1, 1, np.inf], "got inf at row 2"),
        ([0, 0, 0], "at least one weight above zero"),
    ],
)
def test_bad_weights(values, message):
    with pytest.raises(InputError, match=message):
        arrays.as_weights(values, ROWS)


@pytest.mark.parametrize("row", [0, 2_500_000, 4_999_999])
def test_a_bad_value_is_named_in_any_part_of_a_large_matrix(row):
    matrix = np.zeros((5_000_000, 2), np.float32)
    arrays.require_finite(matrix, "X")
    matrix[row, 1] = np.nan
    with pytest.raises(InputError, match=f"nan at row {row}, column 1"):
        arrays.require_finite(matrix, "X")

"""The shapes and types of traced tensors, and what a layer's author is told about a mistake."""

import numpy as np
import pytest

from hotloop import ops
from hotloop.errors import InputError
from hotloop.ir import DType, Rows
from hotloop.ops.memory import buffer
from hotloop.ops.oracle import evaluate
from hotloop.ops.tensor import row_index

ROWS = Rows(8, "rows")
x, weight = buffer("x", ROWS, 5), buffer("weight", Rows(4), 3)


def test_a_single_row_or_column_broadcasts():
    row, column = buffer("row", width=5), buffer("column", ROWS)
    assert all(result.shaped_like(x) for result in (x + row, column * x, row - column, ops.where(column, row, 0)))


def test_arithmetic_stays_in_integers_only_if_every_operand_is_one():
    index = row_index(ROWS)
    assert {result.dtype for result in (index + 1, index * index, -index, ops.minimum(index, 3))} == {DType.INT}
    assert {result.dtype for result in (index + 1.0, index / 2, index / index, index * x)} == {DType.REAL}


@pytest.mark.parametrize("index", [0, -1, np.int64(2), slice(None), slice(1, -1), slice(-3, None), slice(None, 5, 1)])
def test_columns_are_indexed_as_in_numpy(index):
    array = np.arange(40).reshape(8, 5)
    for sliced in (x[:, index], x[..., index]):
        assert evaluate([sliced], {"x": array})[0].tolist() == array[:, index].reshape(8, -1).tolist()


def test_comparisons_become_reals_in_arithmetic():
    mask = x > 0
    assert mask.dtype is DType.BOOL
    assert {result.dtype for result in (mask + mask, mask * 2, -mask, ops.where(mask, 1, 0))} == {DType.REAL}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: x + buffer("other", ROWS, 4), "add needs matrices of one shape.* rows x 5 and rows x 4"),
        (lambda: x * buffer("other", Rows(8), 5), "multiply needs matrices of one shape.* rows x 5 and 8 x 5"),
        (lambda: x @ weight, "5 rows to follow a width of 5, got 4"),
        (lambda: ops.matmul(x, x, transpose_b=True), "right side of a product must be a parameter"),
        (lambda: x @ np.ones((5, 3)), "got ndarray. Arrays enter by scope.parameter"),
        (lambda: x + np.ones(5), "got ndarray. Arrays enter by scope.parameter"),
        (lambda: np.ones(5) * x, "got ndarray. Arrays enter by scope.parameter"),
        (lambda: ops.where(np.ones(5) > 0, x, 0), "condition of where must be a tensor, got ndarray"),
        (lambda: ops.where(x == 0, 1, x), "condition of where must be a tensor, got bool"),
        (lambda: x * (x != 0), "got True. Tensors compare with"),
        (lambda: row_index(ROWS) * (x == 0), "got False. Tensors compare with"),
        (lambda: ops.row_sum(x) @ 2.0, "A product takes two tensors"),
        (lambda: ops.exp("1"), "tensors and numbers, got str"),
        (lambda: x / np.ones(5), "got ndarray. Arrays enter by scope.parameter"),
        (lambda: ops.constant([[1, 2], [3]]), "a vector or a matrix of numbers"),
        (lambda: ops.constant("3"), "a vector or a matrix of numbers, got '3'"),
        (lambda: ops.constant(np.ones((2, 2, 2))), "a vector or a matrix of numbers"),
        (lambda: ops.row_index(8), "row_index takes a tensor, got int"),
        (lambda: ops.take(x, row_index(ROWS)), "table of take must be a parameter or a constant"),
        (lambda: ops.take(weight, ops.row_sum(x)), "one column of integer ids, got 1 of type real"),
        (lambda: x[0], r"indexed as x\[:, start:stop\] or x\[:, column\], got 0"),
        (lambda: x[1:, :2], "A tensor is indexed as"),
        (lambda: x[:, ::2], "A tensor is indexed as"),
        (lambda: x[:, [0, 2]], "A tensor is indexed as"),
        (lambda: x[:, np.arange(2)], "A tensor is indexed as"),
        (lambda: x[:, : 5 / 2], "A tensor is indexed as"),
        (lambda: x[x > 0], "A tensor is indexed as"),
        (lambda: x[:, row_index(ROWS)], "A tensor is indexed as"),
        (lambda: list(x), "A tensor is indexed as"),
        (lambda: x[:, 5], r"x\[:, 5\] must be one or more of the tensor's 5 columns"),
        (lambda: x[:, -6], r"x\[:, -6\] must be one or more"),
        (lambda: x[:, 2:6], r"x\[:, 2:6\] must be one or more"),
        (lambda: x[:, 3:3], r"x\[:, 3:3\] must be one or more"),
        (lambda: ops.concat([]), "concat takes a list of one or more tensors"),
        (lambda: ops.concat(x), "concat takes a list of one or more tensors"),
        (lambda: ops.concat([x, 1.0]), "concat takes a list of one or more tensors"),
        (lambda: ops.concat([x, weight]), "concat needs matrices with the same rows.* rows x 5 and 4 x 3"),
        (lambda: ops.pairwise(x, x[:, 1:]), "pairwise needs two tensors of one width, got 5 and 4"),
        (lambda: ops.pairwise(x[:, 2:], weight), "pairwise takes two tensors with the batch's rows"),
        (lambda: x**0.5, "exponent must be a positive integer, got 0.5"),
        (lambda: x**0, "exponent must be a positive integer, got 0"),
        (lambda: max(x, 0), "Use ops.where"),
    ],
)
def test_mistake(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()

"""Callers' arrays, checked and put in the forms that programs read. A GPU array stays on the GPU."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from hotloop.data.threads import in_threads
from hotloop.errors import InputError
from hotloop.sizes import ceil_div

MAX_ROWS = 2**30  # positions are 32-bit integers on the device
_DLPACK_CUDA = (2, 13)  # device memory and managed memory
_CHECKED_AT_ONCE = 1 << 22  # elements
_LARGEST_FP32 = float(np.finfo(np.float32).max)


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA


def on_host(array: Any) -> Any:
    """A NumPy or a CuPy array as a NumPy one."""
    return array.get() if is_on_gpu(array) else array


def is_sparse(array: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices. Whoever has one has imported their module, which is slow to do."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(array))


def to_host(values: Any) -> Any:
    """Any library's GPU array as a NumPy one, and anything else as it is."""
    return as_array(values, "An array").get() if is_on_gpu(values) else values


def is_missing(cell: Any) -> bool:
    try:
        return cell is None or bool(cell != cell)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself
        return True
    except ValueError:  # a cell that holds an array
        return False


def as_array(values: Any, name: str) -> Any:
    """Numbers as a NumPy array, or as a CuPy array if they are on a GPU. Their type is kept."""
    if is_on_gpu(values):
        import cupy

        return values if isinstance(values, cupy.ndarray) else cupy.from_dlpack(values)
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("complex numbers are not supported")
        if array.dtype.kind in "mM":
            raise TypeError(f"{array.dtype} is not supported")
        array = array if array.dtype.kind in "biuf" else array.astype(np.float64)
        # What lies under a mask is a placeholder, and must not be taken for data.
        return np.where(values.mask, np.nan, array) if np.ma.isMaskedArray(values) and values.mask.any() else array
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}.") from error


def as_rows(values: Any, name: str, *, column_allowed: bool = False) -> Any:
    """A matrix in its own type and place. With `column_allowed`, a vector becomes one column."""
    array = as_array(values, name)
    if array.ndim == 1 and column_allowed:
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(f"{name} must be a matrix of rows by columns, got shape {array.shape}.")
    return array


def as_matrix(values: Any, name: str, *, column_allowed: bool = False) -> Any:
    """Contiguous fp32 rows. With `column_allowed`, a vector becomes one column."""
    array = as_rows(values, name, column_allowed=column_allowed)
    _require_few_rows(array, name)
    with np.errstate(over="ignore"):
        return array.astype(np.float32, order="C", copy=False)


def _require_few_rows(array: Any, name: str) -> None:
    if len(array) > MAX_ROWS:
        raise InputError(f"{name} has {len(array):,} rows, and the limit is {MAX_ROWS:,}.")


def refuse_first(wrong: Any, matrix: Any, name: str, rule: str, offsets: Any = None) -> None:
    """Names the first wrong element, if any. With `offsets`, the rows are tokens of sequences that start there."""
    if not wrong.any():
        return
    row, column = divmod(int(wrong.argmax()), matrix.shape[1])
    place = f"row {row}"
    if offsets is not None:
        sequence = offsets.searchsorted(row, "right") - 1
        place = f"sequence {sequence}, token {row - offsets[sequence]}"
    place += f", column {column}" if matrix.shape[1] > 1 else ""
    raise InputError(f"{name} must hold {rule}, got {matrix[row, column].item()} at {place} (counting from 0).")


def require_within(matrix: Any, name: str, rule: str, least: float, most: float, offsets: Any = None) -> None:
    """Refuses values outside the bounds, and NaN, naming the first. Needs no temporary when all is well."""

    def is_within(part: Any) -> bool:
        return not part.size or least <= part.min().item() <= part.max().item() <= most

    is_large = isinstance(matrix, np.ndarray) and matrix.size > _CHECKED_AT_ONCE
    parts = np.array_split(matrix, ceil_div(matrix.size, _CHECKED_AT_ONCE)) if is_large else [matrix]
    if not all(in_threads(is_within, parts, matrix.size)):
        refuse_first(~((matrix >= least) & (matrix <= most)), matrix, name, rule, offsets)


def require_finite(matrix: Any, name: str, offsets: Any = None) -> None:
    require_within(matrix, name, "finite numbers within the range of fp32", -_LARGEST_FP32, _LARGEST_FP32, offsets)


def as_ids(matrix: Any, name: str, allowed: Sequence[range], what: str, offsets: Any = None) -> Any:
    """A matrix of whole numbers as contiguous int32. `allowed` has the range of each column."""
    _require_few_rows(matrix, name)
    if len(set(allowed)) == 1:
        parts = [(matrix, name, allowed[0])]
    else:
        parts = [(matrix[:, at : at + 1], f"Column {at} of {name}", ids) for at, ids in enumerate(allowed)]
    for part, part_name, ids in parts:
        rule = f"{what} from {ids.start} to {ids.stop - 1}"
        require_within(part, part_name, rule, ids.start, ids.stop - 1, offsets)
        if part.dtype.kind == "f":
            refuse_first(part % 1 != 0, part, part_name, rule, offsets)
    return matrix.astype(np.int32, order="C", copy=False)


def as_indices(values: Any, name: str, count: int, what: str) -> Any:
    """One column of whole numbers below `count`, as int32."""
    array = as_array(values, name)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} must hold one {what} a row, got shape {array.shape}.")
    return as_ids(array.reshape(-1, 1), name, [range(count)], f"a {what}")


def require_same_rows(features: Any, other: Any, name: str) -> None:
    if len(other) != len(features):
        raise InputError(f"X has {len(features):,} rows and {name} has {len(other):,}.")


def as_weights(values: Any, features: Any) -> Any:
    """Sample weights as one column with a mean of 1, so that the loss is their weighted mean."""
    weights = as_weight_column(values, "sample_weight")
    require_same_rows(features, weights, "sample_weight")
    return with_mean_of_one(weights, "sample_weight")


def as_weight_column(values: Any, name: str, offsets: Any = None) -> Any:
    weights = as_matrix(values, name, column_allowed=True)
    if weights.shape[1] != 1:
        raise InputError(f"{name} must hold one number a row, got shape {weights.shape}.")
    require_within(weights, name, "finite numbers of at least 0", 0, _LARGEST_FP32, offsets)
    return weights


def with_mean_of_one(weights: Any, name: str) -> Any:
    mean = weights.mean(dtype=np.float64).item()
    if mean == 0:
        raise InputError(f"{name} must have at least one weight above zero.")
    return (weights / np.float64(mean)).astype(np.float32)

"""Callers' arrays, checked and put in the forms that programs read. A GPU array stays on the GPU."""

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


def as_matrix(values: Any, name: str, *, column_allowed: bool = False) -> Any:
    """Contiguous fp32 rows. With `column_allowed`, a vector becomes one column."""
    array = as_array(values, name)
    if array.ndim == 1 and column_allowed:
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(f"{name} must be a matrix of rows by columns, got shape {array.shape}.")
    if len(array) > MAX_ROWS:
        raise InputError(f"{name} has {len(array):,} rows, and the limit is {MAX_ROWS:,}.")
    with np.errstate(over="ignore"):
        return array.astype(np.float32, order="C", copy=False)


def _refuse_first(wrong: Any, matrix: Any, name: str, rule: str) -> None:
    if wrong.any():
        row, column = divmod(int(wrong.argmax()), matrix.shape[1])
        place = f"row {row}" + (f", column {column}" if matrix.shape[1] > 1 else "")
        raise InputError(f"{name} must hold {rule}, got {matrix[row, column].item()} at {place} (counting from 0).")


def require_within(matrix: Any, name: str, rule: str, least: float, most: float) -> None:
    """Refuses values outside the bounds, and NaN, naming the first. Needs no temporary when all is well."""

    def is_within(part: Any) -> bool:
        return not part.size or least <= part.min().item() <= part.max().item() <= most

    is_large = isinstance(matrix, np.ndarray) and matrix.size > _CHECKED_AT_ONCE
    parts = np.array_split(matrix, ceil_div(matrix.size, _CHECKED_AT_ONCE)) if is_large else [matrix]
    if not all(in_threads(is_within, parts, matrix.size)):
        _refuse_first(~((matrix >= least) & (matrix <= most)), matrix, name, rule)


def require_finite(matrix: Any, name: str) -> None:
    require_within(matrix, name, "finite numbers within the range of fp32", -_LARGEST_FP32, _LARGEST_FP32)


def require_weights(column: Any, name: str) -> None:
    require_within(column, name, "finite numbers of at least 0", 0, _LARGEST_FP32)


def as_indices(values: Any, name: str, count: int, what: str) -> Any:
    """One column of whole numbers below `count`, as int32."""
    array = as_array(values, name)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} must hold one {what} a row, got shape {array.shape}.")
    column = array.reshape(-1, 1)
    rule = f"a {what} from 0 to {count - 1}"
    require_within(column, name, rule, 0, count - 1)
    indices = column.astype(np.int32, order="C", copy=False)
    if column.dtype.kind == "f":
        _refuse_first(indices != column, column, name, rule)
    return indices


def require_same_rows(features: Any, other: Any, name: str) -> None:
    if len(other) != len(features):
        raise InputError(f"X has {len(features):,} rows and {name} has {len(other):,}.")


def as_weights(values: Any, features: Any) -> Any:
    """Sample weights as one column with a mean of 1, so that the loss is their weighted mean."""
    weights = as_matrix(values, "sample_weight", column_allowed=True)
    if weights.shape[1] != 1:
        raise InputError(f"sample_weight must hold one number a row, got shape {weights.shape}.")
    require_same_rows(features, weights, "sample_weight")
    require_weights(weights, "sample_weight")
    mean = weights.mean(dtype=np.float64).item()
    if mean == 0:
        raise InputError("sample_weight must have at least one weight above zero.")
    return (weights / np.float64(mean)).astype(np.float32)

"""An estimator's X as a table: an array, rows of mixed cells, or a pandas, Polars or Arrow frame."""

from numbers import Integral
from typing import Any

import narwhals.stable.v2 as narwhals
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from hotloop.data.arrays import as_array, is_on_gpu
from hotloop.data.mapped import memory_limit
from hotloop.errors import InputError
from hotloop.tables.table import Cells, Table, Text, numbered, require_few_columns

_SHARE_FOR_DENSE = 4  # of the memory: a sparse matrix is made dense, and then prepared into a copy


def is_missing(cell: Any) -> bool:
    try:
        return cell is None or bool(cell != cell)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself
        return True
    except ValueError:  # a cell that holds an array
        return False


def as_table(X: Any) -> Table:
    """Numbers keep their type and their device, and are not copied."""
    if isinstance(X, Table):
        return X
    if scipy.sparse.issparse(X):
        X = _dense(X)
    try:
        frame = narwhals.from_native(X, eager_only=True, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise InputError(f"X has more than one column of the same name. {error}") from error
    if isinstance(frame, narwhals.DataFrame):
        _require_matrix(frame.shape)
        require_few_columns(frame.shape[1], "X")
        names = tuple(map(str, frame.columns))
        named = len(set(names)) == len(names) and not all(isinstance(name, Integral) for name in frame.columns)
        names = names if named else numbered(frame.shape[1])
        return Table([_series_cells(series) for series in frame.iter_columns()], names, named)

    try:
        array = as_array(X, "X") if is_on_gpu(X) or np.ma.isMaskedArray(X) else np.asarray(X)
    except ValueError as error:
        raise InputError(f"X must be a matrix of rows by columns: {error}") from error
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported: X must hold real numbers.")
    if array.dtype.names or (array.dtype.kind == "O" and array.ndim < 2 and not _are_cells(array)):
        raise InputError(f"X must be a matrix or a frame in memory, got {type(X).__name__}. Make a DataFrame of it.")
    _require_matrix(array.shape)
    if array.dtype.kind in "biuf":
        return Table(array, numbered(array.shape[1]), named=False)
    require_few_columns(array.shape[1], "X")
    array = array.astype(str) if array.dtype.kind == "S" else array
    return Table([_object_cells(column) for column in array.T], numbered(array.shape[1]), named=False)


def _dense(X: Any) -> Any:
    _require_matrix(X.shape)
    if (size := X.shape[0] * X.shape[1] * max(X.dtype.itemsize, 4)) > memory_limit() // _SHARE_FOR_DENSE:
        raise InputError(
            f"X is sparse, and would take {size / 1e9:,.1f} GB as the dense matrix that training and prediction need. "
            "Pass categories as they are, with no encoder, or pass fewer rows or columns."
        )
    return X.toarray()


def _are_cells(array: Any) -> bool:
    """Unlike what NumPy makes of a dict, a list of dicts or a lazy frame."""
    return array.ndim == 1 and not any(isinstance(cell, dict) for cell in array[:1])


def arrow_cells(column: pa.Array | pa.ChunkedArray) -> Cells:
    """A time with a zone counts as what the local clock showed."""
    types, kind = pa.types, column.type
    if types.is_integer(kind) or types.is_floating(kind):
        return column.to_numpy(zero_copy_only=False)
    if types.is_decimal(kind):
        return arrow_cells(column.cast(pa.float64()))
    if types.is_duration(kind):
        return column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
    if types.is_timestamp(kind) or types.is_date(kind):
        return (pc.local_timestamp(column) if getattr(kind, "tz", None) else column).to_numpy(zero_copy_only=False)
    if types.is_nested(kind):
        return _object_cells(column.to_pylist())
    if types.is_boolean(kind):
        column = pc.if_else(column, "True", "False")
    try:
        return Text.join([Text.piece(x) for x in getattr(column, "chunks", [column])], types.is_dictionary(kind))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # bytes, and types that Arrow cannot spell
        return _object_cells(column.to_pylist())


def _series_cells(series: Any) -> Cells:
    if series.dtype.is_integer() or series.dtype.is_float():
        return series.to_numpy()
    if series.dtype in (narwhals.Object, narwhals.Unknown):
        return _object_cells(series.to_list())
    try:
        return arrow_cells(series.to_arrow())
    except pa.ArrowException:  # pandas lets a column mix words and numbers
        return _object_cells(series.to_list())


def _object_cells(cells: Any) -> Text:
    return Text.join([Text.piece(pa.array(["" if is_missing(cell) else str(cell) for cell in cells], pa.string()))])


def _require_matrix(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        advice = " Reshape your data with X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        message = f"X must be a matrix of rows by columns, got shape {shape}."
        raise InputError(message + advice if len(shape) == 1 else message)
    if shape[1] == 0:
        raise InputError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")

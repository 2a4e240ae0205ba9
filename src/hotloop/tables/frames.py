"""An estimator's X as a table: an array, rows of mixed cells, dicts, or a pandas, Polars or Arrow frame."""

import datetime
import decimal
import importlib.util
import json
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, TypeAlias

import narwhals.stable.v2 as narwhals
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotloop.data.arrays import as_array, is_missing, is_on_gpu, is_sparse
from hotloop.errors import InputError
from hotloop.host_memory import memory_limit
from hotloop.tables.few_rows.short_frames import Found, short_frame
from hotloop.tables.table import EXACT_IN_FLOAT, Cells, Table, Text, numbered, require_few_columns

Objects: TypeAlias = Mapping[Any, Sequence[Any]]  # columns of Python's values, by name

_SHARE_FOR_DENSE = 4  # of the memory: a sparse matrix is made dense, and then prepared into a copy


def as_table(X: Any, legacy: bool = False) -> Table:
    """Numbers keep their type and their device, and are not copied."""
    return (X if isinstance(X, Table) else _table_of(X, legacy)).as_legacy(legacy)


def _table_of(X: Any, legacy: bool) -> Table:
    if is_sparse(X):
        X = _dense(X)
    if isinstance(X, Mapping):
        return objects_table(_columns_of_dict(X), legacy)
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return objects_table(_columns_of_dicts(X), legacy)
    if short := short_frame(X):
        return _frame_table(X, *short, legacy)
    try:
        frame = narwhals.from_native(X, eager_only=True, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise InputError(f"X has more than one column of the same name. {error}") from error
    if isinstance(frame, narwhals.DataFrame):
        _require_matrix(frame.shape)
        return _frame_table(frame, frame.columns, [None] * frame.shape[1], legacy)

    try:
        array = as_array(X, "X") if is_on_gpu(X) or np.ma.isMaskedArray(X) else np.asarray(X)
    except ValueError as error:
        raise InputError(f"X must be a matrix of rows by columns: {error}") from error
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported: X must hold real numbers.")
    if array.dtype.names or (array.dtype.kind == "O" and array.ndim < 2 and not _are_cells(array)):
        raise InputError(f"X must be a matrix or a frame in memory, got {type(X).__name__}. Make a DataFrame of it.")
    _require_matrix(array.shape)
    if array.dtype.kind == "f" and isinstance(X, list | tuple) and not legacy and _has_rounded_integers(array, X):
        array = np.array(X, object)
    if array.dtype.kind in "biuf":
        return Table(array, numbered(array.shape[1]), named=False)
    require_few_columns(array.shape[1], "X")
    array = array.astype(str) if array.dtype.kind == "S" else array
    return Table([_object_cells(column, legacy) for column in array.T], numbered(array.shape[1]), named=False)


def _frame_table(X: Any, names: Sequence[Any], found: Found, legacy: bool) -> Table:
    """`found` has the cells of those columns that are read already."""
    require_few_columns(len(names), "X")
    sources: list[Any] = list(found)
    if lacking := [position for position, cells in enumerate(found) if cells is None]:
        frame = narwhals.from_native(X, eager_only=True)
        wanted = (frame.get_column(names[position]) for position in lacking)
        for position, series in zip(
            lacking, wanted if len(lacking) < len(names) else frame.iter_columns(), strict=True
        ):
            sources[position] = _arrow_or_objects(series, legacy)
    cells = [x if isinstance(x, Text | np.ndarray) else arrow_cells(x, legacy) for x in sources]
    table = _named_table(cells, names)
    zones = zones_of(table.names, (getattr(source, "type", None) for source in sources), legacy)
    return replace(table, zones=zones) if zones else table


def _named_table(cells: list[Cells], keys: Sequence[Any]) -> Table:
    own = tuple(map(str, keys))
    are_distinct = len(set(own)) == len(own)
    named = are_distinct and not all(isinstance(key, Integral) for key in keys)
    return Table(cells, own if named else numbered(len(own)), named, keys=own if are_distinct and not named else ())


def objects_table(columns: Objects, legacy: bool) -> Table:
    _require_matrix((max(map(len, columns.values()), default=0), len(columns)))
    require_few_columns(len(columns), "X")
    return _named_table([_typed_cells(cells, legacy) for cells in columns.values()], list(columns))


def columns_of_rows(rows: Sequence[Mapping[Any, Any]], names: Iterable[Any]) -> Objects:
    """A key that a row lacks is a missing value."""
    return {name: [row.get(name) for row in rows] for name in names}


def _columns_of_dicts(rows: Sequence[Any]) -> Objects:
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise InputError(
                f"X starts with a dict, so all its rows must be, got {type(row).__name__} at row {number}."
            )
    names = {name: None for row in rows for name in row}
    require_few_columns(len(names), "X")
    return columns_of_rows(rows, names)


def _columns_of_dict(X: Mapping[Any, Any]) -> Objects:
    """A dict of single values is one row, and a dict of lists is columns."""
    if not any(map(_is_column, X.values())):
        return {name: [cell] for name, cell in X.items()}
    sizes = {name: f"{len(cells):,} values" if _is_column(cells) else "no list" for name, cells in X.items()}
    first = next(iter(X))
    for name, size in sizes.items():
        if size != sizes[first]:
            raise InputError(
                f"A dict X must hold one value for each name, or lists of one length. {first!r} has {sizes[first]}, "
                f"and {name!r} has {size}."
            )
    if nested := [name for name, cells in X.items() if isinstance(cells, Mapping)]:
        raise InputError(f"A dict X must hold values or lists, got a dict for {nested[0]!r}.")
    return {name: cells.to_pylist() if hasattr(cells, "to_pylist") else list(cells) for name, cells in X.items()}


def _is_column(value: Any) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _typed_cells(cells: Sequence[Any], legacy: bool) -> Cells:
    """Numbers stay numbers, so that no decimal mark is looked for in them."""
    present = [cell for cell in cells if not is_missing(cell)]
    kinds = set(map(type, present))
    are_numbers = all(issubclass(kind, Real) and not issubclass(kind, bool | np.timedelta64) for kind in kinds)
    if (
        kinds
        and are_numbers
        and not any(abs(cell) >= EXACT_IN_FLOAT and isinstance(cell, Integral) for cell in present)
    ):
        return np.array(cells if len(present) == len(cells) else [np.nan if is_missing(x) else x for x in cells])
    return _object_cells(cells, legacy)


def _dense(X: Any) -> Any:
    _require_matrix(X.shape)
    if (size := X.shape[0] * X.shape[1] * max(X.dtype.itemsize, 4)) > memory_limit() // _SHARE_FOR_DENSE:
        raise InputError(
            f"X is sparse, and would take {size / 1e9:,.1f} GB as the dense matrix that training and prediction need. "
            "Pass categories as they are, with no encoder, or pass fewer rows or columns."
        )
    return X.toarray()


def _has_rounded_integers(array: Any, rows: Any) -> bool:
    """NumPy makes floats of all numbers in a list of rows, if one is."""
    return any(isinstance(rows[row][at], int) for row, at in np.argwhere(np.abs(array) >= EXACT_IN_FLOAT))


def _are_cells(array: Any) -> bool:
    """Unlike what NumPy makes of an array of dicts or a lazy frame."""
    return array.ndim == 1 and not any(isinstance(cell, dict) for cell in array[:1])


def zones_of(names: Sequence[str], types: Iterable[pa.DataType | None], legacy: bool) -> dict[str, str]:
    zones = (None if legacy else getattr(kind, "tz", None) for kind in types)
    return {name: zone for name, zone in zip(names, zones, strict=True) if zone}


def arrow_cells(column: pa.Array | pa.ChunkedArray, legacy: bool) -> Cells:
    """A time with a zone is given in UTC or, if `legacy`, by its own clock."""
    types, kind = pa.types, column.type
    if types.is_integer(kind) or types.is_decimal(kind):
        numbers = (column.cast(pa.float64()) if types.is_decimal(kind) else column).to_numpy(zero_copy_only=False)
        is_rounded = numbers.dtype.kind == "f" and (np.abs(numbers) >= EXACT_IN_FLOAT).any()  # as a null makes it
        if legacy or not is_rounded:
            return numbers
    if types.is_floating(kind) or types.is_duration(kind):
        return column.to_numpy(zero_copy_only=False)
    if types.is_timestamp(kind) or types.is_date(kind):
        column = pc.local_timestamp(column) if legacy and getattr(kind, "tz", None) else column
        return column.to_numpy(zero_copy_only=False)
    if types.is_nested(kind):
        return _object_cells(column.to_pylist(), legacy)
    if types.is_boolean(kind):
        column = pc.if_else(column, "True", "False")
    try:
        return Text.join([Text.piece(x) for x in getattr(column, "chunks", [column])], types.is_dictionary(kind))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # bytes, and types that Arrow cannot spell
        return _object_cells(column.to_pylist(), legacy)


def period_frequency(field: pa.Field) -> str | None:
    """Of a column of pandas periods. Arrow knows their type only once pandas has registered it."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return field.type.freq
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    return None


def period_cells(column: pa.Array | pa.ChunkedArray, frequency: str, name: str) -> Text:
    """Periods are stored as counts, and are spelled as their frame or its CSV file has them."""
    if importlib.util.find_spec("pandas") is None:
        raise InputError(f"Column {name!r} holds periods of pandas. Install pandas, or save them as dates or text.")
    import pandas

    counts = column.cast(pa.int64()).fill_null(pandas.NaT.value).to_numpy()
    distinct, codes = np.unique(counts, return_inverse=True)
    text = _spelled(pandas.PeriodIndex.from_ordinals(distinct, freq=frequency))
    return replace(text, codes=text.codes[codes])


def _arrow_or_objects(series: Any, legacy: bool) -> Any:
    """A frame's column as an Arrow array where that keeps what it means, and else as cells."""
    if series.dtype.is_float() or (series.dtype.is_integer() and (legacy or not series.null_count())):
        return series.to_numpy()
    native = series.to_native()
    if (
        isinstance(native, pa.ChunkedArray)
        and not legacy
        and (frequency := period_frequency(pa.field("", native.type)))
    ):
        return period_cells(native, frequency, series.name)
    if series.dtype in (narwhals.Object, narwhals.Unknown):
        return _object_cells(series.to_list(), legacy)
    try:
        column = series.to_arrow()
    except (pa.ArrowException, OverflowError):  # pandas lets a column mix words and numbers
        return _object_cells(series.to_list(), legacy)
    if pa.types.is_dictionary(column.type) and not legacy:
        kind = column.type.value_type
        if pa.types.is_temporal(kind) or isinstance(kind, pa.BaseExtensionType):  # Arrow spells a period as a count
            return _spelled(series.to_list(), categorical=True)
    return column


def _object_cells(cells: Any, legacy: bool) -> Cells:
    kinds = set() if legacy else {type(cell) for cell in cells if not is_missing(cell)}
    if kinds and all(issubclass(kind, datetime.timedelta | np.timedelta64) for kind in kinds):
        return np.array([None if is_missing(cell) else cell for cell in cells], "timedelta64[us]")
    if kinds == {decimal.Decimal}:  # numbers, whatever zeros they end in
        numbers = np.array([np.nan if is_missing(cell) else float(cell) for cell in cells])
        if not (np.abs(numbers) >= EXACT_IN_FLOAT).any():
            return numbers
    return _spelled(cells)


def _spelled(cells: Any, categorical: bool = False) -> Text:
    return Text.of_words(["" if is_missing(cell) else str(cell) for cell in cells], categorical)


def _require_matrix(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        advice = " Reshape your data with X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        message = f"X must be a matrix of rows by columns, got shape {shape}."
        raise InputError(message + advice if len(shape) == 1 else message)
    if shape[1] == 0:
        raise InputError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")

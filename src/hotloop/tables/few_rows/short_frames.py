"""The cells of a short pandas or Polars frame, for the usual types of column.

They are what `frames.py` gets through Narwhals and Arrow, which take longer for one column than a network for a row.
"""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from hotloop.data.arrays import is_missing
from hotloop.tables.table import FEW_CELLS, Cells, Text

# For each column: its cells, or None if it has a type that is left to its library.
Found: TypeAlias = list[Cells | None]

_WORDS_OF_PANDAS = ("str", "string", "object", "category")
_WORDS_OF_POLARS = ("String", "Categorical", "Enum")
_NUMBERS_OF_POLARS = {
    **{f"{kind}{bits}": f"{kind.lower()}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)},
    "Float32": "float32",
    "Float64": "float64",
}


def short_frame(X: Any) -> tuple[list[Any], Found] | None:
    """The names and the columns of X, if it is such a frame and its names are distinct."""
    if _is_short_frame_of("polars", X):
        names, found = X.columns, list(map(_of_polars, X.get_columns()))
    elif _is_short_frame_of("pandas", X) and hasattr(X, "_iter_column_arrays"):  # a public way makes a Series of each
        names, found = X.columns.tolist(), list(map(_of_pandas, X._iter_column_arrays()))
    else:
        return None
    return (names, found) if 0 < len(names) == len(set(names)) else None


def _is_short_frame_of(library: str, X: Any) -> bool:
    return type(X) is getattr(sys.modules.get(library), "DataFrame", None) and 0 < len(X) <= FEW_CELLS


def _of_pandas(array: Any) -> Cells | None:
    kind = array.dtype.kind if isinstance(array.dtype, np.dtype) else ""
    if kind in ("i", "u", "f", "M"):
        return np.array(array)
    if kind == "b":
        return _words(array.tolist(), bool)
    name = array.dtype.name
    return _words(list(array), str, name == "category") if name in _WORDS_OF_PANDAS else None


def _of_polars(series: Any) -> Cells | None:
    name = type(series.dtype).__name__
    if name in _NUMBERS_OF_POLARS and not series.null_count():
        return np.array(series.to_list(), _NUMBERS_OF_POLARS[name])
    if name == "Date" or (name == "Datetime" and not series.dtype.time_zone):
        return series.to_numpy()
    if name == "Boolean":
        return _words(series.to_list(), bool)
    return _words(series.to_list(), str, name != "String") if name in _WORDS_OF_POLARS else None


def _words(values: Sequence[Any], kind: type, categorical: bool = False) -> Text | None:
    """If all that are not missing are of this kind."""
    if not all(type(value) is kind or is_missing(value) for value in values):
        return None
    return Text.of_words([str(value) if type(value) is kind else "" for value in values], categorical)

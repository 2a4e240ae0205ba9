"""An estimator's X: an array, or a pandas, Polars or Arrow frame whose columns are matched by name."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as narwhals
import scipy.sparse

from hotloop.data.arrays import as_array, is_on_gpu
from hotloop.errors import InputError


def listed(names: Sequence[Any], most: int = 12) -> str:
    """Names for a message: quoted, with control characters escaped, and not too many."""
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def positions_of(wanted: Sequence[str], present: Sequence[Any], owner: str) -> list[int]:
    """Where each wanted column is. Other columns may be anything."""
    counts, positions = Counter(present), {name: position for position, name in enumerate(present)}
    if missing := [name for name in wanted if name not in positions]:
        plural = "s" if len(missing) > 1 else ""
        raise InputError(f"{owner} lacks the column{plural} {listed(missing)}. It has {listed(present)}.")
    if repeated := [name for name in dict.fromkeys(wanted) if counts[name] > 1]:
        raise InputError(f"{owner} has more than one column named {listed(repeated)}.")
    return [positions[name] for name in wanted]


def to_host(values: Any) -> Any:
    """A GPU array as a NumPy one, and anything else as it is."""
    return as_array(values, "An array").get() if is_on_gpu(values) else values


def read_features(X: Any, wanted: Sequence[str] | None = None) -> tuple[Any, tuple[str, ...] | None]:
    """A matrix in X's own number type and on its own device, and its column names if it has any.

    A frame with names gives the `wanted` columns, in that order.
    """
    if scipy.sparse.issparse(X):
        raise InputError("X is sparse, and must be dense. Pass X.toarray().")
    try:
        frame = narwhals.from_native(X, eager_only=True, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise InputError(f"X has more than one column of the same name. {error}") from error
    names = None
    if isinstance(frame, narwhals.DataFrame):
        if all(isinstance(name, str) for name in frame.columns):
            if wanted is not None:
                frame = frame[:, positions_of(wanted, frame.columns, "X")]
            names = tuple(frame.columns)
        for name, dtype in frame.schema.items():
            if not dtype.is_numeric() and dtype not in (narwhals.Boolean, narwhals.Object):
                raise InputError(f"X must hold numbers, and its column {name!r} is of type {dtype}.")
        X = frame.to_numpy()
    matrix = as_array(X, "X")
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        advice = " Reshape your data with X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        raise InputError(
            f"X must be a matrix of rows by columns, got shape {matrix.shape}.{advice if matrix.ndim == 1 else ''}"
        )
    return matrix, names

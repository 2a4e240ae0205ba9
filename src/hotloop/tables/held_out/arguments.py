"""What `fit` may be told about its rows besides X and y: their weights, their ties, and rows to validate on."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import as_weights, to_host
from hotloop.data.splits import Ties
from hotloop.errors import InputError
from hotloop.scoring.pieces import Weights
from hotloop.tables.columns.column import Hints, Series
from hotloop.tables.columns.date import TrendColumn
from hotloop.tables.columns.marked import read_categories
from hotloop.tables.columns.notation import Notation
from hotloop.tables.columns.values import Values
from hotloop.tables.frames import as_table
from hotloop.tables.table import Table, Text, in_seconds, is_dates, name_key

_FLAGS = {"groups": "--group", "time": "--time", "sample_weight": "--weight", "sample_weight_val": "--weight"}


@dataclass(frozen=True)
class AboutRows:
    """The arguments of these names. Each of the first three has a value for each row, or names a column of X."""

    sample_weight: Any = None
    groups: Any = None
    time: Any = None
    X_val: Any = None
    y_val: Any = None
    sample_weight_val: Any = None

    def __post_init__(self) -> None:
        given = [name for name in ("X_val", "groups", "time") if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} each say which rows to validate on. Give one of them.")
        if (self.X_val is None) != (self.y_val is None) or (self.X_val is None and self.sample_weight_val is not None):
            raise InputError("To validate on your own rows, give both X_val and y_val.")

    def kinds(self, table: Table) -> dict[Any, str]:
        """A column of groups or weights says nothing about a new row, and is left out unless it is given a type."""
        named = [position_of(x, table) for x in (self.groups, self.sample_weight) if isinstance(x, str)]
        return {(table.keys or table.names)[position]: "ignored" for position in named}

    def ties(self, table: Table, hints: Hints) -> Ties:
        if self.groups is not None:
            series = _series(self.groups, "groups", table, hints)
            return Ties(_blocks(_groups(series), series, "groups", "a group"))
        if self.time is not None:
            series = _series(self.time, "time", table, hints)
            return Ties(_blocks(_times(series, hints), series, "time", "a date or a number"), in_time=True)
        return Ties()

    def weights(self, table: Table, hints: Hints) -> Any:
        return _weights(self.sample_weight, "sample_weight", table, hints)

    def validation_weights(self, X_val: Table, X: Table, hints: Hints) -> Any:
        """A column of weights is that of training too, if X_val has that."""
        given = self.sample_weight_val
        if given is None and isinstance(name := self.sample_weight, str):
            given = name if name in X_val.keys else counterpart(X_val, X.names[position_of(name, X)], X.names, X.named)
        return _weights(given, "sample_weight_val", X_val, hints)


def weights_to_score(given: Any, table: Table, hints: Hints) -> Weights:
    """`given` is a weight for each row, the name of a column, or None."""
    weights = _weights(given, "sample_weight", table, hints)
    return None if weights is None else as_weights(to_host(weights), table)[:, 0].astype(np.float64)


def counterpart(table: Table, name: str, names: Sequence[str], named: bool) -> str | None:
    """What `table` calls the column `name` of a training table with these `names`, or None if it lacks that column."""
    if named and table.named:
        return name if name_key(name) in map(name_key, table.names) else None
    return table.names[names.index(name)] if len(set(table.names)) == len(names) else None


def position_of(name: str, table: Table) -> int:
    return table.keys.index(name) if name in table.keys else table.position(name)


def _series(given: Any, argument: str, table: Table, hints: Hints) -> Series:
    if isinstance(given, str):
        return Series(table, position_of(given, table), hints.missing, quiet=True)
    values = np.asarray(to_host(given), object if isinstance(given, list | tuple) else None)
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise InputError(f"{argument} must hold one value a row or name a column of X, got shape {values.shape}.")
    if len(values) != len(table):
        raise InputError(f"X has {len(table):,} rows and {argument} has {len(values):,}.")
    values = values.reshape(-1)
    own = Table([values], (argument,), True) if values.dtype.kind in "biufMm" else as_table({argument: values})
    return Series(replace(own, argument=argument), 0)


def _groups(series: Series) -> NDArray[Any]:
    """A number for each chosen row, and NaN for one that has no group."""
    cells = series.cells
    if not isinstance(cells, Text) and cells.dtype.kind in "biu" and not series.missing:
        return series.table.chosen(cells)
    text, marked = read_categories(series)
    return series.table.chosen(np.where(marked[text.codes], np.nan, text.codes))


def _times(series: Series, hints: Hints) -> NDArray[Any]:
    """Likewise."""
    cells = series.cells
    if is_dates(cells):
        return series.table.chosen(np.asarray(cells))
    if not isinstance(cells, Text):
        return series.table.chosen(in_seconds(cells))
    column = TrendColumn.recognize(series, series, hints)
    if isinstance(column, TrendColumn):
        seconds: Values = replace(column, parts=("trend",)).read(series).numbers[0]
        return seconds[series.table.rows]
    if column is not None:  # dates that are all the same
        return np.zeros(len(series.table))
    return Notation.learn(series)[1][series.table.rows]


def _blocks(values: NDArray[Any], series: Series, argument: str, wanted: str) -> NDArray[np.intp]:
    _refuse_first(np.isnan(values), series, argument, wanted)
    distinct, blocks = np.unique(values, return_inverse=True)
    if len(distinct) == 1:
        raise InputError(f"{_called(series, argument)} is the same in all rows, so none can be held out by it.")
    return blocks


def _weights(given: Any, argument: str, table: Table, hints: Hints) -> Any:
    if not isinstance(given, str):
        return given
    series = _series(given, argument, table, hints)
    weights = np.asarray(Notation.learn(series, is_given=True)[1][table.rows], np.float64)
    _refuse_first(~np.isfinite(weights) | (weights < 0), series, argument, "a finite number of at least 0")
    return weights


def _refuse_first(wrong: NDArray[np.bool_], series: Series, argument: str, wanted: str) -> None:
    if wrong.any():
        row = int(wrong.argmax() if series.table.rows is None else series.table.rows[wrong.argmax()])
        place = f"{series.place(row)} of {series.table.source}"
        raise InputError(f"{_called(series, argument)} needs {wanted} in every row, and there is none at {place}.")


def _called(series: Series, argument: str) -> str:
    return f"{_FLAGS[argument]} {shlex.quote(series.name)}" if series.table.path else argument

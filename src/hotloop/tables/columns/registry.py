"""The types of column, and finding the type of each column of a table."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from hotloop.errors import InputError
from hotloop.messages import listed
from hotloop.tables.columns.category import CategoryColumn
from hotloop.tables.columns.column import Column, Hints, Series
from hotloop.tables.columns.date import DateColumn, TrendColumn
from hotloop.tables.columns.group_means import GroupMeans
from hotloop.tables.columns.ignored import IgnoredColumn, warn_of_left_out
from hotloop.tables.columns.linear_score import LinearScore
from hotloop.tables.columns.number import NumberColumn
from hotloop.tables.columns.statistic import Statistic
from hotloop.tables.columns.text import TextColumn
from hotloop.tables.table import Table

# The first of these that recognizes a column gets it.
TYPES: dict[str, type[Column]] = {
    each.kind: each for each in (NumberColumn, DateColumn, CategoryColumn, TrendColumn, TextColumn, IgnoredColumn)
}
SPELLED = ("category", "date", "trend", "text")  # the kinds whose cells a file must give as they are written
STATISTICS: dict[str, type[Statistic]] = {each.kind: each for each in (GroupMeans, LinearScore)}
MAX_ALL_CATEGORIES = 20_000  # that are one-hot


def learn_columns(table: Table, whole: Table, hints: Hints) -> list[Column]:
    """Judges by the rows of `table`, and warns of stray words in those of `whole`. A matrix is all numbers."""
    given = {_position(key, table): kind for key, kind in hints.kinds.items()}
    columns: list[Column] = []
    for position, name in enumerate(table.names):
        arguments = Series(table, position, hints.missing), Series(whole, position, hints.missing), hints
        if table.is_matrix and given.get(position, "number") == "number":
            columns.append(NumberColumn(name, decimal=None if table.legacy else "."))
        elif position in given:
            columns.append(TYPES[given[position]].learn(*arguments))
        else:
            columns.append(next(filter(None, (each.recognize(*arguments) for each in TYPES.values()))))
    if all(isinstance(column, IgnoredColumn) for column in columns):
        reasons = "; ".join(f"{listed([column.name])}: {column.note}" for column in columns[:5])
        advice = "Give a column's type, such as category or text, to keep it."
        raise InputError(f"{table.source} has no column to learn from ({reasons}). {advice}")
    if (total := sum(sum(column.code_sizes) for column in columns)) > MAX_ALL_CATEGORIES:
        largest = sorted(columns, key=lambda column: -sum(column.code_sizes))
        sizes = ", ".join(f"{listed([column.name])} ({sum(column.code_sizes):,})" for column in largest[:5])
        raise InputError(
            f"{table.source} has {total:,} categories in all, and the limit is {MAX_ALL_CATEGORIES:,}. The columns "
            f"with the most are {sizes}. Give some the type ignored or number."
        )
    columns = [
        column.noting(Series(table, position, hints.missing)) if isinstance(column, IgnoredColumn) else column
        for position, column in enumerate(columns)
    ]
    warn_of_left_out(columns, whole, {at: at for at in range(len(columns))}, hints.missing, is_first=True)
    return columns


def _position(key: Any, table: Table) -> int:
    if isinstance(key, str):
        return table.keys.index(key) if key in table.keys else table.position(key)
    if not 0 <= key < len(table.names):
        if str(key) in table.keys:
            return table.keys.index(str(key))
        raise InputError(f"column_types names column {key}, and X has {len(table.names):,}, counted from 0.")
    if str(key) in table.keys and table.keys[key] != str(key):
        warnings.warn(
            f"In column_types, {key} counts as a position, which is that of the column named {table.keys[key]}.",
            stacklevel=1,
        )
    return int(key)


def restore_column(saved: Mapping[str, Any]) -> Column:
    """Format 1 stored the fields of all types for each column, so those of other types are passed over."""
    if saved["kind"] not in TYPES or not isinstance(saved["name"], str):
        raise InputError(f"its column {saved['name']!r} is of no known type.")
    column_type = TYPES[saved["kind"]]
    own = {field.name: saved[field.name] for field in fields(column_type) if field.name in saved}
    arguments: dict[str, Any] = {name: tuple(map(str, x)) if isinstance(x, list) else x for name, x in own.items()}
    return column_type(**arguments)


def restore_statistic(saved: Mapping[str, Any]) -> Statistic:
    if saved["kind"] not in STATISTICS:
        raise InputError(f"it has inputs of the unknown type {saved['kind']!r}.")
    statistic_type = STATISTICS[saved["kind"]]
    own = {field.name: saved[field.name] for field in fields(statistic_type)}
    return statistic_type(**own | {"columns": tuple(saved["columns"])})


class PickledColumn:
    """In pickles of release 0.1, one class stood for all types of column. `Preparation` gives each its own."""


def summary(columns: Sequence[Column]) -> list[str]:
    """What was done with each column. Those that were treated alike share a line."""
    groups: dict[tuple[str, str], list[str]] = {}
    for column in sorted(columns, key=lambda column: list(TYPES).index(column.kind)):
        groups.setdefault((column.kind, column.note), []).append(column.name)
    return [f"  {kind:9}{listed(names, 40)}" + (f": {note}" if note else "") for (kind, note), names in groups.items()]

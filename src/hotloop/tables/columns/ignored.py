"""Columns that the network does not get."""

from dataclasses import dataclass

from hotloop.tables.columns.column import Column, Hints, Series


@dataclass(frozen=True)
class IgnoredColumn(Column):
    """Its `note` says why. A table to predict from need not have it."""

    kind = "ignored"

    @classmethod
    def learn(cls, series: Series, whole: Series, hints: Hints) -> Column:
        return cls(series.name, "as asked")

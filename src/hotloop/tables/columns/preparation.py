"""From a table to the matrix that a network reads. All of it is learned from the training rows.

The matrix has, in order: the columns' numbers, standardized; a flag for each column whose numbers had gaps in
training; the columns' codes; the statistics; the columns' vectors; and their ids.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import to_host
from hotloop.errors import InputError
from hotloop.messages import listed
from hotloop.tables.columns.column import Column, Hints, Lookup, Reading, Series
from hotloop.tables.columns.embedder import TextEmbedder
from hotloop.tables.columns.ignored import IgnoredColumn, warn_of_left_out
from hotloop.tables.columns.number import NumberColumn
from hotloop.tables.columns.registry import PickledColumn, learn_columns, restore_column
from hotloop.tables.columns.scaling import NotFiniteError, Scaler
from hotloop.tables.columns.statistic import Readings, Statistic
from hotloop.tables.columns.values import Stacked
from hotloop.tables.columns.wild import FarCells
from hotloop.tables.spelling.numbers import numeric_marks
from hotloop.tables.table import Table, are_positions, library_of

_MOST_COLUMNS_NAMED = 8


@dataclass(frozen=True)
class Preparation:
    """`columns` are all those of the training table. If they are `named`, a table with names is matched by them.

    keys, legacy: those of the training table.
    statistics, fingerprints: what was learned from the target, and from which rows. See `from_target.py`.
    background: made-up rows of the matrix, for `explain`. See `explaining/background.py`.
    """

    columns: tuple[Column, ...]
    named: bool
    missing: tuple[str, ...]
    scaler: Scaler
    keys: tuple[str, ...] = ()
    legacy: bool = True  # what a pickle that does not say is
    statistics: tuple[Statistic, ...] = ()
    fingerprints: NDArray[np.uint32] | None = None
    embedder: TextEmbedder | None = None
    background: NDArray[np.float32] | None = None

    @classmethod
    def learn(cls, table: Table, whole: Table, hints: Hints, weights: NDArray[Any] | None, robust: bool) -> Self:
        """`table` has the training rows, with `weights` for them, and `whole` has the validation rows too."""
        columns = learn_columns(table, whole, hints)
        draft = cls(tuple(columns), table.named, hints.missing, Scaler.unlearned(), table.keys, table.legacy)
        numbers, _ = draft._read(table, draft.sources, quiet=True)
        with draft._naming_infinities(table, numbers):
            scaler, survey = Scaler.learn(numbers, table.rows, weights, robust, tame=not table.legacy)
        for index, at in draft._first_numbers.items():
            absent = int(survey.absent[at])
            notes = [columns[index].note, f"{absent:,} missing" if absent else ""]
            if scaler.bounds is not None and np.isfinite(scaler.bounds[:, at]).any():
                notes.append("wild values drawn in")
            note, low, high = ", ".join(filter(None, notes)), float(survey.low[at]), float(survey.high[at])
            columns[index] = replace(columns[index], flagged=absent > 0, note=note, low=low, high=high)
        return replace(draft, columns=tuple(columns), scaler=scaler, embedder=hints.embedder)

    def __getstate__(self) -> dict[str, Any]:
        """Less what is cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        columns = (restore_column(vars(x)) if isinstance(x, PickledColumn) else x for x in state["columns"])
        vars(self).update(state, columns=tuple(columns))

    @cached_property
    def used(self) -> list[int]:
        """The columns that the network gets something from."""
        return [index for index, column in enumerate(self.columns) if not isinstance(column, IgnoredColumn)]

    @cached_property
    def sources(self) -> list[int]:
        """For each standardized number, the column that it comes from."""
        return [index for index, column in enumerate(self.columns) for _ in range(column.number_count)]

    @cached_property
    def _first_numbers(self) -> dict[int, int]:
        """For each column that gives numbers, the position of its first."""
        return {index: at for at, index in reversed(list(enumerate(self.sources)))}

    @cached_property
    def _ranges(self) -> NDArray[np.float64]:
        """The least and the greatest of each standardized number's cells in training. NaN where that is not known."""
        ranges = np.full((2, len(self.sources)), np.nan)
        for index, at in self._first_numbers.items():
            ranges[:, at] = self.columns[index].low, self.columns[index].high
        return ranges

    @cached_property
    def flags(self) -> list[int]:
        """For each flag, the first standardized number of its column."""
        return [self._first_numbers[index] for index, column in enumerate(self.columns) if column.flagged]

    @cached_property
    def code_sizes(self) -> tuple[int, ...]:
        """How many categories each flag and each code stands for."""
        return (1,) * len(self.flags) + tuple(size for column in self.columns for size in column.code_sizes)

    @cached_property
    def lookups(self) -> tuple[Lookup, ...]:
        return tuple(lookup for column in self.columns for lookup in column.lookups)

    @property
    def statistic_places(self) -> slice:
        start = len(self.sources) + len(self.code_sizes)
        return slice(start, start + sum(statistic.width for statistic in self.statistics))

    @property
    def learned_places(self) -> slice:
        """Of the statistics and the vectors, in which two copies of one row may differ."""
        places = self.statistic_places
        return slice(places.start, places.stop + sum(column.vector_width for column in self.columns))

    @property
    def width(self) -> int:
        return self.learned_places.stop + sum(lookup.ids for lookup in self.lookups)

    @property
    def spans(self) -> dict[int, list[int]]:
        """For each column that is used, the columns of the matrix that come from it."""
        numbered = list(enumerate(self.columns))
        origins: list[tuple[int, ...]] = [(index,) for index in self.sources]
        origins += [(self.sources[at],) for at in self.flags]
        origins += [(index,) for index, column in numbered for _ in column.code_sizes]
        origins += [statistic.columns for statistic in self.statistics for _ in range(statistic.width)]
        origins += [(index,) for index, column in numbered for _ in range(column.vector_width)]
        origins += [(index,) for index, column in numbered for lookup in column.lookups for _ in range(lookup.ids)]
        spans: dict[int, list[int]] = {}
        for position, indices in enumerate(origins):
            for index in indices:
                spans.setdefault(index, []).append(position)
        return spans

    def apply(self, table: Table, warn: bool = True) -> Any:
        """A new fp32 matrix, on the table's device if the table is a matrix of numbers."""
        result, readings = self.without_statistics(table, warn)
        if self.statistics:
            result[:, self.statistic_places] = np.hstack([each.apply(readings) for each in self.statistics])
        return result

    def without_statistics(self, table: Table, warn: bool) -> tuple[Any, Readings]:
        """The matrix with the places of the statistics left unset, and the readings that those follow from."""
        table = table.as_legacy(self.legacy)
        numbers, readings = self._read(table, self.used, quiet=not warn)
        far = self.far_cells()
        library = library_of(numbers)
        result = library.empty((len(table), self.width), np.float32)
        with self._naming_infinities(table, numbers):
            gaps = self.scaler.apply(numbers, table.rows, result[:, : len(self.sources)], far.look if warn else None)
        rows = slice(None) if table.rows is None else library.asarray(table.rows)
        flags = [library.isnan(_column_of(numbers, at)[rows]) for at in self.flags]
        codes = [code for reading in readings.values() for code in reading.codes]
        for place, values in enumerate(flags + codes, len(self.sources)):
            result[:, place] = values
        vectors = [entries for reading in readings.values() for entries in reading.vectors]
        ids = [ids for reading in readings.values() for ids in reading.ids]
        for place, values in enumerate([*vectors, *ids], self.statistic_places.stop):
            result[:, place] = values
        if warn:
            lacking = (self.sources[at] for at in np.flatnonzero(gaps))
            news = {index: "a missing value" for index in lacking if not self.columns[index].flagged}
            news |= {index: reading.news for index, reading in readings.items() if reading.news}
            self._warn_of_news(table, news)
            self._warn_of_far_cells(table, far.farthest(len(table)))
            self._warn_of_other_keys(table)
        return result, readings

    def far_cells(self) -> FarCells:
        """A new watch for numbers far outside those of training."""
        low, high = self._ranges
        return FarCells(low, high, self._tame_widths)

    @cached_property
    def _tame_widths(self) -> NDArray[np.float64]:
        return np.ptp(self.scaler.within_bounds(self._ranges), axis=0)

    def place(self, placement: Mapping[str, Any]) -> None:
        """Says where a pretrained model runs, if there is one."""
        if self.embedder is not None:
            self.embedder.place(placement)

    def warn_of_left_out(self, table: Table) -> None:
        """For more rows to train on, in which a column that was constant may vary."""
        names = self._names_in(table)
        if names is None:
            positions = {index: index for index in range(len(self.columns))}
        else:
            places = {name: position for position, name in enumerate(table.keys or table.names)}
            positions = {index: places[name] for index, name in enumerate(names) if name in places}
        warn_of_left_out(self.columns, table, positions, self.missing, is_first=False)

    def with_spellings(self, table: Table) -> Self:
        """For more rows to train on, which may spell a category in a new way."""
        table = table.as_legacy(self.legacy)
        columns = list(self.columns)
        for index, position in self.positions(table).items():
            columns[index] = columns[index].with_spellings(Series(table, position, self.missing))
        return replace(self, columns=tuple(columns))

    def matches_by_name(self, table: Table) -> bool:
        return self._names_in(table) is not None

    @cached_property
    def own_names(self) -> tuple[str, ...]:
        """What the user calls the columns."""
        return self.keys or tuple(column.name for column in self.columns)

    def _names_in(self, table: Table) -> tuple[str, ...] | None:
        """The names to look for, if any. Whole numbers may be mere positions, so they count only if all are there."""
        if self.named and table.named:
            return self.own_names
        have_names = (self.named or self.keys) and (table.named or table.keys)
        return self.own_names if have_names and set(self.own_names) <= set(table.keys or table.names) else None

    def positions(self, table: Table) -> dict[int, int]:
        """Where in the table each column that is used is."""
        names = self._names_in(table)
        if names is None:
            return {index: index for index in self.used}
        by_keys = replace(table, names=table.keys) if table.keys else table
        positions = by_keys.positions([names[index] for index in self.used])
        return dict(zip(self.used, positions, strict=True))

    def _read(self, table: Table, indices: list[int], quiet: bool) -> tuple[Any, dict[int, Reading]]:
        """The matrix of these columns' numbers, and each one's reading. A matrix of plain numbers is used as it is."""
        is_plain = all(isinstance(column, NumberColumn) for column in self.columns)
        if table.is_matrix and is_plain and not len(numeric_marks(self.missing)):
            return table.data, {}
        positions = self.positions(table)
        readings = {
            index: self.columns[index].read(Series(table, positions[index], self.missing, quiet, self.embedder))
            for index in dict.fromkeys(indices)
        }
        numbers = [values for reading in readings.values() for values in reading.numbers]
        return Stacked(numbers, table.height), readings

    def _warn_of_news(self, table: Table, news: dict[int, str]) -> None:
        if not news:
            return
        warnings.warn(
            f"{table.source} holds what training did not: {self._listed(news)}. A new category counts as none of the "
            "known ones, and a missing number as a typical one.",
            stacklevel=1,
        )

    def _warn_of_far_cells(self, table: Table, farthest: dict[int, float]) -> None:
        facts = {}
        for at, value in farthest.items():
            cell, low, high = map(self.columns[self.sources[at]].in_words, (value, *self._ranges[:, at]))
            facts[self.sources[at]] = f"{cell}, where training had {low} to {high}"
        if facts:
            warnings.warn(
                f"{table.source} has values far outside those of training: {self._listed(facts)}. Check the units and "
                "the marks for missing values, since predictions there are guesses.",
                stacklevel=1,
            )

    def _warn_of_other_keys(self, table: Table) -> None:
        names = table.keys or (table.names if table.named else ())
        have_names = (self.named or self.keys) and names
        if have_names and not (self.matches_by_name(table) or are_positions(names) or are_positions(self.keys)):
            warnings.warn(
                f"{table.source} has the columns {listed(names)}, and training had {listed(self.own_names)}. They are "
                "matched by position.",
                stacklevel=1,
            )

    def _listed(self, facts: dict[int, str]) -> str:
        lines = [f"column {self.own_names[index]!r} has {what}" for index, what in sorted(facts.items())]
        more = len(lines) - _MOST_COLUMNS_NAMED
        return "; ".join(lines[:_MOST_COLUMNS_NAMED]) + (f", and {more:,} more columns likewise" if more > 0 else "")

    @contextmanager
    def _naming_infinities(self, table: Table, numbers: Any) -> Iterator[None]:
        """Turns the scaler's error into one that names the cell that is largest once standardized."""
        try:
            yield
        except NotFiniteError:
            rows = table.chosen(np.arange(numbers.shape[0]))
            scales = self.scaler.scale if len(self.scaler.scale) else np.ones(len(self.sources))
            largest = []
            for at, scale in enumerate(scales):
                values = to_host(_column_of(numbers, at)[:])[rows].astype(np.float64)
                worst = int(np.nan_to_num(np.abs(values), posinf=np.inf).argmax())
                with np.errstate(over="ignore"):
                    size = np.nan_to_num(abs(values[worst]) / scale)
                largest.append((size, values[worst], int(rows[worst]), self.sources[at]))
            _, value, row, index = max(largest, key=lambda cell: cell[0])
            rule = "finite numbers" if np.isinf(value) else "numbers that fit in fp32 once standardized"
            place = table.place(row, self.positions(table)[index])
            raise InputError(f"{table.source} must hold {rule}, got {value} at {place}.") from None


def _column_of(numbers: Any, at: int) -> Any:
    return numbers.columns[at] if isinstance(numbers, Stacked) else numbers[:, at]

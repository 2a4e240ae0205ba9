"""From a table to the matrix that a network reads. All of it is learned from the training rows.

The matrix has the standardized numbers and parts of dates, then a flag for each column that had missing values, then
the codes of the categories, counted from 1. A column with over 255 categories takes several codes, each 255 lower than
the last, so that every code that matters is exact in bf16.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.nn.column_embedding import MAX_CODE
from hotloop.tables.columns.inference import (
    Column,
    Hints,
    infer_columns,
    warn_of_open_order,
    warn_of_percents,
    warn_of_words,
)
from hotloop.tables.columns.scaling import NotFiniteError, Scaler, library_of
from hotloop.tables.columns.spelling import numeric_marks, parse_numbers
from hotloop.tables.columns.values import Stacked, Values, as_categories, as_numbers, as_seconds
from hotloop.tables.table import Table, folded, listed

_MOST_LOOSE_MATCHES = 100_000
_TRUTHS: dict[str, str | float] = {"false": 0.0, "true": 1.0}


@dataclass(frozen=True)
class Preparation:
    """`columns` are all those of the training table. If they are `named`, a table with names is matched by them."""

    columns: tuple[Column, ...]
    named: bool
    missing: tuple[str, ...]
    scaler: Scaler

    @classmethod
    def learn(cls, table: Table, whole: Table, hints: Hints, weights: NDArray[Any] | None, robust: bool) -> Self:
        """`table` has the training rows, with `weights` for them, and `whole` has the validation rows too."""
        draft = cls(tuple(infer_columns(table, whole, hints)), table.named, hints.missing, Scaler.unlearned())
        positions = draft._positions(table)
        numbers = draft._numbers(table, positions, warn=False)
        with draft._naming_infinities(table, positions, numbers):
            scaler, absent = Scaler.learn(numbers, table.rows, weights, robust)
        columns = list(draft.columns)
        for index, count in dict(zip(draft.sources, absent.tolist(), strict=True)).items():
            if count:
                note = ", ".join(filter(None, [columns[index].note, f"{count:,} missing"]))
                columns[index] = replace(columns[index], flagged=True, note=note)
        return replace(draft, columns=tuple(columns), scaler=scaler)

    @cached_property
    def sources(self) -> list[int]:
        """For each standardized number, the column that it comes from."""
        counts = (1 if column.kind == "number" else len(column.parts) for column in self.columns)
        return [index for index, count in enumerate(counts) for _ in range(count)]

    @cached_property
    def flags(self) -> list[int]:
        """For each flag, the first standardized number of its column."""
        return [at for at, x in enumerate(self.sources) if self.columns[x].flagged and self.sources[at - 1 : at] != [x]]

    @cached_property
    def code_sizes(self) -> tuple[int, ...]:
        """How many categories each flag and each code stands for."""
        counts = (len(column.categories) for column in self.columns)
        codes = (min(MAX_CODE, count - start) for count in counts for start in range(0, count, MAX_CODE))
        return (1,) * len(self.flags) + tuple(codes)

    @property
    def width(self) -> int:
        return len(self.sources) + len(self.code_sizes)

    @property
    def spans(self) -> dict[int, list[int]]:
        """For each column that is used, the columns of the matrix that come from it."""
        flags = [self.sources[at] for at in self.flags]
        codes = [index for index, x in enumerate(self.columns) for _ in range(0, len(x.categories), MAX_CODE)]
        spans: dict[int, list[int]] = {}
        for position, index in enumerate(self.sources + flags + codes):
            spans.setdefault(index, []).append(position)
        return spans

    def apply(self, table: Table, warn: bool = True) -> Any:
        """A new fp32 matrix, on the table's device if the table is a matrix of numbers."""
        positions = self._positions(table)
        numbers = self._numbers(table, positions, warn)
        library, count = library_of(numbers), len(self.sources)
        result = library.empty((len(table), self.width), np.float32)
        with self._naming_infinities(table, positions, numbers):
            gaps = self.scaler.apply(numbers, table.rows, result[:, :count])
        lacking = dict.fromkeys(self.sources[at] for at in np.flatnonzero(gaps))
        news = {index: "a missing value" for index in lacking if not self.columns[index].flagged}
        for place, at in enumerate(self.flags, count):
            values = numbers.columns[at] if isinstance(numbers, Stacked) else numbers[:, at]
            result[:, place] = library.isnan(values[slice(None) if table.rows is None else library.asarray(table.rows)])
        place = count + len(self.flags)
        for index, column in enumerate(self.columns):
            if column.categories:
                codes, unseen = _codes(table, positions[index], column, self.missing)
                news |= {index: unseen} if unseen else {}
                for start in range(0, len(column.categories), MAX_CODE):
                    result[:, place], place = codes - start, place + 1
        if news and warn:
            shown = [f"column {self.columns[index].name!r} has {what}" for index, what in sorted(news.items())]
            more = f", and {len(shown) - 8:,} more columns likewise" * (len(shown) > 8)
            warnings.warn(
                f"{table.source} holds what training did not: {'; '.join(shown[:8])}{more}. A new category counts as "
                "none of the known ones, and a missing number as a typical one.",
                stacklevel=1,
            )
        return result

    def matches_by_name(self, table: Table) -> bool:
        return self.named and table.named

    def _positions(self, table: Table) -> dict[int, int]:
        """Where in the table each column that is used is."""
        used = [index for index, column in enumerate(self.columns) if column.kind != "ignored"]
        if not self.matches_by_name(table):
            return {index: index for index in used}
        return dict(zip(used, table.positions([self.columns[index].name for index in used]), strict=True))

    def _numbers(self, table: Table, positions: dict[int, int], warn: bool) -> Any:
        plain = all(column.kind == "number" for column in self.columns) and not len(numeric_marks(self.missing))
        if table.is_matrix and plain:
            return table.data
        stacked: list[Values] = []
        for index, position in positions.items():
            column = self.columns[index]
            if column.kind == "number":
                stacked.append(as_numbers(table, position, self.missing, truths=True))
                if warn:
                    warn_of_percents(stacked[-1], table, column)
            elif column.kind == "date":
                seconds, orders = as_seconds(table, position, self.missing, column.order)
                stacked += [replace(seconds, part=part) for part in column.parts]
                if warn and not column.order:
                    warn_of_open_order(orders, table, column.name)
                elif warn and orders and column.order not in orders:
                    message = f"the dates in column {column.name!r} do not have the {column.order} first"
                    warnings.warn(f"{table.source}: {message}, and are read with the {orders[0]} first.", stacklevel=1)
            if warn and column.kind != "category":
                warn_of_words(stacked[-1], table, position, column.kind)
        return Stacked(stacked, len(replace(table, rows=None)))

    @contextmanager
    def _naming_infinities(self, table: Table, positions: dict[int, int], numbers: Any) -> Iterator[None]:
        try:
            yield
        except NotFiniteError:
            worst = []
            for at, index in enumerate(self.sources):
                column = numbers.columns[at] if isinstance(numbers, Stacked) else Values(table.column(at))  # type: ignore[arg-type]
                values = column[table.rows].astype(np.float64)
                row = int(np.nan_to_num(np.abs(values), posinf=np.inf).argmax())
                with np.errstate(over="ignore"):
                    size = np.nan_to_num(abs(values[row]) / (self.scaler.scale[at] if len(self.scaler.scale) else 1))
                worst.append((size, -at, values[row], row if table.rows is None else table.rows[row], index))
            *_, value, row, index = max(worst)
            rule = "finite numbers" if np.isinf(value) else "numbers that fit in fp32 once standardized"
            place = table.place(int(row), positions[index])
            raise InputError(f"{table.source} must hold {rule}, got {value} at {place}.") from None


def _codes(table: Table, position: int, column: Column, missing: Sequence[str]) -> tuple[NDArray[np.int32], str]:
    """Each row's category, counted from 1, or else 0; and the unseen ones in words."""
    text, marked = as_categories(table, position, missing)
    cells, known = pc.if_else(marked, "", text.values), pa.array(column.categories, text.values.type)
    codes = pc.index_in(cells, known).fill_null(-1).to_numpy() + 1
    unseen = np.flatnonzero((codes == 0) & (text.counts(table.rows) > 0))
    if 0 < len(unseen) <= _MOST_LOOSE_MATCHES:  # "YES" for "yes", 2.0 for 2, or 1 for True
        loose = dict(reversed(list(zip(_loose_keys(known), range(1, len(known) + 1), strict=True))))
        codes[unseen] = [loose.get(key, 0) for key in _loose_keys(cells.take(unseen))]
        unseen = unseen[codes[unseen] == 0]
    words = [] if column.pooled else cells.take(unseen[:4]).to_pylist()
    news = ["a missing value"] * ("" in words) + [listed([word]) for word in words[:3] if word]
    return codes[table.chosen(text.codes)], ", ".join(news) + " and others" * (len(words) > 3)


def _loose_keys(values: pa.Array) -> list[str | float]:
    pairs = zip(values.to_pylist(), parse_numbers(values, ".").tolist(), strict=True)
    return [number if abs(number) < 2**53 else _TRUTHS.get(folded(word), folded(word)) for word, number in pairs]

"""Columns that the network does not get, and the warning that names those of them that vary."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from hotloop.messages import listed
from hotloop.tables.columns.column import Column, Hints, Series
from hotloop.tables.columns.marked import read_categories
from hotloop.tables.spelling.codes import loose_keys
from hotloop.tables.spelling.marks import NO_NUMBER_MARKS, is_marked
from hotloop.tables.table import Table

FREE_TEXT = "free text"
_ASKED = "as asked"
_UNVARYING = ("constant", "empty")
_MOST_COMPARED = 20  # distinct cells. More are not all spellings of one value


@dataclass(frozen=True)
class IgnoredColumn(Column):
    """Its `note` says why. A table to predict from need not have it.

    cell: what a constant column held. "" if that was a mark such as a dash, and None in format 1.
    """

    cell: str | None = None

    kind = "ignored"

    @classmethod
    def learn(cls, series: Series, whole: Series, hints: Hints) -> Column:
        return cls(series.name, _ASKED)

    def noting(self, series: Series) -> "IgnoredColumn":
        """With the `cell` of the training rows."""
        return replace(self, cell=next(iter(_cells_of(series)[0]), "")) if self.note == "constant" else self

    def misses(self, series: Series) -> str:
        if self.note not in _UNVARYING:
            return ""
        cells, has_gaps = _cells_of(series)
        if self.note == "empty" or self.cell == "":
            varies = bool(cells)
        else:
            cells += [] if self.cell is None else [self.cell]
            varies = has_gaps or (len(set(cells)) > 1 and len(set(loose_keys(pa.array(cells)))) > 1)
        return f"as {self.note}" if varies else ""


def warn_of_left_out(
    columns: Sequence[Column], table: Table, positions: Mapping[int, int], missing: tuple[str, ...], is_first: bool
) -> None:
    """`positions` says where columns are in the table. Ids and the like are named only if it `is_first`."""
    names: dict[str, list[str]] = {}
    for index, position in positions.items():
        column, name = columns[index], (table.keys or table.names)[position]
        is_ignored = isinstance(column, IgnoredColumn)
        if is_first and is_ignored and column.note not in (_ASKED, *_UNVARYING):
            names.setdefault(f"as {column.note}", []).append(name)
        elif (is_ignored or not is_first) and (why := column.misses(Series(table, position, missing, quiet=True))):
            names.setdefault(f"{why} in the rows that were learned from first", []).append(name)
    if not names:
        return
    facts = "; ".join(
        f"column {listed(some)} is left out {why}"
        if len(some) == 1
        else f"columns {listed(some, len(some))} are left out {why}"
        for why, some in names.items()
    )
    how = "--number, --category or --date" if table.path else "column_types"
    advice = f"give its type with {how}" if is_first else f"train anew on typical rows, or with its type in {how}"
    if free_text := names.get(f"as {FREE_TEXT}"):
        declaring = Series(table, (table.keys or table.names).index(free_text[0])).giving_type("text")
        advice += f". To learn from the words of a text, {declaring}"
    silence = "--ignore" if table.path else "The type 'ignored'"
    warnings.warn(f"{table.source}: {facts}. To keep one, {advice}. {silence} leaves one out quietly.", stacklevel=1)


def _cells_of(series: Series) -> tuple[list[str], bool]:
    """Some of the distinct cells of the chosen rows, less the missing ones, and whether there are such."""
    text, marked = read_categories(series)
    chosen, marked = text.counts(series.table.rows) > 0, marked | is_marked(text.values, NO_NUMBER_MARKS)
    return text.values.filter(chosen & ~marked)[:_MOST_COMPARED].to_pylist(), bool((chosen & marked).any())

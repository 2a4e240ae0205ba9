"""Columns that the network does not get, and the warning that names those of them that vary."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from hotloop.tables.columns.column import Column, Hints, Series
from hotloop.tables.columns.marked import read_categories
from hotloop.tables.spelling.codes import loose_keys
from hotloop.tables.spelling.marks import NO_NUMBER_MARKS, is_marked
from hotloop.tables.table import Table, listed

_ASKED = "as asked"
_UNVARYING = ("constant", "empty")
_MOST_COMPARED = 20  # distinct cells. More are not all spellings of one value


@dataclass(frozen=True)
class IgnoredColumn(Column):
    """Its `note` says why. A table to predict from need not have it.

    cell: what a constant column held.
    """

    cell: str | None = None

    kind = "ignored"

    @classmethod
    def learn(cls, series: Series, whole: Series, hints: Hints) -> Column:
        return cls(series.name, _ASKED)

    def noting(self, series: Series) -> "IgnoredColumn":
        """With the `cell` of the training rows."""
        return replace(self, cell=next(iter(_cells_of(series)), None)) if self.note == "constant" else self

    def varies_in(self, series: Series) -> bool:
        """Whether a column that was constant or empty has anything else here."""
        cells = _cells_of(series)
        if self.note == "empty":
            return bool(cells)
        cells += [] if self.cell is None else [self.cell]
        return len(set(cells)) > 1 and len(set(loose_keys(pa.array(cells)))) > 1


def warn_of_left_out(
    columns: Sequence[Column], table: Table, positions: Mapping[int, int], missing: tuple[str, ...], is_first: bool
) -> None:
    """`positions` says where columns are in the table. Ids and the like are named only if it `is_first`."""
    names: dict[str, list[str]] = {}
    for index, position in positions.items():
        column = columns[index]
        if not isinstance(column, IgnoredColumn) or column.note == _ASKED:
            continue
        name = (table.keys or table.names)[position]
        if column.note not in _UNVARYING:
            if is_first:
                names.setdefault(f"as {column.note}", []).append(name)
        elif column.varies_in(Series(table, position, missing)):
            names.setdefault(f"as {column.note} in the rows that were learned from first", []).append(name)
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
    silence = "--ignore" if table.path else "The type 'ignored'"
    warnings.warn(f"{table.source}: {facts}. To keep one, {advice}. {silence} leaves one out quietly.", stacklevel=1)


def _cells_of(series: Series) -> list[str]:
    """Some of the distinct cells of the chosen rows, less the missing ones."""
    text, marked = read_categories(series)
    present = (text.counts(series.table.rows) > 0) & ~marked
    return text.values.filter(present & ~is_marked(text.values, NO_NUMBER_MARKS))[:_MOST_COMPARED].to_pylist()

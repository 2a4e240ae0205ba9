"""*Padding* is the empty, nameless columns that spreadsheets add to a table."""

from collections.abc import Collection
from dataclasses import replace

from hotloop.tables.table import Cells, Table, Text, numbered


def without_padding(table: Table) -> Table:
    places = unpadded(table, {at for at in nameless(table) if is_empty(table.column(at))})
    return replace(table.select(list(places.values())), names=tuple(places))


def unpadded(table: Table, empty: Collection[int]) -> dict[str, int]:
    """The other columns' positions by name. With no header, only the edges go, and the rest are numbered anew."""
    kept = [at for at in range(len(table.names)) if at not in empty] or [0]
    if table.named:
        return {table.names[at]: at for at in kept}
    return dict(zip(table.names, range(kept[0], kept[-1] + 1), strict=False))


def nameless(table: Table) -> list[int]:
    return [at for at, default in enumerate(numbered(len(table.names))) if table.names[at] == default]


def is_empty(cells: Cells) -> bool:
    return isinstance(cells, Text) and len(cells.values) == 1 and cells.values[0].as_py() == ""

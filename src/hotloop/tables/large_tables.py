"""Tables that are too large for memory: read in pieces, and represented by a random sample of their rows."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.data import mapped
from hotloop.distributed import world
from hotloop.host_memory import memory_limit
from hotloop.ops.random import mix_bits
from hotloop.scoring.classes import MAX_CLASSES
from hotloop.tables.table import Cells, Table, Text, numbered

# Reads a table from its start. Each piece has its `row_numbers`, and all of its rows are chosen.
Pieces: TypeAlias = Callable[[], Iterator[Table]]

PIECE_CELLS = 1 << 20
_SAMPLE_CELLS = 1 << 22
_SAMPLE_ROWS = (2_000, 1 << 18)  # the bounds of a sample's size, however wide the table is
_SHARE_OF_MEMORY = 8  # reading and preparing a table takes several times its size


def is_large(size: int, budget: int | str | None) -> bool:
    """Whether a table of so many bytes is too large to prepare in memory, on any rank."""
    most = memory_limit() // _SHARE_OF_MEMORY
    most = most if budget is None else min(most, mapped.as_bytes(budget, "memory_budget"))
    return any(world().all_gather(size > most))


def piece_rows(width: int) -> int:
    return max(256, PIECE_CELLS // width)


def matrix_pieces(matrix: NDArray[Any]) -> Iterator[Table]:
    for start in range(0, len(matrix), piece_rows(matrix.shape[1])):
        rows = matrix[start : start + piece_rows(matrix.shape[1])]
        copy = np.array(rows)
        mapped.release(rows)
        yield Table(copy, numbered(matrix.shape[1]), False, row_numbers=np.arange(start, start + len(rows)))


def draw_sample(pieces: Pieces, labels: Callable[[Table], Cells] | None) -> tuple[Table, int]:
    """A sample in the table's order, the same each time, and the count of all rows. It has each of the `labels`."""
    drawn: list[Table] = []
    firsts: list[Table] = []
    seen: set[Any] = set()
    threshold = 2**32  # a row is in the sample if its lot is below this
    count = 0
    for piece in pieces():
        count += len(piece)
        drawn.append(_copied(piece, _lots(piece) < threshold))
        if labels is not None and len(seen) <= MAX_CLASSES:
            firsts.append(_copied(piece, _new_rows(labels(piece), seen)))
        while sum(map(len, drawn)) > np.clip(_SAMPLE_CELLS // len(piece.names), *_SAMPLE_ROWS):
            threshold = threshold * 3 // 4
            drawn = [_copied(table, _lots(table) < threshold) for table in drawn]
        drawn, firsts = ([_joined(tables)] if len(tables) > 64 else tables for tables in (drawn, firsts))
    sample = _joined(drawn)
    if labels is not None and len(seen) <= MAX_CLASSES:
        known: set[Any] = set()
        _new_rows(labels(sample), known)
        rare = _joined(firsts)
        sample = _joined([sample, _copied(rare, _new_rows(labels(rare), known))])
        sample = _copied(sample, np.argsort(numbers_of(sample)))
    return sample, count


def beyond(sample: Table, pieces: Pieces) -> Iterator[Table]:
    """The pieces, less the sample's rows."""
    taken = numbers_of(sample)
    for piece in pieces():
        numbers = numbers_of(piece)
        first, last = taken.searchsorted([numbers[0], numbers[-1] + 1])
        kept = np.ones(len(piece), bool)
        kept[taken[first:last] - numbers[0]] = False
        if kept.any():
            yield _copied(piece, kept)


def numbers_of(piece: Table) -> NDArray[np.intp]:
    """Where in the whole table the rows of a piece or a sample are."""
    assert piece.row_numbers is not None
    return piece.chosen(piece.row_numbers)


@contextmanager
def warning_once_a_column() -> Iterator[None]:
    """Around work on pieces, each of which would warn of the same thing. The warnings come at the end."""
    named: set[tuple[str, str]] = set()
    kept: list[tuple[Warning | str, type[Warning]]] = []

    def note(message: Warning | str, category: type[Warning], *place: Any) -> None:
        ending = re.sub(r"'[^']*'|[^a-z]", "", str(message))[-20:]  # tells one kind of warning from another
        subjects = {(name, ending) for name in re.findall(r"column ('[^']*'|\d+)", str(message)) or [str(message)]}
        if subjects - named:
            named.update(subjects)
            kept.append((message, category))

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = note  # type: ignore[assignment]
        yield
    for message, category in kept:
        warnings.warn(message, category, stacklevel=1)


def _lots(piece: Table) -> NDArray[np.int64]:
    return mix_bits(0, numbers_of(piece)).view(np.uint32).astype(np.int64)


def _new_rows(cells: Cells, seen: set[Any]) -> NDArray[np.bool_]:
    """The first row with each value that is not in `seen`, to which the values are added."""
    codes = cells.codes if isinstance(cells, Text) else cells
    distinct, firsts = np.unique(codes.astype(str) if codes.dtype.kind == "O" else codes, return_index=True)
    values = cells.values.take(distinct).to_pylist() if isinstance(cells, Text) else distinct.tolist()
    new = np.zeros(len(codes), bool)
    new[firsts] = [value == value and value not in seen for value in values]
    seen.update(value for value in values if value == value)
    return new


def _copied(table: Table, kept: NDArray[Any]) -> Table:
    """Some rows, which hold on to no memory of the others."""

    def column(cells: Cells) -> Cells:
        if not isinstance(cells, Text):
            return cells[kept]
        text = Text.join([_spelled(cells, kept)], cells.categorical)
        return replace(text, padded=cells.padded.filter(pc.is_in(pc.utf8_trim_whitespace(cells.padded), text.values)))

    data = table.data[kept] if table.is_matrix else list(map(column, table.data))
    return replace(table, data=data, row_numbers=numbers_of(table)[kept])


def _joined(tables: Sequence[Table]) -> Table:
    def column(parts: Sequence[Any]) -> Cells:
        texts = [part for part in parts if isinstance(part, Text)]
        if not texts:
            return np.concatenate(parts)
        text = Text.join([_spelled(Text.of(part), slice(None)) for part in parts], texts[0].categorical)
        return replace(text, padded=pa.concat_arrays([part.padded for part in texts]).unique())

    parts = [table.data for table in tables]
    data = np.concatenate(parts) if tables[0].is_matrix else list(map(column, zip(*parts, strict=True)))
    return replace(tables[0], data=data, row_numbers=np.concatenate(list(map(numbers_of, tables))))


def _spelled(text: Text, rows: Any) -> pa.DictionaryArray:
    return text.values.take(text.codes[rows]).dictionary_encode()

"""A table in memory, wherever it came from: columns of numbers, dates or text, and a choice of their rows."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.data.arrays import is_on_gpu, to_host
from hotloop.errors import InputError
from hotloop.messages import listed

MAX_COLUMNS = 10_000  # of a file or a frame
EXACT_IN_FLOAT = 2**53  # float64 holds every whole number below this
FEW_CELLS = 32  # Python goes through so many in the time that Arrow takes to begin
_NO_WORDS = pa.array([], pa.large_string())
_ENCODED_TEXT = pa.dictionary(pa.int32(), pa.large_string())

Selection: TypeAlias = NDArray[np.intp] | None  # row numbers, or all rows


def normalized(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def folded(text: str) -> str:
    """What is left of a name or a category when case, spacing and the encoding of accents are set aside."""
    return normalized(text).casefold()


def name_key(name: str) -> str:
    """A folded name. A frame's name that is a date has a time, which its CSV file leaves out."""
    return folded(name).removesuffix(" 00:00:00")


def library_of(matrix: Any) -> Any:
    if is_on_gpu(matrix):
        import cupy

        return cupy
    return np


def require_few_columns(count: int, source: str) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{source} has {count:,} columns, and the limit is {MAX_COLUMNS:,}.")


def numbered(count: int) -> tuple[str, ...]:
    """The names of columns that have none."""
    return tuple(f"column{number}" for number in range(1, count + 1))


def are_positions(keys: Sequence[str]) -> bool:
    """Whether these are 0, 1, 2 and so on, which pandas calls columns that have no names."""
    return bool(keys) and all(key == str(position) for position, key in enumerate(keys))


def distinct_of(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """In rising order, and the place of each value among them."""
    return (values, np.zeros(1, np.intp)) if len(values) == 1 else np.unique(values, return_inverse=True)


def _in_arrow(words: list[str]) -> pa.Array:
    return pa.array(words, pa.large_string()) if words else _NO_WORDS


@dataclass(frozen=True)
class Text:
    """A column as it was written: its distinct cells, trimmed, and each row's position among them.

    categorical: whether a frame's type says that these are categories, even if they read as numbers.
    padded: the distinct cells that had spaces around them, with those spaces.
    """

    values: pa.Array
    codes: NDArray[np.int32]
    categorical: bool = False
    padded: pa.Array = field(default_factory=lambda: _NO_WORDS)
    _memo: dict[Any, Any] = field(default_factory=dict, init=False)

    @staticmethod
    def piece(cells: pa.Array) -> pa.DictionaryArray:
        text = cells if cells.type == pa.large_string() else cells.cast(pa.large_string())
        return (text.fill_null("") if text.null_count else text).dictionary_encode()

    @classmethod
    def join(cls, pieces: Sequence[pa.DictionaryArray], categorical: bool = False) -> Self:
        whole = pieces[0] if len(pieces) == 1 else pa.chunked_array(pieces, _ENCODED_TEXT).combine_chunks()
        written, codes = whole.dictionary, whole.indices.to_numpy()
        trimmed = pc.utf8_trim_whitespace(written)
        if trimmed.equals(written):
            return cls(written, codes, categorical)
        merged = trimmed.dictionary_encode()
        padded = written.filter(pc.not_equal(written, trimmed))
        return cls(merged.dictionary, merged.indices.to_numpy()[codes], categorical, padded)

    @classmethod
    def of_words(cls, words: list[str], categorical: bool = False) -> Self:
        if len(words) > FEW_CELLS:
            return cls.join([cls.piece(_in_arrow(words))], categorical)
        places: dict[str, int] = {}
        codes = np.array([places.setdefault(word.strip(), len(places)) for word in words], np.int32)
        padded = [word for word in dict.fromkeys(words) if word not in places]
        return cls(_in_arrow(list(places)), codes, categorical, _in_arrow(padded))

    @classmethod
    def of(cls, cells: "Cells") -> Self:
        """Numbers are spelled as a file would spell them, and a missing one is empty."""
        if isinstance(cells, cls):
            return cells
        distinct, codes = distinct_of(in_seconds(to_host(cells)))
        spelled = ["" if value != value else str(value).removesuffix(".0") for value in distinct]
        return cls(_in_arrow(spelled), codes.astype(np.int32))

    def remembered(self, key: Hashable, work: Callable[[], Any]) -> Any:
        """What `work` makes of `values`. A fit reads each column several times, and parsing is slow."""
        if key not in self._memo:
            self._memo[key] = work()
        return self._memo[key]

    def counts(self, rows: Selection = None) -> NDArray[np.intp]:
        return np.bincount(self.codes if rows is None else self.codes[rows], minlength=len(self.values))


Cells: TypeAlias = Text | NDArray[Any]  # an array holds numbers, with NaN for a missing one, datetime64 or timedelta64


def is_dates(cells: Cells) -> bool:
    return not isinstance(cells, Text) and cells.dtype.kind == "M"


def is_durations(cells: Cells) -> bool:
    return not isinstance(cells, Text) and cells.dtype.kind == "m"


def in_seconds(cells: NDArray[Any]) -> NDArray[Any]:
    """Durations as numbers, and anything else as it is."""
    return cells / np.timedelta64(1, "s") if is_durations(cells) else cells


def is_categorical(cells: Cells) -> bool:
    return isinstance(cells, Text) and cells.categorical


@dataclass(frozen=True)
class Table:
    """
    data: a list of columns, or a matrix of numbers on either device.
    named: whether the names are the user's. If not, columns are matched by position.
    path: the file that it was read from, if any.
    decimal: the decimal mark of numbers in text, if the user said so; `usual_decimal` is for cells that leave it open.
    rows: the rows of `data` that the table has. Choosing rows copies nothing.
    row_numbers: where each row of `data` is in a larger table, if this is a piece or a sample of one.
    keys: a frame's own names, if they are all whole numbers. They may be mere positions, so they are not its `names`.
    zones: by name, the time zone of each typed column that has one. Its cells are in UTC.
    marks: the cells that stand for a missing category or label. A typed source has nulls, which are empty here.
    argument: what a message calls it, if it has no path.
    legacy: whether it is read as release 0.1 read it, for a model or a run that was started with that.
    has_header_row: whether its file has the names in a row, below which a message counts the others.
    """

    data: Any
    names: tuple[str, ...]
    named: bool
    path: str = ""
    decimal: str | None = None
    usual_decimal: str | None = None
    rows: Selection = None
    row_numbers: Selection = None
    keys: tuple[str, ...] = ()
    zones: Mapping[str, str] = field(default_factory=dict)
    marks: frozenset[str] = frozenset({""})
    legacy: bool = False
    has_header_row: bool = False
    argument: str = "X"

    @property
    def source(self) -> str:
        return self.path or self.argument

    @property
    def is_matrix(self) -> bool:
        return not isinstance(self.data, list)

    def __len__(self) -> int:
        return self.height if self.rows is None else len(self.rows)

    @property
    def height(self) -> int:
        """All the rows of `data`, whichever are chosen."""
        first = self.data if self.is_matrix else self.data[0]
        return len(first.codes if isinstance(first, Text) else first)

    def column(self, position: int) -> Cells:
        """All of a column, whichever rows are chosen."""
        return to_host(self.data[:, position]) if self.is_matrix else self.data[position]

    def chosen(self, values: NDArray[Any]) -> NDArray[Any]:
        """The chosen rows of an array that is as long as a column."""
        return values if self.rows is None else values[self.rows]

    def take(self, rows: Selection) -> Self:
        return self if rows is None else replace(self, rows=rows if self.rows is None else self.rows[rows])

    def as_legacy(self, legacy: bool) -> Self:
        return self if legacy == self.legacy else replace(self, legacy=legacy)

    def select(self, positions: Sequence[int]) -> Self:
        names = tuple(self.names[position] for position in positions)
        keys = tuple(self.keys[position] for position in positions) if self.keys else ()
        return replace(self, data=list(map(self.column, positions)), names=names, keys=keys)

    def without(self, position: int) -> Self:
        return self.select([other for other in range(len(self.names)) if other != position])

    def place(self, row: int, position: int) -> str:
        """A cell, for a message. `row` is a row of `data`."""
        row = row if self.row_numbers is None else int(self.row_numbers[row])
        if self.path:
            return (
                f"row {row + 1:,}{' below the header' if self.has_header_row else ''}, column {self.names[position]!r}"
            )
        return f"row {row}, column {repr(self.names[position]) if self.named else position} (counting from 0)"

    def place_of_chosen(self, number: int) -> str:
        """One of the chosen rows, for a message."""
        row = number if self.rows is None else int(self.rows[number])
        row = row if self.row_numbers is None else int(self.row_numbers[row])
        if self.path:
            return f"row {row + 1:,}{' below the header' if self.has_header_row else ''} of {self.path}"
        return f"row {row} (counting from 0)"

    def positions(self, wanted: Sequence[str]) -> list[int]:
        """Where each wanted column is: under its name or, failing that, under the only name that folds to the same."""
        exact = {name: position for position, name in enumerate(self.names)}
        if any(name not in exact for name in wanted):
            keys = list(map(name_key, self.names))
            counts, taken = Counter(keys), set(wanted)
            loose = {keys[at]: at for name, at in exact.items() if counts[keys[at]] == 1 and name not in taken}
            exact |= {name: loose[name_key(name)] for name in wanted if name not in exact and name_key(name) in loose}
        if missing := [name for name in wanted if name not in exact]:
            owner = self.source if self.named else f"{self.source}, with no header,"
            plural = "s" if len(missing) > 1 else ""
            raise InputError(f"{owner} lacks the column{plural} {listed(missing)}. It has {listed(self.names)}.")
        return [exact[name] for name in wanted]

    def position(self, name: str) -> int:
        """Of the column with this name, or else of the `first` or the `last`."""
        if name in ("first", "last") and name not in self.names:
            return 0 if name == "first" else len(self.names) - 1
        return self.positions([name])[0]

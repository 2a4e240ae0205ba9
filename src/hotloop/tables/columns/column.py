"""What a type of column must say about itself. A new type is a subclass in a file of its own, named in `registry`."""

import re
import shlex
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.messages import listed
from hotloop.tables.columns.embedder import TextEmbedder
from hotloop.tables.table import Cells, Table, Text

if TYPE_CHECKING:
    from hotloop.export.onnx_graph import OnnxGraph
    from hotloop.tables.columns.values import Values

Graph: TypeAlias = "OnnxGraph"  # which the exporter brings

ID_NAME = re.compile(r"(?i:^(.*[\W_])?(id|uuid|guid)$|^id[\W_]|^(index|row|unnamed: 0|column1)$)|[a-z](Id|ID)$")


@dataclass(frozen=True)
class Hints:
    """What the user has said: kinds by name or position, marks for missing values, and the order within dates.

    one_hot: whether large categories get a column for each value too, as small ones do.
    embedder: for columns of text.
    """

    kinds: Mapping[Any, str] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    order: str | None = None
    one_hot: bool = True
    embedder: TextEmbedder | None = None


class Lookup(NamedTuple):
    """A table of trained embeddings, and how many ids each row of data has for it."""

    rows: int
    width: int
    ids: int


@dataclass(frozen=True)
class Series:
    """One column of a table, to be learned from or read.

    missing: the user's own marks for a missing value.
    quiet: whether its faults have been pointed out already.
    embedder: the model's, if it has one.
    """

    table: Table
    position: int
    missing: tuple[str, ...] = ()
    quiet: bool = False
    embedder: TextEmbedder | None = None

    @property
    def name(self) -> str:
        return self.table.names[self.position]

    @property
    def cells(self) -> Cells:
        """All of them, whichever rows of the table are chosen."""
        return self.table.column(self.position)

    @property
    def zone(self) -> str | None:
        return self.table.zones.get(self.name)

    def first_of(self, text: Text, wanted: NDArray[np.bool_]) -> str:
        """The first cell of the chosen rows that is among the `wanted` distinct ones, with its place. "" if none is."""
        found = wanted[self.table.chosen(text.codes)] if wanted.any() else wanted
        if not found.any():
            return ""
        row = int(self.table.chosen(np.arange(len(text.codes)))[found.argmax()])
        return f"{listed([text.values[text.codes[row]].as_py()])} at {self.place(row)}"

    def place(self, row: int) -> str:
        return self.table.place(row, self.position)

    def giving_type(self, kind: str) -> str:
        """Advice on how to set its type, as the end of a sentence."""
        if self.table.path:
            return f"pass --{kind} {shlex.quote(self.name)}"
        return f"set column_types={{{self.name if self.table.named else self.position!r}: {kind!r}}}"

    def warn(self, message: str) -> None:
        if not self.quiet:
            warnings.warn(f"{self.table.source}: {message}", stacklevel=1)

    def error(self, message: str) -> InputError:
        return InputError(f"{self.table.source}: {message}")


@dataclass(frozen=True)
class Reading:
    """What a column gives the network, as its `number_count`, `code_sizes`, `vector_width` and `lookups` announce.

    numbers: not standardized yet.
    codes, vectors, ids: columns of the matrix, with an entry for each chosen row of the table.
    features: matrices with a row for each of those, of which the network gets only a `LinearScore`.
    news: what the column holds that training did not, in words.
    """

    numbers: "list[Values]" = field(default_factory=list)
    codes: list[NDArray[np.int32]] = field(default_factory=list)
    vectors: list[NDArray[np.float32]] = field(default_factory=list)
    ids: list[NDArray[np.int32]] = field(default_factory=list)
    features: list[Any] = field(default_factory=list)
    news: str = ""


@dataclass(frozen=True)
class Column:
    """All that training decided about one column. The fields are stored, so a new one needs a default for old files.

    note: what was done with it, in words.
    flagged: whether some of its numbers were missing in training, so that the network is told where they are.
    low, high: the range of its first number in training.
    """

    name: str
    note: str = ""
    flagged: bool = False
    low: float | None = None
    high: float | None = None

    kind: ClassVar[str]  # its name in `column_types`, in `columns_` and in a model file
    onnx_type: ClassVar[type] = np.float64

    @classmethod
    def recognize(cls, series: Series, whole: Series, hints: Hints) -> "Column | None":
        """Learns the column if its cells are of this type. One that is of no use comes back as an ignored one.

        `series` has the training rows, and `whole` has the validation rows too.
        """
        return None

    @classmethod
    def learn(cls, series: Series, whole: Series, hints: Hints) -> "Column":
        """Learns a column that the user has said is of this type."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        """Less what is cached."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def number_count(self) -> int:
        """How many numbers it gives the network."""
        return 0

    @property
    def code_sizes(self) -> tuple[int, ...]:
        """For each code that it gives the network, how many categories that stands for."""
        return ()

    @property
    def vector_width(self) -> int:
        """How many numbers it gives the first dense layer as they are."""
        return 0

    @property
    def lookups(self) -> tuple[Lookup, ...]:
        """The tables in which the network looks up its ids."""
        return ()

    def read(self, series: Series) -> Reading:
        raise NotImplementedError

    def misses(self, series: Series) -> str:
        """If it varies in more rows to train on in a way that the network does not get: why, as in "as constant"."""
        return ""

    def with_spellings(self, series: Series) -> "Column":
        """With what an exported model must know of more rows to train on."""
        return self

    def in_words(self, number: float) -> str:
        """Its first number, for a message."""
        return f"{number:g}"

    def to_onnx(self, graph: Graph, cells: str, missing: tuple[str, ...], legacy: bool) -> tuple[list[str], list[str]]:
        """The numbers and the codes or ids of `read`, as ONNX values. `cells` is one column of `onnx_type`."""
        raise NotImplementedError

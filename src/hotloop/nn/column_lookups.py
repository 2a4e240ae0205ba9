"""The first layer of a network for a table that has large categories or texts."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from hotloop import ops
from hotloop.errors import InputError, require_integer, require_number
from hotloop.nn.column_embedding import softly_bounded
from hotloop.nn.scope import Layer, Scope, normal, require_layer
from hotloop.ops import Tensor
from hotloop.ops.pointwise import to_integer
from hotloop.ops.tensor import real

_INITIAL_DEVIATION = 0.05  # small, so that a row which is seldom trained adds little noise


@dataclass(frozen=True)
class ColumnLookups(Layer):
    """Looks up the ids in the last columns of a matrix of numbers, and gives the first columns to `layer`.

    The result has each table's embedding, then the `passed` columns, then what `layer` makes of any before those.

    tables: for each, `(count, width, columns)`. The parameter `table0`, `table1` and so on is (count, width). It takes
        so many columns of whole numbers, and gives the sum of their rows. An id of `count` or more gets row 0.
    passed: so many columns before the ids are only drawn softly within ±3, as in `ColumnEmbedding`.
    dropout: in training, the share of the rows in which a table's embedding is left out.
    gain: multiplies the embeddings. With 0 they are not used.
    muted: the places of columns before the ids that count as zeros.
    """

    layer: Layer
    tables: tuple[tuple[int, int, int], ...] = ()
    passed: int = 0
    dropout: float = 0.0
    gain: float = 1.0
    muted: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require_layer("The layer of ColumnLookups", self.layer)
        if not isinstance(self.tables, tuple | list) or any(np.shape(sizes) != (3,) for sizes in self.tables):
            raise InputError(f"tables must hold (count, width, columns) for each table, got {self.tables!r}.")
        for size in (size for sizes in self.tables for size in sizes):
            require_integer("Each size in tables", size)
        require_integer("passed", self.passed, least=0)
        require_number("dropout", self.dropout, below=1)
        require_number("gain", self.gain)
        for place in self.muted:
            require_integer("Each of muted", place, least=0)
        object.__setattr__(self, "tables", tuple(map(tuple, self.tables)))
        object.__setattr__(self, "muted", tuple(self.muted))

    def forward(self, scope: Scope, x: Tensor) -> Tensor:
        start = x.width - sum(columns for *_, columns in self.tables)
        first = start - self.passed
        if first < 0 or start <= max(self.muted, default=-1):
            raise InputError(f"ColumnLookups needs more columns than the {x.width} of its input.")
        others = [softly_bounded(self._heard(x, first, start))] if self.passed else []
        others += [scope.apply("layer", self.layer, self._heard(x, 0, first))] if first else []

        embeddings = []
        for number, (count, width, columns) in enumerate(self.tables):
            table = scope.parameter(f"table{number}", (count, width), normal(_INITIAL_DEVIATION))
            total = reduce(add, (_rows(table, x[:, place]) for place in range(start, start + columns)))
            embeddings.append(total * (scope.dropout(real(x[:, start] >= 0), self.dropout) * self.gain))
            start += columns
        return ops.concat(embeddings + others)

    def _heard(self, x: Tensor, start: int, stop: int) -> Tensor:
        """A copy even if none is muted, since a product would have all of `x` stored in bf16, with its ids."""
        return x[:, start:stop] * ops.constant(np.isin(range(start, stop), self.muted, invert=True).astype(np.float32))


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    return ops.take(table, to_integer(ops.where(ids < table.rows.size, ids, 0)))

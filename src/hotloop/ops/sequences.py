"""A batch of sequences: their tokens packed into rows, one sequence after another."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from hotloop.errors import InputError
from hotloop.ir import DType, Rows
from hotloop.ops.memory import take
from hotloop.ops.pointwise import minimum, quotient
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.tensor import Tensor, constant, row_index


@dataclass(frozen=True, eq=False)
class Sequences:
    """What a sequence model receives for each input of sequences.

    ids: a row for each token. It is also `values`, which is the better name where they are real numbers.
    positions: each token's place in its sequence, from 0.
    count, longest: the most sequences in a batch, and the most tokens in one.
    offsets: the first row of each sequence, and then the number of live rows. None if all have `longest` tokens.
    """

    ids: Tensor
    positions: Tensor
    count: int
    longest: int
    offsets: Tensor | None = None

    @property
    def values(self) -> Tensor:
        """A row for each token: its ids, or its real numbers."""
        return self.ids

    @property
    def width(self) -> NoReturn:
        """A layer for rows asks for this first."""
        advice = "Give X as a matrix, start with an Embedding, or pass the layer the sequences' values"
        raise InputError(f"A layer for rows got sequences. {advice}.")

    def one_each(self) -> "Sequences":
        """A sequence of one token for each of these."""
        zeros = row_index(sequence_rows(self.count)) * 0
        return Sequences(zeros, zeros, self.count, 1)

    def for_each_token(self, x: Tensor) -> Tensor:
        """From a tensor with a row for each sequence, the one in which each token has the row of its sequence."""
        if not isinstance(x, Tensor) or x.rows != sequence_rows(self.count):
            raise InputError(f"for_each_token takes a tensor with a row for each sequence, got {x!r}.")
        row = row_index(self.ids.rows)
        if self.offsets is None:
            return take(x, quotient(row, self.longest))
        return take(x, minimum(search(self.offsets, row), self.count - 1))  # a dead row lies past all sequences

    def offsets_input(self) -> Tensor:
        """The offsets as the input of an op. A constant stands for none."""
        return constant(0, DType.INT) if self.offsets is None else self.offsets


def require_sequences(user: str, sequences: object) -> None:
    if not isinstance(sequences, Sequences):
        advice = "They come from an input of sequences in a dict X, or from a tuple of token ids, as in (ids,)"
        raise InputError(f"{user} needs sequences, got {sequences!r}. {advice}.")


def require_tokens(user: str, x: object, sequences: Sequences) -> None:
    require_sequences(user, sequences)
    if not isinstance(x, Tensor) or x.rows != sequences.ids.rows:
        raise InputError(f"{user} needs each matrix with the sequences that its rows came from, got {x!r}.")


def sequence_rows(count: int) -> Rows:
    """The rows of a matrix that has one for each sequence."""
    return Rows(count, "sequences")


def search(offsets: Tensor, row: Tensor) -> Tensor:
    """For each row number, the last position in the rising column `offsets` that holds no more than it."""
    return Tensor("search", (offsets, row), row.rows, 1, DType.INT)


OPS["search"] = Op(Kind.LOOKUP, lambda offsets, row: np.searchsorted(offsets[:, 0], row, "right") - 1)

"""Inputs that are learned from the target, such as its mean for a category.

A network would learn to read a training row's own target from them. So such a row gets them *out of fold*: the rows are
dealt into folds, and its values come from the other folds. Any other row gets the values of all training rows.
Rows that are tied, such as those of one person, are in one fold.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.data.splits import Ties
from hotloop.tables.columns.column import Graph, Reading

FOLDS = 5  # with more, a value and its category together would give away more of the row's own target
_SEED = 1_301  # fixed, so that all ranks and a resumed run prepare the same rows

Readings: TypeAlias = Mapping[int, Reading]  # by the index of the column


@dataclass(frozen=True)
class Answers:
    """The targets of some rows, and for each a weight and a turn. Rows that are tied share a turn.

    encoded: standardized columns of numbers, or each row's class number.
    outputs: how many columns those stand for.
    in_time: whether the turns are in the order of time, and not a random one.
    """

    encoded: NDArray[Any]
    outputs: int
    weights: NDArray[np.float64]
    turns: NDArray[np.intp]
    in_time: bool = False

    @classmethod
    def of(cls, encoded: NDArray[Any], outputs: int, weights: NDArray[Any] | None, ties: Ties | None = None) -> Self:
        each = np.ones(len(encoded)) if weights is None else weights.ravel().astype(np.float64)
        ties = ties or Ties()
        return cls(encoded, outputs, each, ties.turns(len(encoded), _SEED), ties.in_time)

    @cached_property
    def folds(self) -> NDArray[np.intp]:
        return self.turns % FOLDS

    @property
    def are_tied(self) -> bool:
        return bool(self.turns.max() < len(self.turns) - 1)

    def take(self, rows: NDArray[np.intp]) -> Self:
        return replace(self, encoded=self.encoded[rows], weights=self.weights[rows], turns=self.turns[rows])

    def centred(self, most: int) -> NDArray[np.float64]:
        """A column for each output, less its mean. Over `most` outputs are mixed into so many, with random factors."""
        mixing = None
        if self.outputs > most:
            mixing = np.random.default_rng(_SEED).standard_normal((self.outputs, most))
        if self.encoded.ndim == 1 and self.outputs > 1:
            values = (np.eye(self.outputs) if mixing is None else mixing)[self.encoded]
        else:
            values = self.encoded.reshape(-1, self.outputs).astype(np.float64)
            values = values if mixing is None else values @ mixing
        return values - self.weights @ values / (self.weights.sum() or 1.0)


@dataclass(frozen=True, eq=False)
class Statistic:
    """Some inputs of the network, which follow from these `columns` and the target. Its fields are stored."""

    columns: tuple[int, ...]

    kind: ClassVar[str]  # its name in a model file

    @property
    def width(self) -> int:
        raise NotImplementedError

    @property
    def roles(self) -> list[str]:
        """For each of its inputs, what a member of an ensemble may go without: "means", "pairs", or "" for neither."""
        return [""] * self.width

    def apply(self, readings: Readings) -> NDArray[Any]:
        """Its standardized values for rows that it was not learned from."""
        raise NotImplementedError

    def out_of_fold(self, readings: Readings, answers: Answers) -> NDArray[Any]:
        """Values on the same scale, from these rows alone."""
        raise NotImplementedError

    def to_onnx(self, graph: Graph, ids: Mapping[int, str]) -> str:
        """`apply` as an ONNX value, from each column's ids."""
        raise NotImplementedError


Learned: TypeAlias = tuple[Statistic, NDArray[Any]]  # with its values out of fold for the rows that it was learned from


def deviations(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of each column around 0, or 1 for one that is all zeros."""
    spread = np.sqrt(np.mean(values**2, axis=0))
    return np.where(spread > 1e-9, spread, 1.0)

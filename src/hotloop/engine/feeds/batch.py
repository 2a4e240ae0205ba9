"""A batch as a graph over the tables on the device. A feed says only where its rows lie."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

from hotloop.engine.feeds.targets import Target
from hotloop.engine.objective import Term
from hotloop.engine.signature import Field, Output, Returned
from hotloop.errors import InputError
from hotloop.ir import Rows
from hotloop.ops import Tensor
from hotloop.ops.memory import table, take
from hotloop.ops.reductions import column_sum
from hotloop.ops.tensor import real


@dataclass(frozen=True)
class Places:
    """For each of a batch's rows of one kind, where its data lies. Dead rows repeat a live one.

    index: its row in a table with that kind of rows.
    example: its row in a table with one for each example.
    place, live: it is live if its place is below that number.
    """

    index: Tensor
    example: Tensor
    place: Tensor
    live: Tensor


@dataclass(frozen=True)
class Scored:
    """A term of the loss with a batch's targets, and a column of weights that are 0 in dead rows."""

    term: Term
    output: Output
    targets: Tensor
    weights: Tensor

    def total(self, returned: Returned) -> Tensor:
        outputs = self.output.within(returned)
        losses = self.term.loss.of_rows(outputs, self.targets)
        if not isinstance(losses, Tensor) or (losses.rows, losses.width) != (outputs.rows, 1):
            raise InputError(f"A loss must give one column, with a number for each row, got {losses!r}.")
        return column_sum(losses * (self.weights * self.term.weight))


@dataclass(frozen=True)
class Batch:
    """The current batch, as a graph over the resident data and the step counter."""

    inputs: Sequence[Any]  # the arguments of the model
    live: Mapping[Rows, Tensor]  # of each kind of rows, how many are live on this rank
    scored: Sequence[Scored]
    count: Tensor  # the rows over which the loss is averaged, on all ranks together

    def total_loss(self, returned: Returned) -> Tensor:
        """Summed over this rank's rows."""
        return reduce(add, (each.total(returned) for each in self.scored))


def gather(field: Field, index: Tensor) -> Tensor:
    """These rows of an input."""
    return take(table(field.table, field.width, field.dtype), index)


def gather_targets(
    targets: Sequence[Target], tables: Collection[str], places: Mapping[int | None, Places]
) -> list[Scored]:
    """`places` has those of each side, and under None those of the examples."""
    scored = []
    for target in targets:
        rows = places[target.output.side]
        y = take(table(target.table("targets"), target.width, target.dtype), rows.index) if target.width else real(0.0)
        weights = real(rows.place < rows.live)
        for holding, index in (("weights", rows.example), ("token weights", rows.index)):
            if target.table(holding) in tables:
                weights = weights * take(table(target.table(holding), 1), index)
        scored.append(Scored(target.term, target.output, y, weights))
    return scored


def targets_key(targets: Sequence[Target], tables: Collection[str]) -> Hashable:
    """Equal where `gather_targets` makes equal graphs for one trainer."""
    return tuple((x.term.name, x.term.weight) for x in targets), tuple(tables)

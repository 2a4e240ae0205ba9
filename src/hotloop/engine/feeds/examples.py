"""Training data that is resident on the device, and the graph that gathers a batch from it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from hotloop.backends.protocol import Array, Memory
from hotloop.data import arrays
from hotloop.distributed import ProcessGroup
from hotloop.engine.feeds.fingerprint import table_checksum
from hotloop.engine.network import Network
from hotloop.errors import InputError
from hotloop.ir import DType, Rows
from hotloop.nn import BinaryCrossEntropy, Loss
from hotloop.nn.scope import step_counter
from hotloop.ops import Tensor, maximum, minimum
from hotloop.ops.memory import buffer, table, take
from hotloop.ops.tensor import real, row_index
from hotloop.sizes import capacity_for, ceil_div


class Given(NamedTuple):
    """The caller's data. X is a matrix, or a list with each input's flattened sequences."""

    X: Any
    y: Any
    sample_weight: Any


@dataclass(frozen=True)
class Batch:
    """The current batch, as a graph over the resident data and the step counter."""

    inputs: Sequence[Any]  # the arguments of the model
    live: Mapping[Rows, Tensor]  # of each kind of rows, how many are live on this rank
    targets: Tensor
    weights: Tensor  # one column: 0 in dead rows
    count: Tensor  # the live rows, on all ranks together


class Examples(Protocol):
    count: int  # examples in an epoch
    targets: int  # rows of targets in an epoch, over which its loss is averaged
    steps: int  # in a shuffled epoch, give or take a few
    capacity: int  # of a batch
    unit: str  # in which the capacity is counted
    tables: dict[str, Array]
    signature: Hashable  # equal for examples whose batch graphs are equal. An epoch's start may change it.
    layout: str  # equal for equal data that one key puts in the same batches, on any number of ranks

    def batch(self) -> Batch:
        """This rank's share of the current batch."""

    def fingerprint(self) -> list[int]:
        """Equal for equal data, wherever it is kept."""

    def start_epoch(self, key: int | None) -> int:
        """Puts the examples in the order of `key`, or in their own, and returns the number of steps they take."""

    def ready(self, position: int) -> int:
        """Puts this batch of the epoch in the tables, and returns the position up to which the next are there too."""


def batch_number() -> Tensor:
    """The position of the current step in its epoch."""
    return step_counter() - buffer("first_step", dtype=DType.INT)


class TableExamples:
    """Rows of features with their targets. The last batch of an epoch repeats a row with no weight to fill up."""

    def __init__(self, network: Network, loss: Loss, batch_size: int, given: Given, group: ProcessGroup) -> None:
        X, y, sample_weight = given
        if len(X) == 0:
            raise InputError("X has no rows to train on.")
        arrays.require_finite(X, "X")
        data = {"features": X, "targets": as_targets(y, loss, network.output_width)}
        arrays.require_same_rows(X, data["targets"], "y")
        if sample_weight is not None:
            data["weights"] = arrays.as_weights(sample_weight, X)
        self._network, self._group = network, group
        self.count = self.targets = len(X)
        self.capacity = min(batch_size, capacity_for(self.count))
        self.steps = ceil_div(self.count, self.capacity)
        self.unit = "rows"
        self.tables = {name: network.backend.adopt(array) for name, array in data.items()}
        self.tables["order"] = network.backend.empty((self.count, 1), np.int32)
        self.signature: Hashable = (self.capacity, sample_weight is None)
        self.layout = "resident"
        self._in_own_order = False

    def batch(self) -> Batch:
        row = places_in_batch(self.capacity, self._group)
        start = batch_number() * self.capacity
        live = minimum(buffer("examples", dtype=DType.INT) - start, self.capacity)
        index = take(table("order", 1, DType.INT), start + minimum(row, live - 1))
        return table_batch(self.tables, index, row, live, self._group)

    def fingerprint(self) -> list[int]:
        return [table_checksum(self._network.backend, array) for name, array in self.tables.items() if name != "order"]

    def ready(self, position: int) -> int:
        return self.steps

    def start_epoch(self, key: int | None) -> int:
        backend = self._network.backend
        self._network.set("examples", self.count)
        if key is not None:
            backend.shuffle(self.tables["order"], key)
        elif not self._in_own_order:
            backend.write(self.tables["order"], np.arange(self.count, dtype=np.int32)[:, None])
        self._in_own_order = key is None
        return self.steps


def places_in_batch(capacity: int, group: ProcessGroup) -> Tensor:
    """The place in the whole batch of each of this rank's rows. Those of the last rank may pass its end."""
    share = ceil_div(capacity, group.size)
    row = row_index(Rows(share, "rows"))
    return row + group.rank * share if group.rank else row


def table_batch(tables: Memory, index: Tensor, place: Tensor, live: Tensor, group: ProcessGroup) -> Batch:
    rows = {
        name: take(table(name, array.shape[1], DType.INT if array.dtype == np.int32 else DType.REAL), index)
        for name, array in tables.items()
        if name != "order"
    }
    share = place.rows.size
    own = {place.rows: minimum(maximum(live - group.rank * share, 0), share)}
    return Batch([rows["features"]], own, rows["targets"], real(place < live) * rows.get("weights", 1.0), live)


def as_targets(y: Any, loss: Loss, outputs: int, name: str = "y") -> Any:
    if loss.takes_classes:
        if outputs == 1:
            raise InputError(
                'Cross-entropy needs an output for each class. For one output, use "binary_cross_entropy".'
            )
        return arrays.as_indices(y, name, outputs, "class number")
    targets = arrays.as_matrix(y, name, column_allowed=True)
    if targets.shape[1] != outputs:
        raise InputError(f"The model has {outputs} outputs, so y needs as many columns, got {targets.shape[1]}.")
    if isinstance(loss, BinaryCrossEntropy):
        arrays.require_within(targets, name, "numbers from 0 to 1", 0, 1)
    arrays.require_finite(targets, name)
    return targets

"""Training data that is resident on the device, and the graph that draws a batch from it."""

from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np

from hotloop.backends.protocol import Array
from hotloop.data import arrays
from hotloop.errors import InputError
from hotloop.ir import DType, Rows
from hotloop.nn import BinaryCrossEntropy, Loss
from hotloop.nn.scope import step_counter
from hotloop.ops import Tensor, minimum
from hotloop.ops.memory import buffer, table, take
from hotloop.ops.tensor import real, row_index
from hotloop.training.capacities import rounded_up
from hotloop.training.network import Network
from hotloop.training.step import Batch


class Examples(Protocol):
    count: int  # examples in an epoch
    targets: int  # rows of targets in an epoch, over which its loss is averaged
    steps: int  # in a shuffled epoch, give or take a few
    capacity: int  # of a batch
    unit: str  # in which the capacity is counted
    tables: dict[str, Array]
    signature: Hashable  # equal for examples whose batch graphs are equal

    def batch(self) -> Batch: ...

    def start_epoch(self, key: int | None) -> int:
        """Puts the examples in the order of `key`, or in their own, and returns the number of steps they take."""


def batch_number() -> Tensor:
    """The position of the current step in its epoch."""
    return step_counter() - buffer("first_step", dtype=DType.INT)


class TableExamples:
    """Rows of features with their targets. The last batch of an epoch repeats a row with no weight to fill up."""

    def __init__(self, network: Network, loss: Loss, batch_size: int, X: Any, y: Any, sample_weight: Any) -> None:
        if len(X) == 0:
            raise InputError("X has no rows to train on.")
        arrays.require_finite(X, "X")
        data = {"features": X, "targets": as_targets(y, loss, network.output_width)}
        arrays.require_same_rows(X, data["targets"], "y")
        if sample_weight is not None:
            data["weights"] = arrays.as_weights(sample_weight, X)
        self._network = network
        self.count = self.targets = len(X)
        self.capacity = min(batch_size, rounded_up(self.count))
        self.steps, self.unit = -(-self.count // self.capacity), "rows"
        self.tables = {name: network.backend.adopt(array) for name, array in data.items()}
        self.tables["order"] = network.backend.empty((self.count, 1), np.int32)
        self.signature: Hashable = (self.capacity, sample_weight is None)
        self._in_own_order = False

    def batch(self) -> Batch:
        row = row_index(Rows(self.capacity, "rows"))
        start = batch_number() * self.capacity
        live = minimum(buffer("examples", dtype=DType.INT) - start, self.capacity)
        index = take(table("order", 1, DType.INT), start + minimum(row, live - 1))
        drawn = {
            name: take(table(name, array.shape[1], DType.INT if array.dtype == np.int32 else DType.REAL), index)
            for name, array in self.tables.items()
            if name != "order"
        }
        return Batch([drawn["features"]], drawn["targets"], real(row < live) * drawn.get("weights", 1.0), live)

    def start_epoch(self, key: int | None) -> int:
        backend = self._network.backend
        self._network.set("examples", self.count)
        if key is not None:
            backend.shuffle(self.tables["order"], key)
        elif not self._in_own_order:
            backend.write(self.tables["order"], np.arange(self.count, dtype=np.int32)[:, None])
        self._in_own_order = key is None
        return self.steps


def as_targets(y: Any, loss: Loss, outputs: int) -> Any:
    if loss.takes_classes:
        if outputs == 1:
            raise InputError(
                'Cross-entropy needs an output for each class. For one output, use "binary_cross_entropy".'
            )
        return arrays.as_indices(y, "y", outputs, "class number")
    targets = arrays.as_matrix(y, "y", column_allowed=True)
    if targets.shape[1] != outputs:
        raise InputError(f"The model has {outputs} outputs, so y needs as many columns, got {targets.shape[1]}.")
    if isinstance(loss, BinaryCrossEntropy):
        arrays.require_within(targets, "y", "numbers from 0 to 1", 0, 1)
    arrays.require_finite(targets, "y")
    return targets

"""Training data that is resident on the device, and the graph that gathers a batch from it."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from hotloop.backends.protocol import Array, Memory
from hotloop.distributed import ProcessGroup
from hotloop.engine.feeds.batch import Batch, Places, gather, gather_targets, targets_key
from hotloop.engine.feeds.fingerprint import table_checksum
from hotloop.engine.feeds.inputs import as_table
from hotloop.engine.feeds.targets import Target, target_tables
from hotloop.engine.network import Network
from hotloop.errors import InputError
from hotloop.ir import DType, Rows
from hotloop.nn.scope import step_counter
from hotloop.ops import Tensor, maximum, minimum
from hotloop.ops.memory import buffer, table, take
from hotloop.ops.tensor import row_index
from hotloop.sizes import capacity_for, ceil_div


class Examples(Protocol):
    count: int  # examples in an epoch
    targets: int  # rows of targets in an epoch, over which its loss is averaged
    steps: int  # in a shuffled epoch, give or take a few
    capacity: int  # of a batch
    unit: str  # in which the capacity is counted
    tables: dict[str, Array]
    graph_key: Hashable  # equal for examples whose batch graphs are equal. An epoch's start may change it.
    layout: str  # equal for equal data that one key puts in the same batches, on any number of ranks

    def batch(self) -> Batch:
        """This rank's share of the current batch."""

    def fingerprint(self) -> list[int]:
        """Equal for equal data, wherever it is kept."""

    def start_epoch(self, key: Any) -> int:
        """Puts the examples in the order of `key`, or with None in their own, and returns the steps that they take."""

    def ready(self, position: int) -> int:
        """Puts this batch of the epoch in the tables, and returns the position up to which the next are there too."""


def batch_number() -> Tensor:
    """The position of the current step in its epoch."""
    return step_counter() - buffer("first_step", dtype=DType.INT)


def checked_tables(network: Network, inputs: Sequence[Any], targets: Sequence[Target]) -> dict[str, Any]:
    """Inputs that are rows, with their targets and weights, by their names on the device."""
    if len(inputs[0]) == 0:
        raise InputError("X has no rows to train on.")
    data = {x.table: as_table(network, number, inputs[number]) for number, x in enumerate(network.signature.fields)}
    return data | target_tables(network, inputs, targets)


class TableExamples:
    """Examples with a row in each input. The last batch of an epoch repeats a row with no weight to fill up."""

    def __init__(
        self, network: Network, inputs: Sequence[Any], targets: Sequence[Target], batch_size: int, group: ProcessGroup
    ) -> None:
        self.count = self.targets = len(inputs[0])
        data = checked_tables(network, inputs, targets)
        self._network, self._targets, self._group = network, targets, group
        self.capacity = min(batch_size, capacity_for(self.count))
        self.steps = ceil_div(self.count, self.capacity)
        self.unit = "rows"
        self.tables = {name: network.backend.adopt(array) for name, array in data.items()}
        self.tables["order"] = network.backend.empty((self.count, 1), np.int32)
        self.graph_key: Hashable = (self.capacity, targets_key(targets, data))
        self.layout = "resident"
        self._in_own_order = False

    def batch(self) -> Batch:
        row = places_in_batch(self.capacity, self._group)
        start = batch_number() * self.capacity
        live = minimum(buffer("examples", dtype=DType.INT) - start, self.capacity)
        index = take(table("order", 1, DType.INT), start + minimum(row, live - 1))
        return table_batch(self._network, self._targets, self.tables, Places(index, index, row, live), self._group)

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


def table_batch(
    network: Network, targets: Sequence[Target], tables: Memory, places: Places, group: ProcessGroup
) -> Batch:
    """`places` counts the rows of all ranks."""
    inputs = [gather(field, places.index) for field in network.signature.fields]
    rows = places.index.rows
    own = {rows: minimum(maximum(places.live - group.rank * rows.size, 0), rows.size)}
    return Batch(inputs, own, gather_targets(targets, tables, {None: places}), places.live)

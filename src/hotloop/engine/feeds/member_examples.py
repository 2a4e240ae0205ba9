"""Resident rows for the members of a pack, each of which meets its own rows in its own order."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.backends.protocol import Array
from hotloop.data.arrays import as_array, as_indices, on_host
from hotloop.distributed import ProcessGroup
from hotloop.engine.feeds.batch import Batch, Places, targets_key
from hotloop.engine.feeds.examples import batch_number, checked_tables, places_in_batch, table_batch
from hotloop.engine.feeds.fingerprint import table_checksum
from hotloop.engine.feeds.targets import Target, warn_that_nothing_counts
from hotloop.engine.network import Network
from hotloop.errors import InputError
from hotloop.ir import DType
from hotloop.ops import Tensor, maximum, minimum, where
from hotloop.ops.memory import buffer, table, take
from hotloop.sizes import capacity_for, ceil_div

RowSets = Sequence[NDArray[np.int32]]  # member k has the set k modulo their number


@dataclass(frozen=True)
class Splits:
    training: RowSets
    validation: RowSets | None

    @classmethod
    def of(cls, given: Any, rows: int, members: int) -> "Splits":
        form = "splits must be pairs of (training rows, validation rows), as a scikit-learn splitter's split(X) gives"
        pairs = list(given) if isinstance(given, Iterable) else []
        if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise InputError(f"{form}.")
        if len(pairs) > members:
            raise InputError(f"There are {len(pairs):,} splits, and only {members:,} members to train on them.")
        training = [_row_numbers(pair[0], f"The training rows of split {at}", rows) for at, pair in enumerate(pairs)]
        if all(pair[1] is None for pair in pairs):
            return cls(training, None)
        return cls(
            training, [_row_numbers(x[1], f"The validation rows of split {at}", rows) for at, x in enumerate(pairs)]
        )


def _row_numbers(given: Any, name: str, rows: int) -> NDArray[np.int32]:
    numbers = as_array([] if given is None else given, name)
    if not numbers.size:
        raise InputError(f"{name} are missing.")
    if numbers.dtype == np.bool_:
        raise InputError(f"{name} must be row numbers, got a mask. Use np.flatnonzero.")
    return on_host(as_indices(numbers, name, rows, "row number"))


@dataclass(frozen=True)
class ResidentRows:
    """All the rows, which the training and the validation of a fit share."""

    network: Network
    targets: Sequence[Target]
    tables: dict[str, Array]
    count: int

    @classmethod
    def of(cls, network: Network, inputs: Sequence[Any], targets: Sequence[Target]) -> "ResidentRows":
        data = checked_tables(network, inputs, targets)
        return cls(network, targets, {name: network.backend.adopt(x) for name, x in data.items()}, len(inputs[0]))


class MemberExamples:
    """All members take the same steps in an epoch. One that has too few rows for them takes smaller batches.

    sets: by default each member has all rows.
    purpose: keeps its buffers apart from those of other examples of the same fit.
    """

    def __init__(
        self, data: ResidentRows, sets: RowSets | None, batch_size: int, group: ProcessGroup, purpose: str
    ) -> None:
        self._data, self._group, self._purpose = data, group, purpose
        backend = data.network.backend
        (members,) = backend.member_axis
        sizes = np.array([len(rows) for rows in sets] if sets else [data.count])
        own = np.arange(members) % len(sizes)
        self.counts = counts = sizes[own]
        self.count = self.targets = int(counts.max())
        self.capacity = min(batch_size, capacity_for(self.count))
        self.steps = ceil_div(self.count, self.capacity)
        self.unit, self.layout = "rows", "resident"
        self.tables = data.tables | {"order": backend.empty((members, self.count, 1), np.int32)}
        fills_all_steps = counts > (self.steps - 1) * self.capacity
        numbers = {
            "count": counts,
            "batch": np.where(fills_all_steps, self.capacity, counts // self.steps),
            "larger batches": np.where(fills_all_steps, 0, counts % self.steps),  # by one row. They come first.
        }
        if sets:
            self.tables["rows"] = backend.adopt(np.concatenate(sets))
            numbers["first"] = (np.cumsum(sizes) - sizes)[own]
            numbers |= {name: factors[own] for name, factors in self._weight_factors(sets).items()}
        self._numbers = {name: values.tolist() for name, values in numbers.items()}
        self.graph_key: Hashable = (purpose, self.capacity, targets_key(data.targets, self.tables))
        self._in_own_order = False

    def batch(self) -> Batch:
        row, number = places_in_batch(self.capacity, self._group), batch_number()
        count, batch, larger = map(self._number, ("count", "batch", "larger batches"))
        start = number * batch + minimum(number, larger)
        live = minimum(count - start, where(number < larger, batch + 1, batch))
        index = take(table("order", 1, DType.INT), minimum(start + minimum(row, maximum(live - 1, 0)), count - 1))
        if "rows" in self.tables:
            index = take(table("rows", 1, DType.INT), self._number("first") + index)
        data = self._data
        whole = table_batch(data.network, data.targets, self.tables, Places(index, index, row, live), self._group)
        scored = [
            replace(x, weights=x.weights * self._number(name, DType.REAL)) if name in self._numbers else x
            for x, name in zip(whole.scored, (target.table("weights") for target in data.targets), strict=True)
        ]
        return replace(whole, scored=scored)

    def fingerprint(self) -> list[int]:
        backend = self._data.network.backend
        tables = [table_checksum(backend, array) for name, array in self.tables.items() if name != "order"]
        return tables + self._numbers["count"]

    def ready(self, position: int) -> int:
        return self.steps

    def start_epoch(self, key: Any) -> int:
        """`key` has one for each member."""
        network, order = self._data.network, self.tables["order"]
        for name, numbers in self._numbers.items():
            network.set(f"{self._purpose} {name}", numbers)
        if key is not None:
            network.backend.shuffle_each(order, self._numbers["count"], key)
        elif not self._in_own_order:
            network.backend.write(order, np.broadcast_to(np.arange(self.count, dtype=np.int32)[:, None], order.shape))
        self._in_own_order = key is None
        return self.steps

    def _number(self, name: str, dtype: DType = DType.INT) -> Tensor:
        return buffer(f"{self._purpose} {name}", dtype=dtype)

    def _weight_factors(self, sets: RowSets) -> dict[str, NDArray[np.float64]]:
        """Weights have a mean of 1 over all rows. These give them that over each set.

        A set with no weight would have a loss of 0, and win any search. It is met as if it were all the data.
        """
        data, means = self._data, {}
        for target in (x for x in data.targets if x.table("weights") in self.tables):
            name = target.table("weights")
            weights = data.network.backend.read(self.tables[name])[:, 0]
            means[name] = np.array([weights[rows].mean(dtype=np.float64) for rows in sets])
            if not target.ignores and not means[name].all():
                rows = f"the {self._purpose} rows of split {means[name].argmin()}"
                raise InputError(f"{target.weights_name} must have at least one weight above zero in {rows}.")
        if len(means) == len(data.targets) and not np.sum(list(means.values()), axis=0).all():
            warn_that_nothing_counts()
        return {name: 1 / np.where(mean > 0, mean, 1) for name, mean in means.items()}

"""Training examples with sequences among their inputs."""

import zlib
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.sequences import Flat, offsets_of, pack
from hotloop.distributed import ProcessGroup
from hotloop.engine.feeds.batch import Batch, Places, gather_targets, targets_key
from hotloop.engine.feeds.corpus import (
    BatchShape,
    arguments_of,
    column,
    even_shape,
    example_places,
    gather_batch,
    live_counts,
    packed_shape,
    resident_tables,
)
from hotloop.engine.feeds.examples import batch_number
from hotloop.engine.feeds.fingerprint import table_checksum
from hotloop.engine.feeds.inputs import sides_of
from hotloop.engine.feeds.targets import Target, counted_side, target_tables
from hotloop.engine.network import Network
from hotloop.errors import InputError
from hotloop.ir import DType
from hotloop.ops import Tensor, minimum
from hotloop.ops.memory import buffer
from hotloop.sizes import capacity_for, ceil_div, round_up

_TILE_ROWS = 16


class SequenceExamples:
    """Inputs and targets, each with a row for each token of a side or for each example.

    The device shuffles. Where lengths differ, the host then finds the bounds of that epoch's batches, and of each
    rank's share of them. The shape of a share grows if an epoch needs that.
    """

    def __init__(
        self,
        network: Network,
        inputs: Sequence[Any],
        targets: Sequence[Target],
        batch_size: int,
        batch_tokens: int | None,
        group: ProcessGroup,
    ) -> None:
        sides = sides_of(network, inputs)
        self._network, self._sides, self._targets, self._group = network, sides, targets, group
        self.count = len(sides[0].lengths)
        if self.count == 0:
            raise InputError("X has no sequences to train on.")
        shape = self._global_shape = _shape(sides, batch_size, batch_tokens)  # of all ranks' shares together
        self._shape = shape  # of this rank's share
        if group.size > 1:
            even_share = even_shape(sides, ceil_div(shape.count, group.size)) if shape.even else None
            self._shape = even_share or packed_shape(sides, 1, [0] * len(sides))  # which `start_epoch` grows
        self.tables = resident_tables(network, inputs, shape.even)
        data = target_tables(network, inputs, targets)
        self.tables |= {name: network.backend.adopt(array) for name, array in data.items()}
        self._given = [*(field.table for field in network.signature.fields), *data]  # the tables of the caller's data
        self._counted = counted_side(targets)
        self.targets = self.count if self._counted is None else len(sides[self._counted].values)
        if not shape.even:
            self.tables["batches"] = network.backend.empty((self.count * group.size + 1, 1), np.int32)
            for number in range(len(sides)):
                self.tables[f"shuffled offsets {number}"] = network.backend.empty((self.count + 1, 1), np.int32)
        self.tables["order"] = network.backend.empty((self.count, 1), np.int32)
        self.capacity = batch_tokens or shape.count
        self.unit = "tokens" if batch_tokens else "sequences"
        self.graph_key: Hashable = (self._shape, shape, targets_key(targets, self._given))
        self.layout = f"{shape.count} {shape.rows} {shape.even}"
        self.steps = self.start_epoch(0)

    def batch(self) -> Batch:
        (first, stop), global_bounds = self._bounds()
        packed = gather_batch(self._network, self._shape, first, stop, shuffled=True)
        places: dict[int | None, Places] = {side: each.places for side, each in enumerate(packed)}
        places[None] = example_places(self._shape.count, first, stop, shuffled=True)
        inputs = arguments_of(self._network, packed, places[None])
        scored = gather_targets(self._targets, self._given, places)
        count = places[self._counted].live
        if self._group.size > 1:  # the loss is the mean over all ranks' targets
            global_first, global_stop = map(self._targets_before, global_bounds)
            count = global_stop - global_first
        return Batch(inputs, live_counts(packed, stop - first), scored, count)

    def _targets_before(self, place: Tensor) -> Tensor:
        """How many counted rows the examples before this place in the order have."""
        side = self._counted
        if side is None:
            return place
        return place * self._shape.longest[side] if self._shape.even else column(f"shuffled offsets {side}", place)

    def _bounds(self) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Where in the order this rank's share of the batch starts and stops, and where the whole batch does."""
        rank, size = self._group.rank, self._group.size
        if not self._shape.even:
            base = batch_number() * size
            own = tuple(column("batches", base + number) for number in (rank, rank + 1))
            return own, tuple(column("batches", base + number) for number in (0, size))
        first = batch_number() * self._global_shape.count
        stop = minimum(first + self._global_shape.count, buffer("examples", dtype=DType.INT))
        if size == 1:
            return (first, stop), (first, stop)
        own = tuple(minimum(first + number * self._shape.count, stop) for number in (rank, rank + 1))
        return own, (first, stop)

    def fingerprint(self) -> list[int]:
        lengths = [zlib.crc32(flat.lengths.astype(np.int64).data) for flat in self._sides]
        return [*lengths, *(table_checksum(self._network.backend, self.tables[name]) for name in self._given)]

    def ready(self, position: int) -> int:
        return self.count

    def start_epoch(self, key: int | None) -> int:
        backend, shape = self._network.backend, self._global_shape
        if key is None:
            backend.write(self.tables["order"], np.arange(self.count, dtype=np.int32)[:, None])
        else:
            backend.shuffle(self.tables["order"], key)
        if shape.even:
            self._network.set("examples", self.count)
            return ceil_div(self.count, shape.count)
        order = backend.read(self.tables["order"])[:, 0]
        offsets = [offsets_of(flat.lengths[order]) for flat in self._sides]
        bounds = pack(offsets, shape.rows, shape.count)
        steps = len(bounds) - 1
        if self._group.size > 1:
            bounds = _shares(bounds, offsets, self._group.size)
            count = int(np.diff(bounds).max())  # the most sequences in a share, and the most tokens of each side
            rows = [int(np.diff(side[bounds]).max()) for side in offsets]
            rows = [_in_tiles(_grown(*sizes)) for sizes in zip(self._shape.rows, rows, strict=True)]
            self._shape = replace(self._shape, count=_grown(self._shape.count, count), rows=tuple(rows))
            self.graph_key = (self._shape, shape, targets_key(self._targets, self._given))
        for number, side in enumerate(offsets):
            backend.write(self.tables[f"shuffled offsets {number}"], side[:, None])
        backend.write(self.tables["batches"][: len(bounds)], bounds[:, None])
        return steps


def _shares(bounds: NDArray[np.int32], offsets: Sequence[NDArray[np.int32]], ranks: int) -> NDArray[np.int32]:
    """Cuts each batch into a share for each rank, of about as many tokens. Only the first is never empty."""
    work = np.arange(len(offsets[0])) + np.sum(offsets, axis=0, dtype=np.int64)  # sequences and tokens before each
    batch_work: Any = np.diff(work[bounds])[:, None]  # (batches, 1)
    cuts = work[bounds[:-1], None] + ceil_div(batch_work * np.arange(ranks), ranks)  # (batches, ranks)
    return np.append(work.searchsorted(cuts.ravel()), bounds[-1]).astype(np.int32)


def _grown(size: int, needed: int) -> int:
    return size if needed <= size else capacity_for(needed + needed // 16, bits=4)


def _shape(sides: Sequence[Flat], batch_size: int, batch_tokens: int | None) -> BatchShape:
    examples = len(sides[0].lengths)
    totals = [len(flat.values) for flat in sides]
    if batch_tokens is None:
        count = min(batch_size, capacity_for(examples))
        worst = (int(np.sort(flat.lengths)[-count:].sum()) for flat in sides)
        return even_shape(sides, count) or packed_shape(sides, count, [_in_tiles(capacity_for(x)) for x in worst])
    # The side with the most tokens gets the budget, and the others their share of it, so that all fill together.
    share = min(1.0, batch_tokens / max(1, *totals))
    count = max(1, int(share * examples))
    rows = [_in_tiles(capacity_for(round(share * total), bits=4)) for total in totals]
    return even_shape(sides, count) or packed_shape(sides, capacity_for(count + count // 4 + 8, bits=2), rows)


def _in_tiles(rows: int) -> int:
    return round_up(rows, _TILE_ROWS)

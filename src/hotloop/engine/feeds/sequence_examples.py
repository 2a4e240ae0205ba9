"""Training examples that are sequences."""

import zlib
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data import arrays
from hotloop.data.sequences import Flat, flatten, offsets_of, pack
from hotloop.distributed import ProcessGroup
from hotloop.engine.feeds.corpus import (
    BatchShape,
    column,
    even_shape,
    gather_batch,
    live_counts,
    packed_shape,
    resident_tables,
)
from hotloop.engine.feeds.examples import Batch, Given, as_targets, batch_number
from hotloop.engine.feeds.fingerprint import table_checksum
from hotloop.engine.network import Network
from hotloop.errors import InputError
from hotloop.ir import DType
from hotloop.nn import Loss
from hotloop.ops import Tensor, maximum, minimum
from hotloop.ops.memory import buffer, table, take
from hotloop.ops.sequences import sequence_rows
from hotloop.ops.tensor import real, row_index
from hotloop.sizes import capacity_for, ceil_div, round_up

_TILE_ROWS = 16


class SequenceExamples:
    """Each input's sequences, with a target for each token of one of them or for each example.

    The device shuffles. Where lengths differ, the host then finds the bounds of that epoch's batches, and of each
    rank's share of them. The shape of a share grows if an epoch needs that.
    """

    def __init__(
        self, network: Network, loss: Loss, batch_size: int, batch_tokens: int | None, given: Given, group: ProcessGroup
    ) -> None:
        inputs, y, weights = given
        self._network, self._inputs, self._group = network, inputs, group
        self.count = len(inputs[0].lengths)
        if self.count == 0:
            raise InputError("X has no sequences to train on.")
        shape = self._global_shape = _shape(inputs, batch_size, batch_tokens)  # of all ranks' shares together
        self._shape = shape  # of this rank's share
        if group.size > 1:
            even_share = even_shape(inputs, ceil_div(shape.count, group.size)) if shape.even else None
            self._shape = even_share or packed_shape(inputs, 1, [0] * len(inputs))  # which `start_epoch` grows
        self.tables = resident_tables(network, inputs, shape.even)
        data = self._targets(loss, y, weights)
        self.targets = len(data["targets"])
        self.tables |= {name: network.backend.adopt(array) for name, array in data.items()}
        if not shape.even:
            self.tables["batches"] = network.backend.empty((self.count * group.size + 1, 1), np.int32)
            for number in range(len(inputs)):
                self.tables[f"shuffled offsets {number}"] = network.backend.empty((self.count + 1, 1), np.int32)
        self.tables["order"] = network.backend.empty((self.count, 1), np.int32)
        self.capacity = batch_tokens or shape.count
        self.unit = "tokens" if batch_tokens else "sequences"
        self.signature: Hashable = (self._shape, shape, weights is None)
        self.layout = f"{shape.count} {shape.rows} {shape.even}"
        self.steps = self.start_epoch(0)

    def _targets(self, loss: Loss, y: Any, weights: Any) -> dict[str, Any]:
        side = self._network.output_side
        lengths = np.ones(self.count, np.int64)  # the targets of each example
        if side is not None:
            flat = flatten(y, "y")
            lengths = self._inputs[side].lengths
            arrays.require_same_rows(lengths, flat.lengths, "y")
            for row in np.flatnonzero(flat.lengths != lengths)[:1]:
                counts = f"{lengths[row]} tokens in X[{side}] and {flat.lengths[row]} in y"
                raise InputError(f"y needs a target for each token, and sequence {row} (counting from 0) has {counts}.")
            if not lengths.any():
                raise InputError("y has no targets to train on.")
            y = flat.values
        data = {"targets": as_targets(y, loss, self._network.output_width)}
        if side is None:
            arrays.require_same_rows(lengths, data["targets"], "y")
        if weights is not None:
            each = arrays.as_weights(weights, lengths)
            each = each.get() if arrays.is_on_gpu(each) else each
            mean = float(np.average(each[:, 0], weights=lengths))
            if mean == 0:
                raise InputError("sample_weight must be above zero for a sequence that has targets.")
            data["weights"] = each / np.float32(mean)
        return data

    def batch(self) -> Batch:
        shape, side = self._shape, self._network.output_side
        (first, stop), global_bounds = self._bounds()
        packed = gather_batch(self._network, shape, first, stop, shuffled=True)
        if side is None:
            live = stop - first
            example = index = column("order", minimum(first + row_index(sequence_rows(shape.count)), stop - 1))
        else:
            live, index, example = packed[side].live, packed[side].token, packed[side].example
        stored = self.tables["targets"]
        targets = take(table("targets", stored.shape[1], DType.INT if stored.dtype == np.int32 else DType.REAL), index)
        weights = real(row_index(index.rows) < live)
        if "weights" in self.tables:
            weights = weights * take(table("weights", 1), example)
        if self._group.size > 1:  # the loss is the mean over all ranks' targets
            global_first, global_stop = map(self._targets_before, global_bounds)
            live = global_stop - global_first
        return Batch(
            [each.sequences for each in packed], live_counts(packed, stop - first), targets, weights, maximum(live, 1)
        )

    def _targets_before(self, place: Tensor) -> Tensor:
        """How many targets the examples before this place in the order have."""
        side = self._network.output_side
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
        given = [array for name, array in self.tables.items() if name.split()[0] in ("ids", "targets", "weights")]
        lengths = [zlib.crc32(flat.lengths.astype(np.int64).data) for flat in self._inputs]
        return [*lengths, *(table_checksum(self._network.backend, array) for array in given)]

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
        offsets = [offsets_of(flat.lengths[order]) for flat in self._inputs]
        bounds = pack(offsets, shape.rows, shape.count)
        steps = len(bounds) - 1
        if self._group.size > 1:
            bounds = _shares(bounds, offsets, self._group.size)
            count = int(np.diff(bounds).max())  # the most sequences in a share, and the most tokens of each input
            rows = [int(np.diff(side[bounds]).max()) for side in offsets]
            rows = [_in_tiles(_grown(*sizes)) for sizes in zip(self._shape.rows, rows, strict=True)]
            self._shape = replace(self._shape, count=_grown(self._shape.count, count), rows=tuple(rows))
            self.signature = (self._shape, shape, "weights" not in self.tables)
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


def _shape(inputs: Sequence[Flat], batch_size: int, batch_tokens: int | None) -> BatchShape:
    examples = len(inputs[0].lengths)
    totals = [len(flat.values) for flat in inputs]
    if batch_tokens is None:
        count = min(batch_size, capacity_for(examples))
        worst = (int(np.sort(flat.lengths)[-count:].sum()) for flat in inputs)
        return even_shape(inputs, count) or packed_shape(inputs, count, [_in_tiles(capacity_for(x)) for x in worst])
    # The input with the most tokens gets the budget, and the others their share of it, so that all fill together.
    share = min(1.0, batch_tokens / max(1, *totals))
    count = max(1, int(share * examples))
    rows = [_in_tiles(capacity_for(round(share * total), bits=4)) for total in totals]
    return even_shape(inputs, count) or packed_shape(inputs, capacity_for(count + count // 4 + 8, bits=2), rows)


def _in_tiles(rows: int) -> int:
    return round_up(rows, _TILE_ROWS)

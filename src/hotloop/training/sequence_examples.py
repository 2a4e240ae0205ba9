"""Training examples that are sequences."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from hotloop.data import arrays
from hotloop.data.sequences import Flat, flatten, offsets_of, pack
from hotloop.errors import InputError
from hotloop.ir import DType
from hotloop.nn import Loss
from hotloop.ops import maximum, minimum
from hotloop.ops.memory import buffer, table, take
from hotloop.ops.sequences import sequence_rows
from hotloop.ops.tensor import real, row_index
from hotloop.training.capacities import rounded_up
from hotloop.training.corpus import BatchShape, column, draw, even_shape, packed_shape, resident_tables
from hotloop.training.examples import as_targets, batch_number
from hotloop.training.network import Network
from hotloop.training.step import Batch


class SequenceExamples:
    """Each input's sequences, with a target for each token of one of them or for each example.

    The device shuffles. Where lengths differ, the host then finds the bounds of that epoch's batches.
    """

    def __init__(
        self, network: Network, loss: Loss, batch_size: int, batch_tokens: int | None, inputs: list[Flat], y: Any, weights: Any
    ) -> None:
        self._network, self._inputs, self.count = network, inputs, len(inputs[0].lengths)
        if self.count == 0:
            raise InputError("X has no sequences to train on.")
        self._shape = shape = _shape(inputs, batch_size, batch_tokens)
        self.tables = resident_tables(network, inputs, shape.even)
        data = self._targets(loss, y, weights)
        self.targets = len(data["targets"])
        self.tables |= {name: network.backend.adopt(array) for name, array in data.items()}
        plans = [] if shape.even else ["batches", *(f"shuffled offsets {number}" for number in range(len(inputs)))]
        self.tables |= {name: network.backend.empty((self.count + 1, 1), np.int32) for name in plans}
        self.tables["order"] = network.backend.empty((self.count, 1), np.int32)
        self.capacity, self.unit = (shape.count, "sequences") if batch_tokens is None else (batch_tokens, "tokens")
        self.signature: Hashable = (shape, weights is None)
        self.steps = self.start_epoch(0)

    def _targets(self, loss: Loss, y: Any, weights: Any) -> dict[str, Any]:
        side, lengths = self._network.output_side, np.ones(self.count, np.int64)
        if side is not None:
            flat, lengths = flatten(y, "y"), self._inputs[side].lengths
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
        if shape.even:
            first = batch_number() * shape.count
            stop = minimum(first + shape.count, buffer("examples", dtype=DType.INT))
        else:
            first, stop = column("batches", batch_number()), column("batches", batch_number() + 1)
        drawn = draw(self._network, shape, first, stop, shuffled=True)
        if side is None:
            live = stop - first
            example = index = column("order", minimum(first + row_index(sequence_rows(shape.count)), stop - 1))
        else:
            live, index, example = drawn[side].live, drawn[side].token, drawn[side].example
        stored = self.tables["targets"]
        targets = take(table("targets", stored.shape[1], DType.INT if stored.dtype == np.int32 else DType.REAL), index)
        weights = real(row_index(index.rows) < live)
        if "weights" in self.tables:
            weights = weights * take(table("weights", 1), example)
        return Batch([each.sequences for each in drawn], targets, weights, maximum(live, 1))

    def start_epoch(self, key: int | None) -> int:
        backend, shape = self._network.backend, self._shape
        if key is None:
            backend.write(self.tables["order"], np.arange(self.count, dtype=np.int32)[:, None])
        else:
            backend.shuffle(self.tables["order"], key)
        if shape.even:
            self._network.set("examples", self.count)
            return -(-self.count // shape.count)
        order = backend.read(self.tables["order"])[:, 0]
        offsets = [offsets_of(flat.lengths[order]) for flat in self._inputs]
        bounds = pack(offsets, shape.rows, shape.count)
        for number, side in enumerate(offsets):
            backend.write(self.tables[f"shuffled offsets {number}"], side[:, None])
        backend.write(self.tables["batches"][: len(bounds)], bounds[:, None])
        return len(bounds) - 1


def _shape(inputs: Sequence[Flat], batch_size: int, batch_tokens: int | None) -> BatchShape:
    examples, totals = len(inputs[0].lengths), [len(flat.values) for flat in inputs]
    if batch_tokens is None:
        count = min(batch_size, rounded_up(examples))
        worst = (int(np.sort(flat.lengths)[-count:].sum()) for flat in inputs)
        return even_shape(inputs, count) or packed_shape(inputs, count, [_in_tiles(rounded_up(x)) for x in worst])
    # The input with the most tokens gets the budget, and the others their share of it, so that all fill together.
    share = min(1.0, batch_tokens / max(1, *totals))
    count = max(1, int(share * examples))
    rows = [_in_tiles(rounded_up(round(share * total), bits=4)) for total in totals]
    return even_shape(inputs, count) or packed_shape(inputs, rounded_up(count + count // 4 + 8, bits=2), rows)


def _in_tiles(rows: int) -> int:
    return -(-rows // 16) * 16

"""Sequences that are resident on the device, and the graph that packs a run of them into a batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hotloop.backends.protocol import Array
from hotloop.data import arrays
from hotloop.data.sequences import Flat
from hotloop.engine.network import Network, token_rows
from hotloop.ir import DType, Rows
from hotloop.ops import Tensor, maximum, minimum
from hotloop.ops.memory import table, take
from hotloop.ops.pointwise import quotient
from hotloop.ops.sequences import Sequences, search, sequence_rows
from hotloop.ops.tensor import row_index
from hotloop.sizes import capacity_for, next_power_of_two


@dataclass(frozen=True)
class BatchShape:
    """The most sequences in a batch and, for each input, its rows and its longest sequence.

    even: every sequence of an input is that long, so nothing needs offsets or masks.
    """

    count: int
    rows: tuple[int, ...]
    longest: tuple[int, ...]
    even: bool = False


def even_shape(inputs: Sequence[Flat], count: int) -> BatchShape | None:
    """The shape for inputs of one length each, if those are among the few lengths that get a program of their own."""
    longest = tuple(flat.longest for flat in inputs)
    if all(flat.is_array and 0 < flat.longest == capacity_for(flat.longest) for flat in inputs):
        return BatchShape(count, tuple(count * length for length in longest), longest, even=True)
    return None


def packed_shape(inputs: Sequence[Flat], count: int, rows: Sequence[int]) -> BatchShape:
    """A shape with at least so many rows, and room for the longest sequence."""
    longest = tuple(max(16, next_power_of_two(flat.longest)) for flat in inputs)
    return BatchShape(count, tuple(max(size, most) for size, most in zip(rows, longest, strict=True)), longest)


@dataclass(frozen=True)
class PackedInput:
    """One input of a batch. Dead rows repeat a live one. `token` and `example` are each row's places in the corpus."""

    sequences: Sequences
    live: Tensor
    token: Tensor
    example: Tensor


def live_counts(packed: Sequence[PackedInput], sequences: Tensor) -> dict[Rows, Tensor]:
    """For each kind of rows in a batch of so many sequences, how many are live."""
    tokens = {each.sequences.ids.rows: each.live for each in packed}
    return tokens | {sequence_rows(packed[0].sequences.count): sequences}


def resident_tables(network: Network, inputs: Sequence[Flat], even: bool, checked: bool = True) -> dict[str, Array]:
    """The tables that `gather_batch` reads. A check of ids that are on the GPU has to wait for it."""
    tables = {}
    for number, (flat, vocabulary) in enumerate(zip(inputs, network.vocabularies, strict=False)):
        if checked or not arrays.is_on_gpu(flat.values) or flat.values.ndim > 1:
            ids = arrays.as_indices(flat.values, f"X[{number}], flattened,", vocabulary, "token id")
        else:
            ids = flat.values.astype(np.int32, order="C", copy=False)[:, None]
        tables[f"ids {number}"] = network.backend.adopt(ids if len(ids) else np.zeros((1, 1), np.int32))
        if not even:
            tables[f"offsets {number}"] = network.backend.adopt(flat.offsets[:, None])
    return tables


def column(name: str, index: Tensor) -> Tensor:
    return take(table(name, 1, DType.INT), index)


def gather_batch(
    network: Network, shape: BatchShape, first: Tensor, stop: Tensor, shuffled: bool = False
) -> list[PackedInput]:
    """The batch of the examples from `first` up to `stop`.

    With `shuffled` these are places in the table `order`, and `shuffled offsets N` has the offsets in that order.
    """
    packed = []
    for number, (size, longest) in enumerate(zip(shape.rows, shape.longest, strict=True)):
        row = row_index(token_rows(number, size))
        if shape.even:
            offsets = None
            live = (stop - first) * longest
            slot = quotient(row, longest)  # (rows, 1): which of the batch's sequences each row is of
            position = row - slot * longest
        else:
            name = f"shuffled offsets {number}" if shuffled else f"offsets {number}"
            base = column(name, first)
            bound = row_index(Rows(shape.count + 1, "bounds"))
            offsets = column(name, minimum(first + bound, stop)) - base  # (sequences + 1, 1), from the batch's start
            live = column(name, stop) - base
            within = maximum(minimum(row, live - 1), 0)
            slot = search(offsets, within)
            position = within - take(offsets, slot)
        example = minimum(first + slot, stop - 1)
        example = column("order", example) if shuffled else example
        if shape.even:
            token = example * longest + position
        else:  # a batch of empty sequences has no token of its own to repeat
            token = (column(f"offsets {number}", example) + position) * minimum(live, 1)
        ids = minimum(maximum(column(f"ids {number}", token), 0), network.vocabularies[number] - 1)
        packed.append(PackedInput(Sequences(ids, position, shape.count, longest, offsets), live, token, example))
    return packed

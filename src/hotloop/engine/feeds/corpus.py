"""Sequences that are resident on the device, and the graph that packs a run of them into a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hotloop.backends.protocol import Array
from hotloop.data.sequences import Flat
from hotloop.engine.feeds.batch import Places, gather
from hotloop.engine.feeds.inputs import as_table
from hotloop.engine.network import Network
from hotloop.engine.signature import token_rows
from hotloop.ir import DType, Rows
from hotloop.ops import Tensor, maximum, minimum
from hotloop.ops.memory import table, take
from hotloop.ops.pointwise import quotient
from hotloop.ops.sequences import Sequences, search, sequence_rows
from hotloop.ops.tensor import row_index
from hotloop.sizes import capacity_for, next_power_of_two


@dataclass(frozen=True)
class BatchShape:
    """The most sequences in a batch and, for each side, its rows and its longest sequence.

    even: every sequence of a side is that long, so nothing needs offsets or masks.
    """

    count: int
    rows: tuple[int, ...]
    longest: tuple[int, ...]
    even: bool = False


def even_shape(sides: Sequence[Flat], count: int) -> BatchShape | None:
    """The shape for sides of one length each, if those are among the few lengths that get a program of their own."""
    longest = tuple(flat.longest for flat in sides)
    if all(flat.is_array and 0 < flat.longest == capacity_for(flat.longest) for flat in sides):
        return BatchShape(count, tuple(count * length for length in longest), longest, even=True)
    return None


def packed_shape(sides: Sequence[Flat], count: int, rows: Sequence[int]) -> BatchShape:
    """A shape with at least so many rows, and room for the longest sequence."""
    longest = tuple(max(16, next_power_of_two(flat.longest)) for flat in sides)
    return BatchShape(count, tuple(max(size, most) for size, most in zip(rows, longest, strict=True)), longest)


@dataclass(frozen=True)
class PackedSide:
    """One side of a batch: its first input, and where its tokens lie in the corpus."""

    sequences: Sequences
    places: Places


def live_counts(packed: Sequence[PackedSide], sequences: Tensor) -> dict[Rows, Tensor]:
    """For each kind of rows in a batch of so many sequences, how many are live."""
    tokens = {each.sequences.values.rows: each.places.live for each in packed}
    return tokens | {sequence_rows(packed[0].sequences.count): sequences}


def resident_tables(network: Network, inputs: Sequence[Any], even: bool, checked: bool = True) -> dict[str, Array]:
    """The tables of the model's first inputs, or of all. A check of those on the GPU has to wait for it."""
    signature, tables = network.signature, {}
    for number, (field, given) in enumerate(zip(signature.fields, inputs, strict=False)):
        rows = as_table(network, number, given, checked=checked)
        tables[field.table] = network.backend.adopt(rows if len(rows) else np.zeros((1, field.width), rows.dtype))
        if number in signature.sides and not even:
            tables[f"offsets {field.side}"] = network.backend.adopt(given.offsets[:, None])
    return tables


def column(name: str, index: Tensor) -> Tensor:
    return take(table(name, 1, DType.INT), index)


def gather_batch(
    network: Network, shape: BatchShape, first: Tensor, stop: Tensor, shuffled: bool = False
) -> list[PackedSide]:
    """Each side of the batch of the examples from `first` up to `stop`.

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
        values = gather(network.signature.fields[network.signature.sides[number]], token)
        sequences = Sequences(values, position, shape.count, longest, offsets)
        packed.append(PackedSide(sequences, Places(token, example, row, live)))
    return packed


def example_places(count: int, first: Tensor, stop: Tensor, shuffled: bool = False) -> Places:
    """The rows of that batch's examples."""
    row = row_index(sequence_rows(count))
    example = minimum(first + row, stop - 1)
    example = column("order", example) if shuffled else example
    return Places(example, example, row, stop - first)


def arguments_of(network: Network, packed: Sequence[PackedSide], examples: Places) -> list[Any]:
    """The model's argument for each input."""
    arguments: list[Any] = []
    for number, field in enumerate(network.signature.fields):
        if field.side is None:
            arguments.append(gather(field, examples.index))
        elif number in network.signature.sides:
            arguments.append(packed[field.side].sequences)
        else:
            side = packed[field.side]
            arguments.append(replace(side.sequences, ids=gather(field, side.places.index)))
    return arguments

"""Keeping a model's lookups within their tables.

The host refuses data that a table has no row for, wherever the graph shows which table an input goes to. The device
clamps every index too, since some are computed and some data is on the GPU, where a check would have to wait for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hotloop.compiler.simplify import rewrite
from hotloop.engine.signature import values_of
from hotloop.errors import InputError
from hotloop.ir import ONE, DType, ordered
from hotloop.nn import Sequences
from hotloop.ops import Tensor, maximum, minimum
from hotloop.ops.constants import fixed_array
from hotloop.ops.tensor import parts_of

_INT32 = range(-(2**31), 2**31)


@dataclass
class Limits:
    """What the tables allow of one input: the ids of each column that is looked up, and the tokens of a sequence."""

    ids: dict[int, range] = field(default_factory=dict)
    longest: int = _INT32.stop

    def of_column(self, column: int) -> range:
        return self.ids.get(column, _INT32)


def limits_of(arguments: Sequence[Any], outputs: Sequence[Tensor]) -> list[Limits]:
    """For each of the model's arguments, from the outputs that were traced with them."""
    limits = [Limits() for _ in arguments]
    for value in ordered(outputs):
        if value.op != "take":
            continue
        source, index = value.inputs
        if index.dtype is not DType.INT or index.width != 1:
            raise InputError(
                f"A lookup takes one column of integer ids, got {index.width} of type {index.dtype.value}. "
                'Give the ids as integers in a dict X, or declare the input as hl.nn.Input("ids").'
            )
        if source.rows.name:  # rows of the batch, whose number varies
            continue
        origin, column, added = origin_of(index)
        stop = source.rows.size - added
        for argument, own in zip(arguments, limits, strict=True):
            if origin is values_of(argument):
                known = own.of_column(column)
                own.ids[column] = range(max(known.start, -added), min(known.stop, stop))
            elif isinstance(argument, Sequences) and origin is argument.positions:
                own.longest = min(own.longest, stop)
    return limits


def clamped(roots: Sequence[Tensor], arguments: Sequence[Any]) -> list[Tensor]:
    """The graph, with each index clamped that goes into a parameter or that comes from the caller's data."""
    from_data = set(map(values_of, arguments))
    lookups = set()
    for value in ordered(roots):
        if not from_data.isdisjoint(value.inputs):
            from_data.add(value)
        if value.op == "take" and (value.inputs[1] in from_data or not value.inputs[0].rows.name):
            lookups.add(value)

    def rule(lookup: Tensor) -> Tensor:
        source, index = lookup.inputs
        return replace(lookup, inputs=(source, minimum(maximum(index, 0), source.rows.size - 1)))

    return rewrite(roots, rule, only=lookups)


def origin_of(index: Tensor) -> tuple[Tensor, int, int]:
    """The tensor that an index is a column of, that column, and the constant that was added to it."""
    column = added = 0
    while True:
        numbers = [_constant_in(x, column) for x in index.inputs]
        if index.op == "columns":
            column += index.attributes["start"]
            index = index.inputs[0]
        elif index.op == "concat":
            index, first = next((part, first) for part, first in reversed(parts_of(index)) if first <= column)
            column -= first
        elif index.op == "take" and index.inputs[0].rows.name:  # an example's row, for each of its tokens
            index = index.inputs[0]
        elif index.op in ("add", "subtract") and numbers[1] is not None:
            added += numbers[1] if index.op == "add" else -numbers[1]
            index = index.inputs[0]
        elif index.op == "add" and numbers[0] is not None:
            added += numbers[0]
            index = index.inputs[1]
        else:
            return index, column, added
        column = min(column, index.width - 1)  # a single column broadcasts


def _constant_in(value: Tensor, column: int) -> int | None:
    """What a column holds, if the value is an integer constant or one row of them."""
    if value.dtype is not DType.INT or value.rows != ONE:
        return None
    if value.op == "constant":
        return value.attributes["number"]
    array = fixed_array(value)
    return None if array is None else int(array[0, min(column, value.width - 1)])

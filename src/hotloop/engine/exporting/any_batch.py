"""A model's graph for a batch of any size.

A trace is for one capacity, and ops write that into it as constants. So the model is traced for two capacities, and
what differs between the graphs is what follows the batch.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from hotloop.compiler.simplify import rebuild, rewrite
from hotloop.engine.lookups import origin_of
from hotloop.engine.signature import Signature, tensors_of, token_rows, values_of
from hotloop.ir import DType, Rows, ordered
from hotloop.nn import Layer, Scope, Sequences
from hotloop.ops import Tensor, maximum, minimum, where
from hotloop.ops.batch import live_rows
from hotloop.ops.memory import buffer
from hotloop.ops.sequences import sequence_rows
from hotloop.ops.tensor import real


class Trace:
    """A prediction from buffers: each field's `table`, and each side's `positions N` and `offsets N`.

    examples, tokens: the rows of the examples, and of each side. No two have one size, nor any that of the longest.
    """

    def __init__(self, model: Layer, signature: Signature, count: int) -> None:
        self.examples = sequence_rows(count) if signature.sides else Rows(count, "rows")
        self.tokens = [token_rows(side, (3 + side) * count) for side in range(len(signature.sides))]
        sides = []
        for side, rows in enumerate(self.tokens):
            positions = buffer(f"positions {side}", rows, dtype=DType.INT)
            offsets = buffer(f"offsets {side}", Rows(count + 1, "bounds"), dtype=DType.INT)
            sides.append(Sequences(positions, positions, count, 2 * count, offsets))
        arguments: list[Any] = []
        for field in signature.fields:
            rows = self.examples if field.side is None else self.tokens[field.side]
            values = buffer(field.table, rows, field.width, field.dtype)
            arguments.append(values if field.side is None else replace(sides[field.side], ids=values))
        self.given = {*map(values_of, arguments), *(side.positions for side in sides)}
        self.outputs = tensors_of(signature.forward(model, Scope(training=False), arguments))


def for_any_batch(model: Layer, signature: Signature) -> tuple[Trace, dict[str | None, Tensor]]:
    """A trace, and its outputs as real graphs with no capacity in them. Those that depend on one are left out."""
    first, second = Trace(model, signature, 2), Trace(model, signature, 3)
    kinds = zip([first.examples, *first.tokens], [second.examples, *second.tokens], strict=True)
    last_rows = {(own.size - 1, other.size - 1): live_rows(own) - 1 for own, other in kinds}
    outputs = {}
    for name, output in first.outputs.items():
        if (general := _without_capacity(output, second.outputs[name], last_rows)) is not None:
            outputs[name] = real(_with_guarded_lookups(general, first.given))
    return first, outputs


def _without_capacity(output: Tensor, twin: Tensor, last_rows: Mapping[tuple[Any, Any], Tensor]) -> Tensor | None:
    """Ops keep an index within the batch by the number of its last row. Any other difference gives None."""
    values, twins = ordered([output]), ordered([twin])
    if len(values) != len(twins):
        return None
    replacements = {}
    for value, other in zip(values, twins, strict=True):
        if _essence(value) != _essence(other):
            numbers = value.attributes.get("number"), other.attributes.get("number")
            if value.dtype is not DType.INT or numbers not in last_rows:
                return None
            replacements[value] = last_rows[numbers]
    return rebuild([output], lambda original, copy: replacements.get(original, copy))[0]


def _essence(value: Tensor) -> Hashable:
    """What is equal in both traces of a value that does not depend on the capacity."""
    settings = {name: x for name, x in value.attributes.items() if name not in ("size", "rows", "count", "longest")}
    if "pattern" in settings:
        settings["pattern"] = replace(settings["pattern"], count=0, query_length=0, key_length=0)
    return value.op, value.rows.name or value.rows.size, value.width, repr(settings)


def _with_guarded_lookups(output: Tensor, given: set[Tensor]) -> Tensor:
    """As in `predict`, a given id or position that its table lacks is an error, and a computed one is moved into it."""

    def rule(value: Tensor) -> Tensor:
        if value.op != "take" or value.inputs[0].rows.name:
            return value
        table, index = value.inputs
        if origin_of(index)[0] in given:  # ONNX refuses a row past the end, but counts a negative one back from there
            return replace(value, inputs=(table, where(index < 0, table.rows.size, index)))
        return replace(value, inputs=(table, minimum(maximum(index, 0), table.rows.size - 1)))

    return rewrite([output], rule)[0]

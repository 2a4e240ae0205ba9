"""Moving rotations into the kernels that make their inputs, so that they take no pass over memory of their own."""

from dataclasses import replace
from functools import cache

import numpy as np

from hotloop.compiler.simplify import rebuild
from hotloop.ir import consumers, ordered
from hotloop.ops import Tensor
from hotloop.ops.tensor import columns
from hotloop.ops.tokens.rotation import rotate, turns_of


def with_rotations_in_passing(roots: list[Tensor]) -> list[Tensor]:
    if all(x.op != "rotate" for x in ordered(roots)):
        return roots
    return _inside_attention_gradients(_before_slices(roots))


def _before_slices(roots: list[Tensor]) -> list[Tensor]:
    """A matrix whose slices are rotated is rotated as a whole, by no angle in its other columns, and then sliced."""
    families: dict[Tensor, list[Tensor]] = {}  # for a matrix, the rotations of its slices that can be done as one
    for value in ordered(roots):
        if value.op == "rotate" and (view := value.inputs[0]).op == "columns":
            source = view.inputs[0]
            family = families.get(source, [])
            agrees = all(x.inputs[1] is value.inputs[1] and not _overlap(x.inputs[0], view) for x in family)
            if agrees and source.inputs and source.width % 2 == view.attributes["start"] % 2 == 0:
                families[source] = [*family, value]
    members = {x for family in families.values() for x in family}
    copies: dict[Tensor, Tensor] = {}

    @cache
    def whole(source: Tensor) -> Tensor:
        turns = np.zeros(source.width // 2, np.float32)
        for rotation in families[source]:
            first = rotation.inputs[0].attributes["start"] // 2
            turns[first : first + rotation.width // 2] = turns_of(rotation)
        positions = families[source][0].inputs[1]
        return rotate(copies[source], copies[positions], turns)

    def moved(x: Tensor) -> Tensor:
        """A plain slice moves too, so that the matrix need not be stored as it was."""
        view = x.inputs[0] if x in members else x
        family = families.get(view.inputs[0]) if view.op == "columns" else None
        if not family or family[0].inputs[1] not in copies:
            return copies[x]
        if x not in members and any(_overlap(other.inputs[0], view) for other in family):
            return copies[x]
        return sliced(view)

    @cache
    def sliced(view: Tensor) -> Tensor:
        return columns(whole(view.inputs[0]), view.attributes["start"], view.width)

    def rule(original: Tensor, value: Tensor) -> Tensor:
        copies[original] = replace(value, inputs=tuple(map(moved, original.inputs))) if original.inputs else value
        return copies[original]

    return rebuild(roots, rule) if families else roots


def _overlap(a: Tensor, b: Tensor) -> bool:
    return a.attributes["start"] < b.attributes["stop"] and b.attributes["start"] < a.attributes["stop"]


def _inside_attention_gradients(roots: list[Tensor]) -> list[Tensor]:
    """Attention's kernels turn the gradients of queries and keys back as they write them."""
    users = consumers(ordered(roots))
    calls: dict[Tensor, list[Tensor]] = {}  # by the attention that they differentiate
    for value in users:
        if value.op == "attention_gradient":
            calls.setdefault(value.inputs[1], []).append(value)

    def rotation_of(result: Tensor) -> Tensor | None:
        only, *others = users[result]
        is_ready = only.op == "rotate" and only.inputs[1].serial < result.serial and only.inputs[1].inputs
        return only if is_ready and not others and result.attributes["pattern"].head_size % 2 == 0 else None

    rotations: dict[Tensor, list[Tensor]] = {}  # for each result of a call: that of the queries, and that of the keys
    for results in calls.values():
        found = [rotation for x in results if x.attributes["result"] < 2 and (rotation := rotation_of(x)) is not None]
        if len(found) == 2:
            rotations |= dict.fromkeys(results, sorted(found, key=lambda x: x.inputs[0].attributes["result"]))
    copies: dict[Tensor, Tensor] = {}

    def rule(original: Tensor, value: Tensor) -> Tensor:
        if original in rotations:
            extra = (x for rotation in rotations[original] for x in (copies[rotation.inputs[1]], rotation.inputs[2]))
            value = replace(value, inputs=(*value.inputs, *extra))
        elif original.op == "rotate" and original in rotations.get(original.inputs[0], []):
            value = value.inputs[0]
        copies[original] = value
        return value

    return rebuild(roots, rule) if rotations else roots

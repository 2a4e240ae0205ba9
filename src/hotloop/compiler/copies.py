"""The copies that let every slice and every `concat` be a mere address.

A slice is read where it lies, and the parts of a `concat` are written straight into it. That takes no copy unless a
value would have to lie in two places, or a kernel needs a matrix to itself.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

from hotloop.compiler.regions import FusionRules, PinnedGraph, Place, places_by
from hotloop.compiler.simplify import rebuild
from hotloop.ir import Value, ordered
from hotloop.ops import Tensor
from hotloop.ops.memory import name_of
from hotloop.ops.registry import Kind, kind_of
from hotloop.ops.storage import copy

# (graph, user, value, place): whether the kernel that computes `user` can do with `value` in that place. If the two
# are the same, it writes it there, and otherwise it reads it.
Reaches: TypeAlias = Callable[[PinnedGraph, Value, Value, Place], bool]


def with_copies(roots: Sequence[Tensor], rules: FusionRules, reaches: Reaches = lambda *_: True) -> list[Tensor]:
    if all(kind_of(x) is not Kind.VIEW for x in ordered(roots)):
        return list(roots)
    copied = set(_inputs_to_copy(PinnedGraph(roots, rules), reaches))
    shared_copy = cache(copy)

    def rule(original: Tensor, value: Tensor) -> Tensor:
        make = copy if value.op == "concat" else shared_copy
        inputs = tuple(make(x) if (original, at) in copied else x for at, x in enumerate(value.inputs))
        return value if inputs == value.inputs else replace(value, inputs=inputs)

    return rebuild(roots, rule)


def _inputs_to_copy(graph: PinnedGraph, reaches: Reaches) -> Iterator[tuple[Value, int]]:
    """Each as the value that takes it, and its position among that one's inputs."""
    written = {name_of(x) for x in graph.values if kind_of(x) is Kind.STORE}
    housed: set[Value] = set()

    def readers(value: Value) -> list[Value]:
        return [x for x in graph.consumers[value] if x.op != "concat"]  # which copies what lies elsewhere

    def lasts(value: Value) -> bool:
        """Whether it has memory that stays as it is."""
        return bool(value.inputs) or (value.op == "buffer" and name_of(value) not in written)

    def can_move(part: Value, place: Place) -> bool:
        users = [part, *readers(part)]
        is_free = bool(part.inputs) and part not in housed and all(kind_of(x) is not Kind.VIEW for x in users)
        return is_free and all(reaches(graph, x, part, place) for x in users)

    for view in graph.values:
        for position, (value, place) in enumerate(places_by(view)):
            if value is view:
                if not lasts(place.base):
                    yield view, 0
                for reader in readers(view):
                    if not reaches(graph, reader, view, place):
                        yield from ((reader, at) for at, x in enumerate(reader.inputs) if x is view)
            elif can_move(value, place):
                housed.add(value)
            else:
                yield view, position

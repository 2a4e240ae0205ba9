"""Walking a graph. A graph is given by its roots: everything that they depend on belongs to it."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, TypeVar, cast

from hotloop.ir.value import Value

V = TypeVar("V", bound=Value)


def _inputs(value: V) -> tuple[V, ...]:
    return cast("tuple[V, ...]", value.inputs)  # a graph is all of one class


def ordered(roots: Iterable[V], stop: Callable[[V], bool] | None = None) -> list[V]:
    """The roots and all they depend on, inputs first. An input for which `stop` holds is not entered or listed."""
    seen = set(roots)
    pending: list[Any] = list(seen)
    while pending:
        for value in pending.pop().inputs:
            if value not in seen and not (stop and stop(value)):
                seen.add(value)
                pending.append(value)
    return sorted(seen, key=attrgetter("serial"))


def consumers(values: list[V]) -> dict[V, list[V]]:
    """For each value of an ordered graph, the distinct values that take it as an input."""
    found: dict[V, list[V]] = {value: [] for value in values}
    for value in values:
        for source in dict.fromkeys(_inputs(value)):
            found[source].append(value)
    return found

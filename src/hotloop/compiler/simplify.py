"""Rewriting graphs, and the rewrites that every backend wants."""

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import replace

import numpy as np

from hotloop.ir import ONE, DType, Value, ordered
from hotloop.ops import Tensor
from hotloop.ops.oracle import evaluate
from hotloop.ops.registry import OPS, Kind, kind_of, settings_of
from hotloop.ops.tensor import columns, constant
from hotloop.ops.views import joined


def rewrite(
    roots: Sequence[Tensor], rule: Callable[[Tensor], Tensor], only: Container[Value] | None = None
) -> list[Tensor]:
    """Rebuilds a graph in order, passing each value, with its inputs already rewritten, through `rule`.

    only: the values of the given graph that the rule is for. By default it is for all.
    """
    return rebuild(roots, lambda original, copy: rule(copy) if only is None or original in only else copy)


def rebuild(roots: Sequence[Tensor], rule: Callable[[Tensor, Tensor], Tensor]) -> list[Tensor]:
    """As `rewrite`, for a rule that first gets the value as it is in the given graph."""
    rebuilt: dict[Tensor, Tensor] = {}
    for value in ordered(roots):
        copy = replace(value, inputs=tuple(rebuilt[x] for x in value.inputs)) if value.inputs else value
        rebuilt[value] = rule(value, copy)
    return [rebuilt[root] for root in roots]


def expanded(roots: Sequence[Tensor], has_kernel: Callable[[Tensor], bool] = lambda value: False) -> list[Tensor]:
    """Spells out in other ops those that have an expansion, and no kernel."""

    def rule(value: Tensor) -> Tensor:
        expansion = OPS[value.op].expansion
        assert expansion is not None
        return expansion(*value.inputs, **settings_of(value))

    wanted = {x for x in ordered(roots) if OPS[x.op].expansion and not has_kernel(x)}
    return rewrite(roots, rule, only=wanted) if wanted else list(roots)


def simplify(roots: Sequence[Tensor]) -> list[Tensor]:
    """Folds constants, drops operations that change nothing, and computes equal values once."""
    known: dict[Hashable, Tensor] = {}

    def rule(value: Tensor) -> Tensor:
        if kind_of(value) is Kind.STORE:
            return value
        if kind_of(value) is Kind.POINTWISE:
            value = _without_identity(_folded(_without_spread(value)))
        elif value.op == "columns":
            value = columns(value.inputs[0], value.attributes["start"], value.width)
        elif value.op == "concat":
            value = joined(value.inputs)
        key = (value.op, value.inputs, value.rows, value.width, value.dtype, repr(value.attributes))
        return known.setdefault(key, value)

    return rewrite(roots, rule)


def _without_spread(value: Tensor) -> Tensor:
    """A pointwise op broadcasts by itself, so it needs an input spread out only if nothing else gives it its shape."""
    for position in range(len(value.inputs)):
        while value.inputs[position].op == "spread":
            inputs = (*value.inputs[:position], value.inputs[position].inputs[0], *value.inputs[position + 1 :])
            keeps_rows = value.rows == ONE or any(x.rows == value.rows for x in inputs)
            if not keeps_rows or all(x.width != value.width for x in inputs):
                break
            value = replace(value, inputs=inputs)
    return value


def _folded(value: Tensor) -> Tensor:
    if any(x.op != "constant" for x in value.inputs):
        return value
    with np.errstate(all="ignore"):
        return constant(evaluate([value], {})[0].item(), value.dtype)


def _without_identity(value: Tensor) -> Tensor:
    if value.op == "stop_gradient":
        return value.inputs[0]
    neutral = OPS[value.op].neutral
    if neutral is not None and value.dtype is not DType.BOOL:
        for kept, other in (value.inputs, value.inputs[::-1]):
            if other.op == "constant" and other.attributes["number"] == neutral:
                return kept
    return value

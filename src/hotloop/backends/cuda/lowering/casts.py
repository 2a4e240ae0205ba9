"""The one pass that rounds operands to bf16, where their storage does not see to that."""

from dataclasses import replace
from functools import cache

from hotloop.backends.cuda.layout import has_mirror
from hotloop.backends.precision import Precision
from hotloop.compiler.regions import FusionRules, PinnedGraph
from hotloop.compiler.simplify import rewrite
from hotloop.ir import DType, Value
from hotloop.ops import Tensor
from hotloop.ops.registry import OPS, Kind, kind_of
from hotloop.ops.storage import in_bf16


def with_casts(roots: list[Tensor], precision: Precision, rules: FusionRules) -> list[Tensor]:
    graph = PinnedGraph(roots, rules)

    @cache
    def rounded(x: Tensor) -> Tensor:
        """A view is rounded where its numbers are made."""
        if kind_of(x) is Kind.VIEW:
            return replace(x, inputs=tuple(map(rounded, x.inputs)))
        return in_bf16(x)

    def needs_cast(user: Value, x: Value) -> bool:
        if x.dtype is not DType.REAL:
            return False
        if kind_of(user) is not Kind.PRODUCT:
            # Attention rounds its operands itself, so whatever makes them may as well store them so.
            return precision.attention == "bf16" and not precision.halves and bool(graph.place(x).base.inputs)
        # What is computed for a product is stored in bf16 anyway. A gradient, a state or a constant is not.
        return precision.halves and not x.inputs and not has_mirror(x) and x in graph.read_whole(user)

    def places(user: Value) -> list[int]:
        return [at for at in OPS[user.op].multiplied if needs_cast(user, user.inputs[at])]

    def rule(value: Tensor) -> Tensor:
        cast = places(value)
        return replace(value, inputs=tuple(rounded(x) if at in cast else x for at, x in enumerate(value.inputs)))

    users = set(filter(places, graph.values))
    return rewrite(roots, rule, only=users) if users else roots

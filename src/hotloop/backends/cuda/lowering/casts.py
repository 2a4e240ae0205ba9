"""The passes that round operands to bf16, where their storage does not see to that."""

from dataclasses import replace
from functools import cache

from hotloop.backends.cuda.layout import has_mirror
from hotloop.backends.precision import Precision
from hotloop.compiler.regions import FusionRules, PinnedGraph
from hotloop.compiler.simplify import rewrite
from hotloop.ir import DType, Value, ordered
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


def with_rounding_before_scaling(roots: list[Tensor], rules: FusionRules) -> list[Tensor]:
    """A product's operand that is scaled by its own norm, as in Muon, takes a pass for the norm and another to scale.

    The first stores it in bf16, so that the second need not compute it again from several matrices in fp32.
    """
    graph = PinnedGraph(roots, rules)

    def is_scaled_operand(value: Value) -> bool:
        if (
            value.op != "multiply"
            or value.rows.name
            or all(kind_of(x) is not Kind.PRODUCT for x in graph.consumers[value])
        ):
            return False
        matrix, scale = value.inputs
        sources = [x for x in graph.reads(value) if x.shaped_like(value)]
        return scale.is_scalar and matrix not in graph.pinned and len(sources) > 1 and matrix in ordered([scale])

    scaled = set(filter(is_scaled_operand, graph.pinned))
    return rewrite(roots, lambda x: in_bf16(x.inputs[0]) * x.inputs[1], only=scaled) if scaled else roots

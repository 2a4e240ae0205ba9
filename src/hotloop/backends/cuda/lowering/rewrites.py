"""Rewrites that put a graph in the forms that the CUDA kernels cover, and store values as they read them fastest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from hotloop.backends.cuda.target import Target
from hotloop.compiler.regions import FusionRules, PinnedGraph, Role, sums_rows
from hotloop.compiler.simplify import rewrite, simplify
from hotloop.ir import DType, Value, consumers, ordered
from hotloop.ops import Tensor
from hotloop.ops.pointwise import equal
from hotloop.ops.registry import Kind, kind_of
from hotloop.ops.storage import column_major, in_bf16
from hotloop.ops.tensor import column_index, real

WIDEST_ROW_TRANSPOSED_IN_PASSING = 1024  # a tile needs eight rows to write whole sectors
_PRODUCTS_PER_ELEMENT_MOVED = 400  # multiply-adds whose slower form loses the time in which an element is written


def prepare(roots: Sequence[Tensor], target: Target, rules: FusionRules) -> list[Tensor]:
    roots = _without_scatters(simplify(roots), target.deterministic)
    if target.precision != "fp32-strict" and rules.enabled:
        roots = _with_narrow_layers_repeated(roots, rules)
    if target.precision == "fp32":
        roots = _with_bf16_attention(roots)
        if target.card.architecture == 90:
            roots = _with_contiguous_sums(roots, rules)
    return roots


def _without_scatters(roots: list[Tensor], deterministic: bool) -> list[Tensor]:
    """A scatter is done with atomics if it goes straight to a gradient, and otherwise as a product with one-hots."""
    users = consumers(ordered(roots))
    scatters = [x for x in users if x.op == "scatter_add"]
    atomic = iter([not deterministic and [user.op for user in users[x]] == ["add_to"] for x in scatters])

    def rule(value: Tensor) -> Tensor:
        if value.op != "scatter_add" or next(atomic):
            return value
        x, index = value.inputs
        one_hot = real(equal(index, column_index(value.rows.size)))
        return Tensor(
            "matmul", (one_hot, x), value.rows, x.width, DType.REAL, {"transpose_a": True, "transpose_b": False}
        )

    return rewrite(roots, rule) if scatters else roots


def _with_narrow_layers_repeated(roots: list[Tensor], rules: FusionRules) -> list[Tensor]:
    """A gradient that comes from a large product computes a narrow layer again, which is quicker than reading it."""
    graph = PinnedGraph(roots, rules)
    narrow: set[Value] = set()  # narrow products with wide results, and what follows from one element by element
    gradients: set[Value] = set()  # the same for large products

    @cache
    def again(x: Tensor) -> Tensor:
        if x.op == "matmul":
            return replace(x, attributes={**x.attributes, "again": True})
        return replace(x, inputs=tuple(again(y) if y in narrow else y for y in x.inputs))

    def rule(value: Tensor) -> Tensor:
        if value.op == "matmul" and value.rows.name and value.width > 2 * rules.narrow:
            if graph.role(value) is Role.PRODUCT:
                gradients.add(value)
            elif graph.weight_tile(value):
                narrow.add(value)
        elif kind_of(value) is Kind.POINTWISE:
            computed = [x for x in value.inputs if not _is_from_indices(x)]
            if value.op == "multiply" and gradients.intersection(computed) and narrow.intersection(computed):
                value = replace(value, inputs=tuple(again(x) if x in narrow else x for x in value.inputs))
                gradients.add(value)
            for family in (narrow, gradients):
                family.update([value] if computed and family.issuperset(computed) else [])
        return value

    return rewrite(roots, rule)


def _is_from_indices(value: Value) -> bool:
    """Whether it needs no row of another matrix: a bias, say, or a dropout mask."""
    if not value.inputs or not value.rows.name:
        return value.op == "row_index" or not value.rows.name
    return kind_of(value) is Kind.POINTWISE and all(map(_is_from_indices, value.inputs))


def _with_bf16_attention(roots: list[Tensor]) -> list[Tensor]:
    """Attention rounds its operands to bf16, so whatever makes them may as well store them so."""
    rounded = cache(lambda x: in_bf16(x) if x.inputs else x)

    def rule(value: Tensor) -> Tensor:
        operands = {"attention": (0, 1), "attention_gradient": (0, 2, 3)}.get(value.op)
        if operands is None:
            return value
        return replace(value, inputs=tuple(rounded(x) if at in operands else x for at, x in enumerate(value.inputs)))

    return rewrite(roots, rule)


def _with_contiguous_sums(roots: list[Tensor], rules: FusionRules) -> list[Tensor]:
    """Hopper's TF32 products reach their full rate only if the summed axis is contiguous in both operands.

    An operand is copied for that where the product is large enough to repay it. Weights are copied at the start, where
    nothing waits for them.
    """
    graph, copy = PinnedGraph(roots, rules), cache(column_major)

    def across_weights(x: Value) -> bool:
        repays = bool(x.rows.name) and x.width > 1 and x.rows.size > 2 * _PRODUCTS_PER_ELEMENT_MOVED
        return repays and graph.role(x) is Role.PRODUCT and not x.attributes["transpose_b"]

    def moves(x: Value) -> int:
        """A generated kernel writes the copy in passing. After the library, it takes a pass of its own."""
        source = x
        for op in ("relu", "add"):
            source = source.inputs[0] if source.op == op else source
        by_library = bool(source.inputs) and graph.role(source) is Role.PRODUCT
        return x.width * (2 if by_library or x.width > WIDEST_ROW_TRANSPOSED_IN_PASSING else 1)

    def rule(value: Tensor) -> Tensor:
        if across_weights(value):
            return replace(value, inputs=(value.inputs[0], copy(value.inputs[1])))
        if graph.role(value) is Role.PRODUCT and sums_rows(value) and value.inputs[0].rows.name:
            repays = value.rows.size * value.width > _PRODUCTS_PER_ELEMENT_MOVED * sum(map(moves, value.inputs))
            return replace(value, inputs=tuple(map(copy, value.inputs))) if repays else value
        return value

    for product in reversed(list(filter(across_weights, graph.values))):
        copy(product.inputs[1])
    return rewrite(roots, rule)

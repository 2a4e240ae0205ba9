"""Rewrites that put a graph in the forms that the CUDA kernels cover, and store values as they read them fastest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from hotloop.backends.cuda.lowering.casts import with_casts
from hotloop.backends.cuda.lowering.maxima import with_comparable_maxima
from hotloop.backends.cuda.lowering.newton_schulz import has_kernels, with_rounded_starts
from hotloop.backends.cuda.lowering.rotations import with_rotations_in_passing
from hotloop.backends.cuda.lowering.views import reaches
from hotloop.backends.cuda.target import Target
from hotloop.compiler.copies import with_copies
from hotloop.compiler.regions import FusionRules, PinnedGraph, Role, sums_rows
from hotloop.compiler.simplify import expanded, rewrite, simplify
from hotloop.ir import Value, consumers, ordered
from hotloop.ops import Tensor
from hotloop.ops.pointwise import equal
from hotloop.ops.products import summed_over_rows
from hotloop.ops.registry import Kind, kind_of
from hotloop.ops.storage import column_major
from hotloop.ops.tensor import column_index, real

WIDEST_ROW_TRANSPOSED_IN_PASSING = 1024  # a tile needs eight rows to write whole sectors
_PRODUCTS_PER_ELEMENT_MOVED = 400  # multiply-adds whose slower form loses the time in which an element is written


def prepare(roots: Sequence[Tensor], target: Target, rules: FusionRules) -> list[Tensor]:
    roots = with_rounded_starts(expanded(roots, partial(has_kernels, target)))
    roots = _without_scatters(simplify(roots), target.deterministic)
    roots = with_rotations_in_passing(roots)
    if target.precision.uses_tensor_cores and rules.enabled:
        roots = _with_narrow_layers_recomputed(roots, rules)
    if target.precision.halves:
        roots = with_comparable_maxima(roots)
    roots = with_casts(roots, target.precision, rules)
    if target.precision.rounds_to_tf32 and target.card.architecture == 90:
        roots = _with_contiguous_sums(roots, rules)
    return with_copies(roots, rules, reaches)


def _without_scatters(roots: list[Tensor], deterministic: bool) -> list[Tensor]:
    """A scatter is done with atomics if it goes straight to a gradient, and otherwise as a product with one-hots."""
    users = consumers(ordered(roots))
    scatters = [x for x in users if x.op == "scatter_add"]
    atomic = {x for x in scatters if [user.op for user in users[x]] == ["add_to"] and not deterministic}

    def as_product(value: Tensor) -> Tensor:
        x, index = value.inputs
        one_hot = real(equal(index, column_index(value.rows.size)))
        return replace(summed_over_rows(one_hot, x), rows=value.rows)

    return rewrite(roots, as_product, only=set(scatters) - atomic) if scatters else roots


def _with_narrow_layers_recomputed(roots: list[Tensor], rules: FusionRules) -> list[Tensor]:
    """A gradient that comes from a large product computes a narrow layer again, which is quicker than reading it.

    The two meet where the chain rule multiplies that gradient by the slope of the narrow layer's activation.
    """
    graph = PinnedGraph(roots, rules)
    from_narrow: set[Value] = set()  # narrow products with wide results, and what follows from one element by element
    from_large: set[Value] = set()  # the same for large products

    @cache
    def recomputed(x: Tensor) -> Tensor:
        """A copy of the chain from a narrow product up to `x`. The mark on its product tells fusion where to put it."""
        if x not in from_narrow:
            return x
        if x.op == "matmul":
            return replace(x, attributes={**x.attributes, "recomputed": True})
        return replace(x, inputs=tuple(map(recomputed, x.inputs)))

    def rule(value: Tensor) -> Tensor:
        if value.op == "matmul" and value.rows.name and value.width > 2 * rules.narrow:
            if graph.role(value) is Role.PRODUCT:
                from_large.add(value)
            elif graph.weight_tile(value):
                from_narrow.add(value)
        elif kind_of(value) is Kind.POINTWISE:
            matrices = {x for x in value.inputs if not _is_from_indices(x)}
            if value.op == "multiply" and matrices & from_large and matrices & from_narrow:
                value = replace(value, inputs=tuple(map(recomputed, value.inputs)))
                from_large.add(value)
            elif matrices and matrices <= from_narrow:
                from_narrow.add(value)
            elif matrices and matrices <= from_large:
                from_large.add(value)
        return value

    return rewrite(roots, rule)


def _is_from_indices(value: Value) -> bool:
    """Whether it needs no row of another matrix: a bias, say, or a dropout mask."""
    if not value.inputs or not value.rows.name:
        return value.op == "row_index" or not value.rows.name
    return kind_of(value) is Kind.POINTWISE and all(map(_is_from_indices, value.inputs))


def _with_contiguous_sums(roots: list[Tensor], rules: FusionRules) -> list[Tensor]:
    """Hopper's TF32 products reach their full rate only if the summed axis is contiguous in both operands.

    An operand is copied for that where the product is large enough to repay it. Weights are copied at the start, where
    nothing waits for them.
    """
    graph = PinnedGraph(roots, rules)
    by_columns = cache(column_major)  # one copy serves all the products that read a value

    def repays_copying_weights(x: Value) -> bool:
        is_tall = bool(x.rows.name) and x.width > 1 and x.rows.size > 2 * _PRODUCTS_PER_ELEMENT_MOVED
        return is_tall and graph.role(x) is Role.PRODUCT and not x.attributes["transpose_b"]

    def repays_copying_both(x: Value) -> bool:
        is_weight_gradient = graph.role(x) is Role.PRODUCT and sums_rows(x) and bool(x.inputs[0].rows.name)
        return is_weight_gradient and x.rows.size * x.width > _PRODUCTS_PER_ELEMENT_MOVED * sum(map(moves, x.inputs))

    def moves(x: Value) -> int:
        """For each row. A generated kernel writes the copy in passing; after the library it takes a pass of its own."""
        source = x
        for op in ("relu", "add"):  # the library's epilogue, from its end
            source = source.inputs[0] if source.op == op else source
        by_library = bool(source.inputs) and graph.role(source) is Role.PRODUCT
        return x.width * (2 if by_library or x.width > WIDEST_ROW_TRANSPOSED_IN_PASSING else 1)

    def rule(value: Tensor) -> Tensor:
        if repays_copying_weights(value):
            activations, weights = value.inputs
            return replace(value, inputs=(activations, by_columns(weights)))
        if repays_copying_both(value):
            return replace(value, inputs=tuple(map(by_columns, value.inputs)))
        return value

    # Values run in the order in which they were made, so copies that are made before the rewrite run first. The
    # products that need them are the backward pass's, so this order is the first layer's first.
    for product in reversed(graph.values):
        if repays_copying_weights(product):
            by_columns(product.inputs[1])
    return rewrite(roots, rule)

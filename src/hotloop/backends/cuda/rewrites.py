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
from hotloop.ops.storage import column_major, in_bf16
from hotloop.ops.tensor import column_index, real

WIDEST_ROW_TRANSPOSED_IN_PASSING = 1024  # a tile needs eight rows to write whole sectors
_PRODUCTS_PER_ELEMENT_MOVED = 400  # multiply-adds whose slower form loses the time in which an element is written


def prepare(roots: Sequence[Tensor], target: Target, rules: FusionRules) -> list[Tensor]:
    roots = _without_scatters(simplify(roots), target.deterministic)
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

    Weights are always copied for that, at the start, where nothing waits for them. The operands of a weight's gradient
    are copied if the product is large enough to repay it.
    """
    graph, copy = PinnedGraph(roots, rules), cache(column_major)

    def across_weights(x: Value) -> bool:
        return graph.role(x) is Role.PRODUCT and bool(x.rows.name) and x.width > 1 and not x.attributes["transpose_b"]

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

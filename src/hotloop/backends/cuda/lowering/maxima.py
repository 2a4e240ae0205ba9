"""Keeping a matrix equal to its rows' maxima, where a model compares the two to find the largest element.

The kernel that makes a matrix has it in fp32, and later ones read it rounded to bf16. A maximum that the first takes
would equal no element in the others.
"""

from dataclasses import replace
from functools import cache

from hotloop.compiler.simplify import rebuild
from hotloop.ir import DType, Value, ordered
from hotloop.ops import Tensor
from hotloop.ops.registry import Kind, kind_of
from hotloop.ops.storage import in_fp32


def with_comparable_maxima(roots: list[Tensor]) -> list[Tensor]:
    """Such a matrix is computed once and kept in fp32, for the pointwise ops and reductions that read it."""
    searched = _searched_matrices(roots)
    kept = cache(in_fp32)

    def rule(original: Tensor, value: Tensor) -> Tensor:
        if kind_of(value) not in (Kind.POINTWISE, Kind.ROW_REDUCTION):
            return value
        pairs = zip(original.inputs, value.inputs, strict=True)
        return replace(value, inputs=tuple(kept(copy) if x in searched else copy for x, copy in pairs))

    return rebuild(roots, rule) if searched else roots


def _searched_matrices(roots: list[Tensor]) -> set[Value]:
    """Those whose maximum reaches a comparison, as in `x >= row_max(x)` or `x - row_max(x) > -1e-6`."""
    compared: set[Value] = set()
    for value in reversed(ordered(roots)):
        if value.dtype is DType.BOOL or (value in compared and value.op in ("add", "subtract", "negate", "absolute")):
            compared.update(value.inputs)
    return {x.inputs[0] for x in compared if x.op == "row_max"}

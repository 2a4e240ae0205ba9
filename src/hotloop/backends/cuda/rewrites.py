"""Rewrites that put a graph in the forms that the CUDA kernels cover."""

from collections.abc import Sequence

from hotloop.compiler.simplify import rewrite, simplify
from hotloop.ir import DType, consumers, ordered
from hotloop.ops import Tensor
from hotloop.ops.pointwise import equal
from hotloop.ops.tensor import column_index, real


def prepare(roots: Sequence[Tensor], deterministic: bool) -> list[Tensor]:
    """A scatter is done with atomics if it goes straight to a gradient, and otherwise as a product with one-hot rows."""
    roots = simplify(roots)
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

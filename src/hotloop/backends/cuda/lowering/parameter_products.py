"""Products of parameters, as in an optimizer's rule, in a kernel of our own.

A pack or a stack has many of them, each of a few tiles with a short sum. One of the library's programs has a
multiprocessor to itself, which idles while that program loads its first operands and writes its result. Ours share it,
also with those of other launches, and leave out half of a symmetric result.
"""

from dataclasses import dataclass
from functools import partial

from hotloop.backends.cuda.launches import Launch, Tiled, kernel_launch, specialized
from hotloop.backends.cuda.layout import Layout, is_transposed
from hotloop.backends.cuda.lowering.library_products import Epilogue
from hotloop.backends.cuda.lowering.options import Stage
from hotloop.ir import Value
from hotloop.sizes import ceil_div

_STEP = 64  # along the summed axis, as in the kernel
_LONGEST_SIDE = 1024  # beyond, the library's larger tiles win


@dataclass(frozen=True)
class Square:
    side: int
    warps: int
    stages: int

    def __str__(self) -> str:
        return f"{self.side}x{self.side}x{_STEP}, {self.warps} warps, {self.stages} stages"


_LARGE, _SMALL = Square(128, 4, 3), Square(64, 4, 4)


def own_stage(layout: Layout, epilogue: Epilogue) -> Stage | None:
    """None where the kernel cannot compute the product, or would be the slower."""
    product, target = epilogue.members[0], layout.target
    if not (target.card.copies_tiles and target.precision.halves) or product.inputs[0].rows.name:
        return None
    if epilogue.members[1:] and layout.graph.scaled_sum(epilogue.members[-1]) is None:
        return None
    buffers = [*map(layout.operand, product.inputs), layout.buffer(epilogue.members[-1])]
    buffers += [] if epilogue.addend is None else [layout.buffer(epilogue.addend)]
    if not all(x.has_tiles and max(x.rows, x.columns) <= _LONGEST_SIDE for x in buffers):
        return None
    large = ceil_div(product.rows.size, _LARGE.side) * ceil_div(product.width, _LARGE.side)
    is_filled = product.rows.size * product.width >= 0.75 * large * _LARGE.side**2
    squares = (_LARGE, _SMALL) if is_filled and large >= target.multiprocessors else (_SMALL, _LARGE)
    return {str(square): partial(_launches, layout, epilogue, square) for square in squares}


def is_symmetric(value: Value) -> bool:
    """Whether its form shows that: a matrix times its own transpose, and sums and multiples of such."""
    if value.rows.name or value.rows.size != value.width:
        return False
    if value.op == "matmul":
        a, b = value.inputs
        return a is b and (is_transposed(value, 0) != is_transposed(value, 1) or is_symmetric(a))
    return value.op in ("add", "multiply") and all(x.is_scalar or is_symmetric(x) for x in reversed(value.inputs))


def _launches(layout: Layout, epilogue: Epilogue, square: Square) -> list[Launch]:
    product, side = epilogue.members[0], square.side
    a, b = map(layout.operand, product.inputs)
    out = layout.buffer(epilogue.members[-1])
    transpose_a, transpose_b = is_transposed(product, 0), is_transposed(product, 1)
    depth, symmetric = a.rows if transpose_a else a.columns, is_symmetric(epilogue.members[-1])
    down, across = ceil_div(out.rows, side), ceil_div(out.columns, side)
    arguments = {
        "a": Tiled(a, _STEP, side) if transpose_a else Tiled(a, side, _STEP),
        "b": Tiled(b, side, _STEP) if transpose_b else Tiled(b, _STEP, side),
        "addend": Tiled(layout.buffer(epilogue.addend) if epilogue.addend is not None else out, side, side),
        "out": Tiled(out, side, side),
    }
    settings: dict[str, object] = {"ROWS": side, "COLUMNS": side, "ACROSS": across, "SYMMETRIC": symmetric}
    settings |= {"TRANSPOSE_A": transpose_a, "TRANSPOSE_B": transpose_b, "SCALE": epilogue.scales[0]}
    settings["ADDEND_SCALE"] = epilogue.scales[1] if epilogue.addend is not None else 0.0
    ops = " ".join(["symmetric"] * symmetric + [x.op for x in epilogue.members])
    launch = kernel_launch(
        specialized("matrix_product", settings),
        "matrix_product",
        (down * (down + 1) // 2 if symmetric else down * across,),
        {**arguments, "depth": depth},
        writes=(out,),
        overlaps=layout.target.card.overlaps_launches,
        summary=f"{ops} {out.rows}x{out.columns}x{depth} ({square})",
        warps=square.warps,
        stages=square.stages,
        operations=2 * out.rows * out.columns * depth,
    )
    return [launch]

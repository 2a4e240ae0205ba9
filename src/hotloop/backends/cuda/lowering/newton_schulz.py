"""Newton-Schulz iterations on small matrices, in kernels of our own.

A pack or a stack has many of them, each of a few tiles with short sums. One of the library's programs has a
multiprocessor to itself, which idles while that program loads its first operands and writes its result. Ours share it,
also with those of other launches, and compute only half of a symmetric result.
"""

from dataclasses import dataclass, replace
from functools import partial

from hotloop.backends.cuda.launches import Argument, Buffer, Launch, Tiled, kernel_launch, specialized
from hotloop.backends.cuda.layout import Layout
from hotloop.backends.cuda.lowering.options import Plan
from hotloop.backends.cuda.target import Target
from hotloop.compiler.regions import Region
from hotloop.compiler.simplify import rewrite
from hotloop.ir import Value, ordered
from hotloop.ops import Tensor
from hotloop.ops.newton_schulz import LEAST_NORM, POLYNOMIAL
from hotloop.ops.storage import in_bf16
from hotloop.sizes import ceil_div, round_up

_STEP = 64  # along the summed axis, as in the kernels. So many elements are also a cache line
_LONGEST_SIDES = 1024, 2048  # a longer sum is better split among programs, as the library does
_LEAST_FILL = 0.75  # of the large tiles


@dataclass(frozen=True)
class Square:
    side: int
    warps: int
    stages: int

    def __str__(self) -> str:
        return f"{self.side}x{self.side}x{_STEP}, {self.warps} warps, {self.stages} stages"


_LARGE, _SMALL = Square(128, 4, 2), Square(64, 4, 3)


def has_kernels(target: Target, value: Value) -> bool:
    """Otherwise the op is spelled out in products, which go to the library."""
    fits = all(1 < side <= most for side, most in zip(sorted(value.shape), _LONGEST_SIDES, strict=True))
    return fits and target.card.copies_tiles and target.precision.halves


def with_rounded_starts(roots: list[Tensor]) -> list[Tensor]:
    """The kernel that sums a matrix's squares also stores it for the first product."""
    users = {x for x in ordered(roots) if x.op == "newton_schulz"}
    return rewrite(roots, lambda x: replace(x, inputs=(in_bf16(x.inputs[0]), x.inputs[1])), users) if users else roots


def plans(layout: Layout, region: Region) -> dict[str, Plan]:
    (value,) = region.members
    large = ceil_div(value.rows.size, _LARGE.side) * ceil_div(value.width, _LARGE.side)
    is_filled = value.rows.size * value.width >= _LEAST_FILL * large * _LARGE.side**2
    square = _LARGE if is_filled and large >= layout.target.multiprocessors else _SMALL
    return {"own": [{str(square): partial(_Products(layout.target, square).of, layout, value)}]}


@dataclass(frozen=True)
class _Products:
    target: Target
    square: Square

    def of(self, layout: Layout, value: Value) -> list[Launch]:
        (x, squares), iterations = map(layout.buffer, value.inputs), value.attributes["iterations"]
        is_tall, short = x.rows > x.columns, min(x.rows, x.columns)
        launches = []
        for number in range(iterations):
            shifted, factor = _scratch("shifted", short, short), _scratch("factor", short, short)
            following = layout.buffer(value) if number == iterations - 1 else _scratch("x", x.rows, x.columns)
            shared: dict[str, Argument] = {"squares": squares, "is_factor": 0, "is_first": int(number == 0)}
            launches += [
                self._symmetric(x, shifted, shared, of_columns=is_tall),
                self._symmetric(shifted, factor, shared | {"is_factor": 1}, of_columns=False),
                self._plain(x, factor, following) if is_tall else self._plain(factor, x, following),
            ]
            x = following
        return launches

    def _symmetric(self, x: Buffer, out: Buffer, others: dict[str, Argument], of_columns: bool) -> Launch:
        side = self.square.side
        tiles = {"x": Tiled(x, _STEP, side) if of_columns else Tiled(x, side, _STEP), "out": Tiled(out, side, side)}
        down, depth = ceil_div(out.rows, side), x.rows if of_columns else x.columns
        programs = down * (down + 1) // 2
        return self._launch("symmetric_product", programs, {**tiles, **others}, out, depth, of_columns=of_columns)

    def _plain(self, a: Buffer, b: Buffer, out: Buffer) -> Launch:
        side = self.square.side
        tiles = {"a": Tiled(a, side, _STEP), "b": Tiled(b, _STEP, side), "out": Tiled(out, side, side)}
        programs = ceil_div(out.rows, side) * ceil_div(out.columns, side)
        return self._launch("plain_product", programs, {**tiles}, out, a.columns)

    def _launch(
        self, name: str, programs: int, arguments: dict[str, Argument], out: Buffer, depth: int, **constants: bool
    ) -> Launch:
        (a, b, c), square = POLYNOMIAL, self.square
        settings = {"SIDE": square.side, "C": c, "SHIFT": b / (2 * c), "REST": a - b * b / (4 * c)}
        return kernel_launch(
            specialized("newton_schulz", settings | {"LEAST_NORM": LEAST_NORM}),
            name,
            (programs,),
            arguments,
            writes=(out,),
            overlaps=self.target.card.overlaps_launches,
            summary=f"newton_schulz's {name} {out.rows}x{out.columns}x{depth} ({square})",
            warps=square.warps,
            stages=square.stages,
            constants=constants,
            operations=2 * out.rows * out.columns * depth,
        )


def _scratch(name: str, rows: int, columns: int) -> Buffer:
    """Each row starts on a cache line, which the copy engine moves whole."""
    return Buffer(name, rows, round_up(columns, _STEP), "bf16", scratch=True).view(range(columns))

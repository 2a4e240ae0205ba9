"""Matrix products. A part calls BLAS for one tile of the result, on its own thread."""

from dataclasses import dataclass
from functools import cache

from hotloop.backends.cpu.native.generator.code import Code, Operand, Pointer, Register, Type
from hotloop.backends.cpu.native.generator.functions import at_least, at_most
from hotloop.backends.cpu.native.generator.matrices import Strides
from hotloop.backends.cpu.native.launches import Address, Kernel, Launch, Part, count_parts, spans
from hotloop.backends.cpu.native.runtime import blas
from hotloop.ir import Value
from hotloop.ops.products import depth_of
from hotloop.ops.registry import Kind, kind_of

OPERATIONS_PER_MICROSECOND = 40_000  # of one core
_ELEMENTS_PER_MICROSECOND = 2_500  # that it reads, which is what a product of few rows waits for
_ROWS_OF_A_TILE, _COLUMNS_OF_A_TILE = 4, 16  # a tile's sides are multiples of these, as those of BLAS's kernels are
_ROWS_OF_A_BAND = 8
_BLOCK = 120, 128, 64  # rows, depth and columns. They make just under a million multiplications
_MOST_SIDE_IN_BLOCKS = 400  # once two of a product's three sizes are larger, BLAS's own copies repay themselves
_LEAST_ROWS_TO_TRANSPOSE = 96  # for which a block of the second operand is worth it


@dataclass(frozen=True)
class Factor:
    """A matrix that lies row by row, with `stride` elements from one to the next, or else its transpose."""

    first: Pointer
    stride: Operand
    is_transposed: bool = False

    @property
    def transposed(self) -> "Factor":
        return Factor(self.first, self.stride, not self.is_transposed)

    def starting_at(self, row: Register, column: Register) -> "Factor":
        line, place = (column, row) if self.is_transposed else (row, column)
        return Factor(self.first + (line * self.stride + place), self.stride, self.is_transposed)


def multiply(
    a: Factor, b: Factor, out: Factor, shape: tuple[Operand, Operand, Operand], scale: float = 1, adds: Operand = 0
) -> None:
    """Writes the call for `out = scale * a @ b`, or `+=`, whose shape is (rows, depth, columns).

    BLAS sees each matrix transposed, so it is asked for `bᵀ aᵀ`. The kernel's parts must give `sgemm`.
    """
    code, (rows, depth, columns) = out.first.code, shape
    orders = [_order(code, x.is_transposed) for x in (b, a)]
    sizes = [_at(code, x) for x in (columns, rows, depth)]
    operands = [b.first, _at(code, b.stride), a.first, _at(code, a.stride)]
    result = [_at(code, adds, Type.REAL), out.first, _at(code, out.stride)]
    code.call(code.argument("sgemm"), *orders, *sizes, _at(code, scale, Type.REAL), *operands, *result)


def _multiply_in_blocks(a: Factor, b: Factor, out: Factor, rows: Register, depth: Register, columns: Register) -> None:
    """`multiply` in calls so small that BLAS reads their operands where they lie."""
    code, (high, deep, wide) = out.first.code, _BLOCK
    with code.loop(0, depth, deep) as start, code.loop(0, columns, wide) as left:
        sizes = at_most(depth - start, deep), at_most(columns - left, wide)
        block = b.starting_at(start, left)
        if b.is_transposed:  # BLAS has no quick kernel for that form
            copy = Factor(code.local(Type.REAL, deep * wide), wide)
            with code.loop(0, sizes[0]) as row, code.loop(0, sizes[1]) as column:
                copy.starting_at(row, column).first.store(block.starting_at(row, column).first.load())
            block = copy
        with code.loop(0, rows, high) as top:
            shape = at_most(rows - top, high), *sizes
            multiply(a.starting_at(top, start), block, out.starting_at(top, left), shape, adds=start > 0)


def _multiply_row(row: Pointer, b: Factor, out: Pointer, depth: Operand, columns: Operand) -> None:
    """`multiply` for one row, where BLAS has a call that does not copy the weights first."""
    code, one = row.code, _at(row.code, 1)
    sizes = [_at(code, x) for x in ((depth, columns) if b.is_transposed else (columns, depth))]
    operands = [_at(code, 1, Type.REAL), b.first, _at(code, b.stride), row, one]
    code.call(
        code.argument("sgemv"), _order(code, b.is_transposed), *sizes, *operands, _at(code, 0, Type.REAL), out, one
    )


def _order(code: Code, is_transposed: bool) -> Pointer:
    return _at(code, ord("T" if is_transposed else "N"), Type.BYTE)


def _at(code: Code, x: Operand, type: Type = Type.WORD) -> Pointer:
    place = code.local(type)
    place.store(x)
    return place


@cache
def _kernel(transpose_a: bool, transpose_b: bool, is_one_row: bool, in_blocks: bool) -> Kernel:
    code = Code()
    a, b, out = (
        Factor(code.pointer(name), code.argument(f"{name} stride"), is_transposed)
        for name, is_transposed in (("a", transpose_a), ("b", transpose_b), ("out", False))
    )
    rows, depth, columns = map(code.argument, ("rows", "depth", "columns"))
    if is_one_row:
        _multiply_row(a.first, b, out.first, depth, columns)
    elif in_blocks:
        _multiply_in_blocks(a, b, out, rows, depth, columns)
    else:
        multiply(a, b, out, (rows, depth, columns))
    return code.finish()


@cache
def _symmetric_kernel(transpose_a: bool) -> Kernel:
    """`a @ aᵀ`, or `aᵀ @ a`. BLAS computes the lower triangle, which is then mirrored a band of rows at a time."""
    code = Code()
    out, stride, size = code.pointer("out"), code.argument("out stride"), code.argument("rows")
    form = [_at(code, ord("U"), Type.BYTE), _order(code, not transpose_a), _at(code, size)]
    operand = [_at(code, code.argument("depth")), _at(code, 1, Type.REAL), code.pointer("a")]
    result = [_at(code, 0, Type.REAL), out, _at(code, stride)]
    code.call(code.argument("ssyrk"), *form, *operand, _at(code, code.argument("a stride")), *result)
    with code.loop(0, size, _ROWS_OF_A_BAND) as top:
        bottom = at_most(top + _ROWS_OF_A_BAND, size)
        with code.loop(0, bottom) as column, code.loop(at_least(top, column + 1), bottom) as row:
            (out + (column * stride + row)).store((out + (row * stride + column)).load())
    return code.finish()


def _is_symmetric(value: Value) -> bool:
    """Whether it is a matrix times its own transpose, as are two of the three products in an iteration of Muon."""
    if kind_of(value) is not Kind.PRODUCT or value.inputs[0] is not value.inputs[1]:
        return False
    return value.attributes["transpose_a"] != value.attributes["transpose_b"] or _is_symmetric(value.inputs[0])


def product_launch(product: Value, destination: Value, strides: Strides, threads: int) -> Launch:
    (a, b), (rows, columns), depth = product.inputs, product.shape, depth_of(product)
    transpose_a, transpose_b = product.attributes["transpose_a"], product.attributes["transpose_b"]
    arithmetic = 2 * rows * depth * columns / OPERATIONS_PER_MICROSECOND
    microseconds = 0.2 + max(arithmetic, depth * (rows + columns) / _ELEMENTS_PER_MICROSECOND)
    down, across = _grid(rows, columns, count_parts(microseconds, threads), is_batch=bool(product.rows.name))
    common = {"a stride": strides(a), "b stride": strides(b), "out stride": strides(destination), "depth": depth}
    common |= {name: blas.address_of(name) for name in ("sgemm", "sgemv", "ssyrk")}
    parts: list[Part] = [
        {
            **common,
            "a": Address(a, 4 * top * (1 if transpose_a else strides(a))),
            "b": Address(b, 4 * left * (strides(b) if transpose_b else 1)),
            "out": Address(destination, 4 * (top * strides(destination) + left)),
            "rows": bottom - top,
            "columns": right - left,
        }
        for top, bottom in spans(rows, down, _ROWS_OF_A_TILE)
        for left, right in spans(columns, across, _COLUMNS_OF_A_TILE)
    ]
    if len(parts) == 1 and _is_symmetric(product):
        return Launch(_symmetric_kernel(transpose_a), parts, microseconds)
    in_blocks = _repays_blocks(rows // down, depth, columns // across, transpose_b)
    return Launch(_kernel(transpose_a, transpose_b, rows == 1 and not transpose_a, in_blocks), parts, microseconds)


def _repays_blocks(rows: int, depth: int, columns: int, transpose_b: bool) -> bool:
    if not blas.has_small_kernels() or (transpose_b and rows < _LEAST_ROWS_TO_TRANSPOSE):
        return False
    return sorted((rows, depth, columns))[1] <= _MOST_SIDE_IN_BLOCKS


def _grid(rows: int, columns: int, parts: int, is_batch: bool) -> tuple[int, int]:
    """The tiles down and across. BLAS copies both operands of each, so tiles that are nearly square cost least.

    A batch's rows count double: the kernels before and after are divided by rows, and each core has its own in cache.
    """
    grids = [(down, parts // down) for down in range(parts, 0, -1) if parts % down == 0]
    return min(grids, key=lambda grid: (2 if is_batch else 1) * rows / grid[0] + columns / grid[1])

"""out = SCALE * a @ b + ADDEND_SCALE * addend, for small bf16 matrices of which there are many.

A symmetric result has programs only for the tiles on and below its diagonal, and each also writes the one opposite.
"""

import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel, read_tile, write_tile

# Each is replaced when the kernel is specialized.
ROWS = tl.constexpr(0)  # of a tile
COLUMNS = tl.constexpr(0)
ACROSS = tl.constexpr(0)  # tiles
TRANSPOSE_A = tl.constexpr(False)
TRANSPOSE_B = tl.constexpr(False)
SYMMETRIC = tl.constexpr(False)
SCALE = tl.constexpr(1.0)
ADDEND_SCALE = tl.constexpr(0.0)

STEP = tl.constexpr(64)


@triton.jit
def _corner() -> tl.tuple:
    number = tl.program_id(0)
    if SYMMETRIC:  # the row of tiles `down` has `down + 1` of them
        down = ((tl.sqrt(8.0 * number + 2) - 1) / 2).to(tl.int32)
        across = number - down * (down + 1) // 2
    else:
        down, across = number // ACROSS, number % ACROSS
    return down * ROWS, across * COLUMNS


@triton.jit
def matrix_product(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    addend: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    depth: tl.tensor,
) -> None:
    await_previous_kernel()
    row, column = _corner()
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, depth, STEP):
        left = tl.trans(read_tile(a, start, row)) if TRANSPOSE_A else read_tile(a, row, start)
        right = tl.trans(read_tile(b, column, start)) if TRANSPOSE_B else read_tile(b, start, column)
        total = tl.dot(left, right, total)
    total *= SCALE
    if ADDEND_SCALE != 0:
        total += ADDEND_SCALE * read_tile(addend, row, column).to(tl.float32)
    result = total.to(out.dtype)
    write_tile(out, row, column, result)
    if SYMMETRIC and row != column:
        write_tile(out, column, row, tl.trans(result))

"""The products of a Newton-Schulz iteration, in bf16. Sizes come at run time, so all matrices share these kernels.

With G the Gram matrix of x, an iteration multiplies x by `A + B G + C G²`. Completing the square leaves each product
only a number to add along its diagonal, and no third matrix to read:

    shifted = G + SHIFT        factor = C shifted² + REST        x = factor @ x, or x @ factor

The first iteration also divides by the norm of x: `shifted` twice, and `factor` once.
"""

import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel, read_tile, write_tile

# Each is replaced when the kernel is specialized.
SIDE = tl.constexpr(0)  # of a tile
C = tl.constexpr(0.0)
SHIFT = tl.constexpr(0.0)
REST = tl.constexpr(0.0)
LEAST_NORM = tl.constexpr(0.0)

STEP = tl.constexpr(64)


@triton.jit
def symmetric_product(
    x: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    squares: tl.tensor,
    is_factor: tl.tensor,
    is_first: tl.tensor,
    of_columns: tl.constexpr,
) -> None:
    """From `x.T @ x` if `of_columns`, and else `x @ x.T`. Each tile below the diagonal also writes the one opposite."""
    await_previous_kernel()
    down = ((tl.sqrt(8.0 * tl.program_id(0) + 2) - 1) / 2).to(tl.int32)  # that row of tiles has `down + 1` programs
    row, column = down * SIDE, (tl.program_id(0) - down * (down + 1) // 2) * SIDE
    inverse_norm = tl.where(is_first != 0, 1 / tl.maximum(tl.sqrt(tl.load(squares)), LEAST_NORM), 1.0)
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, x.shape[1 if of_columns else 2], STEP):
        if of_columns:
            total = tl.dot(tl.trans(read_tile(x, start, row)), read_tile(x, start, column), total)
        else:
            total = tl.dot(read_tile(x, row, start), tl.trans(read_tile(x, column, start)), total)
    total *= inverse_norm * tl.where(is_factor != 0, C, inverse_norm)
    if row == column:
        place = tl.arange(0, SIDE)
        added = tl.where(is_factor != 0, REST * inverse_norm, SHIFT)
        write_tile(out, row, column, tl.where(place[:, None] == place[None, :], total + added, total))
    else:
        result = total.to(out.dtype)
        write_tile(out, row, column, result)
        write_tile(out, column, row, tl.trans(result))


@triton.jit
def plain_product(a: tl.tensor_descriptor, b: tl.tensor_descriptor, out: tl.tensor_descriptor) -> None:
    await_previous_kernel()
    across = tl.cdiv(out.shape[2], SIDE)
    row, column = tl.program_id(0) // across * SIDE, tl.program_id(0) % across * SIDE
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, a.shape[2], STEP):
        total = tl.dot(read_tile(a, row, start), read_tile(b, start, column), total)
    write_tile(out, row, column, total)

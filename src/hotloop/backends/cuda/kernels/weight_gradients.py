"""One tile of a weight's gradient. `lowering/weight_gradients.py` writes the kernel that finds each program's."""

import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel

# Each is replaced when the kernel is specialized.
ROWS = tl.constexpr(0)
COLUMNS = tl.constexpr(0)

STEP = tl.constexpr(64)
UNIT = tl.constexpr(8)


@triton.jit
def gradient_tile(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    first: tl.tensor,
    depth: tl.tensor,
    adds: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    a_pitch: tl.tensor,
    b_pitch: tl.tensor,
) -> None:
    """out[rows, columns] = (or +=) the product of a[depth, rows], transposed, and b[depth, columns].

    The program `first` takes its first tile. The last four come in units, so that the compiler sees them to be aligned.
    """
    await_previous_kernel()
    number, across = tl.program_id(0) - first, tl.cdiv(columns * UNIT, COLUMNS)
    row = number // across * ROWS + tl.arange(0, ROWS)
    column = number % across * COLUMNS + tl.arange(0, COLUMNS)
    has_row, has_column = row < rows * UNIT, column < columns * UNIT
    place = tl.arange(0, STEP)[:, None]
    left_at, right_at = place * (a_pitch * UNIT) + row[None, :], place * (b_pitch * UNIT) + column[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, depth, STEP):
        left = tl.load(a + start * (a_pitch * UNIT) + left_at, (place < depth - start) & has_row[None, :], 0)
        right = tl.load(b + start * (b_pitch * UNIT) + right_at, (place < depth - start) & has_column[None, :], 0)
        total = tl.dot(tl.trans(left), right, total)
    pointers = out + row[:, None] * (columns * UNIT) + column[None, :]
    if adds != 0:  # one program adds to each element, so the order is fixed
        tl.atomic_add(pointers, total, has_row[:, None] & has_column[None, :], sem="relaxed")
    else:
        tl.store(pointers, total, has_row[:, None] & has_column[None, :])

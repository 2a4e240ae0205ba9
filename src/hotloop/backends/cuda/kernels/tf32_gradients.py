"""`weight_gradients.py` for fp32 operands on Hopper. It is in Gluon, Triton's lower-level language.

Tensor cores read TF32 from shared memory only along the summed axis, and here both operands lie the other way. So the
left one goes through registers, and the right one is turned round in shared memory. Four warps do that turning, into a
ring. Two teams of four warps each load and multiply half of the tile's rows.

So that every access moves 16 bytes, the product's rows and columns are in an order of their own until it is stored.
"""

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel

SIDE = tl.constexpr(128)  # of a team's tile
STEP = tl.constexpr(32)
UNIT = tl.constexpr(8)
STAGES = tl.constexpr(4)  # of the ring
AHEAD = tl.constexpr(3)  # steps whose loads are in flight

TOTAL = tl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 128, 8]))
RESULT = tl.constexpr(gl.BlockedLayout([4, 8], [8, 4], [4, 1], [1, 0]))  # the same numbers in each thread, in order
COPIED = tl.constexpr(gl.BlockedLayout([1, 4], [1, 32], [4, 1], [1, 0]))
LEFT = tl.constexpr(gl.BlockedLayout([1, 4], [4, 8], [1, 4], [0, 1]))
RIGHT = tl.constexpr(gl.BlockedLayout([4, 4], [1, 32], [4, 1], [1, 0]))  # blocks that a thread can turn by itself

# Triton has renamed it.
_copy_in = async_copy.async_load if hasattr(async_copy, "async_load") else async_copy.async_copy_global_to_shared


@gluon.jit
def _rounded(x: tl.tensor) -> tl.tensor:
    """`to_tf32`, in Hopper's one instruction."""
    return gl.inline_asm_elementwise("cvt.rn.tf32.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1)


@gluon.jit
def _indices(rows: tl.constexpr, columns: tl.constexpr, layout: tl.constexpr) -> tl.tuple:
    down, across = gl.arange(0, rows, gl.SliceLayout(1, layout)), gl.arange(0, columns, gl.SliceLayout(0, layout))
    return down[:, None], across[None, :]


@gluon.jit
def _fetch(rooms: gl.shared_memory_descriptor, operand: tl.tuple, step: tl.tensor) -> None:
    """operand: its matrix, its depth, its pitch and its width in units, and the first column to read.

    A step past the end reads nothing.
    """
    matrix, depth, pitch, width, first = operand
    start = step * STEP
    place, column = _indices(STEP, SIDE, COPIED)
    pointers = matrix + start * (pitch * UNIT) + (place * (pitch * UNIT) + first + column)
    _copy_in(rooms.index(step % AHEAD), pointers, (place < depth - start) & (first + column < width * UNIT))
    async_copy.commit_group()


@gluon.jit
def _turn(operand: tl.tuple, rooms: gl.shared_memory_descriptor, ring: tl.tuple, steps: tl.tensor) -> None:
    turned, filled, emptied = ring
    for step in range(AHEAD):
        _fetch(rooms, operand, step)
    for step in range(steps):
        stage = step % STAGES
        async_copy.wait_group(AHEAD - 1)
        right = gl.reshape(_rounded(rooms.index(step % AHEAD).load(RIGHT)), (STEP, 4, 8, 4))
        mbarrier.wait(emptied.index(stage), (step // STAGES & 1) ^ 1)  # the first time round, that has passed
        turned.index(stage).store(gl.reshape(gl.permute(right, (1, 3, 2, 0)), (SIDE, STEP)))
        hopper.fence_async_shared()
        mbarrier.arrive(filled.index(stage))
        _fetch(rooms, operand, step + AHEAD)
    async_copy.wait_group(0)


@gluon.jit
def _team(
    operand: tl.tuple, rooms: gl.shared_memory_descriptor, ring: tl.tuple, steps: tl.tensor, result: tl.tuple
) -> None:
    turned, filled, emptied = ring
    for step in range(AHEAD):
        _fetch(rooms, operand, step)
    total = gl.zeros((SIDE, SIDE), gl.float32, TOTAL)
    for step in range(steps):
        stage = step % STAGES
        async_copy.wait_group(AHEAD - 1)
        left = gl.reshape(_rounded(rooms.index(step % AHEAD).load(LEFT)), (STEP, 4, 8, 2, 2))
        left = gl.reshape(gl.permute(left, (3, 1, 4, 2, 0)), (SIDE, STEP))
        left = gl.convert_layout(left, gl.DotOperandLayout(0, TOTAL, 1), assert_trivial=True)
        mbarrier.wait(filled.index(stage), step // STAGES & 1)
        running = hopper.warpgroup_mma(left, turned.index(stage).permute((1, 0)), total, is_async=True)
        _fetch(rooms, operand, step + AHEAD)
        total = hopper.warpgroup_mma_wait(0, (running, left))[0]  # until then `left` must keep its registers
        mbarrier.arrive(emptied.index(stage))
    async_copy.wait_group(0)
    total = gl.permute(gl.reshape(total, (2, 4, 2, 8, 4, 4, 8)), (1, 3, 0, 2, 4, 6, 5))
    total = gl.convert_layout(gl.reshape(total, (SIDE, SIDE)), RESULT, assert_trivial=True)
    out, columns, first_column, adds = result
    _matrix, _depth, _pitch, rows, first_row = operand
    row, column = _indices(SIDE, SIDE, RESULT)
    row, column = first_row + row, first_column + column
    pointers, inside = out + row * (columns * UNIT) + column, (row < rows * UNIT) & (column < columns * UNIT)
    if adds != 0:  # one program adds to each element, so the order is fixed
        gl.atomic_add(pointers, total, inside, sem="relaxed")
    else:
        gl.store(pointers, total, inside)


@gluon.jit
def _rooms() -> gl.shared_memory_descriptor:
    return gl.allocate_shared_memory(gl.float32, [AHEAD, STEP, SIDE], gl.SwizzledSharedLayout(8, 1, 4, [1, 0]))


@gluon.jit
def _barriers(arrivals: tl.constexpr) -> gl.shared_memory_descriptor:
    barriers = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(barriers.index(stage), count=arrivals)
    return barriers


@gluon.jit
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
    turned = gl.allocate_shared_memory(gl.float32, [STAGES, SIDE, STEP], gl.NVMMASharedLayout(128, 32, rank=2))
    ring, steps = (turned, _barriers(1), _barriers(2)), gl.cdiv(depth, STEP)
    upper, lower, right = _rooms(), _rooms(), _rooms()
    number, across = gl.program_id(0) - first, gl.cdiv(columns * UNIT, SIDE)
    row, column = number // across * (2 * SIDE), number % across * SIDE
    result = out, columns, column, adds
    await_previous_kernel()
    gl.warp_specialize(
        [
            (_team, ((a, depth, a_pitch, rows, row), upper, ring, steps, result)),
            (_team, ((a, depth, a_pitch, rows, row + SIDE), lower, ring, steps, result)),
            (_turn, ((b, depth, b_pitch, columns, column), right, ring, steps)),
        ],
        [4, 4],  # the warps of the last two, and their registers. The first has as many as the second.
        [216, 72],
    )

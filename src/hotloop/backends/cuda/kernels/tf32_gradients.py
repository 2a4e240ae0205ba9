"""`weight_gradients.py` for fp32 operands on Hopper. It is in Gluon, Triton's lower-level language.

Tensor cores read TF32 from shared memory only along the summed axis, and here both operands lie the other way. So the
left one goes through registers, and the right one is turned round in shared memory. Four warps load both into a ring
and do that turning. Two teams of four warps each multiply half of the tile's rows.

So that every access moves 16 bytes, the product's rows and columns are in an order of their own until it is stored.
"""

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel, converted_to_tf32

SIDE = tl.constexpr(128)  # of a team's tile
STEP = tl.constexpr(32)
UNIT = tl.constexpr(8)
STAGES = tl.constexpr(4)  # of the ring
AHEAD = tl.constexpr(2)  # steps whose loads are in flight

TOTAL = tl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 128, 8]))
RESULT = tl.constexpr(gl.BlockedLayout([4, 8], [8, 4], [4, 1], [1, 0]))  # the same numbers in each thread, in order
COPIED = tl.constexpr(gl.BlockedLayout([1, 4], [1, 32], [4, 1], [1, 0]))
LEFT = tl.constexpr(gl.BlockedLayout([1, 4], [4, 8], [1, 4], [0, 1]))
RIGHT = tl.constexpr(gl.BlockedLayout([4, 4], [1, 32], [4, 1], [1, 0]))  # blocks that a thread can turn by itself

# Triton has renamed it.
_copy_in = async_copy.async_load if hasattr(async_copy, "async_load") else async_copy.async_copy_global_to_shared


@gluon.jit
def _indices(rows: tl.constexpr, columns: tl.constexpr, layout: tl.constexpr) -> tl.tuple:
    down, across = gl.arange(0, rows, gl.SliceLayout(1, layout)), gl.arange(0, columns, gl.SliceLayout(0, layout))
    return down[:, None], across[None, :]


@gluon.jit
def _copy(
    room: gl.shared_memory_descriptor, operand: tl.tuple, part: tl.constexpr, start: tl.tensor, depth: tl.tensor
) -> None:
    """operand: its matrix, its pitch and its width in units, and the tile's first column in it."""
    matrix, pitch, width, first = operand
    place, column = _indices(STEP, SIDE, COPIED)
    column += first + part * SIDE
    pointers = matrix + start * (pitch * UNIT) + (place * (pitch * UNIT) + column)
    _copy_in(room, pointers, (place < depth - start) & (column < width * UNIT))


@gluon.jit
def _fetch(
    operands: tl.tuple, ring: tl.tuple, unturned: gl.shared_memory_descriptor, step: tl.tensor, depth: tl.tensor
) -> None:
    lefts, _, _, emptied = ring
    _copy(unturned.index(step % AHEAD), operands[1], 0, step * STEP, depth)
    mbarrier.wait(emptied.index(step % STAGES), (step // STAGES & 1) ^ 1)  # the first time round, that has passed
    for team in gl.static_range(2):
        _copy(lefts.index(step % STAGES * 2 + team), operands[0], team, step * STEP, depth)
    async_copy.commit_group()


@gluon.jit
def _load(operands: tl.tuple, ring: tl.tuple, unturned: gl.shared_memory_descriptor, depth: tl.tensor) -> None:
    """It fetches some steps past the end, which read nothing."""
    _, rights, filled, _ = ring
    for step in range(AHEAD):
        _fetch(operands, ring, unturned, step, depth)
    for step in range(gl.cdiv(depth, STEP)):
        async_copy.wait_group(AHEAD - 1)
        right = gl.reshape(converted_to_tf32(unturned.index(step % AHEAD).load(RIGHT)), (STEP, 4, 8, 4))
        rights.index(step % STAGES).store(gl.reshape(gl.permute(right, (1, 3, 2, 0)), (SIDE, STEP)))
        hopper.fence_async_shared()
        mbarrier.arrive(filled.index(step % STAGES))
        _fetch(operands, ring, unturned, step + AHEAD, depth)
    async_copy.wait_group(0)


@gluon.jit
def _team(team: tl.constexpr, ring: tl.tuple, depth: tl.tensor, result: tl.tuple) -> None:
    lefts, rights, filled, emptied = ring
    total = gl.zeros((SIDE, SIDE), gl.float32, TOTAL)
    for step in range(gl.cdiv(depth, STEP)):
        stage = step % STAGES
        mbarrier.wait(filled.index(stage), step // STAGES & 1)
        left = gl.reshape(converted_to_tf32(lefts.index(2 * stage + team).load(LEFT)), (STEP, 4, 8, 2, 2))
        left = gl.reshape(gl.permute(left, (3, 1, 4, 2, 0)), (SIDE, STEP))
        left = gl.convert_layout(left, gl.DotOperandLayout(0, TOTAL, 1), assert_trivial=True)
        total = hopper.warpgroup_mma(left, rights.index(stage).permute((1, 0)), total)
        mbarrier.arrive(emptied.index(stage))
    total = gl.permute(gl.reshape(total, (2, 4, 2, 8, 4, 4, 8)), (1, 3, 0, 2, 4, 6, 5))
    total = gl.convert_layout(gl.reshape(total, (SIDE, SIDE)), RESULT, assert_trivial=True)
    out, rows, columns, first_row, first_column, adds = result
    row, column = _indices(SIDE, SIDE, RESULT)
    row, column = first_row + team * SIDE + row, first_column + column
    pointers, inside = out + row * (columns * UNIT) + column, (row < rows * UNIT) & (column < columns * UNIT)
    if adds != 0:  # one program adds to each element, so the order is fixed
        gl.atomic_add(pointers, total, inside, sem="relaxed")
    else:
        gl.store(pointers, total, inside)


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
    lefts = gl.allocate_shared_memory(gl.float32, [2 * STAGES, STEP, SIDE], gl.SwizzledSharedLayout(8, 1, 4, [1, 0]))
    rights = gl.allocate_shared_memory(gl.float32, [STAGES, SIDE, STEP], gl.NVMMASharedLayout(128, 32, rank=2))
    unturned = gl.allocate_shared_memory(gl.float32, [AHEAD, STEP, SIDE], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
    ring = lefts, rights, _barriers(1), _barriers(2)
    number, across = gl.program_id(0) - first, gl.cdiv(columns * UNIT, SIDE)
    row, column = number // across * (2 * SIDE), number % across * SIDE
    result = out, rows, columns, row, column, adds
    await_previous_kernel()
    gl.warp_specialize(
        [
            (_team, (0, ring, depth, result)),
            (_team, (1, ring, depth, result)),
            (_load, (((a, a_pitch, rows, row), (b, b_pitch, columns, column)), ring, unturned, depth)),
        ],
        [4, 4],  # the warps of the last two, and their registers. The first has as many as the second.
        [200, 104],
    )

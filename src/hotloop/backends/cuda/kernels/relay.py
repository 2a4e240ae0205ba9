"""A product on Hopper whose tensor cores never wait for an epilogue. It is in Gluon, Triton's lower-level language.

A program stays on its multiprocessor and takes many tiles. One warp loads their operands into a ring in shared memory.
Two teams of four warps take the tiles in turn, so that while one multiplies, the other finishes its last tile.

A tile has two halves. They lie side by side, and the epilogue gets one at a time, which spares registers. Or they are
the same columns of a pair of products, and it gets both. `generator/relay_frame.py` writes it:

    epilogue(totals, given, first_row, first_column, others) -> results

given, results: a tile of each matrix that is read, and written. They pass through the same slots in shared memory,
and so have one type.
"""

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel

# Each is replaced when the kernel is specialized.
STAGES = tl.constexpr(0)  # of the ring
PARTS = tl.constexpr(2)  # the epilogue's calls for a tile
SLOTS = tl.constexpr(0)  # for each of those
STRIPS = tl.constexpr(0)
TRANSPOSED = tl.constexpr(False)  # the weights
STEP = tl.constexpr(64)  # along the summed axis: 128 bytes, of which an instruction takes a quarter

SIDE = tl.constexpr(128)
HALF = tl.constexpr(64)
WHOLE_TILE = tl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 128, STEP.value // 4]))
TILE = tl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))

# Triton has renamed these.
_copy_in = tma.async_load if hasattr(tma, "async_load") else tma.async_copy_global_to_shared
_copy_out = tma.async_store if hasattr(tma, "async_store") else tma.async_copy_shared_to_global


@gluon.jit
def row_indices() -> tl.tensor:
    return gl.arange(0, SIDE, gl.SliceLayout(1, TILE))


@gluon.jit
def column_indices() -> tl.tensor:
    return gl.arange(0, HALF, gl.SliceLayout(0, TILE))


@gluon.jit
def as_tile(x: tl.tensor) -> tl.tensor:
    return gl.convert_layout(x, TILE, assert_trivial=True)


@gluon.constexpr_function
def _with_halves_in_a_thread(rows: int) -> gl.DistributedLinearLayout:
    """For [warp, row, column]. Threads that held a row's two halves trade half their columns, which takes shuffles."""
    down, across = [[0, x, 0] for x in (1, 2, 4) if x < rows], [[0, 0, x] for x in (8, 16, 32)]
    registers = [[0, 0, 1], *across[: len(down) - 1], down[-1]]
    lanes = [[0, 0, 2], [0, 0, 4], *down[:-1], *across[len(down) - 1 :]]
    return gl.DistributedLinearLayout(registers, lanes, [[1, 0, 0], [2, 0, 0]], [], [4, rows, 64])


@gluon.jit
def add_column_sums(sums: tl.tensor, first_column: tl.tensor, count: tl.constexpr, tile: tl.tensor) -> None:
    """Each warp adds its own rows to sums[count], so the warps need not meet."""
    parts = gl.sum(gl.sum(gl.reshape(tile, (2, 4, 2, 8, HALF)), 0), 1)  # each thread's four rows
    for _ in gl.static_range(3):
        parts = gl.convert_layout(parts, _with_halves_in_a_thread(parts.shape[1]))
        parts = gl.sum(gl.reshape(parts, (4, 2, parts.shape[1] // 2, HALF)), 1)
    parts = gl.reshape(parts, (4, HALF))
    column = first_column + gl.arange(0, HALF, gl.SliceLayout(0, parts.type.layout))[None, :]
    column, parts = gl.broadcast(column, parts)
    gl.atomic_add(sums + column, parts, column < count, sem="relaxed")


@gluon.jit
def _barriers(count: tl.constexpr) -> gl.shared_memory_descriptor:
    barriers = gl.allocate_shared_memory(gl.int64, [count, 1], mbarrier.MBarrierLayout())
    for number in gl.static_range(count):
        mbarrier.init(barriers.index(number), count=1)
    return barriers


@gluon.jit
def _room(
    like: tma.tensor_descriptor, count: tl.constexpr, rows: tl.constexpr, columns: tl.constexpr
) -> gl.shared_memory_descriptor:
    return gl.allocate_shared_memory(like.dtype, [count, 1, rows, columns], like.layout)


@gluon.jit
def _flat(room: gl.shared_memory_descriptor) -> gl.shared_memory_descriptor:
    return room.reshape([room.shape[1], room.shape[2]])


@gluon.jit
def _fetch(
    matrices: tma.tensor_descriptor,
    row: tl.tensor,
    column: tl.tensor,
    barrier: gl.shared_memory_descriptor,
    room: gl.shared_memory_descriptor,
) -> None:
    member = gl.minimum(gl.program_id(1), matrices.shape[0] - 1)
    _copy_in(matrices, [member, row, column], barrier, room)


@gluon.jit
def _corner(tile: tl.tensor) -> tl.tuple:
    return tile // STRIPS * SIDE, tile % STRIPS * (PARTS * HALF)


@gluon.jit
def _load(a: tma.tensor_descriptor, weights: tl.tuple, ring: tl.tuple, tiles: tl.tensor) -> None:
    lefts, rights, filled, emptied = ring
    count = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = _corner(tile)
        for start in range(0, a.shape[2], STEP):
            stage = count % STAGES
            mbarrier.wait(emptied.index(stage), (count // STAGES & 1) ^ 1)  # the first time round, that has passed
            mbarrier.expect(filled.index(stage), 2 * SIDE * 128)
            _fetch(a, row, start, filled.index(stage), lefts.index(stage))
            for half in gl.static_range(2):
                b, first = weights[half % len(weights)], column + half % PARTS * HALF
                if TRANSPOSED:
                    _fetch(b, first, start, filled.index(stage), rights.index(stage).slice(half * HALF, HALF, 1))
                else:
                    _fetch(b, start, first, filled.index(stage), rights.index(stage).slice(half * HALF, HALF, 2))
            count += 1


@gluon.jit
def _step(ring: tl.tuple, count: tl.tensor, total: tl.tensor, adds: tl.constexpr) -> tl.tensor:
    """Starts the product of the operands that were loaded as number `count`."""
    lefts, rights, filled, _ = ring
    stage = count % STAGES
    mbarrier.wait(filled.index(stage), count // STAGES & 1)
    right = _flat(rights.index(stage)).permute((1, 0)) if TRANSPOSED else _flat(rights.index(stage))
    return hopper.warpgroup_mma(_flat(lefts.index(stage)), right, total, use_acc=adds, is_async=True)


@gluon.jit
def _slot(
    slots: gl.shared_memory_descriptor, team: tl.constexpr, part: tl.constexpr, number: tl.constexpr
) -> gl.shared_memory_descriptor:
    return slots.index((team * PARTS + part) * SLOTS + number)


@gluon.jit
def _fetch_given(team: tl.constexpr, reads: tl.tuple, tile: tl.tensor, own: tl.tuple) -> None:
    slots, _, arrived = own
    row, column = _corner(tile)
    tma.store_wait(0)  # the last tile's results have left the slots
    mbarrier.expect(arrived.index(team), len(reads) * PARTS * SIDE * HALF * slots.dtype.primitive_bitwidth // 8)
    for part in gl.static_range(PARTS):
        for number in gl.static_range(len(reads)):
            _fetch(reads[number], row, column + part * HALF, arrived.index(team), _slot(slots, team, part, number))


@gluon.jit
def _finish(
    team: tl.constexpr,
    epilogue: tl.constexpr,
    matrices: tl.tuple,
    slots: gl.shared_memory_descriptor,
    tile: tl.tensor,
    total: tl.tensor,
) -> None:
    reads, writes, others = matrices
    row, first_column = _corner(tile)
    halves = gl.split(gl.permute(gl.reshape(total, (SIDE, 2, HALF)), (0, 2, 1)))
    for part in gl.static_range(PARTS):
        column = first_column + part * HALF
        given: tl.tuple = ()
        for number in gl.static_range(len(reads)):
            given += (_flat(_slot(slots, team, part, number)).load(TILE),)
        results = epilogue((as_tile(halves[part]), as_tile(halves[1])), given, row, column, others)
        for number in gl.static_range(len(writes)):
            _flat(_slot(slots, team, part, number)).store(results[number].to(slots.dtype))
        hopper.fence_async_shared()
        for number in gl.static_range(len(writes)):
            _copy_out(writes[number], [gl.program_id(1), row, column], _slot(slots, team, part, number))


@gluon.jit
def _team(
    team: tl.constexpr,
    epilogue: tl.constexpr,
    matrices: tl.tuple,
    ring: tl.tuple,
    own: tl.tuple,
    tiles: tl.tensor,
    steps: tl.tensor,
) -> None:
    reads, emptied = matrices[0], ring[3]
    slots, turns, arrived = own
    for tile in range(gl.program_id(0) + team * gl.num_programs(0), tiles, 2 * gl.num_programs(0)):
        done = tile // (2 * gl.num_programs(0))  # of this team's tiles
        first = (2 * done + team) * steps
        mbarrier.wait(turns.index(team), (done & 1) ^ (1 - team))
        running = _step(ring, first, gl.zeros((SIDE, SIDE), gl.float32, WHOLE_TILE), False)
        if len(reads) > 0:
            _fetch_given(team, reads, tile, own)
        for count in range(first + 1, first + steps):
            running = _step(ring, count, running, True)
            hopper.warpgroup_mma_wait(1, (running,))
            mbarrier.arrive(emptied.index((count - 1) % STAGES))
        mbarrier.arrive(turns.index(1 - team))
        total = hopper.warpgroup_mma_wait(0, (running,))
        mbarrier.arrive(emptied.index((first + steps - 1) % STAGES))
        if len(reads) > 0:
            mbarrier.wait(arrived.index(team), done & 1)
        else:
            tma.store_wait(0)
        _finish(team, epilogue, matrices, slots, tile, total)
    tma.store_wait(0)


@gluon.jit
def relay(epilogue: tl.constexpr, a: tma.tensor_descriptor, weights: tl.tuple, matrices: tl.tuple) -> None:
    """matrices: those that the epilogue reads in tiles, those that it writes so, and its other arguments."""
    rights = _room(a, STAGES, SIDE if TRANSPOSED else STEP, STEP if TRANSPOSED else SIDE)
    ring = _room(a, STAGES, SIDE, STEP), rights, _barriers(STAGES), _barriers(STAGES)
    own = _room((matrices[0] + matrices[1])[0], 2 * PARTS * SLOTS, SIDE, HALF), _barriers(2), _barriers(2)
    tiles, steps = gl.cdiv(a.shape[1], SIDE) * STRIPS, gl.cdiv(a.shape[2], STEP)
    hopper.fence_async_shared()
    await_previous_kernel()
    gl.warp_specialize(
        [
            (_team, (0, epilogue, matrices, ring, own, tiles, steps)),
            (_team, (1, epilogue, matrices, ring, own, tiles, steps)),
            (_load, (a, weights, ring, tiles)),
        ],
        [4, 1],  # the warps of the last two, and their registers. The first has as many as the second.
        [232, 40],
    )

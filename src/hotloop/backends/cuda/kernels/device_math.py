"""Device functions that every kernel, generated or written, may call."""

import triton
import triton.language as tl

OVERLAPS = tl.constexpr(False)  # switched on for cards with programmatic dependent launch


@triton.jit
def await_previous_kernel() -> None:
    """Comes before any memory access. Waits for the kernel before, and lets the one after be set up meanwhile."""
    if OVERLAPS:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()


@triton.jit
def larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def to_real(x: tl.tensor) -> tl.tensor:
    return tl.where(x, 1.0, 0.0) if x.dtype == tl.int1 else x.to(tl.float32)  # a choice is quicker than a conversion


@triton.jit
def expm1(x: tl.tensor) -> tl.tensor:
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    return tl.where(tl.abs(x) < 0.125, series, tl.exp(x) - 1)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    decay = expm1(-2 * tl.abs(x))
    return tl.where(x < 0, decay, -decay) / (decay + 2)


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    """In five instructions. `tl.exp` and a division take twice as many, to care for subnormal numbers."""
    root = tl.rsqrt(1 + tl.exp2(x * -1.4426950408889634))
    return root * root


@triton.jit
def rotate(x: tl.tensor, positions: tl.tensor, turns: tl.tensor) -> tl.tensor:
    """`ops.tokens.rotation.rotate` of a tile, by a column of positions and a row of turns.

    Whole turns drop out exactly, so the card's own sine and cosine serve, which are within 1e-6 for half a turn.
    """
    x, angles = tl.broadcast(x, positions * turns)
    even, odd = tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))
    t, _ = tl.split(tl.reshape(angles, (x.shape[0], x.shape[1] // 2, 2)))
    t -= (t + 12582912.0) - 12582912.0  # adding 1.5 * 2 ** 23 rounds to a whole number
    both: tl.constexpr = "sin.approx.ftz.f32 $0, $2; cos.approx.ftz.f32 $1, $2;"
    sine, cosine = tl.inline_asm_elementwise(
        both, "=f,=f,f", [t * 6.283185307179586], (tl.float32, tl.float32), True, 1
    )
    return tl.reshape(tl.join(even * cosine - odd * sine, even * sine + odd * cosine), x.shape)


@triton.jit
def to_tf32(x: tl.tensor) -> tl.tensor:
    """The nearest number with ten bits of fraction. Tensor cores cut the other 13 off, which shrinks every product.

    Half of the last place is added as a number. Added to the bits, it would carry a NaN over into a zero.
    """
    signed_power_of_two = (x.to(tl.int32, bitcast=True) & -(1 << 23)).to(tl.float32, bitcast=True)
    raised = x + signed_power_of_two * (1 / (1 << 11))
    return (raised.to(tl.int32, bitcast=True) & -(1 << 13)).to(tl.float32, bitcast=True)


@triton.jit
def folded(tile: tl.tensor, rows: tl.constexpr) -> tl.tensor:
    """The sum of a tile's blocks of so many rows."""
    return tl.sum(tl.reshape(tile, (tile.shape[0] // rows, rows, tile.shape[1])), 0)


@triton.jit
def column_sums(tile: tl.tensor, halvings: tl.constexpr) -> tl.tensor:
    """`tl.sum(tile, 0)`, for `2 ** halvings` rows that different warps hold.

    Triton's own sum across warps meets 32-way bank conflicts where a thread holds eight neighbouring columns. Splitting
    moves the same numbers through swizzled shared memory.
    """
    tile = tl.trans(tile)
    for _ in tl.static_range(halvings):
        even, odd = tl.split(tl.reshape(tile, (tile.shape[0], tile.shape[1] // 2, 2)))
        tile = even + odd
    return tl.reshape(tile, (tile.shape[0],))


@triton.jit
def search(offsets: tl.tensor, row: tl.tensor, count: tl.constexpr, bits: tl.constexpr) -> tl.tensor:
    """`ops.sequences.search` in offsets[count], one bit of the answer at a time."""
    place = row * 0
    for bit in tl.static_range(bits):
        later = tl.minimum(place + (1 << (bits - 1 - bit)), count - 1)
        place = tl.where(tl.load(offsets + later) <= row, later, place)
    return place


@triton.jit
def mix(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """`ops.random.mix_bits`."""
    bits = tl.cast(key, tl.uint32) + tl.cast(counter, tl.uint32) * 0x9E3779B9
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return (bits ^ (bits >> 16)).to(tl.int32)


@triton.jit
def read_tile(matrices: tl.tensor_descriptor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    """Through the copy engine, from this program's member's matrix, or from the one that all members share."""
    tile = matrices.load([tl.minimum(tl.program_id(1), matrices.shape[0] - 1), row, column])
    return tl.reshape(tile, (tile.shape[1], tile.shape[2]))


@triton.jit
def write_tile(matrices: tl.tensor_descriptor, row: tl.tensor, column: tl.tensor, tile: tl.tensor) -> None:
    tile = tl.reshape(tile.to(matrices.dtype), (1, tile.shape[0], tile.shape[1]))
    matrices.store([tl.program_id(1), row, column], tile)

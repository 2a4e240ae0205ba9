import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel


@triton.jit
def cached_attention(
    merged: tl.tensor,
    cache: tl.tensor,
    ancestry: tl.tensor,
    position: tl.tensor,
    result: tl.tensor,
    rows: tl.constexpr,
    heads: tl.constexpr,
    size: tl.constexpr,
    tile: tl.constexpr,
    merged_pitch: tl.constexpr,
    cache_pitch: tl.constexpr,
    ancestry_pitch: tl.constexpr,
    result_pitch: tl.constexpr,
) -> None:
    """`ops.attention.cached_attention`, for heads of `size` columns.

    merged[rows, 3 width], cache[positions * rows, 2 width], ancestry[rows, positions], result[rows, width]. A single
    query gives tensor cores nothing to do, so a program takes one head of one row, and 16 positions at a time.
    """
    await_previous_kernel()
    width: tl.constexpr = heads * size
    row = (tl.program_id(0) // heads).to(tl.int64)
    column = tl.program_id(0) % heads * size + tl.arange(0, tile)
    inside = tl.arange(0, tile) < size
    now = tl.load(position)
    own = merged + row * merged_pitch + column
    query = tl.load(own, inside, 0).to(tl.float32) * size**-0.5
    key = tl.load(own + width, inside, 0)
    value = tl.load(own + 2 * width, inside, 0)
    slot = cache + (now * rows + row) * cache_pitch + column
    tl.store(slot, key, inside)
    tl.store(slot + width, value, inside)

    top = tl.sum(query * key.to(tl.float32))
    total = tl.full((), 1, tl.float32)
    mixed = value.to(tl.float32)
    for start in range(0, now, 16):
        place = start + tl.arange(0, 16)
        writer = tl.load(ancestry + row * ancestry_pitch + place, place < now, 0)
        slots = cache + (place * rows + writer).to(tl.int64)[:, None] * cache_pitch + column[None, :]
        written = (place < now)[:, None] & inside[None, :]
        keys = tl.load(slots, written, 0).to(tl.float32)
        values = tl.load(slots + width, written, 0).to(tl.float32)
        scores = tl.where(place < now, tl.sum(keys * query[None, :], 1), float("-inf"))
        higher = tl.maximum(top, tl.max(scores))
        weights = tl.exp(scores - higher)
        total = total * tl.exp(top - higher) + tl.sum(weights)
        mixed = mixed * tl.exp(top - higher) + tl.sum(weights[:, None] * values, 0)
        top = higher
    tl.store(result + row * result_pitch + column, mixed / total, inside)
    if result_pitch > width:
        padding = width + tl.arange(0, 64)
        tl.store(result + row * result_pitch + padding, 0, padding < result_pitch)

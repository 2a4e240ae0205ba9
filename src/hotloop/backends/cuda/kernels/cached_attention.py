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
    query gives tensor cores nothing to do, so a program takes one head of one row, and several positions at a time.
    Each such lane has a softmax of its own, and they are joined at the end. All tiles have one shape, so that nothing
    passes through shared memory, where threads that hold copies of a sum would write to one place.
    """
    await_previous_kernel()
    width: tl.constexpr = heads * size
    lanes: tl.constexpr = 16 if tile <= 64 else 8  # more would spill registers
    row = (tl.program_id(0) // heads).to(tl.int64)
    lane, offset = tl.broadcast(tl.arange(0, lanes)[:, None], tl.arange(0, tile)[None, :])
    column, inside = tl.program_id(0) % heads * size + offset, offset < size
    now = tl.load(position)
    own = merged + row * merged_pitch + column
    query = tl.load(own, inside, 0).to(tl.float32) * size**-0.5
    key = tl.load(own + width, inside, 0)
    value = tl.load(own + 2 * width, inside, 0)
    slot = cache + (now * rows + row) * cache_pitch + column
    tl.store(slot, key, inside & (lane == 0))
    tl.store(slot + width, value, inside & (lane == 0))

    # Every lane starts from its share of the new token.
    top = tl.sum(query * key.to(tl.float32), 1, keep_dims=True)
    total = tl.full((lanes, 1), 1 / lanes, tl.float32)
    mixed = value.to(tl.float32) * (1 / lanes)
    for start in range(0, now, lanes):
        place = start + tl.arange(0, lanes)[:, None]
        writer = tl.load(ancestry + row * ancestry_pitch + place, place < now, 0)
        slots = cache + (place * rows + writer).to(tl.int64) * cache_pitch + column
        keys = tl.load(slots, (place < now) & inside, 0).to(tl.float32)
        values = tl.load(slots + width, (place < now) & inside, 0).to(tl.float32)
        scores = tl.where(place < now, tl.sum(keys * query, 1, keep_dims=True), float("-inf"))
        higher = tl.maximum(top, scores)
        weights, fading = tl.exp(scores - higher), tl.exp(top - higher)
        total = total * fading + weights
        mixed = mixed * fading + weights * values
        top = higher
    fading = tl.exp(top - tl.max(top, 0, keep_dims=True))
    mixed = tl.sum(mixed * fading, 0, keep_dims=True) / tl.sum(total * fading, 0, keep_dims=True)
    tl.store(result + row * result_pitch + column, mixed, inside & (lane == 0))
    if result_pitch > width:
        padding = width + tl.arange(0, 64)
        tl.store(result + row * result_pitch + padding, 0, padding < result_pitch)

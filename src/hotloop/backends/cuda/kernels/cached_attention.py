import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel


@triton.jit
def cached_attention(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    cache: tl.tensor,
    ancestry: tl.tensor,
    start: tl.tensor,
    step: tl.tensor,
    result: tl.tensor,
    rows: tl.constexpr,
    heads: tl.constexpr,
    group: tl.constexpr,
    size: tl.constexpr,
    tile: tl.constexpr,
    lanes: tl.constexpr,
    scale: tl.constexpr,
    window: tl.constexpr,
    queries_pitch: tl.constexpr,
    keys_pitch: tl.constexpr,
    values_pitch: tl.constexpr,
    cache_pitch: tl.constexpr,
    ancestry_pitch: tl.constexpr,
    result_pitch: tl.constexpr,
    result_columns: tl.constexpr,
) -> None:
    """`ops.tokens.attention.cached_attention`, for heads of `size` columns.

    queries and result[rows, width], keys and values[rows, key width], cache[slots, 2 key width],
    ancestry[rows, positions] and start[rows]. The first head of each group writes the cache.

    A single query gives tensor cores nothing to do, so a program takes one head of one row, and several positions at a
    time. Each such lane has a softmax of its own, and they are joined at the end. All tiles have one shape, or else
    threads that hold copies of a sum would write to one place in shared memory.
    """
    await_previous_kernel()
    width: tl.constexpr = heads * size
    key_width: tl.constexpr = width // group
    row, head = (tl.program_id(0) // heads).to(tl.int64), tl.program_id(0) % heads
    lane, offset = tl.broadcast(tl.arange(0, lanes)[:, None], tl.arange(0, tile)[None, :])
    column, key_column, inside = head * size + offset, head // group * size + offset, offset < size
    steps_done = tl.load(step)
    now = tl.load(start + row) + steps_done
    query = tl.load(queries + row * queries_pitch + column, inside, 0).to(tl.float32) * scale
    key = tl.load(keys + row * keys_pitch + key_column, inside, 0)
    value = tl.load(values + row * values_pitch + key_column, inside, 0)
    slot = cache + (steps_done * rows + row) * cache_pitch + key_column
    writes = inside & (lane == 0) & (head % group == 0)
    tl.store(slot, key, writes)
    tl.store(slot + key_width, value, writes)

    # Every lane starts from its share of the new token.
    top = tl.sum(query * key.to(tl.float32), 1, keep_dims=True)
    total = tl.full((lanes, 1), 1 / lanes, tl.float32)
    mixed = value.to(tl.float32) * (1 / lanes)
    for first in range(tl.maximum(now + 1 - window, 0) if window else 0, now, lanes):
        place = first + tl.arange(0, lanes)[:, None]
        held_in = tl.load(ancestry + row * ancestry_pitch + place, place < now, 0)
        slots = cache + held_in.to(tl.int64) * cache_pitch + key_column
        old_keys = tl.load(slots, (place < now) & inside, 0).to(tl.float32)
        old_values = tl.load(slots + key_width, (place < now) & inside, 0).to(tl.float32)
        scores = tl.where(place < now, tl.sum(old_keys * query, 1, keep_dims=True), float("-inf"))
        higher = tl.maximum(top, scores)
        weights, fading = tl.exp(scores - higher), tl.exp(top - higher)
        total = total * fading + weights
        mixed = mixed * fading + weights * old_values
        top = higher
    top = tl.where(inside, top, 0)  # which gives it that shape
    fading = tl.exp(top - tl.max(top, 0, keep_dims=True))
    mixed = tl.sum(mixed * fading, 0, keep_dims=True) / tl.sum(total * fading, 0, keep_dims=True)
    tl.store(result + row * result_pitch + column, mixed, inside & (lane == 0))
    if result_columns > width:
        padding = width + tl.arange(0, 64)
        tl.store(result + row * result_pitch + padding, 0, padding < result_columns)

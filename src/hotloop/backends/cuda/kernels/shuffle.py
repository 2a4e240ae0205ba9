import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel, mix


@triton.jit
def shuffle(
    order: tl.tensor, count: tl.tensor, key: tl.tensor, bits: tl.tensor, rounds: tl.constexpr, block: tl.constexpr
) -> None:
    """Writes `ops.random.permutation(count, key)` to order[count]. A block repeats until all of it has landed."""
    await_previous_kernel()
    position = tl.program_id(0) * block + tl.arange(0, block)
    mask = (1 << bits) - 1
    value = position
    pending = position < count
    while tl.max(pending.to(tl.int32)) > 0:
        left = value >> bits
        right = value & mask
        for turn in tl.static_range(rounds):
            mixed = (left + mix(mix(key, turn), right)) & mask
            left = right
            right = mixed
        value = tl.where(pending, (left << bits) | right, value)
        pending = pending & (value >= count)
    tl.store(order + position, value, position < count)


@triton.jit
def shuffle_each(orders: tl.tensor, settings: tl.tensor, rounds: tl.constexpr, block: tl.constexpr) -> None:
    """For one member of a pack, whose settings[3] are the count, the key and the bits. The host has written those."""
    shuffle(orders, tl.load(settings), tl.load(settings + 1), tl.load(settings + 2), rounds, block)

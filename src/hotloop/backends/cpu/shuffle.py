"""`ops.random.permutation`, in a few NumPy calls. Its own many would take as long as a small network's epoch."""

import numpy as np
from numpy.typing import NDArray

from hotloop.ops.random import SHUFFLE_ROUNDS, half_bits, mix_bits

_PIECE = 1 << 15  # positions, which stay in the cache through all rounds


def shuffled(count: int, key: int) -> NDArray[np.uint32]:
    """It tabulates each round's function, and then the whole network, so that applying it again is one lookup."""
    bits = half_bits(count)
    mask, size = (1 << bits) - 1, 1 << 2 * bits
    rounds = mix_bits(mix_bits(key, np.arange(SHUFFLE_ROUNDS))[:, None], np.arange(mask + 1)).astype(np.intp)
    network = np.empty(size, np.uint32)
    for start in range(0, size, _PIECE):
        positions = np.arange(start, min(size, start + _PIECE))
        left, right = positions >> bits, positions & mask
        for function in rounds:
            left, right = right, (left + function.take(right)) & mask
        network[start : start + _PIECE] = left << bits | right
    order = network[:count].copy()
    pending = np.flatnonzero(order >= count)
    while len(pending):
        order[pending] = further = network.take(order.take(pending))
        pending = pending[further >= count]
    return order

"""Counter-based random numbers: a pure function of a key and a position, the same on every backend."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.ops.pointwise import cos, define, log, maximum, relu, sqrt, where
from hotloop.ops.tensor import Operand, Tensor, column_index, pointwise, row_index


def mix_bits(key: Any, counter: Any) -> NDArray[np.int32]:
    """32 well-mixed bits from two 32-bit integers: a Weyl sequence through MurmurHash3's finalizer."""
    key, counter = (np.atleast_1d(x).astype(np.uint32) for x in (key, counter))
    bits = key + counter * np.uint32(0x9E3779B9)
    bits ^= bits >> 16
    bits *= np.uint32(0x85EBCA6B)
    bits ^= bits >> 13
    bits *= np.uint32(0xC2B2AE35)
    bits ^= bits >> 16
    return bits.view(np.int32)


define("mix", mix_bits, None)


def mix(key: Tensor, counter: Operand) -> Tensor:
    return pointwise("mix", key, counter)


def keep_from(rate: float) -> int:
    """The least random integer at which dropout keeps an element."""
    return min(round(rate * 2**32) - 2**31, 2**31 - 1)


def dropout(x: Tensor, rate: float, key: Tensor) -> Tensor:
    """Zeroes each element with probability `rate` and scales the rest up. The mask depends on key, row and column."""
    bits = mix(mix(key, row_index(x.rows)), column_index(x.width))
    is_kept = bits >= keep_from(rate)
    if x.op == "relu":  # it can do the dropping, and its gradient then needs only the result: no mask, and no input
        return relu(x.inputs[0] / (1 - rate) + where(is_kept, 0.0, -math.inf))
    return x * is_kept / (1 - rate)


def normal_noise(like: Tensor, key: Tensor) -> Tensor:
    """Standard normal numbers in the shape of `like`, each from two random integers (the Box-Muller transform)."""
    bits = mix(mix(key, row_index(like.rows)), column_index(like.width))
    chance = maximum(abs(bits), 1) * 2**-31
    # Near 1, a GPU's logarithm may come out just above zero.
    return sqrt(abs(2 * log(chance))) * cos(mix(bits, 1) * (math.pi * 2**-31))


SHUFFLE_ROUNDS = 8


def half_bits(count: int) -> int:
    """The width of each half of the Feistel network that permutes `count` positions."""
    return max(2, ((count - 1).bit_length() + 1) // 2)


def permutation(count: int, key: int) -> NDArray[np.int32]:
    """A shuffle of 0..count-1 in which each position is computed alone, so that a GPU needs no sort.

    A Feistel network permutes the next power of four, and is applied again to whatever lands past the end.
    """
    bits = half_bits(count)
    mask = (1 << bits) - 1
    keys = mix_bits(key, np.arange(SHUFFLE_ROUNDS))
    order = np.arange(count, dtype=np.uint32)
    pending = np.arange(count)
    while len(pending):
        left, right = order[pending] >> bits, order[pending] & mask
        for round_key in keys:
            left, right = right, (left + mix_bits(round_key, right).view(np.uint32)) & mask
        order[pending] = left << bits | right
        pending = pending[order[pending] >= count]
    return order.view(np.int32)

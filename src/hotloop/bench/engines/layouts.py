"""How the peers arrange a network's weights, where another arrangement than the benchmark's is faster for them.

A layout only moves numbers. Adam treats each number alone, so the training is the same.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.bench.workloads.networks import DecoderNetwork, Network, Weights


class Layout:
    """The benchmark's own arrangement."""

    def to_peer(self, weights: Weights) -> Weights:
        return weights

    def from_peer(self, weights: Weights) -> Weights:
        """It serves for gradients too."""
        return weights


class DecoderLayout(Layout):
    """SwiGLU's gate and up are one product, `gate_up`, and each rotary pair lies in the two halves of its head.

    A head's queries and keys have their columns in the same new order, so their dot products do not change.
    """

    def __init__(self, network: DecoderNetwork) -> None:
        self._blocks = [f"blocks.{layer}" for layer in range(network.layers)]
        pairs = np.arange(2 * network.width).reshape(2 * network.heads, network.head_size // 2, 2)
        values = np.arange(2 * network.width, 3 * network.width)
        self._columns = np.concatenate([pairs.swapaxes(1, 2).reshape(-1), values])

    def to_peer(self, weights: Weights) -> Weights:
        arranged = dict(weights)
        for block in self._blocks:
            qkv = f"{block}.attention.qkv.weight"
            arranged[qkv] = weights[qkv].take(self._columns, axis=1)
            parts = [arranged.pop(f"{block}.feed_forward.{part}.weight") for part in ("gate", "up")]
            arranged[f"{block}.feed_forward.gate_up.weight"] = np.hstack(parts)
        return arranged

    def from_peer(self, weights: Weights) -> Weights:
        arranged = dict(weights)
        for block in self._blocks:
            qkv = f"{block}.attention.qkv.weight"
            arranged[qkv] = weights[qkv].take(np.argsort(self._columns), axis=1)
            gate, up = np.hsplit(arranged.pop(f"{block}.feed_forward.gate_up.weight"), 2)
            arranged |= {f"{block}.feed_forward.gate.weight": gate, f"{block}.feed_forward.up.weight": up}
        return arranged


_LAYOUTS: dict[type[Network], Callable[[Any], Layout]] = {DecoderNetwork: DecoderLayout}


def layout_of(network: Network) -> Layout:
    return _LAYOUTS[type(network)](network) if type(network) in _LAYOUTS else Layout()

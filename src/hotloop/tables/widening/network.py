"""A table's network at a common width. With zeros in its extra inputs and weights, it computes just the same."""

import math
from dataclasses import dataclass

import numpy as np

from hotloop import nn, ops
from hotloop.ir import Rows
from hotloop.nn.column_embedding import softly_bounded
from hotloop.ops import Tensor
from hotloop.ops.pointwise import equal
from hotloop.ops.tensor import real, row_index
from hotloop.sizes import next_power_of_two

# A step with few rows waits for its launches, and takes hardly longer at these widths than at any smaller ones.
_LEAST_INPUTS = 64
_LEAST_EMBEDDED = 512
_UNUSED, _NUMBER, _WAVE, _CODE = 0.0, 1.0, 2.0, 3.0


def common_width(inputs: int) -> int:
    return max(_LEAST_INPUTS, next_power_of_two(inputs))


def can_be_widened(network: nn.Layer) -> bool:
    """Not with lookups, whose tables have sizes of their own."""
    return isinstance(network, nn.Sequential) and isinstance(
        network.layers[0], nn.ColumnEmbedding | nn.Dropout | nn.Dense
    )


def widened(network: nn.Layer, inputs: int) -> nn.Layer:
    """It takes `common_width(inputs)` columns. Each of `network`'s parameters is the start of its own of that name."""
    assert isinstance(network, nn.Sequential)
    first, *others = network.layers
    return nn.Sequential(_WideEmbedding(first, inputs), *others) if isinstance(first, nn.ColumnEmbedding) else network


@dataclass(frozen=True)
class _WideEmbedding(nn.Layer):
    """The result of `embedding` for the first `inputs` columns, then zeros.

    What each column is for is an array here, since a count would become part of a kernel.
    """

    embedding: nn.ColumnEmbedding
    inputs: int

    def forward(self, scope: nn.Scope, x: Tensor) -> Tensor:
        numbers = self.inputs - len(self.embedding.categories)
        waves, codes = numbers * self.embedding.frequencies, sum(self.embedding.categories)
        used = numbers + waves + codes
        width = max(_LEAST_EMBEDDED, next_power_of_two(used))
        kind = ops.constant(np.repeat([_NUMBER, _WAVE, _CODE, _UNUSED], [numbers, waves, codes, width - used]))
        is_bounded = ops.constant(np.arange(x.width) < (numbers if waves else 0)) > 0
        source, frequency, phase, code = (
            scope.parameter(name, (width,), 0.0) for name in ("source", "frequency", "phase", "code")
        )

        copies = ops.where(is_bounded, softly_bounded(x), x) @ real(equal(row_index(Rows(x.width)), source))
        wave = ops.cos(copies * (frequency * math.tau) + phase * math.tau)
        y = ops.where(equal(kind, _NUMBER), copies, 0)
        y = ops.where(equal(kind, _WAVE), wave, y)
        return ops.where(equal(kind, _CODE), real(equal(copies, code)), y)

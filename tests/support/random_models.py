"""Seeded random models: layers, branches and shared parameters at widths on both sides of each fusion rule.

They are smooth, because a chain of rounded layers cannot be kept off a kink.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hotloop import nn, ops
from tests.support.models import Traced

WIDTHS = (3, 16, 17, 31, 33, 64, 65, 100, 130)
ACTIVATIONS = ("identity", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid")


@dataclass(frozen=True)
class Problem:
    model: nn.Layer
    loss: nn.Loss
    X: np.ndarray
    y: np.ndarray
    sample_weight: np.ndarray | None


def _gated(scope, x):
    return scope.apply("gate", nn.Dense(x.width, "sigmoid"), x) * scope.apply("value", nn.Dense(x.width), x) + x


def _shared(scope, x):
    layer = nn.Dense(x.width, "tanh")
    return scope.apply("twice", layer, x + scope.apply("twice", layer, x))


def _scaled_by_row(scope, x):
    return x * scope.apply("scale", nn.Dense(1, ops.softplus), x)


def _masked_twice(scope, x):
    """A comparison that is kept for two uses. Both sides agree where it flips, in value and in slope."""
    y = scope.apply("inner", nn.Dense(x.width), x)
    positive = y > 0
    return ops.where(positive, y, ops.tanh(y)) + positive * y**3


def _recut(cuts, order):
    """Slices between the cuts, some changed and some not, joined in another order."""

    def forward(scope, x):
        y = scope.apply("inner", nn.Dense(x.width), x)
        edges = sorted({0, x.width, *(cut % x.width for cut in cuts)})
        parts = [y[:, start:stop] for start, stop in pairwise(edges)]
        ways = ops.tanh, lambda part: part, lambda part: part * y[:, 0]
        return x + ops.concat([ways[(order + at) % 3](part) for at, part in enumerate(reversed(parts))])

    return Traced(forward)


def _side_by_side(*layers):
    return Traced(lambda scope, x: ops.concat([scope.apply(str(at), layer, x) for at, layer in enumerate(layers)]))


def _halves_gated(scope, x):
    both = scope.apply("both", nn.Dense(2 * x.width), x)
    return x + ops.silu(both[:, : x.width]) * both[:, x.width :]


def _noisy(scope, x):
    return x * ops.constant(np.linspace(0.5, 1.5, x.width)) + scope.noise(x) / 4


def _with_table(scope, x):
    row = ops.take(scope.parameter("table", (5, x.width), nn.normal(0.5)), ops.minimum(ops.row_index(x), 4))
    return x + row + ops.equal(ops.column_index(x), 1)


def _across_rows(scope, x):
    y = scope.apply("inner", nn.Dense(x.width, "tanh"), x)
    return x + ops.log(ops.row_sum(ops.exp(ops.pairwise(y, ops.tanh(x)) / x.width**0.5))) / 8


def _layer(generator, width):
    """A layer and the width of its output."""
    wanted, activation = int(generator.choice(WIDTHS)), str(generator.choice(ACTIVATIONS))
    dense = nn.Dense(wanted, activation, bias=bool(generator.random() < 0.8))
    keeping_width = [
        nn.Dropout(0.2),
        nn.LayerNorm(epsilon=0.1),
        nn.Activation(lambda x: x + ops.softmax(x)),
        nn.Residual(dense, nn.Dense(width)),
        nn.RMSNorm(epsilon=0.1),
        _recut(generator.choice((1, 3, 8, 16, 40, 64, 72), 2).tolist(), int(generator.integers(3))),
        *map(Traced, (_gated, _shared, _scaled_by_row, _masked_twice)),
        *map(Traced, (_halves_gated, _noisy, _with_table, _across_rows)),
    ]
    if (draw := generator.random()) < 0.25:
        return dense, wanted
    if draw < 0.35:
        return _side_by_side(dense, nn.Sequential(), nn.Dense(8)), wanted + width + 8
    return keeping_width[generator.integers(len(keeping_width))], width


def random_problem(seed, most_layers=5):
    generator = np.random.default_rng(seed)
    rows, width = int(generator.choice((1, 7, 17, 33))), int(generator.choice(WIDTHS))
    X = generator.normal(0.5, 1, (rows, width)).astype(np.float32)
    layers = []
    for _ in range(generator.integers(1, most_layers + 1)):
        layer, width = _layer(generator, width)
        layers.append(layer)
    loss = (nn.SquaredError(), nn.BinaryCrossEntropy(), nn.CrossEntropy(0.1))[generator.integers(3)]
    outputs = int(generator.choice((2, 7, 65) if loss.takes_classes else (1, 7, 65)))
    # Targets lean to one side, so that the gradient of a bias does not cancel to noise.
    y = (
        generator.integers(outputs // 2, size=rows)
        if loss.takes_classes
        else generator.uniform(0.7, 1, (rows, outputs))
    )
    sample_weight = generator.uniform(0.5, 2, rows) if generator.random() < 0.3 else None
    return Problem(nn.Sequential(*layers, nn.Dense(outputs)), loss, X, y, sample_weight)


def random_sequence_layers(seed, most_layers=3):
    """A width, and layers that take `(x, sequences)` of it. The last may pool."""
    generator = np.random.default_rng(seed)

    def one_of(*options):
        return options[generator.integers(len(options))]

    heads, size = one_of((1, 16), (2, 6), (4, 8), (6, 12))

    def mixer():
        convolution = nn.CausalConv(heads * size, one_of(1, 2, 4), one_of(*ACTIVATIONS), dilation=one_of(1, 3))
        attention = nn.Attention(
            heads,
            causal=one_of(True, False),
            kv_heads=one_of(*(x for x in range(1, heads + 1) if heads % x == 0)),
            rotary=one_of(None, nn.Rotary(100)),
            window=one_of(None, 2, 17),
            scale=one_of(None, 0.2),
            bias=False,  # that of the keys may have no gradient, and so no relative error
        )
        return one_of(convolution, attention, attention)

    def layer():
        feed_forward = one_of(nn.SwiGLU(one_of(*WIDTHS)), nn.FeedForward(one_of(*WIDTHS), one_of(*ACTIVATIONS)))
        block = nn.Block(mixer(), feed_forward, one_of(nn.RMSNorm(), nn.LayerNorm()), one_of(True, False))
        return one_of(block, block, mixer(), nn.LearnedPositions(40))

    layers = [layer() for _ in range(generator.integers(1, most_layers + 1))]
    return heads * size, (*layers, *one_of((), (nn.Pooling(one_of("mean", "first", "last")),)))

"""Seeded random models: layers, branches and shared parameters at widths on both sides of each fusion rule.

They are smooth, because a chain of rounded layers cannot be kept off a kink.
"""

from dataclasses import dataclass

import numpy as np

from hotloop import nn, ops
from tests.support.models import Traced

WIDTHS = (3, 16, 17, 31, 33, 64, 65, 100, 130)
ACTIVATIONS = ("identity", "gelu", "silu", "tanh", "sigmoid")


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


def _layer(generator, width):
    """A layer and the width of its output."""
    wanted, activation = int(generator.choice(WIDTHS)), str(generator.choice(ACTIVATIONS))
    dense = nn.Dense(wanted, activation, bias=bool(generator.random() < 0.8))
    keeping_width = [
        nn.Dropout(0.2),
        nn.LayerNorm(epsilon=0.1),
        nn.Activation(lambda x: x + ops.softmax(x)),
        nn.Residual(dense, nn.Dense(width)),
        *map(Traced, (_gated, _shared, _scaled_by_row, _masked_twice)),
    ]
    if generator.random() < 0.35:
        return dense, wanted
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

"""Small layers, losses and data sets that make the engine's behaviour easy to observe."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hotloop import nn, ops


@dataclass(frozen=True)
class Traced(nn.Layer):
    """A function of `(scope, x)` as a layer."""

    function: Callable

    def forward(self, scope, x):
        return self.function(scope, x)


class Probe(nn.Loss):
    """The sum of outputs times targets, so that the targets are the gradient of each row's loss."""

    def of_rows(self, outputs, targets):
        return ops.row_sum(outputs * targets)


def row_table(width):
    """Given an identity matrix, its output is its one parameter, `table`: each example has a row to itself."""
    return Traced(lambda scope, x: x @ scope.parameter("table", (x.width, width), 0.0))


def small_network(outputs=1, dropout=0.0):
    """Most tests of the trainer share this and `small_data`, and so share their compiled kernels."""
    return nn.Sequential(nn.Dense(12, "tanh"), nn.Dropout(dropout), nn.Dense(outputs))


def small_data(rows=32, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((rows, 5), np.float32)
    return X, (np.sin(X[:, :1]) + X[:, 1:2] + 1).astype(np.float32)


def launches(trainer, title="training step"):
    return int(re.search(rf"^{title} on .*: (\d+) launches$", trainer.describe(), re.MULTILINE)[1])

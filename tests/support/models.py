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


@dataclass(frozen=True)
class TwoTables(nn.Layer):
    """A number for each token, from two tables: one of vectors, which is looked up twice, and one of biases."""

    count: int = 40
    width: int = 6
    sparse: bool = True

    def forward(self, scope, tokens):
        vectors = nn.Lookup(self.count, self.width, self.sparse)
        hidden = scope.apply("vectors", vectors, tokens) * scope.apply("vectors", vectors, tokens.positions)
        bias = scope.apply("biases", nn.Lookup(self.count, 1, self.sparse), tokens)
        return scope.apply("head", nn.Dense(1), ops.tanh(hidden)) + bias


def tagged_tokens(sequences=21, seed=0):
    """Ids below 30 for a `TwoTables`, of which the small ones repeat often and the large ones rest for many batches."""
    generator = np.random.default_rng(seed)
    ids = (30 * generator.random((sequences, 3)) ** 2).astype(np.int32)
    return (ids,), np.sin(ids).astype(np.float32)


def small_data(rows=32, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((rows, 5), np.float32)
    return X, (np.sin(X[:, :1]) + X[:, 1:2] + 1).astype(np.float32)


def launches(trainer, title="training step"):
    return int(re.search(rf"^{title} on .*: (\d+) launches$", trainer.describe(), re.MULTILINE)[1])

"""Choosing and weighting members by rows that they did not train on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.tables.targets import Target
from hotloop.tables.training_rows import Part

_ROUNDS = 12


@dataclass(frozen=True)
class JudgedFold:
    """The numbers of a fold's members, their outputs on its rows, and those rows."""

    members: NDArray[np.intp]
    outputs: NDArray[np.float64]
    rows: Part

    def shares(self, target: Target) -> NDArray[np.float64]:
        _, y, weights = self.rows

        def loss(mixture: NDArray[Any]) -> float:
            return float(np.average(target.row_losses(mixture, y), weights=None if weights is None else weights[:, 0]))

        return greedy_shares(self.outputs, loss)


def greedy_shares(outputs: NDArray[Any], loss: Callable[[NDArray[Any]], float]) -> NDArray[np.float64]:
    """The share of each of one fold's members, from their `outputs` of (members, rows, columns) on that fold.

    It starts from the better half, which guards against the luck of a few rows, and then time and again adds the member
    that lowers the loss of the mean most (Caruana and others, 2004).
    """
    counts = np.zeros(len(outputs))
    counts[np.argsort(list(map(loss, outputs)), kind="stable")[: (len(outputs) + 1) // 2]] = 1
    total = np.tensordot(counts, outputs, 1)
    for _ in range(_ROUNDS if len(outputs) > 1 else 0):
        best = np.argmin([loss((total + own) / (counts.sum() + 1)) for own in outputs])
        counts[best] += 1
        total += outputs[best]
    return counts / counts.sum()

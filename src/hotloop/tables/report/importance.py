"""Permutation importance: how much worse a model does when one column's values are dealt out to the wrong rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import to_host
from hotloop.tables.predictor import Predictor
from hotloop.tables.table import Table
from hotloop.tables.targets import row_losses

_MOST_ROWS = 5_000
_LEAST_ROWS = 100
_PREDICTED_CELLS = 2e9  # in all, which bounds the time on a wide table
_MOST_REPEATS = 5


def permutation_importance(predictor: Predictor, X: Table, y: NDArray[Any]) -> tuple[dict[str, float], int]:
    """The rise in the mean loss for each column that is used, largest first, and the number of rows it was taken on."""
    fitted = predictor.fitted
    preparation = fitted.preparation
    spans = preparation.spans
    generator = np.random.default_rng(0)
    cells_of_row = preparation.width + 10 * (fitted.target.outputs - 1)  # a softmax costs more than an input
    affordable = int(
        np.clip(_PREDICTED_CELLS / (len(fitted.shares) * len(spans) * cells_of_row), _LEAST_ROWS, _MOST_ROWS)
    )
    rows = np.sort(generator.choice(len(y), min(len(y), affordable), replace=False))
    matrix = to_host(preparation.apply(X.take(rows), warn=False))
    encoded = fitted.target.encode(fitted.target.read(y[rows]))

    def loss() -> float:
        pieces = predictor.pieces_of(matrix, exactly=False)
        return float(row_losses(fitted.target, pieces, encoded).mean())

    orders = [generator.permutation(len(rows)) for _ in range(min(_MOST_REPEATS, affordable // len(rows)))]
    intact = loss()
    rises = {}
    for index, span in spans.items():
        original = matrix[:, span]
        losses = []
        for order in orders:
            matrix[:, span] = original[order]
            losses.append(loss())
        matrix[:, span] = original
        rises[preparation.columns[index].name] = float(np.mean(losses)) - intact
    return dict(sorted(rises.items(), key=lambda item: -item[1])), len(rows)

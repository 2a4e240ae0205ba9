"""The columns that `hotloop predict --explain` writes: each row's largest contributions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.scoring.classes import Classes
from hotloop.tables.explaining.explainer import Explainer
from hotloop.tables.explaining.explanation import Explanation
from hotloop.tables.table import Table

_REASONS = 3
_VALUES_AT_ONCE = 1 << 22


def main_reasons(explainer: Explainer, table: Table, predictions: NDArray[Any] | None) -> dict[str, NDArray[Any]]:
    """If each row is given one class, the reasons for that one's probability. Else those for each output."""
    labels = predictions if isinstance(explainer.target, Classes) else None
    size = max(1, _VALUES_AT_ONCE // explainer.values_of_a_row)
    pieces = []
    for start in range(0, len(table), size):
        rows = np.arange(start, min(start + size, len(table)))
        explanation = explainer.explain(table.take(rows), warn=False)
        pieces.append(_of_outputs(explanation, None if labels is None else labels[rows]))
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _of_outputs(explanation: Explanation, labels: NDArray[Any] | None) -> dict[str, NDArray[Any]]:
    values, baselines, names = explanation.values, explanation.base_values, explanation.output_names
    if names is None:
        return _largest(explanation, values, baselines)
    if labels is not None:
        numbers = {name: number for number, name in enumerate(names)}
        rows, predicted = np.arange(len(labels)), [numbers[str(label)] for label in labels]
        return _largest(explanation, values[rows, :, predicted], baselines[rows, predicted])
    return {
        f"{heading}_of_{name}": column
        for number, name in enumerate(names)
        for heading, column in _largest(explanation, values[..., number], baselines[:, number]).items()
    }


def _largest(explanation: Explanation, values: NDArray[Any], baselines: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """`values` are rows by columns. A column that contributes nothing is no reason, and its name is left empty."""
    rows, names = np.arange(len(values)), np.array(explanation.feature_names)
    columns = {"baseline": baselines}
    for rank, places in enumerate(np.argsort(-np.abs(values), axis=1, kind="stable").T[:_REASONS], 1):
        columns[f"reason_{rank}"] = np.where(values[rows, places] != 0, names[places], "")
        columns[f"contribution_{rank}"] = values[rows, places]
    return columns

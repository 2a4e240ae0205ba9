"""From a table to its `Explanation`, in the units of the model's predictions."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import to_host
from hotloop.data.splits import sample_of_rows
from hotloop.errors import InputError
from hotloop.tables.columns.column import Series
from hotloop.tables.columns.number import NumberColumn
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.explaining.background import typical_row
from hotloop.tables.explaining.explanation import Explanation
from hotloop.tables.explaining.shapley import Matrix, Shapley
from hotloop.tables.predictor import Predictor
from hotloop.tables.table import Table, Text, is_dates
from hotloop.tables.targets import Target
from hotloop.tables.targets.numbers import Numbers

_STEPS_OF_A_ROW = 160  # each is a prediction. This sets the default number of samples, within the bounds below
_USUAL_SAMPLES = (2, 8)
_MOST_BACKGROUND_ROWS = 1_000


class Explainer:
    """With no `background`, it takes the model's own. With no `samples`, wider tables get fewer."""

    def __init__(self, predictor: Predictor, background: Matrix | None = None, samples: int | None = None) -> None:
        self._predictor = predictor
        target, preparation = predictor.fitted.target, predictor.fitted.preparation
        self.target = target
        self._decode = target.decode if isinstance(target, Numbers) else target.probabilities
        samples = samples or int(np.clip(_STEPS_OF_A_ROW // (2 * len(preparation.used)), *_USUAL_SAMPLES))
        if background is None:
            background = typical_row(preparation) if preparation.background is None else preparation.background
        self._shapley = Shapley(self._predict, preparation, background, samples)

    @property
    def values_of_a_row(self) -> int:
        return len(self._predictor.fitted.preparation.columns) * len(self._shapley.baseline)

    def explain(self, table: Table, warn: bool = True) -> Explanation:
        preparation = self._predictor.fitted.preparation
        matrix = to_host(preparation.apply(table, warn))
        baseline = self._shapley.baseline
        values = np.zeros((len(table), len(preparation.columns), len(baseline)))
        values[:, list(preparation.spans)] = self._shapley.values(matrix, self._predict(matrix, exactly=True))
        baselines = np.tile(baseline, (len(table), 1))
        cells, names = _cells(preparation, table), list(preparation.own_names)
        if (outputs := _output_names(self.target)) is None:
            return Explanation(values[..., 0], baselines[:, 0], cells, names, None)
        return Explanation(values, baselines, cells, names, outputs)

    def _predict(self, matrix: Matrix, exactly: bool = False) -> NDArray[np.float64]:
        """Rows by outputs: probabilities, or else numbers in the target's units."""
        predictions = np.concatenate(list(map(self._decode, self._predictor.pieces_of(matrix, exactly))))
        return np.asarray(predictions[:, None] if predictions.ndim == 1 else predictions, np.float64)


def _output_names(target: Target) -> list[str] | None:
    """None if a row's prediction is one number."""
    if not isinstance(target, Numbers):
        return list(map(str, target.labels))
    if target.quantiles:
        return list(map(str, target.quantiles))
    return [str(number + 1) for number in range(target.outputs)] if target.outputs > 1 else None


def prepared_background(predictor: Predictor, given: Table) -> Matrix:
    if len(given) == 0:
        raise InputError("X has no rows.")
    return to_host(predictor.fitted.preparation.apply(given.take(sample_of_rows(len(given), _MOST_BACKGROUND_ROWS))))


def _cells(preparation: Preparation, table: Table) -> NDArray[Any]:
    """Numbers as the model reads them, and all else as text."""
    are_numbers = all(isinstance(preparation.columns[index], NumberColumn) for index in preparation.used)
    cells = np.full((len(table), len(preparation.columns)), np.nan, float if are_numbers else object)
    for index, position in preparation.positions(table).items():
        column = preparation.columns[index]
        series = Series(replace(table, legacy=preparation.legacy), position, preparation.missing, quiet=True)
        if isinstance(column, NumberColumn):
            cells[:, index] = column.read(series).numbers[0][table.rows]
        elif is_dates(series.cells):
            cells[:, index] = np.datetime_as_string(table.chosen(np.asarray(series.cells)), "auto")
        else:
            text = Text.of(series.cells)
            cells[:, index] = text.values.take(table.chosen(text.codes)).to_pylist()
    return cells

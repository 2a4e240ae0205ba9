"""Shapley values of a table's columns, estimated from the model's predictions for mixtures of rows.

A *walk* goes from one row to another, a column at a time, and credits each column with the change in the prediction at
its step. So its credits sum to the whole change. A Shapley value is a column's mean credit over all orders, and over
all starts in the background. Each order here is also walked in reverse, which makes the mean exact as long as no more
than two columns act together.

Walking from all of the background to every row would be slow. So the walks to a row start at a few *anchors* that stand
for the background, and the way from the background to those is walked once, and added.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.sizes import ceil_div
from hotloop.tables.columns.column import Reading
from hotloop.tables.columns.group_means import GroupMeans
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.explaining.background import made_up_rows, owners_of_places

Matrix = NDArray[np.float32]  # prepared rows
_CELLS_AT_ONCE = 1 << 22


class Shapley:
    """All rows get the same walks, so a row's values do not depend on the others.

    predict: from prepared rows to an array of rows by outputs.
    samples: the number of anchors, which is rounded up to whole copies of the background if it has fewer rows.
    """

    def __init__(
        self, predict: Callable[[Matrix], NDArray[Any]], preparation: Preparation, background: Matrix, samples: int
    ) -> None:
        self._predict_prepared = predict
        self._preparation = preparation
        self._owners = owners_of_places(preparation)
        self._spans = preparation.spans
        background = background.copy()
        of_background = self._predict(background)
        self.baseline = of_background.mean(axis=0)
        if samples < len(background):
            self._anchors = made_up_rows(preparation, background, samples)
            self._of_anchors = self._predict(self._anchors)
            self._to_anchors = self._walks(background, of_background, self._anchors, self._of_anchors).mean(axis=0)
        else:
            copies = ceil_div(samples, len(background)), 1
            self._anchors, self._of_anchors = np.tile(background, copies), np.tile(of_background, copies)
            self._to_anchors = np.zeros(1)

    def values(self, rows: Matrix, predictions: NDArray[Any]) -> NDArray[np.float64]:
        """Rows by the columns of `Preparation.spans` by outputs. They sum to the `predictions` less the baseline."""
        values = np.empty((len(rows), len(self._spans), len(self.baseline)))
        size = max(1, _CELLS_AT_ONCE // (len(self._spans) * len(self.baseline)))
        for start in range(0, len(rows), size):
            piece = slice(start, start + size)
            values[piece] = self._walks(self._anchors, self._of_anchors, rows[piece], predictions[piece])
        values += self._to_anchors
        return values

    def _walks(self, starts: Matrix, of_starts: NDArray[Any], ends: Matrix, of_ends: NDArray[Any]) -> NDArray[Any]:
        """The mean credits on the way to each of `ends`, over two walks from each of `starts`."""
        generator = np.random.default_rng(0)
        total = np.zeros((len(ends), len(self._spans), len(self.baseline)))
        for start, of_start in zip(starts, of_starts, strict=True):
            changes = self._changes(start, ends)
            order = generator.permutation(len(self._spans))
            for way in (order, order[::-1]):
                rows, steps = np.nonzero(changes[:, way])  # a step that changes nothing has no credit, and is skipped
                is_first, is_last = np.diff(rows, prepend=-1) != 0, np.diff(rows, append=-1) != 0
                after = of_ends[rows]
                after[~is_last] = self._on_the_way(start, ends, way, rows[~is_last], steps[~is_last])
                before = np.where(is_first[:, None], of_start, np.roll(after, 1, axis=0))
                total[rows, way[steps]] += after - before
        return total / (2 * len(starts))

    def _on_the_way(
        self, start: Matrix, ends: Matrix, order: NDArray[np.intp], rows: NDArray[np.intp], steps: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        """The prediction after each of `steps`, on the way to each of these `rows` of `ends`."""
        step_of_places = order.argsort()[self._owners]
        predictions = np.empty((len(rows), len(self.baseline)))
        size = max(1, _CELLS_AT_ONCE // len(start))
        for first in range(0, len(rows), size):
            piece = slice(first, first + size)
            predictions[piece] = self._predict(np.where(step_of_places <= steps[piece, None], ends[rows[piece]], start))
        return predictions

    def _changes(self, start: Matrix, ends: Matrix) -> NDArray[np.bool_]:
        """Rows by columns: where `ends` differ from `start`. What a pair has in common follows from its columns."""
        differs = ends != start
        differs[:, np.bincount(np.concatenate(list(self._spans.values()))) > 1] = False
        return np.column_stack([differs[:, span].any(axis=1) for span in self._spans.values()])

    def _predict(self, rows: Matrix) -> NDArray[Any]:
        """First sets the group means of the rows' ids. A mixture of two rows has pairs that neither of them has."""
        place = self._preparation.statistic_places.start
        for statistic in self._preparation.statistics:
            if isinstance(statistic, GroupMeans):
                ids = {index: rows[:, self._spans[index][-1]].astype(np.int32) for index in statistic.columns}
                readings = {index: Reading(ids=[own]) for index, own in ids.items()}
                rows[:, place : place + statistic.width] = statistic.apply(readings)
            place += statistic.width
        return self._predict_prepared(rows)

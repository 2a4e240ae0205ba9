"""The *background*: prepared rows that stand for the training table, with which a row is compared to explain it.

A model keeps its background, so these rows are made up. Each column's cells are its quantiles in training, and they
are dealt to the rows so that columns which rose together in training do so here (a Gaussian copula).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import to_host
from hotloop.scoring.formulas import ranks
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.columns.text import TextColumn
from hotloop.tables.table import library_of

BACKGROUND_ROWS = 32
_SAMPLE_CELLS = 1 << 17  # from which the quantiles are taken
_LEAST_SAMPLE_ROWS = 128
_MOST_SAMPLE_ROWS = 4_096


def learn_background(preparation: Preparation, matrix: Any, weights: NDArray[Any] | None) -> NDArray[np.float32]:
    """From the prepared training rows, less those that have no weight."""
    counted = None if weights is None else np.flatnonzero(weights)
    count = len(matrix if counted is None else counted)
    size = min(count, int(np.clip(_SAMPLE_CELLS // preparation.width, _LEAST_SAMPLE_ROWS, _MOST_SAMPLE_ROWS)))
    rows = np.random.default_rng(0).choice(count, size, replace=False)
    sample = to_host(matrix[library_of(matrix).asarray(rows if counted is None else counted[rows])])
    return _without_words(preparation, made_up_rows(preparation, sample, BACKGROUND_ROWS), sample)


def made_up_rows(preparation: Preparation, sample: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """`count` rows like those of `sample`. A column that has several places in the matrix is ordered by its first."""
    keys = sample[:, [span[0] for span in preparation.spans.values()]]
    centred = ranks(keys) - (len(sample) + 1) / 2
    normal = np.random.default_rng(0).standard_normal((count, len(sample))) @ centred  # correlated as the ranks are
    quantiles = (normal.argsort(axis=0).argsort(axis=0) + 0.5) / count
    donors = np.take_along_axis(keys.argsort(axis=0, kind="stable"), (quantiles * len(sample)).astype(np.intp), axis=0)
    return np.take_along_axis(sample, donors[:, owners_of_places(preparation)], axis=0)


def owners_of_places(preparation: Preparation) -> NDArray[np.intp]:
    """For each place in the matrix, which of the `spans` it is in. For a pair of columns, it is the later one."""
    owners = np.empty(preparation.width, np.intp)
    for number, span in enumerate(preparation.spans.values()):
        owners[span] = number
    return owners


def typical_row(preparation: Preparation) -> NDArray[np.float32]:
    """The background of a model that has none: each number at its centre, and each category its most frequent."""
    row = np.zeros((1, preparation.width), np.float32)
    for index, span in preparation.spans.items():
        if preparation.columns[index].code_sizes:
            row[0, span[0]] = 1
    return row


def _without_words(
    preparation: Preparation, rows: NDArray[np.float32], sample: NDArray[np.float32]
) -> NDArray[np.float32]:
    """The terms and the vector of a text would give it away, so it keeps only its scores."""
    for index, span in preparation.spans.items():
        if isinstance(preparation.columns[index], TextColumn):
            vector = [at for at in span if preparation.statistic_places.stop <= at < preparation.learned_places.stop]
            terms = [at for at in span if at >= preparation.learned_places.stop]
            rows[:, vector] = sample[:, vector].mean(axis=0)
            rows[:, terms] = 0
    return rows

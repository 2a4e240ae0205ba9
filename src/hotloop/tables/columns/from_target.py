"""Learning a preparation's statistics, and preparing rows to train on so that none is shown its own target."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.tables.columns.category import CategoryColumn
from hotloop.tables.columns.group_means import learn_group_means
from hotloop.tables.columns.linear_score import LinearScore
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.columns.statistic import Answers
from hotloop.tables.copies import row_hashes
from hotloop.tables.table import Table

_MOST_FINGERPRINTS = 1 << 20


def learns_from_target(preparation: Preparation) -> bool:
    return any(column.lookups for column in preparation.columns)


def with_statistics(draft: Preparation, table: Table, answers: Answers) -> tuple[Preparation, NDArray[np.float32]]:
    """The preparation that the training rows lead to, and their matrix."""
    matrix, readings = draft.without_statistics(table, warn=False)
    large = [at for at, column in enumerate(draft.columns) if isinstance(column, CategoryColumn) and column.lookups]
    learned = learn_group_means(large, readings, answers)
    for index, reading in readings.items():
        learned += [LinearScore.learn(index, part, readings, answers) for part in range(len(reading.features))]
    statistics, values = zip(*learned, strict=True)
    lowest = np.sort(_fingerprints(draft, matrix))[:_MOST_FINGERPRINTS].copy()
    preparation = replace(draft, statistics=statistics, fingerprints=lowest)
    before, after = np.split(matrix, [draft.statistic_places.start], axis=1)
    whole = np.empty((len(matrix), preparation.width), np.float32)
    return preparation, np.concatenate([before, *values, after], axis=1, out=whole)


def to_train_on(preparation: Preparation, table: Table, answers: Answers) -> NDArray[np.float32]:
    """The matrix of more rows. Any that the statistics may know already get theirs from these rows alone."""
    matrix, readings = preparation.without_statistics(table, warn=True)
    known = _may_be_known(_fingerprints(preparation, matrix), preparation)
    values = np.hstack([statistic.apply(readings) for statistic in preparation.statistics])
    if known.any():
        values[known] = np.hstack([each.out_of_fold(readings, answers) for each in preparation.statistics])[known]
    matrix[:, preparation.statistic_places] = values
    return matrix


def _fingerprints(preparation: Preparation, matrix: NDArray[np.float32]) -> NDArray[np.uint32]:
    """Of each row, without its target, which must not decide how the row is prepared."""
    bits = np.delete(matrix, preparation.learned_places, axis=1).view(np.uint32)
    return (row_hashes(bits) >> np.uint64(32)).astype(np.uint32)


def _may_be_known(fingerprints: NDArray[np.uint32], preparation: Preparation) -> NDArray[np.bool_]:
    lowest: Any = preparation.fingerprints
    found = lowest[np.searchsorted(lowest[:-1], fingerprints)] == fingerprints
    return found | (fingerprints > lowest[-1]) if len(lowest) == _MOST_FINGERPRINTS else found

"""Dealing rows into the folds on which members are judged."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.data.splits import Ties
from hotloop.errors import InputError

Split: TypeAlias = tuple[NDArray[np.int32], NDArray[np.int32]]  # the rows to train on, and those held out

_MOST_ROWS_IN_A_FOLD = 25_000  # enough to tell members apart. The other rows are better spent on training.


def dealt_folds(
    count: int,
    folds: int,
    parts: int,
    seed: int,
    classes: NDArray[Any] | None,
    weights: NDArray[Any] | None,
    ties: Ties | None = None,
) -> list[Split]:
    """Each class is spread evenly over the folds, and rows of no weight are in none.

    parts: the rows are dealt into so many, of which the folds are the first.
    """
    order = np.random.default_rng([seed, count]).permutation(count).astype(np.int32)
    if weights is not None:
        order = order[weights[order, 0] > 0]
    if ties is not None and ties.blocks is not None:
        rows = np.sort(order)
        return _folds_of_blocks(rows, ties.take(rows), folds, parts, seed, None if classes is None else classes[rows])
    if len(order) == 1:
        return [(order, order)]
    parts = min(parts, len(order))
    held = order[: parts * _MOST_ROWS_IN_A_FOLD]
    if classes is not None:
        held = held[np.argsort(classes[held], kind="stable")]
    splits = []
    for fold in range(min(folds, parts)):
        trains = np.zeros(count, bool)
        trains[order] = True
        trains[held[fold::parts]] = False
        splits.append((np.flatnonzero(trains).astype(np.int32), np.sort(held[fold::parts])))
    return splits


def _folds_of_blocks(rows: Any, ties: Ties, folds: int, parts: int, seed: int, classes: Any) -> list[Split]:
    """Whole blocks are dealt in turn, those with a rare class first, and then the large ones."""
    assert ties.blocks is not None
    sizes = np.bincount(ties.blocks)
    if len(sizes) == 1:
        raise InputError("Only one of the groups has rows with a weight above 0, so none can be held out.")
    parts = min(max(parts, len(rows) // _MOST_ROWS_IN_A_FOLD), len(sizes))
    order = np.lexsort([np.random.default_rng([seed, len(rows)]).random(len(sizes)), -sizes, ties.strata(classes)])
    part_of = (np.argsort(order) % parts)[ties.blocks]
    return [(rows[part_of != fold], rows[part_of == fold]) for fold in range(min(folds, parts))]

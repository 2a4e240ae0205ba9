"""Holding rows out."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_ROWS_SPLIT_EXACTLY = 1_000_000


def split_rows(
    count: int, share: float, seed: int, classes: NDArray[Any] | None = None
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The numbers of the rows that are kept, and of a random share that is held out, each in rising order.

    `classes` gives each row a number below 65,536. Each class then gives up the same share, and never its last row.
    Of over a million rows, each is drawn by itself, which is quicker and gives nearly the same shares.
    """
    generator = np.random.default_rng([seed, count])
    held = (_exact_shares if count <= _MOST_ROWS_SPLIT_EXACTLY else _drawn_shares)(count, share, generator, classes)
    return np.flatnonzero(~held), np.flatnonzero(held)


def _exact_shares(count: int, share: float, generator: np.random.Generator, classes: Any) -> NDArray[np.bool_]:
    if classes is None:
        groups = [np.arange(count)]
    else:  # NumPy sorts 16-bit keys by radix
        groups = np.split(np.argsort(classes.astype(np.uint16), kind="stable"), np.cumsum(np.bincount(classes))[:-1])
    held = np.zeros(count, bool)
    for group in groups:
        size = min(round(share * len(group)), max(len(group) - 1, 0))
        held[group[generator.choice(len(group), size, replace=False, shuffle=False)]] = True
    return held


def _drawn_shares(count: int, share: float, generator: np.random.Generator, classes: Any) -> NDArray[np.bool_]:
    held = generator.integers(1 << 16, size=count, dtype=np.uint16) < math.ceil(share * (1 << 16))
    if classes is not None:
        trained = np.zeros(classes.max() + 1, bool)
        trained[classes[:_MOST_ROWS_SPLIT_EXACTLY][~held[:_MOST_ROWS_SPLIT_EXACTLY]]] = True
        if not trained.all():  # the first rows settle it for all but rare classes
            trained[classes[~held]] = True
            held &= trained[classes]
    return held

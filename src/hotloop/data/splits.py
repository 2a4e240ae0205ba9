"""Holding rows out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def split_rows(
    count: int, share: float, seed: int, classes: NDArray[Any] | None = None
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The numbers of the rows that are kept, and of a random share that is held out, each in rising order.

    `classes` gives each row a number below 65,536. Each class then gives up the same share, and never its last row.
    """
    generator = np.random.default_rng([seed, count])
    if classes is None:
        groups = [np.arange(count)]
    else:  # NumPy sorts 16-bit keys by radix
        groups = np.split(np.argsort(classes.astype(np.uint16), kind="stable"), np.cumsum(np.bincount(classes))[:-1])
    held = np.zeros(count, bool)
    for group in groups:
        size = min(round(share * len(group)), max(len(group) - 1, 0))
        held[group[generator.choice(len(group), size, replace=False, shuffle=False)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)

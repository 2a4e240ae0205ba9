"""Holding rows out: at random, by whole groups, or the latest."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_MOST_ROWS_SPLIT_EXACTLY = 1_000_000


@dataclass(frozen=True)
class Ties:
    """How rows hang together. Whatever keeps some rows from others goes by it: a test, a validation, or a fold.

    blocks: for each row, the number of its *block*, whose rows are never parted. With None, each row is on its own.
    in_time: whether the numbers rise with time. No row is then held out before one that is kept.
    """

    blocks: NDArray[np.intp] | None = None
    in_time: bool = False

    def take(self, rows: NDArray[Any] | None) -> Self:
        if rows is None or self.blocks is None:
            return self
        return replace(self, blocks=np.unique(self.blocks[rows], return_inverse=True)[1])

    def split(
        self, count: int, share: float, seed: int, classes: NDArray[Any] | None = None
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """As `split_rows`. Of two blocks or more, some are held out and some are kept, whatever the share."""
        if self.blocks is None:
            return split_rows(count, share, seed, classes)
        sizes = np.bincount(self.blocks)
        if len(sizes) == 1 or share == 0:
            chosen = np.zeros(len(sizes), bool)
        elif self.in_time:
            chosen = np.arange(len(sizes)) > np.abs(np.cumsum(sizes)[:-1] - (1 - share) * count).argmin()
        else:
            chosen = _drawn_blocks(sizes, self.strata(classes), share, np.random.default_rng([seed, count]))
        return np.flatnonzero(~chosen[self.blocks]), np.flatnonzero(chosen[self.blocks])

    def turns(self, count: int, seed: int) -> NDArray[np.intp]:
        """Each row's place in an order, which is that of time or else random. The rows of a block share one."""
        if self.blocks is None:
            return np.random.default_rng(seed).permutation(count)
        if self.in_time:
            return self.blocks
        return np.random.default_rng(seed).permutation(self.blocks.max() + 1)[self.blocks]

    def strata(self, classes: NDArray[Any] | None) -> NDArray[np.intp]:
        """For each block, the rarest of its classes, as a rank from the rarest of all."""
        assert self.blocks is not None
        rarest = np.full(self.blocks.max() + 1, len(self.blocks))
        if classes is not None:
            sizes = np.bincount(classes)
            ranks = np.argsort(np.argsort(sizes, kind="stable"))
            np.minimum.at(rarest, self.blocks, ranks[classes])
        return rarest


def _drawn_blocks(
    sizes: NDArray[np.intp], strata: NDArray[np.intp], share: float, generator: np.random.Generator
) -> NDArray[np.bool_]:
    """Each stratum gives up about the share of its rows, and never its last block."""
    order = generator.permutation(len(sizes))
    order = order[np.argsort(strata[order], kind="stable")]
    chosen = np.zeros(len(sizes), bool)
    for blocks in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        wanted = share * sizes[blocks].sum()
        candidates = blocks[sizes[blocks] < 2 * wanted][: len(blocks) - 1]
        chosen[candidates] = np.cumsum(sizes[candidates]) - sizes[candidates] / 2 < wanted
    if not chosen.any():
        chosen[min(order, key=lambda block: (-strata[block], sizes[block]))] = True
    return chosen


def sample_of_rows(count: int, most: int) -> NDArray[np.intp]:
    """The numbers of all rows, or of `most` random ones, rising and the same each time.

    Every n-th row would not do, since a table may go round its shops or its weekdays in step with n.
    """
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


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

"""Going through a network's outputs a piece of rows at a time, since all rows by all classes may not fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.scoring.formulas import log_softmax

PIECE_OUTPUTS = 1 << 22
_LEAST_PIECE_ROWS = 256
_LOSS_BITS = 48  # of a key, whose other 16 hold a class

# The outputs of consecutive rows. It can be gone through more than once.
OutputPieces: TypeAlias = Iterable[NDArray[Any]]
Weights: TypeAlias = NDArray[np.float64] | None  # one for each row. With None, all rows count the same


@dataclass(frozen=True)
class Recomputed:
    """Pieces that are made anew each time that they are gone through."""

    make: Callable[[], Iterator[NDArray[Any]]]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return self.make()


def in_pieces(compute: Callable[[Any], NDArray[Any]], matrix: Any, outputs: int) -> OutputPieces:
    """What `compute` makes of the matrix's rows, which is `outputs` numbers for each."""
    size = max(_LEAST_PIECE_ROWS, PIECE_OUTPUTS // outputs)
    if len(matrix) <= size:
        return [compute(matrix)]
    return Recomputed(lambda: (compute(matrix[start : start + size]) for start in range(0, len(matrix), size)))


def paired(pieces: OutputPieces, y: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Each piece, with its rows of `y`."""
    start = 0
    for outputs in pieces:
        yield outputs, y[start : start + len(outputs)]
        start += len(outputs)


def mean_of(values: NDArray[Any], weights: Weights) -> float:
    """Over the rows, and over any columns."""
    return float(np.mean(values) if weights is None else np.average(values, axis=0, weights=weights).mean())


def mean_auc(pieces: OutputPieces, codes: NDArray[Any], losses: NDArray[np.float64], weights: Weights = None) -> float:
    """The mean over the classes that occur of each one's AUC against the rest, from the ranks of its own rows.

    `losses` has each row's log loss, by which it is ranked among all rows' losses for that class.
    """
    each = np.ones(len(codes)) if weights is None else weights
    order = np.argsort(_keys(losses, codes))
    own, classes = _keys(losses, codes)[order], codes[order]
    ranks = np.zeros(len(own))  # the weight of the rows that are likelier to be of the class. A tie counts half.
    for logits, of_piece in paired(pieces, each):
        keys = _keys(-log_softmax(logits.astype(np.float64)), np.arange(logits.shape[1]))
        rising = np.sort(keys, axis=None)
        ends = np.array([rising.searchsorted(own, "left"), rising.searchsorted(own, "right")])
        if weights is not None:
            ends = np.r_[0, np.cumsum(of_piece[np.argsort(keys, axis=None) // logits.shape[1]])][ends]
        ranks += ends.mean(axis=0) - classes * of_piece.sum()
    sizes = np.bincount(codes, each)
    present = sizes > 0
    wrong_pairs = np.bincount(classes, ranks * each[order]) - sizes**2 / 2
    return float(np.mean(1 - wrong_pairs[present] / (sizes * (each.sum() - sizes))[present]))


def _keys(losses: NDArray[np.float64], classes: NDArray[Any]) -> NDArray[np.uint64]:
    """Integers that sort by class and then by loss. The bits of floats that are not negative sort as they do."""
    leading_bits = np.abs(losses).view(np.uint64) >> np.uint64(63 - _LOSS_BITS)
    return classes.astype(np.uint64) << np.uint64(_LOSS_BITS) | leading_bits

"""Held-out rows that are copies of training rows, which a network can answer from memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data import mapped
from hotloop.data.splits import sample_of_rows

_MOST_ROWS = 20_000  # of the held-out ones that are looked for
_BLOCK_CELLS = 1 << 18
_SIEVE_BITS = 22
_UNLIKELY = 0.2  # the chance of an equal training row above which a row tells nothing
_ROWS_FOR_DEPENDENCE = 1000


@dataclass(frozen=True)
class Copies:
    """
    rows: the held-out rows that were looked for: all, or a sample of many.
    found: which of those equal a training row, in all that the network gets and in the target.
    beyond_chance: the share of them that are such copies, less what coincidence would explain.
    """

    rows: NDArray[np.intp]
    found: NDArray[np.bool_]
    beyond_chance: float

    def in_words(self, kind: str) -> str:
        sampled = "sampled " if len(self.rows) == _MOST_ROWS else ""
        count = f"{self.found.sum():,} of {len(self.rows):,} {sampled}{kind} rows"
        return f"{count} are copies of training rows in the columns that are used"


def rows_to_look_for(count: int) -> NDArray[np.intp]:
    return sample_of_rows(count, _MOST_ROWS)


def find_copies(
    X: Any, y: NDArray[Any], held_X: Any, held_y: NDArray[Any], rows: NDArray[np.intp], skipped: slice = slice(0)
) -> Copies:
    """All are prepared rows on the host. The held-out ones are those that `rows` names.

    skipped: the columns in which even copies differ.
    """
    held = _bits(held_X, held_y, skipped)
    hashes = row_hashes(held)
    sieve = np.zeros(1 << _SIEVE_BITS, bool)  # lets few other rows through, and is quicker than a search
    sieve[_sieve_places(hashes)] = True
    candidates = []
    size = max(1, _BLOCK_CELLS // held.shape[1])
    for start in range(0, len(y), size):
        block = row_hashes(_bits(X[start : start + size], y[start : start + size], skipped))
        candidates.append(block[sieve[_sieve_places(block)]])
        mapped.release(X[start : start + size])
    found = np.isin(hashes, np.concatenate(candidates), kind="sort")  # NumPy 2.0's other kind overflows on uint64
    if not found.any():
        return Copies(rows, found, 0.0)
    distinct, row_of = np.unique(hashes, return_index=True, return_inverse=True)[1:]
    others = len(y) * len(distinct) / len(held)  # about how many distinct training rows there are
    chances = others * _chances(held[distinct])[row_of]
    surplus = np.where(chances < _UNLIKELY, found - 2 * chances, 0)  # twice, since columns go together a little
    return Copies(rows, found, float(surplus.mean()))


def _bits(X: NDArray[Any], y: NDArray[Any], skipped: slice) -> NDArray[np.uint32]:
    return np.column_stack([X[:, : skipped.start or 0], X[:, skipped.stop :], y.astype(np.float32)]).view(np.uint32)


def row_hashes(bits: NDArray[np.uint32]) -> NDArray[np.uint64]:
    factors = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
    return np.einsum("ij,j->i", bits, factors)


def _sieve_places(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return hashes >> np.uint64(64 - _SIEVE_BITS)


def _chances(bits: NDArray[np.uint32]) -> NDArray[np.float64]:
    """Of each row, if every cell were drawn by itself from its column."""
    chances = np.ones(len(bits))
    for column in bits.T[~_are_implied(bits[:_ROWS_FOR_DEPENDENCE])]:
        _, value_of, counts = np.unique(column, return_inverse=True, return_counts=True)
        chances *= counts[value_of] / len(bits)
    return chances


def _are_implied(bits: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """Which columns follow from another whose values repeat, as a state does from a city, and so add no chance."""
    implied = np.zeros(bits.shape[1], bool)
    for at, column in enumerate(bits.T):
        _, first, value_of = np.unique(column, return_index=True, return_inverse=True)
        if not implied[at] and 2 * len(first) <= len(bits):
            implied |= (bits == bits[first[value_of]]).all(axis=0) & (np.arange(len(implied)) != at)
    return implied

"""The order in which streamed rows are met: which are read together, and which of those make a batch.

The data is cut into chunks of adjacent rows, which are quick to read. Each epoch puts the chunks in a new order, in
which every stretch has chunks from all over the data, and cuts that order into blocks of whole batches.

Each place in the batch has a lane in the block: a run of rows, one for each step, which it visits in a shuffled order.
So a batch has rows from all of the block's chunks, even if the data is sorted. And the places of one rank have adjacent
lanes, so that it reads its own rows and no others, while a batch has the same rows on any number of ranks.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotloop.ops import Tensor, maximum, minimum
from hotloop.ops.pointwise import quotient
from hotloop.ops.random import mix, mix_bits
from hotloop.sizes import ceil_div, round_up

_CHUNKS_PER_BLOCK = 256


@dataclass(frozen=True)
class Block:
    first: int  # its first step in the epoch
    steps: int
    tail: int  # the rows of its last batch


class Blocks:
    """Blocks of at most `most_steps` batches, as equal as can be, so that the last is as well mixed as the others."""

    def __init__(self, rows: int, batch: int, most_steps: int) -> None:
        self._rows, self._batch = rows, batch
        self.steps = ceil_div(rows, batch)  # in an epoch
        self.count = ceil_div(self.steps, most_steps)
        self.longest = ceil_div(self.steps, self.count)  # the steps of the longest block
        self._chunk = max(1, self.longest * batch // _CHUNKS_PER_BLOCK)
        self._chunk_starts: NDArray[np.int64] | None = None

    def holding(self, step: int) -> Block:
        number = ((step + 1) * self.count - 1) // self.steps
        first = number * self.steps // self.count
        stop = (number + 1) * self.steps // self.count
        return Block(first, stop - first, min(self._batch, self._rows - (stop - 1) * self._batch))

    def arrange(self, key: int | None) -> None:
        """Deals each run of `count` chunks to as many rounds, and shuffles each round. A short chunk comes last."""
        if key is None:
            self._chunk_starts = None
            return
        full_chunks = self._rows // self._chunk
        chunks = np.arange(round_up(full_chunks, self.count))
        rounds = mix_bits(key, chunks).reshape(-1, self.count).argsort(1, kind="stable").ravel()[:full_chunks]
        order = np.lexsort((mix_bits(~key, chunks[:full_chunks]), rounds))
        self._chunk_starts = np.append(order, full_chunks) * self._chunk

    def size(self, block: Block, places: range) -> int:
        """How many of a block's rows go to these places of the batch."""
        return len(places) * (block.steps - 1) + len(range(places.start, min(places.stop, block.tail)))

    def rows(self, block: Block, places: range, part: slice) -> NDArray[np.int64]:
        """A part of those rows, as their numbers in the data: lane by lane or, with no shuffle, batch by batch."""
        origin = block.first * self._batch
        if self._chunk_starts is None:
            step, place = np.divmod(np.arange(part.start, part.stop), len(places))
            return origin + step * self._batch + places.start + place
        first, skipped = divmod(origin + self.size(block, range(places.start)) + part.start, self._chunk)
        stop = skipped + part.stop - part.start
        starts = self._chunk_starts[first : first + ceil_div(stop, self._chunk)]
        return (starts[:, None] + np.arange(self._chunk)).ravel()[skipped:stop]


def place_in_lanes(place: Tensor, first_place: int, turn: Tensor, steps: Tensor, tail: Tensor, key: Tensor) -> Tensor:
    """Where in the lanes from `first_place` on a place finds its row. Each lane starts at a random row, and wraps.

    turn: for the last step its own number, and for the others a shuffle of theirs, as a short lane has no last row.
    """
    start = (place - first_place) * (steps - 1) + minimum(place, tail) - minimum(tail, first_place)
    length = maximum(steps - 1 + minimum(maximum(tail - place, 0), 1), 1)
    bits = mix(key, place)
    ahead = turn + quotient(maximum(bits, -1 - bits), 2)  # not negative, and far from overflow
    return start + ahead - quotient(ahead, length) * length

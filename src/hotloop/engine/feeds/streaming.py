"""Training rows that stay in host memory or in a file, and pass through the device in blocks.

The tables hold two blocks. While the step replays over one, threads gather the next and it is copied into the other.
"""

import os
from collections.abc import Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data import mapped
from hotloop.distributed import world
from hotloop.engine.feeds.batch import Batch, Places, targets_key
from hotloop.engine.feeds.blocks import Block, Blocks, place_in_lanes
from hotloop.engine.feeds.examples import batch_number, places_in_batch, table_batch
from hotloop.engine.feeds.fingerprint import checksum
from hotloop.engine.feeds.sources import Sources, bytes_per_row
from hotloop.engine.feeds.targets import Target
from hotloop.engine.network import Network
from hotloop.errors import InputError
from hotloop.host_memory import memory_limit
from hotloop.ir import DType, Rows
from hotloop.ops import maximum, minimum
from hotloop.ops.memory import buffer, table, take
from hotloop.ops.random import mix_bits
from hotloop.ops.tensor import row_index
from hotloop.sizes import capacity_for, ceil_div, next_power_of_two

_DEFAULT_BUDGET = 1 << 28  # larger blocks are neither quicker nor better mixed
_MOST_THREADS = 4
_SCALARS = ("step", "steps", "tail", "start", "key", "shuffled")


def streaming_budget(
    network: Network, inputs: Sequence[NDArray[Any]], targets: Sequence[Target], batch_size: int, given: int | None
) -> int | None:
    """The bytes through which the rows should stream, or None if they should be resident. All ranks get one answer."""
    backend = network.backend
    row_bytes = bytes_per_row(network, targets)
    size = len(inputs[0]) * row_bytes
    budget = given
    room = given or backend.room_for_data()
    is_mapped = any(mapped.mapping_of(rows) is not None for rows in inputs)
    if given is None and (is_mapped or size > room):
        host = memory_limit()
        budget = max(2 * batch_size * row_bytes, next_power_of_two(int(min(_DEFAULT_BUDGET, host / 16, room / 4))))
        if is_mapped:  # the CPU gains nothing from having all of a file in memory
            room = min(room, budget if backend.device == "cpu" else host // 4)
    wishes = world().all_gather(budget if budget and size > max(room, budget) else None)
    return min(filter(None, wishes), default=None)


class StreamedExamples:
    """`budget` covers two blocks of all ranks together, so that the blocks do not depend on the number of ranks."""

    def __init__(
        self, network: Network, inputs: Sequence[NDArray[Any]], targets: Sequence[Target], batch_size: int, budget: int
    ) -> None:
        group = world()
        self._network, self._group, backend = network, group, network.backend
        self._targets = targets
        self.count = self.targets = len(inputs[0])
        self.capacity = min(batch_size, capacity_for(self.count))
        self.unit = "rows"
        self._row_bytes = bytes_per_row(network, targets)
        batch_bytes = self.capacity * self._row_bytes
        if budget < 2 * batch_bytes:
            raise InputError(
                f"memory_budget must hold two batches, which take {2 * batch_bytes:,} bytes, got {budget:,}."
            )
        self._sources = Sources(network, inputs, targets)

        self._blocks = Blocks(self.count, self.capacity, budget // (2 * batch_bytes))
        self._share = ceil_div(self.capacity, group.size)  # the rows of a batch on each rank
        self._places = range(self.capacity)[group.rank * self._share :][: self._share]
        self._half = self._blocks.longest * self._share
        self.steps = self._blocks.steps
        self.layout = f"{self._blocks.count} blocks"
        columns = self._sources.columns
        self.graph_key: Hashable = ("streamed", self.capacity, targets_key(targets, columns))
        self.tables = {name: backend.zeros((2 * self._half, width), dtype) for name, (width, dtype) in columns.items()}
        self._staging = backend.staging(dict(self.tables))
        self.tables["order"] = backend.zeros((self._blocks.longest, 1), np.int32)
        self._threads = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1), "hotloop-stream")
        self._key: int | None = None
        self._slot = 0  # the half of the tables that holds `_current`
        self._current: Block | None = None
        self._prefetched: Block | None = None  # the block that `_gathering` is filling the other half with
        self._gathering: list[Future[None]] = []

    def __str__(self) -> str:
        total = mapped.in_words(self.count * self._row_bytes)
        block = mapped.in_words(self._blocks.longest * self.capacity * self._row_bytes)
        source = "a file" if self._sources.is_mapped else "host memory"
        return f"streaming {total} of rows from {source} in {self._blocks.count:,} blocks of {block}"

    def batch(self) -> Batch:
        first, steps, tail, start, key, shuffled = (buffer(f"block {name}", dtype=DType.INT) for name in _SCALARS)
        place = places_in_batch(self.capacity, self._group)
        step = batch_number() - first  # within the block
        live = minimum((steps - 1 - step) * self.capacity + tail, self.capacity)
        row = row_index(Rows(self._share, "rows"))
        turn = take(table("order", 1, DType.INT), row * 0 + step)
        in_lanes = place_in_lanes(place, self._places.start, turn, steps, tail, key)
        index = shuffled * in_lanes + (1 - shuffled) * (step * len(self._places) + row)
        # A dead row reads the start of the half, which holds zeros or some block's row.
        index = start + index * minimum(maximum(live - place, 0), 1)
        return table_batch(self._network, self._targets, self.tables, Places(index, index, place, live), self._group)

    def fingerprint(self) -> list[int]:
        def read(name: str, start: int, stop: int) -> NDArray[Any]:
            out = np.empty((stop - start, self.tables[name].shape[1]), self.tables[name].dtype)
            self._sources.copy(name, np.arange(start, stop), out)
            return out

        columns = self._sources.columns.items()
        return [checksum((self.count, width), partial(read, name)) for name, (width, _) in columns]

    def start_epoch(self, key: int | None) -> int:
        wait(self._gathering)
        self._key = key
        self._current = self._prefetched = None
        self._blocks.arrange(key)
        return self.steps

    def ready(self, position: int) -> int:
        block = self._blocks.holding(position)
        stop = block.first + block.steps
        if block != self._current:
            if self._prefetched != block:
                self._fetch(block)
            for task in self._gathering:
                task.result()
            self._current = block
            self._slot = 1 - self._slot
            self._staging.send(self._slot, self._blocks.size(block, self._places))
            self._announce(block)
            if stop < self.steps:
                self._fetch(self._blocks.holding(stop))
        return stop

    def _fetch(self, block: Block) -> None:
        """Starts to gather a block for the half that is not in use."""
        wait(self._gathering)
        host = self._staging.host(1 - self._slot)

        def gather(part: slice) -> None:
            rows = self._blocks.rows(block, self._places, part)
            for name, array in host.items():
                self._sources.copy(name, rows, array[part])

        parts = mapped.pieces(self._blocks.size(block, self._places), self._row_bytes)
        self._prefetched = block
        self._gathering = [self._threads.submit(gather, part) for part in parts]

    def _announce(self, block: Block) -> None:
        """Tells the step, in the order of the device's queue, that this block is the one to read."""
        backend, order = self._network.backend, self.tables["order"]
        last = block.steps - 1
        key = int(mix_bits(self._key or 0, ~block.first)[0])
        numbers = block.first, block.steps, block.tail, self._slot * self._half, key, int(self._key is not None)
        for name, number in zip(_SCALARS, numbers, strict=True):
            self._network.set(f"block {name}", number)
        if self._key is not None and last:
            backend.shuffle(order[:last], key)
        backend.fill(order[last : last + 1], last)

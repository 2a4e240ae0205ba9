"""A program's launches as records in memory, with every address filled in, and the replay of such lists."""

import math
import statistics
import timeit
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.backends.cpu.kernels import CACHE_LINE, TYPES
from hotloop.backends.cpu.layout import Layout, of_member
from hotloop.backends.cpu.native import toolchain
from hotloop.backends.cpu.native.launches import Address, Argument, Launch, RowCount, Scratch
from hotloop.backends.cpu.native.runtime import team
from hotloop.backends.cpu.native.target import Target
from hotloop.backends.protocol import Memory
from hotloop.ir import Value
from hotloop.ops.memory import name_of

_WORD = 8  # bytes
_MICROSECONDS_AWAY = 50_000  # from Python, which answers Ctrl-C only between two calls
_LEAST_MICROSECONDS_FOR_HELPERS = 200  # of work in a call. With less, it would end before they woke.
_MICROSECONDS_TIMED = 3_000


class LaunchList:
    """`dispatch.py` has the form of the records. Each member of a pack has its own.

    records: of (members, launches, words).
    """

    def __init__(
        self, launches: Sequence[Launch], layout: Layout, target: Target, allocate: Callable[..., NDArray[Any]]
    ) -> None:
        self.launches, self.layout = launches, layout
        size = max([CACHE_LINE, *(launch.scratch for launch in launches)])
        self._scratch = [allocate((size,), np.uint8) for _ in range(layout.arenas)]
        for scratch in self._scratch:
            scratch[:CACHE_LINE] = 0

        calls: list[Argument] = []  # the words of all, one after another
        records = []
        self._loaded = [toolchain.load(launch.kernel.source, target) for launch in launches]
        for launch, loaded in zip(launches, self._loaded, strict=True):
            records.append((len(launch.parts), _WORD * len(calls), _WORD * (1 + len(launch.kernel.parameters))))
            calls += [x for part in launch.parts for x in (loaded.address, *launch.kernel.arguments(part))]

        # A word is an offset, plus a base that may differ from member to member, or from one set of tables to the next.
        offsets, bases = [], defaultdict(list)
        for place, (base, offset) in enumerate(map(_base_and_offset, calls)):
            offsets.append(offset)
            if base is not None:
                bases[base].append(place)
        self._offsets = np.array(offsets, np.int64)
        self._words = np.tile(self._offsets, (layout.members, 1))
        self._of_tables: dict[Address | RowCount, NDArray[np.intp]] = {}
        for base, places in bases.items():
            if isinstance(base, Scratch):
                self._fill(np.array(places), [self._scratch[x % layout.arenas].ctypes.data for x in self._members])
            elif base.of in layout.tables:
                self._of_tables[base] = np.array(places)
            else:
                self._fill(np.array(places), [_number(base, arrays[base.of]) for arrays in layout.arrays])
        self.records = np.tile(np.array(records, np.int64).reshape(1, -1, 3), (layout.members, 1, 1))
        self.records[:, :, 1] += np.array([[row.ctypes.data] for row in self._words])

    def use(self, tables: Memory) -> None:
        """The caller keeps them alive while the list runs."""
        for base, places in self._of_tables.items():
            table = tables[name_of(base.of)]
            _check(table, base.of)
            self._fill(places, [_number(base, of_member(table, member)) for member in self._members])

    @property
    def _members(self) -> range:
        return range(self.layout.members)

    def _fill(self, places: NDArray[np.intp], of_members: list[int]) -> None:
        self._words[:, places] = self._offsets[places] + np.array(of_members)[:, None]


class Replay:
    """Runs some lists in order, a number of times over, with no Python between their launches.

    chosen: only these of all their launches.
    """

    def __init__(self, lists: Sequence[LaunchList], chosen: slice = slice(None)) -> None:
        self._lists = lists
        self._records = np.ascontiguousarray(np.concatenate([x.records for x in lists], 1)[:, chosen])
        self._addresses = [records.ctypes.data for records in self._records]
        launches = [launch for each in lists for launch in each.launches][chosen]
        self._count = len(launches)
        self._at_once = min(each.layout.arenas for each in lists)  # members, each in an arena of its own
        self._most_parts = max((len(launch.parts) for launch in launches), default=1)
        self._microseconds = sum(launch.microseconds for launch in launches)
        elapsed = sum(launch.microseconds / len(launch.parts) for launch in launches)
        self._launches_per_call = math.ceil(self._count * _MICROSECONDS_AWAY / elapsed) if launches else 1

    def __call__(self, tables: Memory, times: int = 1) -> None:
        """A member takes all its steps in a row, while its weights are in the cache."""
        for each in self._lists:
            each.use(tables)
        total = times * self._count
        for member in range(0, len(self._addresses), self._at_once):
            addresses = self._addresses[member : member + self._at_once]
            is_long = times * len(addresses) * self._microseconds >= _LEAST_MICROSECONDS_FOR_HELPERS
            threads = max(len(addresses), self._most_parts) if is_long else 1
            for first in range(0, total, self._launches_per_call):
                self._run(addresses, first, min(total, first + self._launches_per_call), threads)

    def microseconds(self, tables: Memory) -> float:
        """The measured time of one run, among enough of them to hide the call from Python."""
        times = math.ceil(_MICROSECONDS_TIMED / self._microseconds)
        return statistics.median(timeit.repeat(partial(self, tables, times), number=1, repeat=3)) * 1e6 / times

    def _run(self, addresses: list[int], first: int, stop: int, threads: int) -> None:
        if len(addresses) == 1:
            team.run(addresses[0], self._count, first, stop, threads)
            return
        # One launch with a part for each member, which goes through that member's list alone.
        calls = np.array([team.leader_call(address, self._count, first, stop) for address in addresses], np.int64)
        launch = np.array([len(calls), calls.ctypes.data, calls.strides[0]], np.int64)
        team.run(launch.ctypes.data, 1, 0, 1, threads)


def _base_and_offset(argument: Argument) -> tuple[Address | RowCount | Scratch | None, int]:
    if isinstance(argument, Address):
        return Address(argument.of), argument.offset
    if isinstance(argument, Scratch):
        return Scratch(0), argument.offset
    return (argument, 0) if isinstance(argument, RowCount) else (None, int(argument))


def _number(base: Address | RowCount, matrix: NDArray[Any]) -> int:
    return matrix.ctypes.data if isinstance(base, Address) else len(matrix)


def _check(table: NDArray[Any], value: Value) -> None:
    """A kernel would misread any other."""
    matrix = of_member(table, 0)
    is_as_declared = matrix.dtype == TYPES[value.dtype] and matrix.shape[1] == value.width
    assert is_as_declared and matrix.flags.c_contiguous, f"{value} is {table.dtype}{table.shape} by {table.strides}"

"""Where each of a program's stored values lies: in an arena, in a buffer, or in a table."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.backends.cpu.kernels import TYPES, row_bytes
from hotloop.backends.protocol import Memory, PlanTooLargeError
from hotloop.compiler.memory_plan import MemoryPlan
from hotloop.compiler.regions import PinnedGraph
from hotloop.host_memory import memory_limit
from hotloop.ir import Value
from hotloop.ops.memory import name_of
from hotloop.ops.oracle import evaluate

_SHARE_FOR_ARENAS = 1 / 4  # of the memory


class Layout:
    """Members take their turns in the arenas, so there are as many of those as members that run at once.

    arrays: for each member, those of all values but the tables and the stores to them, which are in `tables`.
    """

    def __init__(
        self,
        graph: PinnedGraph,
        plan: MemoryPlan,
        buffers: Memory,
        allocate: Callable[..., NDArray[Any]],
        members: int,
        arenas: int,
    ) -> None:
        if plan.size > memory_limit():
            raise PlanTooLargeError(plan.size, memory_limit())
        self.members, self.arenas, self._plan = members, arenas, plan
        self.tables = {x for x in graph.values if x.attributes.get("target", x).op == "table"}
        lasting: dict[Value, NDArray[Any]] = {}
        for value in graph.values:
            if value.attributes.get("target", value).op == "buffer":
                lasting[value] = buffers[name_of(value)]
                assert members == 1 or value.op == "buffer" or lasting[value].ndim == 3, f"members share {value}"
            elif not value.inputs and value not in self.tables:
                lasting[value] = evaluate([value], {})[0].astype(TYPES[value.dtype])
        temporaries = [self._temporaries(allocate((plan.size,), np.uint8)) for _ in range(arenas)]
        views = [(x, place) for x in graph.values if (place := graph.place(x)).base is not x]
        self.arrays: list[dict[Value, NDArray[Any]]] = []
        for member in range(members):
            arrays = temporaries[member % arenas] | {x: of_member(array, member) for x, array in lasting.items()}
            arrays |= {x: arrays[place.base][:, place.start : place.start + x.width] for x, place in views}
            self.arrays.append(arrays)

    @property
    def most_arenas(self) -> int:
        """More threads must not make a job run out of memory."""
        return max(1, int(_SHARE_FOR_ARENAS * memory_limit()) // max(1, self._plan.size))

    def with_tables(self, member: int, tables: Memory) -> dict[Value, NDArray[Any]]:
        return self.arrays[member] | {value: of_member(tables[name_of(value)], member) for value in self.tables}

    def stride(self, value: Value) -> int:
        """The elements from one row to the next."""
        if value in self.tables:
            return value.width
        array = self.arrays[0][value]
        assert array.dtype == TYPES[value.dtype] and (value.width == 1 or array.strides[1] == array.itemsize), value
        return array.strides[0] // array.itemsize if len(array) > 1 else value.width

    def describe(self, value: Value) -> str:
        if value in self._plan.offsets:
            return f"{value}@{self._plan.offsets[value]}"
        return repr(value.attributes.get("target", value))

    def _temporaries(self, arena: NDArray[Any]) -> dict[Value, NDArray[Any]]:
        offsets: Any = self._plan.offsets
        return {
            x: np.ndarray(x.shape, TYPES[x.dtype], arena, offset, (row_bytes(x), TYPES[x.dtype].itemsize))
            for x, offset in offsets.items()
        }


def of_member(array: NDArray[Any], member: int) -> NDArray[Any]:
    return array[member] if array.ndim == 3 else array

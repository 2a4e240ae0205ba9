"""A graph as a list of CPU kernels over one arena."""

import os
import statistics
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.backends.cpu.kernels import TYPES, BlockKernel, Kernel, OpaqueKernel, ProductKernel
from hotloop.backends.protocol import Memory, PlanTooLargeError, Timing
from hotloop.compiler.copies import with_copies
from hotloop.compiler.cost import product_operations
from hotloop.compiler.fuse import fuse
from hotloop.compiler.memory_plan import plan_memory
from hotloop.compiler.regions import FusionRules, PinnedGraph, Role
from hotloop.compiler.simplify import simplify
from hotloop.ir import Value
from hotloop.ops import Tensor
from hotloop.ops.memory import name_of
from hotloop.ops.oracle import evaluate


class CpuProgram:
    """Members take their turns in one arena."""

    def __init__(
        self,
        roots: Sequence[Tensor],
        rules: FusionRules,
        buffers: Memory,
        allocate: Callable[..., NDArray[Any]],
        members: int = 1,
    ) -> None:
        graph = PinnedGraph(with_copies(simplify(roots), rules), rules)
        self._kernels = _kernels(graph)
        self._plan = plan_memory([kernel.usage() for kernel in self._kernels])
        if self._plan.size > _physical_memory():
            raise PlanTooLargeError(self._plan.size, _physical_memory())
        arena = allocate((self._plan.size,), np.uint8)
        self.overwritten = {name_of(x) for x in graph.pinned if x.attributes.get("alone")}

        arrays: dict[Value, NDArray[Any]] = {}
        self._tables: list[Value] = []
        for value in graph.values:
            if value in self._plan.offsets:
                arrays[value] = np.ndarray(value.shape, TYPES[value.dtype], arena, self._plan.offsets[value])
            elif value.attributes.get("target", value).op == "table":
                self._tables.append(value)
            elif value.attributes.get("target", value).op == "buffer":
                arrays[value] = buffers[name_of(value)]
                assert members == 1 or value.op == "buffer" or arrays[value].ndim == 3, f"members share {value}"
            elif not value.inputs:
                arrays[value] = evaluate([value], {})[0].astype(TYPES[value.dtype])
        for value in graph.values:
            if (place := graph.place(value)).base is not value:
                arrays[value] = arrays[place.base][..., place.start : place.start + value.width]
        self._arrays = [{x: _of_member(array, member) for x, array in arrays.items()} for member in range(members)]

    def run(self, tables: Memory) -> None:
        for member in range(len(self._arrays)):
            self.run_member(member, tables)

    def run_member(self, member: int, tables: Memory) -> None:
        arrays = self._memory(member, tables)
        with np.errstate(all="ignore"):  # a loss that is not finite is reported by the trainer
            for kernel in self._kernels:
                kernel.run(arrays)

    def _memory(self, member: int, tables: Memory) -> dict[Value, NDArray[Any]]:
        return self._arrays[member] | {value: _of_member(tables[name_of(value)], member) for value in self._tables}

    def timings(self, tables: Memory) -> list[Timing]:
        arrays, members = self._memory(0, tables), len(self._arrays)
        found = []
        for kernel in self._kernels:
            region = kernel.region
            with np.errstate(all="ignore"):
                seconds = statistics.median(timeit.repeat(partial(kernel.run, arrays), number=1, repeat=3))
            stored = [x for x in (*region.inputs, *region.outputs, *region.stores) if x in self._arrays[0]]
            size, operations = sum(arrays[x].nbytes for x in stored), product_operations(region.members)
            found.append(Timing(region.summary(), members * seconds * 1e6, members * operations, members * size))
        return found

    def describe(self) -> list[str]:
        def place(value: Value) -> str:
            if value in self._plan.offsets:
                return f"{value}@{self._plan.offsets[value]}"
            return repr(value.attributes.get("target", value))

        lines = []
        for kernel in self._kernels:
            region = kernel.region
            reads = ", ".join(place(x) for x in region.inputs if x.inputs or "name" in x.attributes)
            writes = ", ".join(map(place, (*region.outputs, *region.stores)))
            lines.append(f"{kernel.library}: {region.summary()}\n    reads  {reads}\n    writes {writes}")
        return lines


def _of_member(array: NDArray[Any], member: int) -> NDArray[Any]:
    return array[member] if array.ndim == 3 else array


def _kernels(graph: PinnedGraph) -> list[Kernel]:
    kernels: list[Kernel] = []
    for region in fuse(graph):
        first, *rest = region.members
        if graph.role(first) is Role.OPAQUE:
            kernels.append(OpaqueKernel(graph, region))
            continue
        if graph.role(first) is Role.PRODUCT:
            store = graph.only_store_of(first)
            own = [first, store] if store in rest and store.attributes["alone"] else [first]
            kernels.append(ProductKernel(graph, graph.region(own)))
            rest = [x for x in rest if x not in own]
        else:
            rest = [first, *rest]
        if rest:
            kernels.append(BlockKernel(graph, graph.region(rest)))
    return kernels


def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**62

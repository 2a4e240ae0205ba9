"""A graph as a list of CPU kernels over planned memory. They run in NumPy until the program is made native."""

import statistics
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.backends.cpu.kernels import BlockKernel, Kernel, OpaqueKernel, ProductKernel
from hotloop.backends.cpu.layout import Layout
from hotloop.backends.cpu.native.lowering import Lowering, has_native_form
from hotloop.backends.cpu.native.runtime.launch_list import LaunchList, Replay
from hotloop.backends.cpu.native.runtime.team import count_threads
from hotloop.backends.cpu.native.target import Target
from hotloop.backends.protocol import Memory, Timing
from hotloop.compiler.copies import with_copies
from hotloop.compiler.cost import product_operations
from hotloop.compiler.fuse import fuse
from hotloop.compiler.memory_plan import plan_memory
from hotloop.compiler.regions import FusionRules, PinnedGraph, Role
from hotloop.compiler.simplify import simplify
from hotloop.ops import Tensor
from hotloop.ops.memory import name_of

_THREADS_PER_MEMBER = 4  # from which members take turns on all threads, since side by side they would leave most idle


class CpuProgram:
    """native: its compiled launches, one for each kernel, once it has them."""

    def __init__(
        self,
        roots: Sequence[Tensor],
        rules: FusionRules,
        buffers: Memory,
        allocate: Callable[..., NDArray[Any]],
        members: int = 1,
    ) -> None:
        self._graph = PinnedGraph(with_copies(simplify(roots), rules), rules)
        self._kernels = _kernels(self._graph)
        plan = plan_memory([kernel.usage() for kernel in self._kernels])
        self._allocate = allocate
        self._lay_out = partial(Layout, self._graph, plan, buffers, allocate, members)
        self._layout = self._lay_out(arenas=1)
        self.overwritten = {name_of(x) for x in self._graph.pinned if x.attributes.get("alone")}
        self.native: LaunchList | None = None

    def make_native(self, target: Target) -> None:
        """Compiles its kernels. With an op that has no native form, it stays as it is."""
        if self.native or not all(map(has_native_form, self._graph.values)):
            return
        threads, members = count_threads(), self._layout.members
        if members > 1 and 1 < threads < members * _THREADS_PER_MEMBER:
            self._layout = self._lay_out(arenas=min(threads, members, self._layout.most_arenas))
            threads = 1
        lowering = Lowering(self._layout.stride, target, threads)
        launches = [lowering.launch(kernel) for kernel in self._kernels]
        self.native = LaunchList(launches, self._layout, target, self._allocate)
        self._replay = Replay([self.native])

    def run(self, tables: Memory) -> None:
        if self.native:
            self._replay(tables)
            return
        for member in range(self._layout.members):
            self.run_member(member, tables)

    def run_member(self, member: int, tables: Memory) -> None:
        """In NumPy."""
        arrays = self._layout.with_tables(member, tables)
        with np.errstate(all="ignore"):  # a loss that is not finite is reported by the trainer
            for kernel in self._kernels:
                kernel.run(arrays)

    def timings(self, tables: Memory) -> list[Timing]:
        arrays, members = self._layout.with_tables(0, tables), self._layout.members
        found = []
        for number, kernel in enumerate(self._kernels):
            region = kernel.region
            if self.native:
                microseconds = Replay([self.native], slice(number, number + 1)).microseconds(tables)
            else:
                with np.errstate(all="ignore"):
                    seconds = statistics.median(timeit.repeat(partial(kernel.run, arrays), number=1, repeat=3))
                microseconds = members * seconds * 1e6
            stored = [x for x in (*region.inputs, *region.outputs, *region.stores) if x not in self._layout.tables]
            size, operations = sum(arrays[x].nbytes for x in stored), product_operations(region.members)
            found.append(Timing(self._summary(number), microseconds, members * operations, members * size))
        return found

    def describe(self) -> list[str]:
        lines = []
        for number, kernel in enumerate(self._kernels):
            region, place = kernel.region, self._layout.describe
            library = "native" if self.native and kernel.library == "numpy" else kernel.library
            reads = ", ".join(place(x) for x in region.inputs if x.inputs or "name" in x.attributes)
            writes = ", ".join(map(place, (*region.outputs, *region.stores)))
            lines.append(f"{library}: {self._summary(number)}\n    reads  {reads}\n    writes {writes}")
        return lines

    def _summary(self, number: int) -> str:
        summary = self._kernels[number].region.summary()
        if not self.native:
            return summary
        threads = max(self._layout.arenas, len(self.native.launches[number].parts))
        return f"{summary} ({threads} threads)" if threads > 1 else f"{summary} (1 thread)"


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

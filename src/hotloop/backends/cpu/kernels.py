"""The kinds of kernel into which the CPU cuts a region, and how each runs in NumPy."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.compiler.memory_plan import Usage, overwritable
from hotloop.compiler.regions import PinnedGraph, Region, sums_rows
from hotloop.ir import ONE, DType, Value
from hotloop.ops.memory import name_of
from hotloop.ops.registry import OPS, Kind, kind_of, settings_of

Arrays: TypeAlias = Mapping[Value, NDArray[Any]]

TYPES = {DType.REAL: np.dtype(np.float32), DType.INT: np.dtype(np.int32), DType.BOOL: np.dtype(np.bool_)}
_BLOCK_ELEMENTS = 1 << 16  # a few such temporaries fit a core's second-level cache
CACHE_LINE = 64  # bytes
_CLASHING_BYTES = 4096  # rows that are a multiple of this apart compete for a few places in the first-level cache


def row_bytes(temporary: Value) -> int:
    """From one row to the next. BLAS copies an operand down its columns too, which is slow where the rows clash."""
    size = temporary.width * TYPES[temporary.dtype].itemsize
    return size if size % _CLASHING_BYTES else size + CACHE_LINE


class Kernel:
    library: str

    def __init__(self, graph: PinnedGraph, region: Region) -> None:
        self.graph, self.region = graph, region

    def usage(self) -> Usage:
        bases = (self.graph.place(x).base for x in (*self.region.inputs, *self.region.outputs))
        return Usage({x: x.rows.size * row_bytes(x) for x in bases if x.inputs})

    def run(self, arrays: Arrays) -> None:
        raise NotImplementedError


def _meaning(value: Value) -> Callable[..., Any]:
    meaning = OPS[value.op].meaning
    assert meaning is not None
    return partial(meaning, **settings_of(value)) if value.attributes else meaning


def _assign_at(store: Value, target: NDArray[Any], block: Arrays) -> None:
    x, index = (block[each] for each in store.inputs)
    writers = np.flatnonzero(index >= 0)
    rows = np.broadcast_to(x, (len(index), target.shape[1]))[writers]
    if store.attributes["keep_largest"]:
        np.maximum.at(target, index[writers, 0], rows)
    else:
        target[index[writers, 0]] = rows


class ProductKernel(Kernel):
    """One BLAS call, straight into the arena or the gradient buffer."""

    library = "blas"

    def run(self, arrays: Arrays) -> None:
        product = self.region.members[0]
        _meaning(product)(*(arrays[x] for x in product.inputs), out=arrays[self.region.members[-1]])


class OpaqueKernel(Kernel):
    """One call of an op's meaning on whole matrices."""

    library = "numpy"

    def run(self, arrays: Arrays) -> None:
        first = self.region.members[0]
        results = _meaning(first)(*(arrays[x] for x in first.inputs))
        for member in self.region.members:
            arrays[member][...] = results[member.attributes["result"]]


class BlockKernel(Kernel):
    """A region's ops applied to one block of rows after another, so that the values between them stay in cache."""

    library = "numpy"

    def __init__(self, graph: PinnedGraph, region: Region) -> None:
        super().__init__(graph, region)
        self._protected = {x for member in region.members for x in graph.read_whole(member)}
        # These are still read, directly or through a view, while the block's results are written.
        self._protected |= {x for y in region.values if y.op == "spread" or y in region.stores for x in y.inputs}
        widest = max(width for member in region.members for width in graph.widths(member))
        scatters = any(kind_of(x) is Kind.SCATTER for x in region.members)  # each block would make a whole table
        self._block = region.rows.size if scatters else max(1, _BLOCK_ELEMENTS // widest)
        computed = [x for x in region.values if kind_of(x) is not Kind.STORE]
        kept = {*region.outputs, *(x for store in region.stores for x in store.inputs)}
        last_reader = {x: value for value in computed for x in value.inputs}
        self._steps = []
        for value in computed:
            # A lookup in a matrix that is also read row by row must see all of it.
            whole = graph.read_whole(value) if value in graph.pinned else ()
            operands = [(x, x in whole) for x in value.inputs]
            dying = [x for x in dict.fromkeys(value.inputs) if last_reader[x] is value and x not in kept]
            self._steps.append((value, _meaning(value), operands, TYPES[value.dtype], dying))
        self._inputs = [(x, x.rows == region.rows and x.rows != ONE) for x in region.inputs]
        # Buffers that one store copies and another overwrites.
        written = set(map(name_of, region.stores))
        self._overwritten = [
            x for store in region.stores for x in store.inputs if x.op == "buffer" and name_of(x) in written
        ]
        # (destination, source, condition, whether it gathers all blocks, whether the first block adds too)
        self._writes: list[tuple[Value, Value, Value | None, bool, bool]] = []
        for value in region.outputs:
            self._writes.append((value, value, None, sums_rows(value), False))
        self._indexed = [store for store in region.stores if store.attributes.get("indexed")]
        for store in (x for x in region.stores if x not in self._indexed):
            source, *condition = store.inputs
            adds = store.op == "add_to" and not store.attributes["alone"]
            gathers = source in region.members and sums_rows(source)
            self._writes.append((store, source, next(iter(condition), None), gathers, adds))

    def usage(self) -> Usage:
        overwrites = {x: overwritable(self.graph, self.region, x, self._protected) for x in self.region.outputs}
        return Usage(super().usage().sizes, overwrites)

    def run(self, arrays: Arrays) -> None:
        rows = self.region.rows
        for start in range(0, rows.size, self._block):
            part = slice(start, start + self._block)
            block = {x: arrays[x][part] if by_row else arrays[x] for x, by_row in self._inputs}
            block |= {x: block[x].copy() for x in self._overwritten}
            for value, meaning, operands, dtype, dying in self._steps:
                block[value] = np.asarray(meaning(*[arrays[x] if whole else block[x] for x, whole in operands]), dtype)
                for x in dying:
                    del block[x]
            for store in self._indexed:
                _assign_at(store, arrays[store], block)
            for destination, source, condition, gathers, adds in self._writes:
                target, result = arrays[destination], block[source]
                if not gathers and destination.rows == rows:
                    target = target[part]
                elif not gathers and start:
                    continue
                if adds or (gathers and start):
                    target += result
                elif condition is None:
                    target[...] = result
                elif block[condition].any():  # a caller's table may end before the block does
                    np.copyto(target, result[: len(target)], where=block[condition][: len(target)])

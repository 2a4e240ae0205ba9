"""Memory planning: each temporary gets an offset in one arena, which it shares with those that it never meets."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hotloop.compiler.regions import PinnedGraph, Region
from hotloop.ir import Value
from hotloop.ops.registry import Kind, kind_of
from hotloop.sizes import round_up

ALIGNMENT = 256


@dataclass(frozen=True)
class Usage:
    """The temporaries that one kernel touches, with their bytes, and which inputs each output may overwrite."""

    sizes: Mapping[Hashable, int]
    may_overwrite: Mapping[Any, Sequence[Hashable]] = field(default_factory=dict)


@dataclass(frozen=True)
class MemoryPlan:
    offsets: Mapping[Hashable, int]
    size: int


@dataclass
class _Block:
    size: int
    first: int
    last: int
    offset: int = 0


def plan_memory(kernels: Sequence[Usage]) -> MemoryPlan:
    """Places the largest blocks first, each at the lowest offset that is free for all of its life."""
    last_use = {key: time for time, kernel in enumerate(kernels) for key in kernel.sizes}
    block_of: dict[Hashable, _Block] = {}
    blocks: list[_Block] = []
    for time, kernel in enumerate(kernels):
        taken: set[Hashable] = set()
        for key, size in kernel.sizes.items():
            if key in block_of:
                continue
            same = [x for x in kernel.may_overwrite.get(key, ()) if kernel.sizes[x] == size]
            dying = [x for x in same if last_use[x] == time and x not in taken]
            if dying:
                taken.add(dying[0])
                block_of[key] = block_of[dying[0]]
                block_of[key].last = last_use[key]
            else:
                block_of[key] = _Block(round_up(size, ALIGNMENT), time, last_use[key])
                blocks.append(block_of[key])

    placed: list[_Block] = []
    for block in sorted(blocks, key=lambda block: -block.size):
        neighbours = (other for other in placed if other.first <= block.last and block.first <= other.last)
        for other in sorted(neighbours, key=lambda other: other.offset):
            if block.offset + block.size <= other.offset:
                break
            block.offset = max(block.offset, other.offset + other.size)
        placed.append(block)
    size = max((block.offset + block.size for block in blocks), default=0)
    return MemoryPlan({key: block.offset for key, block in block_of.items()}, size)


def overwritable(graph: PinnedGraph, region: Region, output: Value, read_whole: set[Value]) -> list[Value]:
    """The inputs that `output` follows from element by element, so that each is read before it is overwritten."""
    inside = set(region.values)
    seen = {output}
    found = []
    pending = [output] if kind_of(output) is Kind.POINTWISE else []
    while pending:
        for source in pending.pop().inputs:
            if source in seen or not source.shaped_like(output):
                continue
            seen.add(source)
            if source not in inside:
                found.append(source)
            elif kind_of(source) is Kind.POINTWISE:
                pending.append(source)

    def is_alone(x: Value) -> bool:
        return len(graph.neighbours(x)) == 1

    return [x for x in found if x.inputs and x not in read_whole and is_alone(x) and is_alone(output)]

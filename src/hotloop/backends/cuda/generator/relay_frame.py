"""The frame of a generated epilogue that `kernels/relay.py` calls, with a product's result in hand."""

from dataclasses import replace

from hotloop.backends.cuda.generator.frame import Block, Frame
from hotloop.backends.cuda.generator.tilings import RELAY, Outline, Tiling
from hotloop.backends.cuda.launches import Buffer, Tiled, specialized
from hotloop.backends.cuda.layout import Layout, is_transposed
from hotloop.backends.cuda.target import Target, padded
from hotloop.compiler.regions import Region
from hotloop.ops.registry import OPS, Kind, kind_of
from hotloop.sizes import ceil_div

_STAGES_OR_SLOTS = 7  # that shared memory holds. A stage is as large as a slot of bf16 for each team
_STEP_BYTES = 128  # of an operand's row
_LEAST_STAGES = 3


def suits_relay(layout: Layout, region: Region) -> bool:
    """Whether it is a product or a pair with tiles enough, followed by pointwise work and sums of columns."""
    graph, target, first = layout.graph, layout.target, region.members[0]
    products = graph.large_products(region.members)
    if not products or not target.relays_from or not first.rows.name or graph.is_vector_product(first):
        return False
    sums = [x for x in region.members if x.op == "column_sum" and x.width > 1 and not target.deterministic]
    sums += [x for x in region.members if x.op == "add_to" and x.inputs[0] in sums]
    rest = [x for x in region.members if x not in products]
    stored = {x for member in rest for x in graph.reads(member) if x.inputs or "name" in x.attributes}
    reads = [layout.buffer(x) for x in region.inputs if x in stored and x.shaped_like(first)]
    writes = list(map(layout.buffer, region.outputs))
    operands = [layout.operand(x) for product in products for x in product.inputs]
    slots = 2 // len(products) * max(len(reads), len(writes))
    slot_types = {x.item_bytes for x in (*reads, *writes)}
    return (
        len(products) * first.rows.size * first.width >= target.relays_from
        and first.width > graph.rules.narrow
        and all(x in sums or kind_of(x) is Kind.POINTWISE for x in rest)
        # A relay has four copies of its epilogue, and with a sine in them takes over ten seconds to compile.
        and not any(OPS[x.op].costly and x.shaped_like(first) for x in region.values)
        and all(graph.widths(x) <= {1, first.width} for x in region.members)
        and all(x.shaped_like(first) and x.op != "column_major" for x in region.outputs)
        and all(x.has_tiles for x in (*operands, *reads, *writes))
        and (target.precision.halves or all(is_transposed(x, 1) for x in products))  # as tensor cores take TF32
        and all(x.columns <= padded(first.width) for x in writes)
        and len(slot_types) == 1
        and _stages(slots, slot_types.pop()) >= _LEAST_STAGES
    )


def _stages(slots: int, item_bytes: int) -> int:
    """Those that fit beside a team's slots."""
    return _STAGES_OR_SLOTS - slots * item_bytes // 2


class RelayFrame(Frame):
    def __init__(self, shape: Outline, tiling: Tiling) -> None:
        super().__init__(shape, tiling)
        self._parts = 2 // shape.products  # of a tile
        self._strips = ceil_div(self.strips, self._parts)
        self._wide = replace(self._wide, reach=self._strips * self._parts * tiling.columns)
        self._left, self._transposed = "", False
        self._step = self._slot_bytes = 0
        self._weights: list[str] = []
        self._reads: list[str] = []
        self._writes: dict[str, str] = {}  # the variable for each matrix

    def open(self) -> None:
        self.program.lines += ["row = first_row + row_indices()", "column = first_column + column_indices()"]

    def programs(self, target: Target) -> int:
        """As few as need no more turns."""
        tiles = self.row_programs * self._strips
        return ceil_div(tiles, ceil_div(tiles, max(1, target.card.multiprocessors // target.members)))

    def product(self, a: Buffer, b: Buffer, transposed: bool) -> str:
        self._step, self._transposed = _STEP_BYTES // a.item_bytes, transposed
        sides = (RELAY.columns, self._step) if transposed else (self._step, RELAY.columns)
        self._left = self.argument(Tiled(a, RELAY.rows, self._step, laid_out=True, multiplied=True))
        self._weights.append(self.argument(Tiled(b, *sides, laid_out=True, multiplied=True)))
        return f"totals[{len(self._weights) - 1}]"

    def read_tile(self, buffer: Buffer, width: int) -> str:
        if not self.is_wide(width):
            return ""
        self._reads.append(self._in_a_slot(buffer))
        return f"given[{len(self._reads) - 1}]"

    def write_tile(self, buffer: Buffer, width: int, value: str) -> str:
        result = self._writes[self._in_a_slot(buffer)] = f"result_{len(self._writes)}"
        return f"{result} = tl.broadcast_to({value}, ({RELAY.rows}, {RELAY.columns}))"

    def add_column_sums(self, sums: Buffer, tile: str) -> str:
        return f"add_column_sums({self.argument(sums)}, first_column, {sums.columns}, {tile})"

    def reshaped(self, tile: str) -> str:
        return f"as_tile({tile})"

    def source(self, name: str) -> str:
        slots = max(len(self._reads), len(self._writes))
        sizes = {"STAGES": _stages(self._parts * slots, self._slot_bytes), "PARTS": self._parts, "SLOTS": slots}
        sizes |= {"STRIPS": self._strips, "TRANSPOSED": self._transposed, "STEP": self._step}
        module = Block([specialized("relay", sizes)])
        others = [key for key, x in self.arguments.items() if not isinstance(x, Tiled)]
        unpacking = [f"{key} = others[{place}]" for place, key in enumerate(others)]
        body = Block([*unpacking, *self.program.lines, f"return {_as_tuple(list(self._writes.values()))}"])
        module.close("@gluon.jit\ndef epilogue(totals, given, first_row, first_column, others):", body)
        groups = ", ".join(map(_as_tuple, (self._reads, list(self._writes), others)))
        call = Block([f"relay(epilogue, {self._left}, {_as_tuple(self._weights)}, ({groups}))"])
        module.close(f"@gluon.jit\ndef {name}({', '.join(self.arguments)}):", call)
        return "\n".join(module.lines)

    def _in_a_slot(self, buffer: Buffer) -> str:
        self._slot_bytes = buffer.item_bytes
        return self.argument(Tiled(buffer, RELAY.rows, RELAY.columns, laid_out=True))


def _as_tuple(names: list[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"

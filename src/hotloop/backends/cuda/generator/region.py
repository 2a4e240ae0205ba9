"""A region as one kernel: its values, then its stores and its sums over rows."""

from dataclasses import replace

from hotloop.backends.cuda.generator.companions import sum_partials
from hotloop.backends.cuda.generator.frame import ACROSS, DOWN, Axis, Frame, mask
from hotloop.backends.cuda.generator.relay_frame import RelayFrame
from hotloop.backends.cuda.generator.tilings import WARP, Tiling, outline
from hotloop.backends.cuda.generator.values import TileValues
from hotloop.backends.cuda.launches import Buffer, KernelLaunch, Launch, kernel_launch
from hotloop.backends.cuda.layout import Layout
from hotloop.backends.cuda.target import LARGEST_PADDING
from hotloop.compiler.cost import product_operations
from hotloop.compiler.memory_plan import overwritable
from hotloop.compiler.regions import Region, sums_rows
from hotloop.ir import ONE, Value
from hotloop.ops.registry import Kind, kind_of

_ELEMENTS_PER_WARP = WARP * 8  # side by side in a row, at 16 bytes of bf16 a thread


def generate(layout: Layout, region: Region, tiling: Tiling) -> list[Launch]:
    """The region's kernel, after any rounding of its weights, and before the end of each sum that has no atomics."""
    return _Writer(layout, region, tiling).launches()


class _Writer:
    def __init__(self, layout: Layout, region: Region, tiling: Tiling) -> None:
        self._layout, self._region, self._tiling = layout, region, tiling
        self._frame = (RelayFrame if tiling.relayed else Frame)(outline(layout.graph, region), tiling)
        self._values = TileValues(layout, region, self._frame)
        self._writes: list[Buffer] = []
        self._finishers: list[Launch] = []

    def launches(self) -> list[Launch]:
        frame, region = self._frame, self._region
        if frame.in_pieces:
            self._values.reduce_in_passes(region)
            frame.open_pass()
        # Every load is placed before any store, because an output may lie on top of an input.
        stores, sums = [], []
        for sink in (*region.outputs, *region.stores):
            source = sink.inputs[0] if kind_of(sink) is Kind.STORE else sink
            if sink.attributes.get("indexed"):
                stores.append((sink, self._assign_at(sink)))
            elif source in region.members and kind_of(source) is Kind.SCATTER:
                stores.append((sink, self._scatter(sink, source)))
            elif source in region.members and sums_rows(source):
                if line := self._sum_of_tile(sink, source):
                    stores.append((sink, line))
                else:
                    sums.append((sink, source, self._sum_over_rows(source)))
            else:
                stores.append((sink, self._store(sink, source)))
        stores += [(x, line) for x in region.outputs if (line := self._clear_beyond_tile(x))]
        last = []
        for sink, line in stores:
            if sink.is_scalar and region.rows != ONE:
                last.append(line)
            else:
                frame.block(True, sink.width).lines.append(line)
        frame.close_pass()
        frame.close_rounds()
        frame.program.lines += last + [self._flush(*parts) for parts in sums]
        return [*self._values.preparations, self._launch(), *self._finishers]

    def _launch(self) -> KernelLaunch:
        frame, tiling = self._frame, self._tiling
        region, layout = self._region, self._layout
        name = "_".join(["fused", *list(dict.fromkeys(x.op for x in region.members))[:4]])
        launch = kernel_launch(
            frame.source(name),
            name,
            (frame.programs(layout.target),),
            frame.arguments,
            writes=tuple(self._writes),
            overlaps=layout.target.card.overlaps_launches,
            summary=f"{region.summary()} ({tiling})",
            warps=tiling.warps,
            stages=tiling.stages,
            operations=product_operations(region.members),
        )
        # In a tile with fewer elements than threads, several threads load each, and one could see another's store.
        if not frame.shape.is_wide or tiling.rows * tiling.columns < WARP * tiling.warps:
            return launch
        whole = {x for member in region.members for x in layout.graph.read_whole(member)}
        overwrites = {}
        for output in filter(lambda x: frame.is_wide(x.width) and x.op != "column_major", region.outputs):
            inputs = overwritable(layout.graph, region, output, whole)
            overwrites[layout.buffer(output)] = list(map(layout.buffer, inputs))
        return replace(launch, may_overwrite=overwrites)

    def _destination(self, sink: Value) -> Buffer:
        self._writes.append(self._layout.buffer(sink))
        return self._writes[-1]

    def _once_per_row(self, *widths: int) -> list[str]:
        """Every strip computes the narrow values, and the first one writes them."""
        return ["(strip == 0)"] if self._frame.strips > 1 and not any(map(self._frame.is_wide, widths)) else []

    def _store(self, sink: Value, source: Value) -> str:
        frame = self._frame
        buffer = self._destination(sink)
        rows = frame.row if sink.rows != ONE else None
        has_padding = buffer.home != "table" and buffer.rows * buffer.columns > sink.rows.size * sink.width
        value = self._values.clean(source, rows=not sink.rows.name) if has_padding else self._values.name(source)
        by_rows = sink.op != "column_major"
        if sink is source and rows and by_rows and (line := frame.write_tile(buffer, sink.width, value)):
            return line
        steps = (rows, DOWN, by_rows), (frame.columns(sink.width), ACROSS, not by_rows)
        pointer, conditions = frame.address(buffer, *steps)
        if sink.is_scalar:
            conditions.append("(tl.program_id(0) == 0)")
        else:
            conditions += self._once_per_row(sink.width)
        if sink.op == "assign":
            conditions += map(self._values.name, sink.inputs[1:])
        if sink.op == "add_to":  # one program adds to each element, so the order is fixed
            return f'tl.atomic_add({pointer}, {value}{mask(conditions)}, sem="relaxed")'
        return f"tl.store({pointer}, {value}{mask(conditions)})"

    def _clear_beyond_tile(self, output: Value) -> str:
        """The last part of a `concat` zeroes that matrix's padding, which may reach further than the part's tile."""
        frame, buffer = self._frame, self._layout.buffer(output)
        reach = axis.reach if (axis := frame.columns(output.width)) else 1
        if buffer.base is None or buffer.columns <= reach:
            return ""
        beyond = Axis(f"({reach} + tl.arange(0, {LARGEST_PADDING}))", LARGEST_PADDING, reach + LARGEST_PADDING)
        rows = frame.row if output.rows != ONE else None
        pointer, conditions = frame.address(buffer, (rows, DOWN, True), (beyond, ACROSS, False))
        return f"tl.store({pointer}, 0{mask(conditions)})"

    def _scatter(self, store: Value, scatter: Value) -> str:
        x, index = scatter.inputs
        pointer, conditions = self._indexed_rows(store, index)
        return f'tl.atomic_add({pointer}, {self._values.clean(x, rows=False)}{mask(conditions)}, sem="relaxed")'

    def _assign_at(self, store: Value) -> str:
        x, index = store.inputs
        pointer, conditions = self._indexed_rows(store, index)
        conditions.append(f"({self._values.name(index)} >= 0)")
        if columns := self._frame.columns(store.width):  # the padding stays zero
            conditions += columns.below(store.width, ACROSS)
        if store.attributes["keep_largest"]:
            return f'tl.atomic_max({pointer}, {self._values.name(x)}{mask(conditions)}, sem="relaxed")'
        return f"tl.store({pointer}, {self._values.name(x)}{mask(conditions)})"

    def _indexed_rows(self, store: Value, index: Value) -> tuple[str, list[str]]:
        """Pointers to the rows of a store's target that `index` names, and the conditions for writing there."""
        frame = self._frame
        buffer = self._destination(store)
        pointer, conditions = frame.address(buffer, (frame.columns(store.width), ACROSS, False))
        pointer += f" + {frame.row_offset(buffer, self._values.name(index))}"
        if index.rows != ONE:
            conditions += frame.row.below(index.rows.size, DOWN)
        return pointer, conditions + self._once_per_row(store.width)

    def _sum_of_tile(self, sink: Value, source: Value) -> str:
        """The line with which the frame adds each tile's sums to memory, if it has one."""
        buffer = self._layout.buffer(sink)
        if line := self._frame.add_column_sums(buffer, self._values.clean(source.inputs[0], rows=True)):
            self._writes.append(buffer)
        return line

    def _sum_over_rows(self, value: Value) -> str:
        """Adds up a column sum or a narrow weight gradient over the program's rounds, and returns the total."""
        frame, tiling = self._frame, self._tiling
        terms = [self._values.clean(x, rows=True) for x in value.inputs]
        tiles = [axis.tile if (axis := frame.columns(x.width)) else 1 for x in value.inputs]
        if len(tiles) == 2 and 1 not in tiles:
            # The longer side goes down the result, where Hopper's tensor cores need at least 64.
            flipped = tiles[0] < tiles[1]
            left, right = reversed(terms) if flipped else terms
            # Transposed before it is rounded. The other way round, Triton 3.6 gets some 64 x 32 sums wrong on Hopper.
            left, right = self._values.operand(f"tl.trans({left})"), self._values.operand(right)
            total = frame.variable(frame.program, f"tl.zeros({max(tiles), min(tiles)}, tl.float32)", "total")
            frame.round.lines.append(f"{total} = {self._values.dot(left, right, total)}")
            return f"tl.trans({total})" if flipped else total
        width = max(tiles)
        term = " * ".join(terms)
        finish = "tl.sum({}, 0)"
        if frame.shape.products or frame.shape.has_dots:
            kept = tiling.rows
        else:  # each thread adds up its own rows, and threads meet only once, at the end
            kept = max(1, min(tiling.rows, tiling.warps * _ELEMENTS_PER_WARP // width))
            term = f"folded(tl.broadcast_to({term}, ({tiling.rows}, {width})), {kept})"
            if width >= 128:
                finish = f"column_sums({{}}, {kept.bit_length() - 1})"
        if tiling.rounds == 1:
            return frame.variable(frame.round, finish.format(term), "total")
        if kept * width > 16 * WARP * tiling.warps:  # over 16 running sums a thread take too many registers
            kept = 1
            term = f"{finish.format(term)}[None, :]"
        total = frame.variable(frame.program, f"tl.zeros(({kept}, {width}), tl.float32)", "total")
        frame.round.lines.append(f"{total} += {term}")
        return finish.format(total)

    def _flush(self, sink: Value, source: Value, total: str) -> str:
        """Writes a program's total: with atomics, directly if it is the only one, or else as a partial sum."""
        frame, target = self._frame, self._layout.target
        buffer = destination = self._layout.buffer(sink)
        adds = sink.op == "add_to"
        size = buffer.rows * buffer.pitch
        in_parts = frame.row_programs > 1 and (target.deterministic or not adds)
        if in_parts:
            buffer = Buffer("partials", frame.row_programs, size, "fp32", scratch=True)
            self._finishers.append(sum_partials(buffer, destination, adds, target.card))
        self._writes.append(buffer)
        pointer = frame.argument(buffer) + (f" + {frame.row_offset(buffer, 'row_program')}" if in_parts else "")
        down, across = frame.columns(source.rows.size), frame.columns(source.width)
        conditions = self._once_per_row(*source.shape)
        if down and across:
            pointer += f" + {down.index}{DOWN} * {destination.pitch} + {across.index}{ACROSS}"
            conditions += down.below(destination.rows, DOWN) + across.below(destination.pitch, ACROSS)
        elif axis := down or across:
            pointer += f" + {axis.index}"
            conditions += axis.below(size, "")
        else:
            pointer += " + tl.arange(0, 1)"
        if adds and not in_parts:
            return f'tl.atomic_add({pointer}, {total}{mask(conditions)}, sem="relaxed")'
        return f"tl.store({pointer}, {total}{mask(conditions)})"

"""The code that computes a region's values on a tile.

A scalar is a Triton scalar. Everything else is two-dimensional, with a side of 1 where it broadcasts. All arithmetic is
in fp32, whatever the types in memory.
"""

import math

import numpy as np

from hotloop.backends.cuda.generator.companions import rounded_copy
from hotloop.backends.cuda.generator.expressions import POINTWISE, REDUCTIONS
from hotloop.backends.cuda.generator.frame import ACROSS, DOWN, Axis, Block, Frame, load
from hotloop.backends.cuda.launches import Buffer, Launch, Tiled
from hotloop.backends.cuda.layout import Layout, is_transposed
from hotloop.compiler.regions import Region, Role
from hotloop.ir import ONE, DType, Value
from hotloop.ops.registry import Kind, kind_of
from hotloop.sizes import round_up

_MOST_STEPS_UNROLLED = 4
_LEAST_SHARING_A_ROUNDED_COPY = 16  # blocks of rows. Fewer do not repay its launch.
_OPERANDS = {"bf16": "{}.to(tl.bfloat16)", "tf32": "to_tf32({})", "ieee": "{}"}
_DOT_OPTIONS = {"bf16": "", "tf32": ', input_precision="tf32"', "ieee": ', input_precision="ieee"'}


class TileValues:
    def __init__(self, layout: Layout, region: Region, frame: Frame) -> None:
        self._layout, self._graph, self._frame = layout, layout.graph, frame
        self._inside = set(region.values)
        self._rows = region.rows
        self.preparations: list[Launch] = []  # what must run before the kernel
        for product in filter(self._graph.is_vector_product, region.members):  # they arrive during all else
            self._vector_weights(product)

    def name(self, value: Value) -> str:
        """A variable or literal that holds the value, with the code for it added where it belongs."""
        if value.op == "constant":
            return _literal(value)
        block = self._block(value)
        key = (value, "whole") if self._frame.sees_whole_rows else value
        if key not in block.names:
            # What made an input is no part of the source, so that more regions have the same kernel.
            word, expression = (
                (value.op, self._compute(value)) if value in self._inside else ("given", self._read(value))
            )
            block.names[key] = self._frame.variable(block, expression, word)
        return block.names[key]

    def clean(self, value: Value, *, rows: bool, fill: str = "0.0") -> str:
        """The value with `fill` past its last column and, if asked, past its last row."""
        frame = self._frame
        name = self.name(value)
        columns = frame.columns(value.width)
        conditions = columns.below(value.width, ACROSS) if columns else []
        if rows and value.rows != ONE:
            conditions += frame.row.below(value.rows.size, DOWN)
        is_loaded = value not in self._inside and (value.inputs or value.op == "buffer")
        if not conditions or value.dtype is not DType.REAL or (is_loaded and fill == "0.0"):
            return name
        return frame.define(self._block(value), f"tl.where({' & '.join(conditions)}, {name}, {fill})", "clean")

    def operand(self, tile: str) -> str:
        """A tile as a product of this precision takes it."""
        return _OPERANDS[self._layout.target.precision.products].format(tile)

    def dot(self, left: str, right: str, running: str = "None") -> str:
        """The product of two operands, added to `running`."""
        return f"tl.dot({left}, {right}, {running}{_DOT_OPTIONS[self._layout.target.precision.products]})"

    def reduce_in_passes(self, region: Region) -> None:
        """Computes the reductions of rows that are read piece by piece: one pass for all that are ready together."""
        frame = self._frame
        depth: dict[Value, int] = {}
        passes: dict[int, list[Value]] = {}
        for value in region.values:
            depth[value] = max((depth.get(x, 0) for x in value.inputs), default=0)
            if value in region.members and self._graph.role(value) is Role.WHOLE_ROW:
                depth[value] += 1
                passes.setdefault(depth[value], []).append(value)
        tile = f"({frame.tiling.rows}, {frame.tiling.columns})"
        for _, values in sorted(passes.items()):
            frame.open_pass()
            running = {}
            for value in values:
                reduction = REDUCTIONS[value.op]
                start = f"tl.full({tile}, {reduction.neutral}, tl.float32)"
                name = running[value] = frame.variable(frame.round, start, "running")
                terms = self._row_terms(value)
                frame.piece.lines.append(reduction.step.format(name, terms))
            frame.close_pass()
            for value, name in running.items():
                frame.round.names[value] = frame.variable(frame.round, _along_row(value, name), value.op)

    def _block(self, value: Value) -> Block:
        # What follows from a pass over a long vector comes after that pass, which is in the round.
        by_row = value.rows != ONE or (self._rows == ONE and self._frame.in_pieces)
        return self._frame.block(by_row, value.width)

    def _read(self, value: Value) -> str:
        frame = self._frame
        columns = frame.columns(value.width)
        if value.op == "argument":
            return frame.argument(value.attributes["number"])
        if value.op == "row_index":
            return "row" + DOWN if value.rows != ONE else "tl.program_id(0) * 0"
        if value.op == "column_index":
            return columns.index + ACROSS if columns else "tl.program_id(0) * 0"
        buffer = self._layout.buffer(value)
        rows = frame.row if value.rows != ONE else None
        if rows and (tile := frame.read_tile(buffer, value.width)):
            return _widened(tile, buffer)
        if rows and columns:
            return _widened(load(*frame.address(buffer, (rows, DOWN, True), (columns, ACROSS, False))), buffer)
        # Loaded as a matrix, a single row would impose its own spread over the threads on all that is computed from it.
        side = DOWN if rows else ACROSS if columns else ""
        return _widened(load(*frame.address(buffer, (rows, "", True), (columns, "", False))) + side, buffer)

    def _compute(self, value: Value) -> str:
        kind = kind_of(value)
        if kind is Kind.POINTWISE:
            tile = POINTWISE[value.op].format(*map(self.name, value.inputs))
            return self._frame.reshaped(tile) if value.op == "rotate" else tile
        if kind is Kind.LOOKUP:
            return self._search(value) if value.op == "search" else self._lookup(value)
        if kind is Kind.ROW_REDUCTION:
            return _along_row(value, self._row_terms(value))
        a, b = value.inputs
        if self._graph.is_vector_product(value):
            return self._vector_product(value)
        if self._graph.role(value) is Role.PRODUCT:
            return self._large_product(value)
        if a.width == 1:
            return f"{self.name(a)} * {self._vector(b, value.width)}"
        if value.width == 1:
            return _along_row(value, self._row_terms(value))
        frame = self._frame
        weights = self.operand(self._weights(value, self._layout.operand(b), frame.columns(a.width), DOWN, ACROSS))
        return self.dot(self.operand(self.clean(a, rows=False)), frame.define(frame.program, weights, "weights"))

    def _lookup(self, value: Value) -> str:
        frame = self._frame
        source, index = value.inputs
        buffer = self._layout.buffer(source)
        pointer, conditions = frame.address(buffer, (frame.columns(value.width), ACROSS, False))
        if index.rows != ONE:
            conditions += frame.row.below(index.rows.size, DOWN)
        return _widened(load(f"{pointer} + {frame.row_offset(buffer, self.name(index))}", conditions), buffer)

    def _search(self, value: Value) -> str:
        offsets, row = value.inputs
        pointer = self._frame.argument(self._layout.buffer(offsets))
        return f"search({pointer}, {self.name(row)}, {offsets.rows.size}, {(offsets.rows.size - 1).bit_length()})"

    def _row_terms(self, value: Value) -> str:
        """What a row reduction, or a product with one column, reduces."""
        a = value.inputs[0]
        terms = self.clean(a, rows=False, fill=REDUCTIONS[value.op].neutral)
        return f"{terms} * {self._vector(value.inputs[1], a.width)}" if value.op == "matmul" else terms

    def _vector(self, weights: Value, length: int) -> str:
        """A matrix with one row or one column, laid along a row. Either way it is contiguous."""
        frame = self._frame
        buffer = self._layout.buffer(weights)
        columns = frame.columns(length)
        pointer = frame.argument(buffer) + (f" + {columns.index}" if columns else "")
        conditions = columns.below(buffer.rows * buffer.pitch, "") if columns else []
        vector = _widened(load(pointer, conditions) + (ACROSS if columns else ""), buffer)
        return frame.define(frame.block(False, length), vector, "weights")

    def _weights(self, product: Value, memory: Buffer, depth: Axis | None, depth_side: str, width_side: str) -> str:
        """A load of a product's right operand, with its summed axis along `depth_side` of the tile."""
        frame = self._frame
        transposed = is_transposed(product, 1)
        steps = (depth, depth_side, not transposed), (frame.columns(product.width), width_side, transposed)
        return load(*frame.address(memory, *steps))

    def _vector_product(self, value: Value) -> str:
        weights = self._vector_weights(value)
        with self._frame.whole_rows():
            row = self.clean(value.inputs[0], rows=False)
        return f"tl.sum({weights}.to(tl.float32) * {row}, 1){ACROSS}"

    def _vector_weights(self, product: Value) -> str:
        frame, (a, b) = self._frame, product.inputs
        with frame.whole_rows():
            depth = frame.columns(a.width)
        tile = self._weights(product, self._layout.operand(b), depth, ACROSS, DOWN)
        return frame.define(frame.program, tile, "weights")

    def _large_weights(self, weights: Value) -> tuple[Buffer, bool]:
        """The memory from which a large product reads its right operand, and whether it is rounded to TF32 there.

        From Hopper on, tensor cores read that operand from shared memory. Rounding it on the way takes it through the
        registers and back, and stalls the loop, so where many programs would each do that, it is rounded beforehand.
        """
        target, memory = self._layout.target, self._layout.operand(weights)
        if weights.op == "column_major":
            return memory, True
        is_shared = self._frame.row_programs >= _LEAST_SHARING_A_ROUNDED_COPY
        if not target.precision.rounds_to_tf32 or target.card.architecture not in (90, 100) or not is_shared:
            return memory, False
        copy = Buffer("rounded", memory.rows, memory.pitch, "fp32", scratch=True)
        self.preparations.append(rounded_copy(memory, copy, target.card))
        return copy, True

    def _large_product(self, value: Value) -> str:
        frame, tiling = self._frame, self._frame.tiling
        a, b = map(self._layout.operand, value.inputs)
        if given := frame.product(a, b, is_transposed(value, 1)):
            return given
        columns = frame.columns(value.width)
        assert columns is not None
        depth = Axis("depth", tiling.depth, round_up(a.columns, tiling.depth))
        if tiling.copied and a.has_tiles and b.has_tiles:
            operands = self._copied_operands(value, a, b, columns.tile)
        else:
            operands = self._loaded_operands(value, a, depth)
        tile = (columns.tile, tiling.rows) if tiling.flipped else (tiling.rows, columns.tile)
        total = frame.variable(frame.round, f"tl.zeros({tile}, tl.float32)", "total")
        left, right = reversed(operands) if tiling.flipped else operands
        step = [f"depth = start + tl.arange(0, {tiling.depth})", f"{total} = {self.dot(left, right, total)}"]
        # ptxas unrolls a loop whose length it knows, which takes it seconds where the loop is long.
        reach = depth.reach if depth.reach <= _MOST_STEPS_UNROLLED * tiling.depth else frame.argument(depth.reach)
        frame.round.close(f"for start in range(0, {reach}, {tiling.depth}):", Block(step))
        return f"tl.trans({total})" if tiling.flipped else total

    def _loaded_operands(self, product: Value, a: Buffer, depth: Axis) -> tuple[str, str]:
        """One step's tiles of a large product's operands, each the way round in which it is multiplied."""
        frame, tiling = self._frame, self._frame.tiling
        memory, is_rounded = self._large_weights(product.inputs[1])
        # Rows past the end read the last one, which keeps masks out of the loop.
        rows = Axis(frame.define(frame.round, f"tl.minimum(row, {a.rows - 1})", "within"), tiling.rows, a.rows)
        first, second = (ACROSS, DOWN) if tiling.flipped else (DOWN, ACROSS)
        activations = load(*frame.address(a, (rows, first, True), (depth, second, False)))
        weights = self._weights(product, memory, depth, first, second)
        return self.operand(activations), weights if is_rounded else self.operand(weights)

    def _copied_operands(self, product: Value, a: Buffer, b: Buffer, columns: int) -> tuple[str, str]:
        """The same through the copy engine, which rounds them itself."""
        frame, tiling = self._frame, self._frame.tiling
        (row, column), transposed = frame.corner, is_transposed(product, 1)

        def tiles(matrix: Buffer, rows: int, columns: int) -> str:
            return frame.argument(Tiled(matrix, rows, columns, multiplied=True))

        left = f"read_tile({tiles(a, tiling.rows, tiling.depth)}, {row}, start)"
        if transposed:
            right = f"read_tile({tiles(b, columns, tiling.depth)}, {column}, start)"
        else:
            right = f"read_tile({tiles(b, tiling.depth, columns)}, start, {column})"
        return left + ".T" * tiling.flipped, right + ".T" * (tiling.flipped != transposed)


def _along_row(value: Value, terms: str) -> str:
    reduce = REDUCTIONS[value.op].function
    return f"{reduce}({terms})" if value.is_scalar else f"{reduce}({terms}, 1){DOWN}"


def _widened(expression: str, buffer: Buffer) -> str:
    return expression + ".to(tl.float32)" if buffer.dtype == "bf16" else expression


def _literal(constant: Value) -> str:
    number = constant.attributes["number"]
    if constant.dtype is not DType.REAL:
        return repr(bool(number) if constant.dtype is DType.BOOL else number)
    with np.errstate(all="ignore"):
        single = float(np.float32(number))
    if not math.isfinite(single):
        return f'float("{single}")'
    return repr(single if abs(single) >= 2**-126 else 0.0)  # Triton would take a subnormal for an fp64

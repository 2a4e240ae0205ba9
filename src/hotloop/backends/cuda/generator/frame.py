"""The frame of a generated kernel: its arguments, its nested blocks of code, its axes and its memory accesses."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hotloop.backends.cuda.generator.tilings import Outline, Tiling, covering
from hotloop.backends.cuda.launches import Argument, Buffer, Tiled
from hotloop.backends.cuda.target import Target, padded
from hotloop.sizes import ceil_div


@dataclass
class Block:
    """Lines of code, and the variables that they define. An inner block joins its outer one only when it is closed, so
    whatever it needed from outside comes before it."""

    lines: list[str] = field(default_factory=list)
    names: dict[Hashable, str] = field(default_factory=dict)

    def close(self, header: str | None, inner: "Block") -> None:
        self.lines += [header, *(f"    {line}" for line in inner.lines)] if header else inner.lines


@dataclass(frozen=True)
class Axis:
    """A vector of indices along one side of a tile. They stay below `reach`."""

    index: str
    tile: int
    reach: int

    def below(self, limit: int, side: str) -> list[str]:
        return [f"({self.index} < {limit}){side}"] if self.reach > limit else []


DOWN, ACROSS = "[:, None]", "[None, :]"


class Frame:
    """A program covers `rounds` blocks of rows, and of the wide width either one strip or, piece by piece, all of it.

    program: runs once. Holds scalars, vectors, weights and running sums.
    round: runs for each block of rows.
    piece: runs for each piece of a row that is too wide to keep. It is replaced for each pass over the row.
    """

    def __init__(self, shape: Outline, tiling: Tiling) -> None:
        self.shape, self.tiling = shape, tiling
        self.program, self.round, self.piece = Block(), Block(), Block()
        self.arguments: dict[str, Argument] = {}
        self._count = 0
        self.sees_whole_rows = False
        pieces = ceil_div(padded(shape.width), tiling.columns) if shape.is_wide else 1
        self.in_pieces = shape.whole_rows and pieces > 1
        self.strips = 1 if self.in_pieces else pieces
        self.row_programs = ceil_div(shape.rows, tiling.rows * tiling.rounds)
        self.row = Axis("row", tiling.rows, self.row_programs * tiling.rounds * tiling.rows)
        self._wide = Axis("column", tiling.columns, pieces * tiling.columns)
        first = "row_program" if tiling.rounds == 1 else f"(row_program * {tiling.rounds} + turn)"
        self.corner = f"{first} * {tiling.rows}", f"strip * {tiling.columns}"  # the tile's first row and column
        self.open()

    def open(self) -> None:
        """The lines that find a program's place, and its rows and columns."""
        tiling = self.tiling
        self.program.lines += [
            "await_previous_kernel()",
            f"row_program = tl.program_id(0) // {self.strips}",
            f"strip = tl.program_id(0) % {self.strips}",
        ]
        if self.shape.is_wide and not self.in_pieces:
            self.program.lines.append(f"column = strip * {tiling.columns} + tl.arange(0, {tiling.columns})")
        self.round.lines.append(f"row = {self.corner[0]} + tl.arange(0, {tiling.rows})")

    def programs(self, target: Target) -> int:
        return self.row_programs * self.strips

    def is_wide(self, width: int) -> bool:
        return self.shape.is_wide and width == self.shape.width and not self.sees_whole_rows

    @contextmanager
    def whole_rows(self) -> Iterator[None]:
        """Within it, values have all their columns, as a vector product's operand must, and not just the strip's."""
        self.sees_whole_rows = True
        yield
        self.sees_whole_rows = False

    def columns(self, width: int) -> Axis | None:
        """The axis of a width. A single column has none."""
        if width == 1:
            return None
        if self.is_wide(width):
            return self._wide
        tile = covering(width)
        return Axis(self.define(self.program, f"tl.arange(0, {tile})", "narrow"), tile, tile)

    def block(self, by_row: bool, *widths: int) -> Block:
        """The outermost block in which something with these axes can be computed."""
        if self.in_pieces and any(map(self.is_wide, widths)):
            return self.piece
        return self.round if by_row else self.program

    def define(self, block: Block, expression: str, word: str) -> str:
        """A variable that holds the expression, which is computed once in each block."""
        if expression not in block.names:
            block.names[expression] = self.variable(block, expression, word)
        return block.names[expression]

    def variable(self, block: Block, expression: str, word: str) -> str:
        self._count += 1
        block.lines.append(f"{word}_{self._count} = {expression}")
        return f"{word}_{self._count}"

    def argument(self, given: Argument) -> str:
        """Arguments are named by position, so that equal regions of different layers give equal source."""
        known = [name for name, x in self.arguments.items() if x == given and not isinstance(x, int)]
        name = known[0] if known else f"{'number' if isinstance(given, int) else 'matrix'}_{len(self.arguments)}"
        self.arguments[name] = given
        return name

    def read_tile(self, buffer: Buffer, width: int) -> str:
        """This program's tile of a matrix, through the copy engine, or nothing if that may not move it."""
        return f"read_tile({tile})" if (tile := self._copied_tile(buffer, width)) else ""

    def write_tile(self, buffer: Buffer, width: int, value: str) -> str:
        whole = f"tl.broadcast_to({value}, ({self.tiling.rows}, {self.tiling.columns}))"
        return f"write_tile({tile}, {whole})" if (tile := self._copied_tile(buffer, width)) else ""

    def product(self, a: Buffer, b: Buffer, transposed: bool) -> str:
        """This program's tile of a large product, or nothing if the kernel must compute it in a loop of its own."""
        return ""

    def add_column_sums(self, sums: Buffer, tile: str) -> str:
        """A line that adds one tile's sums to memory, or nothing if they must be kept until the last round."""
        return ""

    def reshaped(self, tile: str) -> str:
        """A tile that was taken apart and put together again, in a form that mixes with the others."""
        return tile

    def _copied_tile(self, buffer: Buffer, width: int) -> str:
        if not self.tiling.copied or not self.is_wide(width) or self.in_pieces or not buffer.has_tiles:
            return ""
        return ", ".join([self.argument(Tiled(buffer, self.tiling.rows, self.tiling.columns)), *self.corner])

    def address(self, buffer: Buffer, *steps: tuple[Axis | None, str, bool]) -> tuple[str, list[str]]:
        """Pointers into a buffer, and the conditions that keep them inside it.

        Each step is an axis, the side of the tile that it runs along, and whether it counts the buffer's rows.
        """
        pointer = self.argument(buffer)
        conditions = []
        for axis, side, counts_rows in steps:
            if axis is None:
                continue
            if counts_rows:
                pointer += f" + {self.row_offset(buffer, axis.index + side)}"
                conditions += axis.below(buffer.rows or self.shape.rows, side)
            else:
                pointer += f" + {axis.index}{side}"
                conditions += axis.below(buffer.columns, side)
        return pointer, conditions

    def row_offset(self, buffer: Buffer, index: str) -> str:
        if buffer.needs_long_offsets and index.isdigit():  # a literal has no methods
            return f"tl.full((), {int(index) * buffer.pitch}, tl.int64)"
        return f"{index}{'.to(tl.int64)' if buffer.needs_long_offsets else ''} * {buffer.pitch}"

    def open_pass(self) -> None:
        self.piece = Block([f"column = start + tl.arange(0, {self.tiling.columns})"])

    def close_pass(self) -> None:
        if len(self.piece.lines) > 1:
            self.round.close(f"for start in range(0, {self._wide.reach}, {self.tiling.columns}):", self.piece)

    def close_rounds(self) -> None:
        tiling = self.tiling
        header = f"for turn in tl.range({tiling.rounds}, num_stages={tiling.stages}):"
        self.program.close(header if tiling.rounds > 1 else None, self.round)

    def source(self, name: str) -> str:
        module = Block(["@triton.jit"])
        module.close(f"def {name}({', '.join(self.arguments)}):", self.program)
        return "\n".join(module.lines)


def load(pointer: str, conditions: list[str]) -> str:
    return f"tl.load({pointer}, {' & '.join(conditions)}, 0)" if conditions else f"tl.load({pointer})"


def mask(conditions: list[str]) -> str:
    """The last positional argument of a store."""
    return f", {' & '.join(conditions)}" if conditions else ""

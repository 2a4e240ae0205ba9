"""Where the sequences of a batch lie, and the sum of each."""

from dataclasses import dataclass

from hotloop.backends.cpu.native.generator.code import Code, Register, Type, Variable
from hotloop.backends.cpu.native.generator.functions import at_least, at_most
from hotloop.backends.cpu.native.generator.matrices import Matrix, Strides
from hotloop.backends.cpu.native.generator.strips import lanes_for, strips
from hotloop.backends.cpu.native.launches import ELEMENTS_PER_MICROSECOND, Launch, over_spans
from hotloop.compiler.regions import Region


@dataclass(frozen=True)
class Bounds:
    """offsets: as in `ops.sequences.Sequences`. A scalar stands for none, and then all have `longest` rows.

    rows: of the batch. Whatever the offsets hold, no sequence lies outside them.
    """

    offsets: Matrix
    longest: Register
    rows: Register

    def start(self, sequence: Register) -> Register:
        """A sequence's first row. After the last one, it is the number of live rows."""
        is_even = self.offsets.value.rows.size == 1
        row = sequence * self.longest if is_even else self.offsets.row(sequence).load()
        return at_least(at_most(row, self.rows), 0)

    def span(self, sequence: Register) -> tuple[Register, Register]:
        """Its first row and its number of rows."""
        first = self.start(sequence)
        return first, at_least(self.start(sequence + 1) - first, 0)


def sum_by_sequence(region: Region, strides: Strides, lanes: int, threads: int) -> Launch:
    """A part takes some of the sequences, and keeps the sum of one strip of columns in registers."""
    code, (value,) = Code(), region.members
    result, x, offsets = (Matrix(code, each, strides(each)) for each in (value, *value.inputs))
    bounds = Bounds(offsets, code.argument(int(value.attributes["longest"])), x.row_count)
    with code.loop(code.argument("first"), code.argument("stop")) as sequence:
        first, rows = bounds.span(sequence)
        for strip in strips(code, value.width, lanes_for(value.width, lanes)):
            total = Variable(code.register(0, Type.REAL, strip.lanes))
            with code.loop(first, first + rows) as row:
                total.set(total.get() + strip.load(x.row(row)))
            strip.store(result.row(sequence), total.get())
    microseconds = x.value.rows.size * value.width / ELEMENTS_PER_MICROSECOND
    return over_spans(code.finish(), value.rows.size, microseconds, threads)

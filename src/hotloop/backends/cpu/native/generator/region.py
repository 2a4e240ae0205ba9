"""Writes the kernel of a region.

Fusion leaves a region one width above 1, so each of its values is a *scalar*, a *column* with one number for each row,
or *wide*. A part of the launch takes some of the rows:

    the scalars
    for each row:
        for each pass:
            the columns whose inputs are known
            for each strip of the row: wide values, and the row reductions that they go into
        write the columns
    the part that ends last writes the scalars and the sums over rows

A *pass* walks along the row. What follows from a row reduction needs a later one, so a softmax takes three. All wide
results are written in the last, which is why a result may lie in the memory of an input.
"""

from collections.abc import Iterator

from hotloop.backends.cpu.kernels import CACHE_LINE
from hotloop.backends.cpu.native.generator.code import Code, Pointer, Register, Type, Variable
from hotloop.backends.cpu.native.generator.expressions import POINTWISE, REDUCTIONS
from hotloop.backends.cpu.native.generator.functions import select
from hotloop.backends.cpu.native.generator.matrices import IN_REGISTERS, Matrix, Strides
from hotloop.backends.cpu.native.generator.passes import Passes, streamed_inputs
from hotloop.backends.cpu.native.generator.strips import Strip, across_lanes, lanes_for, strips
from hotloop.backends.cpu.native.generator.writes import Write, writes_of
from hotloop.backends.cpu.native.launches import Kernel, Scratch
from hotloop.compiler.regions import Region
from hotloop.ir import ONE, Value
from hotloop.ops.registry import Kind, kind_of
from hotloop.sizes import round_up


def region_kernel(region: Region, strides: Strides, most_lanes: int) -> tuple[Kernel, int]:
    """The kernel, and the bytes of scratch memory that each part needs.

    A part gives its rows as `first` and `stop`, its `scratch`, and the number of `parts`.
    """
    writer = _Writer(region, strides, most_lanes)
    writer.write()
    return writer.code.finish(), writer.scratch_bytes


class _Writer:
    def __init__(self, region: Region, strides: Strides, most_lanes: int) -> None:
        self.code, self._region, self._strides = Code(), region, strides
        self._writes = writes_of(region)
        self._passes = Passes(region, self._writes)
        self._width = self._passes.width
        self._lanes = lanes_for(self._width, most_lanes)
        self._known: dict[Value, Register] = {}  # the scalars, and the columns in the row in hand
        self._row = self.code.register(0, Type.WORD)
        # A part's scratch memory has a row for each sum over rows, and for each wide value that a later pass reads.
        self._sums = [write.source for write in self._writes if write.is_column_sum]
        row_bytes = round_up(4 * (self._width + self._lanes), CACHE_LINE)
        self._offsets = {
            x: number * row_bytes for number, x in enumerate(dict.fromkeys(self._sums + self._passes.kept))
        }
        self.scratch_bytes = len(self._offsets) * row_bytes

    def write(self) -> None:
        code = self.code
        for value in self._passes.scalars:
            self._known[value] = self._compute(value, self._known, None)
        for write in self._writes:
            self._prepare(write)
        with code.loop(code.argument("first"), code.argument("stop")) as self._row:
            for number in range(self._passes.count):
                for value in self._passes.columns[number]:
                    self._known[value] = self._compute(value, self._known, None)
                self._walk_row(number)
            for write in self._passes.narrow_writes:
                self._write_in_row(write, self._known, None)
        if late := [write for write in self._writes if write.is_late]:
            ended = code.pointer(Scratch(0), Type.WORD)
            with code.when((ended.atomically("add", 1) + 1).equals(code.argument("parts"))):
                ended.store(0)
                for write in late:
                    self._write_late(write)

    def _walk_row(self, number: int) -> None:
        passes, code = self._passes, self.code
        writes = passes.wide_writes if number == passes.count - 1 else []
        totals = {
            x: Variable(code.register(REDUCTIONS[x.op].neutral, Type.REAL, self._lanes))
            for x in passes.reductions[number]
        }
        for strip in self._strips() if totals or writes else ():
            known = dict(self._known)
            for value in passes.recalled[number]:
                known[value] = strip.load(self._kept_row(value)).to(IN_REGISTERS[value.dtype])
            for value in passes.wide[number]:
                known[value] = self._compute(value, known, strip)
                if value in passes.kept:
                    strip.store(self._kept_row(value), known[value])
            for value, total in totals.items():
                reduction, terms = REDUCTIONS[value.op], self._terms(value, known, strip)
                total.set(reduction.combine(total.get(), strip.padded_with(reduction.neutral, terms)))
            for write in writes:
                self._write_in_row(write, known, strip)
        for value, total in totals.items():
            self._known[value] = across_lanes(REDUCTIONS[value.op].combine, total.get())

    def _compute(self, value: Value, known: dict[Value, Register], strip: Strip | None) -> Register:
        """A wide value in a strip, or with None any other."""
        code, kind, type = self.code, kind_of(value), IN_REGISTERS[value.dtype]
        if value.op == "constant":
            return code.register(value.attributes["number"], type)
        if value.op == "argument":
            return code.argument(value.attributes["number"]).to(type)
        if value.op == "row_index" and value.rows != ONE:
            return self._row.to(type)
        if value.op == "column_index" and strip:
            return strip.columns()
        if value in self._passes.inputs:
            return _load(self._own_row(value), strip).to(type)
        if value.op == "search":
            return self._search(self._matrix(value.inputs[0]), known[value.inputs[1]])
        if kind is Kind.LOOKUP:
            return _load(self._matrix(value.inputs[0]).nearest_row(known[value.inputs[1]]), strip).to(type)
        if kind is Kind.PRODUCT:
            return self._terms(value, known, strip)
        return POINTWISE[value.op](*(known[x] for x in value.inputs))

    def _terms(self, value: Value, known: dict[Value, Register], strip: Strip | None) -> Register:
        """What a reduction or a product sums. A product here has a side of 1, so its weights are a vector."""
        factors = [known[x] for x in streamed_inputs(value)]
        if kind_of(value) is not Kind.PRODUCT:
            return factors[0]
        if len(factors) == 1:
            weights = self._matrix(value.inputs[1])
            factors.append(_load(weights.first_row, strip, _step_of_vector(weights)))
        return factors[0] * factors[1]

    def _search(self, offsets: Matrix, row: Register) -> Register:
        """`ops.sequences.search`, by halving."""
        below, above = Variable(self.code.register(-1, Type.WORD)), Variable(offsets.row_count)
        with self.code.while_(lambda: above.get() - below.get() > 1):
            middle = (below.get() + above.get()) >> 1
            is_reached = offsets.row(middle).load() <= row
            below.set(select(is_reached, middle, below.get()))
            above.set(select(is_reached, above.get(), middle))
        return below.get().to(Type.INT)

    def _prepare(self, write: Write) -> None:
        """Sums start from zero."""
        if write.is_column_sum:
            for strip in self._strips_of(write):
                _store(self._partial_sum(write, self.code.pointer("scratch", Type.BYTE)), strip, 0)
        elif write.is_scatter and not write.adds:
            target = self._matrix(write.destination)
            with self.code.loop(0, target.row_count) as number:
                for strip in self._strips_of(write):
                    _store(target.row(number), strip, 0)

    def _write_in_row(self, write: Write, known: dict[Value, Register], strip: Strip | None) -> None:
        code, target = self.code, self._matrix(write.destination)
        if write.is_column_sum:
            partial_sum = self._partial_sum(write, code.pointer("scratch", Type.BYTE))
            _add(partial_sum, strip, self._terms(write.source, known, strip))
        elif write.is_scatter:
            terms, index = (known[x] for x in write.source.inputs)
            _add(target.nearest_row(index), strip, terms)
        elif write.index is not None:
            index = known[write.index]
            with code.when((index >= 0) & (index < target.row_count)):
                self._put(write, known, target.row(index), strip)
        elif write.is_to_table:  # which may end before the batch does
            with code.when(self._row < target.row_count):
                self._put(write, known, target.row(self._row), strip)
        else:
            self._put(write, known, self._own_row(write.destination), strip)

    def _put(self, write: Write, known: dict[Value, Register], row: Pointer, strip: Strip | None) -> None:
        x, condition = known[write.source], None if write.condition is None else known[write.condition]
        if write.adds:
            _add(row, strip, x)
        elif write.keeps_largest:
            held = _load(row, strip)
            _store(row, strip, select(x > held, x, held))
        elif condition is None:
            _store(row, strip, x)
        elif condition.lanes > 1:
            _store(row, strip, select(condition, x, _load(row, strip)))
        else:
            with self.code.when(condition):
                _store(row, strip, x)

    def _write_late(self, write: Write) -> None:
        """No part reads a scalar's old value any more. Partial sums are added in the parts' order, so runs repeat."""
        code, target = self.code, self._matrix(write.destination)
        if not write.is_column_sum:
            self._put(write, self._known, self._own_row(write.destination), None)
            return
        step = _step_of_vector(target)
        for strip in self._strips_of(write):
            total = Variable(code.register(0, Type.REAL, self._lanes) if strip else code.register(0, Type.DOUBLE))
            with code.loop(0, code.argument("parts")) as part:
                scratch = code.pointer(Scratch(CACHE_LINE), Type.BYTE) + part * self.scratch_bytes
                total.set(total.get() + _load(self._partial_sum(write, scratch), strip))
            result = total.get() + _load(target.first_row, strip, step) if write.adds else total.get()
            _store(target.first_row, strip, result, step)

    def _strips(self) -> Iterator[Strip]:
        return strips(self.code, self._width, self._lanes)

    def _strips_of(self, write: Write) -> Iterator[Strip | None]:
        return self._strips() if write.width > 1 else iter([None])

    def _matrix(self, value: Value) -> Matrix:
        return Matrix(self.code, value, self._strides(value))

    def _own_row(self, value: Value) -> Pointer:
        matrix = self._matrix(value)
        return matrix.first_row if value.rows == ONE else matrix.row(self._row)

    def _kept_row(self, value: Value) -> Pointer:
        type = Type.REAL if IN_REGISTERS[value.dtype].is_real else Type.INT
        return (self.code.pointer("scratch", Type.BYTE) + self._offsets[value]).to(type)

    def _partial_sum(self, write: Write, scratch: Pointer) -> Pointer:
        """One number, such as a loss or a norm, may be summed over millions of rows, so it is a double."""
        return (scratch + self._offsets[write.source]).to(Type.REAL if write.width > 1 else Type.DOUBLE)


def _step_of_vector(vector: Matrix) -> int:
    """The distance between the neighbours in a matrix of one row or one column."""
    return 1 if vector.value.width > 1 else vector.stride


def _load(row: Pointer, strip: Strip | None, step: int = 1) -> Register:
    return strip.load(row, step) if strip else row.load()


def _store(row: Pointer, strip: Strip | None, x: Register | float, step: int = 1) -> None:
    if strip:
        strip.store(row, x, step)
    else:
        row.store(x)


def _add(row: Pointer, strip: Strip | None, x: Register) -> None:
    _store(row, strip, _load(row, strip) + x)

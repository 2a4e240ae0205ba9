"""The kernels with which decoding chooses tokens. Neither sorts."""

import math
import operator
from collections.abc import Callable

from hotloop.backends.cpu.native.generator.code import Code, Register, Type, Variable
from hotloop.backends.cpu.native.generator.functions import at_least, at_most, select
from hotloop.backends.cpu.native.generator.matrices import Matrix, Strides
from hotloop.backends.cpu.native.generator.strips import across_lanes, lanes_for, strips
from hotloop.backends.cpu.native.launches import ELEMENTS_PER_MICROSECOND, Launch, over_spans
from hotloop.compiler.regions import Region

_BITS = 31  # of a number that is not negative


def best(region: Region, strides: Strides, lanes: int, threads: int) -> Launch:
    """One pass over each run of rows, with a falling list of the best so far, into which few elements get."""
    code, first = Code(), region.members[0]
    (source,), group = first.inputs, first.attributes["group"]
    scores = Matrix(code, source, strides(source))
    rows, columns = code.pointer("scratch", Type.INT), code.pointer("scratch", Type.INT) + group
    values = code.pointer("scratch") + 2 * group
    lists = rows, columns, values  # in the order of the results
    with code.loop(code.argument("first") * group, code.argument("stop") * group, group) as top:
        with code.loop(0, group) as rank:
            (rows + rank).store(top)
            (columns + rank).store(0)
            (values + rank).store(-math.inf)
        with code.loop(top, top + group) as row, code.loop(0, source.width) as column:
            score = (scores.row(row) + column).load()
            with code.when(score > (values + (group - 1)).load()):
                place = Variable(code.register(group - 1, Type.WORD))
                with code.while_(lambda: (place.get() > 0) & (score > (values + at_least(place.get() - 1, 0)).load())):
                    for each in lists:
                        (each + place.get()).store((each + (place.get() - 1)).load())
                    place.set(place.get() - 1)
                for each, entry in zip(lists, (row, column, score), strict=True):
                    (each + place.get()).store(entry)
        with code.loop(0, group) as rank:
            for x in region.members:
                Matrix(code, x, strides(x)).row(top + rank).store((lists[x.attributes["result"]] + rank).load())
    microseconds = 4 * source.rows.size * source.width / ELEMENTS_PER_MICROSECOND
    return over_spans(code.finish(), source.rows.size // group, microseconds, threads, scratch=3 * 4 * group)


def cutoff(region: Region, strides: Strides, most_lanes: int, threads: int) -> Launch:
    """Weights are not negative, so their bits are in their order, and a bound is found one bit at a time."""
    code, (value,) = Code(), region.members
    result, weights, count, share = (Matrix(code, x, strides(x)) for x in (value, *value.inputs))
    width = weights.value.width
    lanes = lanes_for(width, most_lanes)

    def sum_from(bound: Register, term: Callable[[Register], Register], type: Type) -> Register:
        """Over the row's weights that are at least the bound."""
        total = Variable(code.register(0, type, lanes))
        for strip in strips(code, width, lanes):
            x = strip.padded_with(-1, strip.load(weights.row(row)))
            total.set(total.get() + select(x >= bound, term(x), 0))
        return across_lanes(operator.add, total.get())

    def weight_from(bound: Register) -> Register:
        return sum_from(bound, lambda x: x, Type.DOUBLE)

    def largest_bound(is_enough: Callable[[Register], Register]) -> Register:
        found = Variable(code.register(0, Type.INT))
        with code.loop(0, _BITS) as bit:
            tried = found.get() | (code.register(1 << (_BITS - 1), Type.INT) >> bit.to(Type.INT))
            found.set(select(is_enough(tried.bits_as(Type.REAL)), tried, found.get()))
        return found.get().bits_as(Type.REAL)

    with code.loop(code.argument("first"), code.argument("stop")) as row:
        wanted, one = at_most(count.first_row.load(), width), code.register(1, Type.INT)
        least = largest_bound(lambda bound: sum_from(bound, lambda _: one, Type.INT) >= wanted)
        needed = at_least(weight_from(least) * share.first_row.load(), math.ulp(0))  # so that one weight is kept
        result.row(row).store(largest_bound(lambda bound: weight_from(bound) >= needed))
    microseconds = 2 * _BITS * value.rows.size * width / ELEMENTS_PER_MICROSECOND
    return over_spans(code.finish(), value.rows.size, microseconds, threads)

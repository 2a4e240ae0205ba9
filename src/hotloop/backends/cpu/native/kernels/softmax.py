"""A row of attention's scores, in scratch memory."""

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hotloop.backends.cpu.native.generator.code import Operand, Pointer, Register, Type, Variable
from hotloop.backends.cpu.native.generator.functions import at_least, exp, select
from hotloop.backends.cpu.native.generator.strips import across_lanes


@dataclass(frozen=True)
class Scores:
    """Those of one query, for the keys from `first` to `stop`. The memory goes on to the end of the last vector."""

    row: Pointer
    first: Register
    stop: Register
    lanes: int

    @contextmanager
    def vectors(self) -> Iterator[tuple[Register, Register]]:
        """A loop, which gives each vector's place in the row, and the keys in its lanes."""
        code = self.row.code
        with code.loop(0, self.stop - self.first, self.lanes) as place:
            yield place, (self.first + place).to(Type.INT) + code.vector(range(self.lanes), Type.INT)

    def load(self, place: Register) -> Register:
        return (self.row + place).load(self.lanes)

    def store(self, place: Register, x: Register) -> None:
        (self.row + place).store(x)

    def running(self, start: Operand) -> Variable:
        return Variable(self.row.code.register(start, Type.REAL, self.lanes))

    def exponentiate(self, first_seen: Register, stop_seen: Register) -> Register:
        """Leaves a multiple of the softmax over these keys, and zeros for others. Returns what makes it sum to 1."""
        largest, total = self.running(-math.inf), self.running(0)
        with self.vectors() as (place, keys):
            is_seen = (keys >= first_seen.to(Type.INT)) & (keys < stop_seen.to(Type.INT))
            scores = select(is_seen, self.load(place), -math.inf)
            self.store(place, scores)
            largest.set(at_least(largest.get(), scores))
        shift = across_lanes(at_least, largest.get())
        with self.vectors() as (place, _):
            weights = exp(self.load(place) - shift)
            self.store(place, weights)
            total.set(total.get() + weights)
        return 1 / across_lanes(operator.add, total.get())

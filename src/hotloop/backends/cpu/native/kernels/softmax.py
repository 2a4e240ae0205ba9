"""Attention's scores in scratch memory, and their softmax."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from hotloop.backends.cpu.native.generator.code import Operand, Pointer, Register, Type, Variable
from hotloop.backends.cpu.native.generator.functions import at_least, exp, select
from hotloop.backends.cpu.native.generator.strips import across_lanes


@dataclass(frozen=True)
class Scores:
    """For the keys from `first` to `stop`. A subclass says how they lie in vectors."""

    memory: Pointer
    first: Register
    stop: Register
    lanes: int

    def vectors(self) -> AbstractContextManager[tuple[Register, Register]]:
        """A loop, which gives each vector's place in the memory, and the keys of its lanes."""
        raise NotImplementedError

    def of_queries(self, combine: Callable[[Register, Register], Register], running: Variable) -> Register:
        """Each query's result, from what has run over all the vectors."""
        raise NotImplementedError

    def load(self, place: Register) -> Register:
        return (self.memory + place).load(self.lanes)

    def store(self, place: Register, x: Register) -> None:
        (self.memory + place).store(x)

    def running(self, start: Operand) -> Variable:
        return Variable(self.memory.code.register(start, Type.REAL, self.lanes))

    def exponentiate(self, seen: tuple[Register, Register] | None) -> Register:
        """Leaves a multiple of the softmax, and returns what makes it sum to 1.

        seen: the first key that counts and the one after the last, unless all do. Others get zeros.
        """
        largest, total = self.running(-math.inf), self.running(0)
        with self.vectors() as (place, keys):
            scores = self.load(place)
            if seen:
                scores = select((keys >= seen[0].to(Type.INT)) & (keys < seen[1].to(Type.INT)), scores, -math.inf)
                self.store(place, scores)
            largest.set(at_least(largest.get(), scores))
        shift = self.of_queries(at_least, largest)
        with self.vectors() as (place, _):
            weights = exp(self.load(place) - shift)
            self.store(place, weights)
            total.set(total.get() + weights)
        return 1 / self.of_queries(operator.add, total)


class ScoresOfOneQuery(Scores):
    """A key in each lane. The memory goes on to the end of the last vector, where the keys must not be seen."""

    @contextmanager
    def vectors(self) -> Iterator[tuple[Register, Register]]:
        code = self.memory.code
        with code.loop(0, self.stop - self.first, self.lanes) as place:
            yield place, (self.first + place).to(Type.INT) + code.vector(range(self.lanes), Type.INT)

    def of_queries(self, combine: Callable[[Register, Register], Register], running: Variable) -> Register:
        return across_lanes(combine, running.get())


@dataclass(frozen=True)
class ScoresOfManyQueries(Scores):
    """A query in each lane, and a row of `stride` elements for each key. So no sum has to cross the lanes."""

    stride: int

    @contextmanager
    def vectors(self) -> Iterator[tuple[Register, Register]]:
        with self.memory.code.loop(self.first, self.stop) as key:
            yield (key - self.first) * self.stride, key.to(Type.INT)

    def of_queries(self, combine: Callable[[Register, Register], Register], running: Variable) -> Register:
        return running.get()

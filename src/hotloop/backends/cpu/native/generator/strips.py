"""Walking along a row, a vector at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hotloop.backends.cpu.native.generator.code import Code, Operand, Pointer, Register, Type
from hotloop.backends.cpu.native.generator.functions import select
from hotloop.sizes import next_power_of_two


@dataclass(frozen=True)
class Strip:
    """`count` columns from `start`, in a vector of `lanes`. Only a row's last strip has lanes to spare.

    No memory past the row's end is read or written.
    """

    start: Register
    count: int
    lanes: int

    def columns(self) -> Register:
        return self.start.to(Type.INT) + self.start.code.vector(range(self.lanes), Type.INT)

    def load(self, row: Pointer, step: int = 1) -> Register:
        """Spare lanes get zeros. `step` is the distance between neighbours, for a row that lies down a column."""
        if step == 1:
            loaded = (row + self.start).load(self.count)
            return loaded if self.count == self.lanes else loaded.shuffled([min(x, self.count) for x in self._all])
        gathered = row.code.local(row.type, self.lanes)
        for lane in self._all:
            (gathered + lane).store((row + (self.start + lane) * step).load() if lane < self.count else 0)
        return gathered.load(self.lanes)

    def store(self, row: Pointer, x: Operand, step: int = 1) -> None:
        vector = row.code.register(x, row.type).spread(self.lanes)
        if step == 1:
            (row + self.start).store(vector if self.count == self.lanes else vector.shuffled(range(self.count)))
            return
        for lane in range(self.count):
            (row + (self.start + lane) * step).store(vector.shuffled([lane]))

    def padded_with(self, neutral: float, x: Register) -> Register:
        """`x`, with this in the spare lanes."""
        if self.count == self.lanes:
            return x
        return select(x.code.vector([lane < self.count for lane in self._all], Type.BOOL), x, neutral)

    @property
    def _all(self) -> range:
        return range(self.lanes)


def lanes_for(width: int, most: int) -> int:
    return min(most, next_power_of_two(width))


def strips(code: Code, width: int, lanes: int) -> Iterator[Strip]:
    """The caller's work is written at most twice: in a loop over the whole strips, and for what they leave over."""
    whole = width // lanes * lanes
    if whole:
        with code.loop(0, whole, lanes) as start:
            yield Strip(start, lanes, lanes)
    if whole < width:
        yield Strip(code.register(whole, Type.WORD), width - whole, lanes)


def across_lanes(combine: Callable[[Register, Register], Register], x: Register) -> Register:
    """One number from all the lanes, by halves."""
    while x.lanes > 1:
        half = x.lanes // 2
        x = combine(x.shuffled(range(half)), x.shuffled(range(half, x.lanes)))
    return x

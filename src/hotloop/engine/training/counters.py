"""The counts that a step keeps on the device.

No kernel may read a count that it advances. So the gradient's graph writes each count's next value to a second buffer,
and a later graph copies that back.
"""

from dataclasses import dataclass

from hotloop.ir import DType
from hotloop.ops import Tensor
from hotloop.ops.memory import assign, buffer
from hotloop.ops.tensor import Operand


@dataclass(frozen=True)
class Counter:
    name: str

    @property
    def now(self) -> Tensor:
        return buffer(self.name, dtype=DType.INT)

    @property
    def next(self) -> Tensor:
        return buffer(f"next_{self.name}", dtype=DType.INT)

    def prepare(self, increase: Operand) -> Tensor:
        return assign(self.next, self.now + increase)

    def advance(self) -> Tensor:
        return assign(self.now, self.next)


BATCHES = Counter("step")  # which decides the rows of a batch and its random numbers
UPDATES = Counter("updates")  # which drives the rules and the schedule. With no accumulation, BATCHES serves for it.
TARGETS = Counter("accumulated")  # whose gradients have been added up since the last update

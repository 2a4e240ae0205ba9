"""A matrix in memory, as a kernel sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from hotloop.backends.cpu.native.generator.code import Code, Pointer, Register, Type
from hotloop.backends.cpu.native.generator.functions import at_least, at_most
from hotloop.backends.cpu.native.launches import Address, RowCount
from hotloop.ir import DType, Value

Strides: TypeAlias = Callable[[Value], int]  # the elements from one row of a matrix in memory to the next

IN_REGISTERS = {DType.REAL: Type.REAL, DType.INT: Type.INT, DType.BOOL: Type.BOOL}
_IN_MEMORY = IN_REGISTERS | {DType.BOOL: Type.BYTE}


@dataclass(frozen=True)
class Matrix:
    """Its address and its number of rows are arguments, so one kernel serves all layers and batches of one width."""

    code: Code
    value: Value
    stride: int

    @property
    def first_row(self) -> Pointer:
        return self.code.pointer(Address(self.value), _IN_MEMORY[self.value.dtype])

    @property
    def row_count(self) -> Register:
        return self.code.argument(RowCount(self.value))

    def row(self, number: Register) -> Pointer:
        return self.first_row + number.to(Type.WORD) * self.stride

    def nearest_row(self, number: Register) -> Pointer:
        """For a number that comes from data. Whatever it is, the kernel stays within the matrix."""
        return self.row(at_least(at_most(number, self.row_count - 1), 0))

"""The CPU backend's memory and entry points."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hotloop.backends.cpu.program import CpuProgram
from hotloop.backends.cpu.staging import DirectStaging
from hotloop.backends.protocol import GradientSum, Memory, Program, Staging
from hotloop.compiler.regions import FusionRules
from hotloop.ir import DType
from hotloop.ops import Tensor
from hotloop.ops.constants import constants_of
from hotloop.ops.random import permutation


class CpuBackend:
    device = "cpu"
    operand_type = DType.REAL
    # BLAS takes every product with two sides above 1, and a pass over a cached block costs less than most recomputing.
    rules = FusionRules(narrow=1, contracted=1, resident=2**31, weights=0, recompute=False)

    def __init__(self, precision: str = "fp32", members: int | None = None) -> None:
        self.precision = precision
        self.member_axis: tuple[int, ...] = (members,) if members else ()

    def with_members(self, count: int | None) -> "CpuBackend":
        return CpuBackend(self.precision, count)

    def current(self) -> AbstractContextManager[None]:
        return nullcontext()

    def padded(self, size: int) -> int:
        return size

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return np.zeros(shape, dtype)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return np.empty(shape, dtype)

    def adopt(self, array: Any) -> NDArray[Any]:
        return array if isinstance(array, np.ndarray) else array.get()

    def room_for_data(self) -> float:
        return math.inf

    def staging(self, tables: Memory) -> Staging:
        return DirectStaging(tables)

    def read(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.copy()

    def write(self, array: NDArray[Any], values: NDArray[Any]) -> None:
        array[...] = values

    def fill(self, array: NDArray[Any], number: float) -> None:
        array.fill(number)

    def shuffle(self, order: NDArray[Any], key: int) -> None:
        order[:, 0] = permutation(len(order), key)

    def shuffle_each(self, orders: NDArray[Any], counts: Sequence[int], keys: Sequence[int]) -> None:
        for order, count, key in zip(orders, counts, keys, strict=True):
            self.shuffle(order[:count], key)

    def wants_tuning(self, roots: Sequence[Tensor], runs: int) -> bool:
        return False

    def compile(self, roots: Sequence[Tensor], buffers: Memory, trial: Memory | None = None) -> Program:
        return CpuProgram(roots, self.rules, {**buffers, **constants_of(roots)}, self.empty, *self.member_axis)

    def record(
        self, programs: Sequence[Program], tables: Memory, total: GradientSum | None = None
    ) -> Callable[[int], None]:
        own = [program for program in programs if isinstance(program, CpuProgram)]

        def member_by_member(times: int) -> None:
            """Each takes all its steps in a row, while its weights are in the cache."""
            for member in range(math.prod(self.member_axis)):
                for program in own * times:
                    program.run_member(member, tables)

        def with_sums(total: GradientSum, times: int) -> None:
            for program in own * times:
                program.run(tables)
                flat = [total.flat] if program is own[0] else []
                for array in (*flat, *total.after.get(program, ())):
                    total.group.all_reduce(array)

        return partial(with_sums, total) if total else member_by_member

"""The CPU backend's memory and entry points."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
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

    def __init__(self, precision: str = "fp32") -> None:
        self.precision = precision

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

    def wants_tuning(self, roots: Sequence[Tensor], runs: int) -> bool:
        return False

    def compile(self, roots: Sequence[Tensor], buffers: Memory, trial: Memory | None = None) -> Program:
        return CpuProgram(roots, self.rules, {**buffers, **constants_of(roots)}, self.empty)

    def record(
        self, programs: Sequence[Program], tables: Memory, total: GradientSum | None = None
    ) -> Callable[[int], None]:
        def replay(times: int) -> None:
            for _ in range(times):
                for program in programs:
                    program.run(tables)
                    if total:
                        flat = [total.flat] if program is programs[0] else []
                        for array in (*flat, *total.after.get(program, ())):
                            total.group.all_reduce(array)

        return replay

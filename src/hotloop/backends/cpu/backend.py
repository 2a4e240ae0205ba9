"""The CPU backend's memory and entry points."""

import math
from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hotloop.backends.cpu import choice
from hotloop.backends.cpu.kernels import CACHE_LINE
from hotloop.backends.cpu.native.runtime import blas
from hotloop.backends.cpu.native.runtime.launch_list import Replay
from hotloop.backends.cpu.program import CpuProgram
from hotloop.backends.cpu.shuffle import shuffled
from hotloop.backends.cpu.staging import DirectStaging
from hotloop.backends.protocol import GradientSum, Graphs, Memory, Program, Staging
from hotloop.compiler.regions import FusionRules
from hotloop.compiler.simplify import expanded
from hotloop.ir import DType
from hotloop.ops import Tensor
from hotloop.ops.constants import constants_of

_LEAST_ROOM_FOR_CACHES = 1 << 28
_RUNS_EXPECTED = 300  # of a program whose use is not known
_warm_up_once = cache(blas.warm_up)


class CpuBackend:
    device = "cpu"
    operand_type = DType.REAL
    # BLAS takes every product with two sides above 1, and a pass over a cached block costs less than most recomputing.
    rules = FusionRules(narrow=1, contracted=1, resident=2**31, weights=0, recompute=False)

    def __init__(self, precision: str = "fp32", members: int | None = None) -> None:
        self.precision = precision
        self.member_axis: tuple[int, ...] = (members,) if members else ()
        self._choice = choice.requested()

    def with_members(self, count: int | None) -> "CpuBackend":
        return CpuBackend(self.precision, count)

    def current(self) -> AbstractContextManager[None]:
        return nullcontext()

    def padded(self, size: int) -> int:
        return size

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return _aligned(np.zeros, shape, dtype)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return _aligned(np.empty, shape, dtype)

    def adopt(self, array: Any) -> NDArray[Any]:
        return array if isinstance(array, np.ndarray) else array.get()

    def room_for_data(self) -> float:
        return math.inf

    def room_for_caches(self, weights: int) -> float:
        """Once a step reads as much of them as of the weights, a larger batch saves little."""
        return max(weights, _LEAST_ROOM_FOR_CACHES)

    def staging(self, tables: Memory) -> Staging:
        return DirectStaging(tables)

    def read(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.copy()

    def write(self, array: NDArray[Any], values: NDArray[Any]) -> None:
        array[...] = values

    def fill(self, array: NDArray[Any], number: float) -> None:
        array.fill(number)

    def shuffle(self, order: NDArray[Any], key: int) -> None:
        order[:, 0] = shuffled(len(order), key)

    def shuffle_each(self, orders: NDArray[Any], counts: Sequence[int], keys: Sequence[int]) -> None:
        for order, count, key in zip(orders, counts, keys, strict=True):
            self.shuffle(order[:count], key)

    def wants_tuning(self, roots: Sequence[Tensor], runs: int) -> bool:
        """Nothing is timed here. What a long job gets is compiled kernels."""
        return self._choice == "auto" and choice.repays_compiling(roots, runs * math.prod(self.member_axis))

    def compile(
        self, roots: Sequence[Tensor], buffers: Memory, trial: Memory | None = None, later: Graphs = (), runs: int = 1
    ) -> Program:
        _warm_up_once()
        roots = expanded(roots)
        program = CpuProgram(roots, self.rules, {**buffers, **constants_of(roots)}, self.empty, *self.member_axis)
        if self._choice != "auto" or trial is not None or choice.repays_compiling(roots, _RUNS_EXPECTED):
            self._make_native([program])
        return program

    def _make_native(self, programs: Sequence[CpuProgram]) -> None:
        if target := choice.target_for(self._choice):
            for program in programs:
                program.make_native(target)

    def record(
        self,
        programs: Sequence[Program],
        tables: Memory,
        total: GradientSum | None = None,
        apart: Container[Program] = (),
    ) -> Callable[[int], None]:
        own = [program for program in programs if isinstance(program, CpuProgram)]
        if any(program.native for program in own):  # the others run as often, and would bring Python between them
            self._make_native(own)
        lists = [program.native for program in own if program.native]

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

        def one_by_one(times: int) -> None:
            for program in own * times:
                program.run(tables)

        if total:
            return partial(with_sums, total)
        if len(lists) == len(own):
            return partial(Replay(lists), tables)
        return one_by_one if lists else member_by_member


def _aligned(allocate: Callable[..., NDArray[Any]], shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """It starts a cache line, so that no vector of it lies across two."""
    memory = allocate(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)

"""The CUDA backend's entry points."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hotloop.backends.cuda.launches import Buffer, written_launch
from hotloop.backends.cuda.layout import Layout
from hotloop.backends.cuda.lowering.rewrites import prepare
from hotloop.backends.cuda.lowering.selection import Selector
from hotloop.backends.cuda.runtime.buckets import with_sums
from hotloop.backends.cuda.runtime.program import CudaProgram, queue
from hotloop.backends.cuda.target import Target, padded
from hotloop.backends.precision import PRECISION_BY_NAME
from hotloop.backends.protocol import Array, GradientSum, Memory, Program, Staging
from hotloop.compiler.cost import work_of
from hotloop.compiler.fuse import fuse
from hotloop.compiler.regions import PinnedGraph
from hotloop.ir import DType
from hotloop.ops import Tensor
from hotloop.ops.constants import constants_of
from hotloop.ops.random import SHUFFLE_ROUNDS, half_bits
from hotloop.sizes import ceil_div

if TYPE_CHECKING:
    from hotloop.backends.cuda.runtime.gpu import Gpu

_OPERATIONS_WORTH_TUNING = 1e13  # tens of milliseconds of products, which is far more as a whole step
_OPERATIONS_PER_ELEMENT = 400  # what a card could compute in the time that it moves an element
_SHARE_FOR_DATA = 0.6  # of the free memory; the rest is for the step's temporaries and for validation
_LAUNCHES_PER_GRAPH = 128  # short steps are recorded several times over, to hide the gap between graphs


class CudaBackend:
    device = "cuda"

    def __init__(self, gpu: "Gpu", precision: str, deterministic: bool = False, capture: bool = True) -> None:
        self.gpu, self.precision, self._capture = gpu, precision, capture
        self.target = Target(gpu.card, PRECISION_BY_NAME[precision], deterministic)
        self.operand_type = DType.BF16 if self.target.precision.halves else DType.REAL
        self.rules = self.target.fusion_rules()

    def current(self) -> AbstractContextManager[None]:
        return self.gpu.current()

    def padded(self, size: int) -> int:
        return padded(size)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self.gpu.zeros(shape, dtype)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self.gpu.empty(shape, dtype)

    def adopt(self, array: Any) -> Array:
        return self.gpu.adopt(array)

    def room_for_data(self) -> float:
        return _SHARE_FOR_DATA * self.gpu.free_bytes()

    def staging(self, tables: Memory) -> Staging:
        return self.gpu.staging(tables)

    def read(self, array: Array) -> NDArray[Any]:
        return self.gpu.read(array)

    def write(self, array: Array, values: NDArray[Any]) -> None:
        self.gpu.write(array, values)

    def fill(self, array: Array, number: float) -> None:
        self.gpu.fill(array, number)

    def shuffle(self, order: Array, key: int) -> None:
        table = Buffer("order", 0, 1, "i32", "table")
        count = len(order)
        arguments = {"order": table, "count": count, "key": key, "bits": half_bits(count)}
        sizes = {"warps": 1, "rounds": SHUFFLE_ROUNDS, "block": 128}
        launch = written_launch("shuffle.shuffle", ceil_div(count, 128), arguments, "order", overlaps=False, **sizes)
        self.gpu.compile([launch.kernel])
        queue(self.gpu, [launch], lambda _: self.gpu.address(order))

    def wants_tuning(self, roots: Sequence[Tensor], runs: int) -> bool:
        work = work_of(roots)
        effort = runs * (work.operations + _OPERATIONS_PER_ELEMENT * work.elements)
        return not self.target.deterministic and effort >= _OPERATIONS_WORTH_TUNING

    def compile(self, roots: Sequence[Tensor], buffers: Memory, trial: Memory | None = None) -> Program:
        roots = prepare(roots, self.target, self.rules)
        buffers = {**buffers, **{name: self._padded_copy(array) for name, array in constants_of(roots).items()}}
        graph = PinnedGraph(roots, self.rules)
        selector = Selector(self.gpu, Layout(graph, self.target), fuse(graph))
        return CudaProgram(self.gpu, selector.launches(buffers, trial), buffers, self._capture)

    def _padded_copy(self, array: NDArray[Any]) -> Array:
        return self.gpu.adopt(np.pad(array, [(0, padded(size) - size) for size in array.shape]))

    def record(
        self, programs: Sequence[Program], tables: Memory, total: GradientSum | None = None
    ) -> Callable[[int], None]:
        own = [program for program in programs if isinstance(program, CudaProgram)]
        parts = [with_sums(self.gpu, x, total, x is own[0]) if total else x.queue for x in own]

        def steps(times: int) -> None:
            for part in parts * times:
                part(tables)

        if not self._capture:
            return steps
        many = max(1, _LAUNCHES_PER_GRAPH // sum(len(program.launches) for program in own))
        graphs = {times: self.gpu.capture(partial(steps, times)) for times in {1, many}}

        def replay(times: int) -> None:
            for size in [many] * (times // many) + [1] * (times % many):
                graphs[size]()

        return replay

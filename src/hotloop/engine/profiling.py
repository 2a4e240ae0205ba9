"""Where a program's time goes: each kernel's time, beside the least that its arithmetic and its bytes allow."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.backends.protocol import Backend, Memory, Program, Timing
from hotloop.engine.feeds.examples import Examples
from hotloop.engine.inference.predictors import Predictors
from hotloop.engine.network import Network
from hotloop.engine.training.loop import Loop
from hotloop.ir import Rows
from hotloop.ops import Tensor, matmul
from hotloop.ops.memory import assign, buffer
from hotloop.ops.random import mix
from hotloop.ops.tensor import column_index, real, row_index

_PROBE_SIZE = {"cpu": 1024, "cuda": 4096}  # a product at the device's full rate, and a copy larger than its caches


@dataclass(frozen=True)
class KernelTime:
    """In microseconds. The floor is the longer of its products at the device's rate and its bytes at a copy's."""

    summary: str
    time: float
    floor: float

    @property
    def gap(self) -> float:
        return self.time - self.floor


@dataclass(frozen=True)
class Profile:
    """`print` it for a table. The rates were measured with it, in operations and bytes a second."""

    kernels: list[KernelTime]
    product_rate: float
    copy_rate: float

    def __str__(self) -> str:
        total = KernelTime("total", sum(x.time for x in self.kernels), sum(x.floor for x in self.kernels))
        lines = [
            f"Microseconds. Floors at {self.product_rate / 1e12:.3g} TFLOP/s and {self.copy_rate / 1e9:,.0f} GB/s.",
            f"{'':4}{'time':>10}{'floor':>10}{'gap':>10}  kernel",
        ]
        for number, x in [*enumerate(self.kernels, 1), ("", total)]:
            lines.append(f"{number:>4}{x.time:10.1f}{x.floor:10.1f}{x.gap:10.1f}  {x.summary}")
        return "\n".join(lines)


def listing(title: str, programs: Sequence[Program], backend: Backend) -> list[str]:
    """A heading, and a numbered line for each kernel."""
    kernels = [kernel for program in programs for kernel in program.describe()]
    heading = f"{title} on {backend.device} in {backend.precision}: {len(kernels)} launches"
    return [heading, *(f"{number:3} {kernel}" for number, kernel in enumerate(kernels, 1))]


def prediction_timings(predictors: Predictors, inputs: list[Any]) -> list[Timing]:
    """Of the first batch."""
    measured: list[Timing] = []

    def time_first_batch(program: Program, tables: Memory) -> None:
        if not measured:
            measured.extend(program.timings(tables))

    predictors(inputs, None, None, probabilities=predictors.all_have_probabilities, run=time_first_batch)
    return measured


def step_timings(loop: Loop, examples: Examples) -> list[Timing]:
    """Of the first batch. It changes no weight."""
    step = loop.prepare(examples, epochs=1)
    with restored(loop.network):
        return [timing for program in step.programs for timing in program.timings(examples.tables)]


@contextmanager
def restored(network: Network) -> Iterator[None]:
    """Puts back the parameters, the optimizer's state and the counters, which timing a step runs over."""
    backend = network.backend
    before = {name: backend.read(array) for name, array in network.buffers.items() if "/" not in name}
    try:
        yield
    finally:
        for name, values in before.items():
            backend.write(network.buffers[name], values)


def against_floors(backend: Backend, measured: Sequence[Timing]) -> Profile:
    size, backend = _PROBE_SIZE[backend.device], backend.with_members(None)
    product = _main_kernel(
        backend, matmul(_noise(Rows(size, "rows"), size), _noise(Rows(size), size), transpose_b=True)
    )
    copy = _main_kernel(backend, buffer("result", Rows(4 * size, "rows"), size) + 1)
    copied_bytes = 4 * size * size * np.float32().itemsize
    per_byte = copy.microseconds / (2 * copied_bytes)  # each is read and written
    per_operation = product.microseconds / product.operations
    floors = (max(x.operations * per_operation, x.bytes * per_byte) for x in measured)
    kernels = [KernelTime(x.summary, x.microseconds, floor) for x, floor in zip(measured, floors, strict=True)]
    return Profile(kernels, 1e6 / per_operation, 1e6 / per_byte)


def _noise(rows: Rows, width: int) -> Tensor:
    """Tensor cores run faster on zeros than on real numbers."""
    return real(mix(mix(row_index(rows), 1), column_index(width))) * 2**-31


def _main_kernel(backend: Backend, value: Tensor) -> Timing:
    memory = {"result": backend.zeros(value.shape, np.float32)}
    program = backend.compile([assign(buffer("result", value.rows, value.width), value)], memory)
    return max(program.timings({}), key=lambda x: x.operations)

"""Batched inference, from a caller's array to a caller's array."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from hotloop.backends.protocol import Array, Memory, PlanTooLargeError, Program
from hotloop.data import arrays, mapped
from hotloop.engine.feeds.batch import gather
from hotloop.engine.feeds.inputs import are_on_gpu, as_table
from hotloop.engine.inference.memory import LargestThatFits
from hotloop.engine.network import Network
from hotloop.engine.signature import Output, Returned
from hotloop.errors import InputError
from hotloop.ir import DType, Rows
from hotloop.ops import Tensor, minimum
from hotloop.ops.memory import assign, buffer, table
from hotloop.ops.tensor import real, row_index

_CAPACITIES = (16, 128, 1024, 8192)  # any number of rows is served by one of these, or by the training batch
LARGEST_OUTPUT = 1 << 26  # elements of a batch's output, past which a larger batch only costs memory
_UPLOAD_ELEMENTS = 1 << 26  # host rows pass through the device in pieces of this size

Runner: TypeAlias = Callable[[Program, Memory], None]  # what is done with each batch's program


@dataclass(frozen=True)
class Wanted:
    """An output to predict, and what is made of it. `table` is the name of the array that receives it."""

    output: Output
    finish: Callable[[Tensor], Tensor]
    table: str

    def store(self, returned: Returned, live: Tensor) -> Tensor:
        result = real(self.finish(self.output.within(returned)))
        return assign(table(self.table, self.output.width), result, where=row_index(result.rows) < live)


def run_once(program: Program, tables: Memory) -> None:
    program.run(tables)


def output_array(network: Network, shape: tuple[int, ...], on_gpu: bool, out: Any) -> Any:
    """The array that receives a prediction: the caller's `out`, checked, or a new one where the input is."""
    if out is None:
        return network.backend.empty(shape, np.float32) if on_gpu else np.empty(shape, np.float32)
    array = arrays.as_array(out, "out") if arrays.is_on_gpu(out) else out
    usable = hasattr(array, "flags") and array.flags.c_contiguous and getattr(array.flags, "writeable", True)
    if not usable or array.shape != shape or array.dtype != np.float32 or arrays.is_on_gpu(array) != on_gpu:
        place = "on the GPU" if on_gpu else "in NumPy"
        raise InputError(f"out must be a contiguous, writable float32 array of shape {shape} {place}.")
    if on_gpu and array.data.ptr % 16 and shape[-1] % 4 == 0:
        raise InputError("out must start at a multiple of 16 bytes.")
    return array


class TablePredictor:
    """Runs a model whose inputs are all rows. It compiles a program for each of a few capacities, on demand."""

    def __init__(self, network: Network, wanted: Sequence[Wanted], batch_size: int) -> None:
        self._network, self._wanted = network, wanted
        self._members = network.backend.member_axis
        self._elements = math.prod(self._members) * sum(x.output.width for x in wanted)  # of a row's results
        largest = max(_CAPACITIES[0], LARGEST_OUTPUT // self._elements)
        self._capacities = [size for size in _CAPACITIES if size <= largest]
        self._batch_size = batch_size
        self._programs: dict[int, Program] = {}
        self._largest = LargestThatFits()
        self.last_program: Program | None = None

    def __call__(self, inputs: Sequence[Any], out: Any, run: Runner) -> list[Any]:
        """An array for each wanted output. `out` is for a single one."""
        network, count = self._network, len(inputs[0])
        on_gpu = are_on_gpu(network, inputs)
        results = [output_array(network, (*self._members, count, x.output.width), on_gpu, out) for x in self._wanted]
        # A training batch may be set far above the data's size, to take all of it.
        is_usable = self._batch_size <= max(self._capacities[-1], 2 * count)
        capacities = sorted([*self._capacities, self._batch_size]) if is_usable else self._capacities

        def predict(largest: int) -> None:
            usable = [size for size in capacities if size <= largest]
            if on_gpu:
                rows = [as_table(network, number, given, checked=False) for number, given in enumerate(inputs)]
                self._run(rows, results, usable, run)
            else:
                self._run_from_host(inputs, results, usable, run)

        self._largest.run(capacities[::-1], predict)
        return results

    def _run_from_host(self, inputs: Sequence[Any], results: list[Any], capacities: list[int], run: Runner) -> None:
        network, count = self._network, len(inputs[0])
        is_mapped = any(mapped.mapping_of(given) is not None for given in inputs)
        elements = mapped.PIECE_BYTES // 4 if is_mapped else _UPLOAD_ELEMENTS
        width = sum(array.shape[1] for array in inputs) + self._elements
        piece = capacities[-1] * max(1, elements // (capacities[-1] * width))
        for start in range(0, count, piece):
            stop = min(count, start + piece)
            span = f"[{start}:{stop}]" if start else ""
            rows = [as_table(network, number, given[start:stop], span=span) for number, given in enumerate(inputs)]
            resident = [network.backend.empty((*self._members, stop - start, x.shape[-1]), np.float32) for x in results]
            self._run(rows, resident, capacities, run)
            for result, array in zip(results, resident, strict=True):
                result[..., start:stop, :] = network.backend.read(array)
            for array in (*inputs, *results):
                mapped.release(array[..., start:stop, :])

    def _run(self, rows: Sequence[Any], results: Sequence[Array], capacities: list[int], run: Runner) -> None:
        network, count = self._network, len(rows[0])
        whole = {x.table: network.backend.adopt(array) for x, array in zip(network.signature.fields, rows, strict=True)}
        whole |= {x.table: array for x, array in zip(self._wanted, results, strict=True)}
        start = 0
        while start < count:
            left = count - start
            capacity = next((size for size in capacities if size >= left), capacities[-1])
            tables = {name: array[..., start : start + capacity, :] for name, array in whole.items()}
            self._network.set("live", min(left, capacity))
            if capacity not in self._programs:
                self._programs[capacity] = self._compile(capacity, tables)
            self.last_program = self._programs[capacity]
            run(self.last_program, tables)
            start += capacity

    def _compile(self, capacity: int, tables: Memory) -> Program:
        network = self._network
        row = row_index(Rows(capacity, "rows"))
        live = buffer("live", dtype=DType.INT)
        index = minimum(row, live - 1)
        inputs = [gather(field, index) for field in network.signature.fields]

        def finish(returned: Returned) -> list[Tensor]:
            return [each.store(returned, live) for each in self._wanted]

        graph = network.trace(inputs, {row.rows: live}, finish, training=False)
        return compile_inference(network, graph, tables, capacity, "rows")


def compile_inference(network: Network, graph: list[Tensor], tables: Memory, capacity: int, unit: str) -> Program:
    """Its future use is unknown, so it is tuned if a few hundred runs of one model would repay that."""
    backend = network.backend
    runs = max(1, 300 // math.prod(backend.member_axis))
    try:
        return backend.compile(graph, network.buffers, tables if backend.wants_tuning(graph, runs) else None)
    except PlanTooLargeError as error:
        raise error.advice(capacity, unit) from None

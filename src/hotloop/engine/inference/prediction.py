"""Batched inference, from a caller's array to a caller's array."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from hotloop.backends.protocol import Array, Memory, PlanTooLargeError, Program
from hotloop.data import arrays, mapped
from hotloop.engine.inference.memory import LargestThatFits
from hotloop.engine.network import Network
from hotloop.errors import InputError
from hotloop.ir import DType, Rows
from hotloop.ops import Tensor, minimum
from hotloop.ops.memory import assign, buffer, table, take
from hotloop.ops.tensor import row_index

_CAPACITIES = (16, 128, 1024, 8192)  # any number of rows is served by one of these, or by the training batch
LARGEST_OUTPUT = 1 << 26  # elements of a batch's output, past which a larger batch only costs memory
_UPLOAD_ELEMENTS = 1 << 26  # host rows pass through the device in pieces of this size

Runner: TypeAlias = Callable[[Program, Memory], None]  # what is done with each batch's program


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
    """Runs `finish(model(rows))`. It compiles a program for each of a few capacities, as they are needed."""

    def __init__(self, network: Network, width: int, finish: Callable[[Tensor], Tensor], batch_size: int) -> None:
        self._network, self._width, self._finish = network, width, finish
        largest = max(_CAPACITIES[0], LARGEST_OUTPUT // network.output_width)
        self._capacities = [size for size in _CAPACITIES if size <= largest]
        self._batch_size = batch_size
        self._programs: dict[int, Program] = {}
        self._largest = LargestThatFits()
        self.last_program: Program | None = None

    def __call__(self, features: Any, out: Any, run: Runner) -> Any:
        backend, outputs = self._network.backend, self._network.output_width
        on_gpu = arrays.is_on_gpu(features) and backend.device == "cuda"
        result = output_array(self._network, (len(features), outputs), on_gpu, out)
        # A training batch may be set far above the data's size, to take all of it.
        is_usable = self._batch_size <= max(self._capacities[-1], 2 * len(features))
        capacities = sorted([*self._capacities, self._batch_size]) if is_usable else self._capacities

        def predict(largest: int) -> None:
            usable = [size for size in capacities if size <= largest]
            if on_gpu:
                self._run(backend.adopt(features), result, usable, run)
            else:
                self._run_from_host(features, result, usable, run)

        self._largest.run(capacities[::-1], predict)
        return result

    def _run_from_host(self, features: Any, result: Any, capacities: list[int], run: Runner) -> None:
        backend, outputs = self._network.backend, self._network.output_width
        elements = _UPLOAD_ELEMENTS if mapped.mapping_of(features) is None else mapped.PIECE_BYTES // 4
        piece = capacities[-1] * max(1, elements // (capacities[-1] * (self._width + outputs)))
        for start in range(0, len(features), piece):
            given = features[start : start + piece]
            rows = arrays.as_matrix(given, "X")
            arrays.require_finite(rows, f"X[{start}:{start + len(rows)}]" if start else "X")
            rows = backend.adopt(rows)
            resident = backend.empty((len(rows), outputs), np.float32)
            self._run(rows, resident, capacities, run)
            result[start : start + piece] = backend.read(resident)
            mapped.release(given)
            mapped.release(result[start : start + piece])

    def _run(self, features: Array, result: Array, capacities: list[int], run: Runner) -> None:
        start = 0
        while start < len(features):
            left = len(features) - start
            capacity = next((size for size in capacities if size >= left), capacities[-1])
            tables = {"features": features[start : start + capacity], "outputs": result[start : start + capacity]}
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
        features = take(table("features", self._width), minimum(row, live - 1))

        def finish(outputs: Tensor) -> list[Tensor]:
            return [assign(table("outputs", outputs.width), self._finish(outputs), where=row < live)]

        return compile_inference(
            network, network.trace([features], {row.rows: live}, finish, training=False), tables, capacity, "rows"
        )


def compile_inference(network: Network, graph: list[Tensor], tables: Memory, capacity: int, unit: str) -> Program:
    """Its future use is unknown, so it is tuned if a few hundred runs would repay that."""
    backend = network.backend
    try:
        return backend.compile(graph, network.buffers, tables if backend.wants_tuning(graph, runs=300) else None)
    except PlanTooLargeError as error:
        raise error.advice(capacity, unit) from None

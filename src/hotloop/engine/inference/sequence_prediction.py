"""Batched inference over sequences."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from hotloop.backends.protocol import Memory, Program
from hotloop.data.arrays import is_on_gpu
from hotloop.data.sequences import Flat, pack
from hotloop.engine.feeds.corpus import BatchShape, even_shape, gather_batch, live_counts, packed_shape, resident_tables
from hotloop.engine.inference.memory import LargestThatFits, Recent, halvings
from hotloop.engine.inference.prediction import LARGEST_OUTPUT, Runner, compile_inference, output_array
from hotloop.engine.network import Network
from hotloop.ir import DType
from hotloop.ops import Tensor
from hotloop.ops.memory import assign, buffer, table
from hotloop.ops.tensor import row_index
from hotloop.sizes import next_power_of_two

_FEWEST_ROWS, _MOST_ROWS = 64, 8192


def run_bounds() -> tuple[Tensor, Tensor]:
    """The first example of the batch in hand, and the one after its last. The host sets them."""
    return buffer("first", dtype=DType.INT), buffer("stop", dtype=DType.INT)


class SequencePredictor:
    """Runs `finish(model(*sequences))`."""

    def __init__(self, network: Network, finish: Callable[[Tensor], Tensor], batch_size: int) -> None:
        self._network, self._finish, self._batch_size = network, finish, batch_size
        self._programs: Recent[Program] = Recent()
        self._largest = LargestThatFits()
        self.last_program: Program | None = None

    def __call__(self, inputs: list[Flat], out: Any, run: Runner) -> Any:
        network = self._network
        backend = network.backend
        side, width = network.output_side, network.output_width
        examples = len(inputs[0].lengths)
        on_gpu = all(is_on_gpu(flat.values) for flat in inputs) and backend.device == "cuda"
        starts = np.arange(examples + 1) if side is None else inputs[side].offsets
        stacked = side is not None and inputs[side].is_array
        leading = (examples, inputs[side].longest) if side is not None and stacked else (int(starts[-1]),)
        result = output_array(network, (*leading, width), on_gpu, out)
        rows = result.reshape(-1, width)

        def predict(shape: BatchShape) -> None:
            tables = resident_tables(network, inputs, shape.even, checked=not on_gpu)
            for first, stop in pairwise(pack([flat.offsets for flat in inputs], shape.rows, shape.count).tolist()):
                part = rows[starts[first] : starts[stop]]
                if not len(part):
                    continue
                memory = tables | {"outputs": part if on_gpu else backend.empty(part.shape, np.float32)}
                network.set("first", first)
                network.set("stop", stop)
                self.last_program = self._programs.get(shape, partial(self._compile, shape, memory))
                run(self.last_program, memory)
                if not on_gpu:
                    part[...] = backend.read(memory["outputs"])

        self._largest.run(self._shapes(inputs), predict)
        return result if side is None or stacked else [rows[start:stop] for start, stop in pairwise(starts)]

    def _shapes(self, inputs: Sequence[Flat]) -> list[BatchShape]:
        """The shape that suits these inputs, and then ever smaller ones."""
        count = min(self._batch_size, next_power_of_two(len(inputs[0].lengths)))
        if even := even_shape(inputs, count):
            return [replace(even, count=x, rows=tuple(x * length for length in even.longest)) for x in halvings(count)]
        most = min(_MOST_ROWS, next_power_of_two(LARGEST_OUTPUT // self._network.output_width))
        rows = max(_FEWEST_ROWS, min(most, next_power_of_two(max(len(flat.values) for flat in inputs))))
        return [packed_shape(inputs, x // 4, [x] * len(inputs)) for x in halvings(rows, _FEWEST_ROWS)]

    def _compile(self, shape: BatchShape, memory: Memory) -> Program:
        network = self._network
        first, stop = run_bounds()
        packed = gather_batch(network, shape, first, stop)
        live = stop - first if network.output_side is None else packed[network.output_side].live

        def finish(outputs: Tensor) -> list[Tensor]:
            return [assign(table("outputs", outputs.width), self._finish(outputs), row_index(outputs.rows) < live)]

        graph = network.trace(
            [each.sequences for each in packed], live_counts(packed, stop - first), finish, training=False
        )
        return compile_inference(network, graph, memory, shape.count, "sequences")

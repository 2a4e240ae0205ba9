"""Batched inference over sequences."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from hotloop.backends.protocol import Memory, Program
from hotloop.data.sequences import Flat, pack
from hotloop.engine.feeds.corpus import (
    BatchShape,
    arguments_of,
    even_shape,
    example_places,
    gather_batch,
    live_counts,
    packed_shape,
    resident_tables,
)
from hotloop.engine.feeds.inputs import are_on_gpu, sides_of
from hotloop.engine.inference.memory import LargestThatFits, Recent, halvings
from hotloop.engine.inference.prediction import LARGEST_OUTPUT, Runner, Wanted, compile_inference, output_array
from hotloop.engine.network import Network
from hotloop.engine.signature import Output, Returned
from hotloop.ir import DType
from hotloop.ops import Tensor
from hotloop.ops.memory import buffer
from hotloop.sizes import next_power_of_two

_FEWEST_ROWS, _MOST_ROWS = 64, 8192


def run_bounds() -> tuple[Tensor, Tensor]:
    """The first example of the batch in hand, and the one after its last. The host sets them."""
    return buffer("first", dtype=DType.INT), buffer("stop", dtype=DType.INT)


class _Result:
    """The array that receives one output, with the row at which each example starts in it."""

    def __init__(self, network: Network, output: Output, sides: Sequence[Flat], on_gpu: bool, out: Any) -> None:
        examples = len(sides[0].lengths)
        tokens = None if output.side is None else sides[output.side]
        self._starts = np.arange(examples + 1) if tokens is None else tokens.offsets
        self._is_list = tokens is not None and not tokens.is_array
        leading = (int(self._starts[-1]),) if tokens is None or self._is_list else (examples, tokens.longest)
        self._array = output_array(network, (*leading, output.width), on_gpu, out)
        self._rows = self._array.reshape(-1, output.width)

    def part(self, first: int, stop: int) -> Any:
        """The rows of these examples."""
        return self._rows[self._starts[first] : self._starts[stop]]

    def whole(self) -> Any:
        return [self._rows[start:stop] for start, stop in pairwise(self._starts)] if self._is_list else self._array


class SequencePredictor:
    """Runs a model that has sequences among its inputs."""

    def __init__(self, network: Network, wanted: Sequence[Wanted], batch_size: int) -> None:
        self._network, self._wanted, self._batch_size = network, wanted, batch_size
        self._programs: Recent[Program] = Recent()
        self._largest = LargestThatFits()
        self.last_program: Program | None = None

    def __call__(self, inputs: Sequence[Any], out: Any, run: Runner) -> list[Any]:
        """An array, or a list with one for each sequence, for each wanted output. `out` is for a single one."""
        network = self._network
        backend, sides, on_gpu = network.backend, sides_of(network, inputs), are_on_gpu(network, inputs)
        results = {x.table: _Result(network, x.output, sides, on_gpu, out) for x in self._wanted}

        def receiver(part: Any) -> Any:
            """Where a program writes. Every table needs a row, even if this batch has no token for it."""
            return part if on_gpu and len(part) else backend.empty((max(1, len(part)), part.shape[1]), np.float32)

        def predict(shape: BatchShape) -> None:
            tables = resident_tables(network, inputs, shape.even, checked=not on_gpu)
            for first, stop in pairwise(pack([flat.offsets for flat in sides], shape.rows, shape.count).tolist()):
                parts = {name: result.part(first, stop) for name, result in results.items()}
                if not any(map(len, parts.values())):
                    continue
                memory = tables | {name: receiver(part) for name, part in parts.items()}
                network.set("first", first)
                network.set("stop", stop)
                self.last_program = self._programs.get(shape, partial(self._compile, shape, memory))
                run(self.last_program, memory)
                for name, part in () if on_gpu else parts.items():
                    part[...] = backend.read(memory[name])[: len(part)]

        self._largest.run(self._shapes(sides), predict)
        return [result.whole() for result in results.values()]

    def _shapes(self, sides: Sequence[Flat]) -> list[BatchShape]:
        """The shape that suits these sequences, and then ever smaller ones."""
        count = min(self._batch_size, next_power_of_two(len(sides[0].lengths)))
        if even := even_shape(sides, count):
            return [replace(even, count=x, rows=tuple(x * length for length in even.longest)) for x in halvings(count)]
        most = min(_MOST_ROWS, next_power_of_two(LARGEST_OUTPUT // sum(x.output.width for x in self._wanted)))
        rows = max(_FEWEST_ROWS, min(most, next_power_of_two(max(len(flat.values) for flat in sides))))
        return [packed_shape(sides, x // 4, [x] * len(sides)) for x in halvings(rows, _FEWEST_ROWS)]

    def _compile(self, shape: BatchShape, memory: Memory) -> Program:
        network = self._network
        first, stop = run_bounds()
        packed = gather_batch(network, shape, first, stop)
        examples = example_places(shape.count, first, stop)
        live = live_counts(packed, examples.live)

        def finish(returned: Returned) -> list[Tensor]:
            return [each.store(returned, live[each.output.within(returned).rows]) for each in self._wanted]

        graph = network.trace(arguments_of(network, packed, examples), live, finish, training=False)
        return compile_inference(network, graph, memory, shape.count, "sequences")

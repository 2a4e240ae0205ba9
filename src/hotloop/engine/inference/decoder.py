"""Decoding one batch: its state on the device, and the programs that are replayed over it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from hotloop.backends.protocol import Graph, Memory, PlanTooLargeError
from hotloop.engine.inference.caches import ANCESTRY_AS_COLUMN
from hotloop.engine.inference.decoding import ENDED, IMPOSSIBLE, DecodingShape, buffers_of, decoding_graphs
from hotloop.engine.network import Network
from hotloop.engine.signature import Output
from hotloop.errors import OutOfMemoryError
from hotloop.ir import DType

_STEPS_PER_LOOK = {"cpu": 1, "cuda": 8}  # between two checks of whether every row has ended
_TYPES = {DType.REAL: np.float32, DType.INT: np.int32, DType.BF16: ml_dtypes.bfloat16}

Watcher = Callable[[int, NDArray[np.int32]], object]  # gets an output's place and its new tokens. True ends it.


@dataclass(frozen=True)
class Beginnings:
    """For each source or prompt, how its decoding begins.

    token, start: what the first step reads, and its position. They are a prompt's last, or `start_id` and 0.
    limit: the most tokens to generate.
    stream: the key of its random numbers.
    """

    token: NDArray[Any]
    start: NDArray[Any]
    limit: NDArray[Any]
    stream: NDArray[Any]

    def part(self, first: int, stop: int) -> "Beginnings":
        return Beginnings(*(getattr(self, field.name)[first:stop] for field in fields(self)))


class Decoder:
    """The programs and the state for one shape of batch."""

    def __init__(self, network: Network, output: Output, shape: DecodingShape) -> None:
        backend = self._backend = network.backend
        self.shape = shape
        graphs = decoding_graphs(network, output, shape)
        self.buffers = dict(network.buffers)
        used = buffers_of([*graphs.encode, *graphs.choose, *graphs.commit])
        state = {name: x for name, x in used.items() if name not in {*network.weight_buffers, ANCESTRY_AS_COLUMN}}
        needed = sum(x.rows.size * x.width * np.dtype(_TYPES[x.dtype]).itemsize for x in state.values())
        room = backend.room_for_caches(sum(network.buffers[name].nbytes for name in network.weight_buffers))
        if shape.source.count > 1 and needed > room:
            raise OutOfMemoryError(f"The caches of {shape.rows.size:,} beams would crowd the device.")
        for name, value in state.items():
            self.buffers[name] = backend.zeros((value.rows.size, backend.padded(value.width)), _TYPES[value.dtype])
        assert backend.padded(shape.positions) == shape.positions
        self.buffers[ANCESTRY_AS_COLUMN] = self.buffers["ancestry"].reshape(-1, 1)
        try:
            later = [Graph(graphs.choose), Graph(graphs.commit)]
            self._encode = backend.compile(graphs.encode, self.buffers, later=later) if graphs.encode else None
            # They own the memory that the replay works in.
            self._programs = [
                backend.compile(x.roots, self.buffers, later=later[at + 1 :]) for at, x in enumerate(later)
            ]
        except PlanTooLargeError as error:
            raise error.advice(shape.beam, "beams") from None
        self._replay = backend.record(self._programs, {})

    def constrain(self, transitions: NDArray[np.int32], end_ids: Sequence[int]) -> None:
        """Sets the automaton, of (states, vocabulary), for the runs that follow."""
        (states, vocabulary), ends = transitions.shape, list(end_ids)
        masks = np.zeros(self.buffers["masks"].shape, np.float32)
        masks[:states, :vocabulary][transitions < 0] = IMPOSSIBLE
        masks[states:, :vocabulary] = IMPOSSIBLE
        masks[states, 0] = masks[states + 1, ends] = 0
        following = transitions.copy()
        following[:, ends] = ENDED
        self._backend.write(self.buffers["masks"], masks)
        self._backend.write(self.buffers["transitions"], following.reshape(-1, 1))

    def run(
        self, tables: Memory, scalars: Mapping[str, float], batch: Beginnings, n_best: int, watch: Watcher | None
    ) -> tuple[list[list[NDArray[np.int32]]], NDArray[np.float32]]:
        """The tokens of the best beams of each, best first, and their scores."""
        backend, shape = self._backend, self.shape
        for name, number in {**scalars, "step": 0, "length": 0, "count": 0}.items():
            if name in self.buffers:
                backend.fill(self.buffers[name], number)
        for name, values in self._first_state(batch).items():
            if name in self.buffers:
                backend.write(self.buffers[name], values.reshape(shape.rows.size, -1))
        if self._encode:
            self._encode.run(tables)
        steps = int(batch.limit.max()) + shape.must_end
        stride = _STEPS_PER_LOOK[backend.device]
        shown = np.zeros(len(batch.start), np.int32)
        for done in range(0, steps, stride):
            self._replay(min(stride, steps - done))
            if watch:
                self._show(watch, batch.start, shown)
            if (backend.read(self.buffers["state"]) == ENDED).all():
                break
        rows = np.arange(len(batch.start))[:, None] * shape.beam + np.arange(n_best)
        history, counts, scores = (backend.read(self.buffers[x]) for x in ("history", "count", "score"))
        tokens = [
            [history[row, start : start + counts[row, 0]].copy() for row in beams]
            for beams, start in zip(rows, batch.start, strict=True)
        ]
        return tokens, np.where(scores > IMPOSSIBLE / 2, scores, -np.inf)[rows, 0]

    def _show(self, watch: Watcher, starts: NDArray[Any], shown: NDArray[Any]) -> None:
        """`shown` counts the tokens that `watch` has had of each row. There is one beam, so none is taken back."""
        history, counts, states = (self._backend.read(self.buffers[x]) for x in ("history", "count", "state"))
        counts, ended = counts[: len(shown), 0], []
        for row in np.flatnonzero(counts > shown).tolist():
            if watch(row, history[row, starts[row] + shown[row] : starts[row] + counts[row]].copy()):
                ended.append(row)
        shown[:] = counts
        if ended:
            states[ended] = ENDED
            self._backend.write(self.buffers["state"], states)

    def _first_state(self, batch: Beginnings) -> dict[str, NDArray[Any]]:
        shape = self.shape

        def for_each_beam(values: NDArray[Any]) -> NDArray[Any]:
            """With zeros for the padding of a batch that is not full."""
            return np.pad(values.astype(np.int32), (0, shape.source.count - len(values))).repeat(shape.beam)

        state = {field.name: for_each_beam(getattr(batch, field.name)) for field in fields(batch)}
        row, position = np.arange(shape.rows.size, dtype=np.int32), np.arange(shape.positions, dtype=np.int32)
        prompt_lengths = batch.start + 1
        first_slot = for_each_beam(shape.first_slot_of_prompts + np.cumsum(prompt_lengths) - prompt_lengths)
        return state | {
            "score": np.where(row % shape.beam, IMPOSSIBLE, 0),  # a source's beams start alike, so one stands for all
            "state": np.where(row < len(batch.start) * shape.beam, 0, ENDED),
            "ancestry": np.where(position < state["start"][:, None], first_slot[:, None] + position, row[:, None]),
        }

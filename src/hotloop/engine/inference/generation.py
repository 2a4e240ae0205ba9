"""Generating targets for sources: batches of them, each decoded by replaying one step."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from hotloop.backends.protocol import Memory, PlanTooLargeError
from hotloop.data.arrays import as_array, as_indices, require_within
from hotloop.data.sequences import Flat, pack
from hotloop.engine.feeds.corpus import BatchShape, resident_tables
from hotloop.engine.inference.decoding import IMPOSSIBLE, DecodingShape, buffers_of, decoding_graphs
from hotloop.engine.inference.memory import LargestThatFits, Recent, halvings
from hotloop.engine.inference.prediction import LARGEST_OUTPUT
from hotloop.engine.network import Network
from hotloop.errors import InputError, OutOfMemoryError, require_integer, require_number
from hotloop.ir import DType
from hotloop.ops.random import mix_bits
from hotloop.sizes import next_power_of_two

WIDEST_BEAM = 256
LONGEST_OUTPUT = 16384
_MOST_ROWS = {"cpu": 128, "cuda": 2048}  # a batch runs until its last row ends, and only a GPU has width to spare
_MOST_CACHED_TOKENS = 1 << 18
_LEAST_LENGTH = 64  # nearly all sentences fit, and so share one shape
_TOKENS_PER_SOURCE = 32  # a batch of sources that are longer on average holds fewer of them
_STEPS_PER_LOOK = {"cpu": 1, "cuda": 8}  # between two checks of whether every row has ended
_TYPES = {DType.REAL: np.float32, DType.INT: np.int32, DType.BF16: ml_dtypes.bfloat16}


@dataclass(frozen=True)
class Search:
    """How tokens are chosen. `Trainer.generate` explains the fields."""

    start_id: int
    end_id: int
    beam: int = 1
    length_penalty: float = 1.0
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0

    def __post_init__(self) -> None:
        for name in ("start_id", "end_id"):
            require_integer(name, getattr(self, name), least=0)
        require_integer("beam", self.beam)
        require_number("length_penalty", self.length_penalty, below=8)
        require_number("temperature", self.temperature, below=1e30)
        require_number("top_p", self.top_p, positive=True)
        if self.top_k is not None:
            require_integer("top_k", self.top_k)
        if self.top_p > 1 or self.beam > WIDEST_BEAM:
            raise InputError(f"top_p is at most 1 and beam at most {WIDEST_BEAM}, got {self.top_p} and {self.beam}.")
        if self.temperature and self.beam > 1:
            raise InputError(f"Sampling (a temperature above 0) needs beam=1, got {self.beam}.")
        if self.filtered and not self.temperature:
            raise InputError("top_k and top_p apply to sampling. Give a temperature above 0, such as 1.")

    @property
    def filtered(self) -> bool:
        return self.top_k is not None or self.top_p < 1


class _Decoder:
    """The programs and the state for one shape of batch."""

    def __init__(self, network: Network, shape: DecodingShape) -> None:
        backend = self._backend = network.backend
        self.shape = shape
        graphs = decoding_graphs(network, shape)
        self.buffers = dict(network.buffers)
        used = buffers_of([*graphs.encode, *graphs.choose, *graphs.commit])
        state = {name: value for name, value in used.items() if name not in network.weight_buffers}
        needed = sum(x.rows.size * x.width * np.dtype(_TYPES[x.dtype]).itemsize for x in state.values())
        if shape.source.count > 1 and needed > backend.room_for_data():  # the caches stay, so they must leave room
            raise OutOfMemoryError(f"The caches of {shape.rows.size:,} beams would crowd the device.")
        for name, value in state.items():
            self.buffers[name] = backend.zeros((value.rows.size, backend.padded(value.width)), _TYPES[value.dtype])
        try:
            self._encode, *step = (
                backend.compile(x, self.buffers) for x in (graphs.encode, graphs.choose, graphs.commit)
            )
        except PlanTooLargeError as error:
            raise error.advice(shape.beam, "beams") from None
        self._programs = step  # they own the memory that the replay works in
        self._replay = backend.record(step, {})

    def constrain(self, transitions: NDArray[np.int32], end_id: int) -> None:
        """Sets the automaton, of (states, vocabulary), for the runs that follow."""
        states, vocabulary = transitions.shape
        masks = np.zeros(self.buffers["masks"].shape, np.float32)
        masks[:states, :vocabulary][transitions < 0] = IMPOSSIBLE
        masks[states, :vocabulary] = IMPOSSIBLE
        masks[states, end_id] = 0
        self._backend.write(self.buffers["masks"], masks)
        self._backend.write(self.buffers["transitions"], transitions.clip(0).reshape(-1, 1))

    def run(self, tables: Memory, scalars: dict[str, float], limits: NDArray[Any], streams: NDArray[Any]) -> list[Any]:
        backend, shape = self._backend, self.shape
        beam = shape.beam
        for name, number in (scalars | {"position": 0, "state": 0}).items():
            if name in self.buffers:
                backend.fill(self.buffers[name], number)
        row = np.arange(shape.rows.size)
        spare = (0, shape.source.count - len(limits))  # the padding of a batch that is not full
        columns = {
            "score": np.where(row % beam, IMPOSSIBLE, 0),  # all of a source's beams start alike, so one stands for them
            "ended": row >= len(limits) * beam,
            "length": row >= len(limits) * beam,
            "limit": np.pad(limits, spare).repeat(beam),
            "stream": np.pad(streams, spare).repeat(beam),
        }
        for name in columns.keys() & self.buffers.keys():
            backend.write(self.buffers[name], columns[name][:, None])
        self._encode.run(tables)
        steps = int(limits.max()) + 1
        stride = _STEPS_PER_LOOK[backend.device]
        for done in range(0, steps, stride):
            self._replay(min(stride, steps - done))
            if backend.read(self.buffers["ended"]).all():
                break
        history, lengths = (backend.read(self.buffers[name])[::beam] for name in ("history", "length"))
        return [history[number, : lengths[number, 0] - 1].copy() for number in range(len(limits))]


class Generator:
    def __init__(self, network: Network) -> None:
        if network.output.side != 1 or len(network.vocabularies) != 2:
            raise InputError("generate needs a model that takes a source and a target, and scores each target token.")
        if network.output.width > network.vocabularies[1]:
            raise InputError("generate needs a model whose outputs are all tokens that it can take as a target.")
        self._network = network
        self._decoders: Recent[_Decoder] = Recent()
        self._largest = LargestThatFits()

    def __call__(
        self, sources: Flat, search: Search, max_length: Any, transitions: Any, seed: int, first_place: int
    ) -> list[NDArray[np.int32]]:
        network = self._network
        count = len(sources.lengths)
        if search.start_id >= network.vocabularies[1] or search.end_id >= network.output.width:
            raise InputError(f"start_id and end_id must be in the vocabulary, got {search.start_id}, {search.end_id}.")
        limits = as_indices(np.atleast_1d(max_length), "max_length", LONGEST_OUTPUT + 1, "length")[:, 0]
        if len(limits) not in (1, count):
            raise InputError(f"max_length must be one number, or one for each of the {count:,} sources.")
        transitions = _as_transitions(transitions, network.output.width)
        if count == 0:
            return []
        # Sources of like length share a batch, since their outputs end at about the same step.
        order = np.argsort(sources.lengths, kind="stable")
        limits = np.broadcast_to(limits, count)[order]
        ordered = sources.select(order)
        shapes = self._shapes(ordered, search, int(limits.max()), len(transitions))
        decoder = self._largest.run(shapes, lambda x: self._decoders.get(x, partial(_Decoder, network, x)))
        decoder.constrain(transitions, search.end_id)
        batch = decoder.shape.source
        tables = resident_tables(network, [ordered], even=False)
        streams = mix_bits(np.random.SeedSequence(seed).generate_state(1), first_place + order)
        scalars = {
            "token": search.start_id,
            "end": search.end_id,
            "length_penalty": search.length_penalty,
            "temperature": max(search.temperature, 1e-30),
            "top_k": min(search.top_k or network.output.width, network.output.width),
            "top_p": search.top_p,
        }
        outputs: list[Any] = []
        for first, stop in pairwise(pack([ordered.offsets], batch.rows, batch.count).tolist()):
            bounds = {"first": first, "stop": stop}
            outputs += decoder.run(tables, scalars | bounds, limits[first:stop], streams[first:stop])
        return [outputs[place] for place in np.argsort(order)]

    def _shapes(self, sources: Flat, search: Search, limit: int, states: int) -> list[DecodingShape]:
        """The shape that suits these sources, and then ever smaller ones.

        Each size is rounded up to one of a few, because every new shape compiles three programs.
        """
        network = self._network
        beam = int(search.beam)
        length = max(_LEAST_LENGTH, next_power_of_two(limit + 1))
        longest = max(_LEAST_LENGTH, next_power_of_two(sources.longest))
        most_rows = min(
            _MOST_ROWS[network.backend.device], _MOST_CACHED_TOKENS // length, LARGEST_OUTPUT // network.output.width
        )
        count = min(_next_power_of_four(len(sources.lengths)), next_power_of_two(most_rows // beam))
        batches = [BatchShape(x, (max(longest, _TOKENS_PER_SOURCE * x),), (longest,)) for x in halvings(count)]
        sampled = bool(search.temperature)
        return [DecodingShape(batch, beam, length, sampled, search.filtered, states) for batch in batches]


def _as_transitions(given: Any, vocabulary: int) -> NDArray[np.int32]:
    """With none given, one state that allows every token."""
    if given is None:
        return np.zeros((1, vocabulary), np.int32)
    table = as_array(given, "transitions")
    if table.ndim != 2 or table.shape[1] != vocabulary or not len(table) or table.dtype.kind not in "iu":
        raise InputError(
            f"transitions must be integers of shape (states, {vocabulary}), got {table.dtype} {table.shape}."
        )
    require_within(table, "transitions", f"states from 0 to {len(table) - 1}, or -1", -1, len(table) - 1)
    return table.astype(np.int32, copy=False)


def _next_power_of_four(size: int) -> int:
    power = 1
    while power < size:
        power *= 4
    return power

"""Generating for sources or prompts: checking them, and sharing them out into batches that are decoded in turn."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import as_indices, on_host
from hotloop.data.sequences import Flat, flatten, holds_sequences, pack
from hotloop.engine.feeds.corpus import BatchShape, resident_tables
from hotloop.engine.feeds.inputs import as_table, read_inputs
from hotloop.engine.inference.decoder import Beginnings, Decoder, Watcher
from hotloop.engine.inference.decoding import DecodingShape, decoding_graphs
from hotloop.engine.inference.memory import LargestThatFits, Recent, halvings
from hotloop.engine.inference.prediction import LARGEST_OUTPUT
from hotloop.engine.inference.search import Search, as_transitions
from hotloop.engine.network import Network
from hotloop.engine.signature import Output, in_words
from hotloop.errors import InputError
from hotloop.ir import DType
from hotloop.ops import Tensor
from hotloop.ops.random import mix_bits
from hotloop.sizes import ceil_div, next_power_of_two

LONGEST_OUTPUT = 16384
_MOST_ROWS = {"cpu": 128, "cuda": 2048}  # a batch runs until its last row ends, and only a GPU has width to spare
_MOST_SOURCE_TOKENS = {"cpu": 1 << 13, "cuda": 1 << 16}  # of a batch's sources or prompts, which one pass reads
_MOST_CACHED_TOKENS = 1 << 18
_LEAST_LENGTH = 64  # nearly all sentences fit, and so share one shape
_TOKENS_PER_SOURCE = 32  # a batch of sources that are longer on average holds fewer of them


class Generator:
    """The model's last input is the one that is decoded. If it is the only one, the caller's sequences are prompts."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._has_prompts = len(network.signature.fields) == 1
        self._decoders: Recent[Decoder] = Recent()
        self._largest = LargestThatFits()

    def __call__(
        self,
        given: Any,
        output_name: str | None,
        search: Search,
        max_length: Any,
        transitions: Any,
        seed: int,
        first_place: int,
        on_tokens: Watcher | None,
    ) -> tuple[list[list[NDArray[np.int32]]], NDArray[np.float32]]:
        """The n best outputs for each source or prompt, and their scores, which are right if the search wants them."""
        network, output = self._network, self._output(output_name)
        self._require_ids(search, output)
        _require_watchable(on_tokens, search)
        sources = self._prompts(given, search.start_id) if self._has_prompts else flatten(given, "sources")
        count = len(sources.lengths)
        limits = self._limits(max_length, sources.lengths if self._has_prompts else np.ones(count, np.int64))
        transitions = as_transitions(transitions, output.width)
        if count == 0:
            return [], np.empty((0, search.n_best), np.float32)
        # Sources of like length share a batch, since their outputs end at about the same step.
        order = np.argsort(sources.lengths, kind="stable")
        ordered = sources.select(order)
        shapes = self._shapes(ordered, output, search, int(limits.max()), len(transitions))
        decoder = self._largest.run(
            shapes, lambda shape: self._decoders.get((output, shape), partial(Decoder, network, output, shape))
        )
        decoder.constrain(transitions, search.end_ids)
        tables = resident_tables(network, [ordered], even=False)
        if self._has_prompts:
            tokens, starts = ordered.values[ordered.offsets[1:] - 1], ordered.lengths - 1
        else:
            tokens, starts = np.full(count, search.start_id), np.zeros(count, np.int64)
        streams = mix_bits(np.random.SeedSequence(seed).generate_state(1), first_place + order)
        beginnings = Beginnings(tokens, starts, limits[order], streams)
        scalars = {
            "length_penalty": search.length_penalty,
            "temperature": max(search.temperature, 1e-30),
            "top_k": min(search.top_k or output.width, output.width),
            "top_p": search.top_p,
        }
        batch, outputs, scores = decoder.shape.source, [], np.empty((count, search.n_best), np.float32)
        for first, stop in pairwise(pack([ordered.offsets], batch.rows, batch.count).tolist()):
            bounds, part = {"first": first, "stop": stop}, beginnings.part(first, stop)
            watch = None if on_tokens is None else partial(_watch_by_place, on_tokens, order[first:stop])
            found, scores[order[first:stop]] = decoder.run(tables, scalars | bounds, part, search.n_best, watch)
            outputs += found
        return [outputs[place] for place in np.argsort(order)], scores

    def likely_graphs(self, sources: Flat, search: Search, limit: int, states: int) -> list[list[Tensor]]:
        """Those of a call with such sources, outputs of up to `limit` tokens, and an automaton of so many states."""
        output = self._output(None)
        graphs = decoding_graphs(self._network, output, self._shapes(sources, output, search, limit, states)[0])
        return [list(x) for x in (graphs.encode, graphs.choose, graphs.commit) if x]

    def _output(self, name: str | None) -> Output:
        """The one that scores the next token."""
        network = self._network
        outputs, fields = network.outputs, network.signature.fields
        if name is None and len(outputs) > 1:
            raise InputError(
                f"generate needs a model that returns one tensor, or output= to choose among {in_words(outputs)}."
            )
        if name is not None and (not isinstance(name, str) or name not in outputs):
            raise InputError(f"There is no output {name!r}: the model returns {in_words(outputs)}.")
        output = next(iter(outputs.values())) if name is None else outputs[name]
        decoded = fields[-1]
        takes_sequences = [x.side for x in fields] in ([0], [0, 1]) and (decoded.dtype, decoded.width) == (DType.INT, 1)
        if not takes_sequences or output.side != decoded.side:
            raise InputError(
                "generate needs a model that takes sequences of ids, alone or after a source, "
                "and scores each of their tokens."
            )
        if output.width > network.vocabularies[-1]:
            raise InputError("generate needs a model whose outputs are all tokens that it can take as a target.")
        return output

    def _require_ids(self, search: Search, output: Output) -> None:
        if search.start_id is None and not self._has_prompts:
            raise InputError("A model with a source needs start_id, the token that its decoder reads first.")
        if (search.start_id or 0) >= self._network.vocabularies[-1] or max(search.end_ids, default=0) >= output.width:
            given = ", ".join(str(x) for x in (search.start_id, *search.end_ids) if x is not None)
            raise InputError(f"start_id and end_id must be in the vocabulary, got {given}.")

    def _prompts(self, given: Any, start_id: int | None) -> Flat:
        """As checked ids on the host, each after `start_id` if there is one. They may come as the model's X does."""
        network = self._network
        is_whole_input = isinstance(given, Mapping) or holds_sequences(given)
        prompts = read_inputs(network, given, None)[0] if is_whole_input else flatten(given, "prompts")
        ids = on_host(as_table(network, 0, prompts))[:, 0]
        if start_id is not None:
            return Flat(np.insert(ids, prompts.offsets[:-1], start_id), prompts.lengths + 1, is_array=False)
        for place in np.flatnonzero(prompts.lengths == 0)[:1]:
            raise InputError(f"Prompt {place} (counting from 0) is empty. Give it a token, or give start_id.")
        return Flat(ids, prompts.lengths, is_array=False)

    def _limits(self, max_length: Any, given: NDArray[Any]) -> NDArray[Any]:
        """The most tokens of each output. It follows so many `given` ones, and the model needs positions for both."""
        limits = as_indices(np.atleast_1d(max_length), "max_length", LONGEST_OUTPUT + 1, "length")[:, 0]
        if len(limits) not in (1, len(given)):
            kind = "prompts" if self._has_prompts else "sources"
            raise InputError(f"max_length must be one number, or one for each of the {len(given):,} {kind}.")
        limits, most = np.broadcast_to(limits, len(given)), self._network.limits[-1].longest
        for place in np.flatnonzero(given + limits > most)[:1]:
            first = f"the {given[place]:,} tokens of prompt {place}" if self._has_prompts else "start_id"
            raise InputError(
                f"The model has a table of {most:,} positions, and {first} with a max_length of {limits[place]:,} "
                f"would need {given[place] + limits[place]:,}."
            )
        return limits

    def _shapes(self, sources: Flat, output: Output, search: Search, limit: int, states: int) -> list[DecodingShape]:
        """The shape that suits these sources, and then ever smaller ones.

        Each size is rounded up to one of a few, because every new shape compiles three programs.
        """
        device, beam = self._network.backend.device, int(search.beam)
        length = max(_LEAST_LENGTH, next_power_of_two(limit + 1))
        longest = max(_LEAST_LENGTH, next_power_of_two(sources.longest))
        each = _TOKENS_PER_SOURCE
        if self._has_prompts:  # they may all be far longer than a sentence
            each = max(each, next_power_of_two(ceil_div(len(sources.values), len(sources.lengths))))
        most_rows = min(_MOST_ROWS[device], _MOST_CACHED_TOKENS // length, LARGEST_OUTPUT // output.width)
        most = min(most_rows // beam, _MOST_SOURCE_TOKENS[device] // each)
        count = min(_next_power_of_four(len(sources.lengths)), next_power_of_two(most))
        sampled = bool(search.temperature)
        options = {
            "has_prompts": self._has_prompts,
            "must_end": bool(search.end_ids) and not self._has_prompts,
            "sampled": sampled,
            "filtered": search.filtered,
            "scored": search.return_scores or not sampled,
        }
        batches = [BatchShape(x, (max(longest, each * x),), (longest,)) for x in halvings(count)]
        return [DecodingShape(batch, beam, length, states, **options) for batch in batches]


def _require_watchable(on_tokens: object, search: Search) -> None:
    if on_tokens is not None and not callable(on_tokens):
        raise InputError(f"on_tokens must be a function of an output's place and its new ids, got {on_tokens!r}.")
    if on_tokens is not None and search.beam > 1:
        raise InputError(f"Only beam=1 can stream, since a wider search takes tokens back, got {search.beam}.")


def _watch_by_place(on_tokens: Watcher, places: NDArray[Any], row: int, tokens: NDArray[np.int32]) -> object:
    return on_tokens(int(places[row]), tokens)


def _next_power_of_four(size: int) -> int:
    power = 1
    while power < size:
        power *= 4
    return power

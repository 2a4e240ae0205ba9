"""The graphs of generation, derived from the graph of the model itself, so that no layer knows about a cache."""

from collections.abc import Sequence
from dataclasses import dataclass

from hotloop import ops
from hotloop.compiler.simplify import rewrite
from hotloop.engine.feeds.corpus import BatchShape, gather_batch
from hotloop.engine.inference.cut import cut_at_source
from hotloop.engine.inference.sequence_prediction import run_bounds
from hotloop.engine.network import Network
from hotloop.engine.signature import token_rows
from hotloop.errors import InputError
from hotloop.ir import ONE, DType, Rows, ordered
from hotloop.ops import Tensor
from hotloop.ops.activations import below_row_max
from hotloop.ops.memory import assign, buffer, name_of, take
from hotloop.ops.pointwise import equal
from hotloop.ops.random import mix
from hotloop.ops.sequences import Sequences
from hotloop.ops.tensor import column_index, real, row_index
from hotloop.ops.tokens.attention import cached_attention
from hotloop.ops.tokens.ranking import best, cutoff

IMPOSSIBLE = -1e30  # a score that loses to any other, and stays finite when it is added to itself
_NEVER_DRAWN = -80.0  # a tempered score this far below the best, which no noise makes up for


@dataclass(frozen=True)
class DecodingShape:
    """Each source has `beam` rows of at most `length` tokens. `filtered` sampling has a top-k or a top-p.

    `states` counts those of the automaton that says which tokens may follow which.
    """

    source: BatchShape
    beam: int
    length: int
    sampled: bool
    filtered: bool
    states: int

    @property
    def rows(self) -> Rows:
        return token_rows(1, self.source.count * self.beam)


@dataclass(frozen=True)
class DecodingGraphs:
    """
    encode: runs once for a batch, and leaves in buffers what the decoder reads of the source.
    choose: runs the decoder on each row's last token, and writes the next state beside the current one.
    commit: makes the next state the current one. It is apart because a row's state comes from another row.
    """

    encode: list[Tensor]
    choose: list[Tensor]
    commit: list[Tensor]


def _int_buffer(name: str, rows: Rows = ONE, width: int = 1) -> Tensor:
    return buffer(name, rows, width, DType.INT)


def decoding_graphs(network: Network, shape: DecodingShape) -> DecodingGraphs:
    rows = shape.rows
    position = _int_buffer("position")
    history = _int_buffer("history", rows, shape.length)  # each row's tokens so far
    ancestry = _int_buffer("ancestry", rows, shape.length)  # for each of those, the row that wrote it to the caches
    source = gather_batch(network, shape.source, *run_bounds())[0].sequences
    target = Sequences(_int_buffer("token", rows), row_index(rows) * 0 + position, shape.source.count, shape.beam)
    (logits,) = network.trace([source, target], {}, lambda outputs: [outputs], training=False)
    stored_as = network.backend.operand_type
    logits, encoded = cut_at_source(logits, stored_as)
    logits = _with_caches(logits, ancestry, position, stored_as)
    encode = [assign(slot, value) for slot, value in encoded.items()]

    parent, token, score, length = _choice(logits, shape, position)
    now = equal(column_index(shape.length), position)
    transitions = _int_buffer("transitions", Rows(shape.states * logits.width))  # (states, vocabulary), flattened
    automaton = _int_buffer("state", rows)
    state = [
        (automaton, take(transitions, take(automaton, parent) * logits.width + token)),
        (_int_buffer("token", rows), token),
        (buffer("score", rows), score),
        (_int_buffer("length", rows), length),
        (_int_buffer("ended", rows), ops.where(equal(token, _int_buffer("end")), token * 0 + 1, 0)),
        (ancestry, ops.where(now, parent, take(ancestry, parent))),
        (history, ops.where(now, token, take(history, parent))),
        (position, position + 1),
    ]
    following = [buffer(f"next {name_of(x)}", x.rows, x.width, x.dtype) for x, _ in state]
    choose = [assign(slot, value) for slot, (_, value) in zip(following, state, strict=True)]
    commit = [assign(current, slot) for slot, (current, _) in zip(following, state, strict=True)]
    return DecodingGraphs(encode, choose, commit)


def _with_caches(logits: Tensor, ancestry: Tensor, position: Tensor, stored_as: DType) -> Tensor:
    """The decoder for one token a row: each attention to the target reads the earlier tokens from a cache."""
    rows = logits.rows
    caches: list[Tensor] = []

    def rule(value: Tensor) -> Tensor:
        if value.op != "attention" or value.inputs[1].rows != rows:
            return value
        pattern = value.attributes["pattern"]
        if not pattern.causal:
            raise InputError("To generate, all attention to the target must be causal.")
        slots = Rows(rows.size * ancestry.width, "cache")
        caches.append(buffer(f"cache {len(caches)}", slots, 2 * pattern.key_width, stored_as))
        return cached_attention(value, caches[-1], ancestry, position)

    return rewrite([logits], rule)[0]


def _choice(logits: Tensor, shape: DecodingShape, position: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each row: the row that it continues, its new token, and then its summed log probability and its length."""
    rows = shape.rows
    ended, length = _int_buffer("ended", rows), _int_buffer("length", rows)
    gain = _perturbed(logits, shape, position) if shape.sampled else ops.log_softmax(logits)
    # A beam that has ended repeats the end token for nothing, and one at its limit may take no other.
    closed = ops.maximum(ended, ops.where(position >= _int_buffer("limit", rows), ended * 0 + 1, 0))
    masks = buffer("masks", Rows(shape.states + 1), logits.width)  # 0 or IMPOSSIBLE. The last row has only the end.
    gain = gain * real(1 - ended) + take(masks, ops.where(closed, shape.states, _int_buffer("state", rows)))
    length = length + 1 - ended
    penalty = ops.exp(ops.log(length) * buffer("length_penalty"))
    total = gain if shape.sampled else gain + buffer("score", rows)
    parent, token, ranked = best(ops.maximum(total, IMPOSSIBLE) / penalty, shape.beam)
    # Where there are fewer continuations than beams, the spare rows end at once.
    token = ops.where(ranked * take(penalty, parent) > IMPOSSIBLE / 2, token, _int_buffer("end"))
    return parent, token, ranked * take(penalty, parent), take(length, parent)


def _perturbed(logits: Tensor, shape: DecodingShape, position: Tensor) -> Tensor:
    """Scores whose largest is a draw from the tempered, filtered distribution (the Gumbel-max trick).

    The tokens that cannot be drawn come below all others, best first, in case the automaton forbids all others.
    """
    shifted = below_row_max(logits)
    scores = shifted / buffer("temperature")
    if shape.filtered:
        weights = ops.exp(scores)
        least = cutoff(weights, _int_buffer("top_k"), buffer("top_p"))
        scores = ops.where(weights >= least, ops.log(ops.maximum(weights, 1e-37)), _NEVER_DRAWN)
    bits = mix(mix(_int_buffer("stream", shape.rows), position), column_index(logits.width))
    chance = ops.minimum(ops.maximum(real(bits) * 2**-32 + 0.5, 2**-25), 1 - 2**-24)
    return ops.where(scores > _NEVER_DRAWN, scores - ops.log(-ops.log(chance)), shifted + 2 * _NEVER_DRAWN)


def buffers_of(graph: Sequence[Tensor]) -> dict[str, Tensor]:
    """The buffers that a graph reads or writes."""
    named = (value.attributes.get("target", value) for value in ordered(graph))
    return {name_of(value): value for value in named if value.op == "buffer"}

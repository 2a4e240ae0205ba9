"""The graphs of generation, derived from the graph of the model itself, so that no layer knows about a cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hotloop import ops
from hotloop.engine.feeds.corpus import BatchShape, gather_batch, live_counts
from hotloop.engine.inference.caches import Slots, prefill, require_decodable, with_caches
from hotloop.engine.inference.cut import cut_at_source
from hotloop.engine.inference.sequence_prediction import run_bounds
from hotloop.engine.network import Network
from hotloop.engine.signature import Output, token_rows
from hotloop.errors import InputError
from hotloop.ir import ONE, DType, Rows, ordered
from hotloop.ops import Tensor
from hotloop.ops.activations import below_row_max
from hotloop.ops.batch import live_rows
from hotloop.ops.memory import assign, buffer, name_of, take
from hotloop.ops.pointwise import equal
from hotloop.ops.random import mix
from hotloop.ops.sequences import Sequences
from hotloop.ops.tensor import column_index, real
from hotloop.ops.tokens.ranking import best, cutoff

IMPOSSIBLE = -1e30  # a score that loses to any other, and stays finite when it is added to itself
ENDED = -1  # the automaton's state in a row that takes no more tokens
_NEVER_DRAWN = -80.0  # a tempered score this far below the best, which no noise makes up for


@dataclass(frozen=True)
class DecodingShape:
    """Each of a batch's sources has `beam` rows, which are decoded for at most `length` steps.

    states: of the automaton that says which tokens may follow which.
    has_prompts: the model has no encoder, and the sources are the beginnings of the decoded sequences.
    must_end: a row at its limit takes an end token, which counts in its score. Otherwise it is just cut off.
    filtered: sampling has a top-k or a top-p.
    scored: rows sum their log probabilities. Only sampling can do without.
    """

    source: BatchShape
    beam: int
    length: int
    states: int
    has_prompts: bool
    must_end: bool
    sampled: bool
    filtered: bool
    scored: bool

    @property
    def rows(self) -> Rows:
        return token_rows(1, self.source.count * self.beam)

    @property
    def positions(self) -> int:
        return self.length + self.has_prompts * self.source.longest[0]

    @property
    def first_slot_of_prompts(self) -> int:
        return self.length * self.rows.size

    @property
    def slots(self) -> int:
        return self.first_slot_of_prompts + self.has_prompts * self.source.rows[0]


@dataclass(frozen=True)
class DecodingGraphs:
    """
    encode: runs once for a batch, and leaves in buffers what the decoder reads of the sources or the prompts.
    choose: runs the decoder on each row's last token, and writes the next state beside the current one.
    commit: makes the next state the current one. It is apart because a row's state comes from another row.
    """

    encode: list[Tensor]
    choose: list[Tensor]
    commit: list[Tensor]


def _int_buffer(name: str, rows: Rows = ONE, width: int = 1) -> Tensor:
    return buffer(name, rows, width, DType.INT)


def decoding_graphs(network: Network, output: Output, shape: DecodingShape) -> DecodingGraphs:
    rows = shape.rows
    step, ancestry = _int_buffer("step"), _int_buffer("ancestry", rows, shape.positions)
    history = _int_buffer("history", rows, shape.positions)  # the token that each row chose at each position
    slots = Slots(step, _int_buffer("start", rows), ancestry, shape.first_slot_of_prompts, shape.slots)
    encode, logits, cache_stores = _model_graphs(network, output, shape, slots)

    parent, token, state = _choice(logits, shape, slots)
    now = equal(column_index(shape.positions), slots.position)
    state += [
        (_int_buffer("token", rows), token),
        (ancestry, ops.where(now, slots.written_by(parent), take(ancestry, parent))),
        (history, ops.where(now, token, take(history, parent))),
        (step, step + 1),
    ]
    following = [buffer(f"next {name_of(x)}", x.rows, x.width, x.dtype) for x, _ in state]
    choose = [assign(slot, value) for slot, (_, value) in zip(following, state, strict=True)]
    commit = [assign(current, slot) for slot, (current, _) in zip(following, state, strict=True)]
    return DecodingGraphs(encode, [*cache_stores, *choose], commit)


def _model_graphs(
    network: Network, output: Output, shape: DecodingShape, slots: Slots
) -> tuple[list[Tensor], Tensor, list[Tensor]]:
    """The stores that run once for a batch, and then a step's logits with its stores to the caches."""
    rows, stored_as = shape.rows, network.backend.operand_type
    first, stop = run_bounds()
    (packed,) = gather_batch(network, shape.source, first, stop)
    live = live_counts([packed], stop - first) | {rows: live_rows(rows)}  # that one is left to be found and refused

    def logits_of(*inputs: Sequences) -> Tensor:
        return network.trace(inputs, live, lambda returned: [output.within(returned)], training=False)[0]

    # To attention over a source, its beams are the tokens of one target.
    last_tokens = Sequences(_int_buffer("token", rows), slots.position, shape.source.count, shape.beam)
    sources = () if shape.has_prompts else (packed.sequences,)
    logits = logits_of(*sources, last_tokens)
    require_decodable(logits, if_longer=logits_of(*sources, replace(last_tokens, longest=shape.beam + 1)))
    logits, encoded = cut_at_source(logits, stored_as)
    if any(value.op == "table" for value in ordered([logits])):
        raise InputError("To generate, the target must meet the source only in attention.")
    encode = [assign(slot, value) for slot, value in encoded.items()]
    if shape.has_prompts:
        encode += prefill(logits_of(packed.sequences), slots, stored_as)
    return encode, *with_caches(logits, slots, stored_as)


def _choice(logits: Tensor, shape: DecodingShape, slots: Slots) -> tuple[Tensor, Tensor, list[tuple[Tensor, Tensor]]]:
    """For each row: the row that it continues and its new token. Then the search's buffers, each with its next value.

    score: the summed log probability of a row's tokens, an end token included. `length` is the number of those.
    count: the tokens of its output, which has no end token.
    """
    rows, vocabulary = shape.rows, logits.width
    score, (state, length, count) = buffer("score", rows), (_int_buffer(x, rows) for x in ("state", "length", "count"))
    at_limit = slots.step >= _int_buffer("limit", rows)
    if not shape.must_end:
        allowed = ops.where(at_limit, ENDED, state)
    else:
        allowed = ops.where(at_limit, ops.where(equal(state, ENDED), ENDED, state * 0 + shape.states + 1), state)
    is_over = equal(allowed, ENDED)
    # 0 or IMPOSSIBLE. After the automaton's rows comes one with a single token, which a beam that is over repeats for
    # nothing, and one with the end tokens.
    masks = buffer("masks", Rows(shape.states + 2), vocabulary)
    gain = _perturbed(logits, shape, slots.position) if shape.sampled else ops.log_softmax(logits)
    gain = gain * (1 - real(is_over)) + take(masks, ops.where(is_over, shape.states, allowed))
    new_length = ops.where(is_over, length, length + 1)
    penalty = ops.exp(ops.log(ops.maximum(new_length, 1)) * buffer("length_penalty"))
    total = gain if shape.sampled else gain + score
    parent, token, ranked = best(ops.maximum(total, IMPOSSIBLE) / penalty, shape.beam)
    new_score = ranked * take(penalty, parent)
    is_possible = new_score > IMPOSSIBLE / 2  # where there are fewer continuations than beams, the spare rows end
    if shape.sampled and shape.scored:  # a row is its own parent
        drawn = ops.row_sum(ops.where(equal(column_index(vocabulary), token), ops.log_softmax(logits), 0))
        new_score = ops.where(is_possible, ops.where(is_over, score, score + drawn), IMPOSSIBLE)

    transitions = _int_buffer("transitions", Rows(shape.states * vocabulary))  # flattened. End tokens lead to ENDED.
    before = take(state, parent)
    new_state = ops.where(is_possible, take(transitions, ops.maximum(before, 0) * vocabulary + token), ENDED)
    new_state = ops.where(at_limit, ENDED, ops.where(equal(before, ENDED), ENDED, new_state))
    new_count = ops.where(equal(new_state, ENDED), take(count, parent), take(count, parent) + 1)
    changes = [(state, new_state), (score, new_score), (length, take(new_length, parent)), (count, new_count)]
    return parent, token, changes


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

"""Continuing prompts, against plain Python over `predict`, which reads each whole sequence and has no cache."""

from collections import Counter
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_softmax

import hotloop as hl
from hotloop import nn, ops
from hotloop.engine.inference import generation
from hotloop.errors import InputError
from hotloop.ir import DType
from hotloop.ops.batch import live_rows
from hotloop.ops.reductions import column_sum
from hotloop.ops.registry import OPS, Kind, Op
from tests.support.bounds import assert_close, bound
from tests.support.sequences import random_sequences

WORDS = 6
PROMPTS = random_sequences([5, 1, 70, 17, 2, 12, 3, 8, 33], vocabulary=WORDS)
SCORES = 1e-5  # the relative error of a sum of log probabilities in fp32


@dataclass(frozen=True)
class Mixing(nn.Layer):
    """Embeds the tokens, applies `mix(x, tokens)`, and gives logits."""

    mix: Any

    def forward(self, scope, tokens):
        x = scope.apply("embedding", nn.Lookup(WORDS, 8), tokens)
        return scope.apply("output", nn.Dense(WORDS), self.mix(x, tokens))


class Hybrid(nn.Layer):
    """Shifted ids, a repeated row, and a convolution on each side of an attention."""

    def forward(self, scope, tokens):
        table = scope.parameter("table", (WORDS, 6), nn.normal(1.0))
        pairs = [ops.take(table, tokens.ids), ops.take(table, ops.shift(tokens.ids, tokens, 4))]
        x = ops.concat([*pairs, scope.parameter("mark", (4,), 0.5)])
        x = scope.apply("first", nn.CausalConv(16, size=2, activation="tanh"), x, tokens)
        x = x + scope.apply("attention", nn.Attention(1, causal=True), x, tokens)
        return scope.apply("last", nn.CausalConv(WORDS, dilation=2), x, tokens)


def stack(mixer, positions=None, layers=2):
    return nn.Decoder(WORDS, 16, layers, nn.Block(mixer, nn.SwiGLU(16)), positions, tie_embeddings=False)


MODELS = {
    "modern": stack(nn.Attention(4, causal=True, kv_heads=2, rotary=nn.Rotary(), bias=False)),
    "window": stack(nn.Attention(2, causal=True, window=3, scale=1.0), nn.LearnedPositions(90)),
    "convolution": stack(nn.CausalConv(16, dilation=3)),
    "hybrid": Hybrid(),
    "no memory": Mixing(lambda x, tokens: ops.sin(9 * x + tokens.positions)),
}


@pytest.fixture
def trainer(native_exact_setting):
    return native_exact_setting.trainer(Hybrid(), "cross_entropy")


def generated(trainer, prompts, **options):
    return [tuple(ids.tolist()) for ids in trainer.generate(prompts, **options)]


def next_log_probabilities(trainer, texts):
    return [log_softmax(x[-1].astype(np.float64)) for x in trainer.predict((texts,))]


def scores_of(trainer, pairs):
    """For each prompt and continuation, the summed log probability of the continuation."""
    logits = trainer.predict(([[*prompt, *ids] for prompt, ids in pairs],))
    rows = [
        log_softmax(x.astype(np.float64), 1)[len(prompt) - 1 :] for x, (prompt, _) in zip(logits, pairs, strict=True)
    ]
    return np.array([x[np.arange(len(ids)), list(ids)].sum() for x, (_, ids) in zip(rows, pairs, strict=True)])


def scores_bound(setting):
    return max(SCORES, bound(setting))


def without_end(ids, ends):
    return ids[:-1] if ids and ids[-1] in ends else ids


def beam_search(trainer, prompts, beam, limit, ends=(), penalty=1.0):
    """The best continuations and their scores. A hypothesis is its tokens, with any end token, and its score."""
    beams = [[((), 0.0)] for _ in prompts]
    for _ in range(limit):
        texts = [[*prompt, *ids] for prompt, kept in zip(prompts, beams, strict=True) for ids, _ in kept]
        following = iter(next_log_probabilities(trainer, texts))
        for kept in beams:
            grown = []
            for (ids, score), gains in zip(kept, following, strict=False):
                words = range(WORDS) if without_end(ids, ends) == ids else ()
                grown += [((*ids, word), score + gains[word]) for word in words] or [(ids, score)]
            kept[:] = sorted(grown, key=lambda x: -x[1] / len(x[0]) ** penalty)[:beam]
    return [without_end(kept[0][0], ends) for kept in beams], np.array([kept[0][1] for kept in beams])


def assert_searches_as_without_a_cache(trainer, prompts, beam, limit, ends=(), penalty=1.0):
    options = {"max_length": limit, "beam": beam, "end_id": ends, "length_penalty": penalty}
    outputs, scores = trainer.generate(prompts, return_scores=True, **options)
    expected, expected_scores = beam_search(trainer, prompts, beam, limit, ends, penalty)
    assert [tuple(x.tolist()) for x in outputs] == expected
    assert_close(scores, expected_scores, SCORES)
    return expected


@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize("name", MODELS)
def test_prompts_of_unequal_length_continue_as_without_a_cache(name, beam, native_exact_setting):
    trainer = native_exact_setting.trainer(MODELS[name], "cross_entropy")
    outputs = assert_searches_as_without_a_cache(trainer, PROMPTS, beam, 9)
    assert set(map(len, outputs)) == {9} and len(set(outputs)) > 2


@pytest.mark.parametrize(("name", "search"), [("hybrid", {"beam": 2}), ("grouped", {"temperature": 1.0, "seed": 0})])
def test_a_tiny_search_has_the_scores_of_the_whole_model(name, search, setting):
    grouped = stack(nn.Attention(2, causal=True, kv_heads=1, rotary=nn.Rotary(), window=4), layers=1)
    model, prompts = MODELS.get(name, grouped), [[2, 3, 4, 1, 5]]
    outputs, scores = setting.trainer(model, "cross_entropy").generate(
        prompts, max_length=3, return_scores=True, **search
    )
    on_cpu = hl.Trainer(model, "cross_entropy", seed=0, device="cpu")
    assert len(outputs[0]) == 3
    assert_close(scores, scores_of(on_cpu, list(zip(prompts, outputs, strict=True))), scores_bound(setting))


@pytest.mark.parametrize("name", ["modern", "window", "hybrid"])
def test_long_samples_have_the_scores_of_the_whole_model_in_every_precision(name, native_setting):
    trainer = native_setting.trainer(MODELS[name], "cross_entropy")
    outputs, scores = trainer.generate(PROMPTS, max_length=20, temperature=2.0, top_k=4, seed=0, return_scores=True)
    expected = scores_of(trainer, list(zip(PROMPTS, outputs, strict=True)))
    assert_close(scores, expected, scores_bound(native_setting))


@pytest.mark.parametrize(("beam", "penalty"), [(1, 1.0), (4, 0.9), (4, 1.0)])
def test_any_of_several_end_tokens_stops_a_continuation(beam, penalty, trainer):
    outputs = assert_searches_as_without_a_cache(trainer, PROMPTS, beam, 6, (1, 4), penalty)
    assert len(set(map(len, outputs))) > 1
    for one in (1, 4):
        assert generated(trainer, PROMPTS, max_length=6, beam=beam, length_penalty=penalty, end_id=one) != outputs


@pytest.mark.parametrize("penalty", [0.0, 2.0])
def test_a_wide_beam_finds_what_exhaustive_search_finds(penalty, trainer):
    bodies = [ids for length in range(4) for ids in product(range(2, WORDS), repeat=length)]
    every = [x for x in bodies if len(x) == 3] + [(*x, end) for x in bodies if len(x) < 3 for end in (0, 1)]
    prompts, expected = PROMPTS[:2] + PROMPTS[3:5], []
    for prompt in prompts:
        ranks = scores_of(trainer, [(prompt, ids) for ids in every]) / np.array(list(map(len, every))) ** penalty
        expected.append(without_end(every[ranks.argmax()], (0, 1)))
    options = {"max_length": 3, "beam": len(every), "length_penalty": penalty}
    assert generated(trainer, prompts, end_id=np.array([0, 1]), **options) == expected


def test_samples_follow_the_models_distribution_and_their_scores_count_the_end(trainer):
    prompt, draws = PROMPTS[0], 2000
    every = [(0,), *((first, second) for first in range(1, WORDS) for second in range(WORDS))]
    scores = scores_of(trainer, [(prompt, ids) for ids in every])
    expected = {without_end(ids, (0,)): score for ids, score in zip(every, scores, strict=True)}
    options = {"max_length": 2, "end_id": 0, "temperature": 1.0, "seed": 0}
    outputs, scores = trainer.generate([prompt] * draws, return_scores=True, **options)
    outputs = [tuple(x.tolist()) for x in outputs]
    seen, chances = Counter(outputs), np.exp(list(expected.values()))
    assert stats.chisquare([seen[x] for x in expected], draws * chances / chances.sum()).pvalue > 1e-4
    assert_close(scores, np.array([expected[x] for x in outputs]), SCORES)
    assert generated(trainer, [prompt] * 50, **options) == outputs[:50]


@pytest.mark.parametrize("search", [{"beam": 3}, {"temperature": 1.0, "top_p": 0.9, "seed": 3}], ids=str)
def test_each_prompt_continues_as_if_alone(search, trainer, monkeypatch):
    limits = np.arange(len(PROMPTS))[::-1]
    together = generated(trainer, PROMPTS, max_length=limits, **search)
    assert list(map(len, together)) == limits.tolist()
    for place, prompt in enumerate(PROMPTS):
        assert generated(trainer, [prompt], max_length=limits[place], first_place=place, **search) == [together[place]]
    monkeypatch.setitem(generation._MOST_ROWS, trainer.device, 4)
    assert generated(trainer, PROMPTS, max_length=limits, **search) == together


def test_an_automaton_starts_after_the_prompt_and_a_dead_end_has_no_score(trainer):
    transitions = np.full((3, WORDS), -1)
    transitions[0, 5], transitions[1, 2] = 1, 2
    for search in ({"beam": 2}, {"temperature": 1.0}):
        for limit, expected in ((2, scores_of(trainer, [(x, (5, 2)) for x in PROMPTS])), (5, -np.inf)):
            outputs, scores = trainer.generate(
                PROMPTS, max_length=limit, transitions=transitions, return_scores=True, **search
            )
            assert {tuple(x) for x in outputs} == {(5, 2)}
            np.testing.assert_allclose(scores, expected, SCORES)


def test_start_id_goes_before_every_prompt(trainer):
    prompts = [[], [2, 3], [], [4]]
    expected, _ = beam_search(trainer, [[1, *x] for x in prompts], 1, 5)
    assert generated(trainer, prompts, start_id=1, max_length=5) == expected
    assert generated(trainer, [[]], start_id=1, max_length=5) == expected[:1]


def test_prompts_may_be_an_array_or_come_as_x_does(trainer):
    prompts = [[1], [2], [5]]
    expected = generated(trainer, prompts, max_length=4)
    assert generated(trainer, np.array(prompts), max_length=4) == expected
    assert generated(trainer, (prompts,), max_length=4) == expected
    outputs, scores = trainer.generate([], max_length=4, return_scores=True)
    assert outputs == [] and scores.shape == (0,)


def test_output_chooses_the_logits_and_other_outputs_may_pool():
    class Named(nn.Layer):
        def forward(self, scope, text):
            logits = Hybrid().forward(scope, text)
            return {"topic": ops.pool(logits, text), "next": logits, "least": -logits}

    plain, named = (
        hl.Trainer(Hybrid(), "cross_entropy", seed=0),
        hl.Trainer(Named(), {"next": "cross_entropy"}, seed=0),
    )
    expected = generated(plain, PROMPTS, max_length=4)
    assert generated(named, {"text": PROMPTS}, max_length=4, output="next") == expected
    assert generated(named, PROMPTS, max_length=4, output="least") != expected
    for output, message in ((None, "output= to choose among 'topic'"), ("nxt", "no output"), ("topic", "each of")):
        with pytest.raises(InputError, match=message):
            named.generate(PROMPTS, max_length=4, output=output)


def test_prefill_computes_no_logits_and_beams_share_their_prompt():
    trainer = hl.Trainer(nn.Decoder(777, 16, 2, MODELS["modern"].block), "cross_entropy", seed=0)
    trainer.generate([[1] * 500], max_length=1, beam=8)
    (decoder,) = trainer._generator._decoders._kept.values()
    assert "x777]" not in "".join(decoder._encode.describe())
    assert decoder.buffers["cache 0"].shape == (512 + 8 * 64, 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sources": [[1], []]}, r"Prompt 1 \(counting from 0\) is empty.*start_id"),
        ({"sources": [[1, 1], [WORDS]]}, "token id from 0 to 5, got 6"),
        ({"sources": [1, 2]}, "prompts must be a list of sequences"),
        ({"sources": [[1], [1] * 80], "max_length": 11}, "90 positions, and the 80 tokens of prompt 1 .* 11 .* 91"),
        ({"sources": [[1] * 80], "max_length": 10, "start_id": 0}, "90 positions, and the 81 tokens"),
        ({"max_length": [1, 2, 3]}, "one for each of the 2 prompts"),
        ({"end_id": [1, WORDS]}, "must be in the vocabulary, got 1, 6"),
        ({"end_id": [1, -1]}, "end_id must be an integer"),
        ({"end_id": "."}, "end_id must be an integer"),
        ({"start_id": WORDS}, "must be in the vocabulary"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(InputError, match=message):
        hl.Trainer(MODELS["window"], "cross_entropy").generate(**({"sources": [[1], [2]], "max_length": 3} | options))


def test_on_tokens_sees_each_token_once_and_can_end_an_output(trainer, monkeypatch):
    monkeypatch.setattr(generation, "_MOST_ROWS", {"cpu": 4, "cuda": 4})
    options = {"max_length": 20, "temperature": 1.0, "seed": 0}
    seen = [[] for _ in PROMPTS]

    def watch(place, ids):
        seen[place] += ids.tolist()
        return place == 3

    expected, outputs = generated(trainer, PROMPTS, **options), generated(trainer, PROMPTS, on_tokens=watch, **options)
    expected[3] = expected[3][: 1 if trainer.device == "cpu" else 8]
    assert outputs == expected == list(map(tuple, seen))
    with pytest.raises(InputError, match="Only beam=1 can stream"):
        trainer.generate(PROMPTS, max_length=3, beam=2, on_tokens=watch)


def test_a_prompt_and_its_output_may_fill_the_positions():
    trainer = hl.Trainer(MODELS["window"], "cross_entropy", seed=0)
    assert_searches_as_without_a_cache(trainer, random_sequences([87, 2], vocabulary=WORDS), 1, 3)


def _with_no_rule(x, _):
    return ops.Tensor("running_sum", (x,), x.rows, x.width, DType.REAL, {"result": 0})


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        (lambda x, tokens: ops.attention(x, x, x, tokens, 1), "must be causal"),
        (lambda x, tokens: ops.shift(x, tokens, -1), "uses ops.shift from later tokens"),
        (lambda x, tokens: tokens.for_each_token(ops.pool(x, tokens)), "uses ops.pool"),
        (lambda x, _: x + ops.row_max(ops.pairwise(x, x)), "uses ops.pairwise"),
        (lambda x, _: x + ops.row_index(x), "uses ops.row_index"),
        (lambda x, tokens: ops.shift(x + ops.row_index(x), tokens), "uses ops.row_index"),
        (lambda x, _: x / live_rows(x.rows), "uses live_rows"),
        (lambda x, tokens: x + tokens.positions / tokens.longest, "uses Sequences.longest"),
        (lambda x, tokens: x * ops.constant(np.full(8, 1 / tokens.longest)), "uses Sequences.longest"),
        (lambda x, _: x - column_sum(x), "uses column_sum"),
        (_with_no_rule, "uses running_sum"),
    ],
)
def test_an_op_that_mixes_tokens_and_has_no_decoding_rule_is_refused(mix, message, monkeypatch):
    monkeypatch.setitem(OPS, "running_sum", Op(Kind.OPAQUE, lambda x: (x.cumsum(0),), lambda g, y, x: (g,)))
    with pytest.raises(InputError, match=message):
        hl.Trainer(Mixing(mix), "cross_entropy").generate([[1, 2]], max_length=3)


def test_the_prompts_may_come_from_an_iterator(trainer):
    assert generated(trainer, iter(PROMPTS[:2]), max_length=2) == generated(trainer, PROMPTS[:2], max_length=2)

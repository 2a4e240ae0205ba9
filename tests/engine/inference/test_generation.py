"""Generation against plain Python over `predict`, which runs the whole decoder and has no cache."""

from collections import Counter
from functools import cache, reduce
from itertools import product, takewhile

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_softmax, softmax

import hotloop as hl
from hotloop import nn, ops
from hotloop.engine.inference import decoder, generation
from hotloop.errors import InputError
from tests.support.sequences import random_sequences, small_transformer

WORDS, START, END = 5, 1, 0
IDS = {"start_id": START, "end_id": END}
SOURCES = random_sequences([5, 1, 33, 17, 0, 12, 3, 8, 2, 21, 9, 4], vocabulary=WORDS)


@cache
def half_trained(model):
    """Weights that have begun to learn to shuffle the start of a source. Random ones would repeat one token forever."""
    generator = np.random.default_rng(0)
    sources = random_sequences(generator.integers(1, 11, 1000), 1, WORDS)
    targets = [generator.permutation(x[x != END]) for x in sources]
    trainer = hl.Trainer(model, "cross_entropy", hl.optim.Adam(5e-3), batch_size=16, seed=0, device="cpu")
    trainer.fit((sources, [[START, *x] for x in targets]), [[*x, END] for x in targets], epochs=2)
    return trainer.parameters()


def build(setting, **changes):
    trainer = setting.trainer(small_transformer(vocab_size=WORDS, **changes), "cross_entropy")
    trainer.set_parameters(half_trained(trainer.model))
    return trainer.build()


@pytest.fixture
def trainer(native_exact_setting):
    return build(native_exact_setting)


def generated(trainer, sources, **options):
    return [tuple(ids.tolist()) for ids in trainer.generate(sources, **IDS, **options)]


def log_probabilities(trainer, pairs):
    """For each source and target: a row for each of the target's tokens, and one for what follows."""
    logits = trainer.predict(([source for source, _ in pairs], [[START, *target] for _, target in pairs]))
    return [log_softmax(x.astype(np.float64), 1) for x in logits]


def beam_search(trainer, sources, beam, limit, penalty):
    """A hypothesis is its tokens, with END once it has ended, and their summed log probability."""
    beams = [[((), 0.0)] for _ in sources]
    for step in range(limit + 1):
        pairs = [(source, tokens) for source, kept in zip(sources, beams, strict=True) for tokens, _ in kept]
        following = iter(log_probabilities(trainer, pairs))
        for kept in beams:
            grown = []
            for (tokens, score), rows in zip(kept, following, strict=False):
                words = () if END in tokens else [END] if step == limit else range(WORDS)
                grown += [((*tokens, word), score + rows[-1, word]) for word in words] or [(tokens, score)]
            kept[:] = sorted(grown, key=lambda x: -x[1] / len(x[0]) ** penalty)[:beam]
    return [kept[0][0][:-1] for kept in beams]


@pytest.mark.parametrize("changes", [{}, {"norm": "pre", "tie_embeddings": True}], ids=["post-norm", "pre-norm-tied"])
def test_greedy_decoding_gives_the_same_tokens_with_and_without_the_cache(changes, native_exact_setting):
    trainer = build(native_exact_setting, **changes)
    outputs = generated(trainer, SOURCES, max_length=12)
    assert outputs == beam_search(trainer, SOURCES, 1, 12, 0.0)
    assert len(set(outputs)) > 3


def test_each_cached_token_is_the_best_without_the_cache_to_within_rounding(native_setting):
    trainer = build(native_setting)
    trainer.set_parameters({"output.bias": trainer.parameters()["output.bias"] - 20 * np.eye(WORDS)[END]})
    outputs = generated(trainer, SOURCES, max_length=40)
    scores = log_probabilities(trainer, list(zip(SOURCES, outputs, strict=True)))
    shortfall = np.array([x[:-1].max(1) - x[np.arange(40), ids] for x, ids in zip(scores, outputs, strict=True)])
    assert shortfall.max() < 0.1 and np.mean(shortfall == 0) > 0.95


def test_a_tiny_search(exact_setting):
    model = nn.Transformer(WORDS, width=16, heads=1, layers=1, feed_forward=16)
    trainer, sources = exact_setting.trainer(model, "cross_entropy"), [[2, 3, 4]]
    trainer.set_parameters({"output.bias": -3 * np.eye(WORDS)[END]})
    (output,) = generated(trainer, sources, max_length=2, beam=2)
    assert len(output) == 2
    assert [output] == beam_search(trainer, sources, 2, 2, 1.0)


@pytest.mark.parametrize("penalty", [0.0, 1.0, 2.0])
def test_a_wide_beam_finds_what_exhaustive_search_finds(penalty, trainer):
    every = [tokens for length in range(4) for tokens in product(range(1, WORDS), repeat=length)]
    sources, expected = SOURCES[:4], []
    for source in sources:
        scores = log_probabilities(trainer, [(source, tokens) for tokens in every])
        ranks = [
            x[np.arange(len(x)), [*ids, END]].sum() / len(x) ** penalty for x, ids in zip(scores, every, strict=True)
        ]
        expected.append(every[np.argmax(ranks)])
    assert generated(trainer, sources, max_length=3, beam=len(every), length_penalty=penalty) == expected


def test_the_n_best_of_a_wide_beam_are_those_of_exhaustive_search(trainer):
    every = [tokens for length in range(3) for tokens in product(range(1, WORDS), repeat=length)]
    search = {"max_length": 2, "beam": 24, "n_best": 24, "length_penalty": 0, "return_scores": True}
    outputs, scores = trainer.generate(SOURCES[:3], **IDS, **search)
    for source, beams, row in zip(SOURCES[:3], outputs, scores, strict=True):
        logs = log_probabilities(trainer, [(source, tokens) for tokens in every])
        expected = np.array([x[np.arange(len(x)), [*ids, END]].sum() for x, ids in zip(logs, every, strict=True)])
        assert [tuple(ids) for ids in beams[:5]] == [every[place] for place in np.argsort(-expected)[:5]]
        np.testing.assert_allclose(row, [*np.sort(expected)[::-1], *[-np.inf] * 3], 1e-4)


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_an_ended_beam_gains_no_tokens_and_its_score_stands(penalty, trainer):
    outputs = generated(trainer, SOURCES, max_length=10, beam=4, length_penalty=penalty)
    assert outputs == beam_search(trainer, SOURCES, 4, 10, penalty)
    assert outputs != generated(trainer, SOURCES, max_length=10)
    assert min(map(len, outputs)) < 5


def test_options_may_be_numpy_integers(trainer):
    options = {"start_id": 0, "end_id": 1, "max_length": 3, "beam": 2}
    expected = trainer.generate([[2, 3]], **options)
    actual = trainer.generate([[2, 3]], **{name: np.int64(number) for name, number in options.items()})
    assert actual[0].tolist() == expected[0].tolist()


def test_each_source_has_its_own_limit(trainer):
    full, limits = generated(trainer, SOURCES, max_length=12), np.arange(len(SOURCES)) % 4
    assert generated(trainer, SOURCES, max_length=limits) == [x[:n] for x, n in zip(full, limits, strict=True)]


@pytest.mark.parametrize("options", [{"beam": 4}, {"temperature": 1.0, "seed": 3}], ids=["beam", "sampled"])
def test_outputs_do_not_depend_on_how_sources_are_batched(options, monkeypatch):
    trainer = hl.Trainer(small_transformer(vocab_size=WORDS), "cross_entropy", seed=0)
    together = generated(trainer, SOURCES, max_length=6, **options)
    monkeypatch.setitem(generation._MOST_ROWS, "cpu", 4)
    assert generated(trainer, SOURCES, max_length=6, **options) == together


def test_a_seed_decides_the_samples(native_default_setting):
    trainer = build(native_default_setting)
    first, other, again = (generated(trainer, SOURCES, max_length=12, temperature=1.0, seed=x) for x in (1, 2, 1))
    assert first == again != other


@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 0.6}, {"top_k": 3}, {"top_p": 0.7}, {"temperature": 2.0, "top_k": 4, "top_p": 0.6}],
    ids=str,
)
def test_samples_of_two_tokens_follow_the_filtered_distribution(options, trainer):
    options, source, draws = {"temperature": 1.0} | options, SOURCES[0], 1000

    def chances(tokens):
        weights = softmax(log_probabilities(trainer, [(source, tokens)])[0][-1] / options["temperature"])
        kept = np.argsort(-weights)[: options.get("top_k")]
        before = np.cumsum(weights[kept]) - weights[kept]
        kept = kept[before < options.get("top_p", 1) * weights[kept].sum()]
        return dict(zip(kept.tolist(), weights[kept] / weights[kept].sum(), strict=True))

    expected = {}
    for first, chance in chances(()).items():
        for second, then in ({END: 1.0} if first == END else chances((first,))).items():
            expected[tuple(x for x in (first, second) if x != END)] = draws * chance * then
    seen = Counter(generated(trainer, [source] * draws, max_length=2, seed=0, **options))
    assert len(expected) > 2 and seen.keys() <= expected.keys()
    assert stats.chisquare([seen[x] for x in expected], list(expected.values())).pvalue > 1e-4


@pytest.mark.parametrize("options", [{"top_k": 1}, {"top_p": 1e-9}, {"temperature": 1e-35}], ids=str)
def test_the_narrowest_sampling_is_greedy(options, trainer):
    sampled = generated(trainer, SOURCES, max_length=12, **({"temperature": 1.0} | options))
    assert sampled == generated(trainer, SOURCES, max_length=12)


# Token 2 is always followed by 3, and then by 4 or by 3 again. Token 3 comes nowhere else.
TRANSITIONS = np.array([[0, 0, 1, -1, 0], [-1, -1, -1, 2, -1], [-1, -1, -1, 0, 0]])


def last_state(tokens):
    """-1 if the automaton forbids them."""
    return reduce(lambda state, token: -1 if state < 0 else TRANSITIONS[state, token], tokens, 0)


def test_a_wide_beam_finds_the_best_target_that_an_automaton_allows(trainer):
    every = [tokens for length in range(4) for tokens in product(range(1, WORDS), repeat=length)]
    allowed = [x for x in every if last_state(x if len(x) == 3 else (*x, END)) >= 0]
    expected = []
    for source in SOURCES:
        scores = log_probabilities(trainer, [(source, tokens) for tokens in allowed])
        ranks = [x[np.arange(len(x)), [*ids, END]].mean() for x, ids in zip(scores, allowed, strict=True)]
        expected.append(allowed[np.argmax(ranks)])
    options = {"max_length": 3, "beam": len(every)}
    assert generated(trainer, SOURCES, transitions=TRANSITIONS, **options) == expected
    assert generated(trainer, SOURCES, **options) != expected


@pytest.mark.parametrize("options", [{"beam": 2}, {"temperature": 1.0, "top_k": 1}], ids=["beam", "sampled"])
def test_an_automaton_overrules_the_models_only_choice(options, exact_setting):
    trainer = exact_setting.trainer(
        nn.Transformer(WORDS, width=16, heads=1, layers=1, feed_forward=16), "cross_entropy"
    )
    trainer.set_parameters({"output.bias": [-100, -100, 20, 0, 10]})
    assert generated(trainer, [[2, 3]], max_length=3, transitions=TRANSITIONS, **options) == [(2, 3, 4)]


def test_a_later_part_of_a_list_gets_the_samples_of_the_whole(trainer):
    options = {"max_length": 12, "temperature": 1.0, "seed": 1}
    assert generated(trainer, SOURCES[5:], first_place=5, **options) == generated(trainer, SOURCES, **options)[5:]


def test_generation_follows_new_weights(native_default_setting):
    trainer = build(native_default_setting)
    for word in (2, 3):
        trainer.set_parameters({"output.bias": 50 * np.eye(WORDS)[word]})
        assert generated(trainer, SOURCES, max_length=3) == [(word,) * 3] * len(SOURCES)


def test_many_counts_and_lengths_of_sources_need_few_programs(monkeypatch):
    trainer, shapes = hl.Trainer(nn.Transformer(WORDS, 4, 1, 1, 4), "cross_entropy", seed=0), []
    graphs_of = decoder.decoding_graphs
    monkeypatch.setattr(decoder, "decoding_graphs", lambda *given: shapes.append(given[2]) or graphs_of(*given))
    for size in range(1, 200, 3):
        generated(trainer, [[2] * size], max_length=0)
        generated(trainer, [[2]] * size, max_length=0)
    assert len(shapes) <= 8
    assert generated(trainer, [], max_length=5) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 0}, "beam must be a positive integer"),
        ({"beam": 1000}, "beam .*at most 256"),
        ({"beam": 2, "temperature": 1.0}, "needs beam=1"),
        ({"beam": 2, "n_best": 3}, "n_best is at most beam"),
        ({"n_best": 0}, "n_best must be a positive integer"),
        ({"top_k": 5}, "Give a temperature above 0"),
        ({"temperature": -1}, "temperature must be a number"),
        ({"temperature": 1, "top_p": 1.5}, "top_p .*at most 1"),
        ({"temperature": 1, "top_k": 0}, "top_k must be a positive integer"),
        ({"length_penalty": float("nan")}, "length_penalty must be a number"),
        ({"end_id": WORDS}, "must be in the vocabulary"),
        ({"start_id": None}, "needs start_id"),
        ({"max_length": -1}, "max_length must hold a length from 0"),
        ({"max_length": [1, 2, 3]}, "one for each of the 2 sources"),
        ({"sources": [[WORDS]]}, "token id from 0 to 4, got 5"),
        ({"sources": [1, 2]}, "sources must be a list of sequences"),
        ({"seed": -1}, "seed must be an integer"),
        ({"first_place": -1}, "first_place must be an integer"),
        ({"transitions": [[0, 0]]}, r"transitions must be integers of shape \(states, 5\)"),
        ({"transitions": [[0, 0, 1, 0, 0]]}, "transitions .*states from 0 to 0, or -1"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    trainer = hl.Trainer(nn.Transformer(WORDS, 4, 1, 1, 4), "cross_entropy")
    with pytest.raises(InputError, match=message):
        trainer.generate(**({"sources": [[1], [2]], "max_length": 3} | IDS | options))


def test_a_model_that_sees_ahead_cannot_generate():
    class Peeking(nn.Layer):
        def forward(self, scope, source, target):
            x = scope.apply("embedding", nn.Embedding(WORDS, 4), target)
            return scope.apply("output", nn.Dense(WORDS), scope.apply("block", nn.EncoderBlock(1, 4), x, target))

    with pytest.raises(InputError, match="must be causal"):
        generated(hl.Trainer(Peeking(), "cross_entropy"), [[1]], max_length=3)


@pytest.mark.parametrize("options", [{"beam": 3}, {"temperature": 1.5, "seed": 0}], ids=["beam", "sampled"])
def test_a_score_counts_the_end_token_even_at_the_limit(options, trainer):
    outputs, scores = trainer.generate(SOURCES, **IDS, max_length=3, return_scores=True, **options)
    rows = log_probabilities(trainer, list(zip(SOURCES, outputs, strict=True)))
    expected = [x[np.arange(len(x)), [*ids, END]].sum() for x, ids in zip(rows, outputs, strict=True)]
    np.testing.assert_allclose(scores, expected, 1e-5, 1e-6)
    assert min(map(len, outputs)) < max(map(len, outputs)) == 3


def test_a_target_stops_at_any_end_token_and_with_none_runs_to_the_limit(trainer):
    endless = trainer.generate(SOURCES, start_id=START, max_length=8)
    assert set(map(len, endless)) == {8}
    expected = [list(takewhile(lambda token: token not in (END, 3), ids)) for ids in endless]
    assert list(map(list, trainer.generate(SOURCES, start_id=START, end_id=[END, 3], max_length=8))) == expected


class ConvolvingDecoder(nn.Layer):
    def forward(self, scope, source, target):
        memory, x = (scope.apply("embedding", nn.Embedding(WORDS, 8), side) for side in (source, target))
        memory = memory + ops.shift(memory, source, -1)  # the source may look ahead
        x = x + scope.apply("cross", nn.Attention(2), x, target, memory, source)
        return scope.apply("output", nn.CausalConv(WORDS), x, target)


def test_a_decoder_may_convolve_what_it_reads_of_the_source(native_exact_setting):
    trainer = native_exact_setting.trainer(ConvolvingDecoder(), "cross_entropy")
    trainer.set_parameters({"output.bias": -2 * np.eye(WORDS)[END]})
    outputs = generated(trainer, SOURCES, max_length=6, beam=3)
    assert outputs == beam_search(trainer, SOURCES, 3, 6, 1.0) and len(set(outputs)) > 1

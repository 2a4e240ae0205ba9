"""Packed batches of sequences, and their replay."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
from scipy.special import logsumexp

import hotloop as hl
from hotloop import nn
from hotloop.data.sequences import offsets_of, pack
from hotloop.optim import SGD
from tests.support.bounds import BOUNDS, assert_close, assert_identical, bound
from tests.support.models import Probe, small_data, small_network
from tests.support.sequences import attention_bound, mixed_pairs, random_sequences, small_transformer

LOSS = nn.CrossEntropy(label_smoothing=0.1)


@dataclass(frozen=True)
class Lookup(nn.Layer):
    """A score for each token from its own row of a table, and optionally logits from that."""

    vocab_size: int
    width: int = 1
    classes: int = 0

    def forward(self, scope, tokens):
        x = scope.apply("table", nn.Embedding(self.vocab_size, self.width), tokens)
        return scope.apply("output", nn.Dense(self.classes), x) if self.classes else x


def numbered_tokens():
    """Sequences of 0 to 39 tokens, in which no id comes twice."""
    offsets = offsets_of(np.random.default_rng(0).integers(40, size=50))
    return [np.arange(start, stop) for start, stop in pairwise(offsets)], int(offsets[-1])


@pytest.mark.parametrize("budget", [{"batch_size": 8}, {"batch_tokens": 128}], ids=["sequences", "tokens"])
def test_every_token_is_met_once_an_epoch_with_its_own_target(budget, native_exact_setting):
    sequences, count = numbered_tokens()
    trainer = native_exact_setting.trainer(Lookup(count), Probe(), SGD(0.0), **budget)
    table, targets = np.random.default_rng(1).uniform(1, 2, (2, count))
    trainer.set_parameters({"table.weight": table[:, None]})
    outputs = table + np.sin(np.concatenate([np.arange(len(x)) for x in sequences]))
    history = trainer.fit((sequences,), [targets[x] for x in sequences], epochs=3)
    assert_close([x.loss for x in history], [np.mean(outputs * targets)] * 3, bound(native_exact_setting))
    assert_close(np.concatenate(trainer.predict((sequences,)))[:, 0], outputs, bound(native_exact_setting))


def test_a_batch_takes_sequences_until_the_next_would_not_fit():
    lengths = np.random.default_rng(0).integers(30, size=(2, 500))
    bounds = pack([offsets_of(side) for side in lengths], rows=(100, 80), count=7)

    def fits(first, stop):
        return stop - first <= 7 and (lengths[:, first:stop].sum(1) <= (100, 80)).all()

    assert (bounds[0], bounds[-1]) == (0, 500)
    assert all(fits(first, stop) for first, stop in pairwise(bounds))
    assert not any(fits(first, stop + 1) for first, stop in pairwise(bounds[:-1]))


def test_a_sequence_longer_than_the_token_budget_is_trained_on_whole():
    trainer = hl.Trainer(Lookup(100), Probe(), SGD(1.0), batch_tokens=8, seed=0)
    before = trainer.build().parameters()["table.weight"]
    trainer.fit(([np.arange(97), [97, 98, 99]],), [np.ones(97), np.ones(3)])
    assert (trainer.parameters()["table.weight"] < before).all()


def test_a_weight_of_two_is_the_sequence_twice():
    trainer, ((sources, targets), labels) = hl.Trainer(small_transformer(layers=1), LOSS, seed=0), mixed_pairs()
    weighted = trainer.gradients((sources, targets), labels, sample_weight=[2, 1, 1, 1, 1, 0])
    sources, targets, labels = ([side[0], *side[:-1]] for side in (sources, targets, labels))
    repeated = trainer.gradients((sources, targets), labels)
    assert_close(weighted[1] | {"loss": weighted[0]}, repeated[1] | {"loss": repeated[0]}, BOUNDS["ieee"]["model"])


def with_dropout(setting, **options):
    return setting.trainer(small_transformer(layers=1, dropout=0.3), LOSS, deterministic=True, **options)


def test_capture_changes_nothing(native_default_setting):
    results = []
    for capture in (True, False):
        trainer = with_dropout(native_default_setting, capture=capture)
        losses = [epoch.loss for epoch in trainer.fit(*mixed_pairs(), epochs=3)]
        results.append(trainer.parameters() | {"losses": losses})
    assert_identical(*results)


def test_replay_draws_new_masks_and_follows_a_new_rate(native_default_setting):
    trainer, (X, y) = with_dropout(native_default_setting), mixed_pairs()
    trainer.learning_rate, start = 0.0, trainer.build().parameters()
    assert len({epoch.loss for epoch in trainer.fit(X, y, epochs=4, shuffle=False)}) == 4
    assert_identical(trainer.parameters(), start)
    trainer.learning_rate, before = 0.01, trainer.mean_loss(X, y)
    trainer.fit(X, y)
    assert trainer.mean_loss(X, y) < before - 0.1


def test_validation_and_generation_between_epochs_leave_no_trace(native_default_setting):
    (plain, watched), (X, y) = (with_dropout(native_default_setting) for _ in range(2)), mixed_pairs()

    def look(epoch):
        watched.mean_loss(X, y)
        watched.generate(X[0], start_id=0, end_id=1, max_length=3)

    plain.fit(X, y, epochs=3)
    watched.fit(X, y, epochs=3, on_epoch=look)
    assert_identical(watched.parameters(), plain.parameters())


def test_mean_loss_is_that_of_the_predictions_over_several_batches(native_default_setting):
    trainer, (X, y) = with_dropout(native_default_setting, batch_tokens=32), mixed_pairs()
    logits = np.concatenate(trainer.predict(X)).astype(np.float64)
    chosen = logits[np.arange(len(logits)), np.concatenate(y)]
    expected = np.mean(logsumexp(logits, 1) - 0.9 * chosen - 0.1 * logits.mean(1))
    assert_close([trainer.mean_loss(X, y) for _ in range(2)], [expected] * 2, bound(native_default_setting))


def test_mean_loss_takes_rows_too(exact_setting):
    trainer, (X, y) = exact_setting.trainer(small_network(dropout=0.25), batch_size=32), small_data(70)
    weights = np.arange(70)
    expected = np.average((trainer.predict(X) - y)[:, 0] ** 2, weights=weights)
    assert_close(trainer.mean_loss(X, y, sample_weight=weights), expected, bound(exact_setting))


def test_a_second_predict_leaves_the_first_result_alone(native_default_setting):
    trainer, ((sources, targets), _) = native_default_setting.trainer(small_transformer(), LOSS), mixed_pairs()
    first = trainer.predict((sources, targets))
    kept = np.concatenate(first)
    second = trainer.predict((sources[::-1], targets[::-1]))
    assert_identical(np.concatenate(first), kept)
    assert_close(np.concatenate(second[::-1]), kept, attention_bound(native_default_setting))


def counting_compiles(trainer, monkeypatch):
    graphs, compile_graph = [], trainer._backend.compile
    monkeypatch.setattr(trainer._backend, "compile", lambda *given: graphs.append(1) or compile_graph(*given))
    return graphs


def test_a_thousand_lengths_and_counts_need_few_programs(native_default_setting, monkeypatch):
    trainer = native_default_setting.trainer(Lookup(7))
    compiles = counting_compiles(trainer, monkeypatch)
    for size in range(1, 1001):
        assert trainer.predict(([np.zeros(size, int)],))[0].shape == (size, 1)
    for size in range(1, 1001, 3):
        assert len(trainer.predict((list(np.zeros((size, 1), int)),))) == size
    assert len(compiles) <= 12
    assert len(trainer._predictors._latest._programs._kept) <= 6


def test_new_mixes_of_lengths_in_training_need_no_new_program(monkeypatch):
    trainer = hl.Trainer(Lookup(7), batch_tokens=256, seed=0)
    compiles, sequences = counting_compiles(trainer, monkeypatch), random_sequences(range(1, 101), vocabulary=7)
    trainer.fit((sequences,), sequences, epochs=5)
    assert len(compiles) == 2  # the gradient and the update


@pytest.mark.gpu
def test_seventy_thousand_tokens_by_thirty_two_thousand_words():
    """The batch is a small one 700 times over, so both have one loss and one gradient, but for a last, new sequence."""
    model, words = Lookup(32_000, width=32, classes=32_000), 32_000
    (common, last), (common_labels, last_labels) = (random_sequences([100, 100], seed, words) for seed in (0, 1))
    X, y = [common] * 699 + [last], [common_labels] * 699 + [last_labels]
    large = hl.Trainer(model, "cross_entropy", batch_size=700, seed=0, device="cuda", precision="bf16")
    loss, gradients = large.gradients((X,), y)
    small = hl.Trainer(model, "cross_entropy", seed=0, device="cpu")
    expected_loss, expected = small.gradients((X[-2:],), y[-2:], sample_weight=[699, 1])
    limit = BOUNDS["bf16"]["model"]
    assert_close(gradients | {"loss": loss}, expected | {"loss": expected_loss}, limit)
    past_the_limit = np.setdiff1d(last, common)
    assert_close(gradients["table.weight"][past_the_limit], expected["table.weight"][past_the_limit], limit)


def test_settings_may_be_numpy_scalars(default_setting):
    ids, results = [[1, 2, 3], [4, 5]], []
    for whole, real in ((int, float), (np.int64, np.float64)):
        model = nn.Transformer(*map(whole, (9, 16, 2, 1, 16)), dropout=real(0.25))
        results.append(
            default_setting.trainer(model, "cross_entropy", deterministic=True).gradients((ids, ids), ids)[1]
        )
    assert_identical(*results)

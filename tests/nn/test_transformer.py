"""What each token of a Transformer may see, and the mistakes that its layers name."""

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn
from hotloop.errors import InputError
from tests.support.bounds import assert_close, assert_identical
from tests.support.sequences import VOCABULARY, attention_bound, mixed_pairs, small_transformer

LOSS = nn.CrossEntropy(label_smoothing=0.1)


def test_a_later_target_token_changes_no_earlier_output(native_setting):
    trainer, ((sources, targets), _) = native_setting.trainer(small_transformer(), LOSS), mixed_pairs()
    before = trainer.predict((sources, targets))
    targets[3][20] = (targets[3][20] + 1) % VOCABULARY
    after = trainer.predict((sources, targets))
    changed = [np.flatnonzero((a != b).any(1)).tolist() for a, b in zip(before, after, strict=True)]
    assert changed == [[], [], [], list(range(20, 35)), [], []]


def test_a_source_reaches_all_of_its_own_target_and_no_other(native_default_setting):
    trainer, ((sources, targets), _) = native_default_setting.trainer(small_transformer(), LOSS), mixed_pairs()
    before = trainer.predict((sources, targets))
    sources[3][-1] = (sources[3][-1] + 1) % VOCABULARY
    after = trainer.predict((sources, targets))
    assert [(a != b).any(1).sum() for a, b in zip(before, after, strict=True)] == [0, 0, 0, 35, 0, 0]


def test_an_empty_source_gives_no_nan_and_disturbs_no_other(native_default_setting):
    trainer, ((sources, targets), labels) = native_default_setting.trainer(small_transformer(), LOSS), mixed_pairs()
    before = trainer.predict((sources, targets))
    sources[1] = []
    after = trainer.predict((sources, targets))
    assert np.isfinite(after[1]).all()
    assert_close(np.concatenate(after[2:]), np.concatenate(before[2:]), attention_bound(native_default_setting))
    loss, gradients = trainer.gradients((sources, targets), labels)
    assert np.isfinite(loss) and all(np.isfinite(x).all() for x in gradients.values())


def test_every_source_may_be_empty_and_so_may_a_target():
    trainer, X, y = hl.Trainer(small_transformer(), LOSS, seed=0), ([[], []], [[1, 2], []]), [[2, 3], []]
    losses = [epoch.loss for epoch in trainer.fit(X, y, epochs=2)]
    assert losses[1] < losses[0]
    assert [x.shape for x in trainer.predict(X)] == [(2, VOCABULARY), (0, VOCABULARY)]
    assert trainer.predict(([], [])) == []


def test_ids_and_labels_past_256_are_exact(native_default_setting):
    trainer, ((sources, targets), labels) = native_default_setting.trainer(small_transformer(), LOSS), mixed_pairs()
    sources, targets, labels = ([257 + 2 * (x % 20) for x in side] for side in (sources, targets, labels))
    _, gradients = trainer.gradients((sources, targets), labels)
    for name, side in {"source_embedding.weight": sources, "target_embedding.weight": targets}.items():
        assert np.array_equal(np.flatnonzero(gradients[name].any(1)), np.unique(np.concatenate(side)))
    wanted = np.unique(np.concatenate(labels))
    assert np.array_equal(np.sort(np.argsort(gradients["output.bias"])[: len(wanted)]), wanted)


def test_the_gradient_with_dropout_is_the_slope_of_the_loss_under_the_same_masks(native_exact_setting):
    trainer, (X, y) = native_exact_setting.trainer(small_transformer(layers=1, dropout=0.3), LOSS), mixed_pairs()
    (_, gradients), start, step = trainer.gradients(X, y), trainer.parameters(), 4e-3
    for part in ("encoder.0.attention.qkv", "decoder.0.attention.qkv", "decoder.0.cross_attention.key_value"):
        name, losses = f"{part}.weight", []
        slope = np.linalg.norm(gradients[name])
        for sign in (1, -1):
            trainer.set_parameters(start | {name: start[name] + sign * step * gradients[name] / slope})
            losses.append(trainer.gradients(X, y)[0])
        assert (losses[0] - losses[1]) / (2 * step) == pytest.approx(slope, rel=0.01)


def test_a_saved_transformer_opens_with_its_weights_and_token_budget(tmp_path):
    trainer, (X, y) = hl.Trainer(small_transformer(norm="pre"), LOSS, batch_tokens=64, seed=0), mixed_pairs()
    trainer.fit(X, y)
    trainer.save(tmp_path / "model.safetensors")
    opened = hl.load(tmp_path / "model.safetensors")
    assert (opened.model, opened.batch_tokens) == (trainer.model, 64)
    assert_identical(np.concatenate(opened.predict(X)), np.concatenate(trainer.predict(X)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"heads": 5}, "multiple of heads.*width 32 and 5 heads"),
        ({"width": 512}, "at most 128 columns a head"),
        ({"layers": 0}, "layers must be a positive integer, got 0"),
        ({"vocab_size": 2.5}, "vocab_size must be a positive integer"),
        ({"dropout": 1}, "dropout must be a number at least 0 and below 1"),
        ({"norm": "both"}, "norm must be one of 'post', 'pre'"),
    ],
)
def test_a_wrong_shape_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        small_transformer(**changes)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (([[1, 300]], [[1]]), [[1]], r"X\[0\].*token id from 0 to 299, got 300"),
        (([[1]], [[-1]]), [[1]], r"X\[1\].*token id from 0 to 299, got -1"),
        (([[1.5]], [[1]]), [[1]], "token id from 0 to 299, got 1.5"),
        (([[1]], [[1]]), [[300]], "class number from 0 to 299, got 300"),
        (([[1], [2]], [[1]]), [[1]], "same number of sequences, got 2 and 1"),
        (([[1]], [[1]]), [[1], [2]], "1 rows and y has 2"),
        (([[1]], [[1, 2]]), [[1]], r"sequence 0 .* has 2 tokens in X\[1\] and 1 in y"),
        (([[1]], [[1]]), [1], "y must be a list of sequences"),
        (([["a"]], [[1]]), [[1]], "must be an array of numbers"),
        ((["a dog"], ["ein Hund"]), [[1]], "must be a list of sequences of numbers"),
        (([], []), [], "no sequences to train on"),
        (([[1]], [[]]), [[]], "no targets to train on"),
        (([[1]],), [[1]], "takes 2 inputs, and X has 1"),
        (np.ones((2, 3)), [1, 2], "Give a sequence model X as a tuple"),
        ([[1, 2], [3]], [[1, 2], [3]], "Give a sequence model X as a tuple"),
    ],
)
def test_wrong_data_is_named(X, y, message):
    with pytest.raises(InputError, match=message):
        hl.Trainer(small_transformer(layers=1), LOSS).fit(X, y)

"""What counts towards the loss, and how much: ignored labels, weights for each token, and targets of any width."""

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn, ops
from hotloop.errors import InputError
from tests.support.bounds import BOUNDS, assert_close, assert_identical
from tests.support.models import small_data, small_network
from tests.support.named import IGNORED, Shop, Tagger

EXACT = BOUNDS["ieee"]["model"]


class Bigrams(nn.Layer):
    def forward(self, scope, tokens):
        return scope.apply("embedding", nn.Embedding(5, 5), tokens)


def labelled(lengths):
    generator = np.random.default_rng(0)
    return tuple([generator.integers(5, size=length) for length in lengths] for _ in range(2))


def prompts_and_answers():
    """In batches of 3, they have 14, 0, 2 and 9 targets."""
    tokens, labels = labelled([6, 7, 4, 3, 2, 2, 1, 2, 1, 9, 2])
    for number, each in enumerate(labels):
        each[: None if 3 <= number < 6 else 1 - (number == 8)] = IGNORED
    return {"X": {"tokens": tokens}, "y": labels}


@pytest.mark.parametrize(
    ("model", "options", "data"),
    [
        (Bigrams(), {"loss": "cross_entropy", "ignore_label": IGNORED}, prompts_and_answers()),
        (Shop(), Shop().options, Shop.data(11)),
        (Tagger(), Tagger().options, Tagger.data(11)),
    ],
    ids=["tokens", "rows", "three kinds of rows"],
)
def test_four_accumulated_batches_with_unequal_targets_make_the_update_of_one(model, options, data, exact_setting):
    def change(**batches):
        trainer = exact_setting.trainer(model, optimizer=hl.optim.SGD(1.0, clip_norm=0.3), **options, **batches)
        before = trainer.build(data["X"]).parameters()
        (epoch,) = trainer.fit(**data, shuffle=False)
        return {name: x - before[name] for name, x in trainer.parameters().items()} | {"loss": epoch.loss}

    assert_close(change(batch_size=3, accumulate=4), change(batch_size=12), EXACT)


def test_a_batch_whose_labels_are_all_ignored_changes_neither_the_mean_nor_the_weights(exact_setting):
    X, y = small_data(24)[0], np.arange(24) % 3
    y[16:] = IGNORED

    def trainer():
        model, optimizer = small_network(3), hl.optim.SGD(0.1, clip_norm=1.0)
        return exact_setting.trainer(model, "cross_entropy", optimizer, ignore_label=IGNORED, batch_size=8)

    whole, part = trainer(), trainer()
    assert_close(whole.mean_loss(X, y), part.mean_loss(X[:16], y[:16]), EXACT)
    seen = []
    whole.fit(X[:16], y[:16], on_epoch=lambda _: seen.append(whole.parameters()))
    with pytest.warns(UserWarning, match="Every label is ignored"):
        assert whole.fit(X[16:], y[16:])[0].loss == 0
    assert_identical(whole.parameters(), seen[0])
    part.learning_rate = 1e-20
    assert_close(part.fit(X, y, shuffle=False)[0].loss, part.mean_loss(X[:16], y[:16]), EXACT)


@pytest.mark.parametrize("label", [IGNORED, 0])
def test_ignored_labels_give_the_gradient_of_the_others_alone(label):
    X, y = small_data(12)[0], 1 + np.arange(12) % 2
    kept = np.arange(12) % 3 > 0
    loss, gradients = hl.Trainer(small_network(3), "cross_entropy", seed=0).gradients(X[kept], y[kept])
    ignoring = hl.Trainer(small_network(3), "cross_entropy", ignore_label=label, seed=0)
    labels = np.where(kept, y, label)
    actual_loss, actual = ignoring.gradients(X, labels)
    assert_close(actual | {"loss": actual_loss}, gradients | {"loss": loss}, EXACT)
    assert (labels[~kept] == label).all()


def test_a_row_is_ignored_whole_and_no_other_label_passes():
    X = np.ones((2, 1))
    with pytest.raises(InputError, match=r"in all of a row's columns or in none, got nan at row 1, column 0"):
        hl.Trainer(nn.Dense(2), ignore_label=np.nan).fit(X, [[0, 1], [np.nan, 1]])
    with pytest.raises(InputError, match="class number from 0 to 1, got -1 at row 1"):
        hl.Trainer(nn.Dense(2), "cross_entropy", ignore_label=IGNORED).fit(X, [IGNORED, -1])


def test_weights_for_each_token_or_for_each_sequence():
    tokens, labels = labelled([3, 1, 4])
    trainer = hl.Trainer(Bigrams(), "cross_entropy", seed=0)
    chances = np.concatenate(trainer.predict_proba((tokens,)))[np.arange(8), np.concatenate(labels)]
    for given, weights in [
        ([[1, 0, 2], [5], [0, 0, 1, 3]], [1, 0, 2, 5, 0, 0, 1, 3]),
        ([2, 0, 1], [2, 2, 2, 0, 1, 1, 1, 1]),
    ]:
        expected = np.average(-np.log(chances), weights=weights)
        assert_close(trainer.mean_loss((tokens,), labels, sample_weight=given), expected, EXACT)


class Spread(nn.Loss):
    """The mean square of all differences between one output and three targets."""

    def target_width(self, outputs):
        return 3

    def of_rows(self, outputs, targets):
        return ops.row_mean((outputs - targets) ** 2)


def test_a_loss_chooses_the_width_of_its_targets(exact_setting):
    X, y = small_data(9)[0], np.arange(27).reshape(9, 3) / 9
    trainer = exact_setting.trainer(small_network(), Spread())
    assert_close(trainer.gradients(X, y)[0], ((trainer.predict(X) - y) ** 2).mean(), EXACT)
    with pytest.raises(InputError, match="Spread takes 3 columns of y, got 1"):
        trainer.fit(X, y[:, 0])


class Heads(nn.Layer):
    def forward(self, scope, x):
        outputs = {name: scope.apply(name, nn.Dense(1), x) for name in ("first", "second")}
        return outputs | ({"penalty": outputs["first"] ** 2} if scope.training else {})


def test_an_output_with_no_loss_is_predicted_and_not_trained():
    X, y = small_data()
    trainer = hl.Trainer(Heads(), {"first": "huber", "penalty": "mean"}, hl.optim.AdamW(weight_decay=0.5))
    before = trainer.predict(X)
    trainer.fit(X, {"first": y})
    after = trainer.predict(X)
    assert {name: (after[name] == x).all() for name, x in before.items()} == {"first": False, "second": True}
    with pytest.raises(InputError, match="'penalty' has a loss, so the model must return it out of training too"):
        trainer.mean_loss(X, {"first": y})

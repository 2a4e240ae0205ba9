"""Validation data in `fit`, and what `on_epoch` can see of a run in progress."""

from dataclasses import astuple

import numpy as np
import pytest

import hotloop as hl
from hotloop.cli.demo_translator import synthetic_dates
from hotloop.errors import DivergedError, InputError
from tests.support.bounds import assert_close, assert_identical, bound
from tests.support.models import small_data, small_network
from tests.support.runs import outcome, transformer

X, y = small_data()
HALFWAY = X, y / 2  # training passes the weights that suit these, and goes on


def trainer_of(setting=None):
    options = setting.options if setting else {}
    return hl.Trainer(small_network(), optimizer=hl.optim.SGD(0.02), batch_size=16, seed=0, **options)


def test_the_best_epoch_is_kept_and_the_callback_sees_each(native_default_setting):
    trainer, seen = trainer_of(native_default_setting), []

    def watch(epoch):
        error = np.mean((trainer.predict(X) - HALFWAY[1]) ** 2)
        seen.append((epoch.validation_loss, error, trainer.parameters()))

    history = trainer.fit(X, y, 20, validation=HALFWAY, on_epoch=watch)
    losses, errors, weights = zip(*seen, strict=True)
    assert [epoch.validation_loss for epoch in history] == list(losses)
    assert_close(losses, errors, bound(native_default_setting))
    assert 0 < np.argmin(losses) < 19
    assert_identical(trainer.parameters(), weights[np.argmin(losses)])


def test_patience_counts_the_epochs_after_the_best():
    losses = [epoch.validation_loss for epoch in trainer_of().fit(X, y, 50, validation=HALFWAY, patience=3)]
    assert len(losses) == np.argmin(losses) + 1 + 3


def test_a_best_last_epoch_leaves_the_weights_behind_an_average_alone():
    plain, watched = (hl.Trainer(small_network(), average=0.99, seed=0) for _ in range(2))
    for _ in range(3):
        expected, history = plain.fit(X, y, 2), watched.fit(X, y, 2, validation=(X, y))
    assert_identical(outcome(watched, history), outcome(plain, expected))
    assert len(astuple(history[0])) == 4


def test_a_run_that_diverges_leaves_its_best_weights():
    trainer, seen = trainer_of(), []

    def spoil(epoch):
        seen.append(trainer.parameters())
        trainer.learning_rate = 1e30

    with pytest.raises(DivergedError):
        trainer.fit(X, y, 5, validation=(X, y), on_epoch=spoil)
    assert_identical(trainer.parameters(), seen[0])
    with pytest.raises(DivergedError, match="validation loss was never finite"):
        trainer_of().fit(X, y, 2, validation=(X, y * 1e30))


def test_validation_changes_nothing_of_training_and_takes_sequences_and_weights():
    (plain, data), (watched, _) = transformer(dropout=0.1), transformer(dropout=0.1)
    held_out = tuple(side[:7] for side in data["X"]), data["y"][:7], np.arange(7)
    history = watched.fit(**data, epochs=3, validation=held_out)
    assert [x.loss for x in history] == [x.loss for x in plain.fit(**data, epochs=3)]
    assert history[-1].validation_loss == plain.mean_loss(*held_out[:2], sample_weight=held_out[2])


def test_a_resumed_run_remembers_its_best_epoch_and_its_validation_data(tmp_path):
    whole, part, rest = trainer_of(), trainer_of(), trainer_of()
    expected = whole.fit(X, y, 20, validation=HALFWAY)
    part.fit(X, y, 20, validation=HALFWAY, checkpoint=tmp_path / "run", on_epoch=lambda epoch: epoch.epoch == 18)
    for other, message in [((X, y), "other validation data"), (None, "another choice of validation")]:
        with pytest.raises(InputError, match=message):
            trainer_of().fit(X, y, validation=other, checkpoint=tmp_path / "run", resume=True)
    history = rest.fit(X, y, validation=HALFWAY, checkpoint=tmp_path / "run", resume=True)
    assert_identical(outcome(rest, history), outcome(whole, expected))
    assert [x.validation_loss for x in history] == [x.validation_loss for x in expected]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": X}, r"validation must be \(X, y\)"),
        ({"patience": 3}, "patience needs it"),
        ({"validation": (X, y), "patience": 0}, "patience must be"),
        ({"validation": (X[:, :4], y)}, "In validation: The model was built for 5 columns"),
        ({"validation": (X, y[1:])}, "In validation: .*rows"),
    ],
)
def test_wrong_validation_is_refused_before_training(options, message):
    trainer = trainer_of()
    before = trainer.build(5).parameters()
    with pytest.raises(InputError, match=message):
        trainer.fit(X, y, **options)
    assert_identical(trainer.parameters(), before)


def fail(epoch):
    raise ZeroDivisionError


def test_an_estimator_predicts_with_the_current_weights_and_outlasts_a_failure():
    X, y = small_data(300)
    model, seen = hl.MLPRegressor((8,), max_iter=4, random_state=0), []
    with pytest.raises(ZeroDivisionError):
        model.fit(X, y[:, 0], on_epoch=fail)
    assert not hasattr(model, "coefs_")
    model.fit(X, y[:, 0], on_epoch=lambda epoch: seen.append((epoch.validation_loss, model.predict(X))))
    losses, predictions = zip(*seen, strict=True)
    assert list(losses) == model.validation_loss_curve_
    assert len({x.tobytes() for x in predictions}) == 4
    with pytest.raises(ZeroDivisionError):
        model.fit(X, -y[:, 0], on_epoch=fail)
    np.testing.assert_array_equal(model.predict(X), predictions[model.kept_epoch_ - 1])


def test_a_translator_translates_with_the_current_weights_and_outlasts_a_failure():
    pairs, seen = synthetic_dates(40), []
    model = hl.Translator(width=16, heads=2, layers=1, feed_forward=24, epochs=3, learning_rate=0.02, random_state=0)

    def watch(epoch):
        seen.append((epoch.validation_loss, model.translate(pairs[0][:2], temperature=1, seed=0)))

    model.fit(*pairs, validation=pairs, on_epoch=watch)
    losses, translations = zip(*seen, strict=True)
    assert list(losses) == model.summary_["validation_loss"]
    assert translations[0] != translations[-1]
    with pytest.raises(ZeroDivisionError):
        model.fit(*pairs[::-1], on_epoch=fail)
    assert model.translate(pairs[0][:2], temperature=1, seed=0) == translations[model.summary_["kept_epoch"] - 1]

"""What must change from one replayed step to the next, and what must not."""

import numpy as np
import pytest
from scipy import stats

import hotloop as hl
from hotloop import nn
from hotloop.errors import DivergedError
from hotloop.optim import SGD
from tests.support.bounds import assert_close, assert_identical, bound
from tests.support.models import Probe, Traced, row_table, small_data, small_network


def test_capture_changes_nothing(default_setting):
    results = []
    for capture in (True, False):
        model = small_network(dropout=0.25)
        trainer = default_setting.trainer(model, batch_size=32, deterministic=True, capture=capture)
        losses = [epoch.loss for epoch in trainer.fit(*small_data(40), epochs=2)]
        results.append(trainer.parameters() | {"losses": losses})
    assert_identical(*results)


def test_gradients_and_predictions_leave_no_trace(default_setting):
    X, y = small_data()
    plain, watched = (default_setting.trainer(small_network(dropout=0.25), deterministic=True) for _ in range(2))
    for _ in range(2):
        watched.gradients(X, -y)
        watched.predict(X)
        assert watched.fit(X, y)[0].loss == plain.fit(X, y)[0].loss
    assert_identical(watched.parameters(), plain.parameters())


def test_gradients_taken_between_the_epochs_of_a_fit_leave_no_trace():
    X, y = small_data(100)
    optimizer = SGD(0.1, schedule="linear")
    plain, watched = (hl.Trainer(small_network(), optimizer=optimizer, batch_size=32, seed=0) for _ in range(2))
    plain.fit(X, y, epochs=3)
    watched.fit(X, y, epochs=3, on_epoch=lambda _: watched.gradients(X[:32], y[:32]) is None)
    assert_identical(watched.parameters(), plain.parameters())


def test_a_new_learning_rate_holds_from_the_next_step(default_setting):
    trainer = default_setting.trainer(row_table(1), Probe(), SGD(1.0))
    path = []

    def note_and_double(epoch):
        path.append(trainer.parameters()["table"].item())
        trainer.learning_rate *= 2

    trainer.fit([[1]], [-1], epochs=3, on_epoch=note_and_double)
    step, trainer.learning_rate = trainer._loop.step, 0.5
    trainer.fit([[1]], [-1], on_epoch=note_and_double)
    assert path == [1, 3, 7, 7.5]
    assert trainer._loop.step is step


def dropout_trainer(setting):
    """With `np.eye(16)` for X and targets of -8, a step adds 1 to each element of the table that dropout keeps."""
    return setting.trainer(nn.Sequential(row_table(100), nn.Dropout(0.5)), Probe(), SGD(1.0), batch_size=16)


def test_dropout_draws_a_new_mask_at_each_step(default_setting):
    steps, trainer = 4, dropout_trainer(default_setting)
    trainer.fit(np.tile(np.eye(16), (steps, 1)), np.full((16 * steps, 100), -8), shuffle=False)
    kept = trainer.parameters()["0.table"]
    seen = [np.sum(kept == count) for count in range(steps + 1)]
    assert stats.chisquare(seen, kept.size * stats.binom.pmf(range(steps + 1), steps, 0.5)).pvalue > 1e-4


def test_dropout_has_one_mask_forward_and_backward_and_none_in_prediction(default_setting):
    trainer = dropout_trainer(default_setting)
    table = np.random.default_rng(0).integers(-100, 100, (16, 100)).astype(np.float32)
    masks = []
    for _ in range(2):
        trainer.set_parameters({"0.table": table})
        assert np.array_equal(trainer.predict(np.eye(16)), table)
        (epoch,) = trainer.fit(np.eye(16), np.full((16, 100), -8), shuffle=False)
        masks.append(trainer.parameters()["0.table"] - table)
        assert_close(epoch.loss, -np.sum(table * masks[-1]), bound(default_setting))
    assert np.mean(masks[0] != masks[1]) == pytest.approx(0.5, abs=0.05)


def test_each_dropout_site_has_its_own_mask():
    model = nn.Sequential(row_table(500), nn.Dropout(0.5), nn.Dropout(0.5))
    _, gradients = hl.Trainer(model, Probe(), seed=0).gradients(np.eye(16), np.ones((16, 500)))
    assert np.mean(gradients["0.table"] != 0) == pytest.approx(0.25, abs=0.02)


def test_a_gradient_of_several_terms_starts_from_zero_at_each_step(default_setting):
    table = row_table(3)
    model = Traced(lambda scope, x: scope.apply("one", table, x) + scope.apply("one", table, 2 * x))
    trainer = default_setting.trainer(model, Probe(), SGD(1.0), batch_size=2)
    trainer.fit(np.tile(np.eye(2), (3, 1)), np.full((6, 3), -2), shuffle=False)
    assert trainer.parameters()["one.table"].tolist() == [[9] * 3] * 2


def test_a_loss_that_turns_nan_stops_training_and_says_so(default_setting):
    trainer, finished = default_setting.trainer(small_network(), optimizer=SGD(1e30), batch_size=32), []
    with pytest.raises(DivergedError, match=r"loss became (nan|inf) in epoch 1.*Lower the learning rate"):
        trainer.fit(*small_data(96), epochs=5, on_epoch=finished.append)
    assert not finished


def test_a_long_epoch_is_not_finished_after_the_loss_turns_nan():
    trainer = hl.Trainer(small_network(), optimizer=SGD(1e30), batch_size=1, seed=0)
    with pytest.raises(DivergedError):
        trainer.fit(*small_data(5000))
    assert 0 < trainer._loop.steps < 1000


@pytest.mark.parametrize("activation", ["relu", lambda x: hl.ops.minimum(hl.ops.maximum(x, 0), 6)], ids=["relu", "six"])
def test_an_activation_does_not_hide_nan(activation, default_setting):
    trainer = default_setting.trainer(nn.Dense(1, activation))
    trainer.set_parameters({"bias": [np.nan]})
    with pytest.raises(DivergedError, match="nan"):
        trainer.fit(*small_data())

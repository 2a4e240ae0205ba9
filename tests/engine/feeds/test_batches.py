"""Which rows each step sees, and what they count for."""

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn
from hotloop.optim import SGD, Adam
from tests.support.bounds import assert_close, assert_identical, bound
from tests.support.models import Probe, row_table, small_data, small_network
from tests.support.reference import Reference, assert_matches_oracle


@pytest.mark.parametrize(("rows", "batch", "sizes"), [(50, 1024, [50]), (65, 64, [64, 1]), (3, 1, [1, 1, 1])])
def test_every_row_is_used_once_an_epoch(rows, batch, sizes, exact_setting):
    """A row's own parameter rises by one over the size of its batch each time that the row is met."""
    trainer = exact_setting.trainer(row_table(1), Probe(), SGD(1.0), batch_size=batch).build(rows)
    expected = np.sort(1 / np.repeat(sizes, sizes))
    for _ in range(2):
        before = trainer.parameters()["table"][:, 0]
        (epoch,) = trainer.fit(np.eye(rows), -np.ones(rows))
        assert_close(np.sort(trainer.parameters()["table"][:, 0] - before), expected, bound(exact_setting))
        assert_close(epoch.loss, -before.mean(), bound(exact_setting))


def steps_of_rows(trainer, **options):
    """For each of 32 rows, the step of an epoch that met it, found from a rate that rises by 1 at each step."""
    before = trainer.build(32).parameters()["table"][:, 0]
    trainer.fit(np.eye(32), np.full(32, -8), **options)
    rates = np.rint(trainer.parameters()["table"][:, 0] - before)
    return (rates - rates.min()).tolist()


def test_each_epoch_has_its_own_shuffle_which_depends_on_the_seed_alone(exact_setting):
    arguments = row_table(1), Probe(), SGD(100.0, warmup_steps=100)
    trainer, on_cpu = exact_setting.trainer(*arguments, batch_size=8), hl.Trainer(*arguments, batch_size=8, seed=0)
    in_order = np.repeat(range(4), 8).tolist()
    first, second = steps_of_rows(trainer), steps_of_rows(trainer)
    assert sorted(first) == sorted(second) == in_order
    assert in_order != first != second
    assert [first, second] == [steps_of_rows(on_cpu), steps_of_rows(on_cpu)]
    assert first != steps_of_rows(hl.Trainer(*arguments, batch_size=8, seed=1))
    assert steps_of_rows(trainer, shuffle=False) == in_order


def test_an_epochs_loss_is_the_weighted_mean_over_real_rows(default_setting):
    X, y = small_data(65)
    weights = np.arange(65) % 3
    trainer = default_setting.trainer(small_network(), optimizer=SGD(0.0), batch_size=32)
    (epoch,) = trainer.fit(X, y, sample_weight=weights)
    expected = Reference(trainer.model, trainer.loss, X, y, weights).loss(trainer.parameters())
    assert_close(epoch.loss, expected, bound(default_setting))


def test_a_compiled_step_serves_other_data(default_setting):
    trainer = default_setting.trainer(small_network(), batch_size=32)
    trainer.fit(*small_data(40))
    step = trainer._loop.step
    assert_matches_oracle(trainer, *small_data(29, seed=1), bound(default_setting, "model"))
    assert trainer._loop.step is step


def test_gradients_stay_right_when_the_shape_of_the_batch_changes():
    trainer = hl.Trainer(small_network(), batch_size=64, seed=0)
    for rows in (100, 1, 40, 2, 64):
        trainer.fit(*small_data(rows))
        assert_matches_oracle(trainer, *small_data(min(rows, 64), seed=1), bound(trainer, "model"))


def test_a_whole_weight_equals_repeating_the_row():
    X, y = small_data()
    counts, trainer = np.arange(32) % 4, hl.Trainer(small_network(), seed=0)
    loss, gradients = trainer.gradients(X, y, sample_weight=counts)
    expected_loss, expected = trainer.gradients(X.repeat(counts, 0), y.repeat(counts, 0))
    assert_close(gradients | {"loss": loss}, expected | {"loss": expected_loss}, bound(trainer))


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "vector": lambda X, y: (X, y[:, 0]),
    "float64": lambda X, y: (X.astype(np.float64), y.astype(np.float64)),
    "integer": lambda X, y: (X.astype(np.int64), y.astype(np.int8)),
    "boolean": lambda X, y: (X.astype(bool), y.astype(bool)),
    "read-only": lambda X, y: (read_only(X), read_only(y)),
    "strided": lambda X, y: (np.asfortranarray(X), y.repeat(2, 1)[:, 0]),
    "lists": lambda X, y: (X.tolist(), y.tolist()),
}


def test_every_form_of_the_same_numbers_gives_the_same_model(default_setting):
    def trained(*data):
        trainer = default_setting.trainer(small_network(), deterministic=True)
        trainer.fit(*data)
        return np.concatenate([array.ravel() for array in trainer.parameters().values()])

    X, y = ((array > 0.5).astype(np.float32) for array in small_data())
    assert_identical({name: trained(*form(X, y)) for name, form in FORMS.items()}, dict.fromkeys(FORMS, trained(X, y)))


def test_xor_is_learned():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    trainer = hl.Trainer(nn.Sequential(nn.Dense(16, "relu"), nn.Dense(2)), "cross_entropy", Adam(0.02), seed=0)
    assert trainer.fit(X, y, epochs=150)[-1].loss < 0.02
    assert trainer.predict_proba(X).argmax(1).tolist() == y

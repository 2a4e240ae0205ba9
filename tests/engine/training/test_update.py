"""Accumulated batches, the moving average, and rules of the user's own."""

from dataclasses import dataclass

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn, ops
from hotloop.errors import InputError
from hotloop.optim import SGD, Adam, Optimizer
from tests.support.bounds import BOUNDS, assert_close, assert_identical, bound
from tests.support.models import small_data, small_network
from tests.support.reference import Reference
from tests.support.runs import transformer

X, y = small_data(45)


def movement(trainer, *data, **options):
    start = trainer.build(None if isinstance(data[0], tuple) else data[0].shape[1]).parameters()
    losses = [epoch.loss for epoch in trainer.fit(*data, shuffle=False, **options)]
    return {name: x - start[name] for name, x in trainer.parameters().items()} | {"losses": losses}


def test_accumulated_batches_give_the_update_of_one_batch(exact_setting):
    """The epoch ends with a whole batch and a short one, and the schedule and Adam count updates."""
    optimizer = Adam(0.01, epsilon=1e-3, schedule="cosine", warmup_steps=2, clip_norm=1.0)
    apart, together = (
        exact_setting.trainer(small_network(), optimizer=optimizer, batch_size=32 // count, accumulate=count)
        for count in (4, 1)
    )
    options = {"epochs": 2, "sample_weight": 1 + np.arange(45) % 3}
    for _ in range(2):
        assert_close(
            movement(apart, X, y, **options), movement(together, X, y, **options), bound(exact_setting, "model")
        )
    assert_close(apart.gradients(X[:8], y[:8])[1], together.gradients(X[:8], y[:8])[1], bound(exact_setting, "model"))


def test_accumulated_batches_with_unequal_numbers_of_targets():
    (apart, data), (together, _) = transformer(batch_size=2, accumulate=4), transformer(batch_size=8)
    actual, expected = (movement(each, data["X"], data["y"], epochs=2) for each in (apart, together))
    flat = [np.concatenate([np.ravel(x) for x in each.values()]) for each in (actual, expected)]
    assert_close(*flat, BOUNDS["ieee"]["op"])


def test_each_accumulated_batch_has_its_own_dropout_mask():
    model = nn.Sequential(nn.Dropout(0.5), nn.Dense(1, bias=False))
    trainer = hl.Trainer(model, "huber", SGD(1.0), batch_size=1, accumulate=2, seed=0)
    moved = movement(trainer, np.ones((2, 200), np.float32), np.full(2, 1e4))["1.weight"]
    assert set(moved.round(3).ravel()) == {0, 1, 2}


def test_the_average_is_of_every_step_and_leaves_training_as_it_was(default_setting):
    plain, averaged = (
        default_setting.trainer(small_network(), optimizer=SGD(0.1), average=x, deterministic=True) for x in (None, 0.6)
    )
    steps = []
    history = plain.fit(X, y, epochs=5, on_epoch=lambda _: steps.append(plain.parameters()))
    losses = [epoch.loss for epochs in (2, 3) for epoch in averaged.fit(X, y, epochs)]
    assert_close(losses, [epoch.loss for epoch in history], bound(default_setting))
    weights = 0.6 ** np.arange(5)[::-1]
    expected = {name: np.average([x[name] for x in steps], 0, weights) for name in steps[0]}
    assert_close(averaged.parameters(), expected, bound(default_setting))
    outputs = Reference(averaged.model, averaged.loss, X, y).outputs(expected)
    assert_close(averaged.predict(X), outputs, bound(default_setting))


def test_training_with_an_average_goes_on_from_weights_that_are_set():
    plain, averaged = (hl.Trainer(small_network(), optimizer=SGD(0.1), average=x, seed=0) for x in (None, 0.9))
    averaged.fit(X, y, epochs=3)
    averaged.set_parameters(plain.build(5).parameters())
    assert_identical(averaged.parameters(), plain.parameters())
    assert averaged.fit(X, y, shuffle=False)[0].loss == plain.fit(X, y, shuffle=False)[0].loss


@dataclass(frozen=True)
class Adagrad(Optimizer):
    slots = ("step",)  # as a counter of the engine's is named

    def direction(self, gradient, state, step):
        squares = state[0] + gradient * gradient
        return gradient / (ops.sqrt(squares) + 0.1), [squares]


@dataclass(frozen=True)
class Drift(Optimizer):
    """It moves with no gradient, and so would fill the padding of a flat buffer."""

    def direction(self, gradient, state, step):
        return gradient + 0.5, []


@dataclass(frozen=True)
class Cubed(Optimizer):
    whole_matrices = True

    def direction(self, gradient, state, step):
        return ops.matmul(gradient, gradient, transpose_b=True) @ gradient, []


@pytest.mark.parametrize(
    ("rule", "direction"),
    [
        (Adagrad, lambda g: g / (abs(g) + 0.1)),
        (Drift, lambda g: g + 0.5),
        (Cubed, lambda g: g @ g.T @ g if g.ndim == 2 else g * (g @ g)),
    ],
    ids=["flat", "moves with no gradient", "whole matrices"],
)
def test_a_rule_of_ones_own(rule, direction, default_setting):
    trainer = default_setting.trainer(small_network(), optimizer=rule(0.5))
    expected = {name: -0.5 * direction(g) for name, g in trainer.gradients(X, y)[1].items()}
    moved = movement(trainer, X, y)
    assert_close({name: moved[name] for name in expected}, expected, bound(default_setting, "model"))
    store = trainer._network.store
    filled = np.count_nonzero(trainer._backend.read(store.families["parameter"]))
    assert filled == sum(x.size for x in expected.values())


@pytest.mark.parametrize("result", [lambda g: (g, []), lambda g: (g, g), lambda g: g])
def test_a_rule_that_forgets_its_state_is_refused(result):
    class Forgetful(Adagrad):
        def direction(self, gradient, state, step):
            return result(gradient)

    with pytest.raises(InputError, match=r"Forgetful\.direction must return .* each of its 1 slots"):
        hl.Trainer(small_network(), optimizer=Forgetful()).fit(X, y)

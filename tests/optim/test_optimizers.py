"""The settings of optimizers, and what carries on from one fit to the next."""

import math

import numpy as np
import pytest

import hotloop as hl
from hotloop.errors import InputError
from hotloop.optim import SGD, Adam, AdamW
from tests.support.bounds import assert_identical
from tests.support.models import Probe, row_table, small_data, small_network


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Adam(-1), "learning_rate must be a number at least 0, got -1"),
        (lambda: Adam(math.nan), "learning_rate must be .* got nan"),
        (lambda: Adam("1e-3"), "learning_rate must be .* got '1e-3'"),
        (lambda: Adam(betas=0.9), "betas must be two numbers, got 0.9"),
        (lambda: Adam(betas=(0.9, 1)), "betas must be a number at least 0 and below 1, got 1"),
        (lambda: Adam(epsilon=0), "epsilon must be a number above 0, got 0"),
        (lambda: AdamW(weight_decay=-0.1), "weight_decay must be .* got -0.1"),
        (lambda: SGD(momentum=1), "momentum must be .* below 1, got 1"),
        (lambda: SGD(l1=math.inf), "l1 must be .* got inf"),
        (lambda: SGD(l2=True), "l2 must be .* got True"),
        (lambda: SGD(clip_norm=0), "clip_norm must be a number above 0, got 0"),
        (lambda: SGD(schedule="step"), "schedule must be one of 'constant', .* got 'step'"),
        (lambda: SGD(warmup_steps=0.1), "warmup_steps must be an integer of at least 0, got 0.1"),
        (lambda: SGD(total_steps=0), "total_steps must be a positive integer, got 0"),
    ],
)
def test_mistake(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


def rates_of(optimizer, *fits):
    """The rate of each step, read from a parameter whose gradient is always -1."""
    trainer = hl.Trainer(row_table(1), Probe(), optimizer, seed=0)
    path = [0.0]
    for epochs in fits:
        trainer.fit([[1]], [-1], epochs, on_epoch=lambda _: path.append(trainer.parameters()["table"].item()))
    return np.diff(path).tolist()


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"warmup_steps": 4}, [0.25, 0.5, 0.75, 1, 1, 1]),
        ({"warmup_steps": 8, "schedule": "cosine"}, [1 / 8, 2 / 8, 3 / 8, 4 / 8, 5 / 8, 6 / 8]),
        ({"warmup_steps": 2, "schedule": "linear"}, [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ({"total_steps": 3, "schedule": "cosine"}, [1, 0.75, 0.25, 0, 0, 0]),
        ({"warmup_steps": 2, "schedule": "inverse_sqrt"}, [0.5, 1, *np.sqrt(2 / np.arange(3, 7))]),
    ],
)
def test_schedule(options, rates):
    assert rates_of(SGD(1.0, **options), 6) == pytest.approx(rates, abs=1e-6)


def test_a_second_fit_stretches_the_schedule_to_its_own_end():
    assert rates_of(SGD(1.0, schedule="linear"), 2, 2) == pytest.approx([1, 0.5, 0.5, 0.25])


def test_two_fits_equal_one_of_their_length():
    whole, halves = (hl.Trainer(small_network(dropout=0.2), batch_size=8, seed=0) for _ in range(2))
    whole.fit(*small_data(), epochs=4)
    halves.fit(*small_data(), epochs=1)
    halves.fit(*small_data(), epochs=3)
    assert_identical(halves.parameters(), whole.parameters())


def test_a_zero_gradient_moves_nothing_under_adam_with_clipping():
    trainer = hl.Trainer(row_table(1), Probe(), Adam(1.0, clip_norm=1.0), seed=0)
    trainer.fit([[1]], [0], epochs=3)
    assert trainer.parameters()["table"].tolist() == [[0]]

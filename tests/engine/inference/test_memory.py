"""Prediction and generation choose their own batches, so on a small card they take smaller ones."""

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn
from hotloop.errors import OutOfMemoryError
from tests.support.bounds import BOUNDS, assert_close
from tests.support.models import small_data
from tests.support.sequences import random_sequences, small_transformer

LIMIT = BOUNDS["ieee"]["model"]


@pytest.fixture
def cap(monkeypatch):
    """Sets the bytes that a program's temporaries may take."""
    return lambda size: monkeypatch.setattr("hotloop.backends.cpu.layout.memory_limit", lambda: size)


def twins(model):
    return [hl.Trainer(model, "cross_entropy", seed=0) for _ in range(2)]


def test_rows(cap):
    free, capped = twins(nn.Sequential(nn.Dense(100, "tanh"), nn.Dense(3)))
    X, _ = small_data(2000)
    expected = free.predict(X)
    cap(1000)
    with pytest.raises(OutOfMemoryError, match="A batch of 16 rows needs"):
        capped.predict(X)
    cap(200_000)
    assert_close(capped.predict(X), expected, LIMIT)
    assert "[8192x100]" in free.describe() and "[256x100]" in capped.describe()


@pytest.mark.parametrize("lengths", [[16] * 60, [1 + number % 16 for number in range(120)]], ids=["even", "packed"])
def test_sequences(lengths, cap):
    free, capped = twins(small_transformer())
    X = (np.array(random_sequences(lengths)) if len(set(lengths)) == 1 else random_sequences(lengths),) * 2
    expected = np.concatenate(free.predict(X))
    cap(300_000)
    assert_close(np.concatenate(capped.predict(X)), expected, LIMIT)
    assert "[1024x300]" in free.describe() and "[128x300]" in capped.describe()


@pytest.mark.parametrize("search", [{"beam": 2}, {"temperature": 1.0, "seed": 0}], ids=str)
def test_generation_leaves_room_beside_its_caches(search, monkeypatch):
    free, capped = twins(small_transformer())
    monkeypatch.setattr(capped._backend, "room_for_caches", lambda weights: 400_000)
    sources = random_sequences(range(1, 17))
    expected, actual = (x.generate(sources, start_id=1, end_id=0, max_length=5, **search) for x in (free, capped))
    assert list(map(list, actual)) == list(map(list, expected))
    (decoder,) = capped._generator._decoders._kept.values()
    assert decoder.shape.source.count == 4  # of the 16


def test_on_the_cpu_the_caches_take_no_more_than_the_weights(monkeypatch):
    monkeypatch.setattr("hotloop.backends.cpu.backend._LEAST_ROOM_FOR_CACHES", 0)
    trainer, _ = twins(small_transformer(feed_forward=1024))
    trainer.generate(random_sequences([9] * 64), start_id=1, end_id=0, max_length=5)
    (decoder,) = trainer._generator._decoders._kept.values()
    kept = sum(x.nbytes for name, x in decoder.buffers.items() if name not in trainer._network.buffers)
    assert 1 < decoder.shape.source.count < 64 and kept <= 1.1 * sum(x.nbytes for x in trainer.parameters().values())

"""One model used by several threads at once, as in a web server."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hotloop as hl
from hotloop.backends.cpu.program import CpuProgram
from tests.support.models import small_data, small_network
from tests.support.text import DATES, SAVED


@pytest.fixture(autouse=True)
def switching_threads(monkeypatch):
    """Lets the other threads in before each program runs."""
    run = CpuProgram.run
    monkeypatch.setattr(CpuProgram, "run", lambda self, tables: time.sleep(1e-4) or run(self, tables))


def test_each_thread_gets_its_own_translation():
    translator = hl.load(SAVED)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(translator.translate, ([x] for x in DATES))) == [[x] for x in DATES.values()]


@pytest.mark.parametrize(
    "call", [lambda t, X, y: t.predict(X), lambda t, X, y: t.mean_loss(X, y)], ids=["predict", "mean_loss"]
)
def test_each_thread_gets_the_result_of_its_own_rows(call):
    shared, alone = (hl.Trainer(small_network(), batch_size=8, seed=0) for _ in range(2))
    data = [small_data(rows, seed=rows) for rows in range(1, 17)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda rows: call(shared, *rows), data))
    for result, rows in zip(results, data, strict=True):
        np.testing.assert_array_equal(result, call(alone, *rows))

"""One model used by several threads at once, as in a web server."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hotloop as hl
from hotloop.backends.cpu.program import CpuProgram
from tests.support import runs
from tests.support.models import small_data, small_network
from tests.support.settings import Setting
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


@pytest.mark.gpu
def test_models_that_share_a_library_product_each_add_their_own_bias(monkeypatch):
    gpu, X = Setting("gpu", "fp32-strict").activate(monkeypatch), np.zeros((64, 256), np.float32)
    trainers = [gpu.trainer(hl.nn.Dense(256), capture=False).build(256) for _ in range(4)]
    for number, trainer in enumerate(trainers):
        trainer.set_parameters({"bias": np.full(256, number)})
        trainer.predict(X)
    describe = sys.modules["hotloop.backends.cuda.runtime.cublaslt"].Product._describe
    calls = []

    def describe_and_switch(*arguments):
        calls.append(describe(*arguments))
        time.sleep(1e-3)

    monkeypatch.setattr("hotloop.backends.cuda.runtime.cublaslt.Product._describe", describe_and_switch)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda trainer: np.unique([trainer.predict(X) for _ in range(10)]).tolist(), trainers))
    assert len(calls) >= 40 and results == [[0], [1], [2], [3]]


def test_a_child_predicts_though_another_thread_was_predicting_at_the_fork():
    script = """
import os, signal, threading
import numpy as np
from tests.support.runs import dense

trainer, data = dense()
expected, inside, forked = trainer.predict(data["X"]), threading.Event(), threading.Event()

class SlowRows:
    def __array__(self, dtype=None, copy=None):
        inside.set()
        forked.wait()
        return data["X"]

threading.Thread(target=trainer.predict, args=[SlowRows()]).start()
inside.wait()
if not (child := os.fork()):
    signal.alarm(60)  # turns a hang into a failure
    os._exit(not np.array_equal(trainer.predict(data["X"]), expected))
forked.set()
assert os.waitpid(child, 0)[1] == 0
"""
    result = runs.python("-c", script)
    assert result.returncode == 0, result.stderr

"""Large models are drawn, written and read in threads, with the same numbers as in one."""

import functools
import subprocess
import sys
import threading

import numpy as np

import hotloop as hl
from hotloop import nn
from tests.support.bounds import assert_identical


class Wide(nn.Layer):
    def __init__(self, own_initializer):
        self.own_initializer = own_initializer

    def forward(self, scope, x):
        for number in range(6):
            x = x @ scope.parameter(f"weight {number}", (x.width, 401), nn.normal(0.05))
            x = x + scope.parameter(f"bias {number}", (401,), self.own_initializer)
        return x


def test_initial_values_are_each_parameters_own_draw_and_a_users_initializer_is_called_in_order(default_setting):
    calls = iter(range(6))
    trainer = default_setting.trainer(Wide(lambda generator, shape: np.full(shape, next(calls))), seed=3).build(400)
    store = trainer._network.store
    expected = {name: x.draw(3) for name, x in store.parameters.items() if name.startswith("weight")}
    expected |= {f"bias {number}": np.full(401, number, np.float32) for number in range(6)}
    assert_identical(trainer.parameters(), expected)

    trainer.set_parameters({"weight 2": -expected["weight 2"]})
    assert_identical(trainer.parameters(), expected | {"weight 2": -expected["weight 2"]})
    if "mirror" in store.buffers:
        master, mirror = (trainer._backend.read(store.buffers[name]) for name in ("parameter", "mirror"))
        assert np.array_equal(mirror, master.astype(mirror.dtype))


def test_a_users_wrapper_of_our_initializer_is_called_in_the_users_thread():
    threads = set()

    @functools.wraps(nn.normal(0.05))
    def wrapper(generator, shape):
        threads.add(threading.current_thread())
        return 0

    hl.Trainer(Wide(wrapper), seed=0).build(400)
    assert threads == {threading.current_thread()}


def test_a_large_model_is_saved_by_an_exit_handler(tmp_path):
    program = """
import atexit, sys, hotloop as hl
atexit.register(hl.Trainer(hl.nn.Dense(600), seed=0).build(1000).save, sys.argv[1])
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "model"], check=True)
    assert_identical(
        hl.load(tmp_path / "model").parameters(), hl.Trainer(nn.Dense(600), seed=0).build(1000).parameters()
    )

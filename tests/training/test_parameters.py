"""Large models are drawn, written and read in threads, with the same numbers as in one."""

import numpy as np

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

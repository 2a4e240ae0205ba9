"""A model with its numbers on a device: what training and prediction share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hotloop.backends.protocol import Array, Backend
from hotloop.errors import InputError
from hotloop.nn import Layer, Scope
from hotloop.ops import Tensor
from hotloop.training.parameters import ParameterStore


class Network:
    """`sample` is an input of the model, as a tensor, from which the shapes of its parameters follow."""

    def __init__(self, model: Layer, sample: Sequence[Any], backend: Backend, seed: int) -> None:
        self.model, self.backend = model, backend
        scope = Scope(training=True)
        outputs = [_forward(model, Scope(training, parameters=scope.parameters), sample) for training in (True, False)]
        self.output_width = outputs[0].width
        self.store = ParameterStore(scope.parameters.values(), outputs, backend)
        self.store.write({name: parameter.draw(seed) for name, parameter in scope.parameters.items()})
        self.buffers: dict[str, Array] = self.store.buffers
        self._scalars: dict[str, float] = {}
        self.key = int(np.random.SeedSequence(seed).generate_state(1).view(np.int32)[0])
        self.set("seed", self.key)

    def trace(
        self, inputs: Sequence[Any], finish: Callable[[Tensor], Sequence[Tensor]], training: bool
    ) -> list[Tensor]:
        """The graph of `finish(model(*inputs))`, over the parameters as they are stored."""
        outputs = _forward(self.model, Scope(training, parameters=dict(self.store.parameters)), inputs)
        return self.store.in_stored_layout(finish(outputs))

    def set(self, name: str, number: float) -> None:
        """Sets a scalar buffer that only the host writes: an integer one for an int, and a real one for a float."""
        if name not in self.buffers:
            self.buffers[name] = self.backend.zeros((1, 1), np.int32 if isinstance(number, int) else np.float32)
        if self._scalars.get(name) != number:
            self.backend.fill(self.buffers[name], number)
            self._scalars[name] = number


def _forward(model: Layer, scope: Scope, inputs: Sequence[Any]) -> Tensor:
    outputs = model.forward(scope, *inputs)
    if not isinstance(outputs, Tensor) or not outputs.rows.name:
        raise InputError(f"The model must return a tensor with a row for each input row, got {outputs!r}.")
    return outputs

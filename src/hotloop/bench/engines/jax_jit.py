"""JAX at its fastest: whole steps under jit, with donated buffers and cuDNN attention. fp32 products are TF32."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import NDArray

from hotloop.bench.engines import jax_models
from hotloop.bench.engines.engine import Setup, UnavailableError
from hotloop.bench.engines.layouts import layout_of
from hotloop.bench.engines.peer import Peer, is_bound_by_python, steps_per_launch
from hotloop.bench.workloads.catalog import ADAM_BETAS, ADAM_EPSILON
from hotloop.bench.workloads.datasets import Arrays
from hotloop.bench.workloads.networks import Weights


class Jax(Peer):
    parameters: Any
    state: Any
    rate: Array

    def __init__(self, setup: Setup, data: Arrays) -> None:
        if setup.device == "cuda" and jax.default_backend() == "cpu":
            raise UnavailableError("this installation of JAX cannot use the GPU")
        super().__init__(setup, data)
        self.steps_per_launch = steps_per_launch(self.workload, setup.device)
        self._scans = is_bound_by_python(setup)
        self.layout = layout_of(self.workload.network)
        self.dtype = jnp.bfloat16 if setup.precision == "bf16" else jnp.float32
        self.adam = optax.scale_by_adam(*ADAM_BETAS, eps=ADAM_EPSILON)
        self._zero_state = jax.jit(self.adam.init)
        self._steps = jax.jit(self.steps, donate_argnums=(0, 1))
        self._probabilities = jax.jit(partial(jax_models.probabilities, self.workload.network, self.dtype))

    def steps(self, parameters: Any, state: Any, rate: Array, data: tuple[Array, ...], rows: Array) -> Any:
        """Unrolled, so that XLA replays the whole launch as one CUDA graph, unless it is a whole epoch."""
        step, carried = partial(self.step, rate, data), (parameters, state)
        if self._scans:
            carried, losses = jax.lax.scan(step, carried, rows)
            return *carried, losses
        losses = []
        for line in rows:
            carried, loss = step(carried, line)
            losses.append(loss)
        return *carried, jnp.stack(losses)

    def step(self, rate: Array, data: tuple[Array, ...], carried: tuple[Any, Any], line: Array) -> Any:
        parameters, state = carried
        loss_and_gradients = jax.value_and_grad(partial(jax_models.loss, self.workload.network, self.dtype))
        loss, gradients = loss_and_gradients(parameters, state.count, *(array[line] for array in data))
        directions, state = self.adam.update(gradients, state)
        return (jax.tree.map(partial(self.moved, rate), parameters, directions), state), loss

    def launches(self, samples: int) -> list[tuple[int, int, int]]:
        if not self._scans:
            return super().launches(samples)
        steps, short = divmod(samples, self.workload.batch)
        return [shape for shape in [(1, steps, self.workload.batch), (1, 1, short)] if all(shape)]

    def moved(self, rate: Array, value: Array, direction: Array) -> Array:
        if self.workload.weight_decay and value.ndim == 2:
            direction = direction + self.workload.weight_decay * value
        return value - rate * direction

    def launch(self, rows: Array) -> Array:
        self.parameters, self.state, losses = self._steps(self.parameters, self.state, self.rate, self.data, rows)
        return losses

    def infer(self, *inputs: Array) -> Array:
        return self._probabilities(self.parameters, *inputs)

    def order(self, samples: int, seed: int | None) -> Array:
        return jnp.arange(samples) if seed is None else jax.random.permutation(jax.random.key(seed), samples)

    def load(self, weights: Weights, learning_rate: float) -> None:
        self.parameters = self.state = None  # frees the old ones first
        dtype = jnp.float32 if self.workload.training else self.dtype
        arranged = self.layout.to_peer(weights)
        self.parameters = {name: self.upload(values.astype(dtype)) for name, values in arranged.items()}
        if self.workload.training:
            self.state = self._zero_state(self.parameters)
            self.rate = jnp.float32(learning_rate)

    def weights(self) -> Weights:
        return self.layout.from_peer(jax.device_get(self.parameters))

    def updates(self) -> int:
        return int(self.state.count)

    def first_moments(self) -> Weights:
        return self.layout.from_peer(jax.device_get(self.state.mu))

    def parameter_count(self) -> int:
        return sum(values.size for values in self.parameters.values())

    def upload(self, array: NDArray[Any]) -> Array:
        return jax.device_put(array)

    def download(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def concatenate(self, vectors: list[Array]) -> Array:
        return jnp.concatenate(vectors)

    def wait(self, array: Array) -> None:
        array.block_until_ready()

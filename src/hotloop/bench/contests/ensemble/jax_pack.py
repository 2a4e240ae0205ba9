"""`ensemble-train` in JAX: one member's step under `vmap`, and an epoch of those under `scan` and `jit`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from hotloop.bench.contests.contest import Setting
from hotloop.bench.contests.ensemble.pack import Pack
from hotloop.bench.contests.ensemble.work import (
    BETAS,
    EPSILON,
    LEAST_NORM,
    MOMENTUM,
    POLYNOMIAL,
    STEP_SIZE,
    Weights,
    Work,
)
from hotloop.bench.engines.engine import UnavailableError


class State(NamedTuple):
    """By place among the weights. Only AdamW has `squares`."""

    weights: list[Array]
    means: list[Array]
    squares: dict[int, Array]


class Member(NamedTuple):
    rate: Array
    decay: Array
    dropout: Array


@jax.custom_jvp
def _relu(x: Array) -> Array:
    """Its slope is read from its result, so that the backward pass needs nothing that came before."""
    return jnp.maximum(x, 0)


_relu.defjvps(lambda tangent, result, _: jnp.where(result > 0, tangent, 0))


class JaxPack(Pack):
    """stacked: layers of one shape share their Newton-Schulz products."""

    def __init__(self, work: Work, setting: Setting, stacked: bool) -> None:
        if setting.device == "cuda" and jax.default_backend() == "cpu":
            raise UnavailableError("this installation of JAX cannot use the GPU")
        super().__init__(work)
        self._dtype = jnp.bfloat16 if setting.precision == "bf16" else jnp.float32
        self._groups = work.muon_groups(stacked)
        self._X, self._y, self._rows = jax.device_put((work.X.astype(self._dtype), work.y, work.rows))
        self._compiled_epoch = jax.jit(self._epoch, donate_argnums=(0, 1))
        self._shuffled = jax.jit(_shuffled)

    def reset(self, dropout: bool = True) -> None:
        work = self.work
        zeros = list(map(np.zeros_like, work.weights))
        squares = {place: x for place, x in enumerate(zeros) if place not in work.muon_places}
        on_host: Any = (work.weights, zeros, squares), np.int32(0), (work.rates, work.decays, dropout * work.dropouts)
        state, self._count, members = jax.block_until_ready(jax.tree.map(jnp.array, on_host))
        self._state, self._members = State(*state), Member(*members)

    def train(self, rows: NDArray[np.int32], epochs: int, shuffle: bool) -> NDArray[Any]:
        own = self._rows if rows is self.work.rows else jax.device_put(rows)
        losses = []
        for epoch in range(epochs):
            data = self._members, self._X, self._y, self._shuffled(own, epoch) if shuffle else own
            self._state, self._count, means = self._compiled_epoch(self._state, self._count, *data)
            losses.append(means)
        return np.array(jax.device_get(losses))

    def weights(self) -> Weights:
        return list(map(np.array, self._state.weights))

    def steps(self) -> int:
        return int(self._count)

    def _epoch(self, state: State, count: Array, members: Member, X: Array, y: Array, rows: Array) -> Any:
        def step(carried: tuple[State, Array], batch: Array) -> Any:
            count = carried[1] + 1
            keys = jax.random.split(jax.random.fold_in(jax.random.key(0), count), len(rows))
            of_all = jax.vmap(self._step, in_axes=(0, 0, 0, 0, 0, None))
            state, losses = of_all(carried[0], members, X[batch], y[batch], keys, count)
            return (state, count), losses

        batches = rows.reshape(len(rows), -1, self.work.sizes.batch).swapaxes(0, 1)
        (state, count), losses = jax.lax.scan(step, (state, count), batches)
        return state, count, losses.mean(axis=0)

    def _step(self, state: State, member: Member, x: Array, y: Array, key: Array, count: Array) -> tuple[State, Array]:
        """One member's."""
        rounded = [each.astype(self._dtype) for each in state.weights]
        loss, gradients = jax.value_and_grad(self._loss)(rounded, member.dropout, x, y, key)
        means, squares, directions = list(state.means), {}, {}
        for place, gradient in enumerate(each.astype(jnp.float32) for each in gradients):
            if place in state.squares:
                first, second = BETAS
                means[place] = first * means[place] + (1 - first) * gradient
                squares[place] = second * state.squares[place] + (1 - second) * gradient * gradient
                deviation = jnp.sqrt(squares[place] / (1 - second**count))
                directions[place] = means[place] / (1 - first**count) / (deviation + EPSILON)
            else:
                means[place] = MOMENTUM * means[place] + (1 - MOMENTUM) * gradient
                ahead = MOMENTUM * means[place] + (1 - MOMENTUM) * gradient
                directions[place] = (ahead / jnp.maximum(jnp.linalg.norm(ahead), LEAST_NORM)).astype(self._dtype)
        for group in self._groups:
            stack = jax.vmap(self._orthogonal)(jnp.stack([directions[place] for place in group]))
            directions |= dict(zip(group, stack, strict=True))
        weights = [
            each - member.rate * (directions[place] + member.decay * each if each.ndim == 2 else directions[place])
            for place, each in enumerate(state.weights)
        ]
        return State(weights, means, squares), loss

    def _loss(self, weights: list[Array], dropout: Array, x: Array, y: Array, key: Array) -> Array:
        """ReLU does the dropping, so the backward pass needs no mask."""
        scale = (1 / (1 - dropout)).astype(self._dtype)
        for place in self.work.muon_places:
            x = x @ weights[place] + weights[place + 1]
            is_kept = jax.random.uniform(jax.random.fold_in(key, place), x.shape) >= dropout
            x = _relu(x * scale + jnp.where(is_kept, 0, -jnp.inf).astype(self._dtype))
        outputs = (x * weights[-2].T).sum(axis=1, dtype=jnp.float32) + weights[-1]  # a sum fuses with its ReLU
        return jnp.square(outputs - y).mean()

    def _orthogonal(self, x: Array) -> Array:
        """No layer has more inputs than outputs."""
        a, b, c = POLYNOMIAL
        for _ in range(self.work.iterations):
            gram = x @ x.T
            factor = a * jnp.eye(len(x)) + b * gram.astype(jnp.float32) + c * (gram @ gram.T).astype(jnp.float32)
            x = factor.astype(x.dtype) @ x
        return x.astype(jnp.float32) * (STEP_SIZE * max(x.shape) ** 0.5)


def _shuffled(rows: Array, epoch: int) -> Array:
    return jax.random.permutation(jax.random.key(epoch + 1), rows, axis=1, independent=True)

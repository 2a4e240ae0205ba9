"""`ensemble-train` in float64, with gradients by hand. It runs in NumPy, or on a GPU in CuPy."""

import os
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


class ReferencePack(Pack):
    """Biases are held as matrices of one row. Each mask comes from a random stretch of one pool of random numbers."""

    def __init__(self, work: Work, device: str) -> None:
        super().__init__(work)
        if device == "cuda":
            os.environ["CUPY_ACCELERATORS"] = ""  # CUB's reductions take longer to compile than they would save
        self._xp = import_module("cupy" if device == "cuda" else "numpy")
        self._generator = np.random.default_rng(1)
        self._X, self._y = self._upload(work.X), self._upload(work.y[:, None])
        self._rates, self._decays = (self._upload(x[:, None, None]) for x in (work.rates, work.decays))
        sizes = work.sizes
        self._pool = self._upload(self._generator.random(2 * sizes.members * sizes.batch * max(sizes.widths)))

    def reset(self, dropout: bool = True) -> None:
        self._dropouts = self._upload(dropout * self.work.dropouts[:, None, None])
        self._weights = [self._upload(x.reshape(len(x), -1, x.shape[-1])) for x in self.work.weights]
        self._means, self._squares = ([0.0 * x for x in self._weights] for _ in range(2))
        self._steps = 0

    def train(self, rows: NDArray[np.int32], epochs: int, shuffle: bool) -> NDArray[Any]:
        losses = []
        for _ in range(epochs):
            order = self._generator.permuted(rows, axis=1) if shuffle else rows
            batches = np.split(order, order.shape[1] // self.work.sizes.batch, axis=1)
            losses.append(np.mean([self._step(self._xp.asarray(batch.copy())) for batch in batches], axis=0))
        return np.array(losses)

    def weights(self) -> Weights:
        pairs = zip(self._weights, self.work.weights, strict=True)
        return [_download(now).reshape(first.shape).astype(np.float32) for now, first in pairs]

    def steps(self) -> int:
        return self._steps

    def _upload(self, array: NDArray[Any]) -> Any:
        return self._xp.asarray(array.astype(np.float64))

    def _step(self, rows: Any) -> NDArray[Any]:
        losses, gradients = self._gradients(rows)
        self._steps += 1
        for place, (weight, gradient) in enumerate(zip(self._weights, gradients, strict=True)):
            direction = (self._muon if place in self.work.muon_places else self._adam)(place, gradient)
            if place % 2 == 0:
                direction = direction + self._decays * weight
            self._weights[place] = weight - self._rates * direction
        return _download(losses)

    def _gradients(self, rows: Any) -> tuple[Any, list[Any]]:
        matrices, biases = self._weights[::2], self._weights[1::2]
        inputs, slopes = [self._X[rows]], []
        for matrix, bias in zip(matrices[:-1], biases[:-1], strict=True):
            sums = inputs[-1] @ matrix + bias
            start = int(self._generator.integers(self._pool.size - sums.size))
            is_kept = self._pool[start : start + sums.size].reshape(sums.shape) >= self._dropouts
            slopes.append(((sums > 0) & is_kept) / (1 - self._dropouts))
            inputs.append(sums * slopes[-1])
        errors = inputs[-1] @ matrices[-1] + biases[-1] - self._y[rows]
        back, gradients = errors * (2 / rows.shape[1]), list[Any]()
        for layer in reversed(range(len(matrices))):
            gradients = [inputs[layer].swapaxes(1, 2) @ back, back.sum(axis=1, keepdims=True), *gradients]
            if layer:
                back = (back @ matrices[layer].swapaxes(1, 2)) * slopes[layer - 1]
        return (errors * errors).sum(axis=(1, 2)) / rows.shape[1], gradients

    def _muon(self, place: int, gradient: Any) -> Any:
        self._means[place] = MOMENTUM * self._means[place] + (1 - MOMENTUM) * gradient
        x = MOMENTUM * self._means[place] + (1 - MOMENTUM) * gradient
        x = x / self._xp.maximum(self._xp.sqrt((x * x).sum(axis=(1, 2), keepdims=True)), LEAST_NORM)
        a, b, c = POLYNOMIAL
        for _ in range(self.work.iterations):
            gram = x @ x.swapaxes(1, 2)
            x = a * x + (b * gram + c * (gram @ gram)) @ x
        return x * (STEP_SIZE * max(x.shape[1:]) ** 0.5)

    def _adam(self, place: int, gradient: Any) -> Any:
        first, second = BETAS
        self._means[place] = first * self._means[place] + (1 - first) * gradient
        self._squares[place] = second * self._squares[place] + (1 - second) * gradient * gradient
        deviation = self._xp.sqrt(self._squares[place] / (1 - second**self._steps))
        return self._means[place] / (1 - first**self._steps) / (deviation + EPSILON)


def _download(array: Any) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else array.get()

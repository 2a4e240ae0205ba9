"""The loop that all peers share: a shuffle on the device, launches with no wait between them, and one read."""

import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.bench.engines.engine import Engine, Pass, Setup
from hotloop.bench.workloads.catalog import ADAM_BETAS, Workload
from hotloop.bench.workloads.datasets import Arrays
from hotloop.bench.workloads.networks import DenseNetwork, Weights

_NO_RATE = 1e-20  # too small to change a weight. It is not zero, since PyTorch's compiled Adam divides by it
DENSE_STEPS_PER_LAUNCH = 10
_MOST_OPERATIONS_OF_A_SHORT_STEP = 1e8  # a few milliseconds of a CPU


def steps_per_launch(workload: Workload, device: str) -> int:
    """A dense step on a GPU is so short that the host would show, so ten go in each launch."""
    return DENSE_STEPS_PER_LAUNCH if isinstance(workload.network, DenseNetwork) and device == "cuda" else 1


def is_bound_by_python(setup: Setup) -> bool:
    """Whether a step on a CPU is so short that a call for each would show. A quick run spares itself the compiling."""
    workload = setup.workload
    is_short = workload.batch * workload.network.operations(workload.training) <= _MOST_OPERATIONS_OF_A_SHORT_STEP
    return setup.device == "cpu" and is_short and not setup.quick


class Peer(Engine):
    """A framework supplies the abstract methods below. `launch` and `infer` do not wait for the device."""

    @abstractmethod
    def load(self, weights: Weights, learning_rate: float) -> None:
        """Sets the weights and the rate, and zeroes the optimizer's state."""

    @abstractmethod
    def order(self, samples: int, seed: int | None) -> Any:
        """A permutation on the device, or with no seed the numbers in order."""

    @abstractmethod
    def launch(self, rows: Any) -> Any:
        """Takes a step on each line of `rows`, and returns the vector of their losses."""

    @abstractmethod
    def concatenate(self, vectors: list[Any]) -> Any: ...

    @abstractmethod
    def first_moments(self) -> Weights:
        """Adam's running mean of each gradient."""

    def reshape(self, array: Any, shape: tuple[int, ...]) -> Any:
        return array.reshape(shape)

    def start(self, weights: Weights, seed: int) -> None:
        self._seeds = np.random.default_rng(seed)
        self.load(weights, self.workload.learning_rate)

    def train(self, rows: NDArray[np.int32]) -> list[float]:
        return self._run(self.upload(rows.reshape(-1)))[0].tolist()

    def gradients(self, weights: Weights, rows: NDArray[np.int32]) -> tuple[float, Weights]:
        """At no rate, every step of a launch sees the same gradient, and leaves a known share of it in Adam."""
        self.load(weights, _NO_RATE)
        steps = 1 if self.workload.network.dropout else self.steps_per_launch  # more would average over the masks
        losses = self.train(np.tile(rows, (steps, 1)))
        share = 1 - ADAM_BETAS[0] ** steps
        gradients = {name: mean / share for name, mean in self.first_moments().items()}
        self.load(weights, self.workload.learning_rate)
        return losses[0], gradients

    def fit(self, samples: int, epochs: int, after_epoch: Callable[[Pass], None]) -> None:
        for _ in range(epochs):
            seed = int(self._seeds.integers(2**31)) if self.workload.shuffle else None
            began = time.perf_counter()
            losses, sizes = self._run(self.order(samples, seed))
            seconds = time.perf_counter() - began
            after_epoch(Pass(seconds, sum(sizes), float(np.average(losses, weights=sizes))))

    def predict(self, inputs: Arrays) -> NDArray[np.float32]:
        return self.download(self.infer(*map(self.upload, inputs)))

    def launches(self, samples: int) -> list[tuple[int, int, int]]:
        """(launches, steps in each, samples in a step) that use every sample: whole launches, then what is left."""
        steps, short = divmod(samples, self.workload.batch)
        whole, left = divmod(steps, self.steps_per_launch)
        plan = [(whole, self.steps_per_launch, self.workload.batch), (left, 1, self.workload.batch), (1, 1, short)]
        return [shape for shape in plan if all(shape)]

    def _run(self, order: Any) -> tuple[NDArray[Any], list[int]]:
        losses: list[Any] = []
        sizes: list[int] = []
        for count, steps, size in self.launches(len(order)):
            start = sum(sizes)
            part = self.reshape(order[start : start + count * steps * size], (count, steps, size))
            losses += [self.launch(rows) for rows in part]
            sizes += [size] * (count * steps)
        return self.download(self.concatenate(losses)), sizes

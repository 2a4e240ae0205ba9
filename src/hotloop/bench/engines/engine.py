"""What the benchmark asks of an engine, and the list of engines."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from hotloop.bench.workloads.catalog import Workload
from hotloop.bench.workloads.datasets import Arrays
from hotloop.bench.workloads.networks import Weights


class UnavailableError(Exception):
    """An engine cannot run on this machine or device, through no fault of its own."""


@dataclass(frozen=True)
class Setup:
    """quick: the run only shows that everything works, so an engine may skip slow compilation."""

    workload: Workload
    precision: str
    device: str
    quick: bool = False


class Engine(ABC):
    """One workload in one precision. Its data is on the device from the start. Every method waits for its work."""

    host_bound: ClassVar[bool] = False  # its epochs may be cut to the workload's `eager_steps`
    steps_per_launch = 1
    note = ""  # what tuning it left out, if any

    def __init__(self, setup: Setup, data: Arrays) -> None:
        self.setup, self.workload = setup, setup.workload
        self.data: tuple[Any, ...] = ()
        self.batches: list[tuple[Any, ...]] = []
        if self.workload.training:
            self.data = tuple(map(self.upload, data))
        else:
            size = self.workload.batch
            for start in range(0, self.workload.samples, size):
                self.batches.append(tuple(self.upload(array[start : start + size]) for array in data[:-1]))

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Any: ...

    @abstractmethod
    def start(self, weights: Weights, seed: int) -> None:
        """Begins again from these weights, with a fresh optimizer. The seed decides the shuffles."""

    @abstractmethod
    def parameter_count(self) -> int: ...

    @abstractmethod
    def train(self, rows: NDArray[np.int32]) -> list[float]:
        """Takes a step on each line of `rows`, which holds sample numbers, and returns the loss before each."""

    @abstractmethod
    def gradients(self, weights: Weights, rows: NDArray[np.int32]) -> tuple[float, Weights]:
        """Sets the weights, and returns one batch's loss and gradients from the program that `fit` runs."""

    @abstractmethod
    def fit(self, samples: int, epochs: int, after_epoch: Callable[[float, float], None]) -> None:
        """Trains on the first `samples`, and reports each epoch's mean loss and seconds, its shuffle included."""

    @abstractmethod
    def predict(self, inputs: Arrays) -> NDArray[np.float32]:
        """The probabilities for at most a batch. In an inference workload they come from the program of `infer`."""

    @abstractmethod
    def infer(self) -> None:
        """Computes fp32 probabilities for each of `batches`, and leaves them on the device."""


@dataclass(frozen=True)
class EngineEntry:
    """Where an engine's class is, the modules it needs, and the extra that installs them."""

    name: str
    home: str
    modules: tuple[str, ...] = ()
    extra: str = ""

    def absence(self) -> str | None:
        """Why it cannot be loaded, if it cannot."""
        missing = [module for module in self.modules if find_spec(module) is None]
        return f"{missing[0]} is not installed; the extra `{self.extra}` has it" if missing else None

    def load(self) -> type[Engine]:
        module, _, name = self.home.partition(":")
        return getattr(import_module(module), name)


ENGINES = {
    entry.name: entry
    for entry in [
        EngineEntry("hotloop", "hotloop.bench.engines.native:Hotloop"),
        EngineEntry("torch-tuned", "hotloop.bench.engines.torch_tuned:TorchTuned", ("torch",), "torch"),
        EngineEntry("jax", "hotloop.bench.engines.jax_jit:Jax", ("jax", "optax"), "jax"),
        EngineEntry("tensorflow", "hotloop.bench.engines.tensorflow_xla:TensorFlow", ("tensorflow",), "tensorflow"),
        EngineEntry("torch-eager", "hotloop.bench.engines.torch_eager:TorchEager", ("torch",), "torch"),
    ]
}

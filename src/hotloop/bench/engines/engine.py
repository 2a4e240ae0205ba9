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
from hotloop.bench.workloads.networks import DenseNetwork, Network, TransformerNetwork, Weights


class UnavailableError(Exception):
    """An engine cannot run on this machine or device, through no fault of its own."""


@dataclass(frozen=True)
class Setup:
    """quick: the run only shows that everything works, so an engine may skip slow compilation."""

    workload: Workload
    precision: str
    device: str
    quick: bool = False


@dataclass(frozen=True)
class Pass:
    """One pass over the data, with the samples that its loop went through. In training, it has their mean loss."""

    seconds: float
    samples: int
    loss: float | None = None


class Engine(ABC):
    """One workload in one precision. Its data is on the device from the start. Only `infer` does not wait."""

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
    def weights(self) -> Weights:
        """The present weights, on the host."""

    @abstractmethod
    def updates(self) -> int:
        """The optimizer's own count of its steps, which the update advances on the device."""

    @abstractmethod
    def train(self, rows: NDArray[np.int32]) -> list[float]:
        """Takes a step on each line of `rows`, which holds sample numbers, and returns the loss before each."""

    @abstractmethod
    def gradients(self, weights: Weights, rows: NDArray[np.int32]) -> tuple[float, Weights]:
        """Sets the weights, and returns one batch's loss and gradients from the program that `fit` runs."""

    @abstractmethod
    def fit(self, samples: int, epochs: int, after_epoch: Callable[[Pass], None]) -> None:
        """Trains on the first `samples`, and reports each epoch. Its seconds include its shuffle."""

    @abstractmethod
    def predict(self, inputs: Arrays) -> NDArray[np.float32]:
        """The probabilities for at most a batch. In an inference workload they come from the program of `infer`."""

    @abstractmethod
    def infer(self, *inputs: Any) -> Any:
        """The fp32 probabilities for one of `batches`, on the device. The next call may overwrite them."""

    @abstractmethod
    def wait(self, array: Any) -> None:
        """Returns once the device has computed the array, and all that was asked of it before."""

    @abstractmethod
    def download(self, array: Any) -> NDArray[Any]: ...


def _any_workload(workload: Workload) -> bool:
    return True


def _dense_or_training(workload: Workload) -> bool:
    """In a Transformer's inference, `torch-max` would be `torch-tuned` again."""
    return workload.training or isinstance(workload.network, DenseNetwork)


@dataclass(frozen=True)
class EngineEntry:
    """Where an engine's class is, the modules it needs, and the extra that installs them.

    settings: how it runs, in the words that go into the result file and the manual.
    tuned_peer: hotloop's lead is taken over the fastest of these, and names those that did not count.
    optional: a variant of another engine that is slow to compile. A run still succeeds if it runs out of time.
    runs: whether the engine has a cell for a workload.
    networks: the kinds that it has a model of, if not all. Its cell for another kind is not measured, and says why.
    """

    name: str
    home: str
    modules: tuple[str, ...] = ()
    extra: str = ""
    settings: str = ""
    tuned_peer: bool = False
    optional: bool = False
    runs: Callable[[Workload], bool] = _any_workload
    networks: tuple[type[Network], ...] = (Network,)

    def absence(self, workload: Workload | None = None) -> str | None:
        """Why it cannot be loaded, or cannot run the workload, if it cannot."""
        if workload and not isinstance(workload.network, self.networks):
            return f"the benchmark has no {self.name} model of this kind of network"
        missing = [module for module in self.modules if find_spec(module) is None]
        return f"{missing[0]} is not installed; the extra `{self.extra}` has it" if missing else None

    def load(self) -> type[Engine]:
        module, _, name = self.home.partition(":")
        return getattr(import_module(module), name)


ENGINES = {
    entry.name: entry
    for entry in [
        EngineEntry(
            "hotloop",
            f"{__package__}.native:Hotloop",
            settings="`hl.Trainer` with plain layers and default settings. Each fit is declared long and stopped "
            "early, so its kernels are those of a long training",
        ),
        EngineEntry(
            "torch-tuned",
            f"{__package__}.torch_tuned:TorchTuned",
            ("torch",),
            "torch",
            "`torch.compile`, the whole step in a CUDA graph, fused Adam, fused attention, bf16 weights for inference",
            tuned_peer=True,
        ),
        EngineEntry(
            "torch-max",
            f"{__package__}.torch_tuned:TorchMax",
            ("torch",),
            "torch",
            "As `torch-tuned`, with Adam compiled by Inductor, and for dense networks `max-autotune-no-cudagraphs`",
            tuned_peer=True,
            optional=True,
            runs=_dense_or_training,
        ),
        EngineEntry(
            "jax",
            f"{__package__}.jax_jit:Jax",
            ("jax", "optax"),
            "jax",
            "The whole step under `jit`, donated buffers, cuDNN attention, bf16 weights for inference",
            tuned_peer=True,
        ),
        EngineEntry(
            "tensorflow",
            f"{__package__}.tensorflow_xla:TensorFlow",
            ("tensorflow",),
            "tensorflow",
            "The whole step compiled by XLA, Keras's mixed bf16, bf16 weights for inference",
            tuned_peer=True,
            networks=(DenseNetwork, TransformerNetwork),
        ),
        EngineEntry(
            "torch-eager",
            f"{__package__}.torch_eager:TorchEager",
            ("torch",),
            "torch",
            "An eager loop with autocast. Shown for scale: no ratio is given when it is the only peer",
        ),
    ]
}

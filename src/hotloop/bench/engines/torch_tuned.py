"""PyTorch at its fastest: torch.compile, and whole steps replayed as a CUDA graph.

Which settings are the fastest depends on the model and the card, so there are two engines, and both are timed.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from hotloop.bench.engines.engine import Setup
from hotloop.bench.engines.peer import steps_per_launch
from hotloop.bench.engines.torch_eager import TorchEager
from hotloop.bench.workloads.datasets import Arrays
from hotloop.bench.workloads.networks import DenseNetwork


@cache
def _capture_stream() -> torch.cuda.Stream:
    """One for all graphs, since autograd ties a parameter's gradient to the stream that first made it."""
    return torch.cuda.Stream()


class Graphed:
    """A function captured as a CUDA graph. Each call overwrites the result of the one before."""

    def __init__(self, function: Callable[..., Tensor], *examples: Tensor) -> None:
        self.inputs = [example.clone() for example in examples]
        side = _capture_stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                function(*self.inputs)
        torch.cuda.current_stream().wait_stream(side)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=side):
            self.output = function(*self.inputs)

    def __call__(self, *inputs: Tensor) -> Tensor:
        for static, given in zip(self.inputs, inputs, strict=True):
            static.copy_(given)
        self.graph.replay()
        return self.output


class TorchTuned(TorchEager):
    """Inductor's default mode, with fused Adam."""

    host_bound = False

    def __init__(self, setup: Setup, data: Arrays) -> None:
        super().__init__(setup, data)
        self.steps_per_launch = steps_per_launch(self.workload, setup.device)
        self._compiler = {"backend": "inductor", "mode": self.compile_mode()}
        if setup.quick and setup.device == "cpu":
            self._compiler = {"backend": "aot_eager"}
            self.note = "traced by torch.compile, without Inductor's C++ build"
        torch.compiler.reset()
        if self.workload.training:
            self._loss = self.compile(super().loss)
            self._update = self.make_update()
            self._launches = {shape: self._capture_steps(*shape) for shape in self._launch_shapes()}
        else:
            self.model.to(torch.bfloat16 if self.mixed else torch.float32).requires_grad_(False)
            self._infer = self._capture(self.compile(self.model.probabilities), *self.batches[0])

    def compile_mode(self) -> str:
        return "default"

    def compile(self, function: Callable[..., Any], fullgraph: bool = True) -> Callable[..., Any]:
        return torch.compile(function, fullgraph=fullgraph, dynamic=False, **self._compiler)

    def make_optimizer(self) -> torch.optim.Adam:
        rate = torch.tensor(self.workload.learning_rate, device=self.device)
        on_gpu = self.device.type == "cuda"
        return self.adam(lr=rate, fused=True, capturable=on_gpu)

    def make_update(self) -> Callable[[], None]:
        return super().update

    def update(self) -> None:
        self._update()

    def loss(self, rows: Tensor) -> Tensor:
        return self._loss(rows)

    def launch(self, rows: Tensor) -> Tensor:
        return self._launches[tuple(rows.shape)](rows).clone()

    def infer(self, *inputs: Tensor) -> Tensor:
        return super().infer(*inputs) if self.workload.training else self._infer(*inputs)

    def _launch_shapes(self) -> list[tuple[int, int]]:
        in_an_epoch = [(steps, size) for _, steps, size in self.launches(self.workload.samples)]
        return list(dict.fromkeys([(self.steps_per_launch, self.workload.batch), *in_an_epoch]))

    def _capture_steps(self, steps: int, size: int) -> Callable[..., Tensor]:
        """The steps taken on the way leave no trace, since `load` comes after them."""
        rows = torch.arange(steps * size, device=self.device).reshape(steps, size) % self.workload.samples
        return self._capture(super().launch, rows)

    def _capture(self, function: Callable[..., Tensor], *examples: Tensor) -> Callable[..., Tensor]:
        return Graphed(function, *examples) if self.device.type == "cuda" else function


class TorchMax(TorchTuned):
    """Adam compiled by Inductor, and for dense networks a search for the fastest kernels."""

    def compile_mode(self) -> str:
        """On a Transformer the search takes many minutes, and its step is the slower for it."""
        return "max-autotune-no-cudagraphs" if isinstance(self.workload.network, DenseNetwork) else "default"

    def make_optimizer(self) -> torch.optim.Adam:
        """Inductor fuses the `foreach` form across parameters. The fused form is opaque to it."""
        rate = torch.tensor(self.workload.learning_rate, device=self.device)
        on_gpu = self.device.type == "cuda"
        return self.adam(lr=rate, foreach=on_gpu, capturable=on_gpu)

    def make_update(self) -> Callable[[], None]:
        optimizer = self.optimizer

        def update() -> None:
            optimizer.step()

        return self.compile(update, fullgraph=False)  # PyTorch breaks the graph around an optimizer's step

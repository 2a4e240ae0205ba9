"""PyTorch at its fastest: torch.compile, fused Adam, and whole steps replayed as a CUDA graph."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from hotloop.bench.engines.engine import Setup
from hotloop.bench.engines.peer import steps_per_launch
from hotloop.bench.engines.torch_eager import TorchEager
from hotloop.bench.workloads.catalog import ADAM_BETAS, ADAM_EPSILON
from hotloop.bench.workloads.datasets import Arrays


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
    host_bound = False

    def __init__(self, setup: Setup, data: Arrays) -> None:
        super().__init__(setup, data)
        self.steps_per_launch = steps_per_launch(self.workload, setup.device)
        backend = "inductor"
        if setup.quick and setup.device == "cpu":
            backend = "aot_eager"
            self.note = "traced by torch.compile, without Inductor's C++ build"
        torch.compiler.reset()
        if self.workload.training:
            self._loss = torch.compile(super().loss, backend=backend, fullgraph=True, dynamic=False)
            self._launches = {shape: self._capture_steps(*shape) for shape in self._launch_shapes()}
        else:
            self.model.to(torch.bfloat16 if self.mixed else torch.float32).requires_grad_(False)
            compiled = torch.compile(self.model.probabilities, backend=backend, fullgraph=True, dynamic=False)
            self._forward = self._capture(compiled, *self.batches[0])

    def make_optimizer(self) -> torch.optim.Adam:
        rate = torch.tensor(self.workload.learning_rate, device=self.device)
        on_gpu = self.device.type == "cuda"
        return torch.optim.Adam(self.model.parameters(), rate, ADAM_BETAS, ADAM_EPSILON, fused=True, capturable=on_gpu)

    def loss(self, rows: Tensor) -> Tensor:
        return self._loss(rows)

    def launch(self, rows: Tensor) -> Tensor:
        return self._launches[tuple(rows.shape)](rows).clone()

    def forward(self, *inputs: Tensor) -> Tensor:
        return super().forward(*inputs) if self.workload.training else self._forward(*inputs)

    def _launch_shapes(self) -> list[tuple[int, int]]:
        in_an_epoch = [(steps, size) for _, steps, size in self.launches(self.workload.samples)]
        return list(dict.fromkeys([(self.steps_per_launch, self.workload.batch), *in_an_epoch]))

    def _capture_steps(self, steps: int, size: int) -> Callable[..., Tensor]:
        """The steps taken on the way leave no trace, since `load` comes after them."""
        rows = torch.arange(steps * size, device=self.device).reshape(steps, size) % self.workload.samples
        return self._capture(super().launch, rows)

    def _capture(self, function: Callable[..., Tensor], *examples: Tensor) -> Callable[..., Tensor]:
        return Graphed(function, *examples) if self.device.type == "cuda" else function

"""PyTorch as most people write it: an eager loop with autocast, and the data already on the device."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hotloop.bench.engines.engine import Setup, UnavailableError
from hotloop.bench.engines.layouts import layout_of
from hotloop.bench.engines.peer import Peer
from hotloop.bench.engines.torch_models import MODELS
from hotloop.bench.workloads.catalog import ADAM_BETAS, ADAM_EPSILON
from hotloop.bench.workloads.datasets import Arrays
from hotloop.bench.workloads.networks import Weights


def open_device(name: str) -> torch.device:
    if name == "cuda":
        if not torch.cuda.is_available():
            raise UnavailableError("this build of PyTorch cannot use the GPU")
        torch.set_float32_matmul_precision("high")  # TF32
    return torch.device(name)


class TorchEager(Peer):
    host_bound = True

    def __init__(self, setup: Setup, data: Arrays) -> None:
        self.device = open_device(setup.device)
        super().__init__(setup, data)
        network = self.workload.network
        with self.device:
            self.model = MODELS[type(network)](network)
        self.layout = layout_of(network)
        self.mixed = setup.precision == "bf16"
        self.optimizer = self.make_optimizer()

    def make_optimizer(self) -> torch.optim.Adam:
        return self.adam()

    def adam(self, **settings: Any) -> torch.optim.Adam:
        """Adam, or with a weight decay AdamW, which leaves the vectors out of it."""
        settings |= {"betas": ADAM_BETAS, "eps": ADAM_EPSILON}
        if not self.workload.weight_decay:
            return torch.optim.Adam(self.model.parameters(), **settings)
        groups = [
            {"params": [each for each in self.model.parameters() if each.ndim == axes], "weight_decay": decay}
            for axes, decay in {2: self.workload.weight_decay, 1: 0.0}.items()
        ]
        return torch.optim.AdamW(groups, **settings)

    def loss(self, rows: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            return self.model.loss(*[array[rows] for array in self.data])

    def step(self, rows: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.loss(rows)
        loss.backward()
        self.update()
        return loss.detach()

    def update(self) -> None:
        self.optimizer.step()

    def launch(self, rows: Tensor) -> Tensor:
        return torch.stack([self.step(line) for line in rows])

    def infer(self, *inputs: Tensor) -> Tensor:
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            return self.model.probabilities(*inputs)

    def order(self, samples: int, seed: int | None) -> Tensor:
        if seed is None:
            return torch.arange(samples, device=self.device)
        return torch.randperm(samples, device=self.device, generator=torch.Generator(self.device).manual_seed(seed))

    def load(self, weights: Weights, learning_rate: float) -> None:
        arranged = self.layout.to_peer(weights)
        with torch.no_grad():
            for name, parameter, transposed in self._named_parameters():
                values = self.upload(arranged[name])
                parameter.copy_(values.t() if transposed else values)
        for state in self.optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()
        for group in self.optimizer.param_groups:
            if torch.is_tensor(group["lr"]):
                group["lr"].fill_(learning_rate)  # a CUDA graph reads it in place
            else:
                group["lr"] = learning_rate

    def weights(self) -> Weights:
        return self._for_each_parameter(lambda parameter: parameter.detach())

    def updates(self) -> int:
        """PyTorch keeps a count for each parameter, and passes over one that has no gradient."""
        return min(int(self.optimizer.state[parameter]["step"]) for parameter in self.model.parameters())

    def first_moments(self) -> Weights:
        return self._for_each_parameter(lambda parameter: self.optimizer.state[parameter]["exp_avg"])

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())

    def upload(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(array).to(self.device)
        return tensor if tensor.is_floating_point() else tensor.long()

    def download(self, array: Tensor) -> NDArray[Any]:
        return array.cpu().numpy()

    def concatenate(self, vectors: list[Tensor]) -> Tensor:
        return torch.cat(vectors)

    def wait(self, array: Tensor) -> None:
        if array.is_cuda:
            torch.cuda.synchronize()

    def _for_each_parameter(self, tensor_of: Callable[[Tensor], Tensor]) -> Weights:
        arrays = {}
        for name, parameter, transposed in self._named_parameters():
            array = self.download(tensor_of(parameter))
            arrays[name] = array.T if transposed else array
        return self.layout.from_peer(arrays)

    def _named_parameters(self) -> Iterator[tuple[str, Tensor, bool]]:
        """Each parameter under the benchmark's name, and whether PyTorch keeps it transposed."""
        for path, module in self.model.named_modules():
            for kind, parameter in module.named_parameters(recurse=False):
                name = "gain" if isinstance(module, nn.LayerNorm | nn.RMSNorm) and kind == "weight" else kind
                layer = f"{path.removeprefix('norms.')}_norm" if path.startswith("norms.") else path
                yield f"{layer.removeprefix('layers.')}.{name}", parameter, isinstance(module, nn.Linear)

"""`ensemble-train` in PyTorch: batched products over the members, eager, or compiled and graphed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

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
from hotloop.bench.engines.torch_eager import open_device
from hotloop.bench.engines.torch_tuned import Graphed


class TorchPack(Pack):
    """Biases are held as matrices of one row. A step changes all its state in place, where a CUDA graph finds it.

    mode: Inductor's, or None for an eager loop. The gradient and the update are compiled as one graph.
    stacked: layers of one shape share their Newton-Schulz products.
    """

    def __init__(self, work: Work, setting: Setting, mode: str | None, stacked: bool) -> None:
        super().__init__(work)
        self._device = open_device(setting.device)
        self._dtype = torch.bfloat16 if setting.precision == "bf16" else torch.float32
        self._groups, self._iterations = work.muon_groups(stacked), work.iterations
        self._adam_places = [x for x in range(len(work.weights)) if x not in work.muon_places]
        self._X, self._y, self._rows = self._upload(work.X).to(self._dtype), *map(self._upload, (work.y, work.rows))
        self._rates, self._decays, self._dropouts = (
            self._upload(x[:, None, None]) for x in (work.rates, work.decays, work.dropouts)
        )
        self._first = [self._upload(x.reshape(len(x), -1, x.shape[-1])) for x in work.weights]
        self._weights = [x.clone() for x in self._first]
        self._means, self._squares = ([torch.zeros_like(x) for x in self._first] for _ in range(2))
        self._count, self._total = self._y.new_zeros(()), self._y.new_zeros(work.sizes.members)
        torch.manual_seed(0)
        self._launch: Callable[[Tensor], Tensor] = self._step
        if mode:
            is_traced_only = setting.quick and setting.device == "cpu"
            compiler: dict[str, Any] = {"backend": "aot_eager"} if is_traced_only else {"mode": mode}
            self._launch = torch.compile(self._step, fullgraph=True, dynamic=False, **compiler)
        if mode and setting.device == "cuda":  # the steps taken on the way leave no trace, since `reset` follows
            self._launch = Graphed(self._launch, self._rows[:, : work.sizes.batch].contiguous())

    def reset(self, dropout: bool = True) -> None:
        self._dropouts.copy_(self._upload(dropout * self.work.dropouts[:, None, None]))
        for weight, first in zip(self._weights, self._first, strict=True):
            weight.copy_(first)
        for state in (*self._means, *self._squares, self._count):
            state.zero_()
        self.steps()

    def train(self, rows: NDArray[np.int32], epochs: int, shuffle: bool) -> NDArray[Any]:
        own = self._rows if rows is self.work.rows else self._upload(rows)
        losses = []
        for _ in range(epochs):
            order = own.gather(1, torch.rand(own.shape, device=self._device).argsort(dim=1)) if shuffle else own
            batches = order.unflatten(1, (-1, self.work.sizes.batch)).transpose(0, 1).contiguous()
            self._total.zero_()
            for batch in batches:
                self._launch(batch)
            losses.append(self._total / len(batches))
        return torch.stack(losses).cpu().numpy()

    def weights(self) -> Weights:
        pairs = zip(self._weights, self.work.weights, strict=True)
        return [now.cpu().numpy().reshape(first.shape).copy() for now, first in pairs]

    def steps(self) -> int:
        return int(self._count.item())

    def _upload(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.tensor(array, device=self._device)
        return tensor if tensor.is_floating_point() else tensor.long()

    def _step(self, rows: Tensor) -> Tensor:
        rounded = [x.to(self._dtype) for x in self._weights]
        gradients, losses = torch.func.grad(self._loss, has_aux=True)(rounded, self._X[rows], self._y[rows])
        self._total.add_(losses)
        self._count.add_(1)
        for group in self._groups:
            starts = [self._momentum(place, gradients[place].float()) for place in group]
            x = self._orthogonal(torch.cat(starts) if len(group) > 1 else starts[0])
            for place, own in zip(group, x.chunk(len(group)), strict=True):
                self._move(place, own.float() * (STEP_SIZE * max(x.shape[1], x.shape[2]) ** 0.5))
        for place in self._adam_places:
            self._move(place, self._adam(place, gradients[place].float()))
        return losses

    def _loss(self, weights: list[Tensor], x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The sum over the members, and each one's. ReLU does the dropping, so the backward pass needs no mask."""
        scale = (1 / (1 - self._dropouts)).to(self._dtype)
        for place in range(0, len(weights) - 2, 2):
            x = torch.bmm(x, weights[place]) + weights[place + 1]
            is_kept = torch.rand(x.shape, device=x.device) >= self._dropouts
            x = torch.relu(x * scale + torch.where(is_kept, 0.0, -torch.inf).to(x.dtype))
        outputs = (x * weights[-2].mT).sum(2, dtype=torch.float32) + weights[-1][:, 0]  # a sum fuses with its ReLU
        losses = (outputs - y).square().mean(1)
        return losses.sum(), losses.detach()

    def _momentum(self, place: int, gradient: Tensor) -> Tensor:
        """Nesterov's, with a norm of 1."""
        x = gradient.lerp(self._means[place].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
        norm = x.square().sum((1, 2), keepdim=True).sqrt()
        return (x / norm.clamp(min=LEAST_NORM)).to(self._dtype)

    def _orthogonal(self, x: Tensor) -> Tensor:
        """No layer has more inputs than outputs. `baddbmm` would first copy its addend, in a pass of its own."""
        a, b, c = POLYNOMIAL
        index = torch.arange(x.shape[1], device=x.device)
        diagonal = a * (index[:, None] == index)
        for _ in range(self._iterations):
            gram = torch.bmm(x, x.mT)
            factor = diagonal + b * gram.float() + c * torch.bmm(gram, gram.mT).float()
            x = torch.bmm(factor.to(x.dtype), x)
        return x

    def _adam(self, place: int, gradient: Tensor) -> Tensor:
        first, second = BETAS
        mean = self._means[place].lerp_(gradient, 1 - first) / (1 - first**self._count)
        square = self._squares[place].lerp_(gradient.square(), 1 - second) / (1 - second**self._count)
        return mean / (square.sqrt() + EPSILON)

    def _move(self, place: int, direction: Tensor) -> None:
        weight = self._weights[place]
        weight.sub_(self._rates * (direction if place % 2 else direction + self._decays * weight))

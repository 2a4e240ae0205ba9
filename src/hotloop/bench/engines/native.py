"""hotloop as an engine. All that is timed goes through its public interface."""

import gc
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hotloop as hl
from hotloop import nn
from hotloop.bench.engines.engine import Engine, Pass, Setup
from hotloop.bench.workloads.catalog import ADAM_BETAS, ADAM_EPSILON, Workload
from hotloop.bench.workloads.datasets import Arrays
from hotloop.bench.workloads.networks import (
    NORM_EPSILON,
    RMS_EPSILON,
    ROTARY_BASE,
    DecoderNetwork,
    DenseNetwork,
    Network,
    TransformerNetwork,
    Weights,
)

# A trainer tunes its kernels only for a long fit. Each fit here is declared this long and stopped early, so that the
# checked steps and the timed ones run the program that a long training would.
DECLARED_STEPS = 10_000_000


def new_trainer(setup: Setup, seed: int) -> Any:
    workload, network = setup.workload, setup.workload.network
    trainer: Any = hl.Trainer(
        _MODELS[type(network)](network),
        "binary_cross_entropy" if network.binary else "cross_entropy",
        _optimizer(workload),
        batch_size=workload.batch,
        seed=seed,
        device=setup.device,
        precision=setup.precision,
    )
    return trainer.build(network.input_width)


def start_again(trainer: Any, parameters: Weights) -> None:
    """With these weights and an empty optimizer. A new trainer would have to compile."""
    trainer.set_parameters(parameters)
    if loop := trainer._loop:
        loop.clear_optimizer()
        loop.restore(steps=0, updates=0, epochs=0, done=0)


def as_argument(inputs: tuple[Any, ...]) -> Any:
    """A trainer takes rows of numbers as they are, and sequences of ids in a tuple."""
    return inputs[0] if inputs[0].dtype.kind == "f" else inputs


class Hotloop(Engine):
    def __init__(self, setup: Setup, data: Arrays) -> None:
        self._on_gpu = setup.device == "cuda"
        self._xp = import_module("cupy" if self._on_gpu else "numpy")
        self._host_data = data
        self._names = _own_names(setup.workload.network)
        self.trainer: Any = None
        self._out: Any = None
        super().__init__(setup, data)

    def upload(self, array: NDArray[Any]) -> Any:
        return self._xp.asarray(array)

    def start(self, weights: Weights, seed: int) -> None:
        if self.trainer is not None:
            self.trainer = None
            gc.collect()
        self.trainer = new_trainer(self.setup, seed)
        self._set(weights)

    def parameter_count(self) -> int:
        return sum(values.size for values in self.trainer.parameters().values())

    def weights(self) -> Weights:
        parameters = self.trainer.parameters()
        return {name: parameters[own] for name, own in self._names.items()}

    def updates(self) -> int:
        """The loop reads it from the device whenever a fit ends. A new trainer has no loop yet."""
        loop = self.trainer._loop
        return 0 if loop is None else loop.updates

    def train(self, rows: NDArray[np.int32]) -> list[float]:
        return [self.trainer.fit(*self._batch(line), DECLARED_STEPS, on_epoch=lambda _: True)[0].loss for line in rows]

    def gradients(self, weights: Weights, rows: NDArray[np.int32]) -> tuple[float, Weights]:
        self._set(weights)
        loss, gradients = self.trainer.gradients(*self._batch(rows))
        return loss, {name: gradients[own] for name, own in self._names.items()}

    def fit(self, samples: int, epochs: int, after_epoch: Callable[[Pass], None]) -> None:
        """The clock is the benchmark's, but for a fit's first epoch, whose start only the trainer sees."""
        began: float | None = None

        def on_epoch(epoch: Any) -> bool:
            nonlocal began
            seconds = epoch.seconds if began is None else time.perf_counter() - began
            after_epoch(Pass(seconds, round(epoch.rate * epoch.seconds), epoch.loss))
            began = time.perf_counter()
            return epoch.epoch == epochs

        *inputs, labels = (array[:samples] for array in self.data)
        declared = max(epochs, DECLARED_STEPS * self.workload.batch // samples)
        self.trainer.fit(as_argument(tuple(inputs)), labels, declared, shuffle=self.workload.shuffle, on_epoch=on_epoch)

    def predict(self, inputs: Arrays) -> NDArray[np.float32]:
        """A whole batch goes to the array that `infer` fills, as a peer's goes to its graph's."""
        out = self._out if len(inputs[0]) == self.workload.batch else None
        return self.download(self.trainer.predict_proba(as_argument(tuple(map(self.upload, inputs))), out=out))

    def infer(self, *inputs: Any) -> Any:
        self._out = self.trainer.predict_proba(as_argument(inputs), out=self._out)
        return self._out

    def wait(self, array: Any) -> None:
        if self._on_gpu:
            self._xp.cuda.Device().synchronize()

    def download(self, array: Any) -> NDArray[Any]:
        return array.get() if self._on_gpu else array.copy()

    def _set(self, weights: Weights) -> None:
        self.trainer.set_parameters({self._names[name]: values for name, values in weights.items()})

    def _batch(self, rows: NDArray[np.int32]) -> tuple[Any, Any]:
        *inputs, labels = (self.upload(array[rows]) for array in self._host_data)
        return as_argument(tuple(inputs)), labels


def _optimizer(workload: Workload) -> Any:
    settings: dict[str, Any] = {"betas": ADAM_BETAS, "epsilon": ADAM_EPSILON}
    if workload.weight_decay:
        return hl.optim.AdamW(workload.learning_rate, weight_decay=workload.weight_decay, **settings)
    return hl.optim.Adam(workload.learning_rate, **settings)


def _classifier(network: DenseNetwork) -> Any:
    layers: list[Any] = []
    for width in network.widths[1:-1]:
        if network.norm:
            layers += [nn.Dense(width), nn.LayerNorm(NORM_EPSILON), nn.Activation(network.activation)]
        else:
            layers.append(nn.Dense(width, network.activation))
        if network.dropout:
            layers.append(nn.Dropout(network.dropout))
    return nn.Sequential(*layers, nn.Dense(network.widths[-1]))


def _transformer(network: TransformerNetwork) -> Any:
    return nn.Transformer(network.vocabulary, network.width, network.heads, network.layers, network.feed_forward)


def _decoder(network: DecoderNetwork) -> Any:
    attention = nn.Attention(network.heads, causal=True, rotary=nn.Rotary(base=ROTARY_BASE), bias=False)
    block = nn.Block(attention, nn.SwiGLU(network.feed_forward), norm=nn.RMSNorm(RMS_EPSILON))
    return nn.Decoder(network.vocabulary, network.width, network.layers, block=block)


_MODELS: dict[type[Network], Callable[[Any], Any]] = {
    DenseNetwork: _classifier,
    TransformerNetwork: _transformer,
    DecoderNetwork: _decoder,
}


def _own_names(network: Network) -> dict[str, str]:
    """hotloop's name for each parameter. `Sequential` numbers its norms, activations and dropouts too."""
    names = {name: name for name in network.shapes()}
    if isinstance(network, DenseNetwork):
        per_layer = (3 if network.norm else 1) + (1 if network.dropout else 0)
        for name in names:
            layer, kind = name.split(".")
            dense = per_layer * int(layer.removesuffix("_norm"))
            position = dense + 1 if layer.endswith("_norm") else dense
            names[name] = f"{position}.{kind}"
    return names

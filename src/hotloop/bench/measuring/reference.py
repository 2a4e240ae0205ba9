"""Each network and its training in float64, from the layers of `reference_layers`."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.bench.measuring.reference_layers import Layers, Value
from hotloop.bench.workloads.catalog import ADAM_BETAS, ADAM_EPSILON, Workload
from hotloop.bench.workloads.datasets import Arrays
from hotloop.bench.workloads.networks import DecoderNetwork, DenseNetwork, Network, TransformerNetwork, Weights

_LIVE_NUMBERS = 1 << 28  # 2 GiB of activations, as a network estimates them


def samples_at_once(workload: Workload) -> int:
    """The reference takes a batch in pieces of this size, which bounds its memory."""
    return max(1, min(workload.batch, _LIVE_NUMBERS // workload.network.activations(workload.training)))


class Reference:
    """tf32: rounds the forward pass as `fp32` does on a GPU."""

    def __init__(self, workload: Workload, weights: Weights, device: str, tf32: bool = False) -> None:
        self._workload = workload
        self._layers = Layers(weights, device, tf32)

    def predict(self, inputs: Arrays) -> NDArray[np.float32]:
        """The probabilities for one batch."""
        squash = self._layers.sigmoid if self._workload.network.binary else self._layers.softmax
        return np.concatenate([_to_host(squash(self._logits(piece).rows)) for piece in self._pieces(inputs)])

    def weights(self) -> Weights:
        return {name: _to_host(values) for name, values in self._layers.weights.items()}

    def gradients(self, batch: Arrays) -> tuple[float, Weights]:
        loss = self._differentiate(batch)
        return loss, {name: _to_host(gradient) for name, gradient in self._layers.gradients.items()}

    def train(self, batches: list[Arrays]) -> Iterator[float]:
        """Takes a step of Adam or AdamW on each batch, from a state of zero, and yields the loss before each."""
        first, second = ADAM_BETAS
        rate, weights = self._workload.learning_rate, self._layers.weights
        means: dict[str, Any] = dict.fromkeys(weights, 0.0)
        squares = dict(means)
        for step, batch in enumerate(batches, 1):
            yield self._differentiate(batch)
            for name, gradient in self._layers.gradients.items():
                means[name] = first * means[name] + (1 - first) * gradient
                squares[name] = second * squares[name] + (1 - second) * gradient * gradient
                deviation = self._layers.xp.sqrt(squares[name] / (1 - second**step)) + ADAM_EPSILON
                if gradient.ndim == 2:
                    weights[name] *= 1 - rate * self._workload.weight_decay
                weights[name] -= rate / (1 - first**step) * means[name] / deviation

    def _pieces(self, batch: Arrays) -> list[Arrays]:
        size = samples_at_once(self._workload)
        return [tuple(array[start : start + size] for array in batch) for start in range(0, len(batch[0]), size)]

    def _differentiate(self, batch: Arrays) -> float:
        """The mean loss. Its gradients are left in the layers."""
        self._layers.gradients = {}
        return sum(self._add_piece(piece, batch[-1].size) for piece in self._pieces(batch))

    def _add_piece(self, piece: Arrays, labels_in_batch: int) -> float:
        """Adds a piece's share of the gradients, and returns its share of the loss."""
        layers, xp = self._layers, self._layers.xp
        tape: list[Callable[[], None]] = []
        layers.tape = tape
        logits = self._logits(piece[:-1])
        labels = xp.asarray(piece[-1]).reshape(-1, 1)
        if self._workload.network.binary:
            losses = xp.logaddexp(0.0, logits.rows) - logits.rows * labels
            logits.gradient = (layers.sigmoid(logits.rows) - labels) / labels_in_batch
        else:
            probabilities = layers.softmax(logits.rows)
            one_hot = labels == xp.arange(logits.rows.shape[1])
            losses = -xp.log((probabilities * one_hot).sum(axis=1))
            logits.gradient = (probabilities - one_hot) / labels_in_batch
        layers.tape = None
        while tape:
            tape.pop()()
        return float(losses.sum()) / labels_in_batch

    def _logits(self, inputs: Arrays) -> Value:
        network = self._workload.network
        return _MODELS[type(network)](self._layers, network, *inputs)


def _classifier(layers: Layers, network: DenseNetwork, features: NDArray[Any]) -> Value:
    x = Value(layers.xp.asarray(features).astype(np.float64))
    for layer in range(network.layers):
        x = layers.linear(str(layer), x)
        x = layers.activate(network.activation, layers.add_and_norm(f"{layer}_norm", x) if network.norm else x)
        x = layers.drop(network.dropout, x)
    return layers.linear(str(network.layers), x)


def _transformer(layers: Layers, network: TransformerNetwork, source: NDArray[Any], target: NDArray[Any]) -> Value:
    scale, positions = math.sqrt(network.width), network.positions()
    memory = layers.embed("source_embedding", source, scale, positions)
    for layer in range(network.layers):
        memory = _post_norm_block(layers, network, f"encoder.{layer}", memory, None)
    x = layers.embed("target_embedding", target, scale, positions)
    for layer in range(network.layers):
        x = _post_norm_block(layers, network, f"decoder.{layer}", x, memory)
    return layers.linear("output", x)


def _post_norm_block(layers: Layers, network: TransformerNetwork, name: str, x: Value, memory: Value | None) -> Value:
    parts = layers.split(layers.linear(f"{name}.attention.qkv", x), 3)
    attended = layers.attend(network, parts, causal=memory is not None)
    x = layers.add_and_norm(f"{name}.attention_norm", x, layers.linear(f"{name}.attention.output", attended))
    if memory is not None:
        cross = f"{name}.cross_attention"
        parts = [layers.linear(f"{cross}.query", x), *layers.split(layers.linear(f"{cross}.key_value", memory), 2)]
        attended = layers.attend(network, parts, causal=False)
        x = layers.add_and_norm(f"{cross}_norm", x, layers.linear(f"{cross}.output", attended))
    hidden = layers.activate("relu", layers.linear(f"{name}.feed_forward.0", x))
    return layers.add_and_norm(f"{name}.feed_forward_norm", x, layers.linear(f"{name}.feed_forward.1", hidden))


def _decoder(layers: Layers, network: DecoderNetwork, ids: NDArray[Any]) -> Value:
    x = layers.embed("embedding", ids)
    for layer in range(network.layers):
        x = _pre_norm_block(layers, network, f"blocks.{layer}", x)
    return layers.linear("embedding", layers.rms_norm("norm", x), transposed=True)


def _pre_norm_block(layers: Layers, network: DecoderNetwork, name: str, x: Value) -> Value:
    normed = layers.rms_norm(f"{name}.attention_norm", x)
    query, key, value = layers.split(layers.linear(f"{name}.attention.qkv", normed), 3)
    attended = layers.attend(network, [layers.rotate(network, query), layers.rotate(network, key), value], causal=True)
    x = layers.add(x, layers.linear(f"{name}.attention.output", attended))
    normed = layers.rms_norm(f"{name}.feed_forward_norm", x)
    gate = layers.activate("silu", layers.linear(f"{name}.feed_forward.gate", normed))
    hidden = layers.multiply(gate, layers.linear(f"{name}.feed_forward.up", normed))
    return layers.add(x, layers.linear(f"{name}.feed_forward.down", hidden))


# From the layers, a network and its inputs to the logits.
_MODELS: dict[type[Network], Callable[..., Value]] = {
    DenseNetwork: _classifier,
    TransformerNetwork: _transformer,
    DecoderNetwork: _decoder,
}


def _to_host(array: Any) -> NDArray[np.float32]:
    single = array.astype(np.float32)
    return single if isinstance(single, np.ndarray) else single.get()

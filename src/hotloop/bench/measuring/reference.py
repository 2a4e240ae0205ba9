"""Both networks and Adam in float64, with gradients written by hand. It shares no code with any engine.

`xp` is NumPy, or CuPy on a GPU, so that the reference is affordable at the real shapes.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.bench.workloads.catalog import ADAM_BETAS, ADAM_EPSILON, Workload
from hotloop.bench.workloads.datasets import Arrays
from hotloop.bench.workloads.networks import NORM_EPSILON, DenseNetwork, TransformerNetwork, Weights

_TF32_BITS, _BF16_BITS, _FLOAT64_BITS = 11, 8, 53  # in the significand


@dataclass
class _Value:
    """Rows by width, and the loss's gradient with respect to them."""

    rows: Any
    gradient: Any = 0.0


class Reference:
    """Each layer computes its result and leaves on a tape the step that passes its gradient back.

    tf32: rounds the forward pass as `fp32` does on a GPU, with TF32 operands and a bf16 attention core.
    """

    def __init__(self, workload: Workload, weights: Weights, device: str, tf32: bool = False) -> None:
        self._workload, self._tf32 = workload, tf32
        on_gpu = device == "cuda" and find_spec("cupy") is not None
        self._xp = import_module("cupy" if on_gpu else "numpy")
        self._special = "cupyx.scipy.special" if on_gpu else "scipy.special"
        self._weights = {name: self._xp.asarray(values).astype(np.float64) for name, values in weights.items()}
        self._gradients: dict[str, Any] = {}
        self._tape: list[Callable[[], None]] | None = None

    def predict(self, inputs: Arrays) -> NDArray[np.float32]:
        """The probabilities for one batch."""
        logits = self._logits(inputs).rows
        return _to_host(self._sigmoid(logits) if logits.shape[1] == 1 else self._softmax(logits))

    def weights(self) -> Weights:
        return {name: _to_host(values) for name, values in self._weights.items()}

    def gradients(self, batch: Arrays) -> tuple[float, Weights]:
        loss = self._differentiate(batch)
        return loss, {name: _to_host(gradient) for name, gradient in self._gradients.items()}

    def train(self, batches: list[Arrays]) -> Iterator[float]:
        """Takes a step of Adam on each batch, from a state of zero, and yields the loss before each."""
        first, second = ADAM_BETAS
        means: dict[str, Any] = dict.fromkeys(self._weights, 0.0)
        squares = dict(means)
        for step, batch in enumerate(batches, 1):
            yield self._differentiate(batch)
            for name, gradient in self._gradients.items():
                means[name] = first * means[name] + (1 - first) * gradient
                squares[name] = second * squares[name] + (1 - second) * gradient * gradient
                deviation = self._xp.sqrt(squares[name] / (1 - second**step)) + ADAM_EPSILON
                self._weights[name] -= self._workload.learning_rate / (1 - first**step) * means[name] / deviation

    def _differentiate(self, batch: Arrays) -> float:
        xp = self._xp
        tape: list[Callable[[], None]] = []
        self._tape = tape
        logits = self._logits(batch[:-1])
        labels = xp.asarray(batch[-1]).reshape(-1, 1)
        if logits.rows.shape[1] == 1:
            losses = xp.logaddexp(0.0, logits.rows) - logits.rows * labels
            logits.gradient = (self._sigmoid(logits.rows) - labels) / len(labels)
        else:
            probabilities = self._softmax(logits.rows)
            one_hot = labels == xp.arange(logits.rows.shape[1])
            losses = -xp.log((probabilities * one_hot).sum(axis=1))
            logits.gradient = (probabilities - one_hot) / len(labels)
        self._tape = None
        while tape:
            tape.pop()()
        return float(losses.sum()) / len(labels)

    def _logits(self, inputs: Arrays) -> _Value:
        network = self._workload.network
        if isinstance(network, DenseNetwork):
            x = _Value(self._xp.asarray(inputs[0]).astype(np.float64))
            for layer in range(network.layers):
                x = self._linear(str(layer), x)
                x = self._activate(network.activation, self._add_and_norm(f"{layer}_norm", x) if network.norm else x)
            return self._linear(str(network.layers), x)
        memory = self._embed(network, "source_embedding.weight", inputs[0])
        for layer in range(network.layers):
            memory = self._block(network, f"encoder.{layer}", memory, None)
        x = self._embed(network, "target_embedding.weight", inputs[1])
        for layer in range(network.layers):
            x = self._block(network, f"decoder.{layer}", x, memory)
        return self._linear("output", x)

    def _block(self, network: TransformerNetwork, name: str, x: _Value, memory: _Value | None) -> _Value:
        parts = self._split(self._linear(f"{name}.attention.qkv", x), 3)
        attended = self._attend(network, parts, causal=memory is not None)
        x = self._add_and_norm(f"{name}.attention_norm", x, self._linear(f"{name}.attention.output", attended))
        if memory is not None:
            cross = f"{name}.cross_attention"
            parts = [self._linear(f"{cross}.query", x), *self._split(self._linear(f"{cross}.key_value", memory), 2)]
            attended = self._attend(network, parts, causal=False)
            x = self._add_and_norm(f"{cross}_norm", x, self._linear(f"{cross}.output", attended))
        hidden = self._activate("relu", self._linear(f"{name}.feed_forward.0", x))
        return self._add_and_norm(f"{name}.feed_forward_norm", x, self._linear(f"{name}.feed_forward.1", hidden))

    def _record(self, rows: Any, backward: Callable[[Any], None]) -> _Value:
        result = _Value(rows)
        if self._tape is not None:
            self._tape.append(lambda: backward(result.gradient))
        return result

    def _linear(self, name: str, x: _Value) -> _Value:
        weight = self._weights[f"{name}.weight"]

        def backward(gradient: Any) -> None:
            self._gradients[f"{name}.weight"] = x.rows.T @ gradient
            self._gradients[f"{name}.bias"] = gradient.sum(axis=0)
            x.gradient = x.gradient + gradient @ weight.T

        product = self._rounded(x.rows, _TF32_BITS) @ self._rounded(weight, _TF32_BITS)
        return self._record(product + self._weights[f"{name}.bias"], backward)

    def _activate(self, activation: str, x: _Value) -> _Value:
        xp, z = self._xp, x.rows
        if activation == "relu":
            slope = z > 0
            rows = z * slope
        elif activation == "tanh":
            rows = xp.tanh(z)
            slope = 1 - rows * rows
        elif activation == "gelu":
            below = 0.5 + 0.5 * import_module(self._special).erf(z / math.sqrt(2))
            rows = z * below
            slope = below + z * xp.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
        elif activation == "silu":
            gate = self._sigmoid(z)
            rows = z * gate
            slope = gate + z * (gate * (1 - gate))
        else:
            rows = self._sigmoid(z)
            slope = rows * (1 - rows)

        def backward(gradient: Any) -> None:
            x.gradient = x.gradient + gradient * slope

        return self._record(rows, backward)

    def _embed(self, network: TransformerNetwork, name: str, ids: NDArray[Any]) -> _Value:
        xp = self._xp
        table = self._weights[name]
        scale = math.sqrt(network.width)
        index = xp.asarray(ids)

        def backward(gradient: Any) -> None:
            chosen = (xp.arange(len(table))[:, None] == index.reshape(1, -1)).astype(np.float64)
            self._gradients[name] = chosen @ gradient * scale

        rows = table[index] * scale + xp.asarray(network.positions())
        return self._record(rows.reshape(-1, network.width), backward)

    def _split(self, x: _Value, count: int) -> list[_Value]:
        parts = [_Value(rows) for rows in self._xp.split(x.rows, count, axis=1)]

        def backward(_: Any) -> None:
            x.gradient = x.gradient + self._xp.concatenate([part.gradient for part in parts], axis=1)

        self._record(None, backward)
        return parts

    def _attend(self, network: TransformerNetwork, parts: list[_Value], causal: bool) -> _Value:
        size = network.width // network.heads

        def by_head(rows: Any) -> Any:
            return rows.reshape(-1, network.length, network.heads, size).swapaxes(1, 2)

        def by_row(heads: Any) -> Any:
            return heads.swapaxes(1, 2).reshape(-1, network.width)

        query, key, value = (by_head(self._rounded(part.rows, _BF16_BITS)) for part in parts)
        scores = query @ key.swapaxes(2, 3) / math.sqrt(size)
        if causal:
            scores += self._xp.asarray(np.where(np.tri(network.length, dtype=bool), 0.0, -np.inf))
        attention = self._softmax(scores)

        def backward(gradient: Any) -> None:
            d_heads = by_head(gradient)
            d_attention = d_heads @ value.swapaxes(2, 3)
            expected = (d_attention * attention).sum(axis=-1, keepdims=True)
            d_scores = attention * (d_attention - expected) / math.sqrt(size)
            d_query = d_scores @ key
            d_key = d_scores.swapaxes(2, 3) @ query
            d_value = attention.swapaxes(2, 3) @ d_heads
            for part, heads in zip(parts, (d_query, d_key, d_value), strict=True):
                part.gradient = part.gradient + by_row(heads)

        return self._record(self._rounded(by_row(attention @ value), _BF16_BITS), backward)

    def _add_and_norm(self, name: str, *terms: _Value) -> _Value:
        gain = self._weights[f"{name}.gain"]
        total = sum((term.rows for term in terms[1:]), terms[0].rows)
        centred = total - _row_mean(total)
        deviation = self._xp.sqrt(_row_mean(centred * centred) + NORM_EPSILON)
        unit = centred / deviation

        def backward(gradient: Any) -> None:
            self._gradients[f"{name}.gain"] = (gradient * unit).sum(axis=0)
            self._gradients[f"{name}.bias"] = gradient.sum(axis=0)
            d_unit = gradient * gain
            d_total = (d_unit - _row_mean(d_unit) - unit * _row_mean(d_unit * unit)) / deviation
            for term in terms:
                term.gradient = term.gradient + d_total

        return self._record(unit * gain + self._weights[f"{name}.bias"], backward)

    def _rounded(self, values: Any, bits: int) -> Any:
        """With `tf32`, the nearest numbers of so many significant bits, by Veltkamp's splitting."""
        if not self._tf32:
            return values
        scaled = values * (2.0 ** (_FLOAT64_BITS - bits) + 1)
        return scaled - (scaled - values)

    def _sigmoid(self, z: Any) -> Any:
        return 0.5 + 0.5 * self._xp.tanh(0.5 * z)

    def _softmax(self, z: Any) -> Any:
        exponentials = self._xp.exp(z - z.max(axis=-1, keepdims=True))
        return exponentials / exponentials.sum(axis=-1, keepdims=True)


def _row_mean(rows: Any) -> Any:
    return rows.sum(axis=1, keepdims=True) / rows.shape[1]


def _to_host(array: Any) -> NDArray[np.float32]:
    single = array.astype(np.float32)
    return single if isinstance(single, np.ndarray) else single.get()

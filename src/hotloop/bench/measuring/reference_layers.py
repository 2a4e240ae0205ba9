"""The reference's layers in float64, with gradients written by hand. They share no code with any engine.

`xp` is NumPy, or CuPy on a GPU, so that the reference is affordable at the real shapes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.bench.workloads.networks import NORM_EPSILON, RMS_EPSILON, DecoderNetwork, TransformerNetwork, Weights

_TF32_BITS, _BF16_BITS, _FLOAT64_BITS = 11, 8, 53  # in the significand


@dataclass
class Value:
    """Rows by width, and the loss's gradient with respect to them."""

    rows: Any
    gradient: Any = 0.0


class Layers:
    """Each layer computes its result and, if there is a `tape`, leaves on it the step that passes its gradient back.

    Those steps add to `gradients`, so a weight may be used twice, and a batch may come in pieces.

    tf32: rounds the forward pass as `fp32` does on a GPU, with TF32 operands and a bf16 attention core.
    """

    def __init__(self, weights: Weights, device: str, tf32: bool) -> None:
        self._tf32, self._random = tf32, np.random.default_rng(0)
        on_gpu = device == "cuda" and find_spec("cupy") is not None
        self.xp = import_module("cupy" if on_gpu else "numpy")
        self._special = "cupyx.scipy.special" if on_gpu else "scipy.special"
        self.weights = {name: self.xp.asarray(values).astype(np.float64) for name, values in weights.items()}
        self.gradients: dict[str, Any] = {}
        self.tape: list[Callable[[], None]] | None = None

    def linear(self, name: str, x: Value, transposed: bool = False) -> Value:
        """A product, with the layer's bias if it has one.

        transposed: the weight is (outputs, inputs), as an embedding is when it gives the logits.
        """
        weight, bias = self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        if transposed:
            weight = weight.T

        def backward(gradient: Any) -> None:
            self._add_gradient(f"{name}.weight", gradient.T @ x.rows if transposed else x.rows.T @ gradient)
            if bias is not None:
                self._add_gradient(f"{name}.bias", gradient.sum(axis=0))
            x.gradient = x.gradient + gradient @ weight.T

        product = self._rounded(x.rows, _TF32_BITS) @ self._rounded(weight, _TF32_BITS)
        return self._record(product if bias is None else product + bias, backward)

    def add(self, x: Value, y: Value) -> Value:
        def backward(gradient: Any) -> None:
            x.gradient = x.gradient + gradient
            y.gradient = y.gradient + gradient

        return self._record(x.rows + y.rows, backward)

    def multiply(self, x: Value, y: Value) -> Value:
        def backward(gradient: Any) -> None:
            x.gradient = x.gradient + gradient * y.rows
            y.gradient = y.gradient + gradient * x.rows

        return self._record(x.rows * y.rows, backward)

    def drop(self, rate: float, x: Value) -> Value:
        """Only in training, with masks of the reference's own."""
        if not rate or self.tape is None:
            return x
        return self.multiply(x, Value(self.xp.asarray(self._random.random(x.rows.shape) >= rate) / (1 - rate)))

    def activate(self, activation: str, x: Value) -> Value:
        xp, z = self.xp, x.rows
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
            gate = self.sigmoid(z)
            rows = z * gate
            slope = gate + z * (gate * (1 - gate))
        else:
            rows = self.sigmoid(z)
            slope = rows * (1 - rows)

        def backward(gradient: Any) -> None:
            x.gradient = x.gradient + gradient * slope

        return self._record(rows, backward)

    def embed(self, name: str, ids: NDArray[Any], scale: float = 1.0, positions: NDArray[Any] | None = None) -> Value:
        xp = self.xp
        table = self.weights[f"{name}.weight"]
        index = xp.asarray(ids)

        def backward(gradient: Any) -> None:
            chosen = (xp.arange(len(table))[:, None] == index.reshape(1, -1)).astype(np.float64)
            self._add_gradient(f"{name}.weight", chosen @ gradient * scale)

        rows = table[index] * scale
        if positions is not None:
            rows = rows + xp.asarray(positions)
        return self._record(rows.reshape(-1, table.shape[1]), backward)

    def rotate(self, network: DecoderNetwork, x: Value) -> Value:
        """Turns each pair of adjacent columns by its position's angle. The gradient is turned back."""
        angles = network.angles()[:, None, :, None]
        cos, sin = self.xp.asarray(np.cos(angles)), self.xp.asarray(np.sin(angles))

        def turned(rows: Any, sin: Any) -> Any:
            pairs = rows.reshape(-1, network.length, network.heads, network.head_size // 2, 2)
            a, b = pairs[..., :1], pairs[..., 1:]
            return self.xp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=4).reshape(rows.shape)

        def backward(gradient: Any) -> None:
            x.gradient = x.gradient + turned(gradient, -sin)

        return self._record(turned(x.rows, sin), backward)

    def split(self, x: Value, count: int) -> list[Value]:
        parts = [Value(rows) for rows in self.xp.split(x.rows, count, axis=1)]

        def backward(_: Any) -> None:
            x.gradient = x.gradient + self.xp.concatenate([part.gradient for part in parts], axis=1)

        self._record(None, backward)
        return parts

    def attend(self, network: TransformerNetwork | DecoderNetwork, parts: list[Value], causal: bool) -> Value:
        size = network.width // network.heads

        def by_head(rows: Any) -> Any:
            return rows.reshape(-1, network.length, network.heads, size).swapaxes(1, 2)

        def by_row(heads: Any) -> Any:
            return heads.swapaxes(1, 2).reshape(-1, network.width)

        query, key, value = (by_head(self._rounded(part.rows, _BF16_BITS)) for part in parts)
        scores = query @ key.swapaxes(2, 3) / math.sqrt(size)
        if causal:
            scores += self.xp.asarray(np.where(np.tri(network.length, dtype=bool), 0.0, -np.inf))
        attention = self.softmax(scores)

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

    def add_and_norm(self, name: str, *terms: Value) -> Value:
        gain = self.weights[f"{name}.gain"]
        total = sum((term.rows for term in terms[1:]), terms[0].rows)
        centred = total - _row_mean(total)
        deviation = self.xp.sqrt(_row_mean(centred * centred) + NORM_EPSILON)
        unit = centred / deviation

        def backward(gradient: Any) -> None:
            self._add_gradient(f"{name}.gain", (gradient * unit).sum(axis=0))
            self._add_gradient(f"{name}.bias", gradient.sum(axis=0))
            d_unit = gradient * gain
            d_total = (d_unit - _row_mean(d_unit) - unit * _row_mean(d_unit * unit)) / deviation
            for term in terms:
                term.gradient = term.gradient + d_total

        return self._record(unit * gain + self.weights[f"{name}.bias"], backward)

    def rms_norm(self, name: str, x: Value) -> Value:
        gain = self.weights[f"{name}.gain"]
        size = self.xp.sqrt(_row_mean(x.rows * x.rows) + RMS_EPSILON)
        unit = x.rows / size

        def backward(gradient: Any) -> None:
            self._add_gradient(f"{name}.gain", (gradient * unit).sum(axis=0))
            d_unit = gradient * gain
            x.gradient = x.gradient + (d_unit - unit * _row_mean(d_unit * unit)) / size

        return self._record(unit * gain, backward)

    def sigmoid(self, z: Any) -> Any:
        return 0.5 + 0.5 * self.xp.tanh(0.5 * z)

    def softmax(self, z: Any) -> Any:
        exponentials = self.xp.exp(z - z.max(axis=-1, keepdims=True))
        return exponentials / exponentials.sum(axis=-1, keepdims=True)

    def _record(self, rows: Any, backward: Callable[[Any], None]) -> Value:
        result = Value(rows)
        if self.tape is not None:
            self.tape.append(lambda: backward(result.gradient))
        return result

    def _add_gradient(self, name: str, gradient: Any) -> None:
        self.gradients[name] = self.gradients.get(name, 0.0) + gradient

    def _rounded(self, values: Any, bits: int) -> Any:
        """With `tf32`, the nearest numbers of so many significant bits, by Veltkamp's splitting."""
        if not self._tf32:
            return values
        scaled = values * (2.0 ** (_FLOAT64_BITS - bits) + 1)
        return scaled - (scaled - values)


def _row_mean(rows: Any) -> Any:
    return rows.sum(axis=1, keepdims=True) / rows.shape[1]

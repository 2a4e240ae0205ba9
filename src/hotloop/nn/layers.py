"""The layers of dense networks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop import ops
from hotloop.errors import InputError, require_choice, require_integer, require_number
from hotloop.nn.scope import Layer, Scope, require_layer, uniform
from hotloop.ops import Tensor
from hotloop.ops.activations import ACTIVATIONS
from hotloop.ops.tensor import real

Function: TypeAlias = str | Callable[[Tensor], Tensor]


def activation_function(activation: Function) -> Callable[[Tensor], Tensor]:
    if callable(activation):
        return activation
    require_choice("activation", activation, ACTIVATIONS)
    return ACTIVATIONS[activation]


def _activated(activation: Function, x: Tensor) -> Tensor:
    y = activation_function(activation)(x)
    if not isinstance(y, Tensor):
        raise InputError(f"An activation must return a tensor made of ops, got {y!r}.")
    return y


@dataclass(frozen=True)
class Dense(Layer):
    """`activation(x @ weight + bias)`, with `weight` of shape (inputs, width) and `bias` of shape (width,).

    `activation` is "identity", "relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid", "softmax", or a function made of
    ops. Both parameters start uniform within ±1/sqrt(inputs).
    """

    width: int
    activation: Function = "identity"
    bias: bool = True

    def __post_init__(self) -> None:
        require_integer("A Dense layer's width", self.width)
        activation_function(self.activation)

    def forward(self, scope: Scope, x: Tensor) -> Tensor:
        initial = uniform(x.width**-0.5)
        return _activated(self.activation, scope.linear(x, self.width, initial, initial if self.bias else None))


@dataclass(frozen=True)
class LoRA(Layer):
    """A frozen layer, in which each dense weight gains `down @ up * alpha / rank`. Only those two are trained.

    The layer may be a `Dense`, or a whole model with the products of its attention and its feed-forward layers. Its
    parameters keep their names, so a trained model's can be set. Beside each `weight`, `down` is (inputs, rank), and
    `up` is (rank, width) and starts at zero. `alpha` is the rank by default.
    """

    layer: Layer
    rank: int = 8
    alpha: float | None = None

    def __post_init__(self) -> None:
        require_layer("What LoRA adapts", self.layer)
        require_integer("rank", self.rank)
        if self.alpha is not None:
            require_number("alpha", self.alpha, positive=True)

    @property
    def forward(self) -> Callable[..., Any]:  # type: ignore[override]
        """It takes what its layer takes."""

        @wraps(self.layer.forward)
        def forward(scope: Scope, *inputs: Any, **options: Any) -> Any:
            return self.layer.forward(scope.adapted(self._changed), *inputs, **options)

        return forward

    def merged(self, parameters: Mapping[str, NDArray[np.float32]]) -> dict[str, NDArray[np.float32]]:
        """From the parameters of a model that has this layer, those with which the plain layer does the same."""
        merged = dict(parameters)
        for name in parameters:
            path = name.removesuffix("weight")
            if name.endswith("weight") and f"{path}down" in parameters and f"{path}up" in parameters:
                merged[name] = merged[name] + merged.pop(f"{path}down") @ merged.pop(f"{path}up") * self._scale
        return merged

    @property
    def _scale(self) -> float:
        return float((self.alpha or self.rank) / self.rank)

    def _changed(self, scope: Scope, x: Tensor, y: Tensor) -> Tensor:
        down = scope.parameter("down", (x.width, self.rank), uniform(x.width**-0.5))
        return y + (x @ down * self._scale) @ scope.parameter("up", (self.rank, y.width), 0.0)


@dataclass(frozen=True)
class Activation(Layer):
    """An activation on its own: any that `Dense` takes."""

    activation: Function

    def __post_init__(self) -> None:
        activation_function(self.activation)

    def forward(self, scope: Scope, x: Tensor) -> Tensor:
        return _activated(self.activation, x)


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zeroes each element with probability `rate` and divides the rest by `1 - rate`."""

    rate: float

    def __post_init__(self) -> None:
        require_number("The dropout rate", self.rate, below=1)

    def forward(self, scope: Scope, x: Tensor) -> Tensor:
        return scope.dropout(x, self.rate)


@dataclass(frozen=True)
class LayerNorm(Layer):
    """`(x - mean) / sqrt(variance + epsilon) * gain + bias`, with the mean and variance of each row."""

    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        require_number("epsilon", self.epsilon, positive=True)

    def forward(self, scope: Scope, x: Tensor) -> Tensor:
        centred = x - ops.row_mean(x)
        normalized = centred * ops.rsqrt(ops.row_mean(centred * centred) + self.epsilon)
        return normalized * scope.parameter("gain", (x.width,), 1.0) + scope.parameter("bias", (x.width,), 0.0)


@dataclass(frozen=True)
class RMSNorm(Layer):
    """`x / sqrt(mean(x²) + epsilon) * gain`, with the mean of each row."""

    epsilon: float = 1e-6

    def __post_init__(self) -> None:
        require_number("epsilon", self.epsilon, positive=True)

    def forward(self, scope: Scope, x: Tensor) -> Tensor:
        x = real(x)  # the squares of integers may overflow
        return x * ops.rsqrt(ops.row_mean(x * x) + self.epsilon) * scope.parameter("gain", (x.width,), 1.0)


@dataclass(frozen=True, init=False)
class Sequential(Layer):
    """Layers one after another. Each one's parameters are named by its position, as in `0.weight`."""

    layers: tuple[Layer, ...]

    def __init__(self, *layers: Layer) -> None:
        for layer in layers:
            if not isinstance(layer, Layer):
                raise InputError(f"{type(self).__name__} takes layers as separate arguments, got {layer!r}.")
        object.__setattr__(self, "layers", layers)

    def forward(self, scope: Scope, x: Tensor) -> Tensor:
        for position, layer in enumerate(self.layers):
            x = scope.apply(str(position), layer, x)
        return x


class Residual(Sequential):
    """`x` plus the result of the layers, which must keep its width."""

    def forward(self, scope: Scope, x: Tensor) -> Tensor:
        y = super().forward(scope, x)
        if y.width != x.width:
            raise InputError(f"The layers in Residual must keep their input's width of {x.width}, got {y.width}.")
        return x + y

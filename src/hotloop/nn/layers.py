"""The layers of dense networks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from hotloop import ops
from hotloop.errors import InputError, require_choice, require_integer, require_number
from hotloop.nn.scope import Layer, Scope, uniform
from hotloop.ops import Tensor
from hotloop.ops.activations import ACTIVATIONS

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
        y = x @ scope.parameter("weight", (x.width, self.width), initial)
        if self.bias:
            y = y + scope.parameter("bias", (self.width,), initial)
        return _activated(self.activation, y)


@dataclass(frozen=True)
class LoRA(Layer):
    """A frozen `Dense` layer whose weight gains `down @ up * alpha / rank`, which is all that is trained.

    The dense layer's parameters keep their names, so a trained model's can be set. `down` is (inputs, rank), and `up`
    is (rank, width) and starts at zero. `alpha` is the rank by default.
    """

    layer: Dense
    rank: int = 8
    alpha: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.layer, Dense):
            raise InputError(f"LoRA takes an hl.nn.Dense, got {self.layer!r}.")
        require_integer("rank", self.rank)
        if self.alpha is not None:
            require_number("alpha", self.alpha, positive=True)

    def forward(self, scope: Scope, x: Tensor) -> Tensor:
        fixed = replace(self.layer, activation="identity").forward(scope.frozen(), x)
        down = scope.parameter("down", (x.width, self.rank), uniform(x.width**-0.5))
        up = scope.parameter("up", (self.rank, self.layer.width), 0.0)
        change = (x @ down * ((self.alpha or self.rank) / self.rank)) @ up
        return _activated(self.layer.activation, fixed + change)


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

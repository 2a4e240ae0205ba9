"""Tracing: how a layer names its parameters, calls other layers and draws random numbers."""

import inspect
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hotloop.errors import InputError, require_integer, require_number
from hotloop.ir import DType, Rows
from hotloop.ops import Tensor, random
from hotloop.ops.memory import buffer
from hotloop.ops.pointwise import spread
from hotloop.ops.tensor import argument, constant, real, require_tensor

Initializer: TypeAlias = Callable[[np.random.Generator, tuple[int, ...]], ArrayLike]


@dataclass(frozen=True)
class _Stateless:
    draw: Initializer

    def __call__(self, generator: np.random.Generator, shape: tuple[int, ...]) -> ArrayLike:
        return self.draw(generator, shape)


def uniform(bound: float) -> Initializer:
    """Initial values drawn evenly from -bound to bound."""
    return _Stateless(lambda generator, shape: (generator.random(shape, np.float32) * 2 - 1) * bound)


def normal(deviation: float) -> Initializer:
    """Initial values drawn from a normal distribution around zero."""
    return _Stateless(lambda generator, shape: generator.standard_normal(shape, np.float32) * deviation)


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    initial: Initializer | ArrayLike
    tensor: Tensor
    frozen: bool = False
    sparse: bool = False

    @property
    def draws_independently(self) -> bool:
        """Whether the order of draws is known not to matter. A user's initializer may keep state."""
        return not callable(self.initial) or isinstance(self.initial, _Stateless)

    def draw(self, seed: int) -> NDArray[np.float32]:
        """The initial values. They depend on the seed and the name alone, so they are the same on every device."""
        generator = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        values = self.initial(generator, self.shape) if callable(self.initial) else self.initial
        if np.asarray(values).dtype.kind in "OSU":
            raise InputError(f"The initial values of parameter {self.name} must be numbers, got {values!r}.")
        array = np.asarray(values, np.float32)
        try:
            return np.broadcast_to(array, self.shape)
        except ValueError:
            shapes = f"has shape {self.shape}, and its initial values have {array.shape}"
            raise InputError(f"Parameter {self.name} {shapes}.") from None


class Layer:
    """Base of all layers. A subclass holds settings only, and defines `forward`.

    class Scale(hl.nn.Layer):
        def forward(self, scope, x):
            return x * scope.parameter("gain", (x.width,), 1.0)
    """

    forward: Callable[..., Any]


def require_layer(name: str, layer: object) -> None:
    if not isinstance(layer, Layer) or not hasattr(layer, "forward"):
        raise InputError(f"{name} must be an hl.nn.Layer with a method forward(scope, x), got {layer!r}.")


def step_counter() -> Tensor:
    """The number of batches finished so far."""
    return buffer("step", dtype=DType.INT)


@dataclass(frozen=True)
class Scope:
    """A layer's place in a model while it is traced. `training` is False when the model predicts."""

    training: bool
    path: str = ""
    parameters: dict[str, Parameter] = field(default_factory=dict)
    _random_sites: list[str] = field(default_factory=list)
    _frozen: bool = False
    _idle_dropout: bool = False  # a rate of 0 gives ops too, so that the graph is that of any other rate
    _adapter: "Callable[[Scope, Tensor, Tensor], Tensor] | None" = None  # see `linear`

    def apply(self, name: str, layer: Layer, *inputs: Any, **options: Any) -> Any:
        """Runs a layer, with its parameters under `name`. Applying it again under one name shares them."""
        require_layer("What scope.apply gets after the name", layer)
        try:
            return layer.forward(self.inside(name), *inputs, **options)
        except TypeError:  # only now, since reading a signature takes as long as tracing a layer
            self._require_suitable(name, layer, inputs, options)
            raise
        except AttributeError as error:
            if error.name != "width" or all(error.obj is not x for x in inputs):
                raise
            place = f"{type(layer).__name__} at {self.path}{name}"
            raise InputError(f"{place} takes a tensor, got {type(error.obj).__name__}.") from None

    def _require_suitable(self, name: str, layer: Layer, inputs: tuple[Any, ...], options: dict[str, Any]) -> None:
        try:
            inspect.signature(layer.forward).bind(self, *inputs, **options)
        except TypeError as error:
            place = f"{type(layer).__name__}.forward does not suit its inputs at {self.path}{name} ({error})"
            advice = "Sequential passes on one, so apply a layer that needs more from a layer of your own"
            raise InputError(f"{place}. {advice}.") from None

    def inside(self, name: str) -> "Scope":
        """The scope of the layer that is applied under `name`."""
        return replace(self, path=f"{self.path}{name}.")

    def frozen(self) -> "Scope":
        """The same place in the model, where the parameters that are made are never trained."""
        return replace(self, _frozen=True, _adapter=None)

    def parameter(
        self, name: str, shape: tuple[int, ...], initial: Initializer | ArrayLike, *, sparse: bool = False
    ) -> Tensor:
        """A trained matrix, or a vector as a matrix of one row. Penalties and weight decay apply to matrices only.

        `initial` is a number, an array, or a function of a NumPy generator and the shape, such as `nn.uniform(0.1)`.
        With `sparse`, the matrix is a table that only `ops.take` reads, and an update changes only the rows it took.
        """
        name = self.path + name
        if not isinstance(shape, tuple) or len(shape) not in (1, 2):
            raise InputError(f"The shape of parameter {name} must be a tuple of one or two sizes, got {shape!r}.")
        for size in shape:
            require_integer(f"Each size of parameter {name}", size)
        shape = tuple(map(int, shape))
        if not isinstance(sparse, bool | np.bool_):
            raise InputError(f"sparse must be True or False for parameter {name}, got {sparse!r}.")
        if sparse and len(shape) == 1:
            raise InputError(f"Parameter {name} is sparse, so it needs a shape of (rows, width), got {shape}.")
        if name not in self.parameters:
            tensor = buffer(f"parameter/{name}", Rows(shape[0] if len(shape) == 2 else 1), shape[-1])
            self.parameters[name] = Parameter(name, shape, initial, tensor, self._frozen, bool(sparse))
        known = self.parameters[name]
        if known.shape != shape:
            raise InputError(f"Parameter {name} is used with two shapes, {known.shape} and {shape}.")
        if known.sparse != sparse:
            raise InputError(f"Parameter {name} is used with sparse=True and without. Give each use the same.")
        return known.tensor

    def linear(self, x: Tensor, width: int, weight: Initializer, bias: Initializer | float | None) -> Tensor:
        """`x @ weight + bias`, from the initial values of the two. An `nn.LoRA` around this layer adds to it."""
        y = x @ self.parameter("weight", (x.width, width), weight)
        if bias is not None:
            y = y + self.parameter("bias", (width,), bias)
        return y if self._adapter is None else self._adapter(replace(self, _frozen=False, _adapter=None), x, y)

    def adapted(self, adapter: "Callable[[Scope, Tensor, Tensor], Tensor]") -> "Scope":
        """As `frozen`, where the result `y` of each `linear` of `x` gives way to `adapter(scope, x, y)`."""
        return replace(self, _frozen=True, _adapter=adapter)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        """In training, zeroes a fresh random share `rate` of the elements at each step and scales the rest up."""
        require_number("The dropout rate", rate, below=1)
        if not self.training or not (rate or self._idle_dropout):
            return x
        return random.dropout(real(x), rate, self.random_key() if rate else self._key_of_site(0))

    def noise(self, like: Tensor) -> Tensor:
        """In training, fresh standard normal numbers in the shape of `like` at each step. In prediction, zeros."""
        require_tensor("scope.noise", like)
        if not self.training:
            return spread(constant(0.0), like.rows, like.width)
        return random.normal_noise(like, self.random_key())

    def random_key(self) -> Tensor:
        """A random integer that differs for each call of this method and at each step."""
        self._random_sites.append(self.path)
        return self._key_of_site(len(self._random_sites))

    def _key_of_site(self, number: int) -> Tensor:
        return random.mix(random.mix(buffer("seed", dtype=DType.INT), step_counter()), argument(number))

"""The benchmark's networks as plain descriptions: their parameters, first weights and arithmetic.

A kind of network is a class here, and an entry in a table for its data, for the reference and for each framework.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError, require_choice, require_integer

Shapes: TypeAlias = dict[str, tuple[int, ...]]
Weights: TypeAlias = dict[str, NDArray[np.float32]]

ACTIVATIONS = ("relu", "gelu", "silu", "tanh", "sigmoid")
NORM_EPSILON = 1e-5
RMS_EPSILON = 1e-6
ROTARY_BASE = 10_000


class Network(ABC):
    """What the benchmark needs to know of any network. Each kind is a frozen dataclass of its sizes."""

    dropout: float = 0.0

    @property
    def binary(self) -> bool:
        """Whether its output is one logit, where others give one for each class."""
        return False

    @property
    def input_width(self) -> int | None:
        """The columns of its rows of numbers, or None if it reads sequences."""
        return None

    @property
    @abstractmethod
    def blocks(self) -> int:
        """Its Transformer blocks, which are what takes a compiler long."""

    @abstractmethod
    def shapes(self) -> Shapes:
        """Each parameter's. A product's weight is (inputs, outputs)."""

    @abstractmethod
    def tokens(self, training: bool) -> int | None:
        """What a sample counts for in tokens/s, or None if it has no tokens."""

    @abstractmethod
    def operations(self, training: bool) -> float:
        """Floating-point operations in the products for one sample. Causal attention counts as half."""

    @abstractmethod
    def activations(self, training: bool) -> int:
        """Roughly how many numbers are live at once for one sample."""

    @abstractmethod
    def sample_bytes(self) -> int:
        """The most that an engine holds for one sample of the data."""

    @abstractmethod
    def small(self) -> "Network":
        """The same kind of network at the size of `--quick`."""


@dataclass(frozen=True)
class DenseNetwork(Network):
    """widths: of the input, each hidden layer and the output. One output is a binary logit, and more are classes.

    norm: puts a layer norm between each hidden product and its activation.
    dropout: its rate after each activation. Each engine draws its own masks.
    """

    widths: tuple[int, ...]
    activation: str = "relu"
    norm: bool = False
    dropout: float = 0.0

    def __post_init__(self) -> None:
        for width in self.widths:
            require_integer("A layer's width", width)
        require_choice("The activation", self.activation, ACTIVATIONS)

    def __str__(self) -> str:
        text = f"{'-'.join(map(str, self.widths))}, {self.activation}"
        text += ", layer norm" if self.norm else ""
        return f"{text}, dropout {self.dropout:g}" if self.dropout else text

    @property
    def input_width(self) -> int:
        return self.widths[0]

    @property
    def blocks(self) -> int:
        return 0

    @property
    def layers(self) -> int:
        """The hidden ones."""
        return len(self.widths) - 2

    @property
    def binary(self) -> bool:
        return self.widths[-1] == 1

    def shapes(self) -> Shapes:
        shapes: Shapes = {}
        for layer, (inputs, outputs) in enumerate(pairwise(self.widths)):
            shapes |= _linear(str(layer), inputs, outputs)
            if self.norm and layer < self.layers:
                shapes |= _norm(f"{layer}_norm", outputs)
        return shapes

    def tokens(self, training: bool) -> None:
        return None

    def operations(self, training: bool) -> float:
        """The inputs need no gradient."""
        forward = _product_operations(self.shapes())
        return 3 * forward - 2 * self.input_width * self.widths[1] if training else forward

    def activations(self, training: bool) -> int:
        return 3 * (sum(self.widths) if training else max(self.widths))

    def sample_bytes(self) -> int:
        return 4 * self.input_width + 40

    def small(self) -> "DenseNetwork":
        inputs, *hidden, outputs = (min(width, 64) for width in self.widths)
        return replace(self, widths=(inputs, *hidden[:2], outputs))


@dataclass(frozen=True)
class TransformerNetwork(Network):
    """A post-norm encoder-decoder with ReLU, sinusoidal positions, separate embeddings and no dropout."""

    vocabulary: int
    width: int
    heads: int
    layers: int
    feed_forward: int
    length: int

    def __post_init__(self) -> None:
        require_integer("The vocabulary", self.vocabulary, least=2)
        for name in ("width", "heads", "layers", "feed_forward", "length"):
            require_integer(f"The Transformer's {name}", getattr(self, name))
        if self.width % self.heads or self.width % 2:
            raise InputError(f"The width must be even and a multiple of the {self.heads} heads, got {self.width}.")

    def __str__(self) -> str:
        return (
            f"width {self.width}, {self.heads} heads, feed-forward {self.feed_forward}, {self.layers}+{self.layers} "
            f"layers, vocabulary {self.vocabulary:,}, {self.length} tokens a side"
        )

    @property
    def blocks(self) -> int:
        return 2 * self.layers

    def shapes(self) -> Shapes:
        width = self.width
        shapes: Shapes = {f"{side}_embedding.weight": (self.vocabulary, width) for side in ("source", "target")}
        encoder = {
            "attention": {"qkv": (width, 3 * width), "output": (width, width)},
            "feed_forward": {"0": (width, self.feed_forward), "1": (self.feed_forward, width)},
        }
        cross = {"query": (width, width), "key_value": (width, 2 * width), "output": (width, width)}
        for stack, parts in {"encoder": encoder, "decoder": encoder | {"cross_attention": cross}}.items():
            for layer in range(self.layers):
                for part, products in parts.items():
                    prefix = f"{stack}.{layer}.{part}"
                    for name, shape in products.items():
                        shapes |= _linear(f"{prefix}.{name}", *shape)
                    shapes |= _norm(f"{prefix}_norm", width)
        return shapes | _linear("output", width, self.vocabulary)

    def positions(self) -> NDArray[np.float64]:
        """(length, width): sines in the even columns and cosines in the odd."""
        angles = np.arange(self.length)[:, None] / 10000 ** (np.arange(0, self.width, 2) / self.width)
        return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(self.length, self.width)

    def tokens(self, training: bool) -> int:
        """Both sides in training, and the predicted side in inference."""
        return self.length * (2 if training else 1)

    def operations(self, training: bool) -> float:
        attention = 2.5 * self.layers * 4 * self.length * self.width
        return self.length * (_product_operations(self.shapes()) + attention) * (3 if training else 1)

    def activations(self, training: bool) -> int:
        layer = 22 * self.width + 2 * self.feed_forward
        return self.length * (layer * (self.layers if training else 1) + 2 * self.vocabulary)

    def sample_bytes(self) -> int:
        return 24 * self.length

    def small(self) -> "TransformerNetwork":
        return TransformerNetwork(vocabulary=50, width=32, heads=2, layers=1, feed_forward=64, length=16)


@dataclass(frozen=True)
class DecoderNetwork(Network):
    """A pre-norm causal language model: RMSNorm, rotary positions, SwiGLU, a tied embedding and no biases."""

    vocabulary: int
    width: int
    heads: int
    layers: int
    feed_forward: int
    length: int

    def __str__(self) -> str:
        return (
            f"decoder of width {self.width}, {self.heads} heads, SwiGLU {self.feed_forward}, {self.layers} layers, "
            f"RMSNorm, rotary, tied vocabulary {self.vocabulary:,}, {self.length} tokens"
        )

    @property
    def blocks(self) -> int:
        return self.layers

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    def shapes(self) -> Shapes:
        width, hidden = self.width, self.feed_forward
        block: Shapes = {
            "attention_norm.gain": (width,),
            "attention.qkv.weight": (width, 3 * width),
            "attention.output.weight": (width, width),
            "feed_forward_norm.gain": (width,),
            "feed_forward.gate.weight": (width, hidden),
            "feed_forward.up.weight": (width, hidden),
            "feed_forward.down.weight": (hidden, width),
        }
        blocks = {f"blocks.{layer}.{name}": shape for layer in range(self.layers) for name, shape in block.items()}
        return {"embedding.weight": (self.vocabulary, width), **blocks, "norm.gain": (width,)}

    def angles(self) -> NDArray[np.float64]:
        """(length, head_size / 2): by how much each position turns columns 2i and 2i + 1 of a query or a key."""
        return np.arange(self.length)[:, None] / ROTARY_BASE ** (np.arange(0, self.head_size, 2) / self.head_size)

    def tokens(self, training: bool) -> int:
        return self.length

    def operations(self, training: bool) -> float:
        attention = 0.5 * self.layers * 4 * self.length * self.width
        logits = 2 * self.width * self.vocabulary
        return self.length * (_product_operations(self.shapes()) + attention + logits) * (3 if training else 1)

    def activations(self, training: bool) -> int:
        layer = 12 * self.width + 4 * self.feed_forward
        return self.length * (layer * (self.layers if training else 1) + 3 * self.vocabulary)

    def sample_bytes(self) -> int:
        return 16 * self.length

    def small(self) -> "DecoderNetwork":
        return DecoderNetwork(vocabulary=50, width=32, heads=2, layers=2, feed_forward=48, length=16)


def parameter_count(network: Network) -> int:
    return sum(map(math.prod, network.shapes().values()))


def initial_weights(network: Network, seed: int) -> Weights:
    """Uniform within ±1/sqrt(inputs), as PyTorch's layers start. Embeddings have a deviation of 1/sqrt(width).

    Gains and biases are random too, so that an engine that leaves one out gives other outputs.
    """
    random = np.random.default_rng(seed)
    shapes = network.shapes()
    weights = {}
    for name, shape in shapes.items():
        layer = name.rpartition(".")[0]
        if layer.endswith("embedding"):
            bound = math.sqrt(3 / shape[1])
        else:
            bound = 0.1 if layer.endswith("norm") else shapes[f"{layer}.weight"][0] ** -0.5
        centre = 1 if name.endswith("gain") else 0
        values = random.random(shape, dtype=np.float32)
        values *= 2 * bound
        values += centre - bound
        weights[name] = values
    return weights


def _linear(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.weight": (inputs, outputs), f"{name}.bias": (outputs,)}


def _norm(name: str, width: int) -> Shapes:
    return {f"{name}.gain": (width,), f"{name}.bias": (width,)}


def _product_operations(shapes: Shapes) -> int:
    return sum(2 * math.prod(shape) for name, shape in shapes.items() if len(shape) == 2 and "embedding" not in name)

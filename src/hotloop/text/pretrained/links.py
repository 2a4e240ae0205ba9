"""How each of hotloop's parameters is made of a published model's tensors, and back."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError


@dataclass(frozen=True)
class Part:
    """One published tensor.

    shape: as it is published.
    transposed: it is (outputs, inputs), as PyTorch keeps a linear layer.
    rotary_head: the columns of each of its heads, if rotary positions pair their two halves. Ours pair neighbours.
    """

    name: str
    shape: tuple[int, ...]
    transposed: bool = False
    rotary_head: int = 0

    @property
    def own_shape(self) -> tuple[int, ...]:
        return self.shape[::-1] if self.transposed else self.shape

    def to_own(self, array: NDArray[Any]) -> NDArray[Any]:
        return self._paired(array.T if self.transposed else array, 2, -1)

    def to_published(self, array: NDArray[Any]) -> NDArray[Any]:
        array = self._paired(array, -1, 2)
        return array.T if self.transposed else array

    def _paired(self, array: NDArray[Any], *grid: int) -> NDArray[Any]:
        """Each head's columns, read as a grid of this shape and written out by the other axis."""
        if not self.rotary_head:
            return array
        heads = array.shape[-1] // self.rotary_head
        return array.reshape(*array.shape[:-1], heads, *grid).swapaxes(-1, -2).reshape(array.shape)


@dataclass(frozen=True)
class Link:
    """A parameter, whose columns are those of the parts side by side."""

    name: str
    parts: tuple[Part, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.parts[0].own_shape[:-1], sum(part.own_shape[-1] for part in self.parts)

    def to_own(self, read: Callable[[str], NDArray[Any]]) -> NDArray[Any]:
        arrays = [part.to_own(read(part.name)) for part in self.parts]
        return np.concatenate(arrays, -1) if len(arrays) > 1 else arrays[0]

    def to_published(self, array: NDArray[Any]) -> dict[str, NDArray[Any]]:
        pieces = np.split(array, np.cumsum([part.own_shape[-1] for part in self.parts])[:-1], -1)
        return {part.name: part.to_published(piece) for part, piece in zip(self.parts, pieces, strict=True)}


def table(own: str, published: str, rows: int, width: int) -> Iterator[Link]:
    yield Link(f"{own}.weight", (Part(f"{published}.weight", (rows, width)),))


def norm(own: str, published: str, width: int, bias: bool = True) -> Iterator[Link]:
    yield Link(f"{own}.gain", (Part(f"{published}.weight", (width,)),))
    if bias:
        yield Link(f"{own}.bias", (Part(f"{published}.bias", (width,)),))


def linear(
    own: str, inputs: int, widths: dict[str, int], *, bias: bool = True, transposed: bool = True, rotary_head: int = 0
) -> Iterator[Link]:
    """A product, from one published layer or from several of the given widths.

    rotary_head: for queries, keys and values, of which the first two are rotated.
    """
    weights, biases = [], []
    for place, (name, width) in enumerate(widths.items()):
        head = rotary_head if place < 2 else 0
        weights.append(Part(f"{name}.weight", (width, inputs) if transposed else (inputs, width), transposed, head))
        biases.append(Part(f"{name}.bias", (width,), False, head))
    yield Link(f"{own}.weight", tuple(weights))
    if bias:
        yield Link(f"{own}.bias", tuple(biases))


def require_parameters(links: Iterable[Link], weights: Mapping[str, NDArray[Any]]) -> None:
    """Of a model file, before the claims of its config cost any memory."""
    expected = 0
    for link in links:
        if weights[link.name].shape != link.shape:
            raise InputError(f"its {link.name} has shape {weights[link.name].shape}, and should have {link.shape}.")
        expected += 1
    if len(weights) > expected:
        raise InputError("it has parameters that its model lacks.")

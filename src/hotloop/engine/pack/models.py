"""One graph for models that differ only in their numbers. Those that differ become data, with a value for each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.engine.signature import Returned, tensors_of
from hotloop.errors import InputError
from hotloop.ir import ordered
from hotloop.nn import Layer, Scope
from hotloop.nn.scope import Parameter
from hotloop.ops import Tensor
from hotloop.ops.constants import fixed_array, for_each_member

_NUMBERS = ("number", "fixed")  # the attributes in which members may differ


class _UnlikeError(Exception):
    """The argument is the place of a model whose graph is not like the first one's."""


@dataclass(frozen=True)
class _ParameterOfMembers(Parameter):
    """variants: as each member's model declared it, with the offset of that member's seed."""

    variants: tuple[tuple[Parameter, int], ...] = ()

    @property
    def draws_independently(self) -> bool:
        return all(own.draws_independently for own, _ in self.variants)

    def draw(self, seed: int) -> NDArray[np.float32]:
        return np.stack([own.draw(seed + offset) for own, offset in self.variants])


@dataclass(frozen=True)
class MemberModels(Layer):
    """A model and an offset of the seed for each member. It is only ever the outermost layer."""

    models: tuple[Layer, ...]
    seed_offsets: tuple[int, ...]

    @property
    def forward(self) -> Callable[..., Any]:  # type: ignore[override]
        """It takes what its models take."""

        @wraps(self.models[0].forward)
        def forward(scope: Scope, *inputs: Any, **options: Any) -> Returned:
            try:
                return self._traced(scope, inputs, options, idle_dropout=False)
            except _UnlikeError:
                pass
            try:
                return self._traced(scope, inputs, options, idle_dropout=True)
            except _UnlikeError as error:
                raise InputError(
                    f"The model of member {error.args[0]} has other layers or sizes than that of member 0. Members may "
                    "differ only in numbers, such as rates of dropout, constants and initial weights."
                ) from None

        return forward

    def _traced(self, scope: Scope, inputs: Sequence[Any], options: Mapping[str, Any], idle_dropout: bool) -> Returned:
        traces: dict[int, tuple[Scope, Returned]] = {}
        for model in self.models:
            if id(model) not in traces:
                own = Scope(scope.training, _idle_dropout=idle_dropout)
                traces[id(model)] = own, model.forward(own, *inputs, **options)
        scopes, returned = zip(*(traces[id(model)] for model in self.models), strict=True)
        if not all(isinstance(x, Tensor) for each in returned for x in tensors_of(each).values()):
            return returned[0]  # for the signature to refuse
        _require_alike([[(x.name, x.shape, x.frozen) for x in each.parameters.values()] for each in scopes])
        _require_alike([list(tensors_of(each)) for each in returned])
        shared = {x.tensor: self._declared(scope, x.name, scopes) for x in scopes[0].parameters.values()}
        merged = _merged([list(tensors_of(each).values()) for each in returned], shared)
        return dict(zip(returned[0], merged, strict=True)) if isinstance(returned[0], Mapping) else merged[0]

    def _declared(self, scope: Scope, name: str, scopes: Sequence[Scope]) -> Tensor:
        first = scopes[0].parameters[name]
        if first.sparse:
            raise InputError(f"Parameter {name} is sparse, which a pack of members does not support.")
        if name not in scope.parameters:
            variants = tuple(zip((x.parameters[name] for x in scopes), self.seed_offsets, strict=True))
            scope.parameters[name] = _ParameterOfMembers(**vars(first), variants=variants)
        return scope.parameters[name].tensor


def _merged(roots: Sequence[Sequence[Tensor]], shared: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Like code makes its values in like order, so the graphs are walked side by side."""
    graphs = list(map(ordered, roots))
    _require_alike(map(_outline, graphs, roots))
    merged: dict[Tensor, Tensor] = {}
    for first, *others in zip(*graphs, strict=True):
        inputs = tuple(merged[x] for x in first.inputs)
        if any(
            x.attributes.get(key) != first.attributes[key]
            for key in _NUMBERS
            if key in first.attributes
            for x in others
        ):
            numbers = [x.attributes.get("number", fixed_array(x)) for x in (first, *others)]
            merged[first] = for_each_member(numbers, first.dtype)
        elif inputs != first.inputs:
            merged[first] = replace(first, inputs=inputs)
        else:
            merged[first] = shared.get(first, first)
    return [merged[root] for root in roots[0]]


def _outline(graph: Sequence[Tensor], roots: Sequence[Tensor]) -> list[object]:
    """All of a graph but its numbers."""
    places = {value: place for place, value in enumerate(graph)}

    def of(value: Tensor) -> object:
        settings = value.attributes if value.attributes.keys().isdisjoint(_NUMBERS) else None
        return value.op, value.rows, value.width, value.dtype, [places[x] for x in value.inputs], settings

    return [*map(of, graph), [places[root] for root in roots]]


def _require_alike(outlines: Iterable[object]) -> None:
    others = iter(outlines)
    first = next(others)
    for place, outline in enumerate(others, 1):
        if outline != first:
            raise _UnlikeError(place)

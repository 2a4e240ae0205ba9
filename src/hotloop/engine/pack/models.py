"""One graph for models that differ only in their numbers. Those that differ become data, with a value for each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, wraps
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop import nn
from hotloop.data.threads import in_threads
from hotloop.engine.signature import Returned, tensors_of
from hotloop.errors import InputError
from hotloop.ir import ordered
from hotloop.nn import Layer, Scope
from hotloop.nn.description import NotBuiltInError, describe
from hotloop.nn.scope import Parameter
from hotloop.ops import Tensor
from hotloop.ops.constants import Fixed, for_each_member

Number: TypeAlias = float | Fixed  # a constant, in which members may differ
Tracer: TypeAlias = Callable[[Layer, bool], "_Trace"]  # of a model, with or without idle dropout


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
        values = np.empty((len(self.variants), *self.shape), np.float32)

        def draw_member(number: int) -> None:
            own, offset = self.variants[number]
            values[number] = own.draw(seed + offset)

        in_threads(draw_member, range(len(values)), values.size if self.draws_independently else 0)
        return values


class _Trace:
    """One model's graph, from its inputs on. Like code makes its values in like order, so graphs compare by place."""

    def __init__(
        self, training: bool, inputs: Sequence[Any], options: Mapping[str, Any], model: Layer, idle_dropout: bool
    ) -> None:
        scope = Scope(training, _idle_dropout=idle_dropout)
        self.returned, self.parameters = model.forward(scope, *inputs, **options), scope.parameters
        self._given = [*inputs, *options.values()]
        self._roots = {name: x for name, x in tensors_of(self.returned).items() if isinstance(x, Tensor)}
        self._graph = ordered(self._roots.values(), stop=set(self._given).__contains__)
        self._constants = [value for value in self._graph if _number_of(value) is not None]
        self.numbers: list[Any] = list(map(_number_of, self._constants))

    @property
    def returns_tensors(self) -> bool:
        return len(self._roots) == len(tensors_of(self.returned))

    @cached_property
    def outline(self) -> list[object]:
        """All of it but its numbers."""
        places = {value: place for place, value in enumerate([*self._given, *self._graph])}

        def of(value: Tensor) -> object:
            settings = value.attributes if _number_of(value) is None else None
            return value.op, value.rows, value.width, value.dtype, list(map(places.get, value.inputs)), settings

        roots = [(name, places[x]) for name, x in self._roots.items()]
        return [_kinds_of(self.parameters), roots, *map(of, self._graph)]

    def for_members(self, parameters: Mapping[str, Parameter], numbers: Sequence[Sequence[Number]]) -> Returned:
        """What the model returned, from these parameters and with each member's own numbers."""
        merged = {x.tensor: parameters[name].tensor for name, x in self.parameters.items()}
        for value, (first, *others) in zip(self._constants, zip(*numbers, strict=True), strict=True):
            if any(x != first for x in others):
                each: list[Any] = [x.array if isinstance(x, Fixed) else x for x in (first, *others)]
                merged[value] = for_each_member(each, value.dtype)
        for value in self._graph:
            if any(x in merged for x in value.inputs):
                merged[value] = replace(value, inputs=tuple(merged.get(x, x) for x in value.inputs))
        roots = {name: merged.get(x, x) for name, x in self._roots.items()}
        return roots if isinstance(self.returned, Mapping) else roots[None]


@dataclass(frozen=True)
class _Differences:
    """Each member's parameters and numbers, which is all that its graph may have of its own."""

    idle_dropout: bool
    parameters: Sequence[Mapping[str, Parameter]]
    numbers: Sequence[Sequence[Number]]

    @classmethod
    def of(cls, models: Sequence[Layer], first: _Trace, trace: Tracer, idle_dropout: bool) -> Self:
        """No graph is kept: those of a whole pack would keep the garbage collector busy."""
        found = {id(models[0]): (first.parameters, first.numbers)}
        for place, model in enumerate(models):
            if id(model) not in found:
                own = trace(model, idle_dropout)
                if own.outline != first.outline:
                    raise _UnlikeError(place)
                found[id(model)] = own.parameters, own.numbers
        parameters, numbers = zip(*(found[id(model)] for model in models), strict=True)
        return cls(idle_dropout, parameters, numbers)

    def still_hold(self, first: _Trace) -> bool:
        """Whether the first member is as it was. After a build that failed, the inputs may have other widths."""
        return first.numbers == self.numbers[0] and _kinds_of(first.parameters) == _kinds_of(self.parameters[0])


@dataclass(frozen=True)
class MemberModels(Layer):
    """A model and an offset of the seed for each member. It is only ever the outermost layer.

    Models of built-in layers are all traced once for training and once for prediction, and later graphs take only the
    first. The user's own code may make anything of a batch's size, so then all are traced for each graph.
    """

    models: tuple[Layer, ...]
    seed_offsets: tuple[int, ...]
    # By `training`.
    _differences: dict[bool, _Differences] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def _are_built_in(self) -> bool:
        try:
            describe(self.models, nn)
        except NotBuiltInError:
            return False
        return True

    @property
    def forward(self) -> Callable[..., Any]:  # type: ignore[override]
        """It takes what its models take."""

        @wraps(self.models[0].forward)
        def forward(scope: Scope, *inputs: Any, **options: Any) -> Returned:
            return self._traced(scope, partial(_Trace, scope.training, inputs, options))

        return forward

    def _traced(self, scope: Scope, trace: Tracer) -> Returned:
        known = self._differences.get(scope.training)
        first = trace(self.models[0], known is not None and known.idle_dropout)
        if not first.returns_tensors:
            return first.returned  # for the signature to refuse
        if known is None or not self._are_built_in or not known.still_hold(first):
            first, known = self._compared(trace)
            self._differences[scope.training] = known
        for name, parameter in first.parameters.items():
            if parameter.sparse:
                raise InputError(f"Parameter {name} is sparse, which a pack of members does not support.")
            if name not in scope.parameters:
                variants = tuple(zip((x[name] for x in known.parameters), self.seed_offsets, strict=True))
                scope.parameters[name] = _ParameterOfMembers(**vars(parameter), variants=variants)
        return first.for_members(scope.parameters, known.numbers)

    def _compared(self, trace: Tracer) -> tuple[_Trace, _Differences]:
        """The first model's graph, and how the others differ. Dropout at a rate of 0 has ops only if that must be."""
        for idle_dropout in (False, True):
            first = trace(self.models[0], idle_dropout)
            try:
                return first, _Differences.of(self.models, first, trace, idle_dropout)
            except _UnlikeError as error:
                (place,) = error.args
        raise InputError(
            f"The model of member {place} has other layers or sizes than that of member 0. Members may "
            "differ only in numbers, such as rates of dropout, constants and initial weights."
        )


def _kinds_of(parameters: Mapping[str, Parameter]) -> list[object]:
    return [(x.name, x.shape, x.frozen) for x in parameters.values()]


def _number_of(value: Tensor) -> Number | None:
    return value.attributes.get("number", value.attributes.get("fixed"))

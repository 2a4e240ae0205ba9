"""What a model takes and what it returns: its inputs and outputs, each with a name, a type and a kind of rows.

A batch has a row for each example, and for each *side* a row for each token. A side is an input of sequences together
with those that are aligned with it.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from hotloop.errors import InputError
from hotloop.ir import DType, Rows, ordered
from hotloop.nn import Input, Layer, Scope, Sequences
from hotloop.ops import Tensor
from hotloop.ops.memory import buffer
from hotloop.ops.sequences import sequence_rows
from hotloop.ops.tensor import row_index

Key: TypeAlias = str | int | None  # an input's name in a dict, its place in a tuple, or None for X itself
Returned: TypeAlias = Any  # by a model: a tensor, or a dict of them by name


def label(name: str, key: Key) -> str:
    """A part of the caller's data, as the caller would write it."""
    return name if key is None else f"{name}[{key!r}]"


def token_rows(side: int, size: int) -> Rows:
    """The rows of a matrix that has one for each token of this side."""
    return Rows(size, f"tokens {side}")


@dataclass(frozen=True)
class Field:
    """One input. `side` is None if it has a row for each example. `table` names its data on the device."""

    key: Key
    dtype: DType
    width: int
    side: int | None
    table: str

    @property
    def label(self) -> str:
        return label("X", self.key)


@dataclass(frozen=True)
class Output:
    """One output. `name` is None if the model returns no dict, and `side` if it has a row for each example.

    needs: the inputs that it depends on.
    """

    name: str | None
    width: int
    side: int | None
    needs: tuple[Key, ...]

    def within(self, returned: Returned) -> Tensor:
        return returned if self.name is None else returned[self.name]


@dataclass(frozen=True)
class Signature:
    """A model's inputs, in the order of its arguments, with nothing left out of their declarations."""

    inputs: Mapping[Key, Input]

    @classmethod
    def unnamed(cls, model: Layer, width: int | None) -> "Signature":
        """For a matrix of this width or, with None, for a tuple with sequences of ids for each argument."""
        if width is not None:
            return cls({None: Input("numbers", width, sequences=False)})
        required = [x for x in _arguments(model) if x.kind is x.POSITIONAL_OR_KEYWORD and x.default is x.empty]
        return cls(dict.fromkeys(range(len(required)), Input("ids", 1, sequences=True)))

    @classmethod
    def named(cls, model: Layer, inputs: Mapping[str, Input]) -> "Signature":
        """For a dict. The order of its items makes no difference."""
        for name, declared in inputs.items():
            if declared.aligned_with is None:
                continue
            other = inputs.get(declared.aligned_with)
            if other is None or not other.sequences or other.aligned_with is not None:
                raise InputError(
                    f"Input {name!r} must be aligned with an input of sequences that is aligned with no other, "
                    f"got {declared.aligned_with!r}."
                )
        in_order = [x.name for x in _arguments(model) if x.name in inputs]
        return cls({name: inputs[name] for name in (*in_order, *sorted(inputs))})

    @cached_property
    def is_named(self) -> bool:
        return any(isinstance(key, str) for key in self.inputs)

    @property
    def matrix_width(self) -> int | None:
        """The columns of X, if it is one matrix."""
        return self.inputs[None].width if None in self.inputs else None

    @cached_property
    def sides(self) -> list[int]:
        """For each side, the number of the input that the others are aligned with."""
        return [number for number, x in enumerate(self.inputs.values()) if x.sequences and x.aligned_with is None]

    @cached_property
    def fields(self) -> list[Field]:
        keys, fields = list(self.inputs), []
        for number, (key, x) in enumerate(self.inputs.items()):
            side = self.sides.index(keys.index(x.aligned_with or key)) if x.sequences else None
            dtype = DType.INT if x.kind == "ids" else DType.REAL
            fields.append(Field(key, dtype, x.width or 1, side, f"{x.kind} {number}"))
        return fields

    def __str__(self) -> str:
        if self.is_named:
            return f"a dict of {', '.join(map(repr, self.inputs))}"
        return "a tuple of sequences" if self.matrix_width is None else f"{self.matrix_width} columns"

    def sample(self, count: int = 2) -> list[Any]:
        """Arguments of so many examples, from which the shapes of the model's parameters and outputs follow."""
        examples = sequence_rows(count) if self.sides else Rows(count, "rows")
        positions = [row_index(token_rows(side, 2 * count)) for side in range(len(self.sides))]
        arguments: list[Any] = []
        for field in self.fields:
            rows = examples if field.side is None else positions[field.side].rows
            values = buffer("sample", rows, field.width, field.dtype)
            arguments.append(values if field.side is None else Sequences(values, positions[field.side], count, 2))
        return arguments

    def forward(self, model: Layer, scope: Scope, arguments: Sequence[Any], is_first: bool = False) -> Returned:
        """Traces the model, with an argument for each input. The first trace tries out how X was read."""
        by_name = dict(zip(map(str, self.inputs), arguments, strict=True)) if self.is_named else {}
        by_place = () if self.is_named else arguments
        try:
            inspect.signature(model.forward).bind(scope, *by_place, **by_name)
        except TypeError as error:
            advice = (
                f"X is {self}, and each goes to the argument of its name"
                if self.is_named
                else "Give a sequence model X as a tuple, with the token ids of each input, or name them in a dict"
            )
            raise InputError(f"X does not suit {type(model).__name__}.forward ({error}). {advice}.") from None
        with self._explaining(arguments) if is_first and self.is_named else nullcontext():
            returned = model.forward(scope, *by_place, **by_name)
        tensors = tensors_of(returned).values()
        are_named = not isinstance(returned, Mapping) or all(isinstance(name, str) for name in returned)
        if not (tensors and are_named and all(isinstance(x, Tensor) and x.rows.name for x in tensors)):
            raise InputError(
                f"The model must return a tensor with a row for each input row, got {returned!r}. "
                "Several go in a dict, by name."
            )
        return returned

    def outputs_of(self, returned: Returned, sample: Sequence[Any]) -> dict[str | None, Output]:
        """What the model returned for its `sample`."""
        sides = {values_of(sample[number]).rows: side for side, number in enumerate(self.sides)}
        outputs = {}
        for name, x in tensors_of(returned).items():
            used = set(ordered([x]))
            rows = {value.attributes.get("rows", value.rows) for value in used}  # a count of live rows names them
            lengths = {self.sides[sides[each]] for each in rows & sides.keys()}  # the inputs that give those rows
            needs = (key for at, key in enumerate(self.inputs) if at in lengths or values_of(sample[at]) in used)
            outputs[name] = Output(name, x.width, sides.get(x.rows), tuple(needs))
        return outputs

    @contextmanager
    def _explaining(self, arguments: Sequence[Any]) -> Iterator[None]:
        """Adds to a model's error what each input was taken for, if that may be the cause."""
        try:
            yield
        except (InputError, AttributeError, TypeError) as error:
            is_of_an_input = any(getattr(error, "obj", None) is x for x in arguments) or "'Sequences'" in str(error)
            if not (is_of_an_input or isinstance(error, InputError)):
                raise
            forms = ", ".join(f"{name!r} as {_form_of(x)}" for name, x in self.inputs.items())
            advice = "To change that, give `inputs` an hl.nn.Input with kind, sequences=True or aligned_with"
            raise InputError(f"{str(error).rstrip('.')}. X was read with {forms}. {advice}.") from error


def values_of(argument: Any) -> Tensor:
    """The tensor that holds an input's data."""
    return argument.values if isinstance(argument, Sequences) else argument


def tensors_of(returned: Returned) -> dict[str | None, Tensor]:
    return dict(returned) if isinstance(returned, Mapping) else {None: returned}


def in_words(outputs: Mapping[str | None, object]) -> str:
    """A model's outputs, for an error."""
    return "one tensor, with no name" if None in outputs else ", ".join(map(repr, outputs))


def _arguments(model: Layer) -> list[inspect.Parameter]:
    """Those of `forward`, after the scope."""
    return list(inspect.signature(model.forward).parameters.values())[1:]


def _form_of(x: Input) -> str:
    if not x.sequences:
        return f"rows of {x.width} {x.kind}"
    return f"sequences of {x.kind}" + (f" aligned with {x.aligned_with!r}" if x.aligned_with else "")

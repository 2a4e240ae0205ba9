"""A model with its numbers on a device: what training and prediction share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hotloop.backends.protocol import Array, Backend
from hotloop.compiler.simplify import rewrite
from hotloop.distributed import world
from hotloop.engine.groups import trained_groups
from hotloop.engine.parameters import ParameterStore
from hotloop.errors import InputError
from hotloop.ir import DType, Rows, ordered
from hotloop.nn import Layer, Scope, Sequences
from hotloop.ops import Tensor
from hotloop.ops.memory import buffer
from hotloop.ops.tensor import constant, row_index
from hotloop.optim import Optimizer


def token_rows(number: int, size: int) -> Rows:
    """The rows of a sequence model's input of this number."""
    return Rows(size, f"tokens {number}")


def sample_inputs(model: Layer, input_width: int | None) -> list[Any]:
    """Inputs from which the shapes of the parameters follow: rows of this width, or with None, sequences."""
    if input_width is not None:
        return [buffer("sample", Rows(2, "rows"), input_width)]
    _, *inputs = inspect.signature(model.forward).parameters.values()
    count = sum(each.kind is each.POSITIONAL_OR_KEYWORD and each.default is each.empty for each in inputs)
    columns = [buffer("sample", token_rows(number, 4), dtype=DType.INT) for number in range(count)]
    return [Sequences(ids, row_index(ids.rows), 2, 2) for ids in columns]


class Network:
    """
    vocabularies: for each input of a sequence model, how many ids it can look up.
    output_side: the input that has a token for each row of the output, if one has.
    groups: the parameters that are trained, in the order of the store's segments.
    """

    def __init__(
        self,
        model: Layer,
        input_width: int | None,
        backend: Backend,
        seed: int,
        optimizer: Optimizer,
        frozen: Sequence[str],
    ) -> None:
        self.model, self.backend = model, backend
        scope, sample = Scope(training=True), sample_inputs(model, input_width)
        outputs = [_forward(model, Scope(training, parameters=scope.parameters), sample) for training in (True, False)]
        self.output_width = outputs[0].width
        ids = [each.ids for each in sample if isinstance(each, Sequences)]
        lookups = [value.inputs for value in ordered(outputs) if value.op == "take"]
        self.vocabularies = [min((x.rows.size for x, at in lookups if at is each), default=2**31) for each in ids]
        self.output_side = next((number for number, each in enumerate(ids) if each.rows == outputs[0].rows), None)
        self.groups = trained_groups(scope.parameters, outputs[0], optimizer, frozen)
        self.store = ParameterStore(scope.parameters, [group.names for group in self.groups], outputs, backend)
        self.store.initialize(seed)
        self.buffers: dict[str, Array] = self.store.buffers
        self._scalars: dict[str, float] = {}
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        """All ranks shuffle by one key, and each has its own dropout masks."""
        keys = np.random.SeedSequence(seed).generate_state(world().size).view(np.int32)
        self.key = int(keys[0])
        self.set("seed", int(keys[world().rank]))

    def trace(
        self,
        inputs: Sequence[Any],
        live: Mapping[Rows, Tensor],
        finish: Callable[[Tensor], Sequence[Tensor]],
        training: bool,
    ) -> list[Tensor]:
        """The graph of `finish(model(*inputs))`, over the parameters as they are stored.

        live: for each kind of the batch's rows, how many are live. Of any other kind, all are.
        """

        def counted(value: Tensor) -> Tensor:
            if value.op != "live_rows":
                return value
            rows = value.attributes["rows"]
            return live[rows] if rows in live else constant(rows.size, DType.INT)

        outputs = _forward(self.model, Scope(training, parameters=dict(self.store.parameters)), inputs)
        return self.store.in_stored_layout(rewrite(finish(outputs), counted))

    def set(self, name: str, number: float) -> None:
        """Sets a scalar buffer that only the host writes: an integer one for an int, and a real one for a float."""
        if name not in self.buffers:
            self.buffers[name] = self.backend.zeros((1, 1), np.int32 if isinstance(number, int) else np.float32)
        if self._scalars.get(name) != number:
            self.backend.fill(self.buffers[name], number)
            self._scalars[name] = number


def _forward(model: Layer, scope: Scope, inputs: Sequence[Any]) -> Tensor:
    try:
        inspect.signature(model.forward).bind(scope, *inputs)
    except TypeError as error:
        advice = "Give a sequence model X as a tuple, with the token ids of each input"
        raise InputError(f"X does not suit {type(model).__name__}.forward ({error}). {advice}.") from None
    outputs = model.forward(scope, *inputs)
    if not isinstance(outputs, Tensor) or not outputs.rows.name:
        raise InputError(f"The model must return a tensor with a row for each input row, got {outputs!r}.")
    return outputs

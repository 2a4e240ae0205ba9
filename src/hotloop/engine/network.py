"""A model with its numbers on a device: what training and prediction share."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hotloop.backends.protocol import Array, Backend
from hotloop.compiler.simplify import rewrite
from hotloop.distributed import world
from hotloop.engine.groups import trained_groups
from hotloop.engine.lookups import clamped, limits_of
from hotloop.engine.objective import Objective
from hotloop.engine.pack.models import MemberModels
from hotloop.engine.parameters import ParameterStore
from hotloop.engine.signature import Output, Returned, Signature, in_words, label, tensors_of
from hotloop.errors import InputError
from hotloop.ir import DType, Rows, ordered
from hotloop.nn import Layer, Scope
from hotloop.nn.scope import Parameter
from hotloop.ops import Tensor, row_sum
from hotloop.ops.memory import name_of
from hotloop.ops.reductions import column_sum
from hotloop.ops.tensor import constant
from hotloop.optim import Optimizer

_REDUCE_PAIRS = 'Reduce what ops.pairwise gives to a loss for each row, and return that with the loss "mean"'


class Network:
    """
    outputs, training_outputs: what the model returns in prediction and in training, by name.
    limits: for each input, what its tables have rows for.
    groups: the parameters that are trained, in the order of the store's segments.
    key: from which the shuffles follow. A pack has a list, with one for each member.
    for_prediction: a last rewrite of the graphs that do not train. The moving average of sparse tables needs one.
    weight_buffers: the names of the buffers from which those graphs read the weights.
    """

    def __init__(
        self,
        model: Layer,
        signature: Signature,
        objective: Objective,
        backend: Backend,
        seed: int,
        optimizer: Optimizer,
        frozen: Sequence[str],
    ) -> None:
        if backend.member_axis and signature.sides:
            raise InputError("A pack of members takes rows, and X has sequences. Train each model by itself.")
        self.model, self.signature, self.objective, self.backend = model, signature, objective, backend
        scope, sample = Scope(training=True), signature.sample()
        trained = signature.forward(model, scope, sample, is_first=True)
        predicted = signature.forward(model, Scope(training=False, parameters=scope.parameters), sample)
        self.training_outputs, self.outputs = (signature.outputs_of(x, sample) for x in (trained, predicted))
        outputs = [*tensors_of(trained).values(), *tensors_of(predicted).values()]
        if any(x.op == "live_rows" for x in ordered(outputs)):  # it looks across the batch
            self._require_fixed_widths(scope.parameters)
        self.limits = limits_of(sample, outputs)
        scored = (column_sum(row_sum(x.within(trained))) for x in objective.scored(self.training_outputs))
        self.groups = trained_groups(scope.parameters, reduce(add, scored), optimizer, frozen)
        self.store = ParameterStore(scope.parameters, [group.names for group in self.groups], outputs, backend)
        self.buffers: dict[str, Array] = self.store.buffers
        self.for_prediction: Callable[[list[Tensor]], list[Tensor]] = list
        self.weight_buffers = set(map(name_of, self.store.stored.values()))
        self._scalars: dict[str, float | list[Any]] = {}
        self.reseed(seed)

    @property
    def output(self) -> Output:
        """The only output, for work that cannot choose among several."""
        if None not in self.outputs:
            raise InputError(f"This needs a model that returns one tensor, and it returns {in_words(self.outputs)}.")
        return self.outputs[None]

    @property
    def vocabularies(self) -> list[int]:
        """For each input, how many ids its first column can look up. An input of real numbers has none."""
        fields = zip(self.signature.fields, self.limits, strict=True)
        return [limits.of_column(0).stop if field.dtype is DType.INT else 0 for field, limits in fields]

    def reseed(self, seed: int) -> None:
        """All ranks shuffle by one key, and each has its own dropout masks."""
        of_members = self.model.seed_offsets if isinstance(self.model, MemberModels) else [0]
        drawn = [np.random.SeedSequence(seed + offset).generate_state(world().size) for offset in of_members]
        keys = np.reshape(drawn, (*self.backend.member_axis, -1)).view(np.int32)
        self.key = keys[..., 0].tolist()
        self.set("seed", keys[..., world().rank].tolist())

    def trace(
        self,
        inputs: Sequence[Any],
        live: Mapping[Rows, Tensor],
        finish: Callable[[Returned], Sequence[Tensor]],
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

        returned = self.signature.forward(self.model, Scope(training, parameters=dict(self.store.parameters)), inputs)
        _require_widths(returned, self.training_outputs if training else self.outputs)
        graph = self.store.in_stored_layout(rewrite(clamped(finish(returned), inputs), counted))
        return graph if training else self.for_prediction(graph)

    def set(self, name: str, number: float | list[Any]) -> None:
        """Sets a scalar buffer that only the host writes: an integer one for an int, and a real one for a float.

        A list has a number for each member.
        """
        if self._scalars.get(name) == number:
            return
        values = np.array(number)[..., None, None]
        if name not in self.buffers:
            self.buffers[name] = self.backend.zeros(values.shape, np.int32 if values.dtype.kind == "i" else np.float32)
        if isinstance(number, list):
            self.backend.write(self.buffers[name], values)
        else:
            self.backend.fill(self.buffers[name], number)
        self._scalars[name] = number

    def new_scalar(self, dtype: DTypeLike) -> Array:
        """A zero for programs to write. Each member has its own."""
        return self.backend.zeros((*self.backend.member_axis, 1, 1), dtype)

    def read_scalar(self, array: Array) -> Any:
        """A Python number, or a list with that of each member."""
        return self.backend.read(array)[..., 0, 0].tolist()

    def _require_fixed_widths(self, parameters: Mapping[str, Parameter]) -> None:
        """By a trace for another size of batch, before any data is checked against the widths of the first."""
        scope = Scope(training=True)
        _require_widths(self.signature.forward(self.model, scope, self.signature.sample(3)), self.training_outputs)
        for name, parameter in scope.parameters.items():
            if name in parameters and parameter.shape != parameters[name].shape:
                raise InputError(f"The shape of parameter {name} changes with the batch. {_REDUCE_PAIRS}.")


def _require_widths(returned: Returned, outputs: Mapping[str | None, Output]) -> None:
    for name, output in outputs.items():
        if output.within(returned).width != output.width:
            raise InputError(f"The width of {label('the output', name)} changes with the batch. {_REDUCE_PAIRS}.")

"""Parameters, gradients and optimizer state as flat buffers with named views."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from hotloop.backends.protocol import Array, Backend
from hotloop.compiler.simplify import rewrite
from hotloop.data.arrays import as_array, is_on_gpu
from hotloop.data.threads import in_threads
from hotloop.errors import InputError
from hotloop.ir import DType, Rows, consumers, ordered
from hotloop.nn.scope import Parameter
from hotloop.ops import Tensor, matmul
from hotloop.ops.memory import buffer, name_of
from hotloop.sizes import ceil_div

FLAT_WIDTH = 256  # the flat buffers are matrices of this width, and each parameter starts a new row


class ParameterStore:
    """Owns the layout: order, padding, and which weights are kept transposed. Callers see plain named arrays.

    A weight that is only ever multiplied from the right is kept transposed, so that the forward product sums along
    the contiguous axis of both operands, which tensor cores need for their full rate in TF32.
    """

    def __init__(self, parameters: Iterable[Parameter], outputs: Sequence[Tensor], backend: Backend) -> None:
        self.parameters = {parameter.name: parameter for parameter in parameters}
        if not self.parameters:
            raise InputError("The model has no parameters to train.")
        self._backend = backend
        users = consumers(ordered(outputs))
        self._transposed = {
            name
            for name, parameter in self.parameters.items()
            if len(parameter.shape) == 2 and _only_right_factor(parameter.tensor, users.get(parameter.tensor, []))
        }
        self.stored: dict[str, Tensor] = {}  # each parameter as the graphs see it
        self._spans: dict[str, slice] = {}  # its rows of a flat buffer
        rows = 0
        for name, parameter in self.parameters.items():
            height, width = parameter.tensor.shape
            if name in self._transposed:
                height, width = width, height
            self.stored[name] = buffer(f"parameter/{name}", Rows(height), width)
            self._spans[name] = slice(rows, rows + ceil_div(math.prod(self._padded(name)), FLAT_WIDTH))
            rows = self._spans[name].stop
        self.rows = Rows(rows, "parameters")
        self.buffers: dict[str, Array] = {}
        self.allocate("parameter")
        if backend.precision == "bf16":
            self.allocate("mirror", ml_dtypes.bfloat16)

    def allocate(self, family: str, dtype: Any = np.float32) -> None:
        """Adds a flat buffer of zeros named `family`, and its views named `family/parameter`."""
        self.buffers[family] = self._backend.zeros((self.rows.size, FLAT_WIDTH), dtype)
        self.buffers |= {f"{family}/{name}": self._view(self.buffers[family], name) for name in self.parameters}

    def flat(self, family: str, dtype: DType = DType.REAL) -> Tensor:
        return buffer(family, self.rows, FLAT_WIDTH, dtype)

    def spans(self, family: str) -> dict[str, slice]:
        """The rows of a flat buffer that each of its views lies in."""
        return {f"{family}/{name}": span for name, span in self._spans.items()}

    def row_flags(self, names: Iterable[str]) -> NDArray[np.float32]:
        """One column: 1 in the flat rows of the named parameters, 0 in the others."""
        flags = np.zeros((self.rows.size, 1), np.float32)
        for name in names:
            flags[self._spans[name]] = 1
        return flags

    def in_stored_layout(self, roots: Sequence[Tensor]) -> list[Tensor]:
        """A traced graph, reading the parameters as they are stored."""

        def rule(value: Tensor) -> Tensor:
            name = _parameter_name(value)
            if name is not None:
                return self.stored[name]
            if value.op == "matmul" and _parameter_name(value.inputs[1]) in self._transposed:
                return matmul(*value.inputs, transpose_b=True)
            return value

        return rewrite(roots, rule)

    def read(self, family: str = "parameter") -> dict[str, NDArray[np.float32]]:
        flat = self._backend.read(self.buffers[family])
        names = list(self.parameters)
        return dict(zip(names, in_threads(lambda x: self._plain(flat, x).copy(), names, flat.size), strict=True))

    def initialize(self, seed: int) -> None:
        in_order = {name: x.draw(seed) for name, x in self.parameters.items() if not x.draws_independently}
        self._replace(
            "parameter", lambda name: in_order[name] if name in in_order else self.parameters[name].draw(seed)
        )

    def write(self, values: Mapping[str, Any], family: str = "parameter") -> None:
        """Sets the named parameters, and none of them if any is wrong."""
        arrays = {}
        for name, given in values.items():
            if name not in self.parameters:
                raise InputError(f"The model has no parameter {name!r}. It has {', '.join(self.parameters)}.")
            array = as_array(given, f"Parameter {name}")
            shape = self.parameters[name].shape
            if array.shape != shape:
                raise InputError(f"Parameter {name} has shape {shape}, got {array.shape}.")
            arrays[name] = array.get() if is_on_gpu(array) else array
        if len(arrays) < len(self.parameters):
            earlier = self._backend.read(self.buffers[family])
            arrays = {name: self._plain(earlier, name) for name in self.parameters} | arrays
        self._replace(family, arrays.__getitem__)

    def _replace(self, family: str, values_of: Callable[[str], NDArray[Any]]) -> None:
        """Padding starts from zeros again, since a run that diverged leaves NaN there too."""
        families = [family, "mirror"] if family == "parameter" and "mirror" in self.buffers else [family]
        flat, *mirrors = (np.zeros(self.buffers[x].shape, self.buffers[x].dtype) for x in families)

        def place(name: str) -> None:
            self._plain(flat, name)[...] = values_of(name)
            for mirror in mirrors:
                mirror[self._spans[name]] = flat[self._spans[name]]

        in_threads(place, list(self.parameters), flat.size)
        for name, values in zip(families, (flat, *mirrors), strict=True):
            self._backend.write(self.buffers[name], values)

    def _padded(self, name: str) -> tuple[int, ...]:
        return tuple(map(self._backend.padded, self.stored[name].shape))

    def _view(self, flat: Array, name: str) -> Array:
        shape = self._padded(name)
        return flat[self._spans[name]].reshape(-1)[: math.prod(shape)].reshape(shape)

    def _plain(self, flat: NDArray[Any], name: str) -> NDArray[Any]:
        """A view of one parameter in a host copy of a flat buffer, in the shape that its layer declared."""
        height, width = self.stored[name].shape
        matrix = self._view(flat, name)[:height, :width]
        if len(self.parameters[name].shape) == 1:
            return matrix[0]
        return matrix.T if name in self._transposed else matrix


def _parameter_name(value: Tensor) -> str | None:
    if value.op != "buffer":
        return None
    family, _, name = name_of(value).partition("/")
    return name if family == "parameter" else None


def _only_right_factor(weight: Tensor, users: list[Tensor]) -> bool:
    return all(x.op == "matmul" and x.inputs[0] is not weight and not x.attributes["transpose_b"] for x in users)

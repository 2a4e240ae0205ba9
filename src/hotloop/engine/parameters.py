"""Parameters, gradients and optimizer state as flat buffers with named views."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Segment:
    """Parameters that lie side by side in every flat buffer that has them, so that one kernel can update them."""

    number: int
    heights: Mapping[str, int]  # each one's flat rows

    @property
    def rows(self) -> Rows:
        return Rows(sum(self.heights.values()), self.own("parameters"))

    def own(self, name: str) -> str:
        """The name of this segment's part of a family, or of a setting of its own."""
        return f"{name} {self.number}" if self.number else name

    def flat(self, family: str, dtype: DType = DType.REAL) -> Tensor:
        return buffer(self.own(family), self.rows, FLAT_WIDTH, dtype)

    def row_flags(self, chosen: Callable[[str], bool]) -> NDArray[np.float32]:
        """One column: 1 in the flat rows of the chosen parameters, 0 in the others."""
        flags = np.array(list(map(chosen, self.heights)), np.float32)
        return np.repeat(flags, list(self.heights.values()))[:, None]


class ParameterStore:
    """Owns the layout: order, padding, and which weights are kept transposed. Callers see plain named arrays.

    A *family*, such as "gradient", is one flat buffer with a matrix for each parameter of some segments.

    A weight that is only ever multiplied from the right is kept transposed, so that the forward product sums along
    the contiguous axis of both operands, which tensor cores need for their full rate in TF32.

    groups: the names in each segment of `trained`. The other parameters are frozen, and make one last segment.
    """

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        groups: Sequence[Sequence[str]],
        outputs: Sequence[Tensor],
        backend: Backend,
    ) -> None:
        self.parameters = dict(parameters)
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
        for name, parameter in self.parameters.items():
            height, width = parameter.tensor.shape
            if name in self._transposed:
                height, width = width, height
            self.stored[name] = buffer(f"parameter/{name}", Rows(height), width)
        in_groups = {name for names in groups for name in names}
        frozen = [name for name in self.parameters if name not in in_groups]
        segments = [self._segment(number, names) for number, names in enumerate([*groups, frozen]) if names]
        self.trained = segments[: len(groups)]
        self.buffers: dict[str, Array] = {}
        self.families: dict[str, Array] = {}
        self._spans: dict[str, dict[str, slice]] = {}  # in each family, each parameter's rows
        self.allocate("parameter", segments)
        if backend.precision == "bf16":
            self.allocate("mirror", segments, ml_dtypes.bfloat16)

    def allocate(self, family: str, segments: Iterable[Segment], dtype: Any = np.float32) -> None:
        """Adds a family of zeros. Graphs name a segment's part of it by `Segment.flat`, and a matrix by `matrix`."""
        parts, spans, rows = {}, {}, 0
        for segment in segments:
            parts[segment.own(family)] = slice(rows, rows + segment.rows.size)
            for name, height in segment.heights.items():
                spans[name] = slice(rows, rows + height)
                rows += height
        flat = self.families[family] = self._backend.zeros((rows, FLAT_WIDTH), dtype)
        self._spans[family] = spans
        self.buffers |= {name: flat[span] for name, span in parts.items()}
        self.buffers |= {f"{family}/{name}": self._view(flat[span], name) for name, span in spans.items()}

    def matrix(self, name: str, family: str, dtype: DType = DType.REAL) -> Tensor:
        return buffer(f"{family}/{name}", self.stored[name].rows, self.stored[name].width, dtype)

    def names(self, family: str) -> list[str]:
        """The parameters that a family has, in the model's order."""
        return [name for name in self.parameters if name in self._spans[family]]

    def spans(self, family: str) -> dict[str, slice]:
        """The rows of a flat buffer that each of its views lies in."""
        return {f"{family}/{name}": span for name, span in self._spans[family].items()}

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
        flat = self._backend.read(self.families[family])
        names = self.names(family)
        copies = in_threads(lambda name: self._plain(flat, family, name).copy(), names, flat.size)
        return dict(zip(names, copies, strict=True))

    def initialize(self, seed: int) -> None:
        in_order = {name: x.draw(seed) for name, x in self.parameters.items() if not x.draws_independently}
        self._replace(
            "parameter", lambda name: in_order[name] if name in in_order else self.parameters[name].draw(seed)
        )

    def write(self, values: Mapping[str, Any], family: str = "parameter") -> None:
        """Sets the named parameters, and none of them if any is wrong. Those that the family lacks are passed over."""
        arrays = {}
        for name, given in values.items():
            if name not in self.parameters:
                raise InputError(f"The model has no parameter {name!r}. It has {', '.join(self.parameters)}.")
            array = as_array(given, f"Parameter {name}")
            shape = self.parameters[name].shape
            if array.shape != shape:
                raise InputError(f"Parameter {name} has shape {shape}, got {array.shape}.")
            arrays[name] = array.get() if is_on_gpu(array) else array
        if kept := [name for name in self.names(family) if name not in arrays]:
            earlier = self._backend.read(self.families[family])
            arrays |= {name: self._plain(earlier, family, name) for name in kept}
        self._replace(family, arrays.__getitem__)

    def _replace(self, family: str, values_of: Callable[[str], NDArray[Any]]) -> None:
        """Padding starts from zeros again, since a run that diverged leaves NaN there too."""
        families = [family, "mirror"] if family == "parameter" and "mirror" in self.families else [family]
        flat, *mirrors = (np.zeros(self.families[x].shape, self.families[x].dtype) for x in families)
        spans = self._spans[family]

        def place(name: str) -> None:
            self._plain(flat, family, name)[...] = values_of(name)
            for mirror in mirrors:
                mirror[spans[name]] = flat[spans[name]]

        in_threads(place, self.names(family), flat.size)
        for name, values in zip(families, (flat, *mirrors), strict=True):
            self._backend.write(self.families[name], values)

    def _segment(self, number: int, names: Iterable[str]) -> Segment:
        return Segment(number, {name: ceil_div(math.prod(self._padded(name)), FLAT_WIDTH) for name in names})

    def _padded(self, name: str) -> tuple[int, ...]:
        return tuple(map(self._backend.padded, self.stored[name].shape))

    def _view(self, flat_rows: Array, name: str) -> Array:
        shape = self._padded(name)
        return flat_rows.reshape(-1)[: math.prod(shape)].reshape(shape)

    def _plain(self, flat: NDArray[Any], family: str, name: str) -> NDArray[Any]:
        """A view of one parameter in a host copy of a flat buffer, in the shape that its layer declared."""
        height, width = self.stored[name].shape
        matrix = self._view(flat[self._spans[family][name]], name)[:height, :width]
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

"""Parameters, gradients and optimizer state as flat buffers with named views."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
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
_ELEMENTS_IN_A_PIECE = 1 << 22  # of a sparse table, on its way to or from the device


def rows_in_a_piece(width: int) -> int:
    return max(1, _ELEMENTS_IN_A_PIECE // width)


@dataclass(frozen=True)
class Segment:
    """Parameters that lie side by side in every flat buffer that has them, so that one kernel can update them.

    sparse: it is one sparse table. That has no mirror and no flat gradient, and no step passes over it.
    """

    number: int
    heights: Mapping[str, int]  # each one's flat rows
    sparse: bool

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

    groups: the names in each segment of `trained`. The other parameters are frozen, and make the last segments.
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
        for name, parameter in self.parameters.items():
            if parameter.sparse:
                _require_only_lookups(name, users.get(parameter.tensor, []))
        self._transposed = {
            name
            for name, parameter in self.parameters.items()
            if len(parameter.shape) == 2
            and not parameter.sparse
            and _only_right_factor(parameter.tensor, users.get(parameter.tensor, []))
        }
        self.stored: dict[str, Tensor] = {}  # each parameter as the graphs see it
        for name, parameter in self.parameters.items():
            height, width = parameter.tensor.shape
            if name in self._transposed:
                height, width = width, height
            self.stored[name] = buffer(f"parameter/{name}", Rows(height), width)
        in_groups = {name for names in groups for name in names}
        frozen = [name for name in self.parameters if name not in in_groups]
        frozen_tables = [[name] for name in frozen if self.parameters[name].sparse]
        frozen_others = [name for name in frozen if not self.parameters[name].sparse]
        members = [*groups, frozen_others, *frozen_tables]
        segments = [self._segment(number, names) for number, names in enumerate(members) if names]
        self.trained = segments[: len(groups)]
        self.buffers: dict[str, Array] = {}
        self.families: dict[str, Array] = {}
        self._segments: dict[str, list[Segment]] = {}  # of each family
        self.allocate("parameter", segments)
        if backend.operand_type is DType.BF16:
            self.allocate("mirror", [x for x in segments if not x.sparse], ml_dtypes.bfloat16)

    def allocate(self, family: str, segments: Sequence[Segment], dtype: Any = np.float32) -> None:
        """Adds a family of zeros. Graphs name a segment's part of it by `Segment.flat`, and a matrix by `matrix`."""
        self._segments[family] = list(segments)
        flat = self.families[family] = self._backend.zeros((sum(x.rows.size for x in segments), FLAT_WIDTH), dtype)
        for name, span in _side_by_side({x.own(family): x.rows.size for x in segments}).items():
            self.buffers[name] = flat[span]
        for name, span in self._spans(family).items():
            self.buffers[f"{family}/{name}"] = self._view(flat[span], name)

    def matrix(self, name: str, family: str, dtype: DType = DType.REAL) -> Tensor:
        return buffer(f"{family}/{name}", self.stored[name].rows, self.stored[name].width, dtype)

    def names(self, family: str) -> list[str]:
        """The parameters that a family has, in the model's order."""
        spans = self._spans(family)
        return [name for name in self.parameters if name in spans]

    def shapes(self, family: str) -> dict[str, tuple[int, ...]]:
        return {name: self.parameters[name].shape for name in self.names(family)}

    def spans(self, family: str) -> dict[str, slice]:
        """The rows of a flat buffer that each of its views lies in."""
        return {f"{family}/{name}": span for name, span in self._spans(family).items()}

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

    def read(self, family: str = "parameter", without: Collection[str] = ()) -> dict[str, NDArray[np.float32]]:
        """without: sparse tables to leave out."""
        segments = [x for x in self._segments[family] if x.heights.keys().isdisjoint(without)]
        arrays = {name: x for segment in segments for name, x in self._read(segment, family).items()}
        return {name: arrays[name] for name in self.names(family) if name in arrays}

    def initialize(self, seed: int) -> None:
        in_order = {name: x.draw(seed) for name, x in self.parameters.items() if not x.draws_independently}

        def draw(name: str) -> NDArray[Any]:
            return in_order.pop(name) if name in in_order else self.parameters[name].draw(seed)

        for segment in self._segments["parameter"]:
            self._replace(segment, "parameter", draw)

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
        for segment in self._segments[family]:
            kept = segment.heights.keys() - arrays.keys()
            if len(kept) < len(segment.heights):
                earlier = self._read(segment, family) if kept else {}
                self._replace(segment, family, (earlier | arrays).__getitem__)

    def _read(self, segment: Segment, family: str) -> dict[str, NDArray[np.float32]]:
        if segment.sparse:  # it may take much of the memory, so it is copied only once if it has no padding
            (name,) = segment.heights
            padded = self._backend.read(self._table_rows(name, family))
            return {name: np.ascontiguousarray(padded[:, : self.stored[name].width])}
        flat = self._backend.read(self.buffers[segment.own(family)])
        views = self._plain_views(flat, segment)
        return dict(zip(views, in_threads(np.ndarray.copy, list(views.values()), flat.size), strict=True))

    def _replace(self, segment: Segment, family: str, values_of: Callable[[str], NDArray[Any]]) -> None:
        """Padding starts from zeros again, since a run that diverged leaves NaN there too."""
        if segment.sparse:
            (name,) = segment.heights
            self._replace_table(self._table_rows(name, family), values_of(name))
            return
        families = [family, "mirror"] if family == "parameter" and "mirror" in self.families else [family]
        targets = [self.buffers[segment.own(x)] for x in families]
        flat, *mirrors = (np.zeros(x.shape, x.dtype) for x in targets)
        spans, views = _side_by_side(segment.heights), self._plain_views(flat, segment)

        def place(name: str) -> None:
            views[name][...] = values_of(name)
            for mirror in mirrors:
                mirror[spans[name]] = flat[spans[name]]

        in_threads(place, list(views), flat.size)
        for target, values in zip(targets, (flat, *mirrors), strict=True):
            self._backend.write(target, values)

    def _replace_table(self, target: Array, values: NDArray[Any]) -> None:
        """Piece by piece, so that the host needs no second copy."""
        height = rows_in_a_piece(target.shape[1])
        for start in range(0, len(values), height):
            piece = values[start : start + height]
            padded = np.zeros((len(piece), target.shape[1]), np.float32)
            padded[:, : piece.shape[1]] = piece
            self._backend.write(target[start : start + height], padded)

    def _table_rows(self, name: str, family: str) -> Array:
        return self.buffers[f"{family}/{name}"][: self.stored[name].rows.size]

    def _spans(self, family: str) -> dict[str, slice]:
        """Each parameter's rows in a family."""
        return _side_by_side({name: x for segment in self._segments[family] for name, x in segment.heights.items()})

    def _segment(self, number: int, names: Sequence[str]) -> Segment:
        heights = {name: ceil_div(math.prod(self._padded(name)), FLAT_WIDTH) for name in names}
        return Segment(number, heights, self.parameters[names[0]].sparse)

    def _padded(self, name: str) -> tuple[int, ...]:
        return tuple(map(self._backend.padded, self.stored[name].shape))

    def _view(self, flat_rows: Array, name: str) -> Array:
        shape = self._padded(name)
        return flat_rows.reshape(-1)[: math.prod(shape)].reshape(shape)

    def _plain_views(self, flat: NDArray[Any], segment: Segment) -> dict[str, NDArray[Any]]:
        """Each parameter in a host copy of a segment, in the shape that its layer declared."""
        views = {}
        for name, span in _side_by_side(segment.heights).items():
            height, width = self.stored[name].shape
            matrix = self._view(flat[span], name)[:height, :width]
            if len(self.parameters[name].shape) == 1:
                views[name] = matrix[0]
            else:
                views[name] = matrix.T if name in self._transposed else matrix
        return views


def _side_by_side(heights: Mapping[str, int]) -> dict[str, slice]:
    stops = accumulate(heights.values())
    return {name: slice(stop - height, stop) for (name, height), stop in zip(heights.items(), stops, strict=True)}


def _require_only_lookups(name: str, users: Iterable[Tensor]) -> None:
    for user in users:
        if user.op != "take":
            raise InputError(
                f"Parameter {name} is sparse, so only ops.take may read it, and the model also puts it through "
                f"{user.op}. Take its rows first, or leave sparse out."
            )


def _parameter_name(value: Tensor) -> str | None:
    if value.op != "buffer":
        return None
    family, _, name = name_of(value).partition("/")
    return name if family == "parameter" else None


def _only_right_factor(weight: Tensor, users: list[Tensor]) -> bool:
    return all(x.op == "matmul" and x.inputs[0] is not weight and not x.attributes["transpose_b"] for x in users)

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
from hotloop.data.deferred import Deferred
from hotloop.data.threads import in_threads
from hotloop.errors import InputError
from hotloop.ir import DType, Rows, consumers, ordered
from hotloop.nn.scope import Parameter
from hotloop.ops import Tensor, matmul
from hotloop.ops.memory import buffer, name_of
from hotloop.sizes import ceil_div

FLAT_WIDTH = 256  # the flat buffers are matrices of this width, and each parameter starts a new row
_ELEMENTS_IN_A_PIECE = 1 << 22  # of a large matrix, on its way to or from the device
_ROWS_AT_ONCE = (1 << 26) // FLAT_WIDTH  # of smaller ones: 256 MiB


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

    In a pack, every array has the member axis first.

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
        shape = *self._backend.member_axis, sum(x.rows.size for x in segments), FLAT_WIDTH
        flat = self.families[family] = self._backend.zeros(shape, dtype)
        for name, span in _side_by_side({x.own(family): x.rows.size for x in segments}).items():
            self.buffers[name] = flat[..., span, :]
        for name, span in self._spans(family).items():
            self.buffers[f"{family}/{name}"] = self._view(flat[..., span, :], name)

    def start_from_parameters(self, family: str) -> None:
        """Copies them to a family of the trained segments. Those come first, so the rows of the two line up."""
        flat = self.families[family]
        self._backend.write(flat, self._backend.read(self.families["parameter"][..., : flat.shape[-2], :]))

    def matrix(self, name: str, family: str, dtype: DType = DType.REAL) -> Tensor:
        return buffer(f"{family}/{name}", self.stored[name].rows, self.stored[name].width, dtype)

    def stacked(self, names: Sequence[str]) -> dict[str, Array]:
        """For neighbours of one shape: each buffer of the first, with an axis in front that runs over them all."""
        buffers = {}
        for family, flat in self.families.items():
            if names[0] in (spans := self._spans(family)):
                rows = flat[spans[names[0]].start : spans[names[-1]].stop]
                buffers[f"{family}/{names[0]}"] = self._view(rows.reshape(len(names), -1, FLAT_WIDTH), names[0])
        return buffers

    def names(self, family: str) -> list[str]:
        """The parameters that a family has, in the model's order."""
        spans = self._spans(family)
        return [name for name in self.parameters if name in spans]

    def shapes(self, family: str) -> dict[str, tuple[int, ...]]:
        return {name: (*self._backend.member_axis, *self.parameters[name].shape) for name in self.names(family)}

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

    def initialize(self, seed: int, given: Mapping[str, Deferred]) -> None:
        """given: from `checked`. The other parameters are drawn."""
        drawn = {name: x for name, x in self.parameters.items() if name not in given}
        in_order = {name: x.draw(seed) for name, x in drawn.items() if not x.draws_independently}

        def values_of(name: str) -> NDArray[Any]:
            if name in given:
                return given[name].read()
            return in_order.pop(name) if name in in_order else drawn[name].draw(seed)

        self._replace("parameter", self.parameters, values_of)

    def checked(self, values: Mapping[str, Any]) -> dict[str, Deferred]:
        """Requires that each names a parameter and has its shape."""
        arrays = {}
        for name, given in values.items():
            if name not in self.parameters:
                raise InputError(f"The model has no parameter {name!r}. It has {', '.join(self.parameters)}.")
            if not isinstance(given, Deferred):
                array = as_array(given, f"Parameter {name}")
                given = Deferred.of(array.get() if is_on_gpu(array) else array)
            shape = self.parameters[name].shape
            if given.shape not in (shape, whole := (*self._backend.member_axis, *shape)):  # one may serve all members
                raise InputError(f"Parameter {name} has shape {whole}, got {given.shape}.")
            arrays[name] = given
        return arrays

    def write(self, values: Mapping[str, Any], family: str = "parameter") -> None:
        """Sets the named parameters, and none of them if any is wrong. Those that the family lacks are passed over."""
        arrays = self.checked(values)
        self._replace(family, arrays, lambda name: arrays[name].read())

    def _read(self, segment: Segment, family: str) -> dict[str, NDArray[np.float32]]:
        if segment.sparse:  # it may take much of the memory, so it is copied only once if it has no padding
            (name,) = segment.heights
            padded = self._backend.read(self._table_rows(name, family))
            return {name: np.ascontiguousarray(padded[:, : self.stored[name].width])}
        flat = self._backend.read(self.buffers[segment.own(family)])
        views = {
            name: self._plain_view(flat[..., span, :], name) for name, span in _side_by_side(segment.heights).items()
        }
        return dict(zip(views, in_threads(np.ndarray.copy, list(views.values()), flat.size), strict=True))

    def _replace(self, family: str, names: Collection[str], values_of: Callable[[str], NDArray[Any]]) -> None:
        """Padding starts from zeros again, since a run that diverged leaves NaN there too."""
        for segment in self._segments[family]:
            has_mirror = family == "parameter" and "mirror" in self.families and not segment.sparse
            families = [family, "mirror"] if has_mirror else [family]
            for run in _runs(segment.heights, names):
                if segment.sparse or segment.heights[run[0]] > _ROWS_AT_ONCE:
                    self._replace_in_pieces(families, run[0], values_of(run[0]))
                else:
                    self._replace_together(families, segment, run, values_of)

    def _replace_together(
        self, families: list[str], segment: Segment, names: list[str], values_of: Callable[[str], NDArray[Any]]
    ) -> None:
        """Neighbours in a segment, which are made on several threads and sent in one piece."""
        in_segment, spans = _side_by_side(segment.heights), _side_by_side({x: segment.heights[x] for x in names})
        rows = slice(in_segment[names[0]].start, in_segment[names[-1]].stop)
        targets = [self.buffers[segment.own(x)][..., rows, :] for x in families]
        flat, *mirrors = (np.zeros(x.shape, x.dtype) for x in targets)

        def place(name: str) -> None:
            self._plain_view(flat[..., spans[name], :], name)[...] = values_of(name)
            for mirror in mirrors:
                mirror[..., spans[name], :] = flat[..., spans[name], :]

        in_threads(place, names, flat.size)
        for target, values in zip(targets, (flat, *mirrors), strict=True):
            self._backend.write(target, values)

    def _replace_in_pieces(self, families: list[str], name: str, values: NDArray[Any]) -> None:
        """A large matrix, of which the host then needs no second copy."""
        matrices = values[..., None, :] if len(self.parameters[name].shape) == 1 else values
        stored = matrices.swapaxes(-1, -2) if name in self._transposed else matrices
        for target in (self.buffers[f"{family}/{name}"] for family in families):
            height = rows_in_a_piece(target.shape[-1])
            for start in range(0, target.shape[-2], height):
                piece, part = (x[..., start : start + height, :] for x in (stored, target))
                padded = np.zeros(part.shape, part.dtype)
                padded[..., : piece.shape[-2], : piece.shape[-1]] = piece
                self._backend.write(part, padded)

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
        shape, members = self._padded(name), flat_rows.shape[:-2]
        return flat_rows.reshape(*members, -1)[..., : math.prod(shape)].reshape(*members, *shape)

    def _plain_view(self, flat_rows: NDArray[Any], name: str) -> NDArray[Any]:
        """A parameter in a host copy of its rows, in the shape that its layer declared."""
        height, width = self.stored[name].shape
        matrix = self._view(flat_rows, name)[..., :height, :width]
        if len(self.parameters[name].shape) == 1:
            return matrix[..., 0, :]
        return matrix.swapaxes(-1, -2) if name in self._transposed else matrix


def _runs(heights: Mapping[str, int], wanted: Collection[str]) -> list[list[str]]:
    """The wanted names in runs of neighbours, each of at most `_ROWS_AT_ONCE` unless it is a single one."""
    runs: list[list[str]] = []
    room = 0
    for name, height in heights.items():
        if name not in wanted:
            room = 0
            continue
        if height > room:
            runs.append([])
            room = _ROWS_AT_ONCE
        runs[-1].append(name)
        room -= height
    return runs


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

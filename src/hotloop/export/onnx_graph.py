"""An ONNX graph under construction, and its file."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

import hotloop
from hotloop.errors import InputError
from hotloop.ir import DType, Rows
from hotloop.storage.atomic import PathLike, replacing

TYPES = {DType.REAL: np.float32, DType.INT: np.int64, DType.BOOL: np.bool_}
_OPSETS, _IR_VERSION = {"": 18, "ai.onnx.ml": 3}, 8
_MOST_BYTES = 1_990_000_000  # of constants. A file is one protobuf message, and its nodes need room within 2 GB too

Shape: TypeAlias = Sequence[int | str]  # a name stands for any length


class OnnxGraph:
    """Its methods take and return the names of ONNX values. What no output depends on is left out of the file.

    row_counts: for each kind of a batch's rows, the scalar that says how many there are. All of them are live.
    """

    def __init__(self, name: str) -> None:
        self.row_counts: dict[Rows, str] = {}
        self._name = name
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, NDArray[Any]] = {}
        self._names = (f"hotloop/{number}" for number in itertools.count())

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))
        return name

    def output(self, name: str, source: str, dtype: DTypeLike, shape: Shape) -> None:
        self._nodes.append(helper.make_node("Identity", [source], [name], next(self._names)))
        self._outputs.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        self._constants[name := next(self._names)] = np.asarray(values, dtype)
        return name

    def node(self, op: str, *inputs: str | ArrayLike, domain: str = "", results: int = 1, **attributes: Any) -> str:
        """An input that is not a name becomes a constant. Of an op with several `results`, it returns the first."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = next(self._names)
        made = [name, *(next(self._names) for _ in range(results - 1))]
        # ONNX Runtime 1.20 names the nodes that it fuses after the old ones, and refuses two of one name.
        self._nodes.append(helper.make_node(op, names, made, name=name, domain=domain, **attributes))
        return name

    def cast(self, source: str, dtype: DTypeLike) -> str:
        return self.node("Cast", source, to=_element_type(dtype))

    def size(self, source: str, axis: int) -> str:
        """The length of an axis, as a scalar."""
        return self.node("Gather", self.node("Shape", source), axis)

    def ends(self) -> str:
        """The names of the inputs and the outputs, in words."""
        ends = {"input": self._inputs, "output": self._outputs}
        return "; ".join(f"{end}{'s' * (len(xs) > 1)} {', '.join(x.name for x in xs)}" for end, xs in ends.items())

    def serialized(self, metadata: Mapping[str, str] | None = None) -> bytes:
        nodes, constants = self._used()
        if (size := sum(array.nbytes for array in constants.values())) > _MOST_BYTES:
            raise InputError(
                f"An ONNX file holds less than 2 GB, and this model's weights take {size / 1e9:.2f} GB. "
                "Export fewer of its outputs, or keep it as a model file with save."
            )
        opsets = [helper.make_opsetid(*x) for x in _OPSETS.items() if x[0] in {node.domain for node in nodes}]
        producer: dict[str, Any] = {"producer_name": "hotloop", "producer_version": hotloop.__version__}
        graph = helper.make_graph(nodes, self._name, self._inputs, self._outputs)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, **producer)
        model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
        helper.set_model_props(model, dict(metadata or {}))
        contents = model.SerializeToString()
        onnx.checker.check_model(contents, full_check=True)
        return contents

    def save(self, path: PathLike, metadata: Mapping[str, str] | None = None) -> None:
        with replacing(path) as draft:
            draft.write_bytes(self.serialized(metadata))

    def _used(self) -> tuple[list[onnx.NodeProto], dict[str, NDArray[Any]]]:
        """The nodes and the constants that the outputs depend on."""
        needed = {output.name for output in self._outputs}
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
        nodes = [node for node in self._nodes if node.output[0] in needed]
        return nodes, {name: array for name, array in self._constants.items() if name in needed}


def free_name(wanted: str, taken: set[str]) -> str:
    """Takes that name, with `_` added until it is free. ONNX has one set of names for inputs and outputs."""
    while not wanted or wanted in taken:
        wanted += "_"
    taken.add(wanted)
    return wanted


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

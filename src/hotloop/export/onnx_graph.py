"""Writing an op graph as ONNX. Every value stays a matrix, and a batch's rows become an axis of any length."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

import hotloop
from hotloop.compiler.simplify import simplify
from hotloop.errors import InputError
from hotloop.ir import DType, Rows, Value, ordered
from hotloop.ops import Tensor
from hotloop.ops.constants import fixed_array
from hotloop.ops.memory import name_of
from hotloop.ops.oracle import evaluate
from hotloop.storage.atomic import PathLike, replacing

TYPES = {DType.REAL: np.float32, DType.INT: np.int64, DType.BOOL: np.bool_}
_OPSETS, _IR_VERSION = {"": 18, "ai.onnx.ml": 3}, 8

Shape: TypeAlias = Sequence[int | str]  # a name stands for any length
Rule: TypeAlias = Callable[..., str]  # (graph, value, *names of the value's inputs) to the name of its result


class OnnxGraph:
    """A graph under construction. Its methods take and return the names of ONNX values."""

    def __init__(self, name: str) -> None:
        self._graph = helper.make_graph([], name, [], [])
        self._names = (f"hotloop/{number}" for number in itertools.count())

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))
        return name

    def output(self, name: str, source: str, dtype: DTypeLike, shape: Shape) -> None:
        self._graph.node.append(helper.make_node("Identity", [source], [name], next(self._names)))
        self._graph.output.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name := next(self._names)))
        return name

    def node(self, op: str, *inputs: str | ArrayLike, domain: str = "", **attributes: Any) -> str:
        """An input that is not a name becomes a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = next(self._names)
        # ONNX Runtime 1.20 names the nodes that it fuses after the old ones, and refuses two of one name.
        self._graph.node.append(helper.make_node(op, names, [name], name=name, domain=domain, **attributes))
        return name

    def cast(self, source: str, dtype: DTypeLike) -> str:
        return self.node("Cast", source, to=_element_type(dtype))

    def convert(
        self,
        roots: Sequence[Tensor],
        sources: Mapping[str, str],
        parameters: Mapping[str, NDArray[Any]],
        rules: Mapping[str, Rule] | None = None,
    ) -> list[str]:
        """Adds a traced graph, and returns its roots.

        sources: for the name of each buffer that is no parameter, the matrix that it is here, in one of `TYPES`.
        rules: for ops besides the pointwise ones, products, lookups and reductions.
        """
        roots, known = simplify(roots), {**_RULES, **(rules or {})}
        values = ordered(roots)
        names: dict[Value, str] = {x: sources[name_of(x)] for x in values if x.op == "buffer" and name_of(x) in sources}
        batches = {value.rows: name for value, name in names.items() if value.rows.name}
        for value in values:
            if value in names:
                continue
            if value.op == "buffer" and fixed_array(value) is None:
                weights = parameters[name_of(value).removeprefix("parameter/")]
                names[value] = self.constant(weights.reshape(value.shape), np.float32)
            elif value.op == "row_index" and value.rows.name:
                names[value] = self._row_numbers(value.rows, batches)
            elif not value.inputs:
                names[value] = self.constant(evaluate([value], {})[0], TYPES[value.dtype])
            elif value.op in known:
                names[value] = known[value.op](self, value, *(names[x] for x in value.inputs))
            else:
                raise InputError(f"The model uses the op {value.op!r}, which cannot be written as ONNX.")
        return [names[root] for root in roots]

    def save(self, path: PathLike, metadata: Mapping[str, str] | None = None) -> None:
        used = {"", *(node.domain for node in self._graph.node)}
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items() if opset[0] in used]
        producer: dict[str, Any] = {"producer_name": "hotloop", "producer_version": hotloop.__version__}
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION, **producer)
        helper.set_model_props(model, dict(metadata or {}))
        onnx.checker.check_model(model, full_check=True)
        with replacing(path) as draft:
            draft.write_bytes(model.SerializeToString())

    def _row_numbers(self, rows: Rows, batches: Mapping[Rows, str]) -> str:
        count = self.node("Squeeze", self.node("Shape", batches[rows], end=1))
        return self.node("Unsqueeze", self.node("Range", 0, count, 1), [1])


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _product(graph: OnnxGraph, value: Value, a: str, b: str) -> str:
    a = graph.node("Transpose", a) if value.attributes["transpose_a"] else a
    b = graph.node("Transpose", b) if value.attributes["transpose_b"] else b
    return graph.node("MatMul", a, b)


def _columns(graph: OnnxGraph, value: Value, x: str) -> str:
    return graph.node("Slice", x, [value.attributes["start"]], [value.attributes["stop"]], [-1])


def _same(op: str) -> Rule:
    return lambda graph, value, *inputs: graph.node(op, *inputs)


_EQUIVALENTS = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "quotient": "Div",
    "negate": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "at_least": "GreaterOrEqual",
    "absolute": "Abs",
    **{op: op.title() for op in ("add", "greater", "equal", "where")},
    **{op: op.title() for op in ("exp", "log", "sqrt", "sin", "cos", "erf", "tanh", "relu", "sigmoid", "softplus")},
}
_RULES: dict[str, Rule] = {op: _same(equivalent) for op, equivalent in _EQUIVALENTS.items()} | {
    "to_real": lambda graph, value, x: graph.cast(x, np.float32),
    "spread": lambda graph, value, x, at: graph.node("Expand", x, graph.node("Shape", at)),
    "expm1": lambda graph, value, x: graph.node("Sub", graph.node("Exp", x), np.float32(1)),
    "rsqrt": lambda graph, value, x: graph.node("Reciprocal", graph.node("Sqrt", x)),
    "columns": _columns,
    "concat": lambda graph, value, *parts: graph.node("Concat", *parts, axis=-1),
    "matmul": _product,
    "take": lambda graph, value, source, index: graph.node("Gather", source, graph.node("Squeeze", index, [1])),
    "row_sum": lambda graph, value, x: graph.node("ReduceSum", x, [1]),
    "row_max": lambda graph, value, x: graph.node("ReduceMax", x, [1]),
}

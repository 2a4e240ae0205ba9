"""The ONNX form of each op. Every value stays a matrix, and a batch's rows become an axis of any length."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.compiler.simplify import simplify
from hotloop.errors import InputError
from hotloop.export import tokens
from hotloop.export.onnx_graph import TYPES, OnnxGraph
from hotloop.ir import Value, ordered
from hotloop.ops import Tensor
from hotloop.ops.constants import fixed_array
from hotloop.ops.memory import name_of
from hotloop.ops.oracle import evaluate

Form: TypeAlias = Callable[..., str]  # (graph, value, *names of the value's inputs) to the name of its result


def convert(
    graph: OnnxGraph,
    roots: Sequence[Tensor],
    sources: Mapping[str, str],
    parameters: Mapping[str, NDArray[Any]],
    own_forms: Mapping[str, Form] | None = None,
) -> list[str]:
    """Adds a traced graph, and returns its roots.

    sources: for the name of each buffer that is no parameter, the matrix that it is here, in one of `TYPES`.
    own_forms: take the place of those in `FORMS`.
    """
    roots, forms = simplify(roots), {**FORMS, **(own_forms or {})}
    names: dict[Value, str] = {}
    for value in ordered(roots):
        name = name_of(value) if value.op == "buffer" else ""
        if name in sources:
            names[value] = sources[name]
        elif (weights := parameters.get(name.removeprefix("parameter/")) if name else None) is not None:
            names[value] = graph.constant(weights.reshape(value.shape), np.float32)
        elif value.op in forms:
            names[value] = forms[value.op](graph, value, *(names[x] for x in value.inputs))
        else:
            reason = f": it is for {NOT_IN_PREDICTIONS[value.op]}" if value.op in NOT_IN_PREDICTIONS else ""
            raise InputError(f"The model uses the op {value.op!r}, which cannot be written as ONNX{reason}.")
    return [names[root] for root in roots]


def _known_now(graph: OnnxGraph, value: Value) -> str:
    return graph.constant(evaluate([value], {})[0], TYPES[value.dtype])


def _buffer(graph: OnnxGraph, value: Value) -> str:
    if fixed_array(value) is None:
        raise InputError(f"The model reads {name_of(value)!r}, which is neither an input nor a weight of an ONNX file.")
    return _known_now(graph, value)


def _row_index(graph: OnnxGraph, value: Value) -> str:
    if not value.rows.name:
        return _known_now(graph, value)
    return graph.node("Unsqueeze", graph.node("Range", 0, graph.row_counts[value.rows], 1), [1])


def _live_rows(graph: OnnxGraph, value: Value) -> str:
    return graph.node("Reshape", graph.row_counts[value.attributes["rows"]], [1, 1])


def _product(graph: OnnxGraph, value: Value, a: str, b: str) -> str:
    a = graph.node("Transpose", a) if value.attributes["transpose_a"] else a
    b = graph.node("Transpose", b) if value.attributes["transpose_b"] else b
    return graph.node("MatMul", a, b)


def _columns(graph: OnnxGraph, value: Value, x: str) -> str:
    return graph.node("Slice", x, [value.attributes["start"]], [value.attributes["stop"]], [-1])


def _lookup(graph: OnnxGraph, value: Value, source: str, index: str) -> str:
    return graph.node("Gather", source, graph.node("Squeeze", index, [1]))


def _same(op: str) -> Form:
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
    "stop_gradient": "Identity",
    **{op: op.title() for op in ("add", "greater", "equal", "where")},
    **{op: op.title() for op in ("exp", "log", "sqrt", "sin", "cos", "erf", "tanh", "relu", "sigmoid", "softplus")},
}
FORMS: dict[str, Form] = {op: _same(equivalent) for op, equivalent in _EQUIVALENTS.items()} | {
    "buffer": _buffer,
    "constant": _known_now,
    "argument": _known_now,
    "column_index": _known_now,
    "row_index": _row_index,
    "live_rows": _live_rows,
    "to_real": lambda graph, value, x: graph.cast(x, np.float32),
    "to_integer": lambda graph, value, x: graph.cast(x, np.int64),
    "spread": lambda graph, value, x, at: graph.node("Expand", x, graph.node("Shape", at)),
    "expm1": lambda graph, value, x: graph.node("Sub", graph.node("Exp", x), np.float32(1)),
    "rsqrt": lambda graph, value, x: graph.node("Reciprocal", graph.node("Sqrt", x)),
    "columns": _columns,
    "concat": lambda graph, value, *parts: graph.node("Concat", *parts, axis=-1),
    "matmul": _product,
    "take": _lookup,
    "row_shift": _lookup,
    "row_sum": lambda graph, value, x: graph.node("ReduceSum", x, [1]),
    "row_max": lambda graph, value, x: graph.node("ReduceMax", x, [1]),
    "attention": tokens.attention,
    "rotate": tokens.rotate,
    "search": tokens.search,
    "sum_by_sequence": tokens.sum_by_sequence,
}

# The ops that a model's `forward` never makes when it predicts, and what they are for.
NOT_IN_PREDICTIONS = {
    "mix": "the random numbers of training and sampling",
    **dict.fromkeys(("column_sum", "scatter_add", "attention_gradient"), "losses and gradients"),
    **dict.fromkeys(("table", "assign", "add_to"), "the engine's own reading and writing of memory"),
    **dict.fromkeys(("copy", "in_bf16", "in_fp32", "column_major"), "a backend's choice of storage"),
    **dict.fromkeys(("cached_attention", "best", "cutoff"), "the engine's own decoding"),
    "newton_schulz": "Muon's update",
}

"""A model of rows as ONNX: a Trainer's network, or an estimator with the preparation of its columns inside."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop import nn
from hotloop.engine.trainer import Trainer
from hotloop.errors import InputError
from hotloop.export.onnx_graph import OnnxGraph
from hotloop.ir import Rows
from hotloop.nn.column_embedding import MAX_CODE
from hotloop.ops.memory import buffer
from hotloop.storage.atomic import PathLike
from hotloop.tables.columns.dates import CYCLES
from hotloop.tables.columns.inference import Column
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.columns.spelling import MISSING_MARKS, numeric_marks
from hotloop.tables.fitted import Fitted
from hotloop.tables.targets import Classes

_ROWS = "rows"
_OUTPUTS = ("prediction", "probabilities")


def export_trainer(trainer: Trainer, path: PathLike) -> str:
    """Writes the network from `X` to `outputs`, and returns those in words."""
    if trainer.input_width is None:
        raise InputError("Of sequence models, only a Translator can be exported, and this is a Trainer.")
    graph, width = OnnxGraph("network"), trainer.input_width
    X = graph.input("X", np.float32, [_ROWS, width])
    outputs, count = _network(graph, trainer.model, trainer.parameters(), X, width)
    graph.output("outputs", outputs, np.float32, [_ROWS, count])
    graph.save(path)
    return f"input X, float32 rows of {width:,}; output outputs"


def export_estimator(fitted: Fitted, path: PathLike) -> str:
    """Writes the model from its columns to its predictions, and returns the inputs and outputs in words."""
    graph, preparation, target = OnnxGraph("table"), fitted.preparation, fitted.target
    used = [column for column in preparation.columns if column.kind != "ignored"]
    codes: list[str]
    if all(column.kind == "number" for column in used):
        numbers, codes = graph.input("X", np.float64, [_ROWS, len(used)]), []
        inputs = f"input X, float64 rows of {len(used):,}"
    else:
        numbers, codes = _separate_inputs(graph, used, preparation.missing)
        inputs = f"an input for each of {len(used):,} columns, string for categories and float64 for the others"
    parts = _standardized(graph, numbers, preparation) if preparation.sources else []
    matrix = graph.node("Concat", *(graph.cast(part, np.float32) for part in parts + codes), axis=1)
    outputs, count = _network(graph, fitted.network, fitted.weights, matrix, preparation.width)

    metadata: dict[str, Any] = {"columns": {column.name: column.kind for column in used}}
    if isinstance(target, Classes):
        metadata["classes"] = _classify(graph, outputs, target)
    else:
        scaled = graph.node("Mul", graph.cast(outputs, np.float64), target.scaler.scale)
        values = graph.node("Add", scaled, target.scaler.mean)
        values, shape = (graph.node("Squeeze", values, [1]), []) if count == 1 else (values, [count])
        graph.output("prediction", values, np.float64, [_ROWS, *shape])
    graph.save(path, {key: json.dumps(value) for key, value in metadata.items()})
    return f"{inputs}; output {' and '.join(_OUTPUTS[: 1 + isinstance(target, Classes)])}"


def _network(
    graph: OnnxGraph, model: nn.Layer, weights: dict[str, NDArray[Any]], X: str, width: int
) -> tuple[str, int]:
    outputs = model.forward(nn.Scope(training=False), buffer("X", Rows(2, _ROWS), width))
    return graph.convert([outputs], {"X": X}, weights)[0], outputs.width


def _separate_inputs(graph: OnnxGraph, columns: list[Column], missing: tuple[str, ...]) -> tuple[str, list[str]]:
    """The matrix of numbers and parts of dates, if there are any, and the columns of codes."""
    numbers, codes, taken = [], [], {*_OUTPUTS, ""}
    for column in columns:
        name = column.name
        while name in taken:  # ONNX has one set of names for inputs and outputs
            name += "_"
        taken.add(name)
        cells = graph.node("Unsqueeze", graph.input(name, object if column.categories else np.float64, [_ROWS]), [1])
        if column.kind == "number":
            numbers.append(cells)
        numbers += [_date_part(graph, cells, part) for part in column.parts]
        if column.categories:
            known = _known_cells(column, missing)
            lookup = {"keys_strings": list(known), "values_int64s": list(known.values()), "default_int64": 0}
            code = graph.node("LabelEncoder", cells, domain="ai.onnx.ml", **lookup)
            codes += [graph.node("Sub", code, start) for start in range(0, len(column.categories), MAX_CODE)]
    return graph.node("Concat", *numbers, axis=1) if numbers else "", codes


def _known_cells(column: Column, missing: tuple[str, ...]) -> dict[str, int]:
    """ONNX compares text exactly, so categories and marks for a missing value are listed in their usual cases."""
    known = {category: code for code, category in enumerate(column.categories, 1)}
    marks = sorted({*MISSING_MARKS, "NaN", *missing}) if "" in known else []
    cells = [*reversed(known.items()), *((mark, known[""]) for mark in marks)]
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    return {case(cell): code for cell, code in cells for case in cases} | known


def _date_part(graph: OnnxGraph, seconds: str, part: str) -> str:
    if part == "trend":
        return seconds
    shift, period, unit = map(float, CYCLES[part])
    shifted = graph.node("Add", seconds, shift)
    whole_periods = graph.node("Mul", graph.node("Floor", graph.node("Div", shifted, period)), period)
    return graph.node("Floor", graph.node("Div", graph.node("Sub", shifted, whole_periods), unit))


def _standardized(graph: OnnxGraph, numbers: str, preparation: Preparation) -> list[str]:
    """The standardized numbers, then the flags of the missing ones."""
    absent = graph.node("IsNaN", numbers)
    are_numbers = np.array([preparation.columns[index].kind == "number" for index in preparation.sources])
    for mark in numeric_marks(preparation.missing):
        absent = graph.node("Or", absent, graph.node("Equal", numbers, np.where(are_numbers, mark, np.nan)))
    scaled = graph.node("Div", graph.node("Sub", numbers, preparation.scaler.mean), preparation.scaler.scale)
    flags = [graph.node("Gather", absent, preparation.flags, axis=1)] if preparation.flags else []
    return [graph.node("Where", absent, 0.0, scaled), *flags]


def _classify(graph: OnnxGraph, logits: str, classes: Classes) -> list[Any]:
    """Adds both outputs, and returns the labels in the type that `prediction` has."""
    if classes.outputs == 1:
        logits = graph.node("Pad", logits, [0, 1, 0, 0])  # the first class has the logit 0
    labels = np.array(classes.labels.tolist())
    labels = labels if labels.dtype.kind in "bif" else classes.labels.astype(str).astype(object)
    choices = graph.node("ArgMax", logits, axis=1, keepdims=0)
    graph.output("prediction", graph.node("Gather", labels, choices), labels.dtype, [_ROWS])
    graph.output("probabilities", graph.node("Softmax", logits), np.float32, [_ROWS, len(labels)])
    return labels.tolist()

"""An estimator as ONNX, with the preparation of its columns inside."""

import json
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop import nn
from hotloop.export.forms import convert
from hotloop.export.onnx_graph import OnnxGraph, free_name
from hotloop.ir import Rows
from hotloop.ops.memory import buffer
from hotloop.storage.atomic import PathLike
from hotloop.tables.columns.date import DateColumn
from hotloop.tables.columns.number import NumberColumn
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.fitted import Fitted
from hotloop.tables.targets import Numbers
from hotloop.tables.targets.exporting import add_labels, add_numbers

_ROWS = "rows"


def export_estimator(fitted: Fitted, path: PathLike, coverage: float | None = None) -> str:
    """Writes the model from its columns to its predictions, and returns what was written in words.

    coverage: of a regressor's intervals, if it is to give them.
    """
    graph = OnnxGraph("table")
    preparation, target = fitted.preparation, fitted.target
    used = [preparation.columns[index] for index in preparation.used]
    if all(isinstance(column, NumberColumn) for column in used):
        X = graph.input("X", np.float64, [_ROWS, len(used)])
        numbers, codes = used[0].to_onnx(graph, X, preparation.missing, preparation.legacy)
        ids: dict[int, str] = {}
        inputs = f"input X, float64 rows of {len(used):,}"
    else:
        numbers, codes, ids = _separate_inputs(graph, preparation, {"lower", "upper"} if coverage else set())
        inputs = f"an input for each of {len(used):,} columns, string for categories and float64 for the others"
    parts = _standardized(graph, graph.node("Concat", *numbers, axis=1), preparation) if numbers else []
    parts += [*codes, *(statistic.to_onnx(graph, ids) for statistic in preparation.statistics), *ids.values()]
    matrix = graph.node("Concat", *(graph.cast(part, np.float32) for part in parts), axis=1)
    outputs = _network(graph, fitted, matrix)

    metadata: dict[str, Any] = {"columns": {column.name: column.kind for column in used}}
    if zones := {column.name: column.zone for column in used if isinstance(column, DateColumn) and column.zone}:
        metadata["time_zones"] = zones
    if isinstance(target, Numbers):
        written = add_numbers(graph, outputs, target, coverage, metadata)
    else:
        written = add_labels(graph, outputs, target, metadata)
    graph.save(path, {key: json.dumps(value) for key, value in metadata.items()})
    return f"{os.fspath(path)}: {inputs}; output {written}"


def _network(graph: OnnxGraph, fitted: Fitted, matrix: str) -> str:
    """The outputs for the prepared rows."""
    X = buffer("X", Rows(2, _ROWS), fitted.preparation.width)
    graph.row_counts[X.rows] = graph.size(matrix, 0)
    terms = []
    for (network, weights), share in zip(fitted.networks(), fitted.shares, strict=True):
        outputs = network.forward(nn.Scope(training=False), X) * share
        terms += convert(graph, [outputs], {"X": matrix}, weights)
    return terms[0] if len(terms) == 1 else graph.node("Sum", *terms)


def _separate_inputs(
    graph: OnnxGraph, preparation: Preparation, more_outputs: set[str]
) -> tuple[list[str], list[str], dict[int, str]]:
    """Adds an input for each column that is used. Returns all their numbers, all their codes, and each one's ids."""
    numbers, codes, ids = [], [], {}
    taken = {"prediction", "probabilities", *more_outputs}
    for index in preparation.used:
        column = preparation.columns[index]
        name = free_name(column.name, taken)
        cells = graph.node("Unsqueeze", graph.input(name, column.onnx_type, [_ROWS]), [1])
        own_numbers, own_codes = column.to_onnx(graph, cells, preparation.missing, preparation.legacy)
        numbers += own_numbers
        if column.lookups:
            (ids[index],) = own_codes
        else:
            codes += own_codes
    return numbers, codes, ids


def _standardized(graph: OnnxGraph, numbers: str, preparation: Preparation) -> list[str]:
    """The standardized numbers, then the flags of the missing ones."""
    absent = graph.node("IsNaN", numbers)
    scaled = graph.node("Div", graph.node("Sub", numbers, preparation.scaler.mean), preparation.scaler.scale)
    if (bounds := preparation.scaler.bounds) is not None:
        within = graph.node("Min", graph.node("Max", scaled, bounds[0]), bounds[1])
        beyond = graph.node("Sub", scaled, within)
        distance = graph.node("Log", graph.node("Add", graph.node("Abs", beyond), 1.0))
        scaled = graph.node("Add", within, graph.node("Mul", graph.node("Sign", beyond), distance))
    if (shifts := preparation.scaler.shifts) is not None:
        scaled = graph.node("Add", scaled, _interpolated(graph, scaled, *shifts))
    flags = [graph.node("Gather", absent, preparation.flags, axis=1)] if preparation.flags else []
    return [graph.node("Where", absent, 0.0, scaled), *flags]


def _interpolated(graph: OnnxGraph, x: str, places: NDArray[np.float64], values: NDArray[np.float64]) -> str:
    """`np.interp` for each column, as the sum of what each stretch between two places adds."""
    total: Any = values[:, 0]
    for start, stop, rise in zip(places.T[:-1], places.T[1:], np.diff(values).T, strict=True):
        covered = graph.node("Sub", graph.node("Min", graph.node("Max", x, start), stop), start)
        slope = rise / np.where(stop > start, stop - start, 1)
        total = graph.node("Add", graph.node("Mul", covered, slope), total)
    return total

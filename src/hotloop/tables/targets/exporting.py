"""From a network's outputs to those of an estimator's ONNX file. Each function adds to the file's `metadata`."""

from typing import Any

import numpy as np

from hotloop import nn
from hotloop.export.onnx_graph import OnnxGraph
from hotloop.scoring.classes import Classes
from hotloop.scoring.exporting import add_prediction
from hotloop.scoring.formulas import logit
from hotloop.tables.targets import LabelSets, Numbers
from hotloop.tables.targets.intervals import Intervals

_ROWS = "rows"


def add_labels(graph: OnnxGraph, outputs: str, target: Classes | LabelSets, metadata: dict[str, Any]) -> str:
    """Returns the names of the outputs in words."""
    if isinstance(target, LabelSets):
        chosen = graph.node("GreaterOrEqual", graph.cast(outputs, np.float64), logit(np.array(target.thresholds)))
        graph.output("prediction", graph.cast(chosen, np.int64), np.int64, [_ROWS, target.outputs])
        graph.output("probabilities", graph.node("Sigmoid", outputs), np.float32, [_ROWS, target.outputs])
        metadata |= {"classes": target.names, "threshold": target.thresholds}
    else:
        logits = graph.node("Pad", outputs, [0, 1, 0, 0]) if target.outputs == 1 else outputs  # the first of two has 0
        metadata["classes"] = add_prediction(graph, logits, target)
        if target.threshold is not None:
            metadata |= {"pos_label": metadata["classes"][target.positive], "threshold": target.threshold}
    return "prediction and probabilities"


def add_numbers(
    graph: OnnxGraph, outputs: str, target: Numbers, coverage: float | None, metadata: dict[str, Any]
) -> str:
    """Likewise. It follows `Numbers.decode`, and with a `coverage` `Numbers.interval`."""
    estimates = graph.cast(outputs, np.float64)
    if isinstance(target.loss, nn.Tweedie):
        estimates = graph.node("Exp", estimates)
    if target.quantiles:
        estimates = graph.node("TopK", estimates, [target.outputs], largest=0, results=2)
        metadata["quantiles"] = target.quantiles
    _add_output(graph, "prediction", estimates, target, len(target.quantiles) or None)
    if coverage is None:
        return "prediction"

    bounds = target.error_bounds(coverage)
    assert target.intervals is not None
    centres = keys = estimates
    if len(target.quantiles) > 1:
        first, centres, last = (graph.node("Gather", estimates, [at], axis=1) for at in (0, target.middle, -1))
        keys = graph.node("Sub", last, first)
    spreads = _spreads(graph, keys, target.intervals)
    for name, bound in zip(("lower", "upper"), bounds, strict=True):
        _add_output(graph, name, graph.node("Add", centres, graph.node("Mul", spreads, bound)), target, None)
    metadata["coverage"] = coverage
    return "prediction, lower and upper"


def _add_output(graph: OnnxGraph, name: str, encoded: str, target: Numbers, width: int | None) -> None:
    """In y's units, and with no `width` in its shape."""
    values = graph.node("Add", graph.node("Mul", encoded, target.scaler.scale), target.scaler.mean)
    if target.is_log:
        values = graph.node("Sub", graph.node("Exp", values), 1.0)
    if target.domain is not None:
        values = graph.node("Max", values, 0.0)
    if width is None and len(target.scaler.mean) == 1:
        graph.output(name, graph.node("Squeeze", values, [1]), np.float64, [_ROWS])
    else:
        graph.output(name, values, np.float64, [_ROWS, width or len(target.scaler.mean)])


def _spreads(graph: OnnxGraph, keys: str, intervals: Intervals) -> str:
    """The first spread, and a ramp from each knot to the next."""
    total = graph.constant(intervals.spreads[0])
    for low, high, rise in zip(intervals.knots, intervals.knots[1:], np.diff(intervals.spreads, axis=0), strict=False):
        along = graph.node("Sub", graph.node("Min", graph.node("Max", keys, low), high), low)
        total = graph.node("Add", total, graph.node("Mul", along, rise / (high - low)))
    return total

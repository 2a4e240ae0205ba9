"""The outputs that any classifier has in its ONNX file."""

from typing import Any

import numpy as np

from hotloop.export.onnx_graph import OnnxGraph
from hotloop.scoring.classes import Classes
from hotloop.scoring.formulas import logit


def add_prediction(graph: OnnxGraph, logits: str, classes: Classes) -> list[Any]:
    """Adds `prediction` and `probabilities`, from a logit for each class. Returns the labels in the file's type."""
    labels = np.array(classes.labels.tolist())
    labels = labels if labels.dtype.kind in "bif" else classes.labels.astype(str).astype(object)
    if classes.threshold is None:
        choices = graph.node("ArgMax", logits, axis=1, keepdims=0)
    else:
        own, other = (graph.node("Gather", logits, at, axis=1) for at in (classes.positive, 1 - classes.positive))
        margins = graph.cast(graph.node("Sub", own, other), np.float64)
        is_positive = graph.node("GreaterOrEqual", margins, logit(classes.threshold))
        choices = graph.node("Where", is_positive, classes.positive, 1 - classes.positive)
    graph.output("prediction", graph.node("Gather", labels, choices), labels.dtype, ["rows"])
    graph.output("probabilities", graph.node("Softmax", logits), np.float32, ["rows", len(labels)])
    return labels.tolist()

"""A text classifier as ONNX, with its tokenizer's file beside it."""

import json
import os

from hotloop.engine.exporting.onnx_file import network_graph
from hotloop.scoring.exporting import add_prediction
from hotloop.storage.atomic import PathLike, replacing, require_writable
from hotloop.text.classification.fitted import Fitted
from hotloop.text.pretrained.tokenizer import tokenizer_path


def export_classifier(fitted: Fitted, path: PathLike) -> str:
    """Neither file is replaced until both are written. Returns what was written, in words."""
    require_writable(path)
    trainer, beside = fitted.trainer, tokenizer_path(path)
    graph = network_graph(trainer._built(), trainer.parameters())
    labels = add_prediction(graph, "outputs", fitted.classes)
    with replacing(path) as model, replacing(beside) as tokenizer:
        model.write_bytes(graph.serialized({"classes": json.dumps(labels)}))
        tokenizer.write_text(fitted.pretrained.tokenizer.definition(fitted.max_length), "utf-8")
    return f"{os.fspath(path)}: {graph.ends()}; and {beside}"

"""A translator as ONNX: an encoder for padded batches, a decoder for one token at a time, and the tokenizer's file.

Both graphs come from the model's own trace. Its matrices have a row for each place of each sentence, padding included.
"""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Regex, Tokenizer, normalizers

from hotloop import nn
from hotloop.engine.inference.cut import cut_at_source
from hotloop.export.forms import convert
from hotloop.export.onnx_graph import OnnxGraph
from hotloop.export.tokens import attend
from hotloop.ir import DType, Rows, Value
from hotloop.ops import Tensor
from hotloop.ops.memory import buffer, name_of
from hotloop.ops.tokens.pattern import Pattern
from hotloop.storage.atomic import PathLike, replacing, require_writable
from hotloop.text.subwords import normalizing_steps
from hotloop.text.translation.lines import Fitted

_SOURCE, _TARGET = Rows(4, "source"), Rows(2, "target")


def translator_paths(path: PathLike) -> dict[str, Path]:
    """The files that stand for `path`."""
    out = Path(path)
    stem = out.name.removesuffix(".onnx")
    endings = {"encoder": "encoder.onnx", "decoder": "decoder.onnx", "tokenizer": "tokenizer.json"}
    return {part: out.parent / f"{stem}-{ending}" for part, ending in endings.items()}


def export_translator(fitted: Fitted, path: PathLike) -> str:
    """Writes the three files, of which none is replaced until all are written, and returns their names in words."""
    require_writable(path)
    logits, memories = cut_at_source(_traced(fitted.trainer.model))
    weights = fitted.trainer.parameters()
    metadata = {
        "boundary": str(fitted.subwords.boundary),
        "slack": str(fitted.slack),
        "max_length": str(fitted.max_length),
    }
    transitions = json.dumps(fitted.subwords.transitions.tolist(), separators=(",", ":"))
    contents = {
        "encoder": _encoder(list(memories.values()), weights).serialized(metadata),
        "decoder": _decoder(logits, list(memories), weights).serialized(metadata | {"transitions": transitions}),
        "tokenizer": _source_tokenizer(fitted).to_str().encode(),
    }
    paths = translator_paths(path)
    with ExitStack() as drafts:
        for part, written in contents.items():
            drafts.enter_context(replacing(paths[part])).write_bytes(written)
    return ", ".join(map(str, paths.values()))


def _source_tokenizer(fitted: Fitted) -> Tokenizer:
    """The model's tokenizer, which first makes a source's spaces plain."""
    tokenizer = Tokenizer.from_str(fitted.subwords.tokenizer.to_str())
    spacing = [normalizers.Replace(Regex(pattern), plain) for pattern, plain in fitted.spacing.replacements()]
    tokenizer.normalizer = normalizers.Sequence([*spacing, *normalizing_steps()])
    return tokenizer


def _traced(model: nn.Layer) -> Tensor:
    def sequences(rows: Rows) -> nn.Sequences:
        ids, positions = (buffer(f"{rows.name} {name}", rows, dtype=DType.INT) for name in ("ids", "positions"))
        return nn.Sequences(ids, positions, 2, rows.size // 2)

    return model.forward(nn.Scope(training=False), sequences(_SOURCE), sequences(_TARGET))


def _encoder(memories: list[Tensor], weights: dict[str, Any]) -> OnnxGraph:
    graph = OnnxGraph("encoder")
    width = sum(x.width for x in memories)
    source = graph.input("source", np.int64, ["batch", "source_length"])
    places, mask = _places_and_mask(graph, source)
    shape = graph.node("Shape", source)
    sources = {
        "source ids": graph.node("Reshape", source, [-1, 1]),
        "source positions": graph.node("Reshape", graph.node("Expand", places, shape), [-1, 1]),
    }

    def stacked(matrix: str, columns: int) -> str:
        return graph.node("Reshape", matrix, graph.node("Concat", shape, [columns], axis=0))

    def attention(graph: OnnxGraph, value: Value, *inputs: str) -> str:
        return _attend(graph, value.attributes["pattern"], [stacked(x, value.width) for x in inputs[:3]], mask)

    results = convert(graph, memories, sources, weights, {"attention": attention})
    memory = stacked(graph.node("Concat", *results, axis=1), width)
    graph.output("memory", memory, np.float32, ["batch", "source_length", width])
    return graph


def _decoder(logits: Tensor, memories: list[Tensor], weights: dict[str, Any]) -> OnnxGraph:
    graph = OnnxGraph("decoder")
    each = memories[0].width  # a layer's keys and values
    width = each * len(memories)
    token = graph.node("Unsqueeze", graph.input("token", np.int64, ["batch"]), [1])
    cache = graph.input("cache", np.float32, ["batch", "position", width])
    memory = graph.input("memory", np.float32, ["batch", "source_length", width])
    _, mask = _places_and_mask(graph, memory)
    position = graph.node("Expand", graph.node("Shape", cache, start=1, end=2), graph.node("Shape", token))
    sources = {"target ids": token, "target positions": position}
    # These stay stacked by sentence, since only attention reads them.
    sources |= {name_of(slot): _columns(graph, memory, layer * each, each) for layer, slot in enumerate(memories)}
    caches: list[str] = []

    def attention(graph: OnnxGraph, value: Value, q: str, k: str, v: str, *_: str) -> str:
        pattern = value.attributes["pattern"]
        q = graph.node("Unsqueeze", q, [1])
        if not pattern.causal:
            return _attend(graph, pattern, [q, k, v], mask)
        for latest in (k, v):
            earlier = _columns(graph, cache, len(caches) * value.width, value.width)
            caches.append(graph.node("Concat", earlier, graph.node("Unsqueeze", latest, [1]), axis=1))
        return _attend(graph, pattern, [q, *caches[-2:]], None)

    (result,) = convert(graph, [logits], sources, weights, {"attention": attention})
    graph.output("logits", result, np.float32, ["batch", logits.width])
    graph.output("next_cache", graph.node("Concat", *caches, axis=2), np.float32, ["batch", "next_position", width])
    return graph


def _places_and_mask(graph: OnnxGraph, padded: str) -> tuple[str, str]:
    """Adds the input `source_lengths`. Returns 0, 1, 2... along a source, and which of them attention sees."""
    lengths = graph.node("Unsqueeze", graph.input("source_lengths", np.int64, ["batch"]), [1, 2, 3])
    places = graph.node("Range", 0, graph.size(padded, 1), 1)
    return places, graph.node("Less", places, lengths)


def _columns(graph: OnnxGraph, stacked: str, first: int, count: int) -> str:
    return graph.node("Slice", stacked, [first], [first + count], [2])


def _attend(graph: OnnxGraph, pattern: Pattern, operands: list[str], mask: str | None) -> str:
    """From the queries, keys and values as (sentence, place, column), to a row for each query."""
    return graph.node("Reshape", attend(graph, pattern, operands, mask), [-1, pattern.width])

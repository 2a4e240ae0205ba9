"""Cutting an encoder-decoder's graph in two, so that what it reads of the source is computed once, not for each token.

Generation and ONNX export both use this cut. Each then gives the decoder's causal attention a cache in its own way.
"""

from dataclasses import replace

from hotloop.compiler.simplify import rewrite
from hotloop.ir import DType
from hotloop.ops import Tensor
from hotloop.ops.memory import buffer


def cut_at_source(logits: Tensor, stored_as: DType = DType.REAL) -> tuple[Tensor, dict[Tensor, Tensor]]:
    """The decoder's logits, and for each buffer that they now read, the value that the encoder must leave in it.

    The target meets the source only in cross-attention, so the buffers are each layer's keys and values, in the order
    of the layers, and the offsets of packed sources. Real numbers are kept in the type `stored_as`.
    """
    buffers: dict[Tensor, Tensor] = {}

    def from_buffer(value: Tensor) -> Tensor:
        if not value.inputs:
            return value
        if value.op == "columns":  # keys and values stay one matrix
            return replace(value, inputs=(from_buffer(value.inputs[0]),))
        dtype = stored_as if value.dtype is DType.REAL else value.dtype
        return buffers.setdefault(value, buffer(f"kept {len(buffers)}", value.rows, value.width, dtype))

    def rule(value: Tensor) -> Tensor:
        if value.op != "attention":
            return value
        queries, keys, *rest = value.inputs
        if queries.rows != logits.rows or keys.rows == logits.rows:
            return value
        return replace(value, inputs=(queries, *map(from_buffer, (keys, *rest))))

    (decoder,) = rewrite([logits], rule)
    return decoder, {slot: value for value, slot in buffers.items()}

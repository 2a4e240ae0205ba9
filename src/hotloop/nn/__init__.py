"""Layers and losses: immutable descriptions that trace to ops and hold no numbers."""

from hotloop.nn.attention import Attention
from hotloop.nn.blocks import Block, Decoder, FeedForward, SwiGLU
from hotloop.nn.column_embedding import ColumnEmbedding
from hotloop.nn.column_lookups import ColumnLookups
from hotloop.nn.inputs import Input
from hotloop.nn.layers import Activation, Dense, Dropout, LayerNorm, LoRA, Residual, RMSNorm, Sequential
from hotloop.nn.lookup import Lookup
from hotloop.nn.losses import (
    AbsoluteError,
    BinaryCrossEntropy,
    CrossEntropy,
    Huber,
    Loss,
    Mean,
    Quantile,
    SquaredError,
    Tweedie,
)
from hotloop.nn.neighbours import CausalConv, Pooling
from hotloop.nn.positions import LearnedPositions, Rotary
from hotloop.nn.scope import Layer, Scope, normal, uniform
from hotloop.nn.transformer import AttentionPooling, DecoderBlock, Embedding, EncoderBlock, Transformer
from hotloop.ops.sequences import Sequences

# What is imported above is public.
__all__ = sorted(name for name, each in globals().items() if callable(each))

"""The networks in PyTorch, with merged Q/K/V and fused attention."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hotloop.bench.workloads.networks import (
    NORM_EPSILON,
    RMS_EPSILON,
    DecoderNetwork,
    DenseNetwork,
    Network,
    TransformerNetwork,
)


class Classifier(nn.Module):
    def __init__(self, network: DenseNetwork) -> None:
        super().__init__()
        self.binary, self.dropout = network.binary, network.dropout
        self.activation = getattr(functional, network.activation)
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(network.widths))
        self.norms = nn.ModuleList(
            nn.LayerNorm(width, NORM_EPSILON) if network.norm else nn.Identity() for width in network.widths[1:-1]
        )

    def forward(self, x: Tensor, dropout: float = 0.0) -> Tensor:
        *hidden, last = self.layers
        x = x.to(last.weight.dtype)
        for position, layer in enumerate(hidden):
            x = self.activation(self.norms[position](layer(x)))
            x = functional.dropout(x, dropout) if dropout else x
        return last(x)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        entropy = functional.binary_cross_entropy_with_logits if self.binary else functional.cross_entropy
        return entropy(self(features, self.dropout).float(), labels)

    def probabilities(self, features: Tensor) -> Tensor:
        logits = self(features).float()
        return logits.sigmoid() if self.binary else logits.softmax(dim=-1)


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int, causal: bool) -> Tensor:
    """On a GPU the core is bf16 in either precision, which is what lets the fused kernels run."""
    core = torch.bfloat16 if query.is_cuda else query.dtype
    q, k, v = [x.to(core).unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value)]
    attended = functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
    return attended.transpose(1, 2).flatten(2).to(query.dtype)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.qkv = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).chunk(3, dim=-1)
        return self.output(attend(query, key, value, self.heads, self.causal))


class CrossAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        key, value = self.key_value(memory).chunk(2, dim=-1)
        return self.output(attend(self.query(x), key, value, self.heads, causal=False))


class AddAndNorm(nn.LayerNorm):
    """Autocast would leave the result in fp32. This keeps the residual stream in the type of the products."""

    def forward(self, x: Tensor, update: Tensor) -> Tensor:
        return super().forward(x + update).to(update.dtype)


class Block(nn.Module):
    def __init__(self, network: TransformerNetwork, decoder: bool) -> None:
        super().__init__()
        width = network.width
        self.attention = SelfAttention(width, network.heads, causal=decoder)
        self.attention_norm = AddAndNorm(width, NORM_EPSILON)
        if decoder:
            self.cross_attention = CrossAttention(width, network.heads)
            self.cross_attention_norm = AddAndNorm(width, NORM_EPSILON)
        self.feed_forward = nn.ModuleList(
            [nn.Linear(width, network.feed_forward), nn.Linear(network.feed_forward, width)]
        )
        self.feed_forward_norm = AddAndNorm(width, NORM_EPSILON)

    def forward(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        x = self.attention_norm(x, self.attention(x))
        if memory is not None:
            x = self.cross_attention_norm(x, self.cross_attention(x, memory))
        widen, narrow = self.feed_forward
        return self.feed_forward_norm(x, narrow(widen(x).relu()))


class TokenModel(nn.Module):
    """A model whose `forward` takes sequences of ids, and gives logits for each position."""

    def loss(self, *batch: Tensor) -> Tensor:
        *inputs, labels = batch
        return functional.cross_entropy(self(*inputs).flatten(0, 1).float(), labels.flatten())

    def probabilities(self, *inputs: Tensor) -> Tensor:
        return self(*inputs).float().softmax(dim=-1)


class Transformer(TokenModel):
    def __init__(self, network: TransformerNetwork) -> None:
        super().__init__()
        self.scale = math.sqrt(network.width)
        self.register_buffer("positions", torch.tensor(network.positions(), dtype=torch.float32))
        self.source_embedding = nn.Embedding(network.vocabulary, network.width)
        self.target_embedding = nn.Embedding(network.vocabulary, network.width)
        self.encoder = nn.ModuleList(Block(network, decoder=False) for _ in range(network.layers))
        self.decoder = nn.ModuleList(Block(network, decoder=True) for _ in range(network.layers))
        self.output = nn.Linear(network.width, network.vocabulary)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        memory = self.source_embedding(source) * self.scale + self.positions
        for block in self.encoder:
            memory = block(memory)
        x = self.target_embedding(target) * self.scale + self.positions
        for block in self.decoder:
            x = block(x, memory)
        return self.output(x)


class Rotary(nn.Module):
    """Turns pairs that lie in the two halves of a head. It swaps the halves by a flip, which fuses in both passes."""

    def __init__(self, network: DecoderNetwork) -> None:
        super().__init__()
        self.by_half = (network.heads, 2, network.head_size // 2)
        angles = torch.tensor(network.angles())[:, None, None, :]
        self.register_buffer("cos", angles.cos().float())
        self.register_buffer("signed_sin", torch.cat([-angles.sin(), angles.sin()], dim=2).float())

    def forward(self, x: Tensor) -> Tensor:
        halves = x.unflatten(-1, self.by_half)  # (batch, length, heads, 2, head_size / 2)
        return (halves * self.cos + halves.flip(-2) * self.signed_sin).flatten(2).to(x.dtype)


class RotaryAttention(nn.Module):
    def __init__(self, network: DecoderNetwork) -> None:
        super().__init__()
        self.heads = network.heads
        self.qkv = nn.Linear(network.width, 3 * network.width, bias=False)
        self.output = nn.Linear(network.width, network.width, bias=False)

    def forward(self, x: Tensor, rotary: Rotary) -> Tensor:
        query, key, value = self.qkv(x).chunk(3, dim=-1)
        return self.output(attend(rotary(query), rotary(key), value, self.heads, causal=True))


class SwiGLU(nn.Module):
    def __init__(self, network: DecoderNetwork) -> None:
        super().__init__()
        self.gate_up = nn.Linear(network.width, 2 * network.feed_forward, bias=False)
        self.down = nn.Linear(network.feed_forward, network.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        return self.down(functional.silu(gate) * up)


class RMSNorm(nn.RMSNorm):
    """PyTorch's fused form needs its input in the type of the gain."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.to(self.weight.dtype))


class DecoderBlock(nn.Module):
    def __init__(self, network: DecoderNetwork) -> None:
        super().__init__()
        self.attention_norm = RMSNorm(network.width, RMS_EPSILON)
        self.attention = RotaryAttention(network)
        self.feed_forward_norm = RMSNorm(network.width, RMS_EPSILON)
        self.feed_forward = SwiGLU(network)

    def forward(self, x: Tensor, rotary: Rotary) -> Tensor:
        attended = self.attention(self.attention_norm(x), rotary)
        x = (x + attended).to(attended.dtype)  # autocast would leave the residual stream in the embedding's fp32
        return x + self.feed_forward(self.feed_forward_norm(x))


class Decoder(TokenModel):
    """Its parameters are in `DecoderLayout`."""

    def __init__(self, network: DecoderNetwork) -> None:
        super().__init__()
        self.rotary = Rotary(network)
        self.embedding = nn.Embedding(network.vocabulary, network.width)
        self.blocks = nn.ModuleList(DecoderBlock(network) for _ in range(network.layers))
        self.norm = RMSNorm(network.width, RMS_EPSILON)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.embedding(ids)
        for block in self.blocks:
            x = block(x, self.rotary)
        return functional.linear(self.norm(x), self.embedding.weight)


MODELS: dict[type[Network], Callable[[Any], nn.Module]] = {
    DenseNetwork: Classifier,
    TransformerNetwork: Transformer,
    DecoderNetwork: Decoder,
}

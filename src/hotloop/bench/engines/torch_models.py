"""The two networks in PyTorch, with merged Q/K/V and fused attention."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from hotloop.bench.workloads.networks import NORM_EPSILON, DenseNetwork, TransformerNetwork


class Classifier(nn.Module):
    def __init__(self, network: DenseNetwork) -> None:
        super().__init__()
        self.binary = network.binary
        self.activation = getattr(functional, network.activation)
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(network.widths))
        self.norms = nn.ModuleList(
            nn.LayerNorm(width, NORM_EPSILON) if network.norm else nn.Identity() for width in network.widths[1:-1]
        )

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        x = x.to(last.weight.dtype)
        for position, layer in enumerate(hidden):
            x = self.activation(self.norms[position](layer(x)))
        return last(x)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        entropy = functional.binary_cross_entropy_with_logits if self.binary else functional.cross_entropy
        return entropy(self(features).float(), labels)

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


class Transformer(nn.Module):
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

    def loss(self, source: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self(source, target).flatten(0, 1).float(), labels.flatten())

    def probabilities(self, source: Tensor, target: Tensor) -> Tensor:
        return self(source, target).float().softmax(dim=-1)

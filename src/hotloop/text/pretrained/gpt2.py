"""GPT-2, whose products are published as (inputs, outputs)."""

from collections.abc import Iterator
from functools import partial

from hotloop import nn
from hotloop.text.pretrained.architecture import Architecture, Head, States
from hotloop.text.pretrained.config import Config
from hotloop.text.pretrained.links import Link, linear, norm, table


def gpt2(config: Config) -> Architecture:
    config.require("scale_attn_by_inverse_layer_idx", False)
    vocab_size, width, layers = config.size("vocab_size", 50257), config.size("n_embd", 768), config.size("n_layer", 12)
    positions, hidden = config.size("n_positions", 1024), config.size("n_inner", 4 * width)
    scale = None if config.get("scale_attn_weights", True) else 1.0
    block = nn.Block(
        nn.Attention(config.size("n_head", 12), causal=True, dropout=config.number("attn_pdrop", 0.1), scale=scale),
        nn.FeedForward(hidden, config.activation("activation_function", "gelu_new")),
        nn.LayerNorm(config.number("layer_norm_epsilon", 1e-5)),
        dropout=config.number("resid_pdrop", 0.1),
    )
    is_tied = bool(config.get("tie_word_embeddings", True))
    decoder = nn.Decoder(vocab_size, width, layers, block, nn.LearnedPositions(positions), is_tied)

    def links() -> Iterator[Link]:
        product = partial(linear, transposed=False)
        yield from table("embedding", "transformer.wte", vocab_size, width)
        yield from table("positions", "transformer.wpe", positions, width)
        for number in range(layers):
            own, theirs = f"blocks.{number}", f"transformer.h.{number}"
            yield from norm(f"{own}.attention_norm", f"{theirs}.ln_1", width)
            yield from product(f"{own}.attention.qkv", width, {f"{theirs}.attn.c_attn": 3 * width})
            yield from product(f"{own}.attention.output", width, {f"{theirs}.attn.c_proj": width})
            yield from norm(f"{own}.feed_forward_norm", f"{theirs}.ln_2", width)
            yield from product(f"{own}.feed_forward.up", width, {f"{theirs}.mlp.c_fc": hidden})
            yield from product(f"{own}.feed_forward.down", hidden, {f"{theirs}.mlp.c_proj": width})
        yield from norm("norm", "transformer.ln_f", width)

    head = Head("last", "score", bias=False)
    return Architecture("GPT2", "transformer.", States(decoder), decoder, vocab_size, width, positions, links, head)

"""Llama, which SmolLM2 also is, and Qwen2, which has biases on its queries, keys and values."""

from collections.abc import Iterator

from hotloop import nn
from hotloop.text.pretrained.architecture import Architecture, Head, States
from hotloop.text.pretrained.config import Config
from hotloop.text.pretrained.links import Link, linear, norm, table


def llama(config: Config) -> Architecture:
    config.require("mlp_bias", False)
    bias = bool(config.get("attention_bias", False))
    return _architecture("Llama", config, bias, output_bias=bias, usual_positions=2048)


def qwen2(config: Config) -> Architecture:
    config.require("use_sliding_window", False)
    config.require("layer_types", ["full_attention"] * min(config.size("num_hidden_layers"), 10_000))
    return _architecture("Qwen2", config, True, output_bias=False, usual_positions=32768)


def _rotary(config: Config) -> nn.Rotary:
    """Transformers 5 keeps in `rope_parameters` what were settings of their own."""
    config.require("partial_rotary_factor", 1)
    base = config.number("rope_theta", 10000)
    for settings in map(config.inner, ("rope_scaling", "rope_parameters")):
        for key, plain in {"rope_type": "default", "type": "default", "partial_rotary_factor": 1}.items():
            settings.require(key, plain)
        base = settings.number("rope_theta", base)
    return nn.Rotary(base)


def _architecture(title: str, config: Config, bias: bool, output_bias: bool, usual_positions: int) -> Architecture:
    vocab_size, width, layers = map(config.size, ("vocab_size", "hidden_size", "num_hidden_layers"))
    hidden, heads = config.size("intermediate_size"), config.size("num_attention_heads")
    kv_heads, head_size = config.size("num_key_value_heads", heads), width // heads
    config.require("head_dim", head_size)
    config.require("hidden_act", "silu", "swish")
    dropout = config.number("attention_dropout", 0)
    attention = nn.Attention(heads, True, dropout, kv_heads, _rotary(config), bias=bias, output_bias=output_bias)
    block = nn.Block(attention, nn.SwiGLU(hidden), nn.RMSNorm(config.number("rms_norm_eps", 1e-6)))
    decoder = nn.Decoder(vocab_size, width, layers, block, tie_embeddings=bool(config.get("tie_word_embeddings")))

    def links() -> Iterator[Link]:
        yield from table("embedding", "model.embed_tokens", vocab_size, width)
        for number in range(layers):
            own, theirs = f"blocks.{number}", f"model.layers.{number}"
            widths = {f"{theirs}.self_attn.{x}_proj": (heads if x == "q" else kv_heads) * head_size for x in "qkv"}
            yield from norm(f"{own}.attention_norm", f"{theirs}.input_layernorm", width, bias=False)
            yield from linear(f"{own}.attention.qkv", width, widths, bias=bias, rotary_head=head_size)
            yield from linear(f"{own}.attention.output", width, {f"{theirs}.self_attn.o_proj": width}, bias=output_bias)
            yield from norm(f"{own}.feed_forward_norm", f"{theirs}.post_attention_layernorm", width, bias=False)
            for name, inputs, outputs in (("gate", width, hidden), ("up", width, hidden), ("down", hidden, width)):
                published = {f"{theirs}.mlp.{name}_proj": outputs}
                yield from linear(f"{own}.feed_forward.{name}", inputs, published, bias=False)
        yield from norm("norm", "model.norm", width, bias=False)

    positions, head = config.size("max_position_embeddings", usual_positions), Head("last", "score", bias=False)
    return Architecture(title, "model.", States(decoder), decoder, vocab_size, width, positions, links, head)

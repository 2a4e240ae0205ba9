"""BERT and its kin: DistilBERT, RoBERTa and XLM-R."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hotloop import nn, ops
from hotloop.ops import Tensor
from hotloop.text.pretrained.architecture import Architecture, Head
from hotloop.text.pretrained.config import Config
from hotloop.text.pretrained.links import Link, linear, norm, table

# The published names of a block's parts: its place, the three projections, and then the others in their order.
_BERT = (
    "encoder.layer",
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    ("attention.output.dense", "attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"),
)
_DISTILBERT = (
    "transformer.layer",
    ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    ("attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
)


@dataclass(frozen=True)
class Encoder(nn.Layer):
    """
    hidden: the units of the block's feed-forward layer.
    first_position: the row of the table of positions that a text's first token takes.
    types: the rows of the table of segments, of which a single text takes the first. 0 is for no such table.
    """

    vocab_size: int
    width: int
    layers: int
    hidden: int
    block: nn.Block
    positions: int
    first_position: int = 0
    types: int = 0

    def forward(self, scope: nn.Scope, tokens: nn.Sequences) -> Tensor:
        x = scope.apply("embedding", nn.Lookup(self.vocab_size, self.width), tokens)
        x = x + scope.apply("positions", nn.Lookup(self.positions, self.width), tokens.positions + self.first_position)
        if self.types:
            x = x + scope.apply("types", nn.Lookup(self.types, self.width), ops.constant(0))
        x = scope.dropout(scope.apply("embedding_norm", self.block.norm, x), self.block.dropout)
        for number in range(self.layers):
            x = scope.apply(f"blocks.{number}", self.block, x, tokens)
        return x


def bert(config: Config) -> Architecture:
    dropout = config.number("classifier_dropout", config.number("hidden_dropout_prob", 0.1))
    head = Head("first", "classifier", "bert.pooler.dense", "tanh", dropout)
    return _architecture("Bert", "bert.", _encoder(config), _BERT, head)


def roberta(config: Config, title: str = "Roberta") -> Architecture:
    """Its positions count on from the id of the padding."""
    encoder = replace(_encoder(config), first_position=config.size("pad_token_id", 1, least=0) + 1)
    config.size("max_position_embeddings", 512, least=encoder.first_position + 1)
    dropout = config.number("classifier_dropout", config.number("hidden_dropout_prob", 0.1))
    head = Head("first", "classifier.out_proj", "classifier.dense", "tanh", dropout)
    return _architecture(title, "roberta.", encoder, _BERT, head)


def distilbert(config: Config) -> Architecture:
    attention = nn.Attention(config.size("n_heads", 12), dropout=config.number("attention_dropout", 0.1))
    feed_forward = nn.FeedForward(config.size("hidden_dim", 3072), config.activation("activation", "gelu"))
    encoder = Encoder(
        vocab_size=config.size("vocab_size", 30522),
        width=config.size("dim", 768),
        layers=config.size("n_layers", 6),
        hidden=feed_forward.hidden,
        block=nn.Block(attention, feed_forward, nn.LayerNorm(1e-12), False, config.number("dropout", 0.1)),
        positions=config.size("max_position_embeddings", 512),
    )
    head = Head("first", "classifier", "pre_classifier", "relu", config.number("seq_classif_dropout", 0.2))
    return _architecture("DistilBert", "distilbert.", encoder, _DISTILBERT, head)


def _encoder(config: Config) -> Encoder:
    config.require("position_embedding_type", "absolute")
    config.require("is_decoder", False)
    heads, dropout = config.size("num_attention_heads", 12), config.number("attention_probs_dropout_prob", 0.1)
    feed_forward = nn.FeedForward(config.size("intermediate_size", 3072), config.activation("hidden_act", "gelu"))
    parts = nn.Attention(heads, dropout=dropout), feed_forward, nn.LayerNorm(config.number("layer_norm_eps", 1e-12))
    return Encoder(
        vocab_size=config.size("vocab_size", 30522),
        width=config.size("hidden_size", 768),
        layers=config.size("num_hidden_layers", 12),
        hidden=feed_forward.hidden,
        block=nn.Block(*parts, norm_first=False, dropout=config.number("hidden_dropout_prob", 0.1)),
        positions=config.size("max_position_embeddings", 512),
        types=config.size("type_vocab_size", 2),
    )


def _architecture(
    title: str, prefix: str, encoder: Encoder, names: tuple[str, tuple[str, ...], tuple[str, ...]], head: Head
) -> Architecture:
    width, (blocks, projections, others) = encoder.width, names

    def links() -> Iterator[Link]:
        yield from table("embedding", f"{prefix}embeddings.word_embeddings", encoder.vocab_size, width)
        yield from table("positions", f"{prefix}embeddings.position_embeddings", encoder.positions, width)
        if encoder.types:
            yield from table("types", f"{prefix}embeddings.token_type_embeddings", encoder.types, width)
        yield from norm("embedding_norm", f"{prefix}embeddings.LayerNorm", width)
        for number in range(encoder.layers):
            own, theirs = f"blocks.{number}", f"{prefix}{blocks}.{number}"
            output, first_norm, up, down, second_norm = (f"{theirs}.{name}" for name in others)
            yield from linear(f"{own}.attention.qkv", width, {f"{theirs}.{name}": width for name in projections})
            yield from linear(f"{own}.attention.output", width, {output: width})
            yield from norm(f"{own}.attention_norm", first_norm, width)
            yield from linear(f"{own}.feed_forward.up", width, {up: encoder.hidden})
            yield from linear(f"{own}.feed_forward.down", encoder.hidden, {down: width})
            yield from norm(f"{own}.feed_forward_norm", second_norm, width)

    positions = encoder.positions - encoder.first_position
    return Architecture(title, prefix, encoder, None, encoder.vocab_size, width, positions, links, head)

"""What a family of models makes of a config: hotloop's layers, and where their parameters are published."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hotloop import nn, ops
from hotloop.ops import Tensor
from hotloop.text.pretrained.links import Link, linear


@dataclass(frozen=True)
class Head:
    """The layers that Transformers puts after a family's body to classify a text, and their published names.

    hidden: a layer of the body's width before the output, if there is one.
    """

    pooling: str
    output: str
    hidden: str | None = None
    activation: str = "tanh"
    dropout: float = 0.0
    bias: bool = True

    def hidden_links(self, width: int) -> list[Link]:
        return list(linear("head.hidden", width, {self.hidden: width})) if self.hidden else []

    def output_links(self, width: int, classes: int) -> list[Link]:
        return list(linear("head.output", width, {self.output: classes}, bias=self.bias))


@dataclass(frozen=True)
class Architecture:
    """
    title: how the names of its classes in Transformers begin.
    prefix: how the body's tensors are named in a model that has a head. A bare body's lack it.
    body: gives each token its state.
    decoder: the same with the logits of the next token, if it is a language model.
    positions: the most tokens in a sequence.
    links: of the body's parameters. They come one by one, since a config may claim any number of layers.
    """

    title: str
    prefix: str
    body: nn.Layer
    decoder: nn.Decoder | None
    vocab_size: int
    width: int
    positions: int
    links: Callable[[], Iterator[Link]]
    head: Head

    def language_links(self) -> list[Link]:
        """Of the parameters that the decoder has beyond the body's."""
        if self.decoder is None or self.decoder.tie_embeddings:
            return []
        return list(linear("output", self.width, {"lm_head": self.vocab_size}, bias=False))


@dataclass(frozen=True)
class States(nn.Layer):
    """A decoder without its logits."""

    decoder: nn.Decoder

    def forward(self, scope: nn.Scope, tokens: nn.Sequences) -> Tensor:
        return self.decoder.states(scope, tokens)


@dataclass(frozen=True)
class Classifier(nn.Layer):
    """The logits of each text. The body's parameters keep their names, and the others are under `head`."""

    body: nn.Layer
    head: Head
    classes: int

    def forward(self, scope: nn.Scope, tokens: nn.Sequences) -> Tensor:
        head = self.head
        x = ops.pool(self.body.forward(scope, tokens), tokens, head.pooling)
        if head.hidden:
            x = scope.apply("head.hidden", nn.Dense(x.width, head.activation), x)
        return scope.apply("head.output", nn.Dense(self.classes, bias=head.bias), scope.dropout(x, head.dropout))

"""The layers and ops of sequences, and the product across a batch, give PyTorch's outputs and gradients."""

from dataclasses import dataclass

import numpy as np
import pytest

from hotloop import nn, ops, optim
from tests.support import pytorch_blocks as oracle
from tests.support.bounds import assert_close, bound
from tests.support.pytorch import functional, tensors, torch
from tests.support.random_models import random_sequence_layers
from tests.support.sequences import attention_bound, random_sequences, with_random_vectors

LENGTHS = (5, 1, 19, 3)


@dataclass(frozen=True)
class Stack(nn.Layer):
    """A dense layer, so that the input of the others has a gradient, and then those."""

    width: int
    layers: tuple

    def forward(self, scope, series):
        x = scope.apply("input", nn.Dense(self.width), series.values)
        for number, layer in enumerate(self.layers):
            x = scope.apply(str(number), layer, x, series)
        return x

    def in_pytorch(self, parameters, x):
        x = oracle.forward(nn.Dense(self.width), parameters, torch.tensor(x), "input.")
        for number, layer in enumerate(self.layers):
            x = getattr(layer, "in_pytorch", oracle.forward)(layer, parameters, x, f"{number}.")
        return x


def assert_matches(trainer, X, y, outputs_of, loss_of, limit):
    own = tensors(with_random_vectors(trainer.build(X) if isinstance(X, dict) else trainer).parameters())
    outputs = outputs_of(own)
    expected = loss_of(outputs)
    expected.backward()
    loss, gradients = trainer.gradients(X, y)
    actual = {"outputs": np.vstack(list(trainer.predict(X))), "loss": loss, **gradients}
    assert_close(
        actual, {"outputs": outputs.detach(), "loss": expected.item()} | {k: x.grad for k, x in own.items()}, limit
    )


def check_stack(stack, setting, lengths=LENGTHS):
    generator = np.random.default_rng(0)
    X = {"series": [generator.standard_normal((length, 3)) for length in lengths]}
    trainer = setting.trainer(stack, "squared_error")
    shapes = [np.shape(x) for x in trainer.predict(X)]
    y = [generator.normal(-3, 1, shape) for shape in shapes]
    assert_matches(
        trainer,
        X,
        y if len(shapes[0]) == 2 else np.array(y),
        lambda own: torch.cat([stack.in_pytorch(own, x) for x in X["series"]]),
        lambda outputs: functional.mse_loss(outputs, torch.tensor(np.vstack(y))),
        attention_bound(setting),
    )


@dataclass(frozen=True)
class Shifted(nn.Layer):
    by: int

    def forward(self, scope, x, sequences):
        return ops.shift(x, sequences, self.by)

    @staticmethod
    def in_pytorch(layer, parameters, x, path):
        padded = functional.pad(x, (0, 0, abs(layer.by), abs(layer.by)))
        return padded[abs(layer.by) - layer.by :][: len(x)]


class TwoAttentions(nn.Layer):
    """From public ops: one has rotary positions and the other a window. They share keys and values, and are joined."""

    def forward(self, scope, x, sequences):
        q, k, v = x[:, :16], x[:, 16:24], x[:, 24:]
        turned = (scope.apply("rotary", nn.Rotary(50), part, sequences, part.width // 8) for part in (q, k))
        near = ops.attention(q, k, v, sequences, 2, window=2, scale=0.5)
        return ops.concat([ops.attention(*turned, v, sequences, 2, causal=True), near])

    @staticmethod
    def in_pytorch(layer, parameters, x, path):
        both = nn.Attention(2, causal=True, rotary=nn.Rotary(50)), nn.Attention(2, window=2, scale=0.5)
        return torch.cat([oracle.attend(each, *x.split([16, 8, 8], 1)) for each in both], 1)


LAYERS = {
    "shift": Shifted(2),
    "shift_back": Shifted(-1),
    "mean": nn.Pooling(),
    "first": nn.Pooling("first"),
    "last": nn.Pooling("last"),
    "convolution": nn.CausalConv(10, 3, "tanh", dilation=2),
    "positions": nn.LearnedPositions(19),
    "grouped_rotary": nn.Attention(4, causal=True, kv_heads=2, rotary=nn.Rotary(100), bias=False),
    "window": nn.Attention(2, window=3, scale=0.1, bias=False),
    "two_attentions": TwoAttentions(),
    "swiglu_block": nn.Block(nn.CausalConv(32, 2), nn.SwiGLU(20)),
    "norm_last": nn.Block(nn.CausalConv(32, 1), nn.FeedForward(20, "gelu_tanh"), nn.LayerNorm(), norm_first=False),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer_on_mixed_lengths(name, native_exact_setting):
    check_stack(Stack(32, (LAYERS[name],)), native_exact_setting)


@pytest.mark.parametrize("name", ["convolution", "two_attentions", "last"])
def test_layer_on_one_length(name, default_setting):
    check_stack(Stack(32, (LAYERS[name],)), default_setting, (6, 6))


@pytest.mark.parametrize("seed", range(12))
def test_random_stack(seed, native_setting):
    check_stack(Stack(*random_sequence_layers(seed)), native_setting)


@pytest.mark.parametrize("seed", [12, 13])
def test_random_stack_through_the_gpu_kernels(seed, cuda_setting):
    check_stack(Stack(*random_sequence_layers(seed, most_layers=2)), cuda_setting)


DECODERS = {
    "rotary": nn.Decoder(
        300, 72, 2, nn.Block(nn.Attention(6, causal=True, kv_heads=2, rotary=nn.Rotary(), bias=False), nn.SwiGLU(80))
    ),
    "learned": nn.Decoder(
        300,
        32,
        1,
        nn.Block(nn.Attention(2, causal=True, bias=False), nn.FeedForward(48, "gelu_tanh"), nn.LayerNorm()),
        positions=nn.LearnedPositions(32),
        tie_embeddings=False,
    ),
}


def decoder_loss(logits, labels):
    return functional.cross_entropy(logits, torch.tensor(np.concatenate(labels)))


def decoder_logits(model, own, ids):
    return torch.cat([oracle.forward(model, own, x) for x in ids])


@pytest.mark.parametrize("model", DECODERS.values(), ids=DECODERS)
def test_decoder(model, setting):
    ids, labels = random_sequences(LENGTHS), random_sequences(LENGTHS, 1)
    assert_matches(
        setting.trainer(model, "cross_entropy"),
        (ids,),
        labels,
        lambda own: decoder_logits(model, own, ids),
        lambda logits: decoder_loss(logits, labels),
        attention_bound(setting),
    )


def test_twenty_adam_steps_of_a_decoder(native_setting):
    model, ids, labels = DECODERS["rotary"], random_sequences(LENGTHS), random_sequences(LENGTHS, 1)
    trainer = native_setting.trainer(model, "cross_entropy", optim.Adam(2e-4)).build()
    own = tensors(trainer.parameters())
    optimizer, expected = torch.optim.Adam(own.values(), 2e-4), []
    for _ in range(20):
        optimizer.zero_grad()
        (loss := decoder_loss(decoder_logits(model, own, ids), labels)).backward()
        optimizer.step()
        expected.append(loss.item())
    assert expected[-1] < 0.7 * expected[0]
    losses = [epoch.loss for epoch in trainer.fit((ids,), labels, epochs=20)]
    assert_close(losses, expected, attention_bound(native_setting))


@dataclass(frozen=True)
class Towers(nn.Layer):
    width: int

    def forward(self, scope, x):
        left, right = (scope.apply(name, nn.Dense(self.width, "tanh"), x) for name in ("left", "right"))
        scores = ops.pairwise(left, right) * ops.exp(scope.parameter("sharpness", (1,), -0.25))
        return -ops.row_sum(ops.log_softmax(scores) * ops.equal(ops.row_index(scores), ops.column_index(scores)))

    def in_pytorch(self, own, x):
        left, right = (oracle.forward(nn.Dense(self.width, "tanh"), own, x, name) for name in ("left.", "right."))
        return functional.cross_entropy(left @ right.T * own["sharpness"].exp(), torch.arange(len(x)))


@pytest.mark.parametrize(("width", "batch", "count"), [(5, 8, 11), (70, 72, 75), (5, 1, 2)])
def test_in_batch_negatives_leave_out_the_dead_rows_of_a_short_last_batch(width, batch, count, default_setting):
    model, X = Towers(width), np.random.default_rng(0).standard_normal((count, 4))
    trainer = default_setting.trainer(model, "mean", optim.SGD(0.1), batch_size=batch).build(4)
    before = trainer.parameters()
    own = tensors(before)
    optimizer, total = torch.optim.SGD(own.values(), 0.1), 0
    for rows in torch.tensor(X).split(batch):
        optimizer.zero_grad()
        (loss := model.in_pytorch(own, rows)).backward()
        optimizer.step()
        total += loss.item() * len(rows)
    (epoch,) = trainer.fit(X, epochs=1, shuffle=False)
    actual = {name: x - before[name] for name, x in trainer.parameters().items()}
    expected = {name: x.detach().numpy() - before[name] for name, x in own.items()}
    assert_close(actual, expected, limit := bound(default_setting, "model"))
    # A batch of one has a loss of 0, of which a fused multiply-add leaves the product's rounding error.
    assert epoch.loss == pytest.approx(total / count, rel=limit, abs=1e-6)

"""The layers of blocks: how they are stored, and what their users are told about a mistake."""

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn, ops
from hotloop.errors import InputError
from tests.support.bounds import BOUNDS, assert_close, assert_identical
from tests.support.models import Traced

IDS = ([[1, 2, 3], [4]],)
CAUSAL = nn.Attention(2, causal=True, kv_heads=1, rotary=nn.Rotary(50), window=2, scale=0.5, bias=False)
BLOCK = nn.Block(CAUSAL, nn.SwiGLU(5))


@pytest.mark.parametrize(
    "block", [BLOCK, nn.Block(nn.CausalConv(8, 2, "tanh", 2), nn.FeedForward(3, "relu"), nn.LayerNorm(), False, 0.1)]
)
def test_a_decoder_comes_back_from_its_file(block, tmp_path):
    trainer = hl.Trainer(nn.Decoder(9, 8, 2, block, nn.LearnedPositions(3), tie_embeddings=False), "cross_entropy")
    trainer.fit(IDS, *IDS)
    trainer.save(tmp_path / "model.safetensors")
    loaded = hl.load(tmp_path / "model.safetensors")
    assert loaded.model == trainer.model
    assert_identical(*(dict(enumerate(x.predict(IDS))) for x in (loaded, trainer)))


def test_a_sequence_longer_than_the_learned_positions_is_refused():
    trainer = hl.Trainer(nn.Decoder(9, 8, 1, BLOCK, nn.LearnedPositions(2)))
    with pytest.raises(InputError, match=r"table of 2 positions.* X\[0\] has 3 tokens"):
        trainer.predict(IDS)


class Tokens(nn.Layer):
    def __init__(self, function):
        self.function = function

    def forward(self, scope, tokens):
        return self.function(scope, scope.apply("embedding", nn.Lookup(9, 12), tokens), tokens)


@pytest.mark.parametrize("kind", ["mean", "first", "last"])
def test_an_empty_sequence_pools_to_zeros(kind, default_setting):
    trainer = default_setting.trainer(Tokens(lambda scope, x, tokens: ops.pool(x, tokens, kind)))
    pooled = trainer.predict(([[], [3], []],))
    np.testing.assert_allclose(pooled, np.outer([0, 1, 0], trainer.parameters()["embedding.weight"][3]), 1e-6)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.Attention(4, kv_heads=3), "kv_heads must divide heads, got 3 and 4"),
        (lambda: nn.Attention(4, rotary=True), r"rotary must be an hl.nn.Rotary\(\) or None, got True"),
        (lambda: nn.Attention(4, window=0), "window must be"),
        (lambda: nn.Attention(4, scale=-1), "scale must be"),
        (lambda: nn.Block(CAUSAL, 64), "feed_forward must be an hl.nn.Layer"),
        (lambda: nn.Decoder(9, 8, 1, nn.Block(nn.Attention(2), nn.SwiGLU(5))), "would see the next token"),
        (lambda: nn.Decoder(9, 8, 1, CAUSAL), "block must be an hl.nn.Block"),
        (lambda: nn.Pooling("max"), "kind must be one of"),
        (lambda: nn.CausalConv(8, size=0), "size must be"),
    ],
)
def test_mistake_in_a_setting(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda scope, x, tokens: ops.attention(x, x[:, :8], x[:, :8], tokens, 3), "divides the 3 heads.* 8 and 8"),
        (lambda scope, x, tokens: ops.attention(x, x, x[:, :4], tokens, 3), "got widths of 12 and 4"),
        (lambda scope, x, tokens: ops.attention(x, x, x, tokens, 5), "got width 12 and 5 heads"),
        (lambda scope, x, tokens: ops.attention(x, x, x, 3, tokens), "Attention needs sequences"),
        (lambda scope, x, tokens: nn.Rotary().forward(scope, x, tokens, 4), "an even number of columns a head"),
        (lambda scope, x, tokens: ops.shift(ops.pool(x, tokens), tokens), "shift needs each matrix with the sequences"),
        (lambda scope, x, tokens: ops.shift(x, tokens, 0.5), "by must be a whole number"),
        (lambda scope, x, tokens: nn.Block(nn.CausalConv(5), nn.SwiGLU(5)).forward(scope, x, tokens), "12, got 5"),
    ],
)
def test_mistake_in_a_model(function, message):
    with pytest.raises(InputError, match=message):
        hl.Trainer(Tokens(function)).predict(IDS)


@pytest.mark.parametrize("rows", [2, 5])
@pytest.mark.parametrize(("last", "what"), [(nn.Sequential(), "the output"), (nn.Dense(9), "parameter 2.weight")])
def test_pairwise_scores_are_neither_an_output_nor_a_layers_input(last, what, rows):
    model = nn.Sequential(nn.Dense(2), Traced(lambda _, x: ops.pairwise(x, x)), last)
    with pytest.raises(InputError, match=f"of {what} changes with the batch"):
        hl.Trainer(model, "cross_entropy").fit(np.ones((rows, 3)), np.arange(rows))


def test_the_norm_of_large_integers():
    np.testing.assert_allclose(hl.Trainer(nn.RMSNorm()).predict({"x": np.full((1, 2), 100_000)}), 1, 1e-2)


@pytest.mark.parametrize("layer", [nn.Dense(2), nn.RMSNorm(), nn.SwiGLU(4)])
@pytest.mark.parametrize(("before", "got"), [(lambda _, x: None, "NoneType"), (lambda _, x: {"x": x}, "dict")])
def test_a_layer_that_gets_no_tensor(layer, before, got):
    with pytest.raises(InputError, match=f"takes a tensor, got {got}|take tensors and numbers, got {got}"):
        hl.Trainer(nn.Sequential(Traced(before), layer)).predict(np.ones((5, 3)))


def test_lora_around_a_whole_model_trains_only_its_own_factors_and_merges_into_the_weights():
    plain = hl.Trainer(nn.Decoder(9, 8, 1, BLOCK, tie_embeddings=False), "cross_entropy", seed=0).build()
    lora, before = nn.LoRA(plain.model, rank=2, alpha=6), plain.parameters()
    adapted = hl.Trainer(lora, "cross_entropy", hl.optim.Adam(0.01), seed=1)
    adapted.set_parameters(before)
    assert adapted.fit(IDS, *IDS, epochs=5)[-1].loss < 0.9 * plain.mean_loss(IDS, *IDS)
    after = adapted.parameters()
    assert_identical({name: after[name] for name in before}, before)
    products = [name.removesuffix("weight") for name in before if name.endswith("weight") and "embedding" not in name]
    assert after.keys() - before.keys() == {path + factor for path in products for factor in ("down", "up")}
    plain.set_parameters(lora.merged(after))
    assert_close(*(np.vstack(x.predict(IDS)) for x in (plain, adapted)), BOUNDS["ieee"]["model"])

"""Kernels that move their tiles by Hopper's copy engine give what the others give."""

import numpy as np
import pytest

from hotloop import nn, optim
from hotloop.backends.cuda import discovery
from hotloop.backends.cuda.lowering import parameter_products
from tests.support.bounds import assert_close, bound
from tests.support.graphs import choose_candidate
from tests.support.reference import assert_matches_oracle
from tests.support.sequences import small_transformer, with_random_vectors
from tests.support.settings import Setting

X, Y = np.random.default_rng(0).standard_normal((150, 72), np.float32), np.arange(150) % 3
CPU = Setting("cpu", "fp32")


@pytest.fixture
def setting(cuda_setting):
    if not discovery.open_gpu().card.copies_tiles:
        pytest.skip("needs Hopper")
    return cuda_setting


def summaries(trainer):
    return [x.summary for program in trainer._loop.step.programs for x in program.launches]


@pytest.mark.parametrize("option", range(3))
def test_products_whose_tiles_reach_past_each_edge(option, setting, monkeypatch):
    choose_candidate(monkeypatch, 0, option)
    layers = nn.Dense(200, "gelu"), nn.Residual(nn.SwiGLU(130)), nn.Dense(100, "tanh"), nn.Dropout(0.2), nn.Dense(3)
    trainer = setting.trainer(nn.Sequential(*layers), "cross_entropy", batch_size=150)
    assert_matches_oracle(trainer, X, Y, bound(setting, "model"))
    assert sum("by TMA" in x for x in summaries(trainer)) >= 4


@pytest.mark.parametrize(("head", "lengths"), [(32, (128, 64)), (64, (64, 128)), (128, (128, 128))])
def test_attention_in_even_sequences_of_whole_tiles(head, lengths, setting):
    generator = np.random.default_rng(0)
    sources, targets, labels = (generator.integers(30, size=(2, x)) for x in (*lengths, lengths[1]))
    model = small_transformer(vocab_size=30, width=2 * head, layers=1)
    trainer, expected = (
        with_random_vectors(setting.trainer(model, "cross_entropy")),
        CPU.trainer(model, "cross_entropy"),
    )
    expected.build().set_parameters(trainer.parameters())
    gradients = [x.gradients((sources, targets), labels)[1] for x in (trainer, expected)]
    assert_close(*gradients, bound(setting, "model"))
    attention = [x for x in summaries(trainer) if "keys" in x]
    assert len(attention) >= 7 and all("by TMA" in x for x in attention)


def test_attention_with_grouped_rotary_heads_a_window_and_dropout(setting):
    attention = nn.Attention(4, causal=True, kv_heads=2, rotary=nn.Rotary(), window=70, dropout=0.1)
    model = nn.Decoder(30, 128, 1, nn.Block(attention, nn.FeedForward(48, "gelu")))
    ids = np.random.default_rng(0).integers(30, size=(2, 129))
    trainer, expected = (x.trainer(model, "cross_entropy") for x in (setting, CPU))
    gradients = [x.gradients((ids[:, :-1],), ids[:, 1:])[1] for x in (trainer, expected)]
    assert_close(*gradients, bound(setting, "model"))
    assert sum("keys" in x and "by TMA" in x for x in summaries(trainer)) == 3


@pytest.mark.parametrize("side", [64, 128])
def test_muon_in_a_pack_with_tall_wide_and_square_matrices(side, setting, monkeypatch):
    for name in ("_LARGE", "_SMALL"):
        monkeypatch.setattr(parameter_products, name, parameter_products.Square(side, 4, 3))
    model = nn.Sequential(*(nn.Dense(width, "tanh") for width in (140, 140, 90)), nn.Dense(1))
    targets = X[:, 0] + X[:, 1] * X[:, 2]

    def changes(place):
        pack = place.trainer(model, optimizer=optim.Muon(0.01, iterations=2), members=2, batch_size=150).build(72)
        first = pack.parameters()
        pack.fit(X, targets)
        return pack, {name: x - first[name] for name, x in pack.parameters().items() if x.shape[-1] > 1 and x.ndim == 3}

    pack, actual = changes(setting)
    assert_close(actual, changes(CPU)[1], bound(setting, "model"))
    products = [x for x in summaries(pack) if f"({side}x{side}x64, 4 warps, 3 stages)" in x]
    assert (len(products), sum("symmetric" in x for x in products)) == (3 * 2 * 3, 3 * 2 * 2)


def test_the_members_of_a_pack_each_read_their_own_tiles(setting):
    model = nn.Sequential(nn.Dense(130, "gelu"), nn.Dense(70, "gelu"), nn.Dense(3))
    pack, expected = (
        x.trainer(model, "cross_entropy", optim.SGD(1.0), members=3, batch_size=150) for x in (setting, CPU)
    )
    for each in (pack, expected):
        each.fit(X, Y)
    assert_close(pack.parameters(), expected.parameters(), bound(setting, "model"))
    assert_close(pack.predict(X), expected.predict(X), bound(setting, "model"))
    assert any("by TMA" in x for x in summaries(pack))

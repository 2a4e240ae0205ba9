"""Products whose tiles two teams of warps take in turn give what the others give."""

from dataclasses import replace

import numpy as np
import pytest

from hotloop import nn, ops, optim
from hotloop.backends.cuda import discovery
from hotloop.backends.cuda.lowering.selection import Selector, _Site
from tests.support.bounds import SLOPE_BOUND, assert_close, bound
from tests.support.graphs import choose_candidate
from tests.support.models import Probe, Traced
from tests.support.op_cases import odd
from tests.support.reference import assert_matches_oracle, biases
from tests.support.settings import Setting, settings

X, Y = np.random.default_rng(0).standard_normal((500, 72), np.float32), np.arange(500) % 3
CPU = Setting("cpu", "fp32")


@pytest.fixture
def setting(cuda_setting, monkeypatch):
    prefer_relays(monkeypatch)
    return cuda_setting


@pytest.fixture(params=settings("fp32", cpu=False))
def tf32(request, monkeypatch):
    chosen = request.param.activate(monkeypatch)
    prefer_relays(monkeypatch)
    monkeypatch.setattr("hotloop.backends.cuda.lowering.rewrites._PRODUCTS_PER_ELEMENT_MOVED", 90)
    return chosen


def prefer_relays(monkeypatch):
    """A card so small that a program takes several tiles of a small product, and relays wherever they can run."""
    gpu = discovery.open_gpu()
    if not gpu.card.copies_tiles:
        pytest.skip("needs Hopper")
    monkeypatch.setattr(gpu, "card", replace(gpu.card, multiprocessors=2))
    default, likeliest = Selector._default, _Site.likeliest

    def choices(site):
        for name in sorted(site.plans, key=lambda name: (name != "pair", name != "tile")):
            choice = name, ["relay" if "relay" in stage else next(iter(stage)) for stage in site.plans[name]]
            if "relay" in choice[1]:
                yield choice

    def with_relays(self, site):
        return next((x for x in choices(site) if self._can_run(site.launches(x))), None) or default(self, site)

    monkeypatch.setattr(Selector, "_default", with_relays)
    # So that they compile side by side.
    monkeypatch.setattr(_Site, "likeliest", lambda site: next(map(site.launches, choices(site)), likeliest(site)))


def relayed(trainer):
    return [x.summary for x in trainer._loop.step.gradient.launches if "relay" in x.summary]


def test_dropout_biases_and_their_gradients_with_tiles_past_each_edge(setting):
    layers = nn.Dense(300, "silu"), nn.Dropout(0.2), nn.Dense(136, "gelu"), nn.Dense(140, "tanh"), nn.Dense(100)
    trainer = setting.trainer(nn.Sequential(*layers), "cross_entropy", batch_size=500)
    assert_matches_oracle(trainer, X, Y, bound(setting, "model"))
    assert sum("column_sum" in x for x in relayed(trainer)) == 3 and any("mix" in x for x in relayed(trainer))


def test_a_gated_block_with_rotary_positions(setting):
    block = nn.Block(nn.Attention(2, causal=True, rotary=nn.Rotary(), bias=False), nn.SwiGLU(200), nn.RMSNorm())
    ids = np.random.default_rng(0).integers(0, 50, (5, 70))
    trainer, expected = (x.trainer(nn.Decoder(50, 96, 1, block), "cross_entropy", batch_size=5) for x in (setting, CPU))
    assert_close(trainer.gradients((ids,), ids)[1], expected.gradients((ids,), ids)[1], bound(setting, "model"))
    assert any("rotate" in x for x in relayed(trainer)) and sum("sigmoid" in x for x in relayed(trainer)) == 2


def test_fp32_operands_are_rounded_with_no_bias(tf32):
    model = nn.Sequential(nn.Dense(140, ops.tanh, bias=False), nn.Dense(136, bias=False))
    trainer, y = tf32.trainer(model, Probe(), batch_size=500), np.random.default_rng(1).standard_normal((500, 136))
    assert_matches_oracle(trainer, X, y, bound(tf32, "model"))
    assert max(biases(trainer, X, y).values()) < SLOPE_BOUND
    assert len(relayed(trainer)) == 3


def test_fp32_operands_give_attention_its_own_in_bf16(tf32):
    block = nn.Block(nn.Attention(2, causal=True), nn.FeedForward(200, "tanh"))
    ids = np.random.default_rng(0).integers(0, 50, (5, 70))
    trainer, expected = (x.trainer(nn.Decoder(50, 96, 1, block), "cross_entropy", batch_size=5) for x in (tf32, CPU))
    assert_close(trainer.gradients((ids,), ids)[1], expected.gradients((ids,), ids)[1], bound(tf32, "model"))
    assert any("in_bf16" in x for x in relayed(trainer)) and any("column_sum" in x for x in relayed(trainer))


def test_the_members_of_a_pack_each_take_their_own_tiles(setting):
    model = nn.Sequential(nn.Dense(130, "gelu"), nn.Dense(140, "gelu"), nn.Dense(100))
    pack, expected = (
        x.trainer(model, "cross_entropy", optim.SGD(1.0), members=3, batch_size=250) for x in (setting, CPU)
    )
    for each in (pack, expected):
        each.fit(X[:250], Y[:250])
    assert_close(pack.parameters(), expected.parameters(), bound(setting, "model"))
    assert_close(pack.predict(X[:250]), expected.predict(X[:250]), bound(setting, "model"))
    assert len(relayed(pack)) >= 2


@pytest.mark.parametrize("plan", range(4))
def test_a_sum_of_columns_between_the_products_of_a_pair_is_added_once(plan, setting, monkeypatch):
    """The pair is in the backward pass: both products read the gradient of the last sum."""

    def forward(scope, x):
        x = scope.apply("first", nn.Dense(136, "tanh"), x)
        left = scope.apply("left", nn.Dense(72), x + odd(scope, "shift", (136,)))
        return left + scope.apply("right", nn.Dense(72), x * odd(scope, "gain", (136,)))

    choose_candidate(monkeypatch, plan, 0)
    assert_matches_oracle(
        setting.trainer(Traced(forward), batch_size=200), X[:200], X[:200] - 3, bound(setting, "model")
    )


def test_an_epilogue_that_is_slow_to_compile_is_left_to_another_kernel(setting):
    def forward(scope, x):
        features = ops.stop_gradient(ops.sin(scope.apply("first", nn.Dense(136), x)))
        return scope.apply("last", nn.Dense(72), features)

    trainer = setting.trainer(Traced(forward), batch_size=500)
    assert_matches_oracle(trainer, X, X - 3, bound(setting, "model"))
    assert not any("sin" in x for x in relayed(trainer))


def test_tuning_passes_over_a_relay_that_does_not_compile(setting, monkeypatch, tmp_path):
    monkeypatch.setenv("HOTLOOP_CACHE", str(tmp_path))
    monkeypatch.setattr("hotloop.backends.cuda.lowering.selection._SMALL_BYTES", 0)
    monkeypatch.setattr("hotloop.backends.cuda.backend._OPERATIONS_WORTH_TUNING", 1)
    gpu_type = type(discovery.open_gpu())
    obstacle = gpu_type.obstacle
    monkeypatch.setattr(gpu_type, "obstacle", lambda gpu, x: "failed" if "gluon" in x.source else obstacle(gpu, x))
    trainer = setting.trainer(nn.Sequential(nn.SwiGLU(136), nn.Dense(72, "tanh")), batch_size=200)
    assert_matches_oracle(trainer, X[:200], X[:200] - 3, bound(setting, "model"))
    assert not relayed(trainer)

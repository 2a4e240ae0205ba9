"""The CUDA backend's rewrites take effect, and change no result."""

import numpy as np
import pytest

from hotloop import nn, ops, optim
from hotloop.backends.cuda.discovery import gpu_is_present
from tests.support.bounds import BOUNDS, assert_close, bound
from tests.support.graphs import choose_candidate
from tests.support.models import launches
from tests.support.reference import assert_matches_oracle
from tests.support.settings import Setting, settings


@pytest.fixture(params=settings("fp32", cpu=False))
def tf32(request, monkeypatch):
    return request.param.activate(monkeypatch)


def on_hopper(setting):
    return not gpu_is_present() or setting.backend().target.card.architecture == 90


@pytest.mark.parametrize(("plan", "widest"), [(0, 1024), (1, 1024), (0, 64)])
def test_operands_stored_by_columns_give_the_same_gradients(plan, widest, tf32, monkeypatch):
    monkeypatch.setattr("hotloop.backends.cuda.lowering.rewrites._PRODUCTS_PER_ELEMENT_MOVED", 1)
    monkeypatch.setattr("hotloop.backends.cuda.lowering.plans.WIDEST_ROW_TRANSPOSED_IN_PASSING", widest)
    choose_candidate(monkeypatch, plan, 0)
    generator = np.random.default_rng(0)
    X, y = generator.standard_normal((13, 5), np.float32), generator.normal(-3, 1, 13)
    trainer = tf32.trainer(nn.Sequential(nn.Dense(70, ops.tanh), nn.Dense(99, ops.tanh), nn.Dense(1)))
    assert_matches_oracle(trainer, X, y, bound(tf32, "model"))
    assert ("column_major:fp32[72x16]" in trainer.describe()) == on_hopper(tf32)


class Attending(nn.Layer):
    def forward(self, scope, sequences):
        x = scope.apply("embedding", nn.Embedding(11, 72), sequences)
        return scope.apply("output", nn.Dense(11), x + scope.apply("attention", nn.Attention(2), x, sequences))


def test_attention_reads_its_operands_in_bf16(tf32):
    ids = [[1, 2, 3], [4, 5, 6, 7, 8]]
    trainers = [setting.trainer(Attending(), "cross_entropy") for setting in (tf32, Setting("cpu", "fp32"))]
    assert_close(*(trainer.gradients((ids,), ids)[1] for trainer in trainers), BOUNDS["bf16"]["model"])
    assert "in_bf16:bf16[16x216]" in trainers[0].describe()


@pytest.mark.parametrize("activation", ["gelu", "tanh"])
def test_a_narrow_layer_is_computed_again_for_its_gradient_and_only_its_result_is_stored(activation, cuda_setting):
    generator = np.random.default_rng(0)
    X, y = generator.standard_normal((33, 5), np.float32), generator.normal(-3, 1, 33)
    trainer = cuda_setting.trainer(
        nn.Sequential(nn.Dense(130, activation), nn.Dropout(0.25), nn.Dense(70), nn.Dense(1))
    )
    assert_matches_oracle(trainer, X, y, bound(cuda_setting, "model"), predict=False)
    launches = trainer._loop.step.gradient.launches
    assert len({x for launch in launches for x in launch.writes if x.home == "arena" and x.pitch == 136}) == 1


@pytest.mark.parametrize("longest", [0, 1024], ids=["in the library", "in our kernels"])
@pytest.mark.parametrize("width", [5, 12])
def test_an_iteration_of_muon_is_three_launches(width, longest, cuda_setting, monkeypatch):
    monkeypatch.setattr("hotloop.backends.cuda.lowering.newton_schulz._LONGEST_SIDES", (longest, longest))
    X, y = np.random.default_rng(0).standard_normal((2, 16, 8))

    def trained(setting, iterations):
        trainer = setting.trainer(nn.Dense(width, bias=False), optimizer=optim.Muon(1.0, iterations=iterations))
        trainer.fit(X, y[:, :1].repeat(width, 1) + np.eye(16, width) * 9)
        return trainer

    two, three = (trained(cuda_setting, iterations) for iterations in (2, 3))
    assert launches(three) - launches(two) == 3
    assert_close(two.parameters(), trained(Setting("cpu", "fp32"), 2).parameters(), bound(cuda_setting, "model"))

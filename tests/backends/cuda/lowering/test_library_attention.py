"""cuDNN's attention is interchangeable with our own, pass by pass, and a model does not depend on it."""

import itertools
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn, ops
from hotloop.backends.cuda import discovery
from hotloop.backends.cuda.backend import CudaBackend
from hotloop.backends.cuda.lowering.selection import Selector
from tests.support.bounds import assert_close, bound
from tests.support.sequences import small_transformer, with_random_vectors
from tests.support.settings import Setting

pytestmark = pytest.mark.skipif(discovery.gpu_is_present() and not find_spec("cudnn"), reason="needs a cudnn extra")


@pytest.fixture(autouse=True)
def short_sequences_too(monkeypatch):
    monkeypatch.setattr("hotloop.backends.cuda.lowering.attention._SHORTEST_FOR_CUDNN", 0)


def prefer_cudnn(monkeypatch, *passes):
    default = Selector._default

    def chosen(self, site):
        if site.region.members[0].op not in passes or "library" not in site.plans:
            return default(self, site)
        assert self._can_run(site.launches(("library", ["cudnn"]))), self._obstacles
        return "library", ["cudnn"]

    monkeypatch.setattr(Selector, "_default", chosen)


def even_pairs(source_length=80, target_length=96):
    generator = np.random.default_rng(0)
    sources, targets, labels = (generator.integers(30, size=(2, x)) for x in (source_length, *[target_length] * 2))
    return (sources, targets), labels


def new_trainer(setting, heads=1):
    model = small_transformer(vocab_size=30, width=128 * heads, heads=heads, layers=1)
    return with_random_vectors(setting.trainer(model, "cross_entropy"))


def check(trainer, setting, X, y):
    expected = hl.Trainer(trainer.model, trainer.loss, device="cpu", seed=0).build()
    expected.set_parameters(trainer.parameters())
    assert_close(trainer.gradients(X, y)[1], expected.gradients(X, y)[1], bound(setting, "model"))
    return expected


@pytest.mark.parametrize("op", ["attention", "attention_gradient"])
def test_either_pass_works_with_our_other_one(op, cuda_setting, monkeypatch):
    prefer_cudnn(monkeypatch, op)
    trainer = new_trainer(cuda_setting, heads=2)
    check(trainer, cuda_setting, *even_pairs())
    assert trainer.describe().count("cudnn:") == 2  # the encoder's, and across


@pytest.mark.gpu
@pytest.mark.parametrize(("heads", "lengths"), [(1, (640, 896)), (2, (1024, 512))])
def test_long_sequences_and_prediction(heads, lengths, monkeypatch):
    setting = Setting("gpu", "bf16").activate(monkeypatch)
    prefer_cudnn(monkeypatch, "attention", "attention_gradient")
    trainer, (X, y) = new_trainer(setting, heads), even_pairs(*lengths)
    expected = check(trainer, setting, X, y)
    assert trainer.describe().count("cudnn:") == 4
    assert_close(trainer.predict(X), expected.predict(X), bound(setting, "model"))


class PartlyFrozen(nn.Layer):
    def forward(self, scope, tokens):
        x = scope.apply("embedding", nn.Embedding(30, 128), tokens)
        x = ops.stop_gradient(scope.apply("frozen", nn.EncoderBlock(1, 48), x, tokens))
        return scope.apply("output", nn.Dense(30), scope.apply("trained", nn.EncoderBlock(1, 48), x, tokens))


def test_an_attention_with_no_gradient_beside_a_like_one_that_has_one(cuda_setting, monkeypatch):
    prefer_cudnn(monkeypatch, "attention")
    trainer, ((ids, _), labels) = cuda_setting.trainer(PartlyFrozen(), "cross_entropy"), even_pairs(5, 5)
    check(with_random_vectors(trainer), cuda_setting, (ids,), labels)
    assert "attention's result (cuDNN)" in trainer.describe() and "and log sums (cuDNN)" in trainer.describe()


def test_a_tuned_choice_gives_way_when_its_library_is_gone(cuda_setting, monkeypatch, tmp_path):
    monkeypatch.setattr(Selector, "_key", lambda self, site: (str(tmp_path), site.signature))
    monkeypatch.setattr(
        "hotloop.backends.cuda.lowering.selection._is_large", lambda x: x.region.members[0].op == "attention"
    )
    gpu, (X, y), times = type(discovery.open_gpu()), even_pairs(5, 3), (0.4**x for x in itertools.count())
    with monkeypatch.context() as tuning:
        tuning.setattr(CudaBackend, "wants_tuning", lambda *_, **__: True)
        tuning.setattr(gpu, "microseconds", lambda *_: next(times))
        trainer = new_trainer(cuda_setting)
        check(trainer, cuda_setting, X, y)
        assert "cudnn:" in trainer.describe()
    monkeypatch.setattr(gpu, "attention_obstacle", lambda *_: "not installed")
    trainer = new_trainer(cuda_setting)
    check(trainer, cuda_setting, X, y)
    assert "cudnn:" not in trainer.describe()


@pytest.mark.gpu
def test_loading_it_imports_no_framework_and_hides_none():
    program = """
import sys
from hotloop.backends.cuda import discovery, launches
pitches = tuple((name, 128) for name in ("queries", "keys", "values", "result"))
obstacle = discovery.open_gpu().attention_obstacle(launches.AttentionShape("result", 1, 1, 128, 512, 512, 1.0, pitches))
assert not obstacle and "torch" not in sys.modules, obstacle
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.gpu
def test_a_broken_installation_is_reported(monkeypatch):
    from hotloop.backends.cuda import launches
    from hotloop.backends.cuda.runtime import cudnn

    monkeypatch.setattr(cudnn, "_front_end", cudnn._front_end.__wrapped__)  # without the memory of an earlier call
    monkeypatch.setitem(sys.modules, "cudnn", None)
    with pytest.warns(UserWarning, match="cuDNN is installed, but did not start"):
        assert discovery.open_gpu().attention_obstacle(launches.AttentionShape("result", 1, 1, 128, 514, 514, 1.0, ()))

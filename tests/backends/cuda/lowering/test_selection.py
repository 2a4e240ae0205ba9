"""Every candidate of a region is correct, and the tuner keeps the fastest."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn, optim
from hotloop.backends.cuda import discovery
from hotloop.backends.cuda.backend import CudaBackend
from hotloop.backends.cuda.discovery import gpu_is_present
from hotloop.backends.cuda.lowering.selection import _fastest_choice as fastest
from hotloop.engine.training.step import Step
from hotloop.errors import OutOfMemoryError
from tests.compile_kernels import CARDS, CompilingGpu
from tests.support.bounds import assert_close, bound
from tests.support.graphs import choose_candidate
from tests.support.interpreted_gpu import InterpretedGpu
from tests.support.models import Traced
from tests.support.reference import assert_matches_oracle
from tests.support.settings import Setting
from tests.support.text import TINY

BLOCK = nn.Sequential(nn.Dense(130), nn.Residual(nn.Dense(70, "tanh"), nn.Dense(130)), nn.LayerNorm(), nn.Dense(3))
X, Y = np.random.default_rng(0).standard_normal((41, 9), np.float32), np.arange(41) % 3 // 2


@pytest.mark.parametrize(("plan", "option"), [(0, 1), (1, 0), (2, 1), (-1, -1)])
def test_other_candidates_than_the_default(plan, option, cuda_setting, monkeypatch):
    choose_candidate(monkeypatch, plan, option)
    assert_matches_oracle(
        cuda_setting.trainer(BLOCK, "cross_entropy"), X, Y, bound(cuda_setting, "model"), predict=False
    )


@pytest.mark.skipif(gpu_is_present(), reason="needs the interpreter, whose clock the test sets")
def test_the_fastest_is_kept_and_recalled_without_timing(monkeypatch, tmp_path):
    setting = Setting("interpreted", "bf16").activate(monkeypatch)
    monkeypatch.setenv("HOTLOOP_CACHE", str(tmp_path))
    monkeypatch.setattr("hotloop.backends.cuda.lowering.selection._SMALL_BYTES", 0)

    def run(tunes):
        monkeypatch.setattr(CudaBackend, "wants_tuning", lambda *_, **__: tunes)
        trainer = setting.trainer(nn.Sequential(nn.Dense(70, "tanh"), nn.Dense(70, "tanh"), nn.Dense(1)))
        return trainer.gradients(X[:8], Y[:8])[1], trainer.describe()

    expected, default = run(tunes=False)
    ever_faster = (0.4**number for number in itertools.count())
    monkeypatch.setattr(InterpretedGpu, "microseconds", lambda *_: next(ever_faster))
    actual, tuned = run(tunes=True)
    assert tuned != default
    assert_close(actual, expected, bound(setting, "model"))
    monkeypatch.delattr(InterpretedGpu, "microseconds")
    assert run(tunes=True)[1] == run(tunes=False)[1] == tuned


def test_a_step_that_fits_still_runs_when_its_timing_does_not(cuda_setting, monkeypatch, tmp_path):
    monkeypatch.setenv("HOTLOOP_CACHE", str(tmp_path))
    monkeypatch.setattr("hotloop.backends.cuda.lowering.selection._SMALL_BYTES", 0)
    monkeypatch.setattr(CudaBackend, "wants_tuning", lambda *_, **__: True)
    trainer = cuda_setting.trainer(
        nn.Sequential(nn.Dense(70, "tanh"), nn.Dense(70, "tanh"), nn.Dense(3)), "cross_entropy"
    )
    timed = []

    def microseconds(gpu, launch):
        timed.append(launch)
        if len(timed) > 3:
            raise OutOfMemoryError("The card is full.")
        return 1.0

    monkeypatch.setattr(type(trainer._backend.gpu), "microseconds", microseconds)
    assert_matches_oracle(trainer, X, Y, bound(cuda_setting, "model"), predict=False)
    assert len(timed) > 3


def test_a_candidate_that_the_card_cannot_hold_is_passed_over(cuda_setting, monkeypatch):
    def kernels(trainer):
        return [x.kernel for x in trainer._loop.step.gradient.launches if x.runs_in == "triton"]

    first = cuda_setting.trainer(BLOCK, "cross_entropy")
    first.gradients(X, Y)
    refused = {kernel for kernel in kernels(first) if "for start in range" in kernel.source}  # the large products
    assert refused
    gpu_type = type(first._backend.gpu)
    obstacle = gpu_type.obstacle
    monkeypatch.setattr(gpu_type, "obstacle", lambda gpu, x: "too large" if x in refused else obstacle(gpu, x))
    second = cuda_setting.trainer(BLOCK, "cross_entropy")
    assert_matches_oracle(second, X, Y, bound(cuda_setting, "model"), predict=False)
    assert refused.isdisjoint(kernels(second))


@pytest.mark.skipif(gpu_is_present(), reason="needs the interpreter, whose compiler the test watches")
def test_the_kernels_of_the_update_and_of_validation_are_offered_with_the_step(monkeypatch):
    setting, offered = Setting("interpreted", "bf16").activate(monkeypatch), set()
    compile_now = InterpretedGpu.compile

    def compile_and_watch(gpu, kernels, later=()):
        offered.update(later)
        compile_now(gpu, kernels)

    monkeypatch.setattr(InterpretedGpu, "compile", compile_and_watch)
    trainer = setting.trainer(nn.Sequential(*[nn.Dense(70)] * 3), "cross_entropy", optim.Muon(iterations=1))
    wide = np.tile(X, 8)  # so that the library writes every weight's gradient, as the step expects
    trainer.fit(wide[:8], Y[:8], validation=(wide[8:12], Y[8:12]))
    _, *updates = trainer._loop.step.programs
    validation = trainer._mean_loss._programs.get(trainer._held_out(wide[8:12], Y[8:12], None).graph_key, None)
    assert len(updates) == 3  # the biases, the first weight, and a stack of the other two
    assert offered == {x.kernel for each in (*updates, validation) for x in each.launches if x.runs_in == "triton"}


def test_a_translator_offers_those_of_validating_and_translating_with_its_step(monkeypatch):
    offered, gpu = set(), CompilingGpu(CARDS[90])
    gpu.compile, gpu.obstacle = lambda kernels, later=(): offered.update(later), lambda kernel: ""
    monkeypatch.setattr(discovery, "open_gpu", lambda: gpu)
    pairs = ["one two", "three"] * 8, ["1 2", "3"] * 8
    translator = hl.Translator(**TINY, epochs=1, device="cuda")
    translator.fit(*pairs, validation=pairs)
    with_the_step, gpu.launched = set(offered), set()
    translator.translate(pairs[0])
    assert len(gpu.launched) > 10 and gpu.launched <= with_the_step


@pytest.mark.skipif(gpu_is_present(), reason="needs the interpreter, whose clock the test sets")
def test_a_choice_serves_an_equal_region_whose_input_another_op_made(monkeypatch, tmp_path):
    setting = Setting("interpreted", "bf16").activate(monkeypatch)
    monkeypatch.setenv("HOTLOOP_CACHE", str(tmp_path))
    monkeypatch.setattr("hotloop.backends.cuda.lowering.selection._SMALL_BYTES", 0)
    monkeypatch.setattr(CudaBackend, "wants_tuning", lambda *_, **__: True)
    second_tiling = "x64, 4 warps, 1 rounds, 4 stages"  # the default has 3
    monkeypatch.setattr(
        "hotloop.backends.cuda.lowering.selection._fastest_choice",
        lambda site, time: fastest(
            site, lambda launches: time(launches) / (1 + 9 * (second_tiling in launches[0].summary))
        ),
    )
    gated = [Traced(lambda scope, x: x * scope.apply("gate", nn.Dense(70, "tanh"), x)) for _ in range(2)]
    trainer = setting.trainer(nn.Sequential(nn.Dense(70, "tanh"), *gated, nn.Dense(70, "tanh"), nn.Dense(70)))
    assert_matches_oracle(trainer, X, X[:, :1].repeat(70, 1), bound(setting, "model"), predict=False)
    assert trainer.describe().count(second_tiling) >= 2


@pytest.mark.parametrize(("long_epochs", "tuned"), [(4, [False] * 3), (2, [False, True, True]), (1, [True] * 3)])
def test_late_tuning_changes_no_result_and_its_candidates_are_offered_first(
    long_epochs, tuned, cuda_setting, monkeypatch, tmp_path
):
    monkeypatch.setenv("HOTLOOP_CACHE", str(tmp_path))
    model, gpu = nn.Sequential(nn.Dense(70, "tanh"), nn.Dense(70, "tanh"), nn.Dense(1)), type(discovery.open_gpu())
    expected = cuda_setting.trainer(model, optimizer=optim.SGD(0.1, momentum=0.9), batch_size=24)
    expected.fit(X, Y, 3)
    monkeypatch.setattr(hl.Trainer, "_tunes_late", True)
    monkeypatch.setattr("hotloop.backends.cuda.lowering.selection._SMALL_BYTES", 0)
    monkeypatch.setattr("hotloop.backends.cuda.backend._OPERATIONS_WORTH_TUNING", 1)
    of_an_epoch = expected._loop.step.operations * expected._loop.steps // 3
    monkeypatch.setattr("hotloop.engine.training.loop._OPERATIONS_WORTH_TUNING_LATE", long_epochs * of_an_epoch)
    clock = SimpleNamespace(perf_counter=lambda: next(ticks) + 1000 * len(compiles))  # only compiling takes long
    ticks, compiles, compile_step = itertools.count(), [], Step.__init__
    monkeypatch.setattr("hotloop.engine.training.loop.time", clock)
    monkeypatch.setattr(Step, "__init__", lambda *arguments: compiles.append(compile_step(*arguments)))
    known, compile_now, epochs = set(), gpu.compile, []

    def compile_and_watch(self, kernels, later=()):
        kernels = set(kernels)
        known.update(kernels, () if epochs else later)
        compile_now(self, kernels)

    monkeypatch.setattr(gpu, "compile", compile_and_watch)
    trainer = cuda_setting.trainer(model, optimizer=expected.optimizer, batch_size=24)
    history = trainer.fit(X, Y, 3, on_epoch=lambda _: epochs.append((trainer._loop.step.tuned, len(known))))
    assert known and epochs == [(x, len(known)) for x in tuned] and all(x.seconds < 1000 for x in history)
    assert_close(trainer.parameters(), expected.parameters(), bound(cuda_setting, "model"))

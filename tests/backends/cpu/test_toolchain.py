"""The CPU's compiled kernels on disk, and the choice between them and NumPy."""

import gc
import signal
import weakref
from dataclasses import replace

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn
from hotloop.backends.cpu import choice
from hotloop.backends.cpu.native import toolchain
from hotloop.backends.cpu.native.runtime import team
from hotloop.backends.cpu.native.target import Target, host
from hotloop.errors import DeviceError, InputError
from tests.support.bounds import assert_identical
from tests.support.models import small_data, small_network


@pytest.fixture
def new_process(compiled, monkeypatch, tmp_path):
    """Predicts as a process would that has loaded no kernel yet. Returns how many it compiled."""
    monkeypatch.setenv("HOTLOOP_CACHE", str(tmp_path / "cache"))
    compile_source, sources = toolchain.compile_source, []
    monkeypatch.setattr(toolchain, "compile_source", lambda *given: sources.append(given) or compile_source(*given))

    def predict():
        sources.clear()
        toolchain._newest_engine.cache_clear()
        team._loaded.cache_clear()
        trainer = compiled.trainer(nn.Dense(2, "relu")).build(2)
        trainer.set_parameters({"weight": [[1, 2], [3, -4]], "bias": [1, 1]})
        assert trainer.predict(np.ones((1, 2), np.float32)).tolist() == [[5, 0]]
        return len(sources)

    return predict


def test_a_damaged_cache_is_rebuilt(new_process, tmp_path):
    count = new_process()
    assert count > 2 and new_process() == 0
    cut, changed, misplaced, *_ = sorted((tmp_path / "cache" / "cpu").iterdir())
    misplaced.write_bytes(cut.read_bytes())
    cut.write_bytes(cut.read_bytes()[:100])
    changed.write_bytes(changed.read_bytes()[:-1] + b"?")
    assert new_process() == 3 and new_process() == 0


def test_a_cache_from_another_processor_is_not_used(new_process, monkeypatch):
    new_process()
    without_one = replace(host(), features=host().features + {"x86_64": ",-sha"}.get(host().architecture, ",-sha2"))
    monkeypatch.setattr(choice, "host", lambda: without_one)
    assert new_process() > 0 and new_process() == 0


def test_a_cache_that_cannot_be_written_costs_only_time(new_process, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert new_process() == new_process() > 0


def test_machine_code_lasts_as_long_as_its_programs_and_no_longer(compiled, monkeypatch):
    monkeypatch.setattr(toolchain, "_KERNELS_PER_ENGINE", 1)
    X, trainer = small_data()[0], compiled.trainer(nn.Dense(3, "tanh"))
    team.leader_call(0, 0, 0, 0)  # these kernels stay for good
    expected, engine = trainer.predict(X), weakref.ref(toolchain._newest_engine()[0])
    compiled.trainer(nn.Dense(2)).predict(X)
    gc.collect()
    assert np.array_equal(trainer.predict(X), expected) and engine() is not None
    del trainer
    gc.collect()
    assert engine() is None


def test_equal_layers_and_other_batches_share_their_kernels(compiled):
    def kernels(layers, batch_size):
        model = nn.Sequential(*[nn.Dense(24, "tanh")] * layers, nn.Dense(1))
        trainer = compiled.trainer(model, batch_size=batch_size)
        trainer.fit(*small_data(64))
        return {launch.kernel.source for launch in trainer._loop.step.gradient.native.launches[1:]}

    assert kernels(6, 16) == kernels(3, 16)
    assert len(kernels(3, 32) - kernels(3, 16)) <= 1  # the loss's mean has the batch in it


def fitted(epochs):
    """After the first of them."""
    trainer = hl.Trainer(small_network(), batch_size=8, seed=0)
    trainer.fit(*small_data(64), epochs, on_epoch=lambda epoch: True)
    return trainer


def test_only_a_long_job_is_compiled_and_then_all_of_its_step(monkeypatch):
    monkeypatch.setenv(choice.VARIABLE, "auto")
    assert "native:" not in fitted(epochs=3).describe()
    assert "numpy:" not in fitted(epochs=10_000).describe()
    monkeypatch.setenv(choice.VARIABLE, "numpy")
    assert "native:" not in fitted(epochs=10_000).describe()


def test_a_run_resumed_near_its_end_takes_the_same_path(monkeypatch, tmp_path):
    monkeypatch.setenv(choice.VARIABLE, "auto")
    monkeypatch.setattr(choice, "repays_compiling", lambda roots, runs: runs == 4 * 8)

    def interrupt(epoch):
        if epoch.epoch == 3:
            signal.raise_signal(signal.SIGINT)

    unbroken, broken, resumed = (hl.Trainer(small_network(), batch_size=8, seed=0) for _ in range(3))
    unbroken.fit(*small_data(64), 4)
    with pytest.raises(KeyboardInterrupt):
        broken.fit(*small_data(64), 4, checkpoint=tmp_path / "run", on_epoch=interrupt)
    resumed.fit(*small_data(64), 4, checkpoint=tmp_path / "run", resume=True)
    assert "numpy:" not in resumed.describe()
    assert_identical(resumed.parameters(), unbroken.parameters())


def test_without_llvm_numpy_runs_with_a_warning(monkeypatch):
    monkeypatch.setattr(toolchain, "obstacle", lambda: "LLVM cannot be used")
    monkeypatch.setenv(choice.VARIABLE, "auto")
    with pytest.warns(UserWarning, match="Running in NumPy.*LLVM cannot be used"):
        assert_identical(fitted(epochs=10_000).parameters(), fitted(epochs=3).parameters())
    monkeypatch.setenv(choice.VARIABLE, "native")
    with pytest.raises(DeviceError, match="HOTLOOP_CPU_KERNELS is native, but LLVM cannot be used"):
        fitted(epochs=1)
    assert not Target("riscv64-unknown-linux-gnu", "generic").is_supported


def test_an_unknown_choice_is_refused(monkeypatch):
    monkeypatch.setenv(choice.VARIABLE, "fast")
    with pytest.raises(InputError, match=r"HOTLOOP_CPU_KERNELS.*portable.*fast"):
        fitted(epochs=1)

"""Cards and machines other than the usual: little memory, several GPUs, and a driver that refuses a kernel."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn
from hotloop.backends.cuda import discovery
from hotloop.backends.cuda.launches import Buffer, kernel_launch
from hotloop.errors import DeviceError
from tests.support.bounds import BOUNDS, assert_close
from tests.support.models import small_data, small_network
from tests.support.reference import assert_matches_oracle
from tests.support.sequences import random_sequences, small_transformer

_FREE_ON_AN_8_GB_CARD = 7 << 30  # beside a display and the driver's context


@pytest.fixture
def small_card():
    pool = pytest.importorskip("cupy").get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.used_bytes() + _FREE_ON_AN_8_GB_CARD)
    yield
    pool.set_limit(0)
    pool.free_all_blocks()


@pytest.mark.gpu
def test_on_8_gb_a_base_transformer_decodes_long_beams_and_then_trains(small_card):
    """Its caches would take 6.4 GB at the size that a larger card gets."""
    trainer = hl.Trainer(nn.Transformer(8000), "cross_entropy", batch_size=16, seed=0, device="cuda", precision="fp32")
    sources = random_sequences([8] * 256, vocabulary=8000)
    targets = trainer.generate(sources, start_id=1, end_id=0, max_length=[255] + [2] * 255, beam=4)
    assert len(targets) == 256 and all(len(x) <= 2 for x in targets[1:])
    ids = np.array(random_sequences([128] * 16, vocabulary=8000))
    assert trainer.fit((ids, ids), ids)[0].loss == pytest.approx(np.log(8000), rel=0.1)


@pytest.mark.gpu
def test_on_8_gb_a_table_of_5_gb_streams(small_card):
    X = np.zeros((5_000_000, 256), np.float32)
    trainer = hl.Trainer(nn.Dense(1), optimizer=hl.optim.SGD(0.1), batch_size=4096, device="cuda")
    trainer.fit(X, np.full(len(X), 3, np.float32))
    assert "streaming" in trainer.describe()
    assert_close(trainer.parameters()["bias"], [3], BOUNDS["bf16"]["op"])


@pytest.mark.gpu
def test_on_8_gb_validation_rows_of_2_gb_stay_on_the_host(small_card):
    X, trainer = np.zeros((2_000_000, 256), np.float32), hl.Trainer(nn.Dense(1), device="cuda")
    assert trainer.to_device(X) is X
    assert hasattr(trainer.to_device(X[:100_000]), "__cuda_array_interface__")


@pytest.mark.gpu
def test_on_8_gb_a_wide_model_predicts_in_smaller_batches(small_card):
    """The usual 8,192 rows of its hidden layer would take 8.6 GB."""
    model = nn.Sequential(nn.Dense(1 << 18, "relu"), nn.Dense(100))
    gpu, cpu = (hl.Trainer(model, seed=0, device=device, precision="fp32") for device in ("cuda", "cpu"))
    X = np.random.default_rng(0).standard_normal((9000, 100), np.float32)
    assert_close(gpu.predict(X)[-16:], cpu.predict(X[-16:]), BOUNDS["tf32"]["model"])


def use_every_method():
    X, y = small_data()
    trainer = hl.Trainer(small_network(), seed=0, device="cuda", deterministic=True).build(5)
    trainer.set_parameters(trainer.parameters())
    trainer.fit(X, y)
    trainer.gradients(X, y)
    trainer.mean_loss(X, y)
    trainer.to_device(X)
    translator = hl.Trainer(small_transformer(layers=1, vocab_size=5), "cross_entropy", seed=0, device="cuda")
    translator.generate([[1]], start_id=1, end_id=0, max_length=0)
    return trainer.predict(X)


def test_memory_is_taken_and_work_is_queued_only_while_the_models_gpu_is_current(cuda_setting, monkeypatch):
    gpu_type, depth = type(discovery.open_gpu()), []
    current = gpu_type.current

    @contextlib.contextmanager
    def counted(gpu):
        depth.append(1)
        with current(gpu):
            yield
        depth.pop()

    def guarded(method):
        def call(*arguments):
            assert depth, method.__name__
            return method(*arguments)

        return call

    monkeypatch.setattr(gpu_type, "current", counted)
    for name in ("empty", "free_bytes", "release", "read", "write", "fill", "capture", "launch_kernel"):
        monkeypatch.setattr(gpu_type, name, guarded(getattr(gpu_type, name)))
    assert use_every_method().shape == (32, 1)


@pytest.mark.gpu
def test_a_thread_on_another_gpu_gets_the_same_result_and_keeps_its_gpu():
    """With one GPU, the thread differs only in having no context yet."""
    cupy = pytest.importorskip("cupy")
    expected, last = use_every_method(), cupy.cuda.runtime.getDeviceCount() - 1

    def elsewhere():
        if last:
            cupy.cuda.Device(last).use()
        return use_every_method(), cupy.cuda.Device().id

    with ThreadPoolExecutor(1) as pool:
        actual, afterwards = pool.submit(elsewhere).result()
    assert np.array_equal(actual, expected) and afterwards == last


@pytest.mark.gpu
@pytest.mark.parametrize("driver", [12000, 12080])
def test_the_kernels_for_an_older_driver_are_right(driver, monkeypatch):
    gpu = discovery.open_gpu()
    monkeypatch.setattr(gpu, "card", replace(gpu.card, driver=min(driver, gpu.card.driver)))
    for compiled in ("_binaries", "_functions"):
        monkeypatch.setattr(gpu, compiled, {})
    trainer = hl.Trainer(nn.Sequential(nn.Dense(130, "tanh"), nn.Dense(70, "tanh"), nn.Dense(1)), device="cuda", seed=0)
    assert_matches_oracle(trainer, *small_data(), BOUNDS["bf16"]["model"])


@pytest.mark.gpu
def test_a_kernel_that_will_not_load_gets_a_message_with_the_fix(monkeypatch):
    gpu, source = discovery.open_gpu(), "@triton.jit\ndef mark(place):\n    tl.store(place, 7)"
    kernel = kernel_launch(source, "mark", (1,), {"place": Buffer("x", 1, 1, "i32")}, writes=(), overlaps=False).kernel
    monkeypatch.setattr(gpu, "card", replace(gpu.card, architecture=80 if gpu.card.architecture >= 90 else 90))
    gpu.compile([kernel])
    with pytest.raises(DeviceError, match=r"for CUDA 1\d.\d, cannot load a kernel from Triton .* Update the driver"):
        gpu.launch_kernel(kernel, (1,), [0])

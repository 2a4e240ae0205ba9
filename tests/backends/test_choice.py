"""Which backend and precision a request leads to."""

import threading
import warnings

import pytest

import hotloop as hl
from hotloop.backends import choose_backend, expect_device
from hotloop.backends.cuda import discovery
from hotloop.errors import DeviceError, InputError
from tests.support.models import small_data, small_network

open_gpu = discovery.open_gpu.__wrapped__  # without the memory of an earlier call


def chosen(*request):
    backend = choose_backend(*request)
    return backend.device, backend.precision


@pytest.fixture
def driver(monkeypatch):
    """Sets the driver's CUDA version, on a machine that has none of the GPU libraries."""
    monkeypatch.delenv("HOTLOOP_DEVICE")
    monkeypatch.setattr(discovery, "open_gpu", open_gpu)
    monkeypatch.setattr(discovery, "find_spec", lambda name: None)
    return lambda version: monkeypatch.setattr(discovery, "driver_cuda_version", lambda: version)


@pytest.mark.filterwarnings("error")
def test_with_no_gpu_auto_is_the_cpu_in_fp32_and_silent(driver):
    driver(None)
    assert chosen() == ("cpu", "fp32")
    assert chosen("auto", "fp32-strict") == ("cpu", "fp32-strict")


@pytest.mark.parametrize(
    ("version", "message"),
    [
        (None, "No NVIDIA GPU was found"),
        (11080, "driver is too old"),
        (12080, r"needs CuPy, Triton, nvmath-python.*\[cuda12\]"),
        (13000, r"\[cuda13\]"),
    ],
)
def test_explicit_cuda_never_falls_back(version, message, driver, monkeypatch):
    driver(version)
    with pytest.raises(DeviceError, match=message):
        hl.Trainer(small_network(), device="cuda")
    monkeypatch.setenv("HOTLOOP_DEVICE", "cuda")
    with pytest.raises(DeviceError, match=message):
        hl.Trainer(small_network())


def test_an_unusable_gpu_gets_one_warning_that_says_how_to_mend_it(driver):
    driver(13000)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            trainer = hl.Trainer(small_network())
            trainer.fit(*small_data())
    assert trainer.device == "cpu"
    assert len(caught) == 1 and "pip install" in str(caught[0].message)


@pytest.mark.filterwarnings("error")
def test_explicit_cpu_does_not_look_at_the_gpu(driver):
    driver(13000)
    assert chosen("cpu") == ("cpu", "fp32")


def test_the_driver_starts_beside_the_caller_unless_the_cpu_is_asked_for(monkeypatch):
    meeting = threading.Barrier(2, timeout=60)
    monkeypatch.setattr(discovery, "start_driver", discovery.start_driver.__wrapped__)
    monkeypatch.setattr(discovery, "driver_cuda_version", meeting.wait)
    before = set(threading.enumerate())
    expect_device("cpu")
    expect_device("auto")  # HOTLOOP_DEVICE is cpu
    assert set(threading.enumerate()) <= before
    expect_device("cuda")
    meeting.wait()


def test_the_environment_decides_only_what_auto_means(cuda_setting, monkeypatch):
    monkeypatch.setattr(discovery, "gpu_is_present", lambda: True)
    assert chosen() == ("cpu", "fp32")
    assert chosen("cuda") == ("cuda", "bf16")
    monkeypatch.setenv("HOTLOOP_DEVICE", "")
    assert chosen() == ("cuda", "bf16")
    for precision in ("bf16", "fp32", "fp32-strict"):
        monkeypatch.setenv("HOTLOOP_PRECISION", precision)
        assert hl.Trainer(small_network()).precision == precision
        assert chosen("auto", "fp32") == ("cuda", "fp32")


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (("gpu",), "device must be one of 'auto', 'cpu', 'cuda', got 'gpu'"),
        (("cpu", "fp16"), "precision must be one of .* got 'fp16'"),
        (("cpu", "bf16"), "bf16 needs a GPU. Use fp32"),
    ],
)
def test_bad_request(request_, message):
    with pytest.raises(InputError, match=message):
        choose_backend(*request_)


@pytest.mark.parametrize("variable", ["HOTLOOP_DEVICE", "HOTLOOP_PRECISION"])
def test_a_bad_variable_is_named(variable, monkeypatch):
    monkeypatch.setenv(variable, "fast")
    with pytest.raises(InputError, match=f"{variable} must be one of .* got 'fast'"):
        choose_backend()

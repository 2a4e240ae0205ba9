"""Which backend and precision a request leads to."""

import ctypes
import threading
import warnings
from types import SimpleNamespace

import pytest

import hotloop as hl
from hotloop.backends import choose_backend, expect_device
from hotloop.backends.cuda import discovery
from hotloop.bench.options import chosen_device
from hotloop.errors import DeviceError, InputError
from tests.support.models import small_data, small_network

open_gpu = discovery.open_gpu.__wrapped__  # without the memory of an earlier call


def chosen(*request):
    backend = choose_backend(*request)
    return backend.device, backend.precision


def driver_library(version, error=0, cards=(("H100", 9, 0),)):
    """The few functions of NVIDIA's library that discovery calls."""

    def answering(function):
        return lambda pointer, *arguments: setattr(pointer.contents, "value", function(*arguments))

    return SimpleNamespace(
        cuInit=lambda flags: error,
        cuDriverGetVersion=answering(lambda: version),
        cuDeviceGetCount=answering(lambda: len(cards)),
        cuDeviceGet=answering(lambda number: number),
        cuDeviceGetAttribute=answering(lambda attribute, device: cards[device][{75: 1, 76: 2}[attribute]]),
        cuDeviceGetName=lambda text, size, device: setattr(text, "value", cards[device][0].encode()),
    )


@pytest.fixture
def driver(monkeypatch):
    """Installs a driver of a CUDA version, on a machine that has none of the GPU libraries."""
    monkeypatch.delenv("HOTLOOP_DEVICE")
    monkeypatch.setattr(discovery, "open_gpu", open_gpu)
    monkeypatch.setattr(discovery, "find_spec", lambda name: None)
    monkeypatch.setattr(discovery, "find_driver", discovery.find_driver.__wrapped__)
    monkeypatch.setattr(discovery, "sys", SimpleNamespace(platform="linux"))

    def install(version, platform="linux", **settings):
        def load(name):
            if version is None or name != {"linux": "libcuda.so.1", "win32": "nvcuda.dll"}[platform]:
                raise OSError(name)
            return driver_library(version, **settings)

        discovery.sys.platform = platform
        monkeypatch.setattr(discovery, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": load}))

    return install


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("absence", [{"version": None}, {"error": 100}, {"error": 34}, {"cards": []}], ids=str)
def test_with_no_gpu_auto_is_the_cpu_in_fp32_and_silent(absence, driver):
    driver(**{"version": 13000} | absence)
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


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"error": 803}, "failed to start with CUDA error 803.*after an upgrade. Restart"),
        ({"error": 999}, "failed to start with CUDA error 999. Check it with nvidia-smi"),
        ({"cards": [("Tesla T4", 7, 5)]}, "The Tesla T4 has compute capability 7.5, and hotloop needs 8.0"),
        ({"cards": [("GTX 1080", 6, 1)], "platform": "win32"}, "The GTX 1080 has compute capability 6.1"),
        ({"cards": [("RTX 4090", 8, 9)], "platform": "win32"}, "the RTX 4090 only from Linux.*WSL 2"),
    ],
    ids=str,
)
def test_what_no_package_would_mend_is_said_first(machine, message, driver):
    driver(13000, **machine)
    with pytest.warns(UserWarning, match=message) as caught:
        assert chosen() == ("cpu", "fp32")
    assert "pip install" not in str(caught[0].message)
    assert discovery.suitable_extra() == ""
    with pytest.warns(UserWarning, match=message):
        assert chosen_device("auto") == "cpu"
    with pytest.raises(DeviceError, match=message):
        chosen_device("cuda")


def test_an_old_card_beside_a_new_one_does_not_rule_the_gpu_out(driver):
    driver(12080, cards=[("Tesla T4", 7, 5), ("A100", 8, 0)])
    assert discovery.find_driver() == discovery.Driver(12080, "A100", 80)
    assert discovery.suitable_extra() == "cuda12"


@pytest.mark.filterwarnings("error")
def test_explicit_cpu_does_not_look_at_the_gpu(driver):
    driver(13000)
    assert chosen("cpu") == ("cpu", "fp32")


def test_the_driver_starts_beside_the_caller_unless_the_cpu_is_asked_for(monkeypatch):
    meeting = threading.Barrier(2, timeout=60)
    monkeypatch.setattr(discovery, "start_driver", discovery.start_driver.__wrapped__)
    monkeypatch.setattr(discovery, "_make_context", meeting.wait)
    before = set(threading.enumerate())
    expect_device("cpu")
    expect_device("auto")  # HOTLOOP_DEVICE is cpu
    assert set(threading.enumerate()) <= before
    expect_device("cuda")
    meeting.wait()


@pytest.mark.parametrize(
    ("cards", "has_libraries", "expected"), [(1, True, [0]), (2, True, []), (0, True, []), (1, False, [])]
)
def test_a_context_is_made_early_only_on_a_gpu_that_will_be_used(cards, has_libraries, expected, driver, monkeypatch):
    library, made = driver_library(13000, cards=[("H100", 9, 0)] * cards), []
    library.cuDevicePrimaryCtxRetain = lambda pointer, device: made.append(device)
    monkeypatch.setattr(discovery, "_library", lambda: library)
    monkeypatch.setattr(discovery, "find_spec", lambda name: name if has_libraries else None)
    discovery._make_context()
    assert made == expected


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

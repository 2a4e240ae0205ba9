"""The environment of every test, and the fixtures that repeat a test on each backend."""

import atexit
import gc
import os
import shutil
import tempfile
from functools import cache

import pytest
import typer.main

from hotloop.backends.cuda import discovery

os.environ["HOTLOOP_DEVICE"] = "cpu"
os.environ.pop("HOTLOOP_PRECISION", None)
if not os.environ.get("HOTLOOP_CACHE"):
    os.environ["HOTLOOP_CACHE"] = tempfile.mkdtemp(prefix="hotloop-cache-")
    atexit.register(shutil.rmtree, os.environ["HOTLOOP_CACHE"], ignore_errors=True)
if not discovery.gpu_is_present():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported

gc.set_threshold(10_000)  # most of a graph's many values then die before the collector has looked at them
typer.main.get_command = cache(typer.main.get_command)  # or each call of the command line builds all commands anew

pytest.register_assert_rewrite("tests.support")

from tests.support.settings import Setting, divide_finely, settings  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--portable", action="store_true", help="keep the GPU to what an RTX 4080 has")
    parser.addoption("--sanitized", action="store_true", help="for compute-sanitizer: no arena, and no cuBLASLt")


def pytest_configure(config):
    if config.getoption("--portable") and discovery.gpu_is_present():
        os.environ["DISABLE_MMA_V3"] = "1"  # Triton then leaves out Hopper's tensor-core instructions
        os.environ["HOTLOOP_CACHE"] = os.path.join(os.environ["HOTLOOP_CACHE"], "portable")
        from tests.support.portable import keep_to_a_small_card

        keep_to_a_small_card()
    if config.getoption("--sanitized") and discovery.gpu_is_present():
        from tests.support.sanitized import sanitize

        sanitize()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton's bindings report leaks at exit


@pytest.fixture(autouse=True, scope="module")
def frozen_heap():
    """What outlives a file of tests, such as PyTorch's modules, is kept from the collector, which is slow on it."""
    gc.collect()
    gc.freeze()


def pytest_collection_modifyitems(items):
    if not discovery.gpu_is_present():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(params=settings("bf16", "fp32", "fp32-strict", interpreted=("bf16", "fp32-strict")))
def setting(request, monkeypatch):
    """Every backend in every precision. The interpreter is slow, so there fp32 has only a few tests of its own."""
    return request.param.activate(monkeypatch)


@pytest.fixture(params=settings("fp32-strict"))
def exact_setting(request, monkeypatch):
    """Every backend in IEEE fp32, for what does not depend on the precision and needs a tight bound."""
    return request.param.activate(monkeypatch)


@pytest.fixture(params=settings("bf16"))
def default_setting(request, monkeypatch):
    """Every backend in its default precision."""
    return request.param.activate(monkeypatch)


@pytest.fixture(params=settings("bf16", cpu=False))
def cuda_setting(request, monkeypatch):
    """The CUDA backend in its default precision."""
    return request.param.activate(monkeypatch)


@pytest.fixture
def compiled(monkeypatch):
    """The CPU, with kernels compiled for this processor whatever the job's size."""
    return Setting("cpu", "fp32", "native").activate(monkeypatch)


@pytest.fixture(params=["native", "portable"])
def compiled_setting(request, monkeypatch):
    """The same, and also for the oldest processor of its kind. Launches have up to three parts, however small.

    Temporaries of an even width have gaps between their rows, as otherwise only very wide ones do.
    """
    divide_finely(monkeypatch, 3)
    monkeypatch.setattr("hotloop.backends.cpu.kernels._CLASHING_BYTES", 8)
    return Setting("cpu", "fp32", request.param).activate(monkeypatch)


@pytest.fixture(params=settings("bf16", "fp32", "fp32-strict", interpreted=()))
def native_setting(request, monkeypatch):
    """As `setting`, for work that is too large for the interpreter."""
    return request.param.activate(monkeypatch)


@pytest.fixture(params=settings("fp32-strict", interpreted=()))
def native_exact_setting(request, monkeypatch):
    """As `exact_setting`, for work that is too large for the interpreter."""
    return request.param.activate(monkeypatch)


@pytest.fixture(params=settings("bf16", interpreted=()))
def native_default_setting(request, monkeypatch):
    """As `default_setting`, for work that is too large for the interpreter."""
    return request.param.activate(monkeypatch)

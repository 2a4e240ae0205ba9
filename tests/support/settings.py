"""The places and precisions in which a test can run."""

from dataclasses import dataclass, replace

import pytest

import hotloop as hl
from hotloop.backends import choose_backend
from hotloop.backends.cpu.backend import CpuBackend
from hotloop.backends.cuda import discovery


@dataclass(frozen=True)
class Setting:
    """`place` is "cpu", "gpu", or "interpreted": the CUDA backend with its kernels in Triton's interpreter.

    kernels: on the CPU, "native" or "portable" compiles them for a job of any size.
    """

    place: str
    precision: str
    kernels: str = ""

    @property
    def device(self):
        return "cpu" if self.place == "cpu" else "cuda"

    @property
    def options(self):
        """The keyword arguments that put a trainer or an estimator here."""
        return {"device": self.device, "precision": self.precision}

    def backend(self, rules=None, **options):
        return _with_rules(choose_backend(**self.options, **options), rules)

    def trainer(self, *arguments, rules=None, seed=0, **options):
        """`rules` are changes to the backend's fusion rules, such as `{"enabled": False}`."""
        trainer = hl.Trainer(*arguments, seed=seed, **self.options, **options)
        _with_rules(trainer._backend, rules)
        return trainer

    def activate(self, monkeypatch):
        """Makes `options` lead here, with NaN in all memory that nothing has written yet."""
        if self.kernels:
            monkeypatch.setenv("HOTLOOP_CPU_KERNELS", self.kernels)
        if self.place == "interpreted":
            pytest.importorskip("triton")
            from tests.support.interpreted_gpu import InterpretedGpu

            monkeypatch.setattr(discovery, "open_gpu", lambda: InterpretedGpu())
        else:
            owner = CpuBackend if self.place == "cpu" else type(discovery.open_gpu())
            monkeypatch.setattr(owner, "empty", _poisoned(owner.empty))
        return self


def divide_finely(monkeypatch, threads):
    """Gives compiled launches all the parts they can have, up to this. Helpers take them only if BLAS has threads."""
    monkeypatch.setattr("hotloop.backends.cpu.program.count_threads", lambda: threads)
    monkeypatch.setattr("hotloop.backends.cpu.native.launches._MICROSECONDS_PER_PART", 1e-9)
    monkeypatch.setattr("hotloop.backends.cpu.native.runtime.launch_list._LEAST_MICROSECONDS_FOR_HELPERS", 0)


def _with_rules(backend, changes):
    if changes:
        backend.rules = replace(backend.rules, **changes)
    return backend


def _poisoned(empty):
    def poisoned(self, shape, dtype):
        array = empty(self, shape, dtype)
        if hasattr(array, "__cuda_array_interface__"):
            _fill_on_gpu(array)
        else:
            array.reshape(-1).view("uint8").fill(0xFF)  # NaN in every floating-point type
        return array

    return poisoned


def _fill_on_gpu(array):
    """Waits on both sides, so that it is in order with whichever stream uses the array."""
    array.device.synchronize()
    array.data.memset(0xFF, array.nbytes)
    array.device.synchronize()


def settings(*precisions, cpu=True, interpreted=None):
    """Parameters for the CPU and each precision of the CUDA backend. The interpreter stands in for an absent GPU."""
    chosen = [Setting("cpu", "fp32")] if cpu else []
    chosen += [Setting("gpu", precision) for precision in precisions]
    if not discovery.gpu_is_present():
        chosen += [Setting("interpreted", name) for name in (precisions if interpreted is None else interpreted)]
    return [
        pytest.param(x, id=f"{x.place}-{x.precision}", marks=[pytest.mark.gpu] if x.place == "gpu" else [])
        for x in chosen
    ]

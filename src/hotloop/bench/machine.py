"""Facts about the machine: its names and versions, and the GPU's memory and energy where NVML can tell."""

import os
import platform
import subprocess
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import hotloop
from hotloop.backends.cpu.native.runtime import blas

T = TypeVar("T")

_LIBRARIES = (
    *("numpy", "llvmlite"),
    *("triton", "cupy-cuda12x", "cupy-cuda13x", "nvmath-python", "nvidia-cublas", "nvidia-cublas-cu12"),
    *("nvidia-cudnn-cu12", "nvidia-cudnn-cu13", "nvidia-cudnn-frontend"),
    *("torch", "jax", "optax", "tensorflow", "tensorflow-cpu", "keras"),
    *("transformers", "sentence-transformers", "tokenizers"),
)


class Card:
    """The GPU that the engines use, seen through NVML, which takes none of its memory. What it cannot tell is None."""

    def __init__(self, device: str) -> None:
        self._nvml: Any = None
        if device != "cuda":
            return
        try:
            import pynvml
        except ImportError:
            return
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0].strip() or "0"
        try:
            pynvml.nvmlInit()
            if visible.isdigit():
                self._handle = pynvml.nvmlDeviceGetHandleByIndex(int(visible))
            else:
                self._handle = pynvml.nvmlDeviceGetHandleByUUID(visible)
        except pynvml.NVMLError:
            return
        self._nvml = pynvml

    def name(self) -> str | None:
        return self._ask(lambda nvml: nvml.nvmlDeviceGetName(self._handle))

    def driver(self) -> str | None:
        return self._ask(lambda nvml: nvml.nvmlSystemGetDriverVersion())

    def free_memory(self) -> int | None:
        return self._ask(lambda nvml: nvml.nvmlDeviceGetMemoryInfo(self._handle).free)

    def process_memory(self, pid: int) -> int | None:
        """All that a process holds, with its context and libraries. In some containers NVML cannot tell."""
        processes = self._ask(lambda nvml: nvml.nvmlDeviceGetComputeRunningProcesses(self._handle)) or []
        return next((process.usedGpuMemory for process in processes if process.pid == pid), None)

    def joules(self) -> float | None:
        """The whole card's energy counter."""
        return self._ask(lambda nvml: nvml.nvmlDeviceGetTotalEnergyConsumption(self._handle) / 1000)

    def _ask(self, question: Callable[[Any], T]) -> T | None:
        if self._nvml is None:
            return None
        try:
            return question(self._nvml)
        except self._nvml.NVMLError:
            return None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe(device: str, card: Card) -> dict[str, Any]:
    host = {"processor": _processor(), "cores": cores(), "system": f"{platform.system()} {platform.machine()}"}
    return {"device": device, "gpu": card.name(), **host}


def library_versions(device: str) -> dict[str, str]:
    versions = {"python": platform.python_version(), "hotloop": hotloop.__version__}
    for name in _LIBRARIES:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return versions | ({"BLAS": blas.description()} if device == "cpu" else {})


def commit() -> str | None:
    """HOTLOOP_COMMIT, or else the commit of the checkout that hotloop runs from, if it runs from one."""
    if given := os.environ.get("HOTLOOP_COMMIT"):
        return given
    root = Path(hotloop.__file__).resolve().parents[2]
    if not (root / ".git").exists():
        return None
    try:
        command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())

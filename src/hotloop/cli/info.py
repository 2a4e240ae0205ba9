"""`hotloop info`."""

import os
import platform

import hotloop
from hotloop.cli.terminal import print_result
from hotloop.errors import DeviceError

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "duckdb", "safetensors")


def info() -> None:
    """Say which device and libraries were found, and how to get what is missing."""
    from importlib.metadata import version

    from hotloop.backends import cache, choose_backend
    from hotloop.backends.cpu.native.runtime import blas
    from hotloop.backends.cuda import discovery

    lines = {"hotloop": f"{hotloop.__version__} on Python {platform.python_version()}"}
    lines["libraries"] = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    lines["CPU"] = f"{platform.machine()}, {os.cpu_count()} threads"
    lines["BLAS"] = f"{blas.description()}; threads: {blas.threads() or 'unknown'}"
    lines["CPU kernels"] = _cpu_kernels()
    lines["kernel cache"] = str(cache.directory())
    try:
        gpu = discovery.open_gpu()
    except DeviceError as error:
        lines["GPU"] = str(error)
        if not discovery.gpu_is_present():
            lines["to use one"] = f"With a GPU and its driver, run `{discovery.install_command()}` in hotloop's source."
    else:
        card = gpu.card
        lines["GPU"] = f"{card.name}, compute capability {card.architecture / 10}, {card.memory / 2**30:.0f} GiB"
        lines["GPU libraries"] = ", ".join(f"{name} {number}" for name, number in gpu.versions.items())
    for name, line in lines.items():
        print_result(f"{name:14} {line}")
    backend = choose_backend()  # last, since HOTLOOP_DEVICE may ask for what is missing
    print_result(f"{'default':14} {backend.device} in {backend.precision}")


def _cpu_kernels() -> str:
    from hotloop.backends.cpu import choice
    from hotloop.backends.cpu.native import toolchain
    from hotloop.backends.cpu.native.runtime.team import count_threads

    if obstacle := toolchain.obstacle():
        return f"NumPy: {obstacle}"
    if (target := choice.target_for(choice.requested())) is None:
        return f"NumPy, as {choice.VARIABLE} asks"
    return f"compiled for {target.processor}, with {32 * target.register_lanes}-bit vectors; threads: {count_threads()}"

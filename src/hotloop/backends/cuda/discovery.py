"""Finding a GPU and the libraries that drive it, and saying what is missing. Imports none of them until asked."""

import ctypes
import functools
import threading
from importlib.util import find_spec
from typing import TYPE_CHECKING

from hotloop.errors import DeviceError

if TYPE_CHECKING:
    from hotloop.backends.cuda.runtime.gpu import Gpu

_MODULES = {"cupy": "CuPy", "triton": "Triton", "nvmath": "nvmath-python"}


@functools.cache
def driver_cuda_version() -> int | None:
    """The newest CUDA that the NVIDIA driver supports, as in 13000 for 13.0. None if it is absent or sees no GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version, count = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value


@functools.cache
def start_driver() -> None:
    """Returns at once. The driver's start needs no interpreter lock, while importing CuPy would hold up the caller."""
    threading.Thread(target=driver_cuda_version).start()


def gpu_is_present() -> bool:
    return driver_cuda_version() is not None


def install_command() -> str:
    extra = "cuda12" if (driver_cuda_version() or 13000) < 13000 else "cuda13"
    return f'pip install ".[{extra}]"'


@functools.cache
def open_gpu() -> "Gpu":
    """The process's current GPU, or a DeviceError that says how to get one."""
    version = driver_cuda_version()
    if version is None:
        raise DeviceError("No NVIDIA GPU was found: check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES.")
    if version < 12000:
        raise DeviceError("The NVIDIA driver is too old for CUDA 12. Install version 525 or later.")
    mend = f"Run `{install_command()}` in hotloop's source folder."
    if missing := [name for module, name in _MODULES.items() if find_spec(module) is None]:
        raise DeviceError(f"There is a GPU, but it needs {', '.join(missing)}. {mend}")
    try:
        from hotloop.backends.cuda.toolchain.triton_compiler import start_compilers_if_cold

        start_compilers_if_cold()
        from hotloop.backends.cuda.runtime.gpu import Gpu

        gpu = Gpu()
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"There is a GPU, but its libraries did not start ({error}). {mend}") from error
    if gpu.card.architecture < 80:
        capability = gpu.card.architecture / 10
        raise DeviceError(f"The {gpu.card.name} has compute capability {capability}, and hotloop needs 8.0 or later.")
    return gpu

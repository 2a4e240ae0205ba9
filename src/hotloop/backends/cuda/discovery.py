"""Finding a GPU and the libraries that drive it, and saying what is missing. Imports none of them until asked."""

import contextlib
import ctypes
import functools
import sys
import threading
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

from hotloop.errors import DeviceError

if TYPE_CHECKING:
    from hotloop.backends.cuda.runtime.gpu import Gpu

_MODULES = {"cupy": "CuPy", "triton": "Triton", "nvmath": "nvmath-python"}
_LEAST_ARCHITECTURE = 80
# From the driver's header, cuda.h.
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_REMEDIES = {
    3: "If this process was forked from one that had used the GPU, start it with multiprocessing's 'spawn'.",
    803: "Its library does not match its kernel module, as after an upgrade. Restart the machine.",
    804: "Its library does not match its kernel module. Restart the machine, or remove the cuda-compat package.",
}


@dataclass(frozen=True)
class Driver:
    """What the NVIDIA driver says of itself and of the newest GPU that it sees."""

    version: int = 0  # the newest CUDA that it supports, as in 13000 for 13.0
    card: str = ""
    architecture: int = 0  # compute capability times ten
    error: int = 0  # with which it failed to start
    only_device: int | None = None  # its handle, if it sees just one

    @property
    def obstacle(self) -> str:
        """Why no Python package would make the GPU usable, or nothing."""
        if self.error:
            remedy = _REMEDIES.get(self.error, "Check it with nvidia-smi.")
            return f"The NVIDIA driver is installed, but failed to start with CUDA error {self.error}. {remedy}"
        if self.architecture < _LEAST_ARCHITECTURE:
            return _too_old(self.card, self.architecture)
        if sys.platform == "win32":
            return f"hotloop can use the {self.card} only from Linux, since Triton needs it. Run hotloop in WSL 2."
        if self.version < 12000:
            return "The NVIDIA driver is too old for CUDA 12. Install version 525 or later."
        return ""


def _too_old(card: str, architecture: int) -> str:
    return f"The {card} has compute capability {architecture / 10}, and hotloop needs 8.0 or later."


def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@functools.cache
def find_driver() -> Driver | None:
    """None if there is no driver, or if it sees no GPU."""
    try:
        library = _library()
    except OSError:
        return None
    if error := library.cuInit(0):
        return None if error in (_STUB_LIBRARY, _NO_DEVICE) else Driver(error=error)

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        getattr(library, function)(ctypes.pointer(answer), *arguments)
        return answer.value

    def architecture(device: int) -> int:
        major, minor = (ask("cuDeviceGetAttribute", x, device) for x in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR))
        return 10 * major + minor

    devices = [ask("cuDeviceGet", number) for number in range(ask("cuDeviceGetCount"))]
    if not devices:
        return None
    newest = max(devices, key=architecture)
    name = ctypes.create_string_buffer(256)
    library.cuDeviceGetName(name, len(name), newest)
    only_device = newest if len(devices) == 1 else None
    return Driver(ask("cuDriverGetVersion"), name.value.decode(), architecture(newest), only_device=only_device)


@functools.cache
def start_driver() -> None:
    """Returns at once. The driver's start needs no interpreter lock, while importing CuPy would hold up the caller."""
    threading.Thread(target=_make_context).start()


def _make_context() -> None:
    """The one that CuPy will use. Among several GPUs, which that is may not be settled yet. `open_gpu` tells errors."""
    with contextlib.suppress(DeviceError):
        if (device := require_gpu().only_device) is not None:
            _library().cuDevicePrimaryCtxRetain(ctypes.pointer(ctypes.c_void_p()), device)


def gpu_is_present() -> bool:
    """Whether there seems to be one, usable or not."""
    return find_driver() is not None


def suitable_extra() -> str:
    """The extra that has the libraries for this machine's GPU, or nothing if it has none that hotloop can use."""
    driver = find_driver()
    if driver is None or driver.obstacle:
        return ""
    return "cuda12" if driver.version < 13000 else "cuda13"


def install_command() -> str:
    return f'pip install ".[{suitable_extra() or "cuda13"}]"'


def require_gpu() -> Driver:
    """Raises a DeviceError that says what is missing, if anything is. It takes none of the GPU's memory."""
    driver = find_driver()
    if driver is None:
        raise DeviceError("No NVIDIA GPU was found: check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES.")
    if driver.obstacle:
        raise DeviceError(driver.obstacle)
    if missing := [name for module, name in _MODULES.items() if find_spec(module) is None]:
        raise DeviceError(f"There is a GPU, but it needs {', '.join(missing)}. {_how_to_install()}")
    return driver


def _how_to_install() -> str:
    return f"Run `{install_command()}` in hotloop's source folder."


@functools.cache
def open_gpu() -> "Gpu":
    """The process's current GPU, or a DeviceError that says how to get one."""
    driver = require_gpu()
    try:
        from hotloop.backends.cuda.toolchain.triton_compiler import start_compilers_if_cold

        start_compilers_if_cold(driver.version)
        from hotloop.backends.cuda.runtime.gpu import Gpu

        gpu = Gpu()
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"There is a GPU, but its libraries did not start ({error}). {_how_to_install()}") from error
    if gpu.card.architecture < _LEAST_ARCHITECTURE:
        problem = _too_old(gpu.card.name, gpu.card.architecture)
        raise DeviceError(f"{problem} Choose the {driver.card} with CUDA_VISIBLE_DEVICES.")
    return gpu

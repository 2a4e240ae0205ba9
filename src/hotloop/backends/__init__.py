"""The backends, and the choice among them."""

import os
import warnings
from typing import TYPE_CHECKING

from hotloop.backends.precision import PRECISION_BY_NAME
from hotloop.errors import DeviceError, InputError, require_choice

if TYPE_CHECKING:  # `expect_device` does not wait for NumPy
    from hotloop.backends.protocol import Backend

DEVICES = ("auto", "cpu", "cuda")
PRECISIONS = ("auto", *PRECISION_BY_NAME)


def _setting(name: str, value: str, choices: tuple[str, ...]) -> str:
    require_choice(name, value, choices)
    if value == "auto":
        variable = f"HOTLOOP_{name.upper()}"
        value = os.environ.get(variable) or "auto"
        require_choice(variable, value, choices)
    return value


def expect_device(device: str) -> None:
    """For a caller with work to do on the host before `choose_backend`: the GPU's driver starts meanwhile."""
    from hotloop.backends.cuda import discovery

    if _setting("device", device, DEVICES) != "cpu":
        discovery.start_driver()


def choose_backend(
    device: str = "auto", precision: str = "auto", *, deterministic: bool = False, capture: bool = True
) -> "Backend":
    """The backend for a request. `auto` defers to HOTLOOP_DEVICE and HOTLOOP_PRECISION, then to what is there."""
    from hotloop.backends.cuda import discovery

    device, precision = _setting("device", device, DEVICES), _setting("precision", precision, PRECISIONS)
    if device == "cuda" or (device == "auto" and discovery.gpu_is_present()):
        try:
            gpu = discovery.open_gpu()
        except DeviceError as error:
            if device == "cuda":
                raise
            # One location, so that Python shows it once.
            warnings.warn(f'{error} Running on the CPU; device="cpu" turns this warning off.', stacklevel=1)
        else:
            from hotloop.backends.cuda.backend import CudaBackend

            return CudaBackend(gpu, "bf16" if precision == "auto" else precision, deterministic, capture)

    from hotloop.backends.cpu.backend import CpuBackend

    if precision == "bf16":
        raise InputError("precision bf16 needs a GPU. Use fp32 on the CPU.")
    return CpuBackend("fp32" if precision == "auto" else precision)

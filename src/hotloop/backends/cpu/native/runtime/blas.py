"""The BLAS that NumPy uses: the addresses of its functions, and its threads."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

# Those of the OpenBLAS in NumPy's wheels, Apple's Accelerate, and the libraries of conda and of Linux's distributions.
_SPELLINGS = ("scipy_{}_64_", "{}$NEWLAPACK$ILP64", "{}_64_", "{}_")
_WITH_SMALL_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")  # OpenBLAS's names for processors with AVX-512
_LONG, _SHORT = 1024, 48


@cache
def address_of(function: str) -> int:
    """Of the function in Fortran's form: it takes pointers to all its arguments, and matrices that lie by columns.

    Its integers have 32 or 64 bits. A pointer to 64 serves for both, since the low half comes first.
    """
    with suppress(ImportError, OSError):
        numpy_and_its_libraries = ctypes.CDLL(import_module("numpy._core._multiarray_umath").__file__)
        for spelling in _SPELLINGS:
            if found := getattr(numpy_and_its_libraries, spelling.format(function), None):
                return ctypes.cast(found, ctypes.c_void_p).value or 0
    return _address_in_scipy(function)


def _address_in_scipy(function: str) -> int:
    """SciPy always offers one. It comes second, as it may be another library with its own memory and threads."""
    from scipy.linalg import cython_blas

    capsule = cython_blas.__pyx_capi__[function]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name_of(capsule))


def warm_up() -> None:
    """Makes BLAS touch the memory into which it copies operands, well beyond what a small product needs.

    OpenBLAS's kernels prefetch past the end of their copies. In a virtual machine, each prefetch of a page that was
    never touched is slow, and a product of 128 x 256 x 128 then takes over three times as long. There is such memory
    for each call that runs at once, so all threads warm up together.
    """
    square, strip = np.zeros((_LONG, _LONG), np.float32), np.zeros((_LONG, _SHORT), np.float32)
    np.matmul(square, strip)
    np.matmul(strip.T, square)


def description() -> str:
    """Such as "openblas 0.3.31 for SkylakeX". The processor is the one that the library chose its kernels for."""
    for library in _libraries().info():
        processor = library.get("architecture")
        return f"{library['internal_api']} {library['version']}" + (f" for {processor}" if processor else "")
    return "of an unknown kind"


@cache
def has_small_kernels() -> bool:
    """Whether it computes a product of up to a million multiplications without copying the operands first."""
    return any(x.get("architecture") in _WITH_SMALL_KERNELS for x in _libraries().info())


def threads() -> int | None:
    """What BLAS may use now, if it says. That follows the usual variables, threadpoolctl and joblib's workers."""
    return min((library.num_threads for library in _libraries().lib_controllers), default=None)


def hold_to_one_thread() -> None:
    """Some libraries apply it only to the calling thread."""
    for library in _libraries().lib_controllers:
        library.set_num_threads(1)


def on_one_thread(work: Callable[[], None]) -> None:
    """Afterwards each library has the threads that it had, wherever Ctrl-C comes."""
    before = [(library, library.num_threads) for library in _libraries().lib_controllers]

    def restore() -> None:
        for library, count in before:
            library.set_num_threads(count)
        for library, _ in before:
            if hasattr(library, "clear_controlling_thread"):  # or threadpoolctl 3.8 ignores all other threads' limits
                library.clear_controlling_thread()

    try:
        hold_to_one_thread()
        work()
        restore()  # in a `finally`, Ctrl-C could cut this short
    except BaseException:
        restore()
        raise


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    address_of("sgemm")  # loads the library
    return ThreadpoolController().select(user_api="blas")

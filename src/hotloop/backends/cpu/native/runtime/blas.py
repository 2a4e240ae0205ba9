"""The BLAS that SciPy was built with: the addresses of its functions, and its threads."""

import ctypes
from contextlib import AbstractContextManager
from functools import cache
from typing import Any


@cache
def address_of(function: str) -> int:
    """It takes pointers to all its arguments, with 32-bit integers, and matrices that lie column by column."""
    from scipy.linalg import cython_blas

    capsule = cython_blas.__pyx_capi__[function]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name_of(capsule))


def threads() -> int | None:
    """What BLAS may use now, if it says. That follows the usual variables, threadpoolctl and joblib's workers."""
    return min((library.num_threads for library in _libraries().lib_controllers), default=None)


def on_one_thread() -> AbstractContextManager[Any]:
    """It holds from this call, and until the context ends. Some libraries apply it only to the calling thread."""
    return _libraries().limit(limits=1)


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    address_of("sgemm")  # loads the library
    return ThreadpoolController().select(user_api="blas")

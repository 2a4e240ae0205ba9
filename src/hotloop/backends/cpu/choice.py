"""The choice between NumPy and compiled kernels.

It follows from a job's sizes alone, never from a clock or from what the cache holds, so that a run repeats bit for bit.
"""

import os
import warnings
from collections.abc import Sequence

from hotloop.backends.cpu.native import toolchain
from hotloop.backends.cpu.native.target import Target, host
from hotloop.errors import DeviceError, require_choice
from hotloop.ir import ordered
from hotloop.ops import Tensor
from hotloop.ops.registry import Kind, kind_of

VARIABLE = "HOTLOOP_CPU_KERNELS"
CHOICES = ("auto", "numpy", "native", "portable")

# In seconds, and only roughly: what NumPy takes more than compiled code, and what compiling takes.
_SAVED_PER_OP = 3e-6
_SAVED_PER_ELEMENT = 0.5e-9
_STARTING = 0.3
_WRITING_PER_OP = 1e-3
_COMPILING_PER_OP = 3e-3


def requested() -> str:
    choice = os.environ.get(VARIABLE) or "auto"
    require_choice(VARIABLE, choice, CHOICES)
    return choice


def repays_compiling(roots: Sequence[Tensor], runs: int) -> bool:
    computed = [x for x in ordered(roots) if kind_of(x) not in (Kind.LEAF, Kind.VIEW)]
    saved = sum(_SAVED_PER_OP + _SAVED_PER_ELEMENT * x.rows.size * x.width for x in computed)
    kinds = {(x.op, x.shape, *(source.op for source in x.inputs)) for x in computed}  # equal layers share kernels
    return runs * saved >= _STARTING + _WRITING_PER_OP * len(computed) + _COMPILING_PER_OP * len(kinds)


def target_for(choice: str) -> Target | None:
    """What to compile for, or None if that is not wanted or not possible."""
    if choice == "numpy":
        return None
    if (obstacle := toolchain.obstacle()) is None:
        return host().portable() if choice == "portable" else host()
    if choice != "auto":
        raise DeviceError(f"{VARIABLE} is {choice}, but {obstacle}.")
    # One location, so that Python shows it once.
    warnings.warn(f"Running in NumPy, which is slower: {obstacle}. {VARIABLE}=numpy turns this off.", stacklevel=1)
    return None

"""Streaming to the GPU: two pinned host buffers, and a stream that copies one while the step reads the other's rows."""

from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from hotloop.backends.protocol import Memory
from hotloop.errors import OutOfMemoryError


def _mark(stream: Any) -> Any:
    return stream.record(cupy.cuda.Event(disable_timing=True))


def _pinned_like(array: Any) -> NDArray[Any]:
    try:
        return np.ndarray(array.shape, array.dtype, cupy.cuda.alloc_pinned_memory(array.nbytes))
    except cupy.cuda.runtime.CUDARuntimeError as error:
        size = f"{array.nbytes / 1e9:.2f} GB"
        raise OutOfMemoryError(f"Cannot pin {size} of host memory ({error}). Lower memory_budget.") from error


class PinnedStaging:
    def __init__(self, tables: Memory) -> None:
        self._halves = [{name: x.reshape(2, -1, x.shape[1])[slot] for name, x in tables.items()} for slot in (0, 1)]
        self._pinned = [{name: _pinned_like(x) for name, x in half.items()} for half in self._halves]
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._copied = [_mark(self._stream), _mark(self._stream)]
        self._vacated = _mark(cupy.cuda.get_current_stream())  # the end of all work on the half that is sent next

    def host(self, slot: int) -> dict[str, NDArray[Any]]:
        self._copied[slot].synchronize()
        return self._pinned[slot]

    def send(self, slot: int, rows: int) -> None:
        main = cupy.cuda.get_current_stream()
        self._stream.wait_event(self._vacated)
        for name, values in self._pinned[slot].items():
            self._halves[slot][name].data.copy_from_host_async(values.ctypes.data, values[:rows].nbytes, self._stream)
        self._copied[slot], self._vacated = _mark(self._stream), _mark(main)
        main.wait_event(self._copied[slot])

"""Sums over the ranks' GPUs: NCCL, on a stream of its own, so that a captured step goes on beside it."""

import ctypes
import socket
from collections.abc import Sequence
from typing import Any

import cupy

from hotloop.distributed import ProcessGroup
from hotloop.errors import DeviceError


class Collective:
    def __init__(self, group: ProcessGroup) -> None:
        from cupy.cuda import nccl

        if not nccl.available:
            package = f"nvidia-nccl-cu{cupy.cuda.runtime.runtimeGetVersion() // 1000}"
            raise DeviceError(f"Training on several GPUs needs NCCL. Run `pip install {package}`.")
        places = group.all_gather((socket.gethostname(), cupy.cuda.Device().pci_bus_id))
        if len(set(places)) < group.size:
            raise DeviceError(
                f"{group.size} ranks have {len(set(places))} GPUs between them. Start one rank for each GPU."
            )
        name = group.broadcast_object(nccl.get_unique_id() if group.rank == 0 else None)
        self._communicator = nccl.NcclCommunicator(group.size, name, group.rank)
        self._sums = {"f": (nccl.NCCL_FLOAT32, nccl.NCCL_SUM), "i": (nccl.NCCL_INT32, nccl.NCCL_SUM)}
        # Never destroyed: that waits for every graph that uses it to be freed, and Python's exit frees in any order.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._communicator))
        self.stream = cupy.cuda.Stream(non_blocking=True)

    def warm_up(self, arrays: Sequence[Any]) -> None:
        """NCCL connects and allocates at the first sum of each size, which is best kept out of a capture."""
        for array in arrays:
            self.start(array)
        self.stream.synchronize()

    def start(self, array: Any) -> None:
        """Starts to replace an fp32 or int32 array by its sum, after all that is queued on the current stream."""
        self.stream.wait_event(cupy.cuda.get_current_stream().record(cupy.cuda.Event(disable_timing=True)))
        self.all_reduce(array)

    def all_reduce(self, array: Any) -> None:
        operation = self._sums[array.dtype.kind]
        self._communicator.allReduce(array.data.ptr, array.data.ptr, array.size, *operation, self.stream.ptr)

    def finish(self) -> None:
        """Makes the current stream wait for every sum."""
        cupy.cuda.get_current_stream().wait_event(self.stream.record(cupy.cuda.Event(disable_timing=True)))

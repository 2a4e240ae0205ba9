"""The descriptions of matrices through which Hopper's copy engine (TMA) moves tiles to and from shared memory."""

import ctypes
from functools import cache
from typing import Any, NamedTuple

from hotloop.backends.cuda.launches import Buffer
from hotloop.errors import DeviceError

_MAP_BYTES = 128
_DATA_TYPES = {"fp32": 7, "bf16": 9, "tf32": 11}  # CU_TENSOR_MAP_DATA_TYPE_FLOAT32, _BFLOAT16 and _TFLOAT32
_FETCH_128_BYTES = 2  # CU_TENSOR_MAP_L2_PROMOTION_L2_128B
_SMALL_BYTES = 128 << 10


class Matrices(NamedTuple):
    """Where a buffer lies at run time: a matrix for each of `members`, `stride` bytes apart."""

    buffer: Buffer
    address: int
    members: int
    stride: int
    multiplied: bool = False

    @property
    def read_as(self) -> str:
        return "tf32" if self.multiplied and self.buffer.dtype == "fp32" else self.buffer.dtype

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.members, self.buffer.rows, self.buffer.columns

    @property
    def strides(self) -> tuple[int, int, int]:
        """In elements."""
        return self.stride // self.buffer.item_bytes, self.buffer.pitch, 1


@cache
def _driver() -> ctypes.CDLL:
    """Its Python bindings would choose the map's address, which must be aligned."""
    return ctypes.CDLL("libcuda.so.1")


def parameters_of(matrices: Matrices, box: list[int], swizzle: int, driver: int) -> list[Any]:
    """What a Triton kernel takes for a descriptor: the driver's map, then the shape and the strides.

    box, swizzle: how the compiled kernel lays a tile out in shared memory.
    """
    room = ctypes.create_string_buffer(2 * _MAP_BYTES)
    words = (ctypes.c_uint64 * (_MAP_BYTES // 8)).from_buffer(room, -ctypes.addressof(room) % _MAP_BYTES)  # aligned
    item = matrices.buffer.item_bytes
    status = _driver().cuTensorMapEncodeTiled(  # it takes the innermost axis first
        words,
        _DATA_TYPES[matrices.read_as],
        3,
        ctypes.c_void_p(matrices.address),
        (ctypes.c_uint64 * 3)(*reversed(matrices.shape)),
        (ctypes.c_uint64 * 2)(matrices.buffer.pitch * item, matrices.stride),
        (ctypes.c_uint32 * 3)(*reversed(box)),
        (ctypes.c_uint32 * 3)(1, 1, 1),  # every element along each axis
        0,  # not interleaved
        swizzle,
        _FETCH_128_BYTES,
        0,  # zeros beyond the edges
    )
    if status:
        raise DeviceError(f"The CUDA driver cannot describe the matrix {matrices.buffer} (error {status}).")
    # Drivers up to CUDA 13.1 set a bit that is wrong for a small matrix. CUTLASS and Triton clear it too.
    last = item * sum((size - 1) * stride for size, stride in zip(matrices.shape, matrices.strides, strict=True))
    if driver <= 13010 and last + 1 < _SMALL_BYTES:
        words[1] &= ~(1 << 21)
    return [words, *map(ctypes.c_int64, (*matrices.shape, *matrices.strides))]

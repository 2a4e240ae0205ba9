"""A copy of a matrix, rounded to TF32, for a product that takes it from memory straight to the tensor cores."""

import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel, to_tf32


@triton.jit
def rounded_copy(source: tl.tensor, copy: tl.tensor, size: tl.constexpr, block: tl.constexpr) -> None:
    """Both hold `size` fp32 numbers, padding included. Each program takes `block` of them."""
    await_previous_kernel()
    place = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(copy + place, to_tf32(tl.load(source + place, place < size)), place < size)

"""Makes the GPU tests fit for `compute-sanitizer`: `pytest -m gpu --sanitized`."""

import cupy
import numpy as np

from hotloop.backends.cuda.runtime.gpu import Gpu
from hotloop.backends.cuda.runtime.program import CudaProgram, location_of
from tests.support.graphs import pointers_of_members

_PRODUCT = cupy.RawKernel(
    r"""
__device__ float read(const void* at, long long index, bool half) {
    return half ? __uint_as_float(((const unsigned short*)at)[index] << 16) : ((const float*)at)[index];
}

extern "C" __global__ void plain_product(
    const void* a, const void* b, void* out, const void* bias, const void* addend, long long rows, long long width,
    long long depth, long long a_row, long long a_step, long long b_column, long long b_step, long long half,
    long long half_out, long long relu, long long pitch, double scale, double addend_scale
) {
    long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x, row = index / width, column = index % width;
    if (row >= rows) return;
    index = row * pitch + column;
    double exact = bias ? read(bias, column, half_out) : 0.0;
    exact += (addend ? addend_scale * read(addend, index, half_out) : 0.0);
    for (long long k = 0; k < depth; k++)
        exact += scale * read(a, row * a_row + k * a_step, half) * read(b, column * b_column + k * b_step, half);
    float sum = relu && exact < 0 ? 0 : exact;
    if (half_out) asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(((unsigned short*)out)[index]) : "f"(sum));
    else ((float*)out)[index] = sum;
}
""",
    "plain_product",
)


def _launch_product(self, shape, algorithm, pointers, strides):
    (rows, width), (a_pitch, b_pitch, out_pitch) = shape.out, shape.pitches
    a_steps = (1, a_pitch) if shape.transpose_a else (a_pitch, 1)
    b_steps = (b_pitch, 1) if shape.transpose_b else (1, b_pitch)
    flags = shape.precision.halves, shape.out_type == "bf16", shape.relu
    for each in pointers_of_members(shape, pointers, strides):
        arguments = *each, rows, width, shape.depth, *a_steps, *b_steps, *flags, out_pitch
        _PRODUCT((-(-rows * width // 128),), (128,), (*map(np.int64, arguments), *map(np.float64, shape.scales)))


def sanitize():
    """Gives each temporary an allocation of its own, so that an overrun leaves it, and replaces cuBLASLt.

    Its kernels are not ours to check, and racecheck makes them fault if they are left out by name.
    """
    planned = CudaProgram.__init__

    def separate(self, gpu, *arguments, **options):
        planned(self, gpu, *arguments, **options)
        self._arena = {x: gpu.empty((self._members, 1, x.size), np.uint8) for x in self._plan.offsets}
        self._locations |= {x: location_of(gpu, array) for x, array in self._arena.items()}

    cupy.cuda.set_allocator(None)
    _PRODUCT.compile()
    CudaProgram.__init__, Gpu.launch_product = separate, _launch_product

"""What the compiled form of a written kernel must keep to."""

import pytest

from hotloop.backends.cuda.backend import CudaBackend
from hotloop.engine.inference.decoding import buffers_of
from hotloop.ir import DType, Rows
from hotloop.ops.attention import cached_attention
from hotloop.ops.memory import assign, buffer
from tests.compile_kernels import CARDS, CompilingGpu


@pytest.mark.parametrize("size", [9, 64])
def test_cached_attention_passes_nothing_through_shared_memory(size):
    """Triton would have several threads write one place there, which `compute-sanitizer` reports as a race."""
    pytest.importorskip("triton")
    gpu, rows = CompilingGpu(CARDS[90]), Rows(3, "rows")
    merged, cache = buffer("merged", rows, 6 * size), buffer("cache", Rows(60, "cache"), 4 * size)
    places = buffer("ancestry", rows, 20, DType.INT), buffer("position", dtype=DType.INT)
    result = assign(buffer("result", rows, 2 * size), cached_attention(merged, cache, *places, 2))
    CudaBackend(gpu, "fp32").compile([result], dict.fromkeys(buffers_of([result])))
    (binary,) = (binary for kernel, binary in gpu.binaries.items() if kernel.name == "cached_attention")
    assert binary.image and binary.shared == 0

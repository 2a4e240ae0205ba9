"""What the compiled form of a written kernel must keep to."""

from dataclasses import replace

import numpy as np
import pytest

from hotloop.backends.cuda.backend import CudaBackend
from hotloop.engine.inference.decoding import buffers_of
from hotloop.ops.memory import assign, buffer
from tests.backends.test_sequence_ops import cached_graph
from tests.compile_kernels import CARDS, CompilingGpu


@pytest.mark.parametrize("size", [9, 64])
def test_cached_attention_in_one_warp_passes_nothing_through_shared_memory(size):
    """Triton would have several threads write one place there, which `compute-sanitizer` reports as a race."""
    pytest.importorskip("triton")
    gpu, ((mixed,), _) = CompilingGpu(replace(CARDS[90], multiprocessors=1)), cached_graph(0, size)
    result = assign(buffer("result", mixed.rows, mixed.width), mixed)
    CudaBackend(gpu, "fp32").compile([result], dict.fromkeys(buffers_of([result]), np.zeros((1, 1))))
    (binary,) = (binary for kernel, binary in gpu.binaries.items() if kernel.name == "cached_attention")
    assert binary.image and binary.shared == 0

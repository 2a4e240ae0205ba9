"""The rate that a device sustains on one large product, as the yardstick for every engine."""

import time

import torch

from hotloop.bench.engines.torch_eager import open_device


def product_rate(precision: str, device: str, size: int = 8192, seconds: float = 0.3) -> float:
    """Floating-point operations a second, on random numbers, with the summed axis contiguous in both factors."""
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    left, right, result = torch.randn(3, size, size, dtype=dtype, device=open_device(device))

    def multiply(times: int) -> None:
        for _ in range(times):
            torch.mm(left, right.T, out=result)
        result[0, 0].item()

    multiply(10)
    began, products = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        multiply(20)
        products += 20
    return 2 * size**3 * products / elapsed

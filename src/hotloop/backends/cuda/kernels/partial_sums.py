import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel


@triton.jit
def sum_partials(
    partials: tl.tensor, total: tl.tensor, count: tl.tensor, size: tl.tensor, adds: tl.constexpr, block: tl.constexpr
) -> None:
    """total[size] = (or +=) the sum of the rows of partials[count, size], in a fixed order.

    There are many rows and few columns, so a program takes a narrow strip and 64 rows of it at a time.
    """
    await_previous_kernel()
    column = tl.program_id(0) * block + tl.arange(0, block)
    sums = tl.zeros((64, block), tl.float32)
    start = 0
    while start < count:
        row = start + tl.arange(0, 64)[:, None]
        sums += tl.load(
            partials + row.to(tl.int64) * size + column[None, :], (row < count) & (column < size)[None, :], 0
        )
        start += 64
    result = tl.sum(sums, 0)
    if adds:
        result += tl.load(total + column, column < size)
    tl.store(total + column, result, column < size)

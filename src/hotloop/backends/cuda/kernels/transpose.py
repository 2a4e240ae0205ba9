import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel


@triton.jit
def transpose(
    source: tl.tensor, result: tl.tensor, rows: tl.constexpr, width: tl.constexpr, pitch: tl.constexpr
) -> None:
    """result[width, pitch] = source[rows, width].T, with zeros past `rows`. Square tiles keep both sides coalesced."""
    await_previous_kernel()
    row = tl.program_id(0) // tl.cdiv(width, 64) * 64 + tl.arange(0, 64)[:, None]
    column = tl.program_id(0) % tl.cdiv(width, 64) * 64 + tl.arange(0, 64)[None, :]
    tile = tl.load(source + row.to(tl.int64) * width + column, (row < rows) & (column < width), 0)
    tl.store(result + column.to(tl.int64) * pitch + row, tile, (row < pitch) & (column < width))

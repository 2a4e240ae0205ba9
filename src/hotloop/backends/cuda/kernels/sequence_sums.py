"""The sum of each sequence's rows."""

import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel


@triton.jit
def sum_by_sequence(
    matrix: tl.tensor,
    offsets: tl.tensor,
    result: tl.tensor,
    even_length: tl.constexpr,
    pitch: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    """From matrix[tokens, pitch] to result[sequences, pitch], padding included. With `even_length`, all are that long.

    A program takes so many `columns` of one sequence, so many `rows` at a time.
    """
    await_previous_kernel()
    strips: tl.constexpr = (pitch + columns - 1) // columns
    sequence = tl.program_id(0) // strips
    column = tl.program_id(0) % strips * columns + tl.arange(0, columns)
    if even_length:
        first = sequence * even_length
        stop = first + even_length
    else:
        first = tl.load(offsets + sequence)
        stop = tl.load(offsets + sequence + 1)
    total = tl.zeros((rows, columns), tl.float32)
    for start in range(first, stop, rows):
        row = (start + tl.arange(0, rows))[:, None]
        inside = (row < stop) & (column < pitch)[None, :]
        total += tl.load(matrix + row.to(tl.int64) * pitch + column[None, :], inside, 0).to(tl.float32)
    tl.store(result + sequence.to(tl.int64) * pitch + column, tl.sum(total, 0), column < pitch)

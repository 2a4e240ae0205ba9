"""Choosing among a row's scores without sorting it. Rows are read in blocks, so they may have any width."""

import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel


@triton.jit
def _next_best(
    row: tl.tensor, last: tl.tensor, last_column: tl.tensor, width: tl.constexpr, block: tl.constexpr
) -> tl.tuple:
    """The score and the column that follow the given ones in a row's falling order."""
    tops = tl.full((block,), float("-inf"), tl.float32)
    columns = tl.zeros((block,), tl.int32)
    for start in range(0, width, block):
        column = start + tl.arange(0, block)
        score = tl.load(row + column, column < width, float("-inf"))
        wins = (score > tops) & ((score < last) | ((score == last) & (column > last_column)))
        tops = tl.where(wins, score, tops)
        columns = tl.where(wins, column, columns)
    top = tl.max(tops)
    return top, tl.min(tl.where(tops == top, columns, width))


@triton.jit
def best(
    scores: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
    group: tl.constexpr,
    group_tile: tl.constexpr,
    width: tl.constexpr,
    pitch: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """The op `best` of scores[runs * group, pitch], into three columns. A program merges the rows of one run."""
    await_previous_kernel()
    first = tl.program_id(0) * group
    member = tl.arange(0, group_tile)
    tops = tl.full((group_tile,), float("-inf"), tl.float32)
    places = tl.zeros((group_tile,), tl.int32)
    for each in range(group):
        top, place = _next_best(scores + (first + each).to(tl.int64) * pitch, float("inf"), -1, width, block)
        tops = tl.where(member == each, top, tops)
        places = tl.where(member == each, place, places)
    for rank in range(group):
        top = tl.max(tops)
        winner = tl.min(tl.where(tops == top, member, group_tile))
        place = tl.sum(tl.where(member == winner, places, 0))
        tl.store(rows + first + rank, first + winner)
        tl.store(columns + first + rank, place)
        tl.store(values + first + rank, top)
        if rank < group - 1:
            top, place = _next_best(scores + (first + winner).to(tl.int64) * pitch, top, place, width, block)
            tops = tl.where(member == winner, top, tops)
            places = tl.where(member == winner, place, places)


@triton.jit
def _from(row: tl.tensor, bits: tl.tensor, counts: tl.constexpr, width: tl.constexpr, block: tl.constexpr) -> tl.tensor:
    """The number, or the sum, of a row's weights that reach the one with these bits."""
    sums = tl.zeros((block,), tl.float32)
    for start in range(0, width, block):
        column = start + tl.arange(0, block)
        weight = tl.load(row + column, column < width, -1)
        sums += tl.where(weight.to(tl.int32, bitcast=True) >= bits, 1.0 if counts else weight, 0.0)
    return tl.sum(sums)


@triton.jit
def _highest(
    row: tl.tensor, wanted: tl.tensor, counts: tl.constexpr, width: tl.constexpr, block: tl.constexpr
) -> tl.tensor:
    """The bits of the highest weight from which a row still has the wanted number or sum."""
    bits = tl.zeros((), tl.int32)
    for turn in range(31):
        higher = bits | (0x40000000 >> turn)
        bits = tl.where(_from(row, higher, counts, width, block) >= wanted, higher, bits)
    return bits


@triton.jit
def cutoff(
    weights: tl.tensor,
    count: tl.tensor,
    share: tl.tensor,
    result: tl.tensor,
    width: tl.constexpr,
    pitch: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """The op `cutoff` of weights[rows, pitch], by bisection: numbers that are not negative order as their bits."""
    await_previous_kernel()
    row = weights + tl.program_id(0).to(tl.int64) * pitch
    least = _highest(row, tl.minimum(tl.load(count), width), True, width, block)
    least = _highest(row, tl.load(share) * _from(row, least, False, width, block), False, width, block)
    tl.store(result + tl.program_id(0), least.to(tl.float32, bitcast=True))

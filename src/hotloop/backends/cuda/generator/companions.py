"""The small written kernels that run before or after a generated one."""

from hotloop.backends.cuda.launches import Buffer, Launch, written_launch
from hotloop.backends.cuda.target import Card
from hotloop.sizes import ceil_div


def rounded_copy(source: Buffer, copy: Buffer, card: Card) -> Launch:
    size = source.rows * source.pitch
    block = 1024  # two loads of 16 bytes for each thread
    arguments = {"source": source, "copy": copy}
    programs, overlaps = ceil_div(size, block), card.overlaps_launches
    return written_launch("rounded_copy.rounded_copy", programs, arguments, "copy", overlaps, size=size, block=block)


def sum_partials(partials: Buffer, total: Buffer, adds: bool, card: Card) -> Launch:
    arguments = {"partials": partials, "total": total, "count": partials.rows, "size": partials.pitch}
    programs, overlaps = ceil_div(partials.pitch, 32), card.overlaps_launches
    return written_launch("partial_sums.sum_partials", programs, arguments, "total", overlaps, adds=adds, block=32)

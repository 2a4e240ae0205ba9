"""Cutting the flat gradient into buckets, each of which is summed over the ranks as soon as it is complete."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from hotloop.backends.cuda.launches import Launch
from hotloop.backends.cuda.runtime.program import CudaProgram
from hotloop.backends.protocol import GradientSum, Memory

if TYPE_CHECKING:
    from hotloop.backends.cuda.runtime.gpu import Gpu

_BUCKETS = 8  # only the last one's sum cannot overlap the backward pass
_LEAST_BYTES = 1 << 20  # a smaller sum takes about as long
_MOST_BYTES = 1 << 25


@dataclass(frozen=True)
class Bucket:
    rows: slice  # of the flat gradient
    after: int  # the position of the launch after which its sum may start


def buckets_of(launches: Sequence[Launch], spans: Mapping[str, slice], row_bytes: int) -> list[Bucket]:
    """From the last parameter to the first, which is about the order of the backward pass.

    All ranks must sum the same buckets in the same order, so neither depends on the launches, which each rank chooses.
    """
    last_use = {
        x.owner.name: position for position, launch in enumerate(launches) for x in launch.buffers if x.home == "buffer"
    }
    stop = max(span.stop for span in spans.values())
    after = 0
    buckets = []
    wanted = min(max(stop * row_bytes // _BUCKETS, _LEAST_BYTES), _MOST_BYTES)
    for name, span in sorted(spans.items(), key=lambda item: -item[1].start):
        after = max(after, last_use.get(name, 0))
        if (stop - span.start) * row_bytes >= wanted or span.start == 0:
            buckets.append(Bucket(slice(span.start, stop), after))
            stop = span.start
    return buckets


def with_sums(gpu: "Gpu", program: CudaProgram, total: GradientSum, fills_flat: bool) -> Callable[[Memory], None]:
    """A function that queues the program and the sums that follow from it. What is queued after it waits for them."""
    buckets, others = [], list(total.after.get(program, ()))
    if fills_flat and total.flat.ndim == 3:  # the members' gradients of a layer do not lie together
        others.append(total.flat)
    elif fills_flat and total.spans:
        buckets = buckets_of(program.launches, total.spans, total.flat[0].nbytes)
    if not buckets and not others:
        return program.queue
    collective = gpu.collective(total.group)
    collective.warm_up([*(total.flat[bucket.rows] for bucket in buckets), *others])

    def queue(tables: Memory) -> None:
        waits: list[Callable[[], None]] = []

        def start_sums(position: int) -> None:
            # From the side stream, which follows the main one here, so that a sum waits for both and delays neither.
            ready = (total.flat[bucket.rows] for bucket in buckets if bucket.after == position)
            waits.extend(gpu.aside(partial(collective.start, rows)) for rows in ready)

        program.queue(tables, start_sums)
        for wait in waits:
            wait()
        for array in others:
            collective.start(array)
        collective.finish()

    return queue

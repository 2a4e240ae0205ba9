"""Running programs that share no memory on several streams, where each fills the gaps that the others leave."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from hotloop.backends.cuda.runtime.program import CudaProgram
from hotloop.backends.protocol import Memory

if TYPE_CHECKING:
    from hotloop.backends.cuda.runtime.gpu import Gpu

_WHOLE, _SHARES = 4, 4  # the lanes for whole programs, and those for shares of the members
LANES = _WHOLE + _SHARES
_MOST_BYTES_WHOLE = 16 << 20


def side_by_side(gpu: "Gpu", programs: Sequence[CudaProgram], tables: Memory) -> None:
    """The temporaries of several large programs would drive each other from the cache.

    So those take turns, and it is their members that run side by side: each lane takes a share through all of them.
    """
    large = [x for x in programs if x.is_divisible and x.arena_bytes > _MOST_BYTES_WHOLE]
    small = [x for x in programs if x not in large]
    lanes: list[list[Callable[[Memory], None]]] = [[x.queue for x in small[first::_WHOLE]] for first in range(_WHOLE)]
    lanes += [[partial(x.queue_share, share, _SHARES) for x in large] for share in range(_SHARES)]

    def in_turn(lane: list[Callable[[Memory], None]]) -> None:
        for queue in lane:
            queue(tables)

    waits = [gpu.aside(partial(in_turn, lane), number) for number, lane in enumerate(lanes) if lane]
    for wait in waits:
        wait()

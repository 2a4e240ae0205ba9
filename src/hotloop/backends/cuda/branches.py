"""Which launches of a program run on a side branch, and when the main one waits for them.

Nothing in a backward pass reads a parameter's gradient. The launches that only make one have a small result and a long
sum, and so leave most of the card idle unless they run beside the rest.
"""

from collections.abc import Sequence

from hotloop.backends.cuda.launches import Buffer, Launch

_LAG = 6  # main launches that may pass a side launch, whose inputs stay in memory for that long


def side_branches(launches: Sequence[Launch]) -> dict[int, int]:
    """For the position of each side launch, that of the launch which must wait for it (or the end of the list)."""
    joins: dict[int, int] = {}
    main: list[int] = []  # the positions of the main launches that follow, the nearest first
    needed: set[Buffer] = set()  # what they touch
    for position in reversed(range(len(launches))):
        launch = launches[position]
        if main and all(x.home == "buffer" or (x.scratch and x not in needed) for x in launch.writes):
            waiting = (later for later in main[:_LAG] if _conflict(launch, launches[later]))
            join = next(waiting, main[_LAG] if len(main) > _LAG else len(launches))
            if join > main[0]:
                joins[position] = join
                continue
        main.insert(0, position)
        needed.update(launch.buffers)
    return joins


def _conflict(a: Launch, b: Launch) -> bool:
    return not (set(a.writes).isdisjoint(b.buffers) and set(b.writes).isdisjoint(a.buffers))

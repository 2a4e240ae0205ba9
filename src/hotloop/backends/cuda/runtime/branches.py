"""Which launches of a program run on a side branch, and when the main one waits for them.

Two kinds go aside, where nothing needs them for a while. Those that make only a parameter's gradient have a small
result and a long sum, and those that only copy weights are short. Alone, either leaves much of the card idle.
"""

from collections.abc import Sequence

from hotloop.backends.cuda.launches import Buffer, Launch

_LEAST_LAG = 3  # main launches that must be able to pass a side launch
_MOST_LAG = 6  # and that may, if it reads temporaries, which stay in memory for that long


def side_branches(launches: Sequence[Launch]) -> dict[int, int]:
    """For the position of each side launch, that of the launch which must wait for it (or the end of the list)."""
    joins: dict[int, int] = {}
    main: list[int] = []  # the positions of the main launches that follow, the nearest first
    for position in reversed(range(len(launches))):
        launch, lag = launches[position], 0
        copies = all(x.home == "buffer" for x in launch.buffers if x not in launch.writes)
        if copies or all(x.home == "buffer" or x.scratch for x in launch.writes):
            passing = main if copies else main[:_MOST_LAG]
            lag = next((count for count, x in enumerate(passing) if _conflict(launch, launches[x])), len(passing))
        if lag < _LEAST_LAG:
            main.insert(0, position)
        else:
            joins[position] = main[lag] if lag < len(main) else len(launches)
    return joins


def _conflict(a: Launch, b: Launch) -> bool:
    def meet(written: Sequence[Buffer], touched: Sequence[Buffer]) -> bool:
        return not {x.owner for x in written}.isdisjoint(x.owner for x in touched)

    return meet(a.writes, b.buffers) or meet(b.writes, a.buffers)

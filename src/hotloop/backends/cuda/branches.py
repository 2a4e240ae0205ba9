"""Which launches of a program run on a side branch, and when the main one waits for them.

A launch goes aside if nothing needs its results for a while. Most are those that make a parameter's gradient: they have
a small result and a long sum, and so leave much of the card idle unless they run beside the rest.
"""

from collections.abc import Sequence

from hotloop.backends.cuda.launches import Launch

_LEAST_LAG = 3  # main launches that must be able to pass it, unless the program ends sooner
_MOST_LAG = 6  # and that may, if it reads temporaries, which stay in memory for that long


def side_branches(launches: Sequence[Launch]) -> dict[int, int]:
    """For the position of each side launch, that of the launch which must wait for it (or the end of the list)."""
    joins: dict[int, int] = {}
    main: list[int] = []  # the positions of the main launches that follow, the nearest first
    for position in reversed(range(len(launches))):
        launch = launches[position]
        lag = next((count for count, later in enumerate(main) if _conflict(launch, launches[later])), len(main))
        if not main or lag < min(_LEAST_LAG, len(main)):
            main.insert(0, position)
            continue
        if any(x.home == "arena" and x not in launch.writes for x in launch.buffers):
            lag = min(lag, _MOST_LAG)
        joins[position] = main[lag] if lag < len(main) else len(launches)
    return joins


def _conflict(a: Launch, b: Launch) -> bool:
    return not (set(a.writes).isdisjoint(b.buffers) and set(b.writes).isdisjoint(a.buffers))

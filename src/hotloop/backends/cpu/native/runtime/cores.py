"""How many threads this process may keep busy, whatever it is asked for."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from hotloop.distributed import world

_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Those of its affinity, within its share of the machine or the container among the ranks there."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    return max(1, min(allowed, int(min(machine, _quota()) / world().local_size)))


@cache
def _quota() -> float:
    """The cores' worth of time that Linux's control groups allow, which is how a container is limited."""
    limits = [math.inf]
    with suppress(OSError, ValueError):  # their first version, where -1 is no limit
        time, period = (int((_GROUPS / "cpu" / f"cpu.cfs_{name}_us").read_text()) for name in ("quota", "period"))
        limits += [time / period] if time > 0 else []
    for group in _own_groups():
        with suppress(OSError, ValueError):  # their second, where "max" is
            time, period = map(int, (_GROUPS / group / "cpu.max").read_text().split())
            limits.append(time / period)
    return min(limits)


def _own_groups() -> list[Path]:
    """This process's group, and all that it lies in."""
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            if line.startswith("0::/"):
                group = Path(line.removeprefix("0::/"))
                return [group, *group.parents]
    return [Path()]

"""How much memory the host allows."""

import os
from contextlib import suppress
from pathlib import Path


def memory_limit() -> int:
    """The most host memory that this process may use: the machine's, or less under a cgroup or `ulimit -d`."""
    limits = [2**62]
    with suppress(AttributeError, ImportError, OSError, ValueError):
        import resource

        limits += [
            os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
            resource.getrlimit(resource.RLIMIT_DATA)[0],
        ]
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            root = Path("/sys/fs/cgroup", controller)
            name = "memory.limit_in_bytes" if controller else "memory.max"  # cgroups v1, and v2
            for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
                with suppress(OSError, ValueError):
                    limits.append(int((root / folder / name).read_text()))
    return min(limit for limit in limits if limit > 0)

"""How many cores this process may really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def cores() -> int:
    """Those that it may run on, or fewer if its container has a CPU quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(count or 1, cpu_quota()))


@cache
def cpu_quota(system: Path = Path("/")) -> float:
    """In cores: the tightest limit of the process's control group and the groups above it."""
    quotas = [math.inf]
    for group in _control_groups(system):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # Versions 2 and 1.
            with suppress(OSError, ValueError):  # No such file, or "max".
                words = " ".join((group / name).read_text() for name in names).split()
                quota, period = map(int, words)
                quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


def _control_groups(system: Path) -> Iterator[Path]:
    """A container may see its own group as the root, under whatever name the kernel gives."""
    with suppress(OSError):
        for line in (system / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                mount = system / "sys/fs/cgroup" / ("cpu" if controllers else "")
                group = PurePosixPath(name.lstrip("/"))
                yield from (mount / folder for folder in (group, *group.parents))

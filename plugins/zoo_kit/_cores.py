"""Counts the CPU cores that this process may really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
"""The files with a quota and its period, in versions 2 and 1 of control groups."""


def cores() -> int:
    """Count the cores that the process may run on, within its container's CPU quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(count or 1, cpu_quota()))


@cache
def cpu_quota(system: Path = Path("/")) -> float:
    """Find the tightest limit, in cores, of the process's control group and those above it."""
    quotas = [math.inf]
    for group in _control_groups(system):
        for names in _QUOTA_FILES:
            with suppress(OSError, ValueError):  # The file may be absent, or say "max".
                words = " ".join((group / name).read_text() for name in names).split()
                quota, period = map(int, words)
                quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


def _control_groups(system: Path) -> Iterator[Path]:
    """Yield each group's folder and its parents, as a container may see its group as the root."""
    with suppress(OSError):
        for line in (system / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                mount = system / "sys/fs/cgroup" / ("cpu" if controllers else "")
                group = PurePosixPath(name.lstrip("/"))
                yield from (mount / folder for folder in (group, *group.parents))

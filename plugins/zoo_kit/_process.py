"""This process among others: the cores that it may use, and the heartbeats that its parent sees."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
"""The files with a quota and its period, in versions 2 and 1 of control groups."""

_shared: Any = None
_counts_beats = False
_waits: list[None] = []
"""An item for each wait in progress. Threads can append and pop without a lock."""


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


def report_to(shared: Any, *, counts_beats: bool) -> None:
    """Write the time of each beat to `shared.value`, and mark waits in `shared.is_waiting`."""
    global _shared, _counts_beats
    _shared, _counts_beats = shared, counts_beats
    _waits.clear()


def beat() -> None:
    """Send a heartbeat. A long loop must, or `check` and `prepare` will report a hang."""
    if _counts_beats:
        _shared.value = time.monotonic()


@contextmanager
def waiting() -> Iterator[None]:
    """Mark a wait for a store or a lock, so that a timeout is not blamed on the file."""
    if _shared is None:
        yield
        return
    _waits.append(None)
    _shared.is_waiting = True
    try:
        yield
    finally:
        _waits.pop()
        _shared.is_waiting = bool(_waits)

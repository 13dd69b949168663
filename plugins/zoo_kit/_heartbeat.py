"""Heartbeats, by which long work shows a parent process that it does not hang."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_shared: Any = None
_counts_beats = False
_waits: list[None] = []
"""An item for each wait in progress. Threads can append and pop without a lock."""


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

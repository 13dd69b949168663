"""Lets long work show that it does not hang, to a parent process that is watching."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_shared: Any = None
_counts_beats = False
_waits: list[None] = []
"""An item for each wait in progress. Threads can append and pop without a lock."""


def report_to(shared: Any, *, counts_beats: bool) -> None:
    """`shared.value` gets the `time.monotonic()` of each beat, and `shared.is_waiting` each wait."""
    global _shared, _counts_beats
    _shared, _counts_beats = shared, counts_beats
    _waits.clear()


def beat() -> None:
    """Call this in a long loop, or `check` and `prepare` will take the file for one that hangs."""
    if _counts_beats:
        _shared.value = time.monotonic()


@contextmanager
def waiting() -> Iterator[None]:
    """Marks a wait for a store or a lock, so that a timeout is not blamed on the file."""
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

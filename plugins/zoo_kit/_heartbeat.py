"""Lets long work show that it does not hang, to a parent process that is watching."""

import time
from typing import Any

_last: Any = None


def report_to(shared: Any) -> None:
    """`shared.value` is to hold the `time.monotonic()` of each beat."""
    global _last
    _last = shared


def beat() -> None:
    """Call this in a long loop, or `check` and `prepare` will take the file for one that hangs."""
    if _last is not None:
        _last.value = time.monotonic()

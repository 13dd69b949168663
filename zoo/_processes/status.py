"""What a worker process is doing, in memory that its parent can read even if it hangs or dies."""

import ctypes
import time

_LONGEST_SUBJECT = 4000


class Status(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_double),  # The `time.monotonic()` of the last progress.
        ("is_ready", ctypes.c_bool),
        ("is_waiting", ctypes.c_bool),  # For a store or a lock.
        ("subject", ctypes.c_char * (_LONGEST_SUBJECT + 1)),
    )


_own: Status | None = None


def report_in(status: Status) -> None:
    global _own
    _own = status


def working_on(subject: str) -> str:
    """Record what this worker is doing, restart its timeout, and return the subject as stored."""
    stored = subject.encode(errors="replace").replace(b"\0", b"")[-_LONGEST_SUBJECT:]
    if _own is not None:
        _own.value, _own.subject = time.monotonic(), stored
    return stored.decode(errors="replace")

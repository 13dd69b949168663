"""What shows only once a file is open, and deserves one warning for the whole dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum


class Kind(IntEnum):
    PICTURE = 0


Notices = dict[Kind, str]

_collected: ContextVar[Notices | None] = ContextVar("notices", default=None)


def notice(kind: Kind, message: str) -> None:
    if (notices := _collected.get()) is not None:
        notices.setdefault(kind, message)


@contextmanager
def collecting(notices: Notices) -> Iterator[None]:
    """Within this, the first notice of each kind goes to `notices`."""
    token = _collected.set(notices)
    try:
        yield
    finally:
        _collected.reset(token)

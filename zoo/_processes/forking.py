"""Keeps a forked process from freeing a decoder that it has inherited.

A decoder that is garbage in a reference cycle still owns threads, which a forked child does not
have, so collecting it there would hang. A child therefore freezes what it inherits, but only if it
is one of our workers or such a decoder may exist. Other forks of the program are left alone.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

_thread_owners: WeakSet[object] = WeakSet()


def may_own_threads(owner: object) -> None:
    """Protect every child that is forked until `owner` has been freed."""
    _thread_owners.add(owner)


@contextmanager
def starting_worker(worker: object) -> Iterator[None]:
    """Protect a child that is forked within this block, also from the program's own decoders."""
    _thread_owners.add(worker)
    try:
        yield
    finally:
        _thread_owners.discard(worker)


def _freeze_if_needed() -> None:
    if _thread_owners:
        gc.freeze()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_freeze_if_needed)

"""Keeps a forked process from freeing a decoder that it has inherited.

A decoder that is garbage in a reference cycle still owns threads, which a forked child does not
have, so collecting it there would hang. A child therefore freezes what it inherits, but only if it
is one of our workers or such a decoder may exist. Other forks of the program are left alone.
"""

import gc
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

_thread_owners: dict[int, weakref.ref[object]] = {}
"""By id. A `WeakSet` runs Python code when a member is freed, and Ctrl-C is lost in such code."""


def may_own_threads(owner: object) -> None:
    """Protect every child that is forked until `owner` has been freed."""
    for key, reference in _thread_owners.copy().items():
        if reference() is None:
            _thread_owners.pop(key, None)
    _thread_owners[id(owner)] = weakref.ref(owner)


@contextmanager
def starting_worker(worker: object) -> Iterator[None]:
    """Protect a child that is forked within this block, also from the program's own decoders."""
    may_own_threads(worker)
    try:
        yield
    finally:
        _thread_owners.pop(id(worker), None)


def _freeze_if_needed() -> None:
    if any(reference() is not None for reference in _thread_owners.values()):
        gc.freeze()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_freeze_if_needed)

"""The ranks of a distributed run, as they share one long job."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from zoo_core import ZooError
from zoo_kit.errors import warn

T = TypeVar("T")

_PATIENCE = timedelta(days=7)
"""One rank may have far more work than another. A rank that dies is noticed without a timeout."""
_CHECK_SECONDS, _WARNING_SECONDS = 1, 60
_FAILURES, _JOINED = "failures", "joined"
_teams_made = itertools.count()


class RankFailed(ZooError, RuntimeError):
    """Another rank has died, or has raised an error that is not one of ours."""


class _Interrupted(Exception):
    """Unwinds a rank's work, so that it saves what it has before it learns another's error."""


@dataclass
class Team:
    """This process's rank among those that share the job. Every rank must make the same calls.

    An error on one rank ends the job on all of them.
    """

    rank: int = 0
    size: int = 1
    _group: Any = None
    _store: Any = None
    _has_ended: bool = False
    _last_check: float = 0.0

    def gather(self, value: T) -> list[T]:
        """Wait for all ranks, and return the value of each. Raise the error of one that failed."""
        if self.size == 1:
            return [value]
        values, errors = zip(*self._all_gather((value, None)))
        for error in errors:
            if error is not None:
                self._has_ended = True
                raise error from None
        return list(values)

    def on_first_rank(self, function: Callable[[], T]) -> T:
        """Call a function on rank 0, and give its result to all ranks."""
        result: Any = function() if self.rank == 0 else None
        first: T = self.gather(result)[0]
        return first

    def stop_if_another_failed(self) -> None:
        """Call this during long work. Else a rank that failed waits until that is done."""
        if self.size == 1 or time.monotonic() - self._last_check < _CHECK_SECONDS:
            return
        self._last_check = time.monotonic()
        with self._noticing_a_lost_rank():
            failures = self._store.add(_FAILURES, 0)
        if failures:
            raise _Interrupted

    @contextmanager
    def _sharing_errors(self) -> Iterator[None]:
        try:
            yield
            self.gather(None)
        except _Interrupted:
            self.gather(None)
            raise
        except BaseException as error:
            if not self._has_ended:
                with suppress(RankFailed):
                    self._report(error)
            raise
        finally:
            # A traceback keeps the team alive, and the group's connections close only when freed.
            self._group = None

    def _report(self, error: BaseException) -> None:
        with self._noticing_a_lost_rank():
            self._store.add(_FAILURES, 1)
        if not isinstance(error, Exception):  # After Ctrl-C, a rank waits for no other.
            return
        if not isinstance(error, ZooError):  # Only our own errors are sure to survive a pickle.
            error = RankFailed(f"rank {self.rank} failed: {type(error).__name__}: {error}")
        self._all_gather((None, error))

    def _all_gather(self, value: Any) -> list[Any]:
        values: list[Any] = [None] * self.size
        with self._noticing_a_lost_rank():
            dist.all_gather_object(values, value, self._group)
        return values

    @contextmanager
    def _noticing_a_lost_rank(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self._has_ended = True
            error.__traceback__ = None  # Its frames hold the group.
            raise RankFailed(
                f"rank {self.rank} has lost another rank, which may have been killed; what was "
                "finished is kept for the next run"
            ) from error


@contextmanager
def joined_team() -> Iterator[Team]:
    """Join the ranks of torch's default group, or those of `torchrun` if there is no group yet.

    The team has a gloo group of its own, as NCCL would end a long wait, and needs a device. The
    ranks leave the block together.
    """
    if not _has_other_ranks():
        yield Team()
        return
    # The store is the script's too, and may outlive a restart, so each team has keys of its own.
    prefix = f"zoo {os.environ.get('TORCHELASTIC_RESTART_COUNT')} {next(_teams_made)}"
    c10d: Any = dist.distributed_c10d
    if dist.is_initialized():
        store = c10d.PrefixStore(prefix, c10d._get_default_store())  # noqa: SLF001
        _wait_for_all(store, dist.get_world_size())
        group = dist.new_group(backend="gloo", timeout=_PATIENCE)
    else:
        store, rank, size = _rendezvous()
        store = c10d.PrefixStore(prefix, store)
        _wait_for_all(store, size)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=_PATIENCE)
        group = None
    team = Team(dist.get_rank(), dist.get_world_size(), group, store)
    try:
        with team._sharing_errors():  # noqa: SLF001
            yield team
    finally:
        dist.destroy_process_group(group)
        del group


def _wait_for_all(store: Any, size: int) -> None:
    """A script that calls on rank 0 alone would wait for ever, so a long wait says why."""
    deadline = time.monotonic() + _WARNING_SECONDS
    joined = store.add(_JOINED, 1)
    while joined < size and time.monotonic() < deadline:
        time.sleep(0.02)
        joined = store.add(_JOINED, 0)
    if joined < size:
        warn(
            f"{joined} of {size} ranks have made this call, and go on waiting for the others; "
            "every rank must make it, as they share the work"
        )


def _has_other_ranks() -> bool:
    if not dist.is_available():
        return False
    if dist.is_initialized():
        return dist.get_world_size() > 1
    return dist.is_torchelastic_launched() and int(os.environ.get("WORLD_SIZE", "1")) > 1


@cache
def _rendezvous() -> tuple[Any, int, int]:
    """Connect to the store once. If rank 0 serves it, it must not close under the next team."""
    found: tuple[Any, int, int] = next(rendezvous("env://", timeout=_PATIENCE))
    return found

"""The ranks of a distributed run, as they share one long job."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from zoo_core import ZooError

T = TypeVar("T")

_PATIENCE = timedelta(days=7)
"""One rank may have far more work than another. A rank that dies is noticed at once."""
_teams_made = itertools.count()


@dataclass(frozen=True)
class Team:
    """This process's rank among those that share the job. Every rank must make the same calls."""

    rank: int = 0
    size: int = 1
    group: Any = None

    def gather(self, value: T) -> list[T]:
        """Wait for all ranks, and return the value of each."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self.group)
        return values

    def on_first_rank(self, function: Callable[[], T]) -> T:
        """Call a function on rank 0, and give its result or its error to all ranks."""
        result: Any = None
        try:
            if self.rank == 0:
                result = function()
        except ZooError as error:
            self.gather(error)
            raise
        result = self.gather(result)[0]
        if isinstance(result, ZooError):
            raise result
        return result  # type: ignore[no-any-return]


@contextmanager
def joined_team() -> Iterator[Team]:
    """Join the ranks of torch's default group, or those of `torchrun` if there is no group yet.

    The team has a gloo group of its own, as NCCL would end a long wait, and needs a device.
    """
    if not dist.is_available():
        yield Team()
        return
    if dist.is_initialized() and dist.get_world_size() > 1:
        group = dist.new_group(backend="gloo", timeout=_PATIENCE)
    elif not dist.is_initialized() and _is_under_torchrun():
        store, rank, size = next(rendezvous("env://"))
        # The script may make a default group later, whose keys must not meet ours in the store.
        prefix = f"zoo {os.environ.get('TORCHELASTIC_RESTART_COUNT')} {next(_teams_made)}"
        store = dist.PrefixStore(prefix, store)  # type: ignore[attr-defined]
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=_PATIENCE)
        group = None
    else:
        yield Team()
        return
    try:
        yield Team(dist.get_rank(), dist.get_world_size(), group)
    finally:
        dist.destroy_process_group(group)


def _is_under_torchrun() -> bool:
    return dist.is_torchelastic_launched() and int(os.environ.get("WORLD_SIZE", "1")) > 1

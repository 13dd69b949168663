"""The rank of this process, and the check that all ranks load the same data."""

from typing import Any, NamedTuple

import torch.distributed as dist

from zoo_core import MetadataError, OptionError
from zoo_kit import check


class Ranks(NamedTuple):
    """This process's rank, and how many there are."""

    rank: int
    world_size: int

    @classmethod
    def given(cls, rank: int | None, world_size: int | None) -> "Ranks | None":
        if rank is None and world_size is None:
            return None
        if rank is None or world_size is None:
            raise OptionError("give rank and world_size together, or neither")
        if check.integer("rank", rank, least=0) >= check.integer("world_size", world_size):
            raise OptionError(f"rank must be below world_size={world_size}, not {rank}")
        return cls(int(rank), int(world_size))

    @classmethod
    def in_group(cls) -> "Ranks | None":
        if dist.is_available() and dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size())
        return None

    @property
    def is_the_group(self) -> bool:
        """Whether the ranks are exactly those of torch's default group, and so can communicate."""
        return self.world_size > 1 and self.world_size == (Ranks.in_group() or ALONE).world_size


ALONE = Ranks(0, 1)


def agree(ranks: Ranks, facts: dict[str, Any], seed: int) -> int:
    """Check that all ranks have the same facts, and return rank 0's seed. Every rank must call it."""
    gathered: list[Any] = [None] * ranks.world_size
    dist.all_gather_object(gathered, (facts, seed))
    first, shared_seed = gathered[0]
    for rank, (theirs, _) in enumerate(gathered):
        if theirs.get("dataset") != first.get("dataset"):
            raise MetadataError(
                f"the ranks have different tables: rank 0 has ({first['dataset']}) and rank {rank} "
                f"has ({theirs['dataset']}). If a node lacks files, copy them there; or leave them "
                "out everywhere with exclude=; or use missing='unchecked' with on_error='replace'"
            )
        for name, value in first.items():
            if value != theirs.get(name):
                raise OptionError(
                    f"the ranks disagree about {name}: {value!r} on rank 0, and "
                    f"{theirs.get(name)!r} on rank {rank}"
                )
    return int(shared_seed)

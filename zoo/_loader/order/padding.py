"""The option `equal_steps`: every rank takes each step of an evaluation, with a batch of one size."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from zoo._loader.order.order import Batches
from zoo_core import OptionError

KEY = "is_padding"


def samples_of_step(of_ranks: Sequence[Batches], step: int) -> list[list[int]]:
    """Each rank's batch at a step, before any padding."""
    return [batches[step] if step < len(batches) else [] for batches in of_ranks]


def padded_batch(of_ranks: Sequence[Batches], step: int, rank: int) -> tuple[list[int], int]:
    """A rank's batch at a step, and how many samples at its end are padding.

    An uneven step is shared out again, so that its padding comes last when the ranks' batches are
    gathered. That is where Accelerate's `gather_for_metrics` cuts it off.
    """
    batches = samples_of_step(of_ranks, step)
    if len({len(batch) for batch in batches}) == 1:
        return batches[rank], 0
    samples = sorted(sample for batch in batches for sample in batch)
    size = math.ceil(len(samples) / len(batches))
    own = samples[rank * size : (rank + 1) * size]
    padding = size - len(own)
    return own + samples[:1] * padding, padding


def marked(sample: Any, *, is_padding: bool) -> dict[str, Any]:
    if not isinstance(sample, Mapping):
        kind = type(sample).__name__
        raise OptionError(
            f"equal_steps adds the key {KEY!r}, so a sample must be a dict, not {kind}"
        )
    return {**sample, KEY: is_padding}

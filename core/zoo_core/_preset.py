"""`Preset`, which the target of `register_presets` gives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Named = tuple[str, Mapping[str, Any]]
"""The name of a registered sampler or transform, and its options."""


@dataclass(frozen=True, kw_only=True)
class Preset:
    """How a model wants its clips, in terms of registered samplers and transforms."""

    transform: Sequence[Named]
    """The steps of an evaluation."""
    mean: float | Sequence[float]
    std: float | Sequence[float]
    sampler: Named | None = None
    """The sampler of an evaluation. `None` keeps the dataset's."""
    train_sampler: Named | None = None
    """`None` is the sampler of an evaluation."""
    train_transform: Sequence[Named] | None = None
    """`None` keeps the dataset's augmentation, at this preset's size. A step `normalize` gets the
    statistics in force, and is dropped unless the output is float."""
    layout: str = "C T H W"
    pathways: Mapping[str, int] = field(default_factory=dict)
    """More keys, each with one in so many of the frames of `video`."""
    evaluation_only: Collection[str] = ()
    """The target's options that have no effect in training, besides `clips` and `crops`."""

"""What a dataset function gives: a description from which `zoo.load` builds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from zoo_core import Sampler, VideoInfo

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

Sample = dict[str, Any]


class Row(dict[str, Any]):
    """The cells of a table's row, as `finish` gets them, and what loading the row found out."""

    info: VideoInfo | None = None
    """Of the row's file."""
    size: tuple[int, int] | None = None
    """The height and width of the transformed frames."""


@dataclass(frozen=True)
class Feeds:
    """Marks an option that only shapes the sampler or the transform, under another name there."""

    part: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """A dataset, described."""

    table: pd.DataFrame
    """A row for each sample. `path` is absolute or relative to the root. `frame_range`
    (`[start, end]`) and `crop` (`[x0, x1, y0, y1]`) apply before the sampler and the transform.
    Other columns become keys of the sample, unless their names start with an underscore."""
    sampler: Sampler
    transform: Callable[..., Any] | None
    mean: float | Sequence[float] = 0.5
    std: float | Sequence[float] = 0.5
    classes: Sequence[str] | None = None
    train: bool = True
    """Whether `zoo.loader` shuffles by default."""
    finish: Callable[[Sample, Row, np.random.Generator], Sample] | None = None
    """Runs last and returns the sample. It must pickle."""
    reference: str | tuple[str, str] = "torch"
    """The arithmetic of `resize="reference"`; or that for videos, and that for pictures."""

"""What a dataset function gives: a description from which `zoo.load` builds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from zoo_core import Sampler, VideoInfo

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import torch
    from numpy.typing import ArrayLike

    from zoo._clip.plan import ClipPlan

Sample = dict[str, Any]

Times = tuple["ArrayLike", tuple[float, float]]
Timing = Callable[[Mapping[str, Any], str], Times | Callable[[VideoInfo], Times]]

FAULT = "_fault"
"""A column for what is wrong with a row. `zoo.load` raises that, unless the row is dropped."""


class Row(dict[str, Any]):
    """The cells of a table's row, as `finish` gets them, and what loading the row found out."""

    plan: ClipPlan | None = None
    """The plan of the row's first clip."""
    info: VideoInfo | None = None
    """The size, rate and length of the row's file."""
    size: tuple[int, int] | None = None
    """The height and width of the transformed frames."""
    stills: Sequence[Mapping[str, Any]] = ()
    """The rows that the appended stills are from."""

    def __init__(self, cells: Mapping[str, Any]) -> None:
        super().__init__(cells)


class HasStats(Protocol):
    """A `finish` that normalises features, whose members the dataset offers as its own."""

    @property
    def fps(self) -> float: ...

    @property
    def stats(self) -> dict[str, dict[str, torch.Tensor]]: ...

    def unnormalize(self, key: str, values: torch.Tensor) -> torch.Tensor: ...


@dataclass(frozen=True)
class OptionOf:
    """In `Annotated`: this option matters only to the `"sampler"`, or to the `"transform"`.

    It is needed only where that component calls the option by another name. `"sample"` is for any other
    option that chooses no rows, so that a prepared copy does not remember it.
    """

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
    finish: Callable[[Sample, Row, np.random.Generator], Any] | None = None
    """Runs last and returns the sample. It must pickle. If it has `ignores_clips = True`, a loader
    with a `device` may normalise the clips after it. If it has `reads_only_cells = True`,
    `zoo.cache` may run it without any media. If it has `unnormalize`, `stats` and `fps`, so has
    the dataset."""
    reference: str | tuple[str, str] = "torch"
    """The arithmetic of `resize="reference"`; or that for videos, and that for images."""
    media: Sequence[str] | None = None
    """Columns whose cells name a media file or a list of them. Each is loaded, by its kind, under
    its own key, and `path` becomes the row's first file. `None` loads `path` as `video`."""
    operators: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """For some columns, a function from the cell as written to the value in the sample. If
    it has `skips_empty = True`, an empty cell leaves the key out instead."""
    repeat: int = 1
    """Multiplies the length. Each copy of a row draws its own randomness."""
    stills: int = 0
    """Stills to append to each clip in time: frames of the clip, or drawn from `still_table`."""
    still_table: pd.DataFrame | None = None
    files: Sequence[str] = ()
    """Columns that name other files which `finish` reads, so that `prepare` takes them along."""
    sounds: Sequence[str] = ()
    """Those of `media` that give audio even where they name a video."""
    independent: Sequence[str] = ()
    """Those of `media` whose videos need not match the row's first in rate and shape."""
    depth: Mapping[str, Callable[[Any, int], Any]] = field(default_factory=dict)
    """For those of `media` that hold depth, a function from the stored values and their number of
    bits to distances. If it has `skips_8_bit = True`, only images of more bits count as depth."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The columns of `media` by the names that they had before, which `transform` also takes."""
    time_range: str | None = None
    """A column of `[start, end]`, in seconds from the first frame. It applies before the sampler."""
    may_be_cut: bool = False
    """Whether a file that lasts about as long as its row's `time_range` counts as already cut."""
    first_frame_number: int | None = None
    """If set, a `frame_range` finds a folder's frames by the numbers in their names, so that absent
    ones shift no others. Frame 0 is the one with this number."""
    timing: Timing | None = None
    """For rows that name their own frames. From a row and a column of media it gives the seconds
    of those frames, and the segment `(start, end)` that a sampler of the user's chooses from.
    It may instead give a function from the video's `VideoInfo` to those two."""
    folder_fps: float | Callable[[str], float] | None = None
    """The rate of folders of frames, or a function from such a folder to its rate."""
    annotations: Sequence[str] = ()
    """The files that the table is from, which `prepare` takes along from archives and from outside."""
    fields: Mapping[str, Callable[[Row, ClipPlan], Any]] = field(default_factory=dict)
    """By key, what is aligned with the clip: one of `zoo.fields`, or any function of a row and a plan."""
    user_table: pd.DataFrame | None = None
    """The user's table as it was read, if `table` changes or lacks some of its columns. Rows match
    by their index labels. It is for `where`, `weights`, fields and the like, and not for samples."""
    held_out: Callable[[pd.DataFrame], Any] | None = None
    """From the columns that `where` sees, a mask of the validation and test rows. A dataset of
    only such rows is an evaluation."""
    split_by: str | None = None
    """A column of either table, such as an episode. `split` keeps rows with one value together."""
    picture: str = "shown"
    """The default of the option `picture`. A published benchmark says "stored"."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What a prepared copy stores for the dataset's `layouts.from_rows` function, as JSON."""
    holds_media: bool = True
    """If false, `path`, `frame_range` and `crop` only say where a row came from, as in a cache."""
    conversation: Callable[[Mapping[str, Any]], Any] | None = None
    """Set by `layouts.Chat`: from a row to its turns, and to how each of its media is loaded."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The dataset's own defaults for `output`, `layout`, `audio` and `audio_seconds`."""
    arrange: Callable[[Any], Any] | None = None
    """Makes what `zoo.load` returns from the loaded dataset, such as a mix of its rows."""
    short: str = "allow"
    """The default of the option `short`."""
    unused: Mapping[str, str] = field(default_factory=dict)
    """Options that can have no effect on this recipe, each with the reason. Giving one is an error.
    A key such as `"output=uint8"` refuses only that value."""

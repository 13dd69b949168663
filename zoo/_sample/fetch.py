"""What a loader passes to a dataset with each index, and which rows replace a bad one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from zoo._clip.opener import Opener
from zoo._clip.output import Allocate
from zoo._clip.picture import looks_different
from zoo._clip.video import Video
from zoo._processes.serve import working_on
from zoo._processes.worker import WorkerLost
from zoo._rows.problems import Problem
from zoo._rows.rows import Numbers

Pool = Sequence[int] | Numbers


def note_picture(notices: list[str], video: Video, opener: Opener) -> None:
    """Record a notice if a player would show the video with other pixels than its samples have."""
    if video.looks_different and not (notices or opener.picture.stored_on_purpose):
        notices.append(looks_different(video.path, video.looks_different))


@dataclass(frozen=True)
class Fetch:
    """The epoch and seed to load a sample with, its output buffer, and a list for bad files."""

    epoch: int
    seed: int | None = None
    """The loader's seed, for a dataset that has none of its own."""
    pools: Sequence[Pool] = ()
    """The rows that may replace a bad one, by default all. Each pool is used up before the next."""
    allocate: Allocate | None = None
    draw: tuple[int, ...] = ()
    """For a row that comes several times in an epoch, which of those this is."""
    visit: int = 0
    """How often the row has come before in all epochs, if it has stored draws."""
    lost: Mapping[str, WorkerLost] = field(default_factory=dict)
    """The samples and files that hung or crashed an earlier attempt at this batch."""
    fills: bool = False
    """Whether a row that would be skipped is replaced."""
    defers: bool = False
    """Whether the loader normalises the clips itself."""
    shard_turn: float | None = None
    """With `shuffle="shards"`, the time at which the sample's shard group was first read."""
    failures: list[Problem] = field(default_factory=list)
    skipped: list[Exception] = field(default_factory=list)
    """The errors for which the loader is to skip a sample."""
    notices: list[str] = field(default_factory=list)
    """The warning about the first file that looks different in a player, if there is one."""

    def begin(self, subject: str) -> None:
        """Record what is to blame if this process now hangs or dies. Raise if it did so before."""
        lost = self.lost.get(working_on(subject))
        if lost:
            raise lost.error(subject)


def replacements(
    first: int, pools: Sequence[Pool], most: int, rng: np.random.Generator
) -> Iterator[int]:
    """Yield the rows to try after `first`, none of them twice."""
    tried = {first}
    for pool in pools:
        for place in rng.choice(len(pool), min(len(pool), most), replace=False).tolist():
            number = int(pool[place])
            if number not in tried:
                tried.add(number)
                yield number

"""Examines one file and the rows that name it, in a worker process of `check`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from zoo._clip.audio import AudioTrack
from zoo._clip.media import has_frames, load_sound_or_tensors
from zoo._clip.video import Video, decode_all
from zoo._dataset.dataset import Dataset
from zoo._rows.problems import Problem
from zoo._rows.recipe import Row
from zoo._sample.fetch import note_picture
from zoo._stored.cached.opening import StoredOutputs
from zoo._tools.leaks import Footage, LeakFinder, Use
from zoo_core import DecodeError, MetadataError
from zoo_kit import media
from zoo_kit.readers import beat, open_media


@dataclass
class Finding:
    problems: list[Problem] = field(default_factory=list)
    facts: dict[str, Any] | None = None
    notices: list[str] = field(default_factory=list)
    footage: list[Footage] = field(default_factory=list)


@dataclass(frozen=True)
class Examiner:
    splits: dict[str, Dataset]
    min_frames: dict[str, int]
    """By split, the frames that a row must have."""
    quick: bool
    leaks: LeakFinder | None

    def __call__(self, job: tuple[str, list[Use], list[Use]]) -> Finding:
        """`job` is a file, its rows that are checked, and those that are compared across splits."""
        path, uses, compared = job
        builder = self.splits[uses[0].split].builder
        opener = builder.pipeline.opener
        finding, video = Finding(), None
        if not builder.media:
            with opener.access(), _noting(path, finding):
                self._examine_shard(path, uses)
            return finding
        with opener.access(), _noting(path, finding), ExitStack() as stack:
            as_frames, as_audio = self._wanted(path, uses)
            if as_frames:
                video = stack.enter_context(opener.open(path))
                note_picture(finding.notices, video, opener)
                finding.facts = _facts(video)
                if self.leaks:
                    finding.footage = self.leaks.decode(path, video, compared)
                else:
                    decode_all(video, quick=self.quick)
            if self.quick:
                if not as_frames:
                    open_media(path).close()
            elif as_audio or (not as_frames and any(x.loads_clips for x in builder.media.values())):
                load_sound_or_tensors(path)
            elif video and builder.audio_rate:
                for _ in AudioTrack.of_video(video, builder.audio_rate).chunks():
                    beat()
            read: set[str] = set()
            for use in uses:
                if use.row is None:
                    continue
                dataset = self.splits[use.split]
                row_id = partial(dataset.row_id, use.row)
                with _noting(path, finding, row_id), dataset.blaming(use.row):
                    self._try_row(use.split, use.row, path, video, read)
        return finding

    def _examine_shard(self, path: str, uses: list[Use]) -> None:
        """Read what the rows of a cache have in one of its files."""
        open_media(path).close()
        for split, number in [] if self.quick else dict.fromkeys((x.split, x.row) for x in uses):
            dataset = self.splits[split]
            for stored in dataset.builder.aligned.values():
                if isinstance(stored, StoredOutputs) and number is not None:
                    stored.check_shard(path, dataset.rows[number])
            beat()

    def _wanted(self, path: str, uses: list[Use]) -> tuple[bool, bool]:
        """Whether rows want the file's frames, and whether its audio. Of a video they may want both."""
        if not self.splits[uses[0].split].builder.keys:  # Its samples open no file.
            return False, False
        if not has_frames(path):
            return False, media.is_a(path, media.SOUND)
        as_audio: list[bool] = []
        for use in uses:
            dataset = self.splits[use.split]
            columns = dataset.builder.media.values()
            if use.row is not None and any(column.audio_rate for column in columns):
                row = dataset.rows[use.row]
                in_cell = dataset.builder.files.in_cell
                naming = (x for x in columns if x.loads_clips and path in in_cell(row[x.column]))
                as_audio += (column.audio_rate is not None for column in naming)
        return not as_audio or not all(as_audio), any(as_audio)

    def _try_row(
        self, split: str, number: int, path: str, video: Video | None, read: set[str]
    ) -> None:
        """Plan a row's clip, and build its sample if that could show more, as in a field.

        `read` has the files that earlier rows have read whole.
        """
        dataset = self.splits[split]
        row, rng = dataset.rows[number], np.random.default_rng(0)
        # Appended stills are skipped, as they are checked as files of their own.
        builder = dataset.builder.without_stills()
        if video:
            pipeline = replace(builder.pipeline, min_frames=self.min_frames[split])
            pipeline.plan(video, rng, builder.cut_in(row, path))
        # Where each frame is a row, the plans show all that differs from one row to the next.
        is_like_the_last = builder.timing and not builder.field_keys and path in read
        if self.quick or row["path"] != path or is_like_the_last:
            return
        if builder.timing:
            read.add(path)
        has_operators = not all(
            x.loads_clips or not x.keys(key) for key, x in builder.media.items()
        )
        reads_more = builder.finishes or builder.field_keys or has_operators
        is_cut_audio = builder.time_column and len(builder.media) > 1
        if reads_more or is_cut_audio or len(builder.clip_files(row)) > 1:
            # A second video is only compared with this one. Its own errors are reported with it.
            ignored: list[type[Exception]] = []
            if not reads_more:
                ignored = [DecodeError] if is_cut_audio else [DecodeError, MetadataError]
            with suppress(*ignored):
                builder(Row(row), number, np.random.default_rng(0), replaced=False)
            beat()
        if video and builder.aligned:
            builder.check_fields(row, video, read)


def _facts(video: Video) -> dict[str, Any]:
    info = video.info
    return {
        "size": f"{info.width}x{info.height}",
        "fps": None if video.is_still else round(float(info.fps), 2),
        "frames": int(info.num_frames),
        "codec": str(video.codec),
        "looks_different": list(video.looks_different),
    }


@contextmanager
def _noting(path: str, finding: Finding, row_id: Callable[[], str] | None = None) -> Iterator[None]:
    """Record an error as a problem of the file, or of the row that `row_id` names."""
    try:
        yield
    except (DecodeError, MetadataError) as error:
        if error.from_transform:
            raise
        finding.problems.append(Problem.of(path, error, row_id))

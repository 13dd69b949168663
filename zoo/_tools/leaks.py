"""Finds the footage that is in several splits, though not byte for byte."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from zoo._clip.media import has_frames
from zoo._clip.plan import Cut, row_frames, row_view
from zoo._clip.video import Video, decode_all
from zoo._dataset.dataset import Dataset
from zoo._rows.problems import Problem, problem_with, segment_id
from zoo._stored.curated.measuring import CROP, Measures
from zoo._stored.curated.reading import Segment, shots_in
from zoo_core import DecodeError, MetadataError, View
from zoo_core._registry import installed
from zoo_kit.errors import Unsupported

_MEASURES = (CROP, "duplicates")


@dataclass(frozen=True)
class Use:
    """A row that names a file."""

    split: str
    row: int | None
    """`None` for a row of stills."""


class Footage(NamedTuple):
    """A segment of a file, and the rows that stand for it."""

    columns: dict[str, Any]
    """Its line in the table that the measures compare."""
    uses: list[Use]
    is_whole: bool


@dataclass(frozen=True)
class LeakFinder:
    splits: dict[str, Dataset]
    """In the order in which their copies are kept."""
    measures: Measures

    @classmethod
    def of(cls, splits: dict[str, Dataset]) -> "LeakFinder | None":
        """Return `None` if there is nothing to compare, or no measure to do so."""
        names = {entry.name for entry in installed().of_kind("measures")}
        if len(splits) < 2 or not names.issuperset(_MEASURES):
            return None
        return cls(splits, Measures.named(_MEASURES))

    def decode(self, path: str, video: Video, uses: Sequence[Use]) -> list[Footage]:
        """Decode the whole video and raise its first fault. Measure the rows' segments meanwhile."""
        decode_all(video, quick=True)
        by_segment = self._segments(path, video, uses)
        if by_segment:
            # Many segments at once may pass the limit on a read, which is no fault of the file.
            with suppress(Unsupported):
                return list(self._measured(path, video, by_segment))
        decode_all(video)
        return []

    def read(self, job: tuple[str, list[Use]]) -> list[Footage]:
        """Measure a file of a split that is not being checked, so that its faults do not matter."""
        path, uses = job
        builder = self.splits[uses[0].split].builder
        opener = builder.pipeline.opener
        with opener.access(), suppress(DecodeError, MetadataError):
            if builder.media and builder.keys and has_frames(path):
                with opener.open(path) as video:
                    return self.decode(path, video, uses)
        return []

    def _segments(self, path: str, video: Video, uses: Sequence[Use]) -> dict[Segment, list[Use]]:
        by_segment = defaultdict(list)
        for use in uses:
            dataset = self.splits[use.split]
            if use.row is None or video.is_still:
                continue
            row = dataset.rows[use.row]
            # A row that does not fit its file is reported when it is tried.
            with suppress(MetadataError):
                if dataset.builder.clip_files(row)[:1] == [path]:
                    cut = Cut() if dataset.builder.timing else dataset.builder.cut_of(row)
                    frames = row_frames(path, video.info, cut)
                    by_segment[Segment(frames, row_view(path, video.info, cut))].append(use)
        return by_segment

    def _measured(
        self, path: str, video: Video, by_segment: dict[Segment, list[Use]]
    ) -> Iterator[Footage]:
        info, segments = video.info, list(by_segment)
        all_frames, whole_frame = range(info.num_frames), View.whole(info.height, info.width)
        if all(segment.frames != all_frames for segment in segments):
            # Damage outside the rows' segments is a fault of the file too.
            segments.append(Segment(all_frames, whole_frame.cropped(0, 0, 1, 1)))
        for number, frames, shot in shots_in(video, segments, detects=False):
            if number == len(by_segment):
                continue
            view = segments[number].view
            subject = f"frames {frames.start} to {frames.stop} of {video.path}"
            values, shot = self.measures.of_shot(shot, subject)
            height, width = shot.frames[0].shape[:2]
            corner = [view.columns.start] * 2 + [view.rows.start] * 2
            columns = values | {
                "path": path,
                "frame_range": [frames.start, frames.stop],
                "duration": shot.duration,
                "fps": info.fps,
                "height": height,
                "width": width,
                CROP: [start + edge for start, edge in zip(corner, values[CROP])],
            }
            is_whole = len(by_segment) == 1 and frames == all_frames
            yield Footage(columns, by_segment[segments[number]], is_whole)

    def problems(self, footage: Sequence[Footage], checked: Collection[str]) -> Iterator[Problem]:
        """Report the footage of `checked` files that is also in a split whose copy is kept."""
        if not footage:
            return
        table = self.measures.across(pd.DataFrame([each.columns for each in footage]))
        groups = defaultdict(list)
        for group, each in zip(table["duplicate_group"], footage):
            groups[group].append(each)
        for group in groups.values():
            kept = min(group, key=lambda x: (x.columns["path"] in checked, *self._rank(x)))
            split = self._first_use(kept).split
            for each in group:
                if each.columns["path"] in checked and self._first_use(each).split != split:
                    yield self._problem(each, kept)

    def _first_use(self, footage: Footage) -> Use:
        return min(footage.uses, key=lambda use: list(self.splits).index(use.split))

    def _rank(self, footage: Footage) -> tuple[int, str, list[int]]:
        position = list(self.splits).index(self._first_use(footage).split)
        return position, footage.columns["path"], footage.columns["frame_range"]

    def _problem(self, footage: Footage, kept: Footage) -> Problem:
        subject, row = "it shows", ""
        if not footage.is_whole:
            use = self._first_use(footage)
            assert use.row is not None
            subject = f"its {_frames(footage.columns)} show"
            row = segment_id(self.splits[use.split].row_id(use.row))
        other = kept.columns["path"]
        if not kept.is_whole:
            other = f"{_frames(kept.columns)} of {other}"
        split = self._first_use(kept).split
        cause = f"{subject} the same footage as {other}, which is in the split {split}"
        return problem_with(footage.columns["path"], "duplicate", cause, row)


def _frames(columns: Mapping[str, Any]) -> str:
    start, stop = columns["frame_range"]
    return f"frames {start} to {stop}"

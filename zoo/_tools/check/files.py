"""Examines one file, in a worker process."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np

from zoo._clip.audio import AudioTrack
from zoo._clip.media import has_frames, load_sound_or_tensors
from zoo._clip.opener import Opener
from zoo._clip.video import Video, decode_all
from zoo._dataset.dataset import Dataset
from zoo._dataset.recipe import Row
from zoo._rows.problems import Problem
from zoo._sample.fetch import Notices, note_picture
from zoo_core import DecodeError, MetadataError, ZooError
from zoo_kit import files, media
from zoo_kit.readers import beat, open_media


@dataclass(frozen=True)
class Use:
    """A row that names a file."""

    split: str
    row: int | None
    """`None` for a row of stills."""


@dataclass
class Finding:
    problems: list[Problem] = field(default_factory=list)
    facts: dict[str, object] | None = None
    notices: Notices = field(default_factory=dict)


@dataclass(frozen=True)
class Examiner:
    splits: dict[str, Dataset]
    min_frames: dict[str, int]
    """By split."""
    quick: bool

    def __call__(self, job: tuple[str, list[Use]]) -> Finding:
        path, uses = job
        finding, builder = Finding(), self.splits[uses[0].split].builder
        opener, video = builder.pipeline.opener, None
        with (
            opener.access(),
            _noting(path, finding),
            ExitStack() as stack,
        ):
            as_frames, as_sound = self._wanted(path, uses)
            if as_frames:
                video = stack.enter_context(opener.open(path))
                note_picture(finding.notices, video, opener)
                self._examine(video, finding)
            if self.quick:
                if not as_frames:
                    open_media(path).close()
            elif as_sound or (not as_frames and any(x.loads_clips for x in builder.media.values())):
                load_sound_or_tensors(path)
            elif video and builder.audio_rate:
                for _ in AudioTrack.of_video(video, builder.audio_rate).chunks():
                    beat()
            read: set[str] = set()
            for use in uses:
                if use.row is not None:
                    with _noting(path, finding), self.splits[use.split].blaming(use.row):
                        self._try_the_row(use.split, use.row, path, video, read)
        return finding

    def _wanted(self, path: str, uses: list[Use]) -> tuple[bool, bool]:
        """Whether rows want the file's frames, and its sound. Of a video they may want both."""
        if not self.splits[uses[0].split].builder.keys:  # Its samples open no file.
            return False, False
        if not has_frames(path):
            return False, media.is_a(path, media.SOUND)
        as_sound: list[bool] = []
        for use in uses:
            loaded = self.splits[use.split]
            columns = loaded.builder.media.values()
            if use.row is not None and any(column.audio_rate for column in columns):
                row = loaded.rows[use.row]
                in_cell = loaded.builder.files.in_cell
                naming = (x for x in columns if x.loads_clips and path in in_cell(row[x.column]))
                as_sound += (column.audio_rate is not None for column in naming)
        return not as_sound or not all(as_sound), any(as_sound)

    def _examine(self, video: Video, finding: Finding) -> None:
        info = video.info
        finding.facts = {
            "size": f"{info.width}x{info.height}",
            "fps": None if video.is_still else round(float(info.fps), 2),
            "frames": int(info.num_frames),
            "codec": str(video.codec),
            "looks_different": list(video.looks_different),
        }
        decode_all(video, quick=self.quick)

    def _try_the_row(
        self, split: str, number: int, path: str, video: Video | None, read: set[str]
    ) -> None:
        """Only a whole sample shows what is wrong in fields, in `finish` and between columns."""
        loaded = self.splits[split]
        row, rng = loaded.rows[number], np.random.default_rng(0)
        # Appended stills are left out, as they are checked as files of their own.
        builder = loaded.builder.without_stills()
        if video:
            pipeline = replace(builder.pipeline, min_frames=self.min_frames[split])
            pipeline.plan(video, rng, builder.cut_in(row, path))
        # Where each frame is a row, the plans show all that differs from one row to the next.
        is_like_the_last = builder.timing and not builder.ragged_keys and path in read
        if self.quick or row["path"] != path or is_like_the_last:
            return
        read.update([path] if builder.timing else ())
        has_operators = not all(
            x.loads_clips or not x.keys(key) for key, x in builder.media.items()
        )
        reads_more = builder.finishes or builder.ragged_keys or has_operators
        is_cut_sound = builder.time_column and len(builder.media) > 1
        if reads_more or is_cut_sound or len(builder.clip_files(row)) > 1:
            # A second video is only compared with this one. Its own errors are reported with it.
            blameless = (DecodeError,) if is_cut_sound else (DecodeError, MetadataError)
            with suppress(*() if reads_more else blameless):
                builder(Row(row), number, np.random.default_rng(0), replaced=False)
            beat()
        if video and builder.aligned:
            builder.check_fields(row, video, read)


@contextmanager
def _noting(path: str, finding: Finding) -> Iterator[None]:
    try:
        yield
    except (DecodeError, MetadataError) as error:
        if error.from_transform:
            raise
        finding.problems.append(Problem.of(path, error))


@dataclass(frozen=True)
class Hasher:
    opener: Opener

    def __call__(self, path: str) -> str | None:
        digest = hashlib.sha256()
        try:
            with self.opener.access(), files.open_binary(path) as file:
                while chunk := file.read(2**22):
                    digest.update(chunk)
                    beat()
        except (OSError, ZooError):  # A folder of frames, or a file that is reported already.
            return None
        return digest.hexdigest()

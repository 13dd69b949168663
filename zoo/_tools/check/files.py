"""Examines one file, in a worker process."""

import hashlib
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace

import numpy as np

from zoo._clip.media import has_frames, load_sound_or_tensors
from zoo._clip.notices import Notices, collecting
from zoo._clip.opener import Opener
from zoo._clip.plan import Cut
from zoo._clip.video import Video, in_chunks
from zoo._dataset.fields import Media
from zoo._dataset.loaded import Loaded
from zoo._dataset.problems import Problem
from zoo._dataset.recipe import Row
from zoo_core import DecodeError, MetadataError, View, ZooError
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
    splits: dict[str, Loaded]
    min_frames: int
    quick: bool

    def __call__(self, job: tuple[str, list[Use]]) -> Finding:
        path, uses = job
        finding, builder = Finding(), self.splits[uses[0].split].builder
        try:
            with builder.pipeline.opener.access(), collecting(finding.notices):
                as_frames, as_sound = self._wanted(path, uses)
                if as_frames:
                    with builder.pipeline.opener.open(path) as video:
                        self._examine(video, uses, finding)
                if self.quick:
                    if not as_frames:
                        open_media(path).close()
                elif as_sound or (not as_frames and builder.media):
                    load_sound_or_tensors(path)
                for use in [] if self.quick else uses:
                    self._try_the_sample(use, path)
        except (DecodeError, MetadataError) as error:
            if error.from_transform:
                raise
            finding.problems.append(Problem.of(path, error))
        return finding

    def _wanted(self, path: str, uses: list[Use]) -> tuple[bool, bool]:
        """Whether rows want the file's frames, and its sound. Of a video they may want both."""
        if not has_frames(path):
            return False, media.is_a(path, media.SOUND)
        as_sound: list[bool] = []
        for use in uses:
            loaded = self.splits[use.split]
            columns = loaded.builder.media.values()
            if use.row is not None and any(column.as_sound for column in columns):
                row = loaded.rows[use.row]
                as_sound += (x.as_sound for x in columns if path in x.files.in_cell(row[x.column]))
        return not as_sound or not all(as_sound), any(as_sound)

    def _examine(self, video: Video, uses: list[Use], finding: Finding) -> None:
        """Decode every frame, and plan the clip of each row that names the file."""
        info = video.info
        finding.facts = {
            "size": f"{info.width}x{info.height}",
            "fps": None if video.is_still else round(float(info.fps), 2),
            "frames": int(info.num_frames),
            "codec": str(video.codec),
            "looks_different": list(video.looks_different),
        }
        if fault := video.fault:
            raise fault if isinstance(fault, DecodeError) else DecodeError(f"{video.path}: {fault}")
        one_pixel = View.whole(info.height, info.width).cropped(0, 0, 1, 1)
        for indices in () if self.quick else in_chunks(info.num_frames, (info.height, info.width)):
            video.read_view(indices, one_pixel)
            beat()
        for use in uses:
            if use.row is not None:
                loaded = self.splits[use.split]
                strict = replace(loaded.builder.pipeline, min_frames=self.min_frames)
                strict.plan(video, np.random.default_rng(0), Cut.of(loaded.rows[use.row]))

    def _try_the_sample(self, use: Use, path: str) -> None:
        """Only a whole sample shows what is wrong in operators, in `finish` and between columns."""
        loaded = self.splits[use.split]
        fields = loaded.builder.fields
        # Appended stills are left out, as they are checked as files of their own.
        fields = [replace(x, stills=None) if isinstance(x, Media) else x for x in fields]
        builder = replace(loaded.builder, fields=fields)
        reads_more = builder.finish or len(fields) > len(builder.media)
        if use.row is None or (row := loaded.rows[use.row])["path"] != path:
            return
        if reads_more or len(builder.clip_files(row)) > 1:
            # A second video is only compared with this one. Its own errors are reported with it.
            with nullcontext() if reads_more else suppress(DecodeError, MetadataError):
                builder(Row(row), use.row, np.random.default_rng(0), replaced=False, allocate=None)
            beat()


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

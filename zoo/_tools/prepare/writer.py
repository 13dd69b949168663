"""Writes one file of a copy. It appears whole or not at all, and is not written twice."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np

from zoo._clip import sizes
from zoo._clip.audio import AudioTrack
from zoo._clip.frame_numbers import packed
from zoo._clip.opener import open_video, reader_offering
from zoo._clip.pipeline import Pipeline
from zoo._clip.plan import lacks_rate
from zoo._clip.prepared import DATA, Copy, Tag
from zoo._clip.video import Video, in_chunks
from zoo._rows.problems import Problem
from zoo._stored.prepared.manifest import VERSION
from zoo._tools.encode import Track, encode
from zoo._tools.prepare.jobs import Job
from zoo_core import DecodeError, MetadataError, ZooError
from zoo_kit import files
from zoo_kit._heartbeat import beat
from zoo_kit.errors import describe
from zoo_kit.media import VIDEO, frames_among, is_a
from zoo_kit.readers import Pixels, opening

SCRATCH = ".unfinished"
_DRAWS = 32
"""How many plans decide the size, for a transform that scales at random."""
# Of each 32 frames only three are references: the keyframe, and the frames after the two runs of
# B-frames. The reader skips all others that it does not want. The rest is what is simple to decode,
# with the bits spent on matching the source and not on pleasing the eye. Open groups would load
# faster still, but decord gives wrong frames from them.
_X264 = {
    "preset": "faster",
    "tune": "fastdecode",
    "x264-params": "keyint=32:scenecut=0:bframes=15:b-adapt=0:b-pyramid=none:ref=1:"
    "partitions=i8x8:psy=0:aq-mode=0",
}


class CannotWrite(ZooError, OSError):
    @classmethod
    def to(cls, path: files.PathLike, error: Exception) -> "CannotWrite":
        return cls(
            f"cannot write {path}: {describe(error)}. Make room or fix the folder, and run the same "
            "prepare again; finished files are kept"
        )


@contextmanager
def atomically(root: str, name: str) -> Iterator[Path]:
    """Gives a scratch path, which becomes `name` if the block ends well."""
    scratch, target = Path(root, SCRATCH, uuid.uuid4().hex + Path(name).suffix), Path(root, name)
    try:
        scratch.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        if not scratch.is_symlink():
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.replace(target)
    except DecodeError:  # The source failed.
        raise
    except (OSError, av.FFmpegError) as error:
        raise CannotWrite.to(target, error) from None
    finally:
        scratch.unlink(missing_ok=True)


class Written(NamedTuple):
    tag: Tag | None
    """Of a video that was encoded."""
    names: list[str]
    """All files of the copy that belong to the job."""


@dataclass(frozen=True)
class Writer:
    copy: Copy
    pipeline: Pipeline
    side: int | None
    quality: float

    def __call__(self, job: Job) -> Written | Problem:
        with self.pipeline.opener.access():
            try:
                if not job.encoded:
                    self._copy(job.source, job.name)
                    return Written(None, [job.name])
                version = str(files.fingerprints([job.source])[0])
                # Earlier versions read some times and sound otherwise, so their files are redone.
                options = {"version": VERSION} | self.pipeline.opener.picture.reader_options()
                options |= {"audio": job.sound_rate} if job.sound_rate else {}
                options |= {"fps": rate} if (rate := self._folder_rate(job.source)) else {}
                made_from = f"{version} {json.dumps(options)}"
                tag = self._finished(job, made_from) or self._encode(job, made_from)
                return Written(tag, [job.name, *self._keep_its_name(job)])
            except (DecodeError, MetadataError) as error:
                return Problem.of(job.source, error)

    def _folder_rate(self, path: str) -> float | None:
        """The rate that was given for a folder of frames."""
        rate = self.pipeline.opener.folder_fps
        if rate is None or is_a(files.name(path), VIDEO) or not files.is_folder(path):
            return None
        return float(rate(path) if callable(rate) else rate)

    def _finished(self, job: Job, made_from: str) -> Tag | None:
        """The tag of an earlier run's file, if that is of the same source and of the right size."""
        try:
            tag = _tag_of(os.path.join(self.copy.root, job.name))
        except DecodeError:
            return None
        wanted = made_from, self._size(job, tag.height, tag.width)
        return tag if (tag.made_from, tag.picture) == wanted else None

    def _encode(self, job: Job, made_from: str) -> Tag:
        with (
            self.pipeline.opener.open(job.source) as video,
            atomically(self.copy.root, job.name) as path,
        ):
            info = video.info
            shape = int(info.height), int(info.width)
            picture = self._size(job, *shape)
            tag = Tag(int(info.num_frames), float(info.fps), *shape, picture, made_from)
            tag = replace(tag, stored_size=info.stored_size, looks_different=video.looks_different)
            no_rate = lacks_rate(video, self.pipeline.opener.folder_fps)
            tag = replace(tag, last_duration=info.last_duration, lacks_rate=no_rate)
            tag = replace(tag, numbers=packed(info.frame_numbers))
            options = {**_X264, "crf": str(self.quality)}
            # The two fields of an interlaced frame have their own colours, which 4:2:0 would mix.
            chroma = "yuv422p" if "interlacing" in tag.looks_different else "yuv420p"
            frames = _frames(video, picture)
            with _sound(video, job.sound_rate) as sound:
                facts = info.timestamps, tag.comment()
                encode(path, frames, info.fps, options, *facts, pix_fmt=chroma, sound=sound)
            try:
                _tag_of(str(path))
            except DecodeError as error:
                raise OSError(f"what was written does not read back ({error})") from None
        return tag

    def _size(self, job: Job, height: int, width: int) -> tuple[int, int]:
        if self.side is None:
            needed = (sizes.needed(self.pipeline, height, width, cut, _DRAWS) for cut in job.cuts)
            return max(needed, default=(height, width))
        if self.side >= (short := min(height, width)):
            return height, width
        return int(height / short * self.side), int(width / short * self.side)

    def _copy(self, source: str, name: str) -> None:
        with opening(source):
            file = files.open_binary(source)
        with file, atomically(self.copy.root, name) as path, path.open("wb") as out:
            while chunk := _read(source, file):
                out.write(chunk)
                beat()

    def _keep_its_name(self, job: Job) -> list[str]:
        """Lets operators and a dataset's function find a converted video by its old name."""
        name = self.copy.name_of(job.source, encoded=False)
        if name == job.name or not name.startswith(DATA):
            return []
        if files.is_folder(job.source):
            # Two, as one image would not pass for a folder of frames.
            frames = frames_among(files.listing(job.source).files)[:2]
            for frame in frames:
                self._copy(files.join(job.source, frame), f"{name}/{frame}")
            return [f"{name}/{frame}" for frame in frames]
        with atomically(self.copy.root, name) as path:
            try:
                path.symlink_to(os.path.relpath(job.name, os.path.dirname(name)))
            except OSError:  # A file system without links.
                shutil.copyfile(Path(self.copy.root, job.name), path)
        return [name]


def _read(source: str, file: BinaryIO) -> bytes:
    """A failure here is the source's, and must not pass for one to write."""
    with files.sparing(source):
        return file.read(2**22)


def _tag_of(path: str) -> Tag:
    with open_video(path, reader_offering("comment").name, threads=1) as video:
        tag = Tag.of(path, video.comment)
        if video.fault or video.info.num_frames != tag.frames:
            raise DecodeError(f"{path}: it does not have its {tag.frames} frames")
        return tag


@contextmanager
def _sound(video: Video, rate: int | None) -> Iterator[Track | None]:
    if not rate:
        yield None
        return
    sound = AudioTrack.of_video(video, rate)
    with closing(sound.chunks()) as pieces:
        first = next(pieces, np.zeros(1, np.float32))
        yield Track(rate, chain([first], pieces)) if sound.exists else None


def _frames(video: Video, picture: tuple[int, int]) -> Iterator[Pixels]:
    """Sides are made even by repeating the last row or column. Scaling would shift every crop."""
    padding = (0, 0), (0, picture[0] % 2), (0, picture[1] % 2), (0, 0)
    for indices in in_chunks(video.info.num_frames, picture):
        frames = video.read(indices, picture)
        beat()
        yield from np.pad(frames, padding, mode="edge")

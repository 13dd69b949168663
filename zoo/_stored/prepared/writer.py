"""Writes the files of a copy, one at a time."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from zoo._clip import frame_numbers
from zoo._clip.audio import AudioTrack
from zoo._clip.opener import open_video, reader_offering
from zoo._clip.pipeline import Pipeline
from zoo._clip.plan import Cut, lacks_rate
from zoo._clip.video import Video, decode_all, in_chunks
from zoo._stored.encode import Track, encode
from zoo._stored.job import Task
from zoo._stored.prepared.layout import DATA, VERSION, Copy
from zoo._stored.prepared.videos import Size, Tag, needed_size
from zoo_core import DecodeError
from zoo_kit import files, media
from zoo_kit._process import beat
from zoo_kit.errors import describe
from zoo_kit.readers import Pixels, opening

_DRAWS = 32
"""How many plans decide the size, for a transform that scales at random."""
# Of each 32 frames only three are references: the keyframe, and the frames after the two runs of
# B-frames. The reader skips all others that it does not want. The other settings make decoding
# simple, and spend the bits on matching the source rather than on pleasing the eye. Open groups of
# pictures would load faster still, but decord gives wrong frames from them.
_X264_OPTIONS = {
    "preset": "faster",
    "tune": "fastdecode",
    "x264-params": "keyint=32:scenecut=0:bframes=15:b-adapt=0:b-pyramid=none:ref=1:"
    "partitions=i8x8:psy=0:aq-mode=0",
}
# Each keyframe is followed by 15 B-frames, so a frame needs only itself and the keyframes on its two
# sides. Choosing blocks by their cost in bits would gain 0.2 dB, and double the encoder's time.
_MPEG4_OPTIONS = {
    "g": "16",
    "bf": "15",
    "bidir_refine": "0",
    "qmin": "1",
    "i_qfactor": "1",
    "b_qfactor": "1.25",
    "b_qoffset": "0",
}
_MPEG4_LONGEST_SIDE = 8190
_LAMBDA_PER_QUANTISER = 118


@dataclass(frozen=True)
class File:
    """A file that a copy needs."""

    source: str
    name: str
    """Its path in the copy."""
    encoded: bool = False
    cuts: list[Cut] = field(default_factory=list)
    """The crops of the rows that name it. With none, there is no plan, and it keeps its size."""
    audio_rate: int | None = None
    is_still: bool = False
    """Whether it is an image that samples show. It is copied, but only if it decodes."""


@dataclass(frozen=True)
class Encoding:
    """The options of `prepare` that shape its videos."""

    side: int | None
    quality: float
    codec: str

    def encoder(self, size: Size, chroma: str) -> tuple[str, dict[str, str]]:
        """Return the name and the options of an encoder. What MPEG-4 cannot hold is H.264."""
        quantiser = 4 * 2 ** ((self.quality - 20) / 6)  # As in x264, six more double the step.
        fits = chroma == "yuv420p" and 1 <= quantiser <= 31 and max(size) <= _MPEG4_LONGEST_SIDE
        if self.codec == "h264" or not fits:
            return "libx264", _X264_OPTIONS | {"crf": str(self.quality)}
        # PyAV cannot set a frame's quantiser, so the rate control is left only one to choose from.
        limit = str(round(quantiser * _LAMBDA_PER_QUANTISER))
        return "mpeg4", _MPEG4_OPTIONS | {"lmin": limit, "lmax": limit}


@dataclass(frozen=True)
class Writer:
    """The function of `prepare`'s job. It writes one file, and returns the tag of a video."""

    copy: Copy
    pipeline: Pipeline
    encoding: Encoding
    _sizes: dict[tuple[Size, str], Size] = field(default_factory=dict)
    """The needed size for each source size and crop, as most videos share those."""

    def task(self, file: File) -> Task[File]:
        options = None
        if file.encoded:
            opener = self.pipeline.opener
            options = {
                "version": VERSION,
                "quality": self.encoding.quality,
                "codec": self.encoding.codec,
                "reader": opener.reader,
                "audio": file.audio_rate,
                "fps": self._folder_fps(file.source),
                **opener.picture.reader_options(),
            }
        return Task(file.name, (file.source,), options, file)

    def has_right_size(self, file: File, value: Any) -> bool:
        """Whether a stored video has the size that its rows need now."""
        if not file.encoded:
            return True
        tag = Tag.from_json(value)
        return tag.picture == self._size(file, (tag.height, tag.width))

    def __call__(self, file: File, folder: Path) -> dict[str, Any] | None:
        if file.is_still:
            with self.pipeline.opener.open(file.source) as still:
                decode_all(still)
        if not file.encoded:
            _copy(file.source, folder / file.name)
            return None
        try:
            tag = self._encode(file, folder / file.name)
        except av.FFmpegError as error:  # Those of the source have become a `DecodeError`.
            raise OSError(describe(error)) from None
        self._keep_original_name(file, folder)
        return tag.as_json()

    def _folder_fps(self, path: str) -> float | None:
        """The rate that was given for a folder of frames."""
        rate = self.pipeline.opener.folder_fps
        if rate is None or media.is_a(files.name(path), media.VIDEO):
            return None
        return float(rate(path) if callable(rate) else rate)

    def _size(self, file: File, source: Size) -> Size:
        side = self.encoding.side
        if side is None:
            return max((self._size_for_cut(source, cut) for cut in file.cuts), default=source)
        short = min(source)
        if side >= short:
            return source
        return int(source[0] / short * side), int(source[1] / short * side)

    def _size_for_cut(self, source: Size, cut: Cut) -> Size:
        key = source, str(cut.box)
        if key not in self._sizes:
            self._sizes[key] = needed_size(self.pipeline, source, cut, _DRAWS)
        return self._sizes[key]

    def _encode(self, file: File, path: Path) -> Tag:
        with self.pipeline.opener.open(file.source) as video:
            info = video.info
            tag = Tag(
                frames=int(info.num_frames),
                fps=float(info.fps),
                height=int(info.height),
                width=int(info.width),
                picture=self._size(file, (int(info.height), int(info.width))),
                stored_size=info.stored_size,
                looks_different=video.looks_different,
                last_duration=info.last_duration,
                lacks_rate=lacks_rate(video, self.pipeline.opener.folder_fps),
                numbers=frame_numbers.packed(info.frame_numbers),
            )
            # The two fields of an interlaced frame have their own colours, which 4:2:0 would mix.
            chroma = "yuv422p" if "interlacing" in tag.looks_different else "yuv420p"
            codec, options = self.encoding.encoder(tag.picture, chroma)
            with _audio(video, file.audio_rate) as audio:
                encode(
                    path,
                    _frames(video, tag.picture),
                    info.fps,
                    options,
                    times=info.timestamps,
                    comment=json.dumps(tag.as_json()),
                    codec=codec,
                    pix_fmt=chroma,
                    audio=audio,
                )
        _check_written(path, tag)
        return tag

    def _keep_original_name(self, file: File, folder: Path) -> None:
        """Let operators and a dataset's function find a converted video by its name in the source."""
        name = self.copy.name_of(file.source, encoded=False)
        if name == file.name or not name.startswith(DATA):
            return
        if files.is_folder(file.source):
            # Two frames are copied, because one image would not pass for a folder of frames.
            for frame in files.frames_in(file.source)[:2]:
                _copy(files.join(file.source, frame), folder / name / frame)
            return
        link = folder / name
        link.parent.mkdir(parents=True, exist_ok=True)
        try:
            link.symlink_to(os.path.relpath(file.name, os.path.dirname(name)))
        except OSError:  # The file system has no links.
            shutil.copyfile(folder / file.name, link)


def _copy(source: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with opening(source):
        file = files.open_binary(source)
    with file, path.open("wb") as out:
        while True:
            with files.sparing(source):  # A failure to read must not pass for one to write.
                chunk = file.read(2**22)
            if not chunk:
                break
            out.write(chunk)
            beat()


def _check_written(path: Path, tag: Tag) -> None:
    """A video that does not read back is the disk's fault, and must not be blamed on its source."""
    try:
        with open_video(path, reader_offering("comment").name, threads=1) as video:
            Tag.from_comment(video.path, video.comment)
            if video.fault or video.info.num_frames != tag.frames:
                raise DecodeError(f"{path}: it does not have its {tag.frames} frames")
    except DecodeError as error:
        raise OSError(f"what was written does not read back ({error})") from None


@contextmanager
def _audio(video: Video, rate: int | None) -> Iterator[Track | None]:
    if not rate:
        yield None
        return
    track = AudioTrack.of_video(video, rate)
    with closing(track.chunks()) as chunks:
        first = next(chunks, np.zeros(1, np.float32))  # Only a read shows whether there is audio.
        yield Track(rate, chain([first], chunks)) if track.exists else None


def _frames(video: Video, size: Size) -> Iterator[Pixels]:
    """Yield each frame. An odd side repeats its last row or column, as scaling would shift crops."""
    for indices in in_chunks(video.info.num_frames, size):
        for frame in video.read(indices, size):
            yield cv2.copyMakeBorder(frame, 0, size[0] % 2, 0, size[1] % 2, cv2.BORDER_REPLICATE)
        beat()

"""Makes one piece of an export: a row's part of a video, an image or an audio file."""

import math
import wave
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from zoo._clip.opener import Opener
from zoo._clip.plan import Cut, end_of, lacks_rate, require_rate, row_frames, row_view
from zoo._clip.video import Video, decode_all, in_chunks
from zoo._stored.encode import encode
from zoo._stored.exported.audio import audio_duration, track_of
from zoo._stored.exported.folder import PIECES
from zoo._stored.prepared.videos import CopyOpener, Tag
from zoo._stored.prepared.writer import _copy as copy_file
from zoo_core import DecodeError, VideoInfo, View
from zoo_kit import check, files, media
from zoo_kit._process import beat
from zoo_kit.errors import Unfit, describe
from zoo_kit.ffmpeg import file_errors, open_container
from zoo_kit.readers import Pixels, open_media

_STEADY_SECONDS = 0.0011
"""Frames this near to even steps have a constant rate, as some containers count milliseconds."""
_SAME_RATE = 1e-4
_HDR_TRANSFERS = (16, 18)
_PLAIN_IMAGES = (".jpg", ".jpeg", ".png", ".webp")


class Piece(NamedTuple):
    """The part of a file that a row stands for."""

    name: str
    """Identifies it wherever the dataset's root is."""
    source: str
    """The name of its dataset in a mix."""
    path: str
    kind: Literal["frames", "audio", "bytes"]
    cut: Cut


class _Timing(NamedTuple):
    """The frames of a clip, and when they are shown."""

    indices: NDArray[np.int64]
    fps: float
    duration: float
    times: NDArray[np.float64] | None = None
    """It is `None` at a constant rate."""


@dataclass(frozen=True)
class Cutter:
    """The function of the job. It writes a piece, and returns the columns that describe it."""

    openers: dict[str, Opener]
    side: int | None
    fps: float | None
    quality: float
    _last: dict[tuple[str, str], Video] = field(default_factory=dict)
    """The last video stays open, so that the next row of that file goes on from where this ended."""

    def __call__(self, piece: Piece, folder: Path) -> dict[str, Any]:
        stem = folder / PIECES / piece.name
        stem.parent.mkdir()
        try:
            with self.openers[piece.source].access():
                if piece.kind == "frames":
                    return self._write_frames(piece, stem)
                _write_without_frames(piece, stem)
                return {}
        except av.FFmpegError as error:  # Those of the source have become a `DecodeError`.
            raise OSError(describe(error)) from None
        except DecodeError:
            self.close()
            raise

    def close(self) -> None:
        while self._last:
            self._last.popitem()[1].close()

    def _open(self, piece: Piece) -> Video:
        key = piece.source, piece.path
        if key not in self._last:
            self.close()
            self._last[key] = _as_shown(self.openers[piece.source], piece.path).open(piece.path)
        return self._last[key]

    def _write_frames(self, piece: Piece, stem: Path) -> dict[str, Any]:
        video, opener = self._open(piece), self.openers[piece.source]
        info, whole = video.info, View.whole(video.info.height, video.info.width)
        view = row_view(video.path, info, piece.cut)
        view = _sized(view, self.side, _stored_scale(video, opener), even=not video.is_still)
        keeps_frame = view.shape == whole.shape
        size = {"height": view.shape[0], "width": view.shape[1]}
        if video.is_still:
            pixels = video.read_view([0], view)[0]
            if keeps_frame and _extension(video.path) in _PLAIN_IMAGES:
                copy_file(video.path, stem.with_suffix(_extension(video.path)))
            else:
                Image.fromarray(pixels).save(stem.with_suffix(".png"))
            return size

        if self.fps and not piece.cut.seconds and lacks_rate(video, opener.folder_fps):
            info = replace(info, fps=self.fps, clock=None, last_duration=None)
        else:
            require_rate(video, opener.folder_fps)
        frames = row_frames(video.path, info, piece.cut)
        timing = _timing(info, frames, self.fps)
        is_whole = len(frames) == info.num_frames
        keeps_frames = is_whole and np.array_equal(timing.indices, frames)
        keeps_times = self.fps is None or _has_rate(_timing(info, frames, None), self.fps)
        path = stem.with_suffix(".mp4")
        if keeps_frame and keeps_frames and keeps_times and _plays_anywhere(video):
            decode_all(video)
            copy_file(video.path, path)
        else:
            if is_whole:  # Its lost frames would be the row's.
                decode_all(video, quick=True)
            start, end = float(info.timestamps[frames[0]]), end_of(info, frames[-1])
            self._encode(video, view, timing, (start, end), path)
        facts = {"duration": timing.duration, "fps": timing.fps, "frames": len(timing.indices)}
        return size | facts

    def _encode(
        self, video: Video, view: View, timing: _Timing, seconds: tuple[float, float], path: Path
    ) -> None:
        options = {"crf": str(self.quality), "preset": "fast"}
        if self.quality < 1:  # x264's lossless mode has a profile that few players know.
            options["crf"] = "1"
        if timing.times is not None:  # With reordering, MP4 cannot say how long the last frame is.
            options["bf"] = "0"
        with track_of(video, *seconds, length=timing.duration) as audio:
            pixels = _pixels(video, timing.indices, view)
            times, end = timing.times, timing.duration
            encode(path, pixels, timing.fps, options, times, audio=audio, end=end)


def _write_without_frames(piece: Piece, stem: Path) -> None:
    """Copy a file, or write the row's segment of its audio as WAV."""
    path, cut = piece.path, piece.cut
    if piece.kind == "audio" and cut.may_be_cut and cut.seconds:
        cut = cut.for_duration(audio_duration(path))
    is_whole_audio = not cut.seconds and media.is_a(files.name(path), media.SOUND)
    if piece.kind == "bytes" or is_whole_audio:
        copy_file(path, stem.with_suffix(_extension(path)))
        return
    with track_of(path, *(cut.seconds or (0, math.inf))) as track:
        if track is None:
            raise Unfit(f"{path}: it has no audio that can be decoded")
        with wave.open(str(stem.with_suffix(".wav")), "wb") as out:
            out.setparams((track.channels, 2, track.rate, 0, "NONE", ""))
            for chunk in track.chunks:
                out.writeframes(np.rint(chunk * 32767).astype(np.int16).tobytes())
                beat()


def _extension(path: str) -> str:
    extension = Path(files.name(path)).suffix.lower()
    return extension if extension.isascii() and extension[1:].isalnum() else ".bin"


def _as_shown(opener: Opener, path: str) -> Opener:
    """Return an opener that gives what a player shows, as the export will have no tags for that."""
    reader = opener.reader
    is_usual = media.is_a(files.name(path), media.VIDEO)
    if reader and is_usual and "picture" not in check.keywords(opener.reader_for(path).load()):
        reader = None
    return replace(opener, reader=reader, picture=replace(opener.picture, kind="shown"))


def _stored_scale(video: Video, opener: Opener) -> float:
    """How large a video's pixels are stored. A prepared copy gives itself its source's size."""
    with suppress(DecodeError):
        if isinstance(opener, CopyOpener):
            return Tag.from_comment(video.path, video.comment).picture[0] / video.info.height
    return 1


def _sized(view: View, side: int | None, most: float, *, even: bool) -> View:
    """Reduce a view to a short side, and by a factor of `most` at least."""
    step = 2 if even else 1
    short = min(view.shape)
    target = min(side or short, round(short * most))
    if target >= short >= step:  # An odd side loses a pixel, as scaling would blur all the others.
        return view.cropped(0, 0, *(x - x % step for x in view.shape))
    target = max(target - target % step, step)
    height, width = (round(x * min(target / short, 1) / step) * step for x in view.shape)
    return view.scaled(max(height, step), max(width, step), "bicubic")


def _timing(info: VideoInfo, frames: range, fps: float | None) -> _Timing:
    """Choose a clip's frames. At any rate, the first and the last are those of the row."""
    start = float(info.timestamps[frames[0]])
    edges = np.append(info.timestamps[frames.start : frames.stop], end_of(info, frames[-1])) - start
    duration, indices = float(edges[-1]), np.arange(frames.start, frames.stop)
    own = _Timing(indices, info.fps, len(frames) / info.fps)
    if np.abs(edges - np.arange(len(edges)) / info.fps).max() > _STEADY_SECONDS and duration > 0:
        own = _Timing(indices, len(frames) / duration, duration, edges[:-1])
    if fps is None or _has_rate(own, fps):
        return own
    count = max(round(duration * fps), min(len(frames), 2))
    # Each new frame is the one that is showing half a step of the quicker rate after its time.
    times = np.arange(count) / fps + 0.5 / max(fps, own.fps) - 1e-6
    chosen = edges[:-1].searchsorted(times, "right") - 1
    chosen[-1], chosen[0] = len(frames) - 1, 0
    return _Timing(indices[chosen], fps, count / fps)


def _has_rate(timing: _Timing, fps: float) -> bool:
    return timing.times is None and math.isclose(timing.fps, fps, rel_tol=_SAME_RATE)


def _pixels(video: Video, indices: NDArray[np.int64], view: View) -> Iterator[Pixels]:
    for chunk in in_chunks(len(indices), (video.info.height, video.info.width)):
        yield from video.read_view(indices[chunk.start : chunk.stop], view)
        beat()


def _plays_anywhere(video: Video) -> bool:
    """Whether a file is already what an export would make of it."""
    path, info = video.path, video.info
    if video.from_pictures or video.codec != "h264" or info.stored_size:
        return False
    with ExitStack() as stack, suppress(av.FFmpegError, StopIteration):
        stack.enter_context(file_errors())
        container = stack.enter_context(open_container(path, stack.enter_context(open_media(path))))
        streams = container.streams
        brand = container.metadata.get("major_brand", "qt")
        if brand.startswith(("qt", "3g")) or len(streams.video) != 1:
            return False
        frame = next(container.decode(video=0))
        return (
            all(x.codec_context and x.codec_context.name == "aac" for x in streams.audio)
            and streams.video[0].frames in (0, info.num_frames)  # An edit list may hide frames.
            and (frame.height, frame.width) == (info.height, info.width)
            and frame.format.name == "yuv420p"
            and not frame.interlaced_frame
            and frame.color_trc not in _HDR_TRANSFERS
            and frame.side_data.get("DISPLAYMATRIX") is None
        )
    return False

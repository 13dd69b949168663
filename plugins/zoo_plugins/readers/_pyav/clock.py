"""A stream's frame rate, and how long its last frame lasts."""

import re

import av

from zoo_kit.readers import STILL_FPS

from . import mp4
from .index import Index
from .source import Source
from .stream import FrameStream

_MILLISECOND = 1e-3
_MOST_JITTER = 0.01
"""In seconds. A last frame that is as long as the others to within this is one like them."""
_HELD = 1.5
"""In frames. Headers are less exact than packets, so they count only if they say more than this."""
_DURATION_TAG = re.compile(r"(\d+):(\d+):(\d+(?:\.\d+)?)")


def rate(stream: FrameStream) -> float:
    source, pts = stream.source, stream.pts
    header = _stated_rate(source)
    if pts is None or len(pts) < 2:
        stated = header or float(source.stream.guessed_rate or 0)
        return stated if 0 < stated < 1000 else STILL_FPS  # 1000 and up is a time base.
    measured = float((len(pts) - 1) / (int(pts[-1] - pts[0]) * source.tick))
    # An MP4's average is worked out from these same times, and counts the last frame's length.
    tolerance = 0.25 if stream.track else max(0.02, 1.5 / len(pts))
    return header if abs(header - measured) <= min(tolerance, 0.25) * measured else measured


def _stated_rate(source: Source) -> float:
    """A bare stream has no container to state a rate, and FFmpeg's average for it is always 25."""
    is_bare = av.format.Flags.no_timestamps in av.format.Flags(source.container.format.flags)
    if is_bare and source.decoder.framerate:
        return float(source.decoder.framerate)
    return float(source.stream.average_rate or 0)


def last_duration(stream: FrameStream, fps: float) -> float | None:
    """The seconds that the file gives its last frame, or `None` if those are about `1 / fps`."""
    pts, usual = stream.pts, 1 / fps
    if pts is None or stream.loss:
        return None
    if stream.track and stream.index and stream.has_tables:
        seconds = _in_tables(stream.track, stream.index, stream.source, usual)
    else:
        seconds = float(stream.last_ticks * stream.source.tick)
        by_header = _end_in_header(stream) - float(int(pts[-1]) * stream.source.tick)
        if by_header > _HELD * max(seconds, usual):
            seconds = by_header
    # Muxers that do not know the duration write 0, or one tick.
    is_stated = seconds > _MILLISECOND
    is_usual = abs(seconds - usual) <= min(_MOST_JITTER, usual / 4)
    return seconds if is_stated and not is_usual else None


def _in_tables(track: mp4.Track, index: Index, source: Source, usual: float) -> float:
    last = track.pts[index.packet_of[-1]]
    hidden = track.pts[track.pts > last]
    end = hidden.min() if len(hidden) else track.end
    seconds = float(int(end - last) * source.tick)
    if track.edit is None:
        return seconds
    # An edit may end a hold early. One that ends within a frame does not make the video uneven.
    start, length = track.edit
    return min(seconds, max(float((start - int(last)) * source.tick) + length, usual))


def _end_in_header(stream: FrameStream) -> float:
    """The time at which the header says that the video ends, or 0. Its audio may go on."""
    source = stream.source
    video, container = source.stream, source.container
    # In these, a frame that repeats is an empty packet. A decode of AVI's B-frames shifts its times.
    if source.format == "ogg" or (source.format == "avi" and not stream.survey):
        return float(((video.start_time or 0) + (video.duration or 0)) * source.tick)
    if source.format not in ("matroska", "flv"):
        return 0
    whole = (container.duration or 0) / av.time_base
    if tag := _DURATION_TAG.fullmatch(video.metadata.get("DURATION", "")):
        hours, minutes, seconds = map(float, tag.groups())
        return min(3600 * hours + 60 * minutes + seconds, whole)
    return whole if len(container.streams) == 1 else 0

"""Finds a stream's size and frame rate, and how it asks to be displayed."""

import re
from typing import NamedTuple

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer

from zoo_core import DecodeError
from zoo_kit.readers import STILL_FPS, Orientation

from . import bitstream
from .colour import HDR_TRANSFERS, has_alpha
from .index import FrameIndex, Integers
from .mp4 import SampleTables
from .source import Demuxer
from .stream import FrameStream

_MAX_PIXEL_ASPECT = 16
_CODECS_THAT_FLAG_INTERLACING = ("h264", "hevc", "mpeg2video", "mpeg4", "vc1", "dvvideo", "prores")
_PARITY_OF_FIELD_ORDER = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}
"""The keys are FFmpeg's `AVFieldOrder`."""
_MILLISECOND = 1e-3
_JITTER_SECONDS = 0.01
"""A last frame whose duration is within this of the others' counts as one like them."""
_HEADER_TOLERANCE = 1.5
"""Headers are less exact than packets, so one counts only if it makes a frame this much longer."""
_DURATION_TAG = re.compile(r"(\d+):(\d+):(\d+(?:\.\d+)?)")


class Display(NamedTuple):
    """What a player does to a stream's frames beyond decoding them."""

    hdr: bool = False
    pixel_aspect: float = 1.0
    """The width of a pixel, over its height."""
    interlaced: bool = False
    alpha: bool = False
    parity: str | None = None
    """Which field comes first, if only the container knows of the interlacing."""

    @classmethod
    def of(cls, source: Demuxer, first_frame: av.VideoFrame | None) -> "Display":
        # The container's ratio wins. Without probing, only the decoder knows the bitstream's.
        aspect = float(source.stream.sample_aspect_ratio or source.decoder.sample_aspect_ratio or 1)
        if abs(aspect - 1) < bitstream.NEARLY_SQUARE or max(aspect, 1 / aspect) > _MAX_PIXEL_ASPECT:
            aspect = 1.0
        if first_frame is None:
            return cls(pixel_aspect=aspect)
        parity = None
        if not first_frame.interlaced_frame and source.codec not in _CODECS_THAT_FLAG_INTERLACING:
            parity = _PARITY_OF_FIELD_ORDER.get(source.decoder.field_order)
        return cls(
            hdr=first_frame.color_trc in HDR_TRANSFERS,
            pixel_aspect=aspect,
            interlaced=first_frame.interlaced_frame or parity is not None,
            alpha=source.has_side_alpha or has_alpha(first_frame),
            parity=parity,
        )

    def not_applied(self, *, shown: bool, composited: bool) -> tuple[str, ...]:
        """Name what a player would do to these frames, and a reader with these options does not."""
        differences = {
            "HDR": self.hdr and not shown,
            "non-square pixels": self.pixel_aspect != 1 and not shown,
            "interlacing": self.interlaced and not shown,
            "transparency": self.alpha and not composited,
        }
        return tuple(name for name, applies in differences.items() if applies)


class StreamProperties(NamedTuple):
    height: int
    width: int
    """The height and width are as stored, before any rotation."""
    fps: float
    last_duration: float | None
    """The seconds of the last frame, if they differ from the others'."""
    orientation: Orientation
    display: Display

    @classmethod
    def of(cls, stream: FrameStream) -> "StreamProperties":
        if not stream.num_frames:
            raise DecodeError(f"{stream.path}: its video stream has no frame that can be decoded")
        first_frame = None if header_is_enough(stream) else _first_frame(stream)
        sized = first_frame or stream.source.decoder
        orientation = _orientation(first_frame) if first_frame else Orientation()
        display = Display.of(stream.source, first_frame)
        times = stream.times
        pts = times() if times else None
        fps = _frame_rate(stream, pts)
        last_duration = _last_duration(stream, pts, fps)
        return cls(sized.height, sized.width, fps, last_duration, orientation, display)


def header_is_enough(stream: FrameStream) -> bool:
    """Whether this is an MP4 of which neither a scan nor a decoded frame would tell more."""
    source = stream.source
    if stream.full_decode or not (stream.tables and stream.tables.is_upright):
        return False
    if not source.first_packet or source.codec != "h264":
        return False
    if source.decoder.color_trc in HDR_TRANSFERS:
        return False
    size = bitstream.ordinary_h264_size(source.extradata, bytes(source.first_packet))
    return size == (source.decoder.height, source.decoder.width)


def _first_frame(stream: FrameStream) -> av.VideoFrame:
    frames: dict[int, av.VideoFrame] = {}
    stream.decode([0], frames.__setitem__)
    if not stream.full_decode and stream.source.codec == "h264" and frames[0].interlaced_frame:
        stream.count_by_decoding(may_seek=True)  # Each field may have a packet of its own.
    return frames[0]


def _orientation(frame: av.VideoFrame) -> Orientation:
    # `frame.side_data` would tie the frame into a reference cycle.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(a) >= abs(b):
        return Orientation(transposed=False, mirror_rows=d < 0, mirror_columns=a < 0)
    return Orientation(transposed=True, mirror_rows=b < 0, mirror_columns=c < 0)


def _frame_rate(stream: FrameStream, pts: Integers | None) -> float:
    """Return the header's rate if the frames' times agree with it, and else the measured one."""
    source = stream.source
    stated = _stated_rate(source)
    if pts is None or len(pts) < 2:
        stated = stated or float(source.stream.guessed_rate or 0)
        return stated if 0 < stated < 1000 else STILL_FPS  # A rate of 1000 or more is a time base.
    measured = float((len(pts) - 1) / (int(pts[-1] - pts[0]) * source.time_base))
    # An MP4's average is worked out from these same times, and counts the last frame's length.
    tolerance = 0.25 if stream.tables else min(max(0.02, 1.5 / len(pts)), 0.25)
    return stated if abs(stated - measured) <= tolerance * measured else measured


def _stated_rate(source: Demuxer) -> float:
    # A bare stream has no container to state a rate, and FFmpeg's average for it is always 25.
    is_bare = av.format.Flags.no_timestamps in av.format.Flags(source.container.format.flags)
    if is_bare and source.decoder.framerate:
        return float(source.decoder.framerate)
    return float(source.stream.average_rate or 0)


def _last_duration(stream: FrameStream, pts: Integers | None, fps: float) -> float | None:
    """Find the seconds that the file gives its last frame, or `None` if they are about `1 / fps`."""
    source = stream.source
    usual = 1 / fps
    if pts is None or stream.loss:
        return None
    if stream.tables and stream.index and stream.is_indexed_by_tables:
        seconds = _last_duration_in_tables(stream.tables, stream.index, source, usual)
    else:
        seconds = float(stream.last_duration_ticks * source.time_base)
        by_header = _end_in_header(stream) - float(int(pts[-1]) * source.time_base)
        if by_header > _HEADER_TOLERANCE * max(seconds, usual):
            seconds = by_header
    is_stated = seconds > _MILLISECOND  # Muxers that do not know the duration write 0, or one tick.
    is_usual = abs(seconds - usual) <= min(_JITTER_SECONDS, usual / 4)
    return seconds if is_stated and not is_usual else None


def _last_duration_in_tables(
    tables: SampleTables, index: FrameIndex, source: Demuxer, usual: float
) -> float:
    last = tables.pts[index.packet_of[-1]]
    hidden = tables.pts[tables.pts > last]
    end = hidden.min() if len(hidden) else tables.end
    seconds = float(int(end - last) * source.time_base)
    if tables.edit is None:
        return seconds
    # An edit may cut a long last frame short, but one that ends within a usual frame is ignored.
    edit_start, edit_seconds = tables.edit
    until_edit_ends = float((edit_start - int(last)) * source.time_base) + edit_seconds
    return min(seconds, max(until_edit_ends, usual))


def _end_in_header(stream: FrameStream) -> float:
    """Find the time at which the header says that the video ends, or 0. Its audio may go on."""
    source = stream.source
    video, container = source.stream, source.container
    # In these, a frame that repeats is an empty packet. A decode of AVI's B-frames shifts its times.
    if source.format == "ogg" or (source.format == "avi" and not stream.full_decode):
        return float(((video.start_time or 0) + (video.duration or 0)) * source.time_base)
    if source.format not in ("matroska", "flv"):
        return 0
    file_seconds = (container.duration or 0) / av.time_base
    tag = _DURATION_TAG.fullmatch(video.metadata.get("DURATION", ""))
    if tag:
        hours, minutes, seconds = map(float, tag.groups())
        return min(3600 * hours + 60 * minutes + seconds, file_seconds)
    return file_seconds if len(container.streams) == 1 else 0

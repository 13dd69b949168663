"""The plain decode, for streams whose packets do not tell which frames they hold.

The first such decode counts the frames. It also records which packet each came from, which is
often enough for an index, so that later reads can seek.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.video.frame import PictureType
from numpy.typing import NDArray

from zoo_kit.ffmpeg import reason
from zoo_kit.readers import beat

from . import bitstream
from .damage import HOLE, PacketLoss
from .index import FrameIndex, Integers, checksum, frames_by_packet
from .indexed import NumberedFrames
from .scan import JoinedStream, on_one_clock, time_gaps
from .source import Demuxer, Packet

# From an I-frame on, these usually give what a plain decode gives. Checksums show when they do not.
_SEEKABLE_CODECS = ("flv1", "h264", "mpeg2video", "mpeg4", "msmpeg4v3", "wmv2")
_PAST_EVERY_PACKET = 2**62


@dataclass
class FullDecode:
    """What one decode of the whole stream showed. The arrays have an item for each frame."""

    pts: Integers | None
    is_damaged: NDArray[np.bool_]
    loss: PacketLoss | None


def decode_from_start(source: Demuxer) -> NumberedFrames:
    return enumerate(frame for frame in _frames(source) if not isinstance(frame, str))


def decode_all(
    source: Demuxer, joined: tuple[JoinedStream, ...], times_with_holes: set[int]
) -> tuple[FullDecode, FrameIndex | None]:
    """Decode the whole stream. It gives an index too, if it showed where each frame is from."""
    recorder = _IndexRecorder(source) if source.codec in _SEEKABLE_CODECS else None
    times: list[int | None] = []
    damaged: list[bool] = []
    loss = None
    is_affected = False
    b_frames_in_a_row = 0
    for frame in _frames(source, recorder):
        if isinstance(frame, str):
            loss = PacketLoss(len(times), frame)
            break
        is_corrupt = frame.is_corrupt or frame.pts in times_with_holes
        if is_corrupt and b_frames_in_a_row:  # The B-frames before it were built from it.
            damaged[-b_frames_in_a_row:] = [True] * b_frames_in_a_row
        b_frames_in_a_row = b_frames_in_a_row + 1 if frame.pict_type == PictureType.B else 0
        is_affected = is_corrupt or (is_affected and not frame.key_frame)
        damaged.append(is_affected)
        times.append(frame.pts if frame.pts is not None else frame.dts)
    dropped = times_with_holes.difference(times)
    if dropped and not loss:
        loss = PacketLoss(sum(time is not None and time < min(dropped) for time in times), HOLE)
    is_damaged = np.array(damaged, bool)
    pts = _rising_times(times, joined, source.time_base)
    if pts is not None and source.has_only_dts and source.decoder.has_b_frames:
        pts = _with_a_usual_last_step(pts)
    if pts is not None and not loss:
        for gap in time_gaps(pts).tolist():
            if is_damaged[max(gap - 8, 0) : gap + 8].any():
                loss = PacketLoss(gap + 1, HOLE)
                break
    is_intact = not (loss or is_damaged.any())
    index = recorder.index() if recorder and is_intact else None
    return FullDecode(pts, is_damaged, loss), index


def frame_checksum(frame: av.VideoFrame) -> int:
    """Compute a checksum of a frame's luma, and of the tags by which it becomes RGB."""
    plane = frame.planes[0]
    bytes_per_pixel = 2 if frame.format.components[0].bits > 8 else 1
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
    luma = np.ascontiguousarray(rows[:, : plane.width * bytes_per_pixel])
    return checksum(luma.data, (frame.colorspace << 8) | frame.color_range)


def _frames(
    source: Demuxer, recorder: "_IndexRecorder | None" = None
) -> Iterator[av.VideoFrame | str]:
    """Yield frames until the end. If a packet is refused, yield the cause as text and stop."""
    source.reopen()
    source.packets_decoded = _PAST_EVERY_PACKET
    source.has_later_parameters = True
    decode = recorder.decode if recorder else source.decoder.decode
    has_started = False
    try:
        for number, packet in enumerate(source.from_start()):
            beat()
            if number == 0 and packet.is_keyframe:
                has_started = True
            if source.prefix and bitstream.has_hole(source.codec, bytes(packet), source.prefix):
                yield "it is damaged: there is a hole"
                return
            try:
                frames = decode(packet)
            except av.FFmpegError:
                if has_started:
                    raise
                continue  # A stream that was cut before a keyframe starts with packets like this.
            if frames:
                has_started = True
            yield from frames
        yield from decode(None)
    except av.FFmpegError as error:
        yield f"it is damaged ({reason(error)})"


def _rising_times(
    times: list[int | None], joined: tuple[JoinedStream, ...], time_base: Fraction
) -> Integers | None:
    """Sort the frames' times, and extend them to the last frames, which often have none.

    Return `None` if other frames lack a time, or two have the same.
    """
    stated = np.array([time for time in times if time is not None], np.int64)
    shifted = on_one_clock(stated, joined, time_base) if joined else stated
    if shifted is None:
        return None
    known = np.sort(shifted)
    if len(known) < 2 or None in times[: len(known)] or (np.diff(known) <= 0).any():
        return None
    step = int(np.median(np.diff(known)))
    missing = len(times) - len(known)
    return np.concatenate([known, known[-1] + step * np.arange(1, missing + 1)])


def _with_a_usual_last_step(pts: Integers) -> Integers:
    """Correct the last time, which FFmpeg makes up by adding one tick. A frame may last several."""
    steps = np.diff(pts)
    if steps[-1] != 1:
        return pts
    return np.append(pts[:-1], pts[-2] + int(np.median(steps)))


class _IndexRecorder:
    """Decodes packets, and records which packet each frame came from.

    Each packet is sent with its number as its time, and its frame gets the real time back.
    """

    def __init__(self, source: Demuxer) -> None:
        self._source = source
        self._pts: list[int | None] = []
        self._seek_times: list[int | None] = []
        self._sizes: list[int] = []
        self._positions: list[int] = []
        self._checksums: list[int] = []
        self._marked_as_keyframes: set[int] = set()
        self._keyframes: list[int] = []
        self._packet_of: list[int] = []
        self._frame_checksums: list[int] = []
        self._is_indexable = True
        self._is_interlaced = False
        self._b_frames_in_a_row = 0
        self._most_b_frames_in_a_row = 0

    def decode(self, packet: Packet | None) -> list[av.VideoFrame]:
        if packet is None:
            frames = self._source.decoder.decode(None)
        else:
            number = self._record_packet(packet)
            packet.pts = number
            try:
                frames = self._source.decoder.decode(packet)
            finally:
                packet.pts = self._pts[number]
        for frame in frames:
            self._record_frame(frame)
        return frames

    def _record_packet(self, packet: Packet) -> int:
        number = len(self._sizes)
        self._pts.append(packet.pts)
        self._seek_times.append(packet.dts if self._source.has_only_dts else packet.pts)
        self._sizes.append(packet.size)
        self._positions.append(packet.pos or 0)
        self._checksums.append(checksum(memoryview(packet)))
        if packet.is_keyframe:
            self._marked_as_keyframes.add(number)
        if packet.is_discard or (number and packet.has_sidedata("new_extradata")):
            self._is_indexable = False
        return number

    def _record_frame(self, frame: av.VideoFrame) -> None:
        packet = frame.pts
        if packet is None or not 0 <= packet < len(self._pts):
            self._is_indexable = False
            return
        frame.pts = self._pts[packet]
        self._packet_of.append(packet)
        self._frame_checksums.append(frame_checksum(frame))
        if frame.pict_type == PictureType.B:
            self._b_frames_in_a_row += 1
        else:
            self._b_frames_in_a_row = 0
        self._most_b_frames_in_a_row = max(self._most_b_frames_in_a_row, self._b_frames_in_a_row)
        self._is_interlaced |= frame.interlaced_frame
        is_intra = frame.key_frame and frame.pict_type == PictureType.I
        if is_intra and packet in self._marked_as_keyframes:
            self._keyframes.append(packet)

    def index(self) -> FrameIndex | None:
        """Build an index, if each frame has a packet of its own and the first is a keyframe."""
        packet_of = np.array(self._packet_of, np.int64)
        keyframes = np.array(self._keyframes, np.int64)
        # A frame's second field may be in a packet that seems to show nothing.
        may_be_split = self._is_interlaced and len(packet_of) != len(self._sizes)
        if not self._is_indexable or may_be_split or None in self._seek_times or not len(keyframes):
            return None
        seek_times = np.array(self._seek_times, np.int64)
        display_order = frames_by_packet(packet_of, len(self._sizes))
        if (
            len(set(self._packet_of)) != len(packet_of)
            or keyframes[0] != 0
            or packet_of[0] != 0
            or (np.diff(keyframes) <= 0).any()
            or (np.diff(seek_times[keyframes]) <= 0).any()
        ):
            return None
        # Of packed B-frames in a row, each waits in the packet before, and is lost if that is skipped.
        skipping_loses_frames = self._source.codec == "mpeg4" and self._most_b_frames_in_a_row > 1
        return FrameIndex(
            pts=display_order,
            seek_times=seek_times.data,
            sizes=np.array(self._sizes, np.int64).data,
            keyframes=keyframes.data,
            packet_of=packet_of.data,
            frame_of=display_order,
            is_reordered=bool((np.diff(packet_of) < 0).any()) and not skipping_loses_frames,
            seeks_by_dts=self._source.has_only_dts,
            checksums=np.array(self._checksums, np.int64).data,
            positions=np.array(self._positions, np.int64).data,
            frame_checksums=np.array(self._frame_checksums, np.int64).data,
        )

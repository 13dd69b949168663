"""Indexes a stream by watching a plain decode, for packets that do not tell their frames."""

import zlib

import av
import numpy as np
from av.video.frame import PictureType

from .index import Index
from .source import Packet, Source

# From an I-frame on, these usually give what a plain decode gives. Fingerprints show when not.
_CAN_START_AT_A_KEYFRAME = ("flv1", "h264", "mpeg2video", "mpeg4", "msmpeg4v3", "wmv2")


def fingerprint(frame: av.VideoFrame) -> int:
    """A checksum of the brightness, and of the tags by which it becomes RGB."""
    plane, depth = frame.planes[0], 1 + (frame.format.components[0].bits > 8)
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
    luma = np.ascontiguousarray(rows[:, : plane.width * depth])
    return zlib.crc32(luma.data, frame.colorspace << 8 | frame.color_range)


class Observed:
    """Each packet is sent with its number as its time, and its frame gets the real time back."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._times: list[int | None] = []
        self._stamps: list[int | None] = []
        self._sizes: list[int] = []
        self._checksums: dict[int, int] = {}
        self._packet_of: list[int] = []
        self._fingerprints: list[int] = []
        self._keys: list[int] = []
        self._is_plain, self._has_fields = True, False
        self._b_frames = self._most_b_frames = 0

    @classmethod
    def of(cls, source: Source) -> "Observed | None":
        return cls(source) if source.codec in _CAN_START_AT_A_KEYFRAME else None

    def decode(self, packet: Packet | None) -> list[av.VideoFrame]:
        if packet is None:
            frames = self._source.decoder.decode(None)
        else:
            number = self._note(packet)
            packet.pts = number
            try:
                frames = self._source.decoder.decode(packet)
            finally:
                packet.pts = self._times[number]
        for frame in frames:
            self._trace(frame)
        return frames

    def _note(self, packet: Packet) -> int:
        number = len(self._sizes)
        self._times.append(packet.pts)
        self._stamps.append(packet.dts if self._source.has_only_dts else packet.pts)
        self._sizes.append(packet.size)
        if packet.is_keyframe:
            self._checksums[number] = zlib.crc32(memoryview(packet))
        if packet.is_discard or (number and packet.has_sidedata("new_extradata")):
            self._is_plain = False
        return number

    def _trace(self, frame: av.VideoFrame) -> None:
        if (number := frame.pts) is None or not 0 <= number < len(self._times):
            self._is_plain = False
            return
        frame.pts = self._times[number]
        self._packet_of.append(number)
        self._fingerprints.append(fingerprint(frame))
        self._b_frames = self._b_frames + 1 if frame.pict_type == PictureType.B else 0
        self._most_b_frames = max(self._most_b_frames, self._b_frames)
        self._has_fields |= frame.interlaced_frame
        if number in self._checksums and frame.key_frame and frame.pict_type == PictureType.I:
            self._keys.append(number)

    def index(self) -> Index | None:
        """If each frame has a packet of its own, and the first is a keyframe."""
        packet_of, keys = np.array(self._packet_of, np.int64), np.array(self._keys, np.int64)
        # A frame's second field may be in a packet that seems to show nothing.
        may_be_split = self._has_fields and len(packet_of) != len(self._sizes)
        if not self._is_plain or may_be_split or None in self._stamps or not len(keys):
            return None
        stamps, order = np.array(self._stamps, np.int64), np.full(len(self._sizes), -1, np.int64)
        order[packet_of] = np.arange(len(packet_of))
        if (
            (order >= 0).sum() != len(packet_of)
            or keys[0] != 0
            or packet_of[0] != 0
            or (np.diff(keys) <= 0).any()
            or (np.diff(stamps[keys]) <= 0).any()
        ):
            return None
        # Of packed B-frames in a row, each waits in the packet before, and is lost if that is skipped.
        may_be_lost = self._source.codec == "mpeg4" and self._most_b_frames > 1
        reordered = bool((np.diff(packet_of) < 0).any()) and not may_be_lost
        checksums = np.array([self._checksums[key] for key in self._keys], np.int64)
        prints = np.array(self._fingerprints, np.int64)
        sizes, by_dts = np.array(self._sizes, np.int64), self._source.has_only_dts
        return Index(order, stamps, sizes, keys, packet_of, reordered, by_dts, checksums, prints)

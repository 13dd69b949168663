"""Finds the packets of a file's sound from some time on, and when its picture starts."""

from collections.abc import Iterator
from itertools import chain, dropwhile
from typing import TYPE_CHECKING, Any

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Discard, Disposition

if TYPE_CHECKING:
    Packet = av.Packet[Any]
else:
    Packet = av.Packet

_DEEPEST_REORDERING, _MOST_PACKETS_TO_A_KEYFRAME = 16, 3000
_INDEXED_BY_KEYFRAMES = ("matroska", "flv")
"""To seek by their sound, FFmpeg would read the whole file up to there."""
BROADCAST = ("mpegts", "mpeg")
"""After a seek in these, the times of the first packets may be off by one packet."""
_MARGINS = (0, 1, 8)
"""In seconds. A seek may land too late, and is then tried again from this much earlier."""


def time_of(packet: Packet) -> float | None:
    return None if packet.pts is None else float(packet.pts * packet.time_base)


class SoundPackets:
    def __init__(self, container: InputContainer, stream: AudioStream) -> None:
        self._container, self._stream = container, stream
        self.format = container.format.name.split(",")[0]
        video = container.streams.best("video")
        self._video = None if not video or video.disposition & Disposition.attached_pic else video
        self._held: list[Packet] = []
        self.first_picture = self._first_picture()
        """The time of the video's first frame, if there is a video."""
        for other in container.streams:
            is_needed = other is stream or other is self._guide
            other.discard = Discard.default if is_needed else Discard.all

    @property
    def _guide(self) -> av.stream.Stream:
        return self._video if self._video and self.format in _INDEXED_BY_KEYFRAMES else self._stream

    def _first_picture(self) -> float | None:
        """A recording may start between keyframes, and an edit list may hide the first frames."""
        video = self._video
        if video is None or video.start_time is None:
            return None
        key, shown = None, []
        packets = self._container.demux(video, self._stream) if self.format != "avi" else ()
        for count, packet in enumerate(packets):
            if packet.stream_index == self._stream.index:
                self._held.append(packet)
            elif (time := time_of(packet)) is not None:
                key = time if key is None and packet.is_keyframe else key
                if key is not None and time >= key and not packet.is_discard:
                    shown.append(time)
            if shown and (shown[0] == key or len(shown) > _DEEPEST_REORDERING):
                break
            if key is None and count > _MOST_PACKETS_TO_A_KEYFRAME:
                break
        return min(shown, default=float(video.start_time * (video.time_base or 0)))

    def from_start(self) -> Iterator[Packet]:
        is_at_the_end = self._held and not self._held[-1].size
        return chain(self._held, () if is_at_the_end else self._container.demux(self._stream))

    def from_time(self, time: float) -> Iterator[Packet] | None:
        """Packets from a time on the container's clock, or `None` if no seek lands before it."""
        for margin in _MARGINS[self.format in BROADCAST :]:
            try:
                ticks = int((time - margin) / (self._guide.time_base or 1))
                self._container.seek(ticks, stream=self._guide)
            except (av.FFmpegError, OverflowError):
                return None
            packets = dropwhile(lambda x: x.pts is None, self._container.demux(self._stream))
            first = next(packets, None)
            if first is not None and first.size and (time_of(first) or 0) <= time:
                return skipped_to(time, chain([first], packets))
        return None


def skipped_to(time: float, packets: Iterator[Packet]) -> Iterator[Packet]:
    """The packets from the last one that starts by `time`."""
    before: list[Packet] = []
    for packet in packets:
        start = time_of(packet)
        if not packet.size or (start is not None and start > time):
            return chain(before, [packet], packets)
        before = [*before, packet] if start is None else [packet]
    return iter(before)

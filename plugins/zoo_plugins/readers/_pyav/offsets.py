"""Reads a stream's packets by their offsets, with no demuxer, for decoders that outlive the file.

Opening a container and a decoder costs as much as decoding a short clip of small frames. This way
serves streams whose settings never change. On any doubt it gives up, and the demuxer takes over.
"""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import BinaryIO

import av
import numpy as np

from zoo_kit import limits
from zoo_kit.ffmpeg import decoder_pixel_limit, packet_of

from . import bitstream
from .damage import WrongIndex, raw_file
from .index import FrameIndex, checksum
from .source import CODECS_RESET_BY_KEYFRAMES, Demuxer, Header, PacketSource, decoder_bytes

_BYTES_BEFORE_DATA = {"avi": 0, "mov": 0, "matroska": 4}
"""By container, the distance from the position that FFmpeg gives for a packet to its data."""
_READ_AHEAD_BYTES = 2**19
_MAX_IDLE_DECODERS, _MAX_IDLE_BYTES = 8, 2**27

# Threads share this without a lock: each change is one step, and whoever pops a decoder owns it.
_idle_decoders: OrderedDict[Hashable, av.VideoCodecContext] = OrderedDict()
"""Decoders by all that has gone into them. They have no threads, so they survive a fork."""


def can_read(source: Demuxer, index: FrameIndex) -> bool:
    """Whether a new decoder would give this intact stream's frames as the container's own does."""
    header, decoder = source.header, source.decoder
    if header.format not in _BYTES_BEFORE_DATA or index.positions is None:
        return False
    if (np.diff(index.positions) <= 0).any() or source.uses_libvpx:
        return False
    if header.codec in ("h264", "hevc") and not source.prefix:
        return False
    if header.codec not in CODECS_RESET_BY_KEYFRAMES:
        return header.codec in ("h264", "hevc", "mpeg4")
    # These take the location of chroma samples from the container, and av 18 cannot pass it on to a
    # new decoder. FFmpeg ignores it when it converts the most common kind of frame.
    is_common = decoder.pix_fmt == "yuv420p" and not (decoder.height % 2 or decoder.width % 2)
    return is_common or "chroma_sample_location" in header.tags


class OffsetSource(PacketSource):
    """Gives a stream's packets straight from its file."""

    marks_hidden_packets = False

    def __init__(
        self, path: str, file: BinaryIO, header: Header, size: tuple[int, int], *, threads: int
    ) -> None:
        """`size` is the height and width that every frame must have."""
        limits.check_frame(path, *size)
        super().__init__(path, file, header, threads=threads)
        self.frame_size = size
        self.last_to_read = 0
        """The last packet of all runs of the present read."""
        self._first_read = 0
        self._packets_read: list[bytes] = []
        self._parameters = bytes.fromhex(header.parameters)
        self._key: Hashable | None = None

    def start_at(self, index: FrameIndex, keyframe: int) -> Iterator[bytes]:
        if self._key is None:
            self._take_decoder(index)
        if self.codec in CODECS_RESET_BY_KEYFRAMES:  # Tags are all that a keyframe may leave.
            self.header.restore_probed(self.decoder)
        return self._packets(index, keyframe)

    def _take_decoder(self, index: FrameIndex) -> None:
        key = self.header.decoder_settings, self.threads, decoder_pixel_limit()
        idle = _idle_decoders.pop(key, None)
        self.decoder = idle or self._new_decoder(index)
        self._key = key

    def _new_decoder(self, index: FrameIndex) -> av.VideoCodecContext:
        header = self.header
        decoder = av.VideoCodecContext.create(header.decoder, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.height, decoder.width = header.size
        decoder.codec_tag = header.codec_tag
        header.restore_probed(decoder)
        self.configure(decoder)
        if self._parameters:
            self.prime(decoder, packet_of(self._first_packet(index)))
        return decoder

    def _first_packet(self, index: FrameIndex) -> bytes:
        """Read the packet with the codec's parameters, and check that they are the header's."""
        assert index.positions is not None
        packet = self._read(index.positions[0], index.sizes[0])
        parameters = bitstream.parameters(self.codec, packet, self.prefix)
        if b"".join(parameters) != self._parameters:
            raise WrongIndex
        return packet

    def _packets(self, index: FrameIndex, number: int) -> Iterator[bytes]:
        """Yield packets from `number` on. It stops early where the file has other bytes than theirs."""
        while number < len(index.sizes):
            if not 0 <= number - self._first_read < len(self._packets_read):
                self._first_read, self._packets_read = number, self._read_packets(index, number)
            packets = self._packets_read[number - self._first_read :]
            if not packets:
                return
            yield from packets
            number += len(packets)

    def _read_packets(self, index: FrameIndex, first: int) -> list[bytes]:
        assert index.positions is not None
        positions, sizes, checksums = index.positions, index.sizes, index.checksums
        start = positions[first]
        within_reach = bisect_left(positions, start + _READ_AHEAD_BYTES)
        last = max(min(within_reach - 1, self.last_to_read), first)
        chunk = self._read(start, positions[last] + sizes[last] - start)
        packets = []
        for number in range(first, last + 1):
            offset, size = positions[number] - start, sizes[number]
            data = chunk[offset : offset + size]
            if len(data) != size or (checksums and checksum(data) != checksums[number]):
                break
            packets.append(data)
        return packets

    def _read(self, position: int, size: int) -> bytes:
        with raw_file(self) as (file, file_size):
            position += _BYTES_BEFORE_DATA[self.header.format]
            size = min(size, file_size - position)
            if position < 0 or size <= 0:
                return b""
            file.seek(position)
            return file.read(size)

    def note_parameters(self, parameters: list[bytes]) -> None:
        for unit in parameters:
            if unit not in self._parameters:
                raise WrongIndex

    def close(self, *, is_intact: bool = False) -> None:
        """Keep the decoder for another file, if it has met nothing wrong."""
        key, self._key = self._key, None
        if key is None:
            return
        decoder = vars(self).pop("decoder")
        decoder.flush_buffers()
        if is_intact and self.threads == 1 and _bytes([decoder]) <= _MAX_IDLE_BYTES:
            _idle_decoders[key] = decoder
        with suppress(KeyError):  # Another thread may have taken the last one.
            while (
                len(_idle_decoders) > _MAX_IDLE_DECODERS
                or _bytes(list(_idle_decoders.values())) > _MAX_IDLE_BYTES
            ):
                _idle_decoders.popitem(last=False)


def _bytes(decoders: list[av.VideoCodecContext]) -> int:
    return sum(decoder_bytes(decoder.height, decoder.width) for decoder in decoders)

"""Finds the AV1 frames that no other refers to. FFmpeg's decoder cannot be told to skip just those.

The fields are read in the order of the AV1 specification, sections 5.3, 5.5 and 5.9.
"""

from collections.abc import Iterator
from typing import NamedTuple

from .bitstream import BitReader

_SEQUENCE_HEADER, _TEMPORAL_DELIMITER, _FRAME = 1, 2, 6
_HAS_SIZE, _HAS_EXTENSION = 2, 4
_SHOWN_INTER_FRAME = 0b0_01_1
_CHOSEN_BY_EACH_FRAME = 2


class SequenceHeader(NamedTuple):
    """The settings that decide the length of the fields before a frame's `refresh_frame_flags`."""

    screen_content_tools: int
    integer_motion: int
    order_hint_bits: int

    @classmethod
    def of(cls, keyframe: memoryview) -> "SequenceHeader | None":
        """Parse a keyframe's header. Return `None` if it has none, or uses layers or rare features."""
        try:
            headers = (data for kind, _, data in _units(keyframe) if kind == _SEQUENCE_HEADER)
            return cls._parse(BitReader(bytes(next(headers, b"")[:32])))
        except (ValueError, IndexError):
            return None

    @classmethod
    def _parse(cls, bits: BitReader) -> "SequenceHeader | None":
        bits.read(4)  # profile, still picture
        if bits.read(2):  # reduced header, timing info
            return None
        has_display_delays = bits.read()
        if bits.read(5 + 12):  # more operating points, layers
            return None
        if bits.read(5) > 7:  # level
            bits.read()  # tier
        if has_display_delays and bits.read():
            bits.read(4)
        width_bits = bits.read(4) + 1
        height_bits = bits.read(4) + 1
        bits.read(width_bits + height_bits)  # largest size
        if bits.read():  # frame ids
            return None
        bits.read(7)  # coding tools
        has_order_hints = bits.read()
        if has_order_hints:
            bits.read(2)
        screen_content_tools = integer_motion = _CHOSEN_BY_EACH_FRAME
        if not bits.read():
            screen_content_tools = bits.read()
        if screen_content_tools and not bits.read():
            integer_motion = bits.read()
        order_hint_bits = bits.read(3) + 1 if has_order_hints else 0
        return cls(screen_content_tools, integer_motion, order_hint_bits)

    def referenced_bytes(self, packet: memoryview) -> int:
        """Count the leading bytes of a packet that later frames need. Its shown frame comes last."""
        try:
            *earlier, (kind, start, data) = _units(packet)
            if kind != _FRAME or any(unit[0] == _SEQUENCE_HEADER for unit in earlier):
                return len(packet)
            return len(packet) if self._is_referenced(BitReader(bytes(data[:8]))) else start
        except (ValueError, IndexError):
            return len(packet)

    def _is_referenced(self, bits: BitReader) -> bool:
        if bits.read(4) != _SHOWN_INTER_FRAME:
            return True
        is_error_resilient = bits.read(2) >> 1
        screen_content_tools = self.screen_content_tools
        if screen_content_tools == _CHOSEN_BY_EACH_FRAME:
            screen_content_tools = bits.read()
        if screen_content_tools and self.integer_motion == _CHOSEN_BY_EACH_FRAME:
            bits.read()
        bits.read(1 + self.order_hint_bits)  # size override, order hint
        if not is_error_resilient:
            bits.read(3)  # primary reference frame
        return bool(bits.read(8))  # refresh_frame_flags


def has_sequence_header(packet: memoryview) -> bool:
    try:
        kinds = (kind for kind, _, _ in _units(packet) if kind != _TEMPORAL_DELIMITER)
        return next(kinds, None) == _SEQUENCE_HEADER
    except (ValueError, IndexError):
        return True  # Parsing it fails as well, and then no packet is trimmed.


def _units(packet: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Yield the type, the position and the payload of each unit (OBU) in a packet."""
    position = 0
    while position < len(packet):
        start = position
        header = packet[position]
        if header & (_HAS_SIZE | _HAS_EXTENSION) != _HAS_SIZE:
            raise ValueError("a unit belongs to a layer, or has no size")
        size = 0
        for shift in range(0, 56, 7):
            position += 1
            size |= (packet[position] & 127) << shift
            if packet[position] < 128:
                break
        position += 1 + size
        if position > len(packet):
            raise ValueError("a unit is longer than its packet")
        yield header >> 3, start, packet[position - size : position]

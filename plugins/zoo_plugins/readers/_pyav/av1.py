"""Finds the AV1 frames that no other refers to. FFmpeg's decoder cannot be told to skip just those.

The fields are read in the order of the AV1 specification, sections 5.3, 5.5 and 5.9.
"""

from collections.abc import Iterator
from typing import NamedTuple

from .bitstream import Bits

_SEQUENCE_HEADER, _FRAME = 1, 6
_HAS_SIZE, _HAS_EXTENSION = 2, 4
_SHOWN_INTER_FRAME = 0b0_01_1
_EACH_FRAME_CHOOSES = 2


class Sequence(NamedTuple):
    """What decides the length of the fields before a frame's `refresh_frame_flags`."""

    screen_content_tools: int
    integer_motion: int
    order_hint_bits: int

    @classmethod
    def of(cls, keyframe: memoryview) -> "Sequence | None":
        """`None` without a sequence header, or for one with layers or other rare features."""
        try:
            units = (data for kind, _, data in _units(keyframe) if kind == _SEQUENCE_HEADER)
            return cls._parsed(Bits(bytes(next(units, b"")[:32])))
        except (ValueError, IndexError):
            return None

    @classmethod
    def _parsed(cls, bits: Bits) -> "Sequence | None":
        if bits.take(6) & 3:  # After the profile: a reduced header, or timing.
            return None
        has_delays = bits.take()
        if bits.take(5 + 12):  # More operating points, or layers.
            return None
        bits.take(bits.take(5) > 7)  # level, tier
        bits.take(4 * (has_delays and bits.take()))
        bits.take(bits.take(4) + bits.take(4) + 2)  # largest width and height
        if bits.take():  # frame ids
            return None
        bits.take(7)  # coding tools
        has_order_hints = bits.take()
        bits.take(2 * has_order_hints)
        screen = _EACH_FRAME_CHOOSES if bits.take() else bits.take()
        integer = _EACH_FRAME_CHOOSES if not screen or bits.take() else bits.take()
        return cls(screen, integer, has_order_hints and bits.take(3) + 1)

    def referenced_bytes(self, packet: memoryview) -> int:
        """How much of a packet later frames need. Hidden frames come before the one it shows."""
        try:
            *earlier, (kind, start, data) = _units(packet)
            if kind != _FRAME or any(unit[0] == _SEQUENCE_HEADER for unit in earlier):
                return len(packet)
            return len(packet) if self._is_referenced(Bits(bytes(data[:8]))) else start
        except (ValueError, IndexError):
            return len(packet)

    def _is_referenced(self, bits: Bits) -> bool:
        if bits.take(4) != _SHOWN_INTER_FRAME:
            return True
        is_error_resilient = bits.take(2) >> 1
        screen = self.screen_content_tools
        screen = bits.take() if screen == _EACH_FRAME_CHOOSES else screen
        bits.take(screen and self.integer_motion == _EACH_FRAME_CHOOSES)
        bits.take(1 + self.order_hint_bits + 3 * (not is_error_resilient))
        return bool(bits.take(8))


def _units(packet: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """The kind, the start and the content of each unit."""
    position = 0
    while position < len(packet):
        start, header, size = position, packet[position], 0
        if header & (_HAS_SIZE | _HAS_EXTENSION) != _HAS_SIZE:
            raise ValueError("a unit of a layer, or with no size")
        for shift in range(0, 56, 7):
            position += 1
            size |= (packet[position] & 127) << shift
            if packet[position] < 128:
                break
        position += 1 + size
        if position > len(packet):
            raise ValueError("a unit is longer than its packet")
        yield header >> 3, start, packet[position - size : position]

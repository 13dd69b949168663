"""Parses the few facts that are cheaper to read from a packet's header than to get from a decoder.

In H.264 and HEVC a packet is a list of NAL units. `prefix` is the number of bytes in which each
unit's length is stored, or 0 where start codes separate the units instead.
"""

import re
from collections.abc import Iterator
from itertools import islice

NEARLY_SQUARE = 0.01
"""The tolerance for square pixels. Scaling 16:9 to 854×480 leaves pixels of 1280:1281."""
MPEG4_PLACEHOLDER_BYTES = 8
"""An MPEG-4 packet up to this size may hold no frame, or stand in for a packed one."""

_START_CODE = b"\0\0\1"
_HOLE = bytes(32)
_H264_HIGH_PROFILES = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)
_H264_SLICE, _H264_IDR_SLICE, _H264_SEI, _H264_SPS, _H264_PPS = 1, 5, 6, 7, 8
_X264_NAME = b"x264 - core"
_SEI_THAT_CHANGE_DISPLAY = {47, 147}  # orientation, alternative transfer
_SQUARE_ASPECT, _EXPLICIT_ASPECT = 1, 255
_SDR_TRANSFERS = (1, 2, 4, 5, 6, 7, 13, 14, 15)
_HEVC_VPS, _HEVC_SPS, _HEVC_PPS = 32, 33, 34
_MPEG4_USER_DATA, _MPEG4_FRAME = _START_CODE + b"\xb2", _START_CODE + b"\xb6"
_MPEG4_GROUP = _START_CODE + b"\xb3"
_MPEG4_B_FRAME = re.compile(_MPEG4_FRAME + b"[\x80-\xbf]")


class BitReader:
    """Reads bit fields in order. Reading past the end raises a `ValueError`."""

    def __init__(self, data: bytes) -> None:
        self._value = int.from_bytes(data)
        self._remaining = 8 * len(data)

    def read(self, count: int = 1) -> int:
        self._remaining -= count
        return (self._value >> self._remaining) & ((1 << count) - 1)

    def golomb(self) -> int:
        """Read an unsigned exponential Golomb code."""
        zeros = 0
        while not self.read():
            zeros += 1
        return (1 << zeros) - 1 + self.read(zeros)

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()


def length_prefix(codec: str, extradata: bytes) -> int:
    """Find a stream's `prefix`."""
    position = {"h264": 4, "hevc": 21}.get(codec)
    if position is None or len(extradata) <= position or extradata[0] != 1:
        return 0
    return (extradata[position] & 3) + 1


def _units(packet: bytes, prefix: int) -> Iterator[bytes]:
    position = 0
    while position + prefix < len(packet):
        start = position + prefix
        position = start + int.from_bytes(packet[position:start])
        if position == start:
            return
        yield packet[start:position]


def _h264_type(unit: bytes) -> int:
    return unit[0] & 31


def _hevc_type(unit: bytes) -> int:
    return (unit[0] >> 1) & 63


def _payload(unit: bytes) -> bytes:
    """Remove a unit's first byte, and the bytes that were inserted to avoid start codes."""
    return unit[1:].replace(b"\0\0\3", b"\0\0")


def has_hole(codec: str, packet: bytes, prefix: int) -> bool:
    """Whether an H.264 or HEVC packet was partly overwritten.

    Coded slices never hold three zero bytes in a row, yet decoders often turn such a run into a
    frame without complaint. Zeros at the very end may be padding, and are left to the decoder.
    """
    if int.from_bytes(packet[:prefix]) > len(packet):
        return True
    if _HOLE not in packet:
        return False
    if packet.startswith(_HOLE):
        return True
    slices = (unit for unit in _units(packet, prefix) if _is_slice(codec, unit))
    return any(_HOLE in unit.rstrip(b"\0") for unit in slices)


def _is_slice(codec: str, unit: bytes) -> bool:
    if codec == "h264":
        return _h264_type(unit) in (_H264_SLICE, _H264_IDR_SLICE)
    return _hevc_type(unit) < _HEVC_VPS


def ends_in_repeated_bytes(packet: bytes) -> bool:
    return packet.endswith(packet[-1:] * 4)


def is_unreferenced(codec: str, packet: bytes, prefix: int) -> bool:
    """Whether an H.264 or MPEG-4 packet is just one slice or frame that no other frame refers to."""
    if codec == "mpeg4":
        return _MPEG4_B_FRAME.match(packet) is not None
    return _is_one_unit(packet, prefix) and packet[prefix] == _H264_SLICE


def _is_one_unit(packet: bytes, prefix: int) -> bool:
    return 0 < int.from_bytes(packet[:prefix]) == len(packet) - prefix


def parameters(codec: str, packet: bytes, prefix: int) -> list[bytes]:
    """Find the parts of a packet that stay in force: parameter sets, and the name of its encoder."""
    if codec == "mpeg4":
        if packet.startswith((_MPEG4_FRAME, _MPEG4_GROUP)):
            return []
        return [packet.partition(_MPEG4_FRAME)[0].partition(_MPEG4_GROUP)[0]]
    if not prefix:
        return []
    if _is_one_unit(packet, prefix) and _is_slice(codec, packet[prefix : prefix + 1]):
        return []  # Most packets are like this, and need not be split.
    if codec == "hevc":
        return [x for x in _units(packet, prefix) if _HEVC_VPS <= _hevc_type(x) <= _HEVC_PPS]
    return [x for x in _units(packet, prefix) if _is_h264_parameter(x)]


def _is_h264_parameter(unit: bytes) -> bool:
    kind = _h264_type(unit)
    return kind in (_H264_SPS, _H264_PPS) or (kind == _H264_SEI and _X264_NAME in unit)


def may_have_placeholders(codec: str, extradata: bytes) -> bool:
    """Whether a tiny packet may show no frame. FFmpeg's own MPEG-4 encoder writes none such."""
    return codec == "mpeg4" and _MPEG4_USER_DATA + b"Lavc" not in extradata


def can_skip_unreferenced(codec: str, extradata: bytes) -> bool:
    """Whether dropping what FFmpeg calls non-reference frames leaves all others as they are.

    In HEVC that mark only speaks for a frame's own temporal layer, so there must be just one layer.
    """
    if codec != "hevc":
        return codec in ("h264", "mpeg4", "mpeg2video", "mpeg1video")
    if length_prefix(codec, extradata):
        return (extradata[21] >> 3) & 7 == 1
    units = (unit for unit in extradata.split(_START_CODE) if len(unit) > 2)
    extra_layers = {(unit[2] >> 1) & 7 for unit in units if unit[0] >> 1 == _HEVC_SPS}
    return extra_layers == {0}


def ordinary_h264_size(extradata: bytes, first_packet: bytes) -> tuple[int, int] | None:
    """Find the height and width of an H.264 stream, if a decoded frame would tell no more.

    Such a stream starts with an IDR frame, is progressive and SDR, and has square, upright pixels.
    """
    prefix = length_prefix("h264", extradata)
    if not prefix or len(extradata) < 9 or extradata[5] & 31 != 1:
        return None
    sequence_parameters = next(_units(extradata[6:], 2), b"")
    try:
        for unit in _units(first_packet, prefix):
            kind = _h264_type(unit)
            if kind == _H264_SLICE:
                return None
            if kind == _H264_SEI and _SEI_THAT_CHANGE_DISPLAY & set(_sei_types(_payload(unit))):
                return None
            if kind == _H264_SPS:
                sequence_parameters = unit
        return _h264_size(BitReader(_payload(sequence_parameters)))
    except (ValueError, IndexError):
        return None


def _sei_types(payload: bytes) -> Iterator[int]:
    """Yield the type of each message. A type and a size are each the sum of a run of bytes."""
    position = 0
    while position + 2 < len(payload):
        numbers = []
        for _ in ("type", "size"):
            start = position
            while payload[position] == 255:
                position += 1
            position += 1
            numbers.append(sum(payload[start:position]))
        kind, size = numbers
        yield kind
        position += size


def _h264_size(bits: BitReader) -> tuple[int, int] | None:
    """Parse a sequence parameter set. Return `None` unless it is an ordinary one."""
    profile = bits.read(24) >> 16
    bits.golomb()  # id
    chroma_format = 1
    if profile in _H264_HIGH_PROFILES:
        chroma_format, _ = _h264_chroma_and_lossless(bits)
        if bits.read():  # scaling matrices
            return None
    bits.golomb()  # frame number length
    order_type = bits.golomb()
    if order_type == 1:
        return None
    if order_type == 0:
        bits.golomb()  # order count length
    bits.golomb()  # reference frames
    bits.read()  # gaps allowed
    width = 16 * (bits.golomb() + 1)
    height = 16 * (bits.golomb() + 1)
    if not bits.read():  # frames only, no fields
        return None
    bits.read()  # direct inference
    if bits.read():  # cropping
        width -= (bits.golomb() + bits.golomb()) * (2 if chroma_format in (1, 2) else 1)
        height -= (bits.golomb() + bits.golomb()) * (2 if chroma_format == 1 else 1)
    has_display_info = bits.read()
    if has_display_info and not _h264_is_square_sdr(bits):
        return None
    return height, width


def _h264_chroma_and_lossless(bits: BitReader) -> tuple[int, bool]:
    """Parse the fields that only the high profiles have, up to the scaling matrices."""
    chroma_format = bits.golomb()
    if chroma_format == 3:
        bits.read()  # separate planes
    bits.skip_golombs(2)  # bit depths
    return chroma_format, bool(bits.read())


def _h264_is_square_sdr(bits: BitReader) -> bool:
    """Parse the display information (VUI) as far as the colour description."""
    aspect = bits.read(8) if bits.read() else _SQUARE_ASPECT
    if aspect == _EXPLICIT_ASPECT:
        across, down = bits.read(16), bits.read(16)
        if abs(across - down) > NEARLY_SQUARE * down:
            return False
    elif aspect > _SQUARE_ASPECT:
        return False
    if bits.read():
        bits.read()  # overscan
    has_colour_description = bits.read() and bits.read(5) & 1
    if not has_colour_description:
        return True
    transfer = (bits.read(24) >> 8) & 255
    return transfer in _SDR_TRANSFERS


def h264_coding(extradata: bytes, first_packet: bytes) -> tuple[bool, bool]:
    """Whether an H.264 stream is lossless, and whether it is grey."""
    if length_prefix("h264", extradata):
        parameters = next(_units(extradata[6:], 2), b"")
    else:
        units = (extradata + first_packet).split(_START_CODE)
        parameters = next((unit for unit in units if unit and _h264_type(unit) == _H264_SPS), b"")
    bits = BitReader(_payload(parameters[:32]))
    try:
        if bits.read(24) >> 16 not in _H264_HIGH_PROFILES:
            return False, False
        bits.golomb()  # id
        chroma_format, is_lossless = _h264_chroma_and_lossless(bits)
        return is_lossless, chroma_format == 0
    except ValueError:
        return False, False


def is_lossless_hevc(extradata: bytes, first_packet: bytes) -> bool:
    """Whether the picture parameter set lets blocks bypass quantisation (H.265, 7.3.2.3)."""
    units = _hevc_units(extradata, first_packet)
    parameters = next((unit for unit in units if unit and unit[0] >> 1 == _HEVC_PPS), b"")
    bits = BitReader(_payload(parameters[1:32]))
    try:
        bits.skip_golombs(2)  # ids
        bits.read(7)  # slice flags
        bits.skip_golombs(3)  # reference counts, QP
        bits.read(2)  # intra flags
        if bits.read():  # QP deltas
            bits.golomb()
        bits.skip_golombs(2)  # chroma offsets
        bits.read(3)  # weighted prediction
        return bool(bits.read())
    except ValueError:
        return False


def _hevc_units(extradata: bytes, first_packet: bytes) -> Iterator[bytes]:
    prefix = length_prefix("hevc", extradata)
    if not prefix:
        yield from (extradata + first_packet).split(_START_CODE)
        return
    position = 23  # Each array of the header has a type and a count, and then its units.
    while position + 3 < len(extradata):
        count = int.from_bytes(extradata[position + 1 : position + 3])
        position += 3
        for unit in islice(_units(extradata[position:], 2), count):
            position += 2 + len(unit)
            yield unit
    yield from _units(first_packet, prefix)


def is_lossless_vp9(keyframe: bytes) -> bool:
    """Whether a keyframe has no quantisation (VP9 bitstream specification, 6.2)."""
    bits = BitReader(keyframe[:64])
    try:
        profile = (bits.read(3) & 1) + 2 * bits.read()
        if profile == 3:
            bits.read()  # reserved
        if bits.read(2):  # It repeats a frame, or is no keyframe.
            return False
        is_error_resilient = bits.read(2) & 1
        bits.read(24)  # sync code
        if profile >= 2:
            bits.read()  # bit depth
        is_rgb = bits.read(3) == 7
        if not is_rgb:
            bits.read()  # range
        if profile in (1, 3):
            bits.read(1 if is_rgb else 3)  # subsampling, reserved
        bits.read(32)  # size
        if bits.read():
            bits.read(32)  # rendered size
        if not is_error_resilient:
            bits.read(2)  # context flags
        bits.read(2 + 9)  # context index, loop filter
        if bits.read() and bits.read():  # loop filter deltas
            for _ in range(6):
                if bits.read():
                    bits.read(7)
        return bits.read(8 + 3) == 0  # base_q_idx, and whether any delta follows
    except ValueError:
        return False


def frames_shown(codec: str, packet: bytes) -> int | None:
    """Count the frames that a VP8, VP9 or MPEG-4 packet shows. Return `None` if that is unclear."""
    if codec == "vp8":
        return (packet[0] >> 4) & 1
    if codec == "mpeg4":
        has_one_frame = packet.count(_MPEG4_FRAME) == 1
        return 1 if has_one_frame and len(packet) > MPEG4_PLACEHOLDER_BYTES else None
    try:
        headers = (BitReader(packet[at : at + 2]) for at in _vp9_frame_starts(packet))
        return sum(map(_vp9_is_shown, headers))
    except ValueError:
        return None


def _vp9_frame_starts(packet: bytes) -> Iterator[int]:
    """Yield each frame's position. A packet with several ends in a table of their sizes."""
    marker = packet[-1]
    count = (marker & 7) + 1
    size_bytes = ((marker >> 3) & 3) + 1
    table = packet[-2 - count * size_bytes :]
    if marker >> 5 != 6 or table[0] != marker:
        count = 1
    position = 0
    for frame in range(count):
        yield position
        position += int.from_bytes(table[1 + frame * size_bytes :][:size_bytes], "little")


def _vp9_is_shown(bits: BitReader) -> int:
    if bits.read(2) != 2:
        raise ValueError("no frame marker")
    if bits.read(2) == 3:  # The last profile has one more bit.
        bits.read()
    shows_earlier_frame = bits.read()
    return shows_earlier_frame or bits.read(2) & 1

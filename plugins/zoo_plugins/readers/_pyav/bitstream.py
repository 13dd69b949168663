"""The few facts that are cheaper to read from a packet's header than to get from a decoder."""

from collections.abc import Iterator
from itertools import islice

_START_CODE = b"\0\0\1"
_HOLE = bytes(32)
_H264_HIGH_PROFILES = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)
_H264_SLICE, _H264_SEI, _H264_SPS, _H264_PPS = 1, 6, 7, 8
_H264_USER_DATA = bytes([_H264_SEI, 5])
_SEI_ORIENTATION, _SEI_OTHER_TRANSFER = 47, 147
_SQUARE, _EXPLICIT_ASPECT = 1, 255
_SDR_TRANSFERS = (1, 2, 4, 5, 6, 7, 13, 14, 15)
_HEVC_VPS, _HEVC_SPS, _HEVC_PPS = 32, 33, 34
NEARLY_SQUARE = 0.01
"""Scaling 16:9 to 854×480 leaves pixels of 1280:1281, which nobody would call stretched."""
MPEG4_PLACEHOLDER_BYTES = 8
"""An MPEG-4 packet up to this size may say "no picture", or stand in for a packed one."""


class Bits:
    def __init__(self, data: bytes) -> None:
        self._value, self._left = int.from_bytes(data), 8 * len(data)

    def take(self, count: int = 1) -> int:
        self._left -= count
        return self._value >> self._left & ((1 << count) - 1)  # Past the end: a ValueError.

    def golomb(self) -> int:
        zeros = 0
        while not self.take():
            zeros += 1
        return (1 << zeros) - 1 + self.take(zeros)


def length_prefix(codec: str, extradata: bytes) -> int:
    """The bytes of length before each NAL unit, or 0 for a stream that has no such prefixes."""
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


def has_hole(codec: str, packet: bytes, prefix: int) -> bool:
    """Whether an H.264 or HEVC packet was partly overwritten.

    Coded slices never hold three zero bytes in a row, yet decoders often turn such a run into a
    picture without complaint. Zeros at the very end may be padding, and are left to the decoder.
    """
    if int.from_bytes(packet[:prefix]) > len(packet):
        return True
    if _HOLE not in packet:
        return False
    return packet.startswith(_HOLE) or any(
        _HOLE in unit.rstrip(b"\0")
        for unit in _units(packet, prefix)
        if (unit[0] & 31 in (1, 5) if codec == "h264" else unit[0] >> 1 & 63 < 32)
    )


def is_unreferenced_h264(packet: memoryview, prefix: int) -> bool:
    """Whether a packet is one slice that no other frame refers to."""
    is_one_unit = 0 < int.from_bytes(packet[:prefix]) == len(packet) - prefix
    return is_one_unit and packet[prefix] == _H264_SLICE


def sets_parameters(codec: str, packet: bytes, prefix: int) -> bool:
    """Whether an H.264 or HEVC packet has a parameter set, or names its encoder."""
    if int.from_bytes(packet[:prefix]) + prefix == len(packet):
        heads = [packet[prefix : prefix + 2]]
    else:
        heads = [unit[:2] for unit in _units(packet, prefix)]
    if codec == "hevc":
        return any(_HEVC_VPS <= head[0] >> 1 & 63 <= _HEVC_PPS for head in heads if head)
    return any(x == _H264_USER_DATA or x[0] & 31 in (_H264_SPS, _H264_PPS) for x in heads if x)


def ends_in_filling(packet: bytes) -> bool:
    return packet.endswith(packet[-1:] * 4)


def h264_plain_size(extradata: bytes, first_packet: bytes) -> tuple[int, int] | None:
    """The height and width of an H.264 stream of which a decoded frame would tell no more.

    It starts with an IDR picture, is progressive and not HDR, and has square, upright pixels.
    """
    prefix = length_prefix("h264", extradata)
    if not prefix or len(extradata) < 9 or extradata[5] & 31 != 1:
        return None
    parameters = next(_units(extradata[6:], 2), b"")
    try:
        for unit in _units(first_packet, prefix):
            if unit[0] & 31 == _H264_SPS:
                parameters = unit
            elif unit[0] & 31 == _H264_SLICE or (
                unit[0] & 31 == _H264_SEI
                and {_SEI_ORIENTATION, _SEI_OTHER_TRANSFER} & set(_sei_types(_payload(unit)))
            ):
                return None
        return _h264_size(Bits(_payload(parameters)))
    except (ValueError, IndexError):
        return None


def h264_coding(extradata: bytes, first_packet: bytes) -> tuple[bool, bool]:
    """Whether an H.264 stream is lossless, and whether it is grey."""
    if length_prefix("h264", extradata):
        parameters = next(_units(extradata[6:], 2), b"")
    else:
        units = (extradata + first_packet).split(b"\0\0\1")
        parameters = next((unit for unit in units if unit and unit[0] & 31 == _H264_SPS), b"")
    bits = Bits(_payload(parameters[:32]))
    try:
        if bits.take(24) >> 16 not in _H264_HIGH_PROFILES:
            return False, False
        _, chroma = bits.golomb(), bits.golomb()
        bits.take(chroma == 3), bits.golomb(), bits.golomb()  # separate planes, depths
        return bool(bits.take()), chroma == 0
    except ValueError:
        return False, False


def is_lossless_hevc(extradata: bytes, first_packet: bytes) -> bool:
    """Whether the picture parameter set lets blocks bypass quantisation (H.265, 7.3.2.3)."""
    units = _hevc_units(extradata, first_packet)
    parameters = next((unit for unit in units if unit and unit[0] >> 1 == _HEVC_PPS), b"")
    bits = Bits(_payload(parameters[1:32]))
    try:
        bits.golomb(), bits.golomb(), bits.take(7)  # ids, flags of slices
        bits.golomb(), bits.golomb(), bits.golomb(), bits.take(2)  # references, QP, intra flags
        if bits.take():  # QP deltas
            bits.golomb()
        bits.golomb(), bits.golomb(), bits.take(3)  # chroma offsets, weighted prediction
        return bool(bits.take())
    except ValueError:
        return False


def _hevc_units(extradata: bytes, first_packet: bytes) -> Iterator[bytes]:
    if not (prefix := length_prefix("hevc", extradata)):
        yield from (extradata + first_packet).split(_START_CODE)
        return
    position = 23  # Each array of the header has a kind and a count, and then its units.
    while position + 3 < len(extradata):
        count, position = int.from_bytes(extradata[position + 1 : position + 3]), position + 3
        for unit in islice(_units(extradata[position:], 2), count):
            position += 2 + len(unit)
            yield unit
    yield from _units(first_packet, prefix)


def is_lossless_vp9(keyframe: bytes) -> bool:
    """Whether a keyframe has no quantisation (VP9 bitstream specification, 6.2)."""
    bits = Bits(keyframe[:64])
    try:
        profile = (bits.take(3) & 1) + 2 * bits.take()
        bits.take(profile == 3)
        if bits.take(2):  # It repeats a frame, or is no keyframe.
            return False
        is_resilient = bits.take(2) & 1
        bits.take(24 + (profile >= 2))  # sync code, depth
        is_rgb = bits.take(3) == 7
        bits.take((not is_rgb) + profile % 2 * (1 if is_rgb else 3))  # range, subsampling
        bits.take(32), bits.take(32 * bits.take())  # size, rendered size
        bits.take(2 * (not is_resilient) + 2 + 9)  # contexts, loop filter
        if bits.take() and bits.take():  # deltas of the loop filter
            for _ in range(6):
                bits.take(7 * bits.take())
        return bits.take(8 + 3) == 0  # base_q_idx, and whether any delta follows
    except ValueError:
        return False


def _payload(unit: bytes) -> bytes:
    return unit[1:].replace(b"\0\0\3", b"\0\0")


def _sei_types(payload: bytes) -> Iterator[int]:
    position = 0
    while position + 2 < len(payload):
        numbers = []
        for _ in ("type", "size"):
            start = position
            while payload[position] == 255:
                position += 1
            position += 1
            numbers.append(sum(payload[start:position]))
        yield numbers[0]
        position += numbers[1]


def _h264_size(bits: Bits) -> tuple[int, int] | None:
    """Follows the syntax of a sequence parameter set as far as the colour description."""
    profile, chroma = bits.take(24) >> 16, 1
    bits.golomb()  # id
    if profile in _H264_HIGH_PROFILES:
        chroma = bits.golomb()
        if chroma == 3:
            bits.take()  # separate planes
        bits.golomb(), bits.golomb(), bits.take()  # depths, lossless
        if bits.take():  # scaling matrices
            return None
    bits.golomb()  # frame number length
    order_type = bits.golomb()
    if order_type == 1:
        return None
    if order_type == 0:
        bits.golomb()  # order count length
    bits.golomb(), bits.take()  # references, gaps
    width, height = 16 * (bits.golomb() + 1), 16 * (bits.golomb() + 1)
    if not bits.take():  # may hold fields
        return None
    bits.take()  # direct inference
    if bits.take():
        width -= (bits.golomb() + bits.golomb()) * (2 if chroma in (1, 2) else 1)
        height -= (bits.golomb() + bits.golomb()) * (2 if chroma == 1 else 1)
    return (height, width) if not bits.take() or _h264_is_plainly_shown(bits) else None


def _h264_is_plainly_shown(bits: Bits) -> bool:
    if bits.take() and (aspect := bits.take(8)) > _SQUARE:
        if aspect != _EXPLICIT_ASPECT:
            return False
        across, down = bits.take(16), bits.take(16)
        if abs(across - down) > NEARLY_SQUARE * down:
            return False
    if bits.take():
        bits.take()  # overscan
    has_colours = bits.take() and bits.take(5) & 1
    return not has_colours or bits.take(24) >> 8 & 255 in _SDR_TRANSFERS


def may_skip_unreferenced(codec: str, extradata: bytes) -> bool:
    """Whether dropping what FFmpeg calls non-reference frames leaves all others as they are.

    In HEVC that mark only speaks for a picture's own temporal layer, so there must be just one.
    """
    if codec != "hevc":
        return codec in ("h264", "mpeg4", "mpeg2video", "mpeg1video")
    if length_prefix(codec, extradata):
        return extradata[21] >> 3 & 7 == 1
    units = (unit for unit in extradata.split(_START_CODE) if len(unit) > 2)
    return {unit[2] >> 1 & 7 for unit in units if unit[0] >> 1 == _HEVC_SPS} == {0}


def pictures_shown(codec: str, packet: bytes) -> int | None:
    """How many pictures a VP8, VP9 or MPEG-4 packet shows, or `None` if that is unclear."""
    if codec == "vp8":
        return packet[0] >> 4 & 1
    if codec == "mpeg4":
        plain = len(packet) > MPEG4_PLACEHOLDER_BYTES and packet.count(_START_CODE + b"\xb6") == 1
        return 1 if plain else None
    try:
        return sum(_vp9_is_shown(Bits(packet[at : at + 2])) for at in _vp9_frame_starts(packet))
    except ValueError:
        return None


def _vp9_frame_starts(packet: bytes) -> Iterator[int]:
    marker = packet[-1]
    count, width = (marker & 7) + 1, (marker >> 3 & 3) + 1
    table = packet[-2 - count * width :]
    position = 0
    for frame in range(count if marker >> 5 == 6 and table[0] == marker else 1):
        yield position
        position += int.from_bytes(table[1 + frame * width :][:width], "little")


def _vp9_is_shown(bits: Bits) -> int:
    if bits.take(2) != 2:
        raise ValueError("no frame marker")
    if bits.take(2) == 3:  # The last profile has one more bit.
        bits.take()
    shows_earlier_frame = bits.take()
    return shows_earlier_frame or bits.take(2) & 1

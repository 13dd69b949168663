"""What the segments before a JPEG's pixel data say."""

import struct
from collections.abc import Iterator

_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE, _HUFFMAN, _SCAN = b"\xff\xc0", b"\xff\xc4", b"\xff\xda"
_JFIF, _COMMENT, _QUANTISATION, _RESTARTS = b"\xff\xe0", b"\xff\xfe", b"\xff\xdb", b"\xff\xdd"
_PLAIN = (_HUFFMAN, _JFIF, _COMMENT, _QUANTISATION, _RESTARTS)
_HOLE = bytes(256)


def _segments(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each marker with its content. The last has all the rest, and is the scan if all is well."""
    position = len(_START)
    while (marker := data[position : position + 2]).startswith(b"\xff") and marker != _SCAN:
        end = position + 2 + int.from_bytes(data[position + 2 : position + 4])
        yield marker, data[position + 4 : end]
        position = end
    yield marker, data[position:]


def plain_size(data: bytes) -> tuple[int, int] | None:
    """The size of a baseline colour JPEG with nothing that changes how it is shown."""
    if not data.startswith(_START):
        return None
    others = [(marker, content) for marker, content in _segments(data) if marker not in _PLAIN]
    if [marker for marker, _ in others] != [_BASELINE, _SCAN] or len(header := others[0][1]) < 6:
        return None
    depth, height, width, channels = struct.unpack_from(">BHHB", header)
    return (height, width) if (depth, channels) == (8, 3) and height and width else None


def has_hole(data: bytes) -> bool:
    """Decoders turn zeros into a picture. They are sound only if they code for empty blocks."""
    if not data.startswith(_START) or _HOLE not in data:
        return False
    *segments, (_, scan) = _segments(data)
    zeros_end_a_block = False
    for marker, tables in segments:
        while marker == _HUFFMAN and len(tables) > 17:
            zeros_end_a_block |= tables[0] >> 4 == 1 and tables[17] == 0 and tables[0] & 15 == 0
            tables = tables[17 + sum(tables[1:17]) :]
    is_baseline = _BASELINE in dict(segments)
    return is_baseline and not zeros_end_a_block and _HOLE in scan.partition(_END)[0]

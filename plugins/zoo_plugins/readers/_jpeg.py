"""Parses the segments before a JPEG's pixel data."""

import struct
from collections.abc import Iterator

_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE, _HUFFMAN, _SCAN = b"\xff\xc0", b"\xff\xc4", b"\xff\xda"
_JFIF, _COMMENT, _QUANTISATION, _RESTARTS = b"\xff\xe0", b"\xff\xfe", b"\xff\xdb", b"\xff\xdd"
_PLAIN = (_HUFFMAN, _JFIF, _COMMENT, _QUANTISATION, _RESTARTS)
_FIRST_AC_TABLE, _END_OF_BLOCK = 0x10, 0
_HOLE = bytes(256)


def _segments(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each marker and its content. The last runs to the end, and is normally the scan."""
    position = len(_START)
    marker = data[position : position + 2]
    while marker.startswith(b"\xff") and marker != _SCAN:
        end = position + 2 + int.from_bytes(data[position + 2 : position + 4])
        yield marker, data[position + 4 : end]
        position = end
        marker = data[position : position + 2]
    yield marker, data[position:]


def plain_size(data: bytes) -> tuple[int, int] | None:
    """Find the size of a JPEG, if it is baseline colour and nothing changes how it is displayed."""
    if not data.startswith(_START):
        return None
    others = [(marker, content) for marker, content in _segments(data) if marker not in _PLAIN]
    if [marker for marker, _ in others] != [_BASELINE, _SCAN]:
        return None
    _, header = others[0]
    if len(header) < 6:
        return None
    depth, height, width, channels = struct.unpack_from(">BHHB", header)
    return (height, width) if (depth, channels) == (8, 3) and height and width else None


def has_hole(data: bytes) -> bool:
    """Whether a run of zeros has overwritten pixel data, which decoders accept without complaint.

    Such a run is legitimate only if zero bits are the code for the end of a block.
    """
    if not data.startswith(_START) or _HOLE not in data:
        return False
    *segments, (_, scan) = _segments(data)
    zeros_end_a_block = False
    for marker, tables in segments:
        while marker == _HUFFMAN and len(tables) > 17:
            # Byte 17 is the symbol of a table's first code, which is all zeros.
            zeros_end_a_block |= tables[0] == _FIRST_AC_TABLE and tables[17] == _END_OF_BLOCK
            tables = tables[17 + sum(tables[1:17]) :]
    is_baseline = _BASELINE in dict(segments)
    return is_baseline and not zeros_end_a_block and _HOLE in scan.partition(_END)[0]

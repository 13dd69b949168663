"""The delays of an animation's frames. Pillow tells them only by decoding every frame."""

import io
import struct
from collections.abc import Iterator

from zoo_core import DecodeError
from zoo_kit.content import PNG, png_chunks
from zoo_kit.errors import CutOff

_STRAY_ZEROS = 4


def delays(data: bytes) -> Iterator[float]:
    """In seconds, as stored. An error means that the last frame given may not be whole."""
    try:
        if data.startswith(PNG):
            yield from _apng(data)
        elif data.startswith(b"GIF8"):
            yield from _gif(data)
        else:
            yield from _webp(data)
    except (IndexError, struct.error):
        raise CutOff("the file is cut short") from None


def _gif(data: bytes) -> Iterator[float]:
    def palette(flags: int) -> int:
        return 3 << (flags & 7) + 1 if flags & 128 else 0

    position, delay, strays = 13 + palette(data[10]), 0, 0
    while position != len(data) and (kind := data[position]) != ord(";"):
        if kind == ord("!"):
            if data[position + 1] == 0xF9:
                (delay,) = struct.unpack_from("<H", data, position + 4)
            position += 2
        elif kind == ord(","):
            yield delay / 100
            position, delay = position + 11 + palette(data[position + 9]), 0
        elif kind == 0 and strays < _STRAY_ZEROS:  # Some encoders end a block twice.
            position, strays = position + 1, strays + 1
            continue
        else:
            raise DecodeError("it is damaged")
        while length := data[position]:
            position += length + 1
        position, strays = position + 1, 0


def _apng(data: bytes) -> Iterator[float]:
    file = io.BytesIO(data)
    for kind, _ in png_chunks(file):
        if kind == b"fcTL":
            numerator, denominator = struct.unpack(">20xHH", file.read(24))
            yield numerator / (denominator or 100)
        elif kind == b"IEND":
            return
    raise CutOff("it is damaged or cut short")


def _webp(data: bytes) -> Iterator[float]:
    position, end = 12, int.from_bytes(data[4:8], "little") + 8
    while position < end:
        kind, length = struct.unpack_from("<4sI", data, position)
        if kind == b"ANMF":
            yield int.from_bytes(data[position + 20 : position + 23], "little") / 1000
        elif not kind[:3].isalnum():
            raise DecodeError("it is damaged")
        position += 8 + length + length % 2

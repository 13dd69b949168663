"""The `gif` reader: GIF, animated WebP and APNG."""

import io
import struct
from collections.abc import Iterator
from functools import partial

import numpy as np
from PIL import Image

from zoo_core import DecodeError, VideoInfo, View
from zoo_kit import content, limits, pictures
from zoo_kit.errors import CutOff, Unsupported
from zoo_kit.files import PathLike
from zoo_kit.readers import STILL_FPS, WHITE, BaseReader, Colour, Slot, open_media, write_view

_ZERO_DELAY_SECONDS = 0.1
"""Browsers show a frame with no delay for this long."""
_MAX_STRAY_ZEROS = 4


class AnimationReader(BaseReader):
    from_pictures = True
    codec = "pictures"

    def __init__(self, path: PathLike, background: Colour | None = WHITE) -> None:
        super().__init__(path)
        self._background = background or WHITE
        with open_media(self.path) as file:
            kind = content.of_file(file)
            if kind == "video":
                raise Unsupported(f"{self.path}: it is not a GIF, WebP or APNG; try reader='pyav'")
            file.seek(0)
            self._data = file.read()
        self._damage: DecodeError | None = None
        seconds = self._durations() if kind == "animation" else []
        with pictures.decoding(self.path):
            self._image = self._open_at_start()
            size = pictures.shown_size(self._image)
        # An APNG may start with an image that is only for programs which cannot animate.
        self._first = 1 if seconds and self._image.info.get("default_image") else 0
        self.is_still = len(seconds) <= 1
        if self.is_still:
            self.info = VideoInfo(1, STILL_FPS, *size)
        else:
            clock = partial(np.cumsum, [0.0, *seconds[:-1]])
            fps = len(seconds) / sum(seconds)
            last = seconds[-1] if len(set(seconds)) > 1 else None
            self.info = VideoInfo(len(seconds), fps, *size, clock=clock, last_duration=last)

    def _durations(self) -> list[float]:
        seconds = []
        try:
            for delay in _delays(self._data):
                seconds.append(delay or _ZERO_DELAY_SECONDS)
        except DecodeError as error:
            self._damage = type(error)(error)  # The error's traceback would keep this reader alive.
        return seconds

    def _open_at_start(self) -> Image.Image:
        return pictures.open_picture(self.path, io.BytesIO(self._data))

    def write_frames(self, wanted: list[int], view: View, slot: Slot) -> None:
        if self._damage and wanted[-1] == self.info.num_frames - 1:
            raise type(self._damage)(f"{self.path}: cannot give frame {wanted[-1]}: {self._damage}")
        # Each frame is drawn over those before it, so only a pass from the start is sure.
        image = self._image
        self._image = self._open_at_start()  # After a failure, the next read starts from this.
        with pictures.decoding(self.path):
            if image.tell() > wanted[0] + self._first:
                image = self._open_at_start()
            for index in wanted:
                while image.tell() < index + self._first:
                    image.seek(image.tell() + 1)
                    limits.check_frame(self.path, image.height, image.width)
                write_view(pictures.shown(image, self._background), view, slot(index))
        self._image = image

    def close(self) -> None:
        super().close()
        self._image.close()
        self._data = b""


def _delays(data: bytes) -> Iterator[float]:
    """Yield each frame's delay in seconds. Pillow tells them only by decoding every frame.

    After an error, the frame whose delay came last may not be whole.
    """
    try:
        if data.startswith(content.PNG):
            yield from _apng_delays(data)
        elif data.startswith(b"GIF8"):
            yield from _gif_delays(data)
        else:
            yield from _webp_delays(data)
    except (IndexError, struct.error):
        raise CutOff("the file is cut short") from None


def _gif_delays(data: bytes) -> Iterator[float]:
    position = 13 + _gif_palette_bytes(data[10])
    delay = stray_zeros = 0
    while position != len(data) and data[position] != ord(";"):
        kind = data[position]
        if kind == ord("!"):  # An extension starts. The one numbered 0xF9 has the next delay.
            if data[position + 1] == 0xF9:
                (delay,) = struct.unpack_from("<H", data, position + 4)
            position += 2
        elif kind == ord(","):  # A frame starts.
            yield delay / 100
            delay = 0
            position += 11 + _gif_palette_bytes(data[position + 9])
        elif kind == 0 and stray_zeros < _MAX_STRAY_ZEROS:  # Some encoders end a block twice.
            position += 1
            stray_zeros += 1
            continue
        else:
            raise DecodeError("it is damaged")
        while data[position]:  # Each sub-block starts with its length, and the last is empty.
            position += data[position] + 1
        position += 1
        stray_zeros = 0


def _gif_palette_bytes(flags: int) -> int:
    has_palette = flags & 128
    return 3 * 2 ** ((flags & 7) + 1) if has_palette else 0


def _apng_delays(data: bytes) -> Iterator[float]:
    file = io.BytesIO(data)
    for kind, _ in content.png_chunks(file):
        if kind == b"fcTL":
            numerator, denominator = struct.unpack(">20xHH", file.read(24))
            yield numerator / (denominator or 100)
        elif kind == b"IEND":
            return
    raise CutOff("it is damaged or cut short")


def _webp_delays(data: bytes) -> Iterator[float]:
    position = 12
    end = int.from_bytes(data[4:8], "little") + 8
    while position < end:
        kind, length = struct.unpack_from("<4sI", data, position)
        if kind == b"ANMF":
            yield int.from_bytes(data[position + 20 : position + 23], "little") / 1000
        elif not kind[:3].isalnum():
            raise DecodeError("it is damaged")
        position += 8 + length + length % 2

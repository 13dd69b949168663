"""The `image` reader: an image, or a folder of frames."""

import io
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo_core import DecodeError, MetadataError, VideoInfo, View
from zoo_kit import files, media, pictures
from zoo_kit.content import PNG, of_file
from zoo_kit.errors import Unsupported
from zoo_kit.readers import (
    STILL_FPS,
    WHITE,
    BaseReader,
    ClipWriter,
    Colour,
    Pixels,
    Slot,
    Statistics,
    Target,
    read_media,
)

from . import _jpeg, _png

_FILES_AT_ONCE = 32


class ImageReader(BaseReader):
    from_pictures = True
    codec = "pictures"
    is_deep = False
    """Whether the first image is grey with more than eight bits."""

    def __init__(self, path: files.PathLike, background: Colour | None = WHITE) -> None:
        super().__init__(path)
        self._background = background or WHITE
        self.is_still = not files.is_folder(self.path)
        self._names = ["."] if self.is_still else files.frames_in(self.path)
        if not self._names:
            raise DecodeError(f"{self.path}: the folder holds no frames ({', '.join(media.STILL)})")
        numbering = None if self.is_still else partial(media.numbers_in, self._names)
        self._jpeg = _jpeg.PlainDecoder()
        self.info = VideoInfo(len(self._names), STILL_FPS, *self._first_size(), numbering=numbering)

    def _first_size(self) -> tuple[int, int]:
        path = files.join(self.path, self._names[0])
        data = read_media(path)
        size = _png.plain_size(path, data) or self._jpeg.size(path, data)
        if size:
            return size
        file = io.BytesIO(data)
        content = of_file(file) if self.is_still else "still"
        if content != "still":
            other = "gif" if content == "animation" else "pyav"
            raise Unsupported(f"{path}: it is not a still image; try reader={other!r}")
        with pictures.decoding(path), pictures.open_picture(path, file) as image:
            self.is_deep = image.mode.startswith(("I", "F"))
            return pictures.shown_size(image)

    def read_levels(self, indices: Sequence[int]) -> tuple[NDArray[Any], int]:
        """Return the stored values `(T, H, W)` of grey images, and their number of bits."""
        frames = []
        for index in indices:
            path = files.join(self.path, self._names[index])
            file = io.BytesIO(read_media(path))
            with pictures.decoding(path), pictures.open_picture(path, file) as image:
                if not image.mode.startswith(("I", "F")) and image.mode != "L":
                    cause = f"depth needs one channel of grey, and its mode is {image.mode}"
                    raise MetadataError(f"{path}: {cause}")
                frames.append(np.asarray(pictures.upright(image)))
        return np.stack(frames), 8 * frames[0].itemsize

    def write_frames(self, wanted: list[int], view: View, slot: Slot) -> None:
        self.write_views([(wanted, view, map(slot, wanted))])

    def write_views(self, targets: Sequence[Target], statistics: Statistics | None = None) -> None:
        writer = ClipWriter(targets, statistics)
        wanted = writer.wanted
        # Reading many files before decoding them is kinder to the CPU's cache, and overlaps requests.
        for start in range(0, len(wanted), _FILES_AT_ONCE):
            indices = wanted[start : start + _FILES_AT_ONCE]
            paths = [files.join(self.path, self._names[index]) for index in indices]
            for index, path, data in zip(indices, paths, files.each(read_media, paths)):
                if _jpeg.has_hole(data):
                    raise DecodeError(f"{path}: it is damaged: there is a hole in it")
                if not self._jpeg.write(path, data, writer, index):
                    writer.write(index, _png.decode(path, data) or self._with_pillow(path, data))

    def _with_pillow(self, path: str, data: bytes) -> Pixels:
        with pictures.decoding(path), pictures.open_picture(path, io.BytesIO(data)) as image:
            pixels = pictures.shown(image, self._background)
        if data.startswith(PNG):
            with pictures.decoding(path):
                pictures.open_picture(path, io.BytesIO(data)).verify()
        return pixels

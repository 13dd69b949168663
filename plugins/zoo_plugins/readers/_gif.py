"""The `gif` reader: GIF, animated WebP and APNG."""

import io
from functools import partial

import numpy as np
from PIL import Image

from zoo_core import DecodeError, VideoInfo
from zoo_core._view import View
from zoo_plugins._storage import PathLike
from zoo_plugins.readers import _limits as limits
from zoo_plugins.readers import _pictures as pictures
from zoo_plugins.readers._base import STILL_FPS, BaseReader, Slot, open_media, write_view
from zoo_plugins.readers._content import reader_for_content
from zoo_plugins.readers._delays import Broken, delays

_ZERO_DELAY_SECONDS = 0.1


class AnimationReader(BaseReader):
    from_pictures = True

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        with open_media(self.path) as file:
            kind = reader_for_content(file)
            if kind == "pyav":
                raise DecodeError(f"{self.path}: it is not a GIF, WebP or APNG; try reader='pyav'")
            file.seek(0)
            self._data = file.read()
        self._damage: str | None = None
        seconds = self._durations() if kind == "gif" else []
        with pictures.decoding(self.path):
            self._image = self._rewound()
            size = pictures.shown_size(self._image)
        # An APNG may start with a picture that is only for programs which cannot animate.
        self._first = int(bool(seconds) and bool(self._image.info.get("default_image")))
        self.is_still = len(seconds) <= 1
        if self.is_still:
            self.info = VideoInfo(1, STILL_FPS, *size)
        else:
            clock = partial(np.cumsum, [0.0, *seconds[:-1]])
            self.info = VideoInfo(len(seconds), len(seconds) / sum(seconds), *size, clock=clock)

    def _durations(self) -> list[float]:
        seconds = []
        try:
            for delay in delays(self._data):
                seconds.append(delay or _ZERO_DELAY_SECONDS)
        except Broken as error:
            self._damage = str(error)
        return seconds

    def _rewound(self) -> Image.Image:
        return pictures.open_picture(self.path, io.BytesIO(self._data))

    def _write(self, wanted: list[int], view: View, slot: Slot) -> None:
        if self._damage and wanted[-1] == self.info.num_frames - 1:
            raise DecodeError(f"{self.path}: cannot give frame {wanted[-1]}: {self._damage}")
        # Each frame is drawn over those before it, so only a pass from the start is sure.
        image, self._image = self._image, self._rewound()
        with pictures.decoding(self.path):
            if image.tell() > wanted[0] + self._first:
                image = self._rewound()
            for index in wanted:
                while image.tell() < index + self._first:
                    image.seek(image.tell() + 1)
                    limits.check_frame(self.path, image.height, image.width)
                write_view(pictures.shown(image), view, slot(index))
        self._image = image  # Kept only after success, to go on from.

    def close(self) -> None:
        super().close()
        self._image.close()
        self._data = b""

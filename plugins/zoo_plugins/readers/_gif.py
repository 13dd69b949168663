"""The `gif` reader: GIF, animated WebP and APNG."""

import io
from functools import partial

import numpy as np
from PIL import Image

from zoo_core import DecodeError, VideoInfo, View
from zoo_kit import content, limits, pictures
from zoo_kit.errors import Unsupported
from zoo_kit.files import PathLike
from zoo_kit.readers import STILL_FPS, WHITE, BaseReader, Colour, Slot, open_media, write_view

from ._delays import delays

_ZERO_DELAY_SECONDS = 0.1


class AnimationReader(BaseReader):
    from_pictures, codec = True, "pictures"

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
            self._image = self._rewound()
            size = pictures.shown_size(self._image)
        # An APNG may start with a picture that is only for programs which cannot animate.
        self._first = int(bool(seconds) and bool(self._image.info.get("default_image")))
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
            for delay in delays(self._data):
                seconds.append(delay or _ZERO_DELAY_SECONDS)
        except DecodeError as error:
            self._damage = type(error)(error)  # A copy: the traceback would hold this reader.
        return seconds

    def _rewound(self) -> Image.Image:
        return pictures.open_picture(self.path, io.BytesIO(self._data))

    def write_frames(self, wanted: list[int], view: View, slot: Slot) -> None:
        if self._damage and wanted[-1] == self.info.num_frames - 1:
            raise type(self._damage)(f"{self.path}: cannot give frame {wanted[-1]}: {self._damage}")
        # Each frame is drawn over those before it, so only a pass from the start is sure.
        image, self._image = self._image, self._rewound()
        with pictures.decoding(self.path):
            if image.tell() > wanted[0] + self._first:
                image = self._rewound()
            for index in wanted:
                while image.tell() < index + self._first:
                    image.seek(image.tell() + 1)
                    limits.check_frame(self.path, image.height, image.width)
                write_view(pictures.shown(image, self._background), view, slot(index))
        self._image = image  # Kept only after success, to go on from.

    def close(self) -> None:
        super().close()
        self._image.close()
        self._data = b""

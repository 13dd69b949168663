"""An open reader, held to the reader's contract."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from zoo_core import DecodeError, PluginError, Reader, VideoInfo, ZooError
from zoo_core import _options as check
from zoo_core._errors import describe, without_secrets
from zoo_core._view import View
from zoo_plugins import _storage as storage
from zoo_plugins._pixels import apply_view, to_tensor
from zoo_plugins.readers import _limits as limits
from zoo_plugins.readers._base import Indices, Pixels, checked_indices

_CHUNK_BYTES, _CHUNK_FRAMES = 2**26, 64


@contextmanager
def blaming_the_file(path: str, reader: object) -> Iterator[None]:
    try:
        yield
    except (ZooError, MemoryError):
        raise
    except Exception as error:
        raise DecodeError(f"{path}: {reader} cannot read it: {describe(error)}") from error


class Video:
    """An open reader. Any other attribute is the reader's own."""

    def __init__(
        self,
        reader: Reader,
        path: str,
        origin: object = "the reader",
        held: ExitStack | None = None,
    ) -> None:
        """`held` is closed with the reader, and at once if the reader is of no use."""
        self._reader, self._origin, self._closed = reader, origin, False
        self._access = storage.current_access()
        self.path = path
        with held or ExitStack() as stack:
            stack.callback(reader.close)
            with blaming_the_file(path, origin):
                self.info: VideoInfo = reader.info
            if not isinstance(self.info, VideoInfo):
                raise PluginError(f"{origin} has {self.info!r} as its info, not a zoo.VideoInfo")
            if min(self.info.num_frames, self.info.height, self.info.width, self.info.fps) <= 0:
                raise DecodeError(f"{path}: it has no frames, no size or no rate: {self.info}")
            limits.check_frame(path, self.info.height, self.info.width)
            self._held = stack.pop_all()

    def read(self, indices: Indices, size: tuple[int, int] | None = None) -> Pixels:
        """RGB frames, uint8 `(T, H, W, 3)`, for indices in any order. `size` is `(height, width)`."""
        shape = (self.info.height, self.info.width) if size is None else check.pair("size", size)
        order = self._checked(indices, shape)
        with self._access.entered(), blaming_the_file(self.path, self._origin):
            frames = self._reader.read(order) if size is None else self._reader.read(order, shape)
        wanted = (len(order), *shape, 3)
        if not isinstance(frames, np.ndarray) or frames.shape != wanted or frames.dtype != "u1":
            found = f"{getattr(frames, 'dtype', type(frames))} {getattr(frames, 'shape', '')}"
            raise PluginError(f"{self._origin} gave {found} for {self.path}, not uint8 {wanted}")
        return frames

    def _read_view(self, indices: Indices, view: View) -> torch.Tensor:
        """A view of some frames, uint8 `(T, C, H, W)`, with as much as it can left to the reader."""
        if read_view := getattr(self._reader, "read_view", None):
            order = self._checked(indices, view.shape)
            with self._access.entered(), blaming_the_file(self.path, self._origin):
                frames = to_tensor(read_view(order, replace(view, flip=False)))
            return frames.flip(-1) if view.flip else frames
        if view.scales and view.covers_source and view.interpolation == "bilinear":
            frames = to_tensor(self.read(indices, view.size))[
                ..., view.rows.kept, view.columns.kept
            ]
            return frames.flip(-1) if view.flip else frames
        return apply_view(to_tensor(self.read(indices)), view)

    def _in_chunks(self, shape: tuple[int, int]) -> Iterator[range]:
        """All indices, a few at a time, for a pass over the whole video in bounded memory."""
        step = min(max(_CHUNK_BYTES // (3 * shape[0] * shape[1]), 1), _CHUNK_FRAMES)
        count = self.info.num_frames
        return (range(start, min(start + step, count)) for start in range(0, count, step))

    def _checked(self, indices: Indices, shape: tuple[int, int]) -> list[int]:
        if self._closed:
            raise ValueError(f"{without_secrets(self.path)}: the reader is closed")
        order = checked_indices(self.path, indices, self.info)
        limits.check_read(self.path, len(order), *shape)
        checked: list[int] = order.tolist()
        return checked

    def close(self) -> None:
        self._closed = True
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._reader, name)

    def __reduce__(self) -> Any:
        raise TypeError(f"{self!r} cannot cross processes; open it in each one")

    def __repr__(self) -> str:
        return f"<video {without_secrets(self.path)}: {self.info}>"

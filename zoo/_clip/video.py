"""Wraps an open reader: it checks requests and results, and fills in the optional methods."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from zoo._processes.forking import may_own_threads
from zoo_core import (
    DecodeError,
    OptionError,
    PluginError,
    Reader,
    ReaderExtras,
    VideoInfo,
    View,
    ZooError,
)
from zoo_core._errors import without_secrets
from zoo_kit import check, files, limits
from zoo_kit._interrupts import file_errors, keeping_interrupts
from zoo_kit.errors import MissingFile, Unsupported, describe
from zoo_kit.pixels import Resize, antialiased, apply_view, to_array, to_tensor
from zoo_kit.readers import Indices, Pixels, beat, checked_indices

_CHUNK_BYTES, _CHUNK_FRAMES = 2**26, 64
_EXTRAS = ("is_still", "from_pictures", "codec", "comment", "fault", "looks_different")


@contextmanager
def blaming_the_file(path: str, reader: object) -> Iterator[None]:
    """Turn any exception of a reader into a `DecodeError` that names the file."""
    try:
        with files.sparing(path), file_errors():
            yield
    except (ZooError, MemoryError):
        raise
    except Exception as error:
        kind = DecodeError
        if isinstance(error, FileNotFoundError):  # It may also be a program that the reader runs.
            kind = Unsupported if files.fingerprint(path) else MissingFile
        raise kind(f"{path}: {reader} cannot read it: {describe(error)}") from error


class Video:
    """An open reader, with all of `ReaderExtras`. Any other attribute is the reader's own."""

    def __init__(
        self,
        reader: Reader,
        path: str,
        origin: object = "the reader",
        held: ExitStack | None = None,
    ) -> None:
        """`origin` names the reader in errors. `held` is closed with the reader, also on failure."""
        self._reader = reader
        self._origin = origin
        self._closed = False
        self._access = files.current_access()
        self._lock = threading.RLock()
        self.path = path
        may_own_threads(self)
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
        """Read uint8 RGB frames `(T, H, W, 3)`, for indices in any order. `size` is `(height, width)`."""
        shape = (self.info.height, self.info.width) if size is None else check.pair("size", size)
        with self._reading(indices, View.whole(*shape)) as order:
            frames = self._reader.read(order) if size is None else self._reader.read(order, shape)
        return self._verified(frames, (len(order), *shape, 3))

    def read_view(self, indices: Indices, view: View) -> Pixels:
        """Like `read`, for any view. The reader does as much of the work as it can."""
        if view.upside_down:
            frames = to_tensor(self.read_view(indices, replace(view, upside_down=False)))
            return to_array(frames.flip(-2))
        if view.before:
            frames = to_tensor(self.read_view(indices, view.before))
            return to_array(apply_view(frames, replace(view, before=None)))
        read_view = getattr(self._reader, "read_view", None)
        if read_view:
            with self._reading(indices, view) as order:
                pixels = read_view(order, replace(view, flip=False))
            pixels = self._verified(pixels, (len(order), *view.shape, 3))
        elif view.scales and view.covers_source and view.interpolation == "bilinear":
            wanted, positions = np.unique(indices, return_inverse=True)
            pixels = self.read(wanted, view.size)[positions, view.rows.kept, view.columns.kept]
        else:
            return to_array(read_in_rgb(self, [(indices, view)])[0])
        return to_array(to_tensor(pixels).flip(-1)) if view.flip else pixels

    def read_views(self, clips: Sequence[tuple[Indices, View]]) -> list[Pixels]:
        """Like `read_view` for each of several clips, but a frame is decoded only once."""
        everything = np.concatenate([indices for indices, _ in clips])
        ends = np.cumsum([len(indices) for indices, _ in clips])[:-1]
        if len({view for _, view in clips}) == 1:
            return np.split(self.read_view(everything, clips[0][1]), ends)
        if not hasattr(self._reader, "read_views"):
            return [to_array(frames) for frames in read_in_rgb(self, clips)]
        for_reader, afterwards = zip(*(_split_for_reader(view) for _, view in clips))
        largest = max(for_reader, key=lambda view: math.prod(view.size))
        with self._reading(everything, largest) as order:
            asked = [indices.tolist() for indices in np.split(np.array(order), ends)]
            decoded = self._reader.read_views(list(zip(asked, for_reader)))
        results = []
        for frames, indices, first, rest in zip(
            decoded, asked, for_reader, afterwards, strict=True
        ):
            pixels = self._verified(frames, (len(indices), *first.shape, 3))
            results.append(to_array(apply_view(to_tensor(pixels), rest)))
        return results

    def read_ids(self, indices: Indices) -> NDArray[Any]:
        """Read the integers `(T, H, W)` that the frames of a mask hold."""
        if not hasattr(self._reader, "read_ids"):
            raise OptionError(f"{self._origin} cannot read the ids of {self.path}")
        with self._reading(indices, View.whole(self.info.height, self.info.width)) as order:
            return np.asarray(self._reader.read_ids(order))

    def read_levels(self, indices: Indices) -> tuple[NDArray[Any], int]:
        """Read the stored values `(T, H, W)` of depth, and their number of bits."""
        if not hasattr(self._reader, "read_levels"):
            raise OptionError(f"{self._origin} cannot read the depth of {self.path}")
        with self._reading(indices, View.whole(self.info.height, self.info.width)) as order:
            levels, bits = self._reader.read_levels(order)
        return levels, bits

    def _verified(self, frames: Any, shape: tuple[int, ...]) -> Pixels:
        if not isinstance(frames, np.ndarray) or frames.shape != shape or frames.dtype != "u1":
            found = f"{getattr(frames, 'dtype', type(frames))} {getattr(frames, 'shape', '')}"
            raise PluginError(f"{self._origin} gave {found} for {self.path}, not uint8 {shape}")
        return frames

    @contextmanager
    def _reading(self, indices: Indices, view: View) -> Iterator[list[int]]:
        """Give the checked indices. Only one thread reads at a time, as a reader has one decoder."""
        with self._lock:
            if self._closed:
                raise ValueError(f"{without_secrets(self.path)}: the reader is closed")
            order = checked_indices(self.path, indices, self.info, view)
            with (
                keeping_interrupts(),
                self._access.entered(),
                blaming_the_file(self.path, self._origin),
            ):
                yield order

    def close(self) -> None:
        with self._lock, keeping_interrupts():
            self._closed = True
            self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _EXTRAS:
            return getattr(self._reader, name, getattr(ReaderExtras, name))
        return getattr(self._reader, name)

    def __reduce__(self) -> Any:
        raise TypeError(f"{self!r} cannot cross processes; open it in each one")

    def __repr__(self) -> str:
        return f"<video {without_secrets(self.path)}: {self.info}>"


def _split_for_reader(view: View) -> tuple[View, View]:
    """Split a view into two in a row, of which the first scales at most once and does not flip."""
    if view.before is None:
        flips = replace(View.whole(*view.shape), flip=view.flip, upside_down=view.upside_down)
        return replace(view, flip=False, upside_down=False), flips
    first, between = _split_for_reader(view.before)
    return first, replace(view, before=between)


def read_in_rgb(
    video: Video, clips: Sequence[tuple[Indices, View]], resize: Resize = antialiased
) -> list[torch.Tensor]:
    """Make views `(T, C, H, W)` from full-size frames. A view scales a repeated frame only once."""
    wanted = np.unique(np.concatenate([indices for indices, _ in clips]))
    frames = to_tensor(video.read(wanted))
    results = []
    for indices, view in clips:
        own, positions = np.unique(wanted.searchsorted(indices), return_inverse=True)
        chosen = frames if len(own) == len(wanted) else frames[torch.from_numpy(own)]
        results.append(apply_view(chosen, view, resize)[torch.from_numpy(positions)])
    return results


def decode_all(video: Video, *, quick: bool = False) -> None:
    """Raise the video's first fault. With `quick`, only one that its index shows."""
    fault = video.fault
    if fault:
        raise fault if isinstance(fault, DecodeError) else DecodeError(f"{video.path}: {fault}")
    if quick:
        return
    info = video.info
    one_pixel = View.whole(info.height, info.width).cropped(0, 0, 1, 1)
    for indices in in_chunks(info.num_frames, (info.height, info.width)):
        video.read_view(indices, one_pixel)
        beat()


def in_chunks(count: int, shape: tuple[int, int]) -> Iterator[range]:
    """Yield the indices of `count` frames, a few at a time, for a whole pass in bounded memory."""
    step = min(max(_CHUNK_BYTES // (3 * shape[0] * shape[1]), 1), _CHUNK_FRAMES)
    return (range(start, min(start + step, count)) for start in range(0, count, step))

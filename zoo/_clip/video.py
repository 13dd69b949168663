"""Wraps an open reader: it checks requests and results, and fills in the optional methods."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self, cast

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
from zoo_kit._kernel import write_clip
from zoo_kit._memory import empty
from zoo_kit.errors import MissingFile, Unsupported, describe
from zoo_kit.pixels import Resize, antialiased, apply_view, to_array, to_tensor
from zoo_kit.readers import Indices, Pixels, Statistics, Target, beat, checked_indices, empty_clip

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
        self._held = held or ExitStack()
        self._held.callback(reader.close)
        try:
            with blaming_the_file(path, origin):
                self.info: VideoInfo = reader.info
            if not isinstance(self.info, VideoInfo):
                raise PluginError(f"{origin} has {self.info!r} as its info, not a zoo.VideoInfo")
            if min(self.info.num_frames, self.info.height, self.info.width, self.info.fps) <= 0:
                raise DecodeError(f"{path}: it has no frames, no size or no rate: {self.info}")
            limits.check_frame(path, self.info.height, self.info.width)
        except BaseException:
            self._held.close()
            raise

    def read(self, indices: Indices, size: tuple[int, int] | None = None) -> Pixels:
        """Read uint8 RGB frames `(T, H, W, 3)`, for indices in any order. `size` is `(height, width)`."""
        view = self._whole_frame
        if size is not None:
            view = view.scaled(*check.pair("size", size))
        with self._reading([(indices, view)]) as [(order, _)]:
            shape = len(order), *view.shape, 3
            if self._can_write([view]):
                frames = empty(shape)
                self._write([(order, view, frames)], None)
            elif size is None:
                frames = self._reader.read(order)
            else:
                frames = self._reader.read(order, view.shape)
        return self._verified(frames, shape)

    def read_view(self, indices: Indices, view: View) -> Pixels:
        """Like `read`, for any view. The reader does as much of the work as it can."""
        return self.read_views([(indices, view)])[0]

    def read_views(self, clips: Sequence[tuple[Indices, View]]) -> list[Pixels]:
        """Like `read_view` for each of several clips, but a frame is decoded only once."""
        if self._can_write(view for _, view in clips):
            with self._reading(clips) as checked:
                targets = [(order, view, empty_clip(len(order), view)) for order, view in checked]
                self._write(targets, None)
            return [frames for _, _, frames in targets]
        for_reader, afterwards = zip(*(_split_for_reader(view) for _, view in clips))
        decoded = self._read_plain_views([(x, view) for (x, _), view in zip(clips, for_reader)])
        return [to_array(apply_view(to_tensor(x), view)) for x, view in zip(decoded, afterwards)]

    def write_views(self, targets: Sequence[Target], statistics: Statistics | None = None) -> None:
        """Like `read_views`, into given arrays `(T, H, W, 3)`: uint8, or with `statistics` float32."""
        clips = [(indices, view) for indices, view, _ in targets]
        if not self._can_write(view for _, view in clips):
            for frames, (_, _, out) in zip(self.read_views(clips), targets):
                write_clip(frames, out, statistics)
            return
        with self._reading(clips) as checked:
            self._write([(*clip, out) for clip, (_, _, out) in zip(checked, targets)], statistics)

    def _can_write(self, views: Iterable[View]) -> bool:
        # A wrapper that only passes the method on may change frames in its `read`.
        return hasattr(type(self._reader), "write_views") and not any(x.before for x in views)

    def _write(self, targets: Sequence[Target], statistics: Statistics | None) -> None:
        if any(indices for indices, _, _ in targets):
            cast(ReaderExtras, self._reader).write_views(targets, statistics)

    def _read_plain_views(self, clips: Sequence[tuple[Indices, View]]) -> list[Pixels]:
        """Read views that scale at most once and do not flip, with the best method of the reader."""
        views = {view for _, view in clips}
        if self._can_write(views):
            return self.read_views(clips)
        if len(views) == 1:
            everything = np.concatenate([indices for indices, _ in clips])
            ends = np.cumsum([len(indices) for indices, _ in clips])[:-1]
            return np.split(self._read_plain_view(everything, views.pop()), ends)
        if not hasattr(self._reader, "read_views"):
            return [to_array(frames) for frames in read_in_rgb(self, clips)]
        with self._reading(clips) as checked:
            decoded = self._reader.read_views(checked)
        return [
            self._verified(frames, (len(order), *view.shape, 3))
            for frames, (order, view) in zip(decoded, checked, strict=True)
        ]

    def _read_plain_view(self, indices: Indices, view: View) -> Pixels:
        if hasattr(self._reader, "read_view"):
            with self._reading([(indices, view)]) as [(order, _)]:
                frames = self._reader.read_view(order, view)
            return self._verified(frames, (len(order), *view.shape, 3))
        if view.scales and view.covers_source and view.interpolation == "bilinear":
            wanted, positions = np.unique(indices, return_inverse=True)
            return self.read(wanted, view.size)[positions, view.rows.kept, view.columns.kept]
        return to_array(read_in_rgb(self, [(indices, view)])[0])

    def read_ids(self, indices: Indices) -> NDArray[Any]:
        """Read the integers `(T, H, W)` that the frames of a mask hold."""
        if not hasattr(self._reader, "read_ids"):
            raise OptionError(f"{self._origin} cannot read the ids of {self.path}")
        with self._reading([(indices, self._whole_frame)]) as [(order, _)]:
            return np.asarray(self._reader.read_ids(order))

    def read_levels(self, indices: Indices) -> tuple[NDArray[Any], int]:
        """Read the stored values `(T, H, W)` of depth, and their number of bits."""
        if not hasattr(self._reader, "read_levels"):
            raise OptionError(f"{self._origin} cannot read the depth of {self.path}")
        with self._reading([(indices, self._whole_frame)]) as [(order, _)]:
            levels, bits = self._reader.read_levels(order)
        return levels, bits

    def _verified(self, frames: Any, shape: tuple[int, ...]) -> Pixels:
        if not isinstance(frames, np.ndarray) or frames.shape != shape or frames.dtype != "u1":
            found = f"{getattr(frames, 'dtype', type(frames))} {getattr(frames, 'shape', '')}"
            raise PluginError(f"{self._origin} gave {found} for {self.path}, not uint8 {shape}")
        return frames

    @property
    def _whole_frame(self) -> View:
        return View.whole(self.info.height, self.info.width)

    @contextmanager
    def _reading(
        self, clips: Sequence[tuple[Indices, View]]
    ) -> Iterator[list[tuple[list[int], View]]]:
        """Give the checked clips. Only one thread reads at a time, as a reader has one decoder."""
        with self._lock:
            if self._closed:
                raise ValueError(f"{without_secrets(self.path)}: the reader is closed")
            checked = [(checked_indices(self.path, x, self.info, view), view) for x, view in clips]
            if len(clips) > 1:
                check_size(self.path, checked)
            with (
                keeping_interrupts(),
                self._access.entered(),
                blaming_the_file(self.path, self._origin),
            ):
                yield checked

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


def check_size(path: str, clips: Sequence[tuple[Indices, View]]) -> None:
    """Refuse clips that are together over the limit for one read."""
    height, width = max((view.shape for _, view in clips), key=math.prod)
    limits.check_read(path, sum(len(indices) for indices, _ in clips), height, width)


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
    # A reader recognises a pass at its second read, and then decodes the first one's frames again.
    starts = [0, *range(1, count, step), count]
    return (range(start, stop) for start, stop in pairwise(starts))

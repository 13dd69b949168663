"""The interfaces of readers, samplers and transforms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

if TYPE_CHECKING:
    import numpy as np
    import torch
    from numpy.typing import ArrayLike, NDArray

    from zoo_core import DecodeError, View


@dataclass(frozen=True)
class VideoInfo:
    """A video's length, average rate, and size as displayed.

    A reader that knows when its frames are shown passes `clock`, a function that gives those
    times in seconds. Without it, frames are `1 / fps` apart.
    """

    num_frames: int
    fps: float
    height: int
    width: int
    clock: Callable[[], ArrayLike] | None = field(
        default=None, kw_only=True, compare=False, repr=False
    )
    stored_size: tuple[int, int] | None = field(
        default=None, kw_only=True, compare=False, repr=False
    )
    """The height and width before the pixels were made square, if they were."""
    last_duration: float | None = field(default=None, kw_only=True, compare=False, repr=False)
    """The seconds for which the last frame is shown, if that is not `1 / fps`."""
    numbering: Callable[[], Sequence[int] | None] | None = field(
        default=None, kw_only=True, compare=False, repr=False
    )
    """For a folder of frames, a function that gives `frame_numbers`."""
    first_index: int = field(default=0, kw_only=True, compare=False, repr=False)
    """Where a sampler is given a segment, the index of its first frame in the file."""

    @cached_property
    def frame_numbers(self) -> Sequence[int] | None:
        """The rising numbers in the names of a folder's frames, or `None` if there are none."""
        return self.numbering() if self.numbering else None

    @cached_property
    def timestamps(self) -> NDArray[np.float64]:
        """Each frame's time, in seconds from the first frame."""
        import numpy as np

        if self.clock is None:
            return np.arange(self.num_frames, dtype=np.float64) / self.fps
        times = np.asarray(self.clock(), dtype=np.float64)
        return times - times[:1]

    @property
    def duration(self) -> float:
        """The seconds from the first frame to the end of the last."""
        return float(self.timestamps[-1]) + (self.last_duration or 1 / self.fps)

    def nearest(self, times: NDArray[np.float64]) -> NDArray[np.int64]:
        """The index of the frame nearest to each time. A tie goes to the earlier frame."""
        midpoints = (self.timestamps[:-1] + self.timestamps[1:]) / 2
        return midpoints.searchsorted(times - 1e-9).astype("int64")


class Reader(Protocol):
    """An open video."""

    @property
    def info(self) -> VideoInfo: ...

    def read(
        self, indices: Sequence[int] | NDArray[Any], size: tuple[int, int] | None = None
    ) -> NDArray[np.uint8]:
        """RGB frames `(T, H, W, 3)`, scaled to `size = (height, width)` if that is given.

        Indices come in any order, with repeats. One outside the video is an `IndexError`.
        """

    def close(self) -> None:
        """Release the file. Closing twice is allowed."""


class ReaderExtras(Protocol):
    """What a reader may also offer. Each member is optional, and has this default."""

    reads_urls: ClassVar[bool] = False
    """Whether the path may be a URL. Otherwise the reader is given a local copy."""
    is_still: bool = False
    """Whether the file is one image and not a clip."""
    from_pictures: bool = False
    """Whether the frames are image files, which a recipe's `reference` may resize differently."""
    codec: str = "other"
    comment: str | None = None
    """The container's comment tag."""
    fault: DecodeError | None = None
    """Damage that shows without decoding, for `check` to report."""

    looks_different: tuple[str, ...] = ()
    """Why a player would show other pixels than `read` gives, such as `"HDR"`."""

    def read_view(self, indices: Sequence[int], view: View) -> NDArray[np.uint8]:
        """Like `read`, for any crop and scaling. The view scales at most once, and never flips."""

    def read_views(self, clips: Sequence[tuple[Sequence[int], View]]) -> list[NDArray[np.uint8]]:
        """Like `read_view` for each of several clips, but a frame is decoded only once."""

    def write_views(
        self,
        targets: Sequence[tuple[Sequence[int], View, Iterable[NDArray[Any]]]],
        statistics: tuple[Sequence[float], Sequence[float]] | None = None,
    ) -> None:
        """Like `read_views`, straight into a batch. `zoo_kit.readers.ClipWriter` does the writing.

        A target is the indices, the view, which may flip, and an array `(H, W, 3)` for each frame.
        Those are uint8, or float32 if `statistics` has the mean and the standard deviation.
        """

    def read_ids(self, indices: Sequence[int]) -> NDArray[Any]:
        """The integers `(T, H, W)` that the frames of a mask hold, with no conversion to RGB."""

    def read_audio(
        self, rate: int, start: float, end: float
    ) -> NDArray[np.float32] | Iterable[NDArray[np.float32]] | None:
        """Mono float32 audio from `start` on, as one array or in chunks; `None` if there is none.

        Times are seconds from the first frame, and `end` may be infinite. The audio may stop before
        `end` if the file's does, or go on past it.
        """

    @classmethod
    def open_audio(cls, path: str) -> Any:
        """Open a file for its audio alone. The file may have no video, and `path` may be a URL.

        The result has `read_audio`, and after a call of that also `has_video` and `duration`, which
        is 0 if unknown. It is not closed, so it must not hold the file open between reads.
        """


class Sampler(Protocol):
    """Chooses frames: integer indices, `(T,)` or `(clips, T)`.

    It may also have `frames_needed(info)`: the frames that such a video needs for a whole clip.
    A random one may have `without_randomness()`: the sampler that `augment=False` uses instead.
    """

    def __call__(self, info: VideoInfo, rng: np.random.Generator, /) -> ArrayLike: ...


class Transform(Protocol):
    """Changes a uint8 clip `(T, C, H, W)`.

    It may also have these methods, which let the reader do its work while decoding:

    - `plan_view(view, rng)`, if it only moves pixels, returns `view` with its moves added.
    - `plan_views(view, rng)`, if it cuts several views from a clip, returns a list of them.
    - `at_largest_zoom()`, if it scales at random, returns the variant that needs most pixels.
    - `reader_size(height, width)` returns the size at which it wants its frames, or `None`.

    One that changes pixels itself and also moves them has `with_moves(frames, rng)`, which is called
    in its place. That returns the frames and a list of views, so that fields can follow. Each view
    starts from `View.whole` of the frames before it.

    One that keeps the size of its frames and acts alike at any size has `scale_invariant = True`.
    A random one may have `without_randomness()`: its form under `augment=False`, or `None`.
    One that depends on a clip's length has `for_length(count)`: its form for so many frames.
    One that normalises has `normalizes = True`, and `statistics()` to give its mean and std.
    """

    def __call__(self, frames: torch.Tensor, rng: np.random.Generator, /) -> torch.Tensor: ...

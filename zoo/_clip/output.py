"""The last step of a clip: normalise and lay out, in one pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from zoo._clip.pipeline import Clip, Destination
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit._memory import empty
from zoo_kit.pixels import normalize, shift_and_scale, to_images, to_uint8

DEFAULT_LAYOUT = "C T H W"
_AXES = ("T", "C", "H", "W")

Allocate = Callable[[tuple[int, ...], torch.dtype], torch.Tensor | None]
"""Returns the buffer into which to write a clip of some shape and type, or `None`."""
Array = TypeVar("Array", torch.Tensor, NDArray[Any])


class Unnormalised(NamedTuple):
    """uint8 pixels that the loader is to normalise. `shift` and `scale` broadcast to them."""

    pixels: torch.Tensor
    shift: torch.Tensor
    scale: torch.Tensor

    def normalised(self) -> torch.Tensor:
        return self.pixels.float().sub_(self.shift).div_(self.scale)


@dataclass(frozen=True)
class Output:
    """The options `output`, `layout`, `mean` and `std`. Calling it applies them to a clip."""

    kind: str
    layout: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    given_statistics: tuple[str, ...] = ()
    """Which of `mean` and `std` the user gave, and so expects to apply."""

    @classmethod
    def checked(cls, kind: str, layout: str, mean: Any, std: Any) -> "Output":
        axes = [axis for axis in str(layout).upper() if axis not in " ,"]
        if sorted(axes) != sorted(_AXES):
            raise OptionError(f"layout must be an order of the axes 'C T H W', not {layout!r}")
        std = check.channels("std", std, above_zero=True)
        return cls(kind, " ".join(axes), check.channels("mean", mean), std)

    def __call__(self, clip: Clip, allocate: Allocate | None = None, *, defer: bool = False) -> Any:
        """Return the sample's value. With `defer` it is `Unnormalised`, if that ends up the same."""
        if clip.value is not None:
            return clip.value
        if clip.final and not clip.is_depth:
            self._check_floats_are_wanted()
        if self.kind == "pil" and not clip.final:
            images = [to_images(view) for view in clip.views]
            return images if clip.stacked else images[0]

        first = clip.views[0]
        shape = len(clip.views), *first.shape
        if clip.final:
            value = first.new_empty(self._laid_out(shape, clip.stacked))
            places = self.frames_first(value if clip.stacked else value[None])
            for view, out in zip(clip.views, places):
                out.copy_(view)
            return value
        defer = defer and all(view.dtype == torch.uint8 for view in clip.views)
        destination = self.destination(shape, clip.stacked, allocate, defer=defer)
        for view, out in zip(clip.views, torch.from_numpy(destination.views)):
            if destination.statistics:
                normalize(view, *destination.statistics, out)
            else:
                out.copy_(to_uint8(view))
        return destination.value

    @property
    def time_axis(self) -> int:
        """The place of the frames among the four axes of one view."""
        return self.layout.split().index("T")

    def _check_floats_are_wanted(self) -> None:
        if self.kind != "float":
            raise OptionError(f"output={self.kind!r} needs pixels, but the transform gives floats")
        if self.given_statistics:
            why = "where the transform gives floats, and not uint8, as floats keep their values"
            raise check.no_effect(self.given_statistics[0], why)

    def destination(
        self, shape: tuple[int, ...], stacked: bool, allocate: Allocate | None, *, defer: bool
    ) -> Destination:
        """Allocate the value for pixels of the shape `(views, T, C, H, W)`."""
        statistics = self._statistics(shape[2]) if self.kind == "float" else None
        dtype = torch.float32 if statistics and not defer else torch.uint8
        value = _empty(self._laid_out(shape, stacked), dtype, allocate)
        views = self.frames_first(value.numpy() if stacked else value.numpy()[None])
        if not (statistics and defer):
            return Destination(value, views, statistics)
        shift, scale = shift_and_scale(*statistics)
        per_channel = self._laid_out((1, 1, -1, 1, 1), stacked)
        unnormalised = Unnormalised(value, shift.view(per_channel), scale.view(per_channel))
        return Destination(unnormalised, views, None)

    def _laid_out(self, shape: tuple[int, ...], stacked: bool) -> tuple[int, ...]:
        """Put the shape `(views, T, C, H, W)` in the order of the layout."""
        count, *lengths = shape
        sizes = dict(zip(_AXES, lengths))
        one_view = tuple(sizes[axis] for axis in self.layout.split())
        return (count, *one_view) if stacked else one_view

    def frames_first(self, video: Array) -> Array:
        """Return a laid-out video as `(..., T, C, H, W)`, in the same memory."""
        leading = video.ndim - len(_AXES)
        layout = self.layout.split()
        order = list(range(leading)) + [leading + layout.index(axis) for axis in _AXES]
        return video.transpose(order) if isinstance(video, np.ndarray) else video.permute(order)

    def _statistics(self, channels: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
        if channels == 3:
            return self.mean, self.std
        if len(set(self.mean)) > 1 or len(set(self.std)) > 1:
            raise OptionError(f"the transform gives {channels} channel(s), but mean and std have 3")
        return self.mean[:1], self.std[:1]


def _empty(shape: tuple[int, ...], dtype: torch.dtype, allocate: Allocate | None) -> torch.Tensor:
    buffer = allocate(shape, dtype) if allocate else None
    if buffer is not None:
        return buffer
    return torch.from_numpy(empty(shape, np.uint8 if dtype == torch.uint8 else np.float32))

"""The last step of a clip: normalise and lay out, in one pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from einops import rearrange

from zoo._clip.pipeline import Clip
from zoo_core import OptionError
from zoo_kit import check
from zoo_kit.pixels import normalize, to_images, to_uint8

DEFAULT_LAYOUT = "C T H W"
_AXES = "T C H W"

Allocate = Callable[[tuple[int, ...], torch.dtype], torch.Tensor | None]
"""Returns the buffer into which to write a clip of some shape and type, or `None`."""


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
        if sorted(axes) != sorted(_AXES.split()):
            raise OptionError(f"layout must be an order of the axes 'C T H W', not {layout!r}")
        std = check.channels("std", std, above_zero=True)
        return cls(kind, " ".join(axes), check.channels("mean", mean), std)

    def __call__(self, clip: Clip, allocate: Allocate | None = None) -> Any:
        if clip.is_depth:
            as_floats = replace(self, kind="float", given_statistics=())
            return as_floats(replace(clip, is_depth=False))
        if clip.final and self.kind != "float":
            raise OptionError(f"output={self.kind!r} needs pixels, but the transform gives floats")
        if clip.final and self.given_statistics:
            why = "where the transform gives floats, and not uint8, as floats keep their values"
            raise check.no_effect(self.given_statistics[0], why)
        if self.kind == "pil":
            images = [to_images(view) for view in clip.views]
            return images if clip.stacked else images[0]
        first = clip.views[0]
        sizes = dict(zip(_AXES.split(), first.shape))
        shape = (len(clip.views), *(sizes[axis] for axis in self.layout.split()))
        if clip.final:
            result = torch.empty(shape, dtype=first.dtype, device=first.device)
        else:
            dtype = torch.uint8 if self.kind == "uint8" else torch.float32
            returned_shape = shape if clip.stacked else shape[1:]
            result = _empty(returned_shape, dtype, allocate).view(shape)
        for view, out in zip(clip.views, self.frames_first(result)):
            if clip.final:
                out.copy_(view)
            elif self.kind == "uint8":
                out.copy_(to_uint8(view))
            else:
                normalize(view, *self._statistics(view.shape[1]), out)
        return result if clip.stacked else result[0]

    def deferred(self, clip: Clip, allocate: Allocate | None = None) -> Any:
        """Like a call, but return `Unnormalised` wherever that gives the same values in the end."""
        if self.kind != "float" or any(view.dtype != torch.uint8 for view in clip.views):
            return self(clip, allocate)
        pixels = replace(self, kind="uint8")(clip, allocate)
        statistics = self._statistics(clip.views[0].shape[1])
        levels = [[255 * x for x in values] for values in statistics]
        shift, scale = (torch.tensor(x, dtype=torch.float32, device="cpu") for x in levels)
        shape = [-1 if axis == "C" else 1 for axis in self.layout.split()]
        if clip.stacked:
            shape.insert(0, 1)
        return Unnormalised(pixels, shift.view(shape), scale.view(shape))

    def frames_first(self, video: torch.Tensor) -> torch.Tensor:
        """Return a laid-out video as `(..., T, C, H, W)`, in the same memory."""
        return rearrange(video, f"... {self.layout} -> ... {_AXES}")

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
    # NumPy asks for huge pages, which makes a fresh clip far cheaper to fill.
    return torch.from_numpy(np.empty(shape, np.uint8 if dtype == torch.uint8 else np.float32))

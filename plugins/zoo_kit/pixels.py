"""Applies a view to RGB frames that are already in memory, and normalises them."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from numpy.typing import NDArray
from PIL import Image

from zoo_core import View
from zoo_core._affine import Affine
from zoo_core._view import Warp
from zoo_kit import limits
from zoo_kit._kernel import ClipWriter, write_clip
from zoo_kit._kernel.taps import Method

__all__ = ["apply_view", "from_images", "normalize", "to_images"]

Resize = Callable[[torch.Tensor, tuple[int, int], str], torch.Tensor]
"""Scales frames `(T, C, H, W)` to `(height, width)` with an interpolation."""


def to_tensor(frames: NDArray[np.uint8]) -> torch.Tensor:
    """Permute `(T, H, W, C)` to `(T, C, H, W)`, in the same memory where torch allows that."""
    if not frames.flags.writeable or min(frames.strides) < 0:
        frames = frames.copy()
    return torch.from_numpy(frames).permute(0, 3, 1, 2)


def to_array(frames: torch.Tensor) -> NDArray[np.uint8]:
    """Permute `(T, C, H, W)` to `(T, H, W, C)`, in the same memory."""
    return frames.permute(0, 2, 3, 1).numpy()


def to_uint8(frames: torch.Tensor) -> torch.Tensor:
    """Round pixel values from 0 to 255, if they are floats."""
    return frames if frames.dtype == torch.uint8 else frames.round().clamp(0, 255).to(torch.uint8)


def to_images(frames: torch.Tensor) -> list[Image.Image]:
    return [Image.fromarray(frame) for frame in to_array(to_uint8(frames))]


def from_images(images: Sequence[Image.Image]) -> torch.Tensor:
    rgb = (image if image.mode == "RGB" else image.convert("RGB") for image in images)
    return to_tensor(np.stack([np.asarray(image) for image in rgb]))


def antialiased(frames: torch.Tensor, size: tuple[int, int], interpolation: str) -> torch.Tensor:
    """Scale frames in the default way, with antialiasing."""
    if interpolation == "lanczos" and not _torch_has_lanczos():
        return _resize_with_pillow(frames, size, interpolation)
    return F.interpolate(_channels_last(frames), size, mode=interpolation, antialias=True)


def _aliased(frames: torch.Tensor, size: tuple[int, int], interpolation: str) -> torch.Tensor:
    return F.interpolate(_channels_last(frames), size, mode=interpolation)


def _scale_with_kernel(frames: torch.Tensor, view: View) -> torch.Tensor:
    """Scale a view's box, whose edges may lie between pixels as they do on a prepared copy."""
    rows, columns = (x._replace(first=0, length=x.size) for x in (view.rows, view.columns))
    out = np.empty((len(frames), *view.size, 3), np.uint8)
    scaling = View(rows, columns, interpolation=view.interpolation)
    writer = ClipWriter([(range(len(frames)), scaling, out)])
    for index, frame in enumerate(to_array(to_uint8(frames))):
        writer.write(index, frame)
    return to_tensor(out)


def _channels_last(frames: torch.Tensor) -> torch.Tensor:
    """Give frames plain channels-last strides. Torch's uint8 kernels fail on some others."""
    _, channels, height, width = frames.shape
    if frames.stride() == (channels * height * width, 1, channels * width, channels):
        return frames
    return torch.empty_like(frames, memory_format=torch.channels_last).copy_(frames)


@cache
def _torch_has_lanczos() -> bool:
    try:
        F.interpolate(torch.zeros(1, 3, 2, 2, dtype=torch.uint8), 4, mode="lanczos", antialias=True)
    except (NotImplementedError, ValueError):
        return False
    return True


def _resize_with_pillow(
    frames: torch.Tensor,
    size: tuple[int, int],
    interpolation: str,
    box: tuple[float, float, float, float] | None = None,
) -> torch.Tensor:
    if frames.dtype != torch.uint8:  # Pillow scales floats one channel at a time.
        planes = rearrange(frames.float(), "t c h w -> (t c) h w").numpy()
        images = [Image.fromarray(plane) for plane in planes]
    else:
        images = to_images(frames)
    method = Image.Resampling[interpolation.upper()]
    scaled = [image.resize(size[::-1], method, box) for image in images]
    if frames.dtype == torch.uint8:
        return from_images(scaled)
    return torch.from_numpy(np.array(scaled)).reshape(*frames.shape[:2], *size)


def _torch_resize(*, floats: bool, aligned: bool) -> Resize:
    def resize(frames: torch.Tensor, size: tuple[int, int], interpolation: str) -> torch.Tensor:
        if interpolation == "lanczos":
            return _resize_with_pillow(frames, size, interpolation)
        one_by_one = (
            frame.float() if floats else _channels_last(frame) for frame in frames.split(1)
        )
        options: Any = {"mode": interpolation, "align_corners": aligned, "antialias": aligned}
        return torch.cat([F.interpolate(frame, size, **options) for frame in one_by_one])

    return resize


_resize_floats = _torch_resize(floats=True, aligned=False)


def _resize_by_scale_factor(
    frames: torch.Tensor, size: tuple[int, int], interpolation: str
) -> torch.Tensor:
    """Resize as Latte does, by one factor for both axes. The long side may then lose an edge."""
    source, short = frames.shape[-2:], min(size)
    factor = short / min(source)
    reached = [math.floor(side * factor) for side in source]
    is_short_side = list(size) == [side * short // min(source) for side in source]
    if not is_short_side or min(reached) < short or interpolation != "bilinear":
        return _resize_floats(
            frames, size, interpolation
        )  # Latte has no such resize, or fails in it.
    options: Any = {"scale_factor": factor, "mode": "bilinear", "align_corners": False}
    scaled = torch.cat([F.interpolate(frame.float(), **options) for frame in frames.split(1)])
    # Rounding may leave the long side a pixel short. Pad it so that the centre crop is Latte's.
    padding = []
    for ours, theirs in zip(size[::-1], reached[::-1]):
        before = round((ours - short) / 2) - round((theirs - short) / 2)
        padding += [before, ours - theirs - before]
    return F.pad(scaled, padding, mode="replicate") if any(padding) else scaled


REFERENCES: dict[str, Resize] = {
    "torch": _resize_floats,
    "torch-scale-factor": _resize_by_scale_factor,
    "torch-antialiased-aligned": _torch_resize(floats=True, aligned=True),
    "torch-antialiased": antialiased,
    "torch-uint8": _torch_resize(floats=False, aligned=False),
    "pillow": _resize_with_pillow,
    "pillow-lanczos": lambda frames, size, _: _resize_with_pillow(frames, size, "lanczos"),
}
"""The resizes of other libraries. Those that work on floats give floats, still from 0 to 255."""


def apply_view(frames: torch.Tensor, view: View, resize: Resize = antialiased) -> torch.Tensor:
    """Crop, scale and flip frames `(T, C, H, W)` as a view says."""
    if view.before:
        frames = apply_view(frames, view.before, resize)
    if view.warp:
        frames = _warp(frames, view.warp, (view.rows.source, view.columns.source))
    rows, columns = view.rows, view.columns
    if view.scales:
        floats = resize is not antialiased or frames.is_floating_point()
        limits.check_resize(len(frames), *view.size, floats=floats)
    box = (columns.start, rows.start, columns.stop, rows.stop)
    method = Method.of(view.interpolation)
    if all(edge == int(edge) for edge in box):
        frames = frames[..., rows.box, columns.box]
        if view.scales:
            frames = (resize if method.antialiases else _aliased)(frames, view.size, method.filter)
    elif method.antialiases:
        frames = _resize_with_pillow(frames, view.size, method.filter, box)
    else:
        frames = _scale_with_kernel(frames, view)
    frames = frames[..., rows.kept, columns.kept]
    if view.upside_down:
        frames = frames.flip(-2)
    return frames.flip(-1) if view.flip else frames


def _warp(frames: torch.Tensor, warp: Warp, shape: tuple[int, int]) -> torch.Tensor:
    limits.check_resize(len(frames), *shape, floats=frames.is_floating_point())
    height, width = frames.shape[-2:]
    left, top = round(warp.map.x0), round(warp.map.y0)
    bars = left, shape[1] - width - left, top, shape[0] - height - top
    if warp.map == Affine(x0=left, y0=top) and min(bars) >= 0 and len(set(warp.fill)) == 1:
        return F.pad(frames, bars, value=warp.fill[0])  # This is far quicker for a letterbox.
    view = View.whole(height, width).warped(np.reshape(warp.map, (2, 3)), shape)
    warped: torch.Tensor = view.apply(frames, "bilinear", fill=np.reshape(warp.fill, (-1, 1, 1)))
    return warped


def shift_and_scale(mean: Sequence[float], std: Sequence[float]) -> torch.Tensor:
    """Return `mean` and `std` for pixel values from 0 to 255, in the shape `(2, C)`."""
    levels = [[255 * x for x in values] for values in (mean, std)]
    return torch.tensor(levels, dtype=torch.float32, device="cpu")


def normalize(
    frames: torch.Tensor,
    mean: Sequence[float],
    std: Sequence[float],
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """Compute `(x/255 − mean) / std` in float32 for pixel values `(T, C, H, W)`, into `out`."""
    if out is None:
        out = torch.empty(frames.shape, dtype=torch.float32, device=frames.device)
    is_rgb = frames.ndim == 4 and frames.shape[1] == len(mean) == len(std) == 3
    if is_rgb and frames.dtype == torch.uint8 and frames.is_cpu and frames.numel():
        write_clip(to_array(frames), out.permute(0, 2, 3, 1).numpy(), (mean, std))
        return out
    shift, scale = shift_and_scale(mean, std).to(out.device)[..., None, None]
    # Going frame by frame lets the second and third passes find each in the CPU's cache.
    for frame, target in zip(frames, out):
        target.copy_(frame).sub_(shift).div_(scale)
    return out

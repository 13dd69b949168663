"""The recipes of VideoMAE, and of the models that share the data code of PySlowFast."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from zoo_core import OptionError, Preset
from zoo_kit import check
from zoo_kit.check import Count, Positive, Size

_Step = tuple[str, dict[str, Any]]
_ALIASED = {"interpolation": "rgb-bilinear-aliased"}


def videomae(
    *,
    num_frames: Count = 16,
    stride: Positive | None = 4,
    target_fps: Positive | None = None,
    clips: Count = 5,
    crops: Literal[1, 3] = 3,
    size: Size = 224,
    scale: Count | None = None,
    flip: bool = True,
) -> Preset:
    frames = _frames("videomae", num_frames, stride, target_fps)
    return Preset(
        sampler=_with(frames, clips=clips),
        transform=[
            ("short-side", {"size": _short_side(scale, size), **_ALIASED}),
            _crop(crops, size, "down" if crops == 3 else "nearest"),
        ],
        train_sampler=_with(frames, random=True),
        train_transform=[
            ("rand-augment", {"num_ops": 4, "magnitude": 7, "magnitude_std": 0.5}),
            ("random-resized-crop", {"size": size, **_ALIASED}),
            *_flip(flip),
            ("normalize", {}),
            ("erase", {"p": 0.25}),
        ],
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
        evaluation_only=["scale"],
    )


def _pyslowfast(
    *,
    frames: tuple[int, int],
    test_clips: int,
    test_side: int,
    train_side: int = 256,
    train_crop: int = 224,
    pathways: Mapping[str, int] | None = None,
) -> Callable[..., Preset]:
    """Return the target for a model whose clips have `frames`, a length and a stride."""

    def preset(
        *,
        num_frames: Count = frames[0],
        stride: Positive | None = frames[1],
        target_fps: Positive | None = 30,
        minus_interval: bool = False,
        clips: Count = test_clips,
        crops: Literal[1, 3] = 3,
        size: Size | None = None,
        scale: Count | None = None,
        flip: bool = True,
    ) -> Preset:
        window = _frames("slowfast", num_frames, stride, target_fps, minus_interval=minus_interval)
        # A crop that is left to the preset keeps its proportion to a short side that was given.
        test_size = size or scale or test_side
        train_size = size or round((scale or train_side) * train_crop / train_side)
        low = scale or round(_short_side(None, train_size) * train_side / train_crop)
        # `short-side` rounds its draw down, and the authors round theirs to the nearest.
        jitter = low + 0.5, round(1.25 * low) + 0.5
        scaling = {"ratio_first": True, **_ALIASED}
        return Preset(
            sampler=_with(window, clips=clips),
            transform=[
                ("short-side", {"size": _short_side(scale, test_size), **scaling}),
                _crop(crops, test_size, "up"),
            ],
            train_sampler=_with(window, random=True),
            train_transform=[
                ("short-side", {"size": jitter, **scaling}),
                ("random-crop", {"size": train_size}),
                *_flip(flip),
            ],
            mean=0.45,
            std=0.225,
            pathways=pathways or {},
        )

    return preset


videomae_ssv2 = partial(videomae, stride=None, clips=2, flip=False)
timesformer = _pyslowfast(frames=(8, 32), test_clips=1, test_side=224)
slowfast = _pyslowfast(frames=(32, 2), test_clips=10, test_side=256, pathways={"slow": 4})
x3d_s = _pyslowfast(frames=(13, 6), test_clips=10, test_side=182, train_side=182, train_crop=160)
x3d_m = _pyslowfast(frames=(16, 5), test_clips=10, test_side=256)


def _frames(
    name: str, num_frames: int, stride: float | None, target_fps: float | None, **more: Any
) -> _Step:
    if stride is None:
        return "videomae-segments", {"num_frames": num_frames}
    return name, {"num_frames": num_frames, "stride": stride, "target_fps": target_fps, **more}


def _with(step: _Step, **more: Any) -> _Step:
    name, options = step
    return name, options | more


def _short_side(scale: int | None, size: int | tuple[int, int]) -> int:
    sides = check.pair("size", size)
    if scale is not None and min(sides) > scale:
        raise OptionError(f"a crop of size={size} does not fit in a short side of scale={scale}")
    return scale or max(sides)


def _crop(crops: int, size: int | tuple[int, int], rounding: str) -> _Step:
    return "three-crop" if crops == 3 else "center-crop", {"size": size, "rounding": rounding}


def _flip(flip: bool) -> list[_Step]:
    return [("flip", {})] if flip else []

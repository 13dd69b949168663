"""`zoo.read_views`: the evaluation views of one video."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, Literal, ParamSpec

import numpy as np

from zoo._clip import components
from zoo._clip.opener import Opener
from zoo._clip.output import DEFAULT_LAYOUT, Output
from zoo._clip.pipeline import Pipeline
from zoo._clip.video import Video
from zoo._request.presets import BuiltPreset
from zoo.layouts._options import MEAN, STD, view_transform
from zoo_core import OptionError, VideoInfo, View
from zoo_kit import check, files
from zoo_kit.check import Count, Positive
from zoo_kit.readers import BaseReader, Pixels, Slot, write_view

_OF_SAMPLER = ("num_frames", "stride", "target_fps", "minus_interval", "clips")

P = ParamSpec("P")


def _building_the_preset(function: Callable[P, Any]) -> Callable[P, Any]:
    """A decorator. An option that is given wins over the preset even if it has its default value."""

    @wraps(function)
    def call(*arguments: P.args, **given: P.kwargs) -> Any:
        if given.get("preset") is not None:
            built = BuiltPreset.of(given["preset"], given, {})
            replaced = ("scale", "size", "crops", *(_OF_SAMPLER if built.preset.sampler else ()))
            lost = [name for name in replaced if name not in built.values]
            for name, why in (dict.fromkeys(lost, "beside this preset") | built.unused()).items():
                if given.get(name) is not None:
                    raise check.no_effect(name, why)
            given.update(preset=built, mean=built.preset.mean, std=built.preset.std)
            given.setdefault("layout", built.preset.layout)
        return function(*arguments, **given)

    return call


@_building_the_preset
def read_views(
    source: files.Readable | Sequence[Any] | Any,
    *,
    fps: Positive | None = None,
    num_frames: int = 16,
    stride: float = 4,
    target_fps: float | None = 30,
    minus_interval: bool = False,
    scale: Count = 256,
    size: int | tuple[int, int] = 224,
    clips: int = 1,
    crops: Literal[1, 3] = 1,
    mean: float | Sequence[float] = MEAN,
    std: float | Sequence[float] = STD,
    resize: Literal["decoder", "reference"] = "decoder",
    layout: str = DEFAULT_LAYOUT,
    output: Literal["float", "uint8", "pil"] = "float",
    reader: str | None = None,
    threads: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: files.PathLike | None = None,
    preset: Any = None,
) -> Any:
    """The views that `kinetics400` or a `preset` evaluates on, as `(clips·crops, C, T, H, W)`.

    `source` is a path, a URL, a file or its bytes, or uint8 RGB frames with their `fps`: a list of arrays, or one array
    `(N, H, W, 3)`. The other options are those of `zoo.load("kinetics400", ...)`.
    """
    check.arguments(read_views, locals())
    result = Output.checked(output, layout, mean, std)
    timing = {"num_frames": num_frames, "stride": stride, "target_fps": target_fps, "clips": clips}
    if preset is None:
        sampler, arithmetic = None, "torch"
        transform = view_transform(scale, size, crops, random=False)
    else:
        sampler, arithmetic = preset.sampler(training=False), "torch-antialiased"
        transform = preset.chain(preset.preset.transform, output)
    pipeline = Pipeline(
        Opener(reader, threads, files.Settings.checked(storage_options, cache_dir)),
        sampler or components.sampler("interval", **timing, minus_interval=minus_interval),
        components.steps_of(transform),
        reference=(arithmetic, arithmetic) if resize == "reference" else None,
    )
    rng = np.random.default_rng(0)  # Evaluation draws nothing.
    if files.is_readable(source):
        if fps is not None:
            raise OptionError("fps is for frames in memory; a file has its own rate")
        with pipeline.opener.access(), files.named(source) as path:
            clip = pipeline.load(path, rng)
    else:
        if fps is None:
            raise OptionError("frames in memory need their rate: pass fps=...")
        if reader is not None:
            raise check.no_effect("reader", "on frames in memory")
        frames = _MemoryReader(source, fps)
        clip = pipeline.load_from(Video(frames, frames.path), rng)
    return result(replace(clip, stacked=True))


class _MemoryReader(BaseReader):
    """A reader of frames that are already decoded."""

    def __init__(self, frames: Any, fps: float) -> None:
        super().__init__("the frames in memory")
        if not hasattr(frames, "__len__") or not len(frames):
            raise OptionError("expected a list of frames or an array (N, H, W, 3), with N above 0")
        self._frames = frames
        self.info = VideoInfo(len(frames), fps, *self._frame(0).shape[:2])

    def _frame(self, index: int) -> Pixels:
        frame = np.asarray(self._frames[index])
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
            found = f"frame {index} is {frame.dtype} {frame.shape}"
            raise OptionError(f"frames must be uint8 RGB (H, W, 3); {found}")
        return frame

    def write_frames(self, wanted: list[int], view: View, slot: Slot) -> None:
        for index in wanted:
            write_view(self._frame(index), view, slot(index))

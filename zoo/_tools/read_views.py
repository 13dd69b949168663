"""`zoo.read_views`: the Kinetics evaluation views of one video."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from zoo._clip import parts
from zoo._clip.memory import MemoryReader
from zoo._clip.opener import Opener
from zoo._clip.output import DEFAULT_LAYOUT, Output
from zoo._clip.pipeline import Pipeline
from zoo._clip.video import Video
from zoo.layouts._recognition import MEAN, STD, view_transform
from zoo_core import OptionError
from zoo_kit import check, files
from zoo_kit.check import Count, Positive


def read_views(
    source: files.Readable | Sequence[Any] | Any,
    *,
    fps: Positive | None = None,
    num_frames: int = 16,
    stride: float = 4,
    target_fps: float = 30,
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
) -> Any:
    """The views that `kinetics400` evaluates on, as `(clips·crops, C, T, H, W)`.

    `source` is a path, a URL, a file or its bytes, or uint8 RGB frames with their `fps`: a list of arrays, or one array
    `(N, H, W, 3)`. The other options are those of `zoo.load("kinetics400", ...)`.
    """
    check.arguments(read_views, locals())
    result = Output.checked(output, layout, mean, std)
    timing = {"num_frames": num_frames, "stride": stride, "target_fps": target_fps, "clips": clips}
    pipeline = Pipeline(
        Opener(reader, threads, files.Settings.checked(storage_options, cache_dir)),
        parts.sampler("interval", **timing, minus_interval=minus_interval),
        parts.steps_of(view_transform(scale, size, crops, random=False)),
        reference=("torch", "torch") if resize == "reference" else None,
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
        frames = MemoryReader(source, fps)
        clip = pipeline.load_from(Video(frames, frames.path), rng)
    return result(replace(clip, stacked=True))

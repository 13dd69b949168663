"""`zoo.read_views`: the Kinetics evaluation views of one video."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from zoo._clip import components
from zoo._clip.opener import Opener
from zoo._clip.output import DEFAULT_LAYOUT, Output
from zoo._clip.pipeline import Pipeline
from zoo._clip.video import Video
from zoo.layouts._options import MEAN, STD, view_transform
from zoo_core import OptionError, VideoInfo, View
from zoo_kit import check, files
from zoo_kit.check import Count, Positive
from zoo_kit.readers import BaseReader, Pixels, Slot, write_view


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
        components.sampler("interval", **timing, minus_interval=minus_interval),
        components.steps_of(view_transform(scale, size, crops, random=False)),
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

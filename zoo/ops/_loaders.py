"""Operators that read files, through the same readers, samplers and transforms as the datasets."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from zoo._clip import components, media
from zoo._clip.audio import read_required_audio
from zoo._clip.opener import Opener
from zoo._clip.picture import AS_STORED
from zoo._clip.pipeline import Pipeline
from zoo._sample.context import SampleContext, current_context
from zoo.ops._operator import Function, Operator
from zoo_core import View
from zoo_kit import check, files, limits, pictures
from zoo_kit.pixels import to_images
from zoo_kit.readers import open_media

_NO_DRAWS = np.random.default_rng(0)


def _caller() -> SampleContext | None:
    """Return the context of the sample whose operator is running, if one is."""
    context = current_context()
    return context if context is not None and context.is_in_operator else None


def _located(path: files.PathLike) -> str:
    """Return where a file is, which in a prepared copy may be under another name."""
    caller = _caller()
    path = files.absolute(path)
    return caller.builder.files.locate(path) if caller else path


@dataclass
class LoadImage(Operator):
    """Loads an upright PIL image.

    With `convert_RGB` it is RGB over the background, and otherwise in its own mode. `convert_RGBA`
    wins over that, and keeps transparency.
    """

    convert_RGB: bool = True
    convert_RGBA: bool = False

    def __call__(self, data: files.PathLike) -> Image.Image:
        path = _located(data)
        if self.convert_RGB and not self.convert_RGBA:
            caller = _caller()
            picture = caller.builder.pipeline.opener.picture if caller else AS_STORED
            with Opener(picture=picture).open(path) as still:
                return Image.fromarray(still.read([0])[0])
        with open_media(path) as file, pictures.decoding(path):
            image = pictures.upright(pictures.open_picture(path, file))
            return image.convert("RGBA") if self.convert_RGBA else image.copy()


@dataclass
class ImageCropAndResize(Operator):
    """Scales a PIL image to cover a size, and crops the centre.

    The size is `height` and `width` when both are given. Otherwise it is the image's own, reduced
    to `max_pixels` and rounded down to the division factors.
    """

    height: int | None = None
    width: int | None = None
    max_pixels: int | None = 1920 * 1080
    height_division_factor: int = 16
    width_division_factor: int = 16

    def __post_init__(self) -> None:
        self.as_transform()

    def as_transform(self) -> components.Chain:
        """Return the same geometry, as a transform of clips."""
        if self.height is not None and self.width is not None:
            size = check.integer("height", self.height), check.integer("width", self.width)
            return components.transform("fit", size=size)
        factors = (
            check.integer("height_division_factor", self.height_division_factor),
            check.integer("width_division_factor", self.width_division_factor),
        )
        return components.transform("fit", max_pixels=self.max_pixels, multiple_of=factors)

    def __call__(self, data: Image.Image) -> Image.Image:
        view = self.as_transform().plan_view(View.whole(data.height, data.width), _NO_DRAWS)
        rows, columns = view.rows, view.columns
        if view.scales:
            limits.check_resize(1, *view.size)
            data = data.resize(view.size[::-1], Image.Resampling.BILINEAR)
        top, left = rows.box.start + rows.first, columns.box.start + columns.first
        return data.crop((left, top, left + columns.length, top + rows.length))


@dataclass
class LoadVideo(Operator):
    """Loads the first frames of a video as PIL images, and applies `frame_processor` to each.

    If that is an `ImageCropAndResize`, the decoder does the scaling.
    """

    num_frames: int = 81
    time_division_factor: int = 4
    time_division_remainder: int = 1
    frame_processor: Function | None = None
    target_fps: float | None = None
    frame_rate: float = field(default=24, kw_only=True, repr=False)
    fix_frame_rate: bool = field(default=False, kw_only=True, repr=False)
    """With this, `frame_rate` is the `target_fps`."""

    def __post_init__(self) -> None:
        if self.fix_frame_rate and self.target_fps is None:
            self.target_fps = self.frame_rate
        self._sampler()

    def _sampler(self) -> components.SamplerComponent:
        return components.sampler(
            "head",
            num_frames=self.num_frames,
            time_division_factor=self.time_division_factor,
            time_division_remainder=self.time_division_remainder,
            target_fps=self.target_fps,
        )

    def __call__(self, data: files.PathLike) -> list[Any]:
        processor, steps = self.frame_processor, components.steps_of(None)
        if type(processor) is ImageCropAndResize:
            steps, processor = components.steps_of(processor.as_transform()), None
        pipeline = Pipeline(Opener(), self._sampler(), steps)
        path, caller = files.absolute(data), _caller()
        if caller is None:
            clip = pipeline.load(path, _NO_DRAWS)
        else:
            theirs = caller.builder.pipeline
            pipeline = replace(pipeline, opener=theirs.opener, reference=theirs.reference)
            clip = caller.load(pipeline, path, _NO_DRAWS)
        frames = to_images(clip.views[0])
        return frames if processor is None else [processor(frame) for frame in frames]


class LoadGIF(LoadVideo):
    """`LoadVideo` reads animations too. This is its name in configs that tell the two apart."""


@dataclass
class LoadAudio(Operator):
    """Loads mono float32 samples at the rate `sr`."""

    sr: int = media.SOUND_RATE

    def __call__(self, data: files.PathLike) -> NDArray[np.float32]:
        return read_required_audio(_located(data), check.integer("sr", self.sr))


@dataclass
class LoadTorchPickle(Operator):
    """Loads a `.pth` file of tensors and plain values. Other objects need `allow_pickle`."""

    map_location: Any = "cpu"
    allow_pickle: bool = False

    def __call__(self, data: files.PathLike) -> Any:
        path = _located(data)
        return media.load_tensors(path, self.map_location, allow_pickle=self.allow_pickle)

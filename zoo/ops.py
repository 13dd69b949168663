"""Operators for the columns of `unified`. They chain with `>>`, pickle, and print readably.

    operator = ToAbsolutePath("/data") >> LoadVideo(49, frame_processor=ImageCropAndResize(480, 832))

Each is a plain function of a cell. The dataset wraps it in the field that adds its key to a sample.
Those that read files use the same readers, samplers and transforms as the datasets.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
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
from zoo_core import MetadataError, View
from zoo_kit import check, files, limits, pictures
from zoo_kit.pixels import to_images
from zoo_kit.readers import open_media

__all__ = [
    "DataProcessingOperator", "DataProcessingOperatorRaw", "DataProcessingPipeline", "Identity",
    "ImageCropAndResize", "LoadAudio", "LoadGIF", "LoadImage", "LoadTorchPickle", "LoadVideo",
    "Operator", "RouteByExtensionName", "RouteByType", "SequencialProcess", "SequentialProcess",
    "ToAbsolutePath", "ToFloat", "ToInt", "ToList", "ToStr", "default_image_operator",
    "default_video_operator",
]  # fmt: skip

Function = Callable[[Any], Any]

_NO_DRAWS = np.random.default_rng(0)
_PATH = (str, os.PathLike)
_LIST = (list, tuple)
_STILLS = ("jpg", "jpeg", "jfif", "png", "bmp", "tif", "tiff")


class Operator(ABC):
    """Subclass it and write `__call__`. `a >> b` applies `a` first; either may be any callable."""

    @abstractmethod
    def __call__(self, data: Any) -> Any: ...

    def __rshift__(self, other: Function) -> "Operator":
        return DataProcessingPipeline([self, other]) if callable(other) else NotImplemented

    def __rrshift__(self, other: Function) -> "Operator":
        return DataProcessingPipeline([other, self]) if callable(other) else NotImplemented

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if name[:1] != "_")
        return f"{type(self).__name__}({', '.join(shown)})"


class DataProcessingPipeline(Operator):
    """Applies `operators` in turn. `>>` makes one."""

    def __init__(self, operators: Iterable[Function] | None = None) -> None:
        self.operators: list[Function] = []
        for step in operators or ():
            if type(step) is DataProcessingPipeline:
                self.operators += step.operators
            else:
                self.operators.append(step)

    def __call__(self, data: Any) -> Any:
        for step in self.operators:
            data = step(data)
        return data

    def __repr__(self) -> str:
        names = (getattr(step, "__name__", None) or repr(step) for step in self.operators)
        return " >> ".join(names) or "DataProcessingPipeline()"


class Identity(Operator):
    def __call__(self, data: Any) -> Any:
        return data


class ToInt(Operator):
    def __call__(self, data: Any) -> int:
        return int(data)


class ToFloat(Operator):
    def __call__(self, data: Any) -> float:
        return float(data)


@dataclass
class ToStr(Operator):
    none_value: str = ""

    def __call__(self, data: Any) -> str:
        return str(self.none_value if data is None else data)


class ToList(Operator):
    """Wraps one value in a list."""

    def __call__(self, data: Any) -> list[Any]:
        return [data]


@dataclass
class ToAbsolutePath(Operator):
    """Puts `base_path` before a path that is not absolute."""

    base_path: files.PathLike = ""

    def __call__(self, data: files.PathLike) -> str:
        if not isinstance(data, _PATH):
            raise MetadataError(
                f"ToAbsolutePath takes a path, not {data!r}; RouteByType can send empty cells "
                "(None) and lists elsewhere"
            )
        base, path = os.fspath(self.base_path), os.fspath(data)
        return files.join(base, path) if base else path


@dataclass
class SequentialProcess(Operator):
    """Applies an operator to each item of a list."""

    operator: Function

    def __call__(self, data: Iterable[Any]) -> list[Any]:
        if isinstance(data, str | bytes) or not isinstance(data, Iterable):
            raise MetadataError(f"SequentialProcess takes a list, not {data!r}")
        return [self.operator(item) for item in data]


@dataclass
class RouteByType(Operator):
    """Applies the first operator whose type, or types, the value has. `None` matches anything."""

    operator_map: Sequence[tuple[type | Sequence[type] | None, Function]]

    def __call__(self, data: Any) -> Any:
        for types, operator in self.operator_map:
            accepted: Any = tuple(types) if isinstance(types, Sequence) else types
            if accepted is None or isinstance(data, accepted):
                return operator(data)
        known = [types for types, _ in self.operator_map]
        raise MetadataError(
            f"no operator takes {data!r}, a {type(data).__name__}; there are {known}"
        )


@dataclass
class RouteByExtensionName(Operator):
    """Applies the first operator whose extension, or extensions, the path has, in any case.

    `None` matches anything.
    """

    operator_map: Sequence[tuple[str | Sequence[str] | None, Function]]

    def __call__(self, data: files.PathLike) -> Any:
        name, known = files.name(os.fspath(data)).lower(), []
        for extensions, operator in self.operator_map:
            listed = [extensions] if isinstance(extensions, str) else extensions or []
            ends = ["." + extension.lower().lstrip(".") for extension in listed]
            if extensions is None or name.endswith(tuple(ends)):
                return operator(data)
            known += ends
        raise MetadataError(
            f"{data}: no operator takes this kind of file; they take {' '.join(known)}"
        )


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


def default_image_operator(
    base_path: files.PathLike = "",
    max_pixels: int = 1920 * 1080,
    height: int | None = None,
    width: int | None = None,
    height_division_factor: int = 16,
    width_division_factor: int = 16,
) -> Operator:
    """Return an operator that loads a path as an image, and a list of paths as a list of them."""
    factors = height_division_factor, width_division_factor
    fit = ImageCropAndResize(height, width, max_pixels, *factors)
    image = ToAbsolutePath(base_path) >> LoadImage() >> fit
    return RouteByType([(_PATH, image), (_LIST, SequentialProcess(image))])


def default_video_operator(
    base_path: files.PathLike = "",
    max_pixels: int = 1920 * 1080,
    height: int | None = None,
    width: int | None = None,
    height_division_factor: int = 16,
    width_division_factor: int = 16,
    num_frames: int = 81,
    time_division_factor: int = 4,
    time_division_remainder: int = 1,
    target_fps: float | None = None,
    *,
    frame_rate: float = 24,
    fix_frame_rate: bool = False,
) -> Operator:
    """Return an operator that loads a video's first frames, a still or a list of stills as a list."""
    factors = height_division_factor, width_division_factor
    fit = ImageCropAndResize(height, width, max_pixels, *factors)
    if fix_frame_rate and target_fps is None:
        target_fps = frame_rate
    video = LoadVideo(num_frames, time_division_factor, time_division_remainder, fit, target_fps)
    still = LoadImage() >> fit
    by_kind = RouteByExtensionName([(_STILLS, still >> ToList()), (None, video)])
    locate = ToAbsolutePath(base_path)
    return RouteByType([(_PATH, locate >> by_kind), (_LIST, SequentialProcess(locate >> still))])


# DiffSynth-Studio's names, spelled as it spells them.
DataProcessingOperator = Operator
DataProcessingOperatorRaw = Identity
SequencialProcess = SequentialProcess

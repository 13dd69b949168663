"""The fields that load a row's media: the main video, columns of any media, and operators."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator

from zoo._clip import components
from zoo._clip.media import SOUND_RATE, has_frames, load_sound_or_tensors
from zoo._clip.output import Output
from zoo._clip.picture import EXACT
from zoo._clip.pipeline import Clip, MakeDestination, Pipeline
from zoo._clip.plan import WHOLE, ClipPlan, Cut, for_audio
from zoo._clip.random import branch, clone, for_name, seeded_globals
from zoo._clip.video import Video
from zoo._rows.files import NamedFiles
from zoo._rows.rows import Rows
from zoo._sample.alignment import plans_of, uncovered
from zoo._sample.builder import SampleBuilder
from zoo._sample.context import SampleContext
from zoo._sample.field import Field, Storage
from zoo._sample.forecast import LATENT_AXES, BucketKey, Forecast, Shape
from zoo_core import MetadataError, OptionError, Sampler, VideoInfo
from zoo_kit import media

Distances = Callable[[np.ndarray, int], np.ndarray]
"""Gives distances from the stored values of depth and their number of bits."""
_ASPECT_TOLERANCE = 0.02


@dataclass(frozen=True, kw_only=True)
class MediaColumn(Field):
    """A column of media files. This base class loads nothing, as where `finish` reads them."""

    independent: bool = field(default=False, compare=False)
    """Whether its video need not be aligned with the row's first."""

    names_files = True
    aligned = False
    must_stack = True
    storage: ClassVar[Storage] = "recoded"

    def keys(self, key: str) -> list[str]:
        return []

    def add_to_sample(self, key: str, context: SampleContext) -> None:
        pass

    def pipeline(self, builder: SampleBuilder) -> Pipeline:
        return builder.pipeline

    def drawing(self, builder: SampleBuilder, clip_rng: Generator) -> tuple[Pipeline, Generator]:
        """Return the pipeline and the generator for one of its files."""
        return self.pipeline(builder), clone(clip_rng)

    def is_a_clip(self, path: str) -> bool:
        """Whether the dataset's pipeline loads this file."""
        return False

    def named_files(self, rows: Rows, builder: SampleBuilder) -> NamedFiles:
        if not self.names_files:
            return NamedFiles.each_once([], [])
        return replace(builder.files, names=(self.column,)).named(rows)

    def forecast(self, forecast: Forecast) -> BucketKey | None:
        """What the user's code makes of a file is unknown, so only like files go together."""
        if not self.names_files:
            return None
        paths = forecast.builder.files.in_cell(forecast.row[self.column])
        facts = [forecast.facts(path) for path in paths if forecast.has_facts(path)]
        if forecast.padded and facts and facts[0].get("named_shapes"):
            return _key_of_padded(facts[0]["named_shapes"], forecast.padded)
        sizes = [[x.get(name) for name in ("frames", "height", "width", "shapes")] for x in facts]
        if not facts:
            shape = None
        elif "shapes" in facts[0]:
            shape = _latent_shape(facts[0]["shapes"])
        else:
            shape = facts[0]["frames"], facts[0]["height"], facts[0]["width"]
        return BucketKey(shape, repr(sizes))

    def forecast_key(self, name: str, forecast: Forecast) -> BucketKey | None:
        """A column with no key of its own may name a `.pth` file, whose keys are the sample's."""
        keys = self.keys(forecast.key)
        if not self.names_files or (keys and name not in keys):
            return None
        paths = forecast.builder.files.in_cell(forecast.row[self.column])
        if not paths:
            return None
        if not media.is_a(paths[0], media.TENSORS):
            return self.forecast(forecast) if keys else None
        facts = forecast.facts(paths[0], as_audio=self.audio_rate is not None)
        shapes = facts["shapes"] if keys else [x for key, x in facts["named_shapes"] if key == name]
        if not shapes:
            return None
        # In a tuple of dicts, several may have the key.
        return BucketKey.of_tensor(shapes[0])._replace(
            details=tuple(map(tuple, shapes[1:])) or None
        )

    def as_clip(self, value: Any, output: Output) -> Any:
        return value


@dataclass(frozen=True, kw_only=True)
class OperatorColumn(MediaColumn):
    """Gives a cell to the user's function. An empty cell arrives as `None`."""

    function: Callable[[Any], Any]
    names_files: bool

    def keys(self, key: str) -> list[str]:
        return [key]

    def opens(self, cell: str) -> bool:
        return False

    def add_to_sample(self, key: str, context: SampleContext) -> None:
        cell = context.row.get(self.column)
        is_nan = isinstance(cell, float) and math.isnan(cell)
        if is_nan or (isinstance(cell, str | list) and not cell):
            cell = None
        if cell is None and getattr(self.function, "skips_empty", False):
            context.sample.pop(key, None)
            return
        context.is_in_operator = True
        try:
            with seeded_globals(context.rng):
                context.sample[key] = self.function(cell)
        except Exception as error:
            error.add_note(f"in the operator of the column {key!r} of row {context.number}")
            raise
        finally:
            context.is_in_operator = False


@dataclass(frozen=True, kw_only=True)
class Media(MediaColumn):
    """Loads the file or the list of files in a cell, each as a clip, as audio or as tensors.

    Every file gets a copy of the same draws, which keeps a video and its control video aligned.
    """

    loads_clips = True

    def keys(self, key: str) -> list[str]:
        return [key]

    def is_a_clip(self, path: str) -> bool:
        return has_frames(path)

    def add_to_sample(self, key: str, context: SampleContext) -> None:
        cell = context.row[self.column]
        paths = context.builder.files.in_cell(cell)
        if not paths:
            context.sample.pop(key, None)
        elif not isinstance(cell, list):
            self._add_file(key, paths[0], context)
        elif _are_stills(paths):
            self._add_stills(key, paths, context)
        else:
            share = bool(context.builder.aligned) and not (context.clip or context.listed_clips)
            _add_list(key, [self._load(path, context, share=share) for path in paths], context)

    def _add_file(self, key: str, path: str, context: SampleContext) -> None:
        value = self._load(path, context, share=context.clip is None, is_value=True)
        if not isinstance(value, Clip):
            context.sample[key] = value
            return
        if context.row.plan is not None and not self.independent:
            _refuse_misalignment(self.column, value.plan, context.row.plan)
        _add_clip(key, value, context)

    def _add_stills(self, key: str, paths: list[str], context: SampleContext) -> None:
        """Stills of one aspect ratio make one clip. Others stay apart, so that none is cropped."""
        builder = context.builder
        pipeline, rng = self.drawing(builder, context.clip_rng)
        pipeline = _for_stills(pipeline, len(paths))
        clips = []
        for path in paths:
            box = builder.cut_in(context.row, path, self, context.describe).box
            clips.append(context.load(pipeline, path, clone(rng), Cut(box=box)))

        if not _have_one_aspect([clip.views[0].shape[-2:] for clip in clips]):
            _refuse_unlike_depth(clips)
            _add_list(key, clips, context)
            if builder.output.kind == "pil" and not clips[0].stacked:
                context.sample[key] = [frames[0] for frames in context.sample[key]]
            return
        clip = joined(clips, context.clip_rng)
        frames = np.arange(len(paths))
        indices = np.tile(frames, (pipeline.draws, 1)) if pipeline.draws else frames
        traces = [trace._replace(indices=frames) for trace in clip.traces]
        clip = replace(clip, plan=replace(clip.plan, indices=indices), traces=traces)
        _add_clip(key, clip, context)
        if context.clip is clip:  # To aligned fields, the list is a file with so many frames.
            info = replace(clip.plan.info, num_frames=len(paths), clock=None)
            context.clip = replace(clip, plan=replace(clip.plan, info=info))

    def _load(
        self, path: str, context: SampleContext, *, share: bool, is_value: bool = False
    ) -> Any:
        cut = context.builder.cut_in(context.row, path, self, context.describe)
        if self.is_a_clip(path):
            pipeline, rng = self.drawing(context.builder, context.clip_rng)
            return context.load(pipeline, path, rng, cut, share=share, is_value=is_value)
        if context.row.plan is not None:
            cut = for_audio(cut, context.row.plan)
        return load_sound_or_tensors(path, cut)

    def forecast(self, forecast: Forecast) -> BucketKey:
        """A list of files counts by its first, unless it is a list of stills."""
        paths = forecast.builder.files.in_cell(forecast.row[self.column])
        if not paths:
            return BucketKey()
        facts = [forecast.facts(path, as_audio=self.audio_rate is not None) for path in paths]
        if "shapes" in facts[0]:
            return self._forecast_without_frames(paths[0], facts[0]["shapes"], forecast)

        plan = self._output_plan(paths[0], forecast)
        if len(paths) > 1 and _are_stills(paths):
            sizes = tuple(self._size_of_still(path, len(paths), forecast) for path in paths)
            return BucketKey((len(paths), *sizes[0]), () if _have_one_aspect(sizes) else sizes)
        return BucketKey.of_plan(plan)

    def forecast_key(self, name: str, forecast: Forecast) -> BucketKey | None:
        key = super().forecast_key(name, forecast)
        if key is None or key.shape is not None or key.axes is not None:
            return key
        # What is left is audio. The forecast has its length only if the row cuts it.
        if isinstance(key.details, int):
            return BucketKey.of_tensor([key.details])
        path = forecast.builder.files.in_cell(forecast.row[self.column])[0]
        facts = forecast.facts(path, as_audio=self.audio_rate is not None)
        return BucketKey.of_tensor(facts["shapes"][0])

    def _output_plan(self, path: str, forecast: Forecast) -> ClipPlan:
        cut = forecast.builder.cut_in(forecast.row, path, self, forecast.describe)
        return forecast.output_plan(forecast.builder.pipeline, path, cut)

    def _size_of_still(self, path: str, count: int, forecast: Forecast) -> tuple[int, int]:
        pipeline = _for_stills(self.pipeline(forecast.builder), count)
        cut = Cut(box=forecast.builder.cut_in(forecast.row, path, self, forecast.describe).box)
        name = f"{count} stills of {self.column}"
        return forecast.output_plan(pipeline, path, cut, name).view.shape

    def _forecast_without_frames(self, path: str, shapes: Any, forecast: Forecast) -> BucketKey:
        """Return the key of a file of tensors or of audio."""
        if media.is_a(path, media.TENSORS):
            return BucketKey(_latent_shape(shapes), repr(shapes))
        cut = forecast.builder.cut_of(forecast.row, self.column)
        videos = [] if cut.frames is None else forecast.builder.clip_files(forecast.row)
        if videos:
            cut = for_audio(cut, forecast.describe(videos[0]))
        if not cut.seconds:
            return BucketKey(details=repr(shapes))
        length = shapes[0][0]
        start, end = cut.for_duration(length / SOUND_RATE).seconds or (0, math.inf)
        return BucketKey(details=round(min(end * SOUND_RATE, length) - start * SOUND_RATE))


class MainVideo(Media):
    """The key `video` of a recipe that has no columns of media, with any stills appended to it."""

    def is_a_clip(self, path: str) -> bool:
        return True

    def add_to_sample(self, key: str, context: SampleContext) -> None:
        builder = context.builder
        path = context.row[self.column]
        cut = builder.cut_of(context.row)
        is_value = not builder.still_count
        clip = context.load(
            builder.pipeline, path, context.clip_rng, cut, share=True, is_value=is_value
        )
        _add_clip(key, clip if is_value else _with_stills(clip, context), context)
        context.clip = clip  # Fields are not aligned with the stills.

    def forecast(self, forecast: Forecast) -> BucketKey:
        builder, row = forecast.builder, forecast.row
        plan = forecast.output_plan(builder.pipeline, row[self.column], builder.cut_of(row))
        return BucketKey.of_plan(plan, builder.still_count)


@dataclass(frozen=True, kw_only=True)
class NamedViews(MainVideo):
    """The keys of named views, which take the place of `video`."""

    names: tuple[str, ...]

    def keys(self, key: str) -> list[str]:
        return list(self.names)

    def add_to_sample(self, key: str, context: SampleContext) -> None:
        builder, row = context.builder, context.row
        path, cut = row[self.column], builder.cut_of(row)
        clip = context.load(
            builder.pipeline, path, context.clip_rng, cut, share=True, is_value=True
        )
        for name, part in clip.named.items():
            context.sample[name] = context.output(part)
        lead(clip, context)

    def forecast(self, forecast: Forecast) -> BucketKey:
        """The shape is that of the first name, and rows must agree in those of all."""
        super().forecast(forecast)  # This plans the frames of all views, for the later fields.
        keys = tuple(self._key_of(name, forecast) for name in self.names)
        return BucketKey(keys[0].shape, keys)

    def forecast_key(self, name: str, forecast: Forecast) -> BucketKey | None:
        return self._key_of(name, forecast) if name in self.names else None

    def _key_of(self, name: str, forecast: Forecast) -> BucketKey:
        path, cut = forecast.row[self.column], forecast.builder.cut_of(forecast.row)
        pipeline = forecast.builder.pipeline.parts[name]
        return BucketKey.of_plan(forecast.output_plan(pipeline, path, cut, name))


class AudioColumn(Media):
    """A column whose files give their audio, even if they are videos."""

    storage = "either"

    @property
    def audio_rate(self) -> int:
        return SOUND_RATE

    def is_a_clip(self, path: str) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class DepthColumn(Media):
    """A column of depth, whose pixels are measurements. It takes only the geometry of the steps."""

    distances: Distances

    @property
    def storage(self) -> Storage:  # type: ignore[override]
        return "recoded" if _skips_8_bit(self.distances) else "exact"

    def pipeline(self, builder: SampleBuilder) -> Pipeline:
        pipeline = super().pipeline(builder)
        if not _skips_8_bit(self.distances):
            opener = replace(pipeline.opener, reader=None, picture=EXACT)
            pipeline = replace(pipeline, opener=opener)
        return _DepthPipeline(**vars(pipeline), distances=self.distances)

    def as_clip(self, value: Any, output: Output) -> Any:
        """Depth is shown in grey, from black at no distance to white at the furthest."""
        if not torch.is_tensor(value) or output.frames_first(value).shape[-3] != 1:
            return value
        value = value.nan_to_num(0, 0, 0).clamp(min=0)
        return (255 * value / value.max().clamp(min=1e-9)).to(torch.uint8)


@dataclass(frozen=True, kw_only=True)
class Camera(Media):
    """A column with a transform of its own, which draws apart from those of the other columns."""

    steps: components.Steps
    stream: str
    """The name that its draws depend on."""
    moving: dict[int, bool] = field(default_factory=dict, compare=False, repr=False)
    """`Pipeline.moving` for these steps."""

    def pipeline(self, builder: SampleBuilder) -> Pipeline:
        return replace(builder.pipeline, steps=self.steps, moving=self.moving)

    def drawing(self, builder: SampleBuilder, clip_rng: Generator) -> tuple[Pipeline, Generator]:
        pipeline = self.pipeline(builder)
        if builder.has_users_sampler or builder.timing is None:
            pipeline = replace(pipeline, sampler=_SameFrames(pipeline.sampler, clone(clip_rng)))
        return pipeline, for_name(clip_rng, self.stream)

    def _output_plan(self, path: str, forecast: Forecast) -> ClipPlan:
        cut = forecast.builder.cut_in(forecast.row, path, self, forecast.describe)
        return forecast.output_plan(self.pipeline(forecast.builder), path, cut, self.column)


@dataclass(frozen=True, kw_only=True)
class DepthCamera(DepthColumn, Camera):
    """A column of depth with a transform of its own."""


@dataclass(frozen=True)
class _SameFrames:
    """A sampler that draws from a copy of the row's generator, so that cameras stay in step."""

    sampler: Sampler
    rng: Generator

    def __call__(self, info: VideoInfo, rng: Generator) -> Any:
        with seeded_globals(branch(self.rng)):
            return self.sampler(info, self.rng)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.sampler, name)


@dataclass(frozen=True, kw_only=True)
class _DepthPipeline(Pipeline):
    distances: Distances

    def load_from(
        self, video: Video, rng: Generator, cut: Cut = WHOLE, into: MakeDestination | None = None
    ) -> Clip:
        if _skips_8_bit(self.distances) and not getattr(video, "is_deep", False):
            return super().load_from(video, rng, cut, into)
        # The steps run on blank frames, so that they make the same draws as for a colour camera.
        planned = self.plan(video, rng, cut)
        count = planned.plan.indices.shape[-1]
        blank = [torch.zeros(count, 3, *view.shape, dtype=torch.uint8) for view in planned.views]
        clip = self.transform(video, planned, blank, rng)

        wanted = np.unique(planned.plan.indices)
        levels, bits = video.read_levels(wanted)
        views = []
        for plan in plans_of(clip, self):
            frames = plan.view.apply(levels[wanted.searchsorted(plan.indices)])
            try:
                frames = self.distances(frames, bits)
            except ValueError as error:
                raise MetadataError(f"{video.path}: {error}") from None
            frames = np.where(uncovered(plan.view), 0, frames)  # The level 0 may be a distance.
            views.append(torch.from_numpy(frames.astype(np.float32))[:, None])
        return replace(clip, views=views, final=True, is_depth=True)


def _skips_8_bit(distances: Distances) -> bool:
    """Whether images of eight bits in this column are ordinary frames, and not depth."""
    return getattr(distances, "skips_8_bit", False)


def _add_clip(key: str, clip: Clip, context: SampleContext) -> None:
    context.sample[key] = context.output(clip)
    lead(clip, context)


def lead(clip: Clip, context: SampleContext) -> None:
    """If a clip is the row's first, let it give `frame_indices` and the row's plan."""
    if context.clip is None:
        context.clip = clip
        *_, height, width = clip.views[0].shape
        row = context.row
        row.plan, row.info, row.size = clip.plan, clip.plan.info, (height, width)
        context.sample["frame_indices"] = torch.from_numpy(clip.plan.indices.copy())


def _add_list(key: str, values: list[Any], context: SampleContext) -> None:
    """Add a list of clips, audio or tensors. Its clips lead the row if no earlier ones do."""
    output = context.builder.output
    context.sample[key] = [output(x) if isinstance(x, Clip) else x for x in values]
    clips = [value for value in values if isinstance(value, Clip)]
    if clips and not (context.clip or context.listed_clips):
        context.listed_clips = clips
        context.sample["frame_indices"] = [torch.tensor(clip.plan.indices) for clip in clips]


def _with_stills(clip: Clip, context: SampleContext) -> Clip:
    """Append stills to a clip: some of its own frames, or rows drawn from the table of stills."""
    row, rng, builder = context.row, context.rng, context.builder
    count, table = builder.still_count, builder.still_rows
    if table is None:
        length = len(clip.views[0])
        if count > length:
            raise OptionError(f"cannot take {count} stills from a clip of {length} frames")
        chosen = np.linspace(0, length - 1, count).astype(np.int64).tolist()
        row.stills = [dict(row)] * count
        return replace(clip, views=[torch.cat([view, view[chosen]]) for view in clip.views])
    numbers = rng.choice(len(table), count, replace=len(table) < count)
    row.stills = [table[number] for number in numbers.tolist()]
    pipeline = builder.pipeline.for_first_frame()
    stills = [context.load(pipeline, still["path"], rng, Cut.of(still)) for still in row.stills]
    return joined([clip, *stills], rng)


def joined(clips: list[Clip], rng: Generator) -> Clip:
    """Join clips in time. Those of another size are fitted to the first."""
    _refuse_unlike_depth(clips)
    fit = components.transform("fit", size=tuple(clips[0].views[0].shape[-2:]))
    views = [
        torch.cat([fit(clip.views[number % len(clip.views)], rng) for clip in clips])
        for number in range(len(clips[0].views))
    ]
    return replace(clips[0], views=views)


def _refuse_unlike_depth(clips: list[Clip]) -> None:
    """Depth cannot be scaled to fit other frames, as that would blend its values."""
    first = clips[0]
    for clip in clips:
        has_same_size = clip.views[0].shape[-2:] == first.views[0].shape[-2:]
        if clip.is_depth != first.is_depth or (first.is_depth and not has_same_size):
            cause = f"differs in size or in kind from {first.plan.path}"
            raise MetadataError(f"{clip.plan.path} {cause}")


def _for_stills(pipeline: Pipeline, count: int) -> Pipeline:
    """Return the pipeline for each of `count` stills, which share any budget as one clip."""
    return replace(pipeline.for_first_frame(), steps=components.for_length(pipeline.steps, count))


def _are_stills(paths: list[str]) -> bool:
    return all(media.is_a(path, media.STILL) for path in paths)


def _have_one_aspect(sizes: Sequence[Sequence[int]]) -> bool:
    ratios = [width / height for height, width in sizes]
    return all(abs(ratio / ratios[0] - 1) <= _ASPECT_TOLERANCE for ratio in ratios)


def _latent_shape(shapes: list[list[int]]) -> Shape | None:
    """Return `(T, H, W)` of the video latents in a file, whose shapes are `(..., C, T, H, W)`."""
    found = {(shape[-3], shape[-2], shape[-1]) for shape in shapes if len(shape) >= LATENT_AXES}
    return found.pop() if len(found) == 1 else None


def _key_of_padded(named_shapes: list[Any], padded: Collection[str]) -> BucketKey:
    """Return the key of a `.pth` file, without the first axis of the tensors that are padded."""
    shapes = sorted((name, shape[1:] if name in padded else shape) for name, shape in named_shapes)
    return BucketKey(_latent_shape([shape for _, shape in named_shapes]), repr(shapes))


def _refuse_misalignment(column: str, plan: ClipPlan, first: ClipPlan) -> None:
    """A row's second video, such as a control video, usually belongs frame by frame to its first."""
    if min(plan.info.num_frames, first.info.num_frames) == 1:
        return
    times, first_times = plan.indices / plan.info.fps, first.indices / first.info.fps
    frame_time = 1 / min(plan.info.fps, first.info.fps)
    is_aligned = (
        times.shape == first_times.shape
        and np.abs(times - first_times).max() < frame_time
        and plan.view.shape == first.view.shape
        and _have_one_aspect([(x.info.height, x.info.width) for x in (first, plan)])
    )
    if not is_aligned:
        raise OptionError(
            f"in the column {column!r}, {_described(plan)} is not aligned with "
            f"{_described(first)}. follow=[{column!r}] aligns it; follow=[], or a recipe's "
            "`independent`, says that it need not be"
        )


def _described(plan: ClipPlan) -> str:
    info = plan.info
    return f"{plan.path} ({info.num_frames} frames of {info.height}×{info.width} at {info.fps:.4g} fps)"

"""Turns a file into a clip, in four stages: open, plan, read and transform."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from zoo._clip import components
from zoo._clip.components import Steps
from zoo._clip.opener import Opener
from zoo._clip.plan import (
    WHOLE,
    ClipPlan,
    Cut,
    FileFacts,
    choose_frames,
    fold,
    require_rate,
    row_view,
)
from zoo._clip.random import branch, seeded_globals
from zoo._clip.scale_invariance import at_copys_size, without_invariant
from zoo._clip.video import Video, check_size, read_in_rgb
from zoo_core import OptionError, Sampler, VideoInfo, View
from zoo_core._errors import FrameTooSmall
from zoo_kit.errors import Unfit
from zoo_kit.limits import TooLarge, check_sample
from zoo_kit.pixels import REFERENCES, Resize, antialiased, to_tensor
from zoo_kit.readers import Indices, Statistics

Frames = NDArray[np.int64]
"""The indices of a clip's frames."""


class Planned(NamedTuple):
    """What the reader is to give, and what is left to do after it."""

    plan: ClipPlan
    views: list[View]
    """One for each clip of the plan. Only the option `views` makes them differ from its own."""
    rest: Steps
    """The steps that are left to run on the pixels."""
    named: Mapping[str, "Planned"] = {}
    """With named views, the part of each name. Only those parts then have a `rest`."""


class Trace(NamedTuple):
    """The frames and the geometry that one view of a clip came from."""

    indices: NDArray[np.int64]
    moves: tuple[View, ...]
    """The view that the reader gave, and then one for each later crop, scaling or flip."""


class Destination(NamedTuple):
    """The memory of a sample's value, for a clip to be written to."""

    value: Any
    views: NDArray[Any]
    """The same memory, as `(views, T, C, H, W)`."""
    statistics: Statistics | None
    """What the pixels are normalised with, unless they stay uint8."""


MakeDestination = Callable[[tuple[int, ...], bool], Destination]
"""Takes the shape `(views, T, C, H, W)`, and whether the value has an axis for the views."""


@dataclass(frozen=True)
class Clip:
    """Transformed frames. Unless it has a `value`, they are not yet normalised or laid out."""

    plan: ClipPlan
    views: list[torch.Tensor]
    """Each is `(T, C, H, W)`."""
    stacked: bool
    """Whether the result has an axis for the views."""
    final: bool
    """Whether a transform gave floats, which are then not normalised again."""
    traces: Sequence[Trace] = ()
    """One for each view, unless a step without a plan made views of its own."""
    rest: Steps = ()
    """The steps that ran on the pixels, after the reader."""
    is_depth: bool = False
    """Whether its values are distances, which stay floats whatever the output is."""
    value: Any = None
    """The sample's value, if the reader wrote straight to that. `views` are then in its memory."""
    named: Mapping[str, "Clip"] = field(default_factory=dict)
    """With named views, the clip of each name. This one then lists the views of them all."""


@dataclass(frozen=True)
class Pipeline:
    """A dataset's reader, sampler and steps. Its stages can be called one by one."""

    opener: Opener
    sampler: Sampler
    steps: Steps
    reference: tuple[str, str] | None = None
    """With `resize="reference"`, the arithmetic for videos and that for images."""
    min_frames: int = 0
    """If set, a video with fewer frames, or fewer than the sampler asks for, is a bad file."""
    repeats_stills: bool = True
    """Whether a still is repeated for each frame that the sampler wants, or gives just one."""
    draws: int | None = None
    """The number of views that the option `views` asks for."""
    named: Mapping[str, tuple[int, Steps]] = field(default_factory=dict)
    """The draws and the steps of each named view. `draws` and `steps` then cover all names."""
    same_frames: bool = False
    """Whether all views share one draw of frames."""
    gives_floats: bool = False
    """Whether its clips will be normalised, and so take four bytes for each value."""
    moving: dict[int, bool] = field(default_factory=dict, compare=False, repr=False)
    """By the number of steps that run on pixels, whether the test pattern saw them move any."""

    @cached_property
    def parts(self) -> dict[str, "Pipeline"]:
        """The pipeline of each named view."""
        return {
            name: replace(self, draws=draws, steps=steps, named={}, moving={})
            for name, (draws, steps) in self.named.items()
        }

    def load(self, path: str, rng: Generator, cut: Cut = WHOLE) -> Clip:
        with self.opener.open(path) as video:
            return self.load_from(video, rng, cut)

    def load_from(
        self, video: Video, rng: Generator, cut: Cut = WHOLE, into: MakeDestination | None = None
    ) -> Clip:
        """Load a clip. If no step needs its pixels, the reader writes them to `into`."""
        planned = self.plan(video, rng, cut)
        parts = list(planned.named.values()) or [planned]
        if not (into and all(map(_needs_no_pixels, parts))) or self.reference:
            return self.transform(video, planned, self.read(video, planned), rng)
        clips = self._write(video, parts, into)
        return _of_all_names(planned, clips) if planned.named else clips[0]

    def _write(self, video: Video, parts: list[Planned], into: MakeDestination) -> list[Clip]:
        """Decode once, and write each part to a value of its own."""
        check_size(video.path, [clip for part in parts for clip in _clips_of(part)])
        targets, results = [], []
        for part in parts:
            plan, clips = part.plan, _clips_of(part)
            stacked = plan.indices.ndim == 2
            shape = len(clips), plan.indices.shape[-1], 3, *part.views[0].shape
            destination = into(shape, stacked)
            arrays = destination.views.transpose(0, 1, 3, 4, 2)
            targets += [(indices, view, out) for (indices, view), out in zip(clips, arrays)]
            traces = [Trace(indices, (view,)) for indices, view in clips]
            views = [torch.from_numpy(view) for view in destination.views]
            results.append(Clip(plan, views, stacked, False, traces, value=destination.value))
        with _naming_the_file(video.path):
            video.write_views(targets, destination.statistics)
        return results

    def plan(self, file: Video | FileFacts, rng: Generator, cut: Cut = WHOLE) -> Planned:
        """Draw the frames and the view of each clip, without decoding."""
        with self._seeding_the_sampler(rng):
            if not self.named:
                return self._plan(file, rng, cut)
            named: dict[str, Planned] = {}
            shared = None
            for name, part in self.parts.items():
                named[name] = part._plan(file, rng, cut, shared)  # noqa: SLF001
                if self.same_frames:
                    shared = named[name].plan.indices[0]
        parts = list(named.values())
        indices = _stacked([indices for part in parts for indices in part.plan.indices])
        views = [view for part in parts for view in part.views]
        return Planned(replace(parts[0].plan, indices=indices), views, (), named)

    def _plan(
        self, file: Video | FileFacts, rng: Generator, cut: Cut, frames: Frames | None = None
    ) -> Planned:
        plan, rest = self._draw(file, rng, cut, frames)
        self._refuse_too_many_frames(plan, rest)
        if self.draws is None:
            return Planned(plan, [plan.view] * len(np.atleast_2d(plan.indices)), rest)
        if plan.indices.ndim == 2:
            raise views_clash("a sampler that gives several clips")
        if self.same_frames:
            frames = plan.indices
        draws = [plan] + [self._draw(file, rng, cut, frames)[0] for _ in range(self.draws - 1)]
        indices = _stacked([x.indices for x in draws])
        return Planned(replace(plan, indices=indices), [x.view for x in draws], rest)

    def _seeding_the_sampler(self, rng: Generator) -> AbstractContextManager[None]:
        """Seed the global generators for a plain function, which may draw from those."""
        if isinstance(self.sampler, components.Component) or self.sampler is _first_frame:
            return nullcontext()
        return seeded_globals(branch(rng))

    def _refuse_too_many_frames(self, plan: ClipPlan, rest: Steps) -> None:
        """Blame the options, and not the file, if they repeat frames beyond what memory holds."""
        count = plan.indices.size * (self.draws or 1)
        if self.draws or count > plan.info.num_frames:
            value_bytes = 4 if self.gives_floats and not rest else 1
            check_sample(count, *plan.view.shape, value_bytes)

    def _draw(
        self, file: Video | FileFacts, rng: Generator, cut: Cut, indices: Frames | None
    ) -> tuple[ClipPlan, Steps]:
        """Draw a view, and before it the frames, unless their `indices` are given."""
        path, info, is_still, sampler = file.path, file.info, file.is_still, self.sampler
        if is_still and self.repeats_stills:
            cut = Cut(cut.frames, cut.box)
        elif is_still:
            cut, sampler = Cut(box=cut.box), _first_frame
        elif cut.seconds is not None or cut.lookup:
            require_rate(file, self.opener.folder_fps)
            cut = cut.for_file(info)
        min_frames = 0 if is_still else self.min_frames
        if indices is None:
            indices = choose_frames(path, info, cut, sampler, rng, min_frames)
        steps = components.for_length(self.steps, indices.shape[-1])
        # Several clips share the steps up to a second scaling. From there each draws its own.
        with _naming_the_file(path):
            view = row_view(path, info, cut)
            view, rest = fold(steps, view, rng, scale_once=indices.ndim == 2)
        if rest and not (self.reference or view.scales):
            view = _at_wanted_size(view, rest[0])
            view, rest = at_copys_size(view, rest, getattr(file, "copy_size", None))
        return ClipPlan(path, info, indices, view, cut.seconds), rest

    def read(self, video: Video, planned: Planned) -> list[torch.Tensor]:
        """Decode the planned frames of each clip, as `(T, C, H, W)`."""
        return self.read_views(video, _clips_of(planned))

    def read_views(self, video: Video, clips: Sequence[tuple[Indices, View]]) -> list[torch.Tensor]:
        with _naming_the_file(video.path):
            if self.reference is None:
                return [to_tensor(frames) for frames in video.read_views(clips)]
            return read_in_rgb(video, clips, self._resize(video))

    def transform(
        self, video: Video, planned: Planned, clips: list[torch.Tensor], rng: Generator
    ) -> Clip:
        """Run the steps that the plan left."""
        if planned.named:
            remaining = iter(clips)
            parts = [
                self.parts[name].transform(video, x, list(islice(remaining, len(x.views))), rng)
                for name, x in planned.named.items()
            ]
            return _of_all_names(planned, parts)
        plan, steps = planned.plan, planned.rest
        with _naming_the_file(plan.path):
            results = [components.run(steps, frames, rng, self._resize(video)) for frames in clips]
        tensors = [_as_tensor(view, steps) for result in results for view in result.views]
        views: list[torch.Tensor] = []
        for tensor in tensors:
            views.extend(tensor if tensor.ndim == 5 else [tensor])
        if steps:
            _refuse_other_axes(steps[-1], clips[0].shape, views[0].shape)
        if self.draws and len(views) != self.draws:
            raise views_clash("a transform that gives several crops")
        if self.draws:
            _refuse_unequal([tuple(view.shape) for view in views])
        traces = [
            Trace(indices, (view, *moves))
            for indices, view, result in zip(np.atleast_2d(plan.indices), planned.views, results)
            for moves in result.moves
        ]
        stacked = plan.indices.ndim == 2 or results[0].stacked or tensors[0].ndim == 5
        final = results[0].final and views[0].dtype != torch.uint8
        return Clip(plan, views, stacked, final, traces, steps)

    def output_plan(self, file: FileFacts, cut: Cut) -> ClipPlan:
        """Return a plan with the shape of a file's clips, as far as the steps can foresee that."""
        rng = np.random.default_rng(0)
        plan, _, rest, _ = self.plan(file, rng, cut)
        with _naming_the_file(plan.path):
            view, rest = fold(without_invariant(rest), plan.view, rng)
            if rest and components.offers(rest[0].function, "plan_views"):
                view = rest[0].function.plan_views(view, rng)[0]
        return replace(plan, view=view)

    def for_first_frame(self) -> "Pipeline":
        """Return the pipeline that loads one frame of a file, as for a still."""
        return replace(self, sampler=_first_frame, min_frames=0, repeats_stills=True)

    def _resize(self, video: Video) -> Resize:
        if self.reference is None:
            return antialiased
        for_videos, for_images = self.reference
        return REFERENCES[for_images if video.from_pictures else for_videos]


def _clips_of(planned: Planned) -> list[tuple[Any, View]]:
    return list(zip(np.atleast_2d(planned.plan.indices), planned.views))


def _needs_no_pixels(planned: Planned) -> bool:
    """Whether the reader alone makes the finished views, and all in one shape."""
    return not planned.rest and len({view.shape for view in planned.views}) == 1


def _stacked(draws: list[Frames]) -> Frames:
    _refuse_unequal([indices.shape for indices in draws])
    stacked = np.stack(draws)
    stacked.flags.writeable = False
    return stacked


def _of_all_names(planned: Planned, clips: list[Clip]) -> Clip:
    views = [view for clip in clips for view in clip.views]
    return Clip(planned.plan, views, True, False, named=dict(zip(planned.named, clips)))


def views_clash(other: str) -> OptionError:
    return OptionError(f"views draws its own clips and crops, so it cannot be used with {other}")


def _refuse_unequal(shapes: list[tuple[int, ...]]) -> None:
    if len(set(shapes)) > 1:
        raise OptionError(
            f"the views have the shapes {shapes}, and cannot be stacked; choose a sampler of a "
            "fixed length, and end the transform with a crop or a resize to a fixed size"
        )


def _at_wanted_size(view: View, step: components.Component) -> View:
    """Let the reader scale to the size at which a step wants its frames, if it names one."""
    reader_size = getattr(step.function, "reader_size", None)
    size = reader_size(*view.shape) if reader_size else None
    if not size:
        return view
    return view.scaled(int(size[0]), int(size[1]))


def _first_frame(info: VideoInfo, rng: Generator) -> list[int]:
    return [0]


def _as_tensor(output: Any, steps: Steps) -> torch.Tensor:
    if isinstance(output, np.ndarray):
        output = torch.from_numpy(np.ascontiguousarray(output))
    is_tensor = isinstance(output, torch.Tensor)
    if not is_tensor or output.ndim not in (4, 5):
        found = f"the shape {tuple(output.shape)}" if is_tensor else type(output).__name__
        raise OptionError(
            f"the transform {steps[-1]!r} must give a tensor (T, C, H, W), not {found}"
        )
    plain: torch.Tensor = output.as_subclass(torch.Tensor)
    return plain


def _refuse_other_axes(step: object, given: torch.Size, made: torch.Size) -> None:
    """Refuse a result whose channels seem to be first or last, as it would be scrambled."""
    first, second, *_, last = made
    if first in (1, 3) and first != given[0] and second != 3 and (second == given[0] or second > 4):
        axes, order = "(C, T, H, W)", "1, 0, 2, 3"
    elif last in (1, 3) and second > 4:
        axes, order = "(T, H, W, C)", "0, 3, 1, 2"
    else:
        return
    raise OptionError(
        f"the transform {step!r} gives the shape {tuple(made)}, which looks like {axes}, and it "
        f"must give (T, C, H, W). End it with .permute({order}), and choose the sample's axes "
        "with layout="
    )


@contextmanager
def _naming_the_file(path: str) -> Iterator[None]:
    try:
        yield
    except FrameTooSmall as error:
        raise Unfit(f"{path}: {error}") from None
    except TooLarge as error:
        raise TooLarge(f"{path}: {error}") from None

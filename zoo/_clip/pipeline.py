"""The one way for a clip: open, plan, read, transform."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from zoo._clip import parts
from zoo._clip.opener import Opener
from zoo._clip.parts import Steps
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
from zoo._clip.video import Video, read_in_rgb
from zoo_core import OptionError, Sampler, VideoInfo, View
from zoo_core._errors import FrameTooSmall
from zoo_kit.errors import Unfit
from zoo_kit.limits import TooLarge, check_sample
from zoo_kit.pixels import REFERENCES, Resize, antialiased, to_tensor
from zoo_kit.readers import Indices


class Planned(NamedTuple):
    plan: ClipPlan
    views: list[View]
    """One for each clip of the plan. Only the option `views` makes them differ from its own."""
    rest: Steps
    """The steps that are left to run on the pixels."""


class Trace(NamedTuple):
    """Where one view of a clip is from."""

    indices: NDArray[np.int64]
    moves: tuple[View, ...]
    """What the reader did, and then each later step that plans a view."""


@dataclass(frozen=True)
class Clip:
    """Transformed frames, not yet normalised or laid out."""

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


@dataclass(frozen=True)
class Pipeline:
    opener: Opener
    sampler: Sampler
    steps: Steps
    reference: tuple[str, str] | None = None
    """With `resize="reference"`, the arithmetic for videos and that for pictures."""
    min_frames: int = 0
    """If it is set, a video with fewer, or with fewer than the sampler asks for, is a bad file."""
    repeats_stills: bool = True
    """Whether a still is repeated for each frame that the sampler wants, or gives just one."""
    draws: int | None = None
    """The option `views`."""
    gives_floats: bool = False
    """Whether its clips will be normalised, and so take four bytes for each value."""
    moving: dict[int, bool] = field(default_factory=dict, compare=False, repr=False)
    """A cache of whether so many of the last steps move pixels without a plan."""

    def load(self, path: str, rng: Generator, cut: Cut = WHOLE) -> Clip:
        with self.opener.open(path) as video:
            return self.load_from(video, rng, cut)

    def load_from(self, video: Video, rng: Generator, cut: Cut = WHOLE) -> Clip:
        planned = self.plan(video, rng, cut)
        return self.transform(video, planned, self.read(video, planned), rng)

    def plan(self, file: Video | FileFacts, rng: Generator, cut: Cut = WHOLE) -> Planned:
        """What the reader is to give."""
        with self._seeding_the_sampler(rng):
            plan, rest = self._draw(file, rng, cut)
            self._refuse_too_many_frames(plan, rest)
            others = [self._draw(file, rng, cut) for _ in range((self.draws or 1) - 1)]
        draws = [(plan, rest), *others]
        if self.draws is None:
            return Planned(plan, [plan.view] * len(np.atleast_2d(plan.indices)), rest)
        if plan.indices.ndim == 2:
            raise views_clash("a sampler that gives several clips")
        _refuse_unequal([x.indices.shape for x, _ in draws])
        indices = np.stack([x.indices for x, _ in draws])
        indices.flags.writeable = False
        return Planned(replace(plan, indices=indices), [x.view for x, _ in draws], rest)

    def _seeding_the_sampler(self, rng: Generator) -> AbstractContextManager[None]:
        """A plain function may draw from the global generators, and not from its `rng`."""
        if isinstance(self.sampler, parts.Part) or self.sampler is _first_frame:
            return nullcontext()
        return seeded_globals(branch(rng))

    def _refuse_too_many_frames(self, plan: ClipPlan, rest: Steps) -> None:
        """Options that ask for more frames than the file has are to blame for the size themselves."""
        count = plan.indices.size * (self.draws or 1)
        if self.draws or count > plan.info.num_frames:
            value_bytes = 4 if self.gives_floats and not rest else 1
            check_sample(count, *plan.view.shape, value_bytes)

    def _draw(self, file: Video | FileFacts, rng: Generator, cut: Cut) -> tuple[ClipPlan, Steps]:
        path, info, is_still, sampler = file.path, file.info, file.is_still, self.sampler
        if is_still:
            cut = Cut(cut.frames if self.repeats_stills else None, cut.box)
            sampler = sampler if self.repeats_stills else _first_frame
        elif cut.seconds is not None or cut.lookup:
            require_rate(file, self.opener.folder_fps)
            cut = cut.for_file(info)
        indices = choose_frames(path, info, cut, sampler, rng, 0 if is_still else self.min_frames)
        # Several clips share the steps up to a second scaling. From there each draws its own.
        with _naming_the_file(path):
            view = row_view(path, info, cut)
            view, rest = fold(self.steps, view, rng, scale_once=indices.ndim == 2)
        hint = getattr(rest[0].function, "reader_size", None) if rest else None
        if hint and not self.reference and not view.scales and (size := hint(*view.shape)):
            view = view.scaled(int(size[0]), int(size[1]))
        return ClipPlan(path, info, indices, view, cut.seconds), rest

    def read(self, video: Video, planned: Planned) -> list[torch.Tensor]:
        """The planned frames of each clip, `(T, C, H, W)`."""
        return self.read_views(video, list(zip(np.atleast_2d(planned.plan.indices), planned.views)))

    def read_views(self, video: Video, clips: Sequence[tuple[Indices, View]]) -> list[torch.Tensor]:
        with _naming_the_file(video.path):
            if self.reference is None:
                return [to_tensor(frames) for frames in video.read_views(clips)]
            return read_in_rgb(video, clips, self._resize(video))

    def transform(
        self, video: Video, planned: Planned, clips: list[torch.Tensor], rng: Generator
    ) -> Clip:
        """Run the steps that the plan left."""
        plan, _, steps = planned
        with _naming_the_file(plan.path):
            results = [parts.run(steps, frames, rng, self._resize(video)) for frames in clips]
        tensors = [_as_tensor(view, steps) for result in results for view in result.views]
        views = [view for tensor in tensors for view in (tensor if tensor.ndim == 5 else [tensor])]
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
        """A plan with the shape of a file's clips, as far as the steps can foresee that."""
        rng = np.random.default_rng(0)
        plan, _, rest = self.plan(file, rng, cut)
        with _naming_the_file(plan.path):
            view, rest = fold(rest, plan.view, rng)
            if rest and parts.offers(rest[0].function, "plan_views"):
                view = rest[0].function.plan_views(view, rng)[0]
        return replace(plan, view=view)

    def for_first_frame(self) -> "Pipeline":
        return replace(self, sampler=_first_frame, min_frames=0, repeats_stills=True)

    def _resize(self, video: Video) -> Resize:
        return REFERENCES[self.reference[video.from_pictures]] if self.reference else antialiased


def views_clash(other: str) -> OptionError:
    return OptionError(f"views draws its own clips and crops, so it cannot be used with {other}")


def _refuse_unequal(shapes: list[tuple[int, ...]]) -> None:
    if len(set(shapes)) > 1:
        raise OptionError(
            f"the views have the shapes {shapes}, and cannot be stacked; choose a sampler of a "
            "fixed length, and end the transform with a crop or a resize to a fixed size"
        )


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

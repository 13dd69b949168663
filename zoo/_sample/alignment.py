"""Works out what the transform did to a clip, so that fields can do the same."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, cast

import numpy as np
from numpy.typing import NDArray

from zoo._clip.components import Steps
from zoo._clip.motion import moves_pixels, unknown_steps
from zoo._clip.output import Output
from zoo._clip.pipeline import Clip, Pipeline
from zoo._clip.plan import ClipPlan
from zoo_core import OptionError, View


def plans_of(clip: Clip, pipeline: Pipeline) -> list[ClipPlan]:
    """Return a plan for each view, whose `view` holds the moves of all steps."""
    plan, steps = clip.plan, pipeline.steps
    shape = tuple(clip.views[0].shape)
    if len(clip.traces) != len(clip.views) or shape[0] != plan.indices.shape[-1]:
        _refuse(steps, f"the number of frames or views, to the shape {shape}")
    views = [
        _joined(trace.moves, frames.shape[-2:], steps)
        for trace, frames in zip(clip.traces, clip.views)
    ]
    if isinstance(views[0], View) and _has_unknown_motion(clip, pipeline):
        views = [cast(View, _UnknownView(steps, "the places of pixels"))] * len(views)
    return [replace(plan, indices=x.indices, view=view) for x, view in zip(clip.traces, views)]


def uncovered(view: View) -> NDArray[np.bool_]:
    """Find the pixels `(H, W)` of a view's result that a pad or a warp has filled."""
    covered: NDArray[np.bool_] = view.apply(np.ones((1, 1), bool))
    return ~covered


def output_like_clips(output: Output, steps: Steps) -> Output:
    """Return the output with the mean and std that clips end up with, which a step may set."""
    for step in steps:
        if hasattr(step.function, "statistics"):
            mean, std = step.function.statistics()
            output = replace(output, mean=tuple(mean), std=tuple(std))
    return output


def _has_unknown_motion(clip: Clip, pipeline: Pipeline) -> bool:
    """Whether a step moves pixels without saying how. Each process finds that out only once."""
    count = len(clip.rest)
    if count not in pipeline.moving:
        shape = (len(clip.views[0]), 3, *clip.traces[0].moves[0].shape)
        pipeline.moving[count] = moves_pixels(clip.rest, shape)
    return pipeline.moving[count]


def _joined(moves: Sequence[View], shape: Sequence[int], steps: Steps) -> View:
    """Join views of which each takes the result of the one before, and the last gives `shape`."""
    view = moves[0]
    for move in (*moves[1:], View.whole(*shape)):
        size = _source_size(move)
        if size != view.shape:
            return cast(View, _UnknownView(steps, f"the size from {view.shape} to {size}"))
        view = _followed_by(view, move)
    return view


def _source_size(view: View) -> tuple[int, int]:
    if view.before:
        return _source_size(view.before)
    return view.rows.source, view.columns.source


def _followed_by(view: View, move: View) -> View:
    if move.before:
        view = _followed_by(view, move.before)
    if move.warp:
        shape = move.rows.source, move.columns.source
        view = view.warped(np.reshape(move.warp.map, (2, 3)), shape, move.warp.fill)
    rows, columns = move.rows.box, move.columns.box
    height, width = rows.stop - rows.start, columns.stop - columns.start
    view = view.cropped(rows.start, columns.start, height, width)
    if move.scales:
        view = view.scaled(*move.size, move.interpolation)
    view = view.cropped(move.rows.first, move.columns.first, *move.shape)
    if move.upside_down:
        view = replace(view, upside_down=not view.upside_down)
    return view.flipped() if move.flip else view


@dataclass(frozen=True)
class _UnknownView:
    """Stands for a view that is not known. Only a field that looks at it gets the error."""

    steps: Steps
    change: str

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse(self.steps, self.change)


def _refuse(steps: Steps, change: str) -> NoReturn:
    names = " or ".join(map(repr, unknown_steps(steps) or steps))
    raise OptionError(
        f"the transform {names} changes {change}, and fields or depth cannot follow it; crop, scale "
        "and flip with zoo.transform(...) or torchvision's v2, or give your step a method plan_view "
        "or with_moves"
    )

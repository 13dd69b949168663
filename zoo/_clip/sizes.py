"""How many pixels a dataset's options need from a video."""

from dataclasses import replace

import numpy as np

from zoo._clip.parts import Part, offers
from zoo._clip.pipeline import Pipeline
from zoo._clip.plan import Cut, FileFacts
from zoo_core import VideoInfo, View, ZooError


def needed(pipeline: Pipeline, height: int, width: int, cut: Cut, draws: int) -> tuple[int, int]:
    """The size of a copy that none of some `draws` has to enlarge. It is at most the source's."""
    steps = tuple(map(_at_largest_zoom, pipeline.steps))
    greedy = replace(pipeline.for_first_frame(), steps=steps, draws=None)
    file, rng = FileFacts("", VideoInfo(1, 1, height, width)), np.random.default_rng(0)
    try:
        plans = [greedy.plan(file, rng, Cut(box=cut.box)).plan for _ in range(draws)]
    except ZooError:  # The row will fail on the copy as it does on the source.
        return height, width
    return max(_size_for(plan.view) for plan in plans)


def _size_for(view: View) -> tuple[int, int]:
    if view.before:
        return _size_for(view.before)
    height, width = view.rows.source, view.columns.source
    factors = 1 / view.rows.step, 1 / view.columns.step
    if max(factors) >= 1:
        return height, width
    keeps_shape = abs(factors[0] - factors[1]) * min(height, width) < 1
    if view.covers_source and keeps_shape:  # Exactly this size, so that loading need not scale.
        return view.size
    return max(round(height * max(factors)), 1), max(round(width * max(factors)), 1)


def _at_largest_zoom(step: Part) -> Part:
    is_random = offers(step.function, "at_largest_zoom")
    return replace(step, function=step.function.at_largest_zoom()) if is_random else step

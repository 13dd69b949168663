"""How many pixels a dataset's options need from a video."""

from dataclasses import replace

import numpy as np

from zoo._parts import Part
from zoo._pipeline import Cut, Pipeline
from zoo_core import VideoInfo, ZooError
from zoo_plugins.transforms._geometry import RandomResizedCrop, ShortSide


def needed(pipeline: Pipeline, height: int, width: int, cut: Cut) -> tuple[int, int]:
    """The size of a copy that no draw has to enlarge. It is never above the source's."""
    greedy = replace(pipeline, steps=tuple(map(_at_its_largest, pipeline.steps)))
    try:
        view, _ = greedy.plan("", VideoInfo(1, 1, height, width), np.random.default_rng(0), cut)
    except ZooError:  # The row will fail as it does on the source.
        return height, width
    factors = 1 / view.rows.step, 1 / view.columns.step
    if max(factors) >= 1:
        return height, width
    keeps_shape = abs(factors[0] - factors[1]) * min(height, width) < 1
    if view.covers_source and keeps_shape:  # Exactly this size, so that loading need not scale.
        return view.size
    return max(round(height * max(factors)), 1), max(round(width * max(factors)), 1)


def with_short_side(side: int, height: int, width: int) -> tuple[int, int]:
    short = min(height, width)
    if side >= short:
        return height, width
    return int(height / short * side), int(width / short * side)


def _at_its_largest(step: Part) -> Part:
    function = step.function
    if isinstance(function, ShortSide) and isinstance(function.size, tuple | list):
        function = replace(function, size=int(function.size[1]))
    elif isinstance(function, RandomResizedCrop):
        function = replace(function, scale=(function.scale[0],) * 2, ratio=(1, 1))
    return replace(step, function=function)

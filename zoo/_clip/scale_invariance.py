"""Steps that need pixels, but keep the size of their frames and act alike at any size.

The steps after them decide the shape of a clip, and how many pixels of the source it needs.
"""

from dataclasses import dataclass, replace

import torch
from numpy.random import Generator

from zoo._clip.components import Component, Steps, offers, plan_view
from zoo_core import View
from zoo_kit.pixels import apply_view

Size = tuple[int, int]


def is_scale_invariant(step: Component) -> bool:
    return bool(getattr(step.function, "scale_invariant", False))


def without_invariant(steps: Steps) -> Steps:
    return tuple(step for step in steps if not is_scale_invariant(step))


def at_copys_size(view: View, steps: Steps, copy_size: Size | None) -> tuple[View, Steps]:
    """Let leading steps of this kind run on a prepared copy's pixels, and not on enlarged ones.

    `view` does not scale, and `steps` follow it. The first other step must have a plan, which
    is drawn as for the source, and then mapped to the smaller frames.
    """
    others = [number for number, step in enumerate(steps) if not is_scale_invariant(step)]
    source = view.rows.source, view.columns.source
    if copy_size is None or copy_size == source or view.before or not others:
        return view, steps
    first = others[0]
    if not offers(steps[first].function, "plan_view"):
        return view, steps
    height = max(round(view.shape[0] * copy_size[0] / source[0]), 1)
    width = max(round(view.shape[1] * copy_size[1] / source[1]), 1)
    mapped = replace(steps[first], function=_PlannedAt(view.shape, steps[first]))
    return view.scaled(height, width), (*steps[:first], mapped, *steps[first + 1 :])


@dataclass(frozen=True)
class _PlannedAt:
    """A step that plans as if its frames had `size`, and applies that plan to those it is given."""

    size: Size
    step: Component

    def with_moves(self, frames: torch.Tensor, rng: Generator) -> tuple[torch.Tensor, list[View]]:
        given = View.whole(*frames.shape[-2:])
        planned = plan_view(self.step, View.whole(*self.size), rng)
        return apply_view(frames, planned.on_copy(given.shape)), [given.scaled(*self.size), planned]

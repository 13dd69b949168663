"""Tries unknown steps on a test pattern, to find out whether they move pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from zoo._clip import components, torchvision_steps
from zoo._clip.components import Component, Steps, offers
from zoo_core import View
from zoo_kit.pixels import apply_view

_SEEDS = 24
_LARGEST_SIDE = 8
"""The side of the test square, in frames that are large enough."""
_LARGEST_BLUR = 4
"""In pixels. A change that is further than this from the square has certainly been moved."""
_SHIFTS_NEEDED = 3
"""A blur and a change of colour can look like a small shift now and then."""


class _Outcome(Enum):
    IN_PLACE = auto()
    SHIFTED = auto()
    ELSEWHERE = auto()


def unknown_steps(steps: Steps) -> list[Component]:
    """Return the steps that neither say how they move pixels, nor that they move none."""
    return [
        step
        for step in steps
        if not any(offers(step.function, x) for x in ("plan_view", "plan_views", "with_moves"))
        and getattr(step.function, "moves_pixels", True)
        and not torchvision_steps.is_understood(step.function)
    ]


def moves_pixels(steps: Steps, shape: Sequence[int]) -> bool:
    """Whether the steps move pixels in a way that their views do not describe."""
    if not unknown_steps(steps):
        return False
    shifts = 0
    for outcome in _trials(steps, shape):
        shifts += outcome is _Outcome.SHIFTED
        if outcome is _Outcome.ELSEWHERE or shifts == _SHIFTS_NEEDED:
            return True
    return False


def _trials(steps: Steps, shape: Sequence[int]) -> Iterator[_Outcome]:
    """Run the steps on two clips of noise that differ only in a square of their first frame.

    With the same draws, the results must differ where the known views take that square.
    """
    steps = tuple(map(_without_own_pixels, steps))
    *_, height, width = shape
    side = min(max(min(height, width) // 6, 1), _LARGEST_SIDE)
    rng = np.random.default_rng(0)
    noise = torch.from_numpy(rng.integers(256, size=shape, dtype=np.uint8))
    for seed in range(_SEEDS):
        top, left = (int(rng.uniform(0.15, 0.8) * length) for length in (height, width))
        results = []
        for level in (30, 160):
            frames = noise.clone()
            frames[0, :, top : top + side, left : left + side] = level
            results.append(components.run(steps, frames, np.random.default_rng(seed)))
        dark, bright = results
        for first, second, moves in zip(dark.views, bright.views, dark.moves):
            x, y = np.meshgrid([left, left + side], [top, top + side])
            is_shown = True
            for move in moves:
                is_shown &= move.shows(x, y).all()
                x, y = move.map_points(x, y)
            if first.ndim == 4 and is_shown:
                low, high = np.array([0, y.min(), x.min()]), np.array([1, y.max(), x.max()])
                yield _outcome(_as_floats(first), _as_floats(second), low, high, side)


def _without_own_pixels(step: Component) -> Component:
    """Reduce a step that has `with_moves` to those, as it may recolour a whole frame for a square."""
    if not offers(step.function, "with_moves"):
        return step
    return replace(step, function=_OnlyMoves(step.function))


@dataclass(frozen=True)
class _OnlyMoves:
    transform: Any

    def with_moves(self, frames: torch.Tensor, rng: Generator) -> tuple[torch.Tensor, list[View]]:
        _, moves = self.transform.with_moves(frames, rng)
        return reduce(apply_view, moves, frames), moves


def _as_floats(frames: torch.Tensor | np.ndarray) -> torch.Tensor:
    if isinstance(frames, np.ndarray):
        frames = torch.from_numpy(frames.copy())
    return frames.detach().cpu().float()


def _outcome(
    first: torch.Tensor, second: torch.Tensor, low: np.ndarray, high: np.ndarray, side: int
) -> _Outcome:
    """Compare where two clips differ with the box from `low` to `high`, each `(t, y, x)`."""
    change = (first - second).abs().amax(1)
    is_cropped_away = (low < 0).any() or (high > change.shape).any()
    is_erased = not change.max() > first.std() / 4
    if is_cropped_away or is_erased:
        return _Outcome.IN_PLACE
    pixels = (change > change.max() / 2).nonzero().numpy()
    if pixels[:, 0].min() > 0:  # The first frame did not change.
        return _Outcome.ELSEWHERE

    # For rows and columns, how far the two edges of the change lie from those of the box.
    start, end = (pixels.min(0) - low)[1:], (pixels.max(0) + 1 - high)[1:]
    size = (high - low)[1:]
    enlargement = np.maximum(size / side, 1)
    gap = np.maximum(start, -end) - size
    if (gap > _LARGEST_BLUR * enlargement).any():
        return _Outcome.ELSEWHERE

    # A shift moves both edges the same way. A blur moves them apart, and erasing moves only one.
    shift = np.maximum(np.minimum(start, end), -np.maximum(start, end))
    tolerance = np.where(np.isclose(size, side), 0.5, np.maximum(enlargement / 2, 1))
    return _Outcome.SHIFTED if (shift > tolerance).any() else _Outcome.IN_PLACE

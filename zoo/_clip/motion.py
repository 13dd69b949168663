"""Finds out whether transforms move pixels without saying so, which leaves fields behind."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch

from zoo._clip import parts
from zoo._clip.parts import Steps

_SEEDS, _SIDE = 24, 4


def moves_pixels(steps: Steps, shape: Sequence[int]) -> bool:
    """Runs the steps on two clips of noise that differ in a small square of their first frame.

    With the same draws, the results must differ where the steps' plans take that square.
    """
    *_, height, width = shape
    rng = np.random.default_rng(0)
    noise = torch.from_numpy(rng.integers(256, size=shape, dtype=np.uint8))
    for seed in range(_SEEDS):
        top, left = (int(rng.uniform(0.15, 0.8) * side) for side in (height, width))
        results = []
        for level in (30, 160):
            frames = noise.clone()
            frames[0, :, top : top + _SIDE, left : left + _SIDE] = level
            results.append(parts.run(steps, frames, np.random.default_rng(seed)))
        dark, bright = results
        for *views, moves in zip(dark.views, bright.views, dark.moves):
            first, second = map(_as_floats, views)
            corners = np.array([left, left + _SIDE]), np.array([top, top + _SIDE])
            x, y = reduce(lambda points, move: move.map_points(*points), moves, corners)
            if first.ndim == 4 and not _differ_within(first, second, x, y):
                return True
    return False


def _as_floats(frames: torch.Tensor | np.ndarray) -> torch.Tensor:
    tensor = frames if isinstance(frames, torch.Tensor) else torch.from_numpy(frames.copy())
    return tensor.detach().cpu().float()


def _differ_within(first: torch.Tensor, second: torch.Tensor, x: np.ndarray, y: np.ndarray) -> bool:
    """Whether two clips differ around a box, or the box was erased or cropped away."""
    change = (first - second).abs().amax(1)
    low, high = np.array([0, y.min(), x.min()]), np.array([1, y.max(), x.max()])
    if (low < 0).any() or (high > change.shape).any() or not change.max() > first.std() / 4:
        return True
    places = (change > change.max() / 2).nonzero().numpy() + 0.5
    # A blur spreads the change, and the frame's edge may cut off one side of it.
    centre, spread = places.mean(0), places.std(0)
    return bool((low - spread < centre).all() and (centre < high + spread).all())

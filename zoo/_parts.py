"""Samplers and transforms by name, and chains of transforms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from zoo._random import or_from_torch, seeded_globals
from zoo_core import OptionError, PluginError, VideoInfo, ZooError
from zoo_core._options import check_names, keywords, takes_any_keyword
from zoo_core._registry import installed, singular
from zoo_core._view import View
from zoo_plugins._pixels import Resize, antialiased, apply_view, to_uint8
from zoo_plugins.transforms._geometry import FrameTooSmall, Geometric, ThreeCrop


def sampler(name: str, /, **options: Any) -> "SamplerPart":
    """A registered sampler: `sampler(info, rng)` gives frame indices, `(T,)` or `(clips, T)`."""
    return SamplerPart(_build("samplers", name, options), name, options)


def transform(name: str, /, **options: Any) -> "Chain":
    """A registered transform of uint8 `(T, C, H, W)`. Chain it with others by `>>`."""
    return Chain((Part(_build("transforms", name, options), name, options),))


def _build(kind: str, name: str, options: dict[str, Any]) -> Callable[..., Any]:
    entry = installed().get(kind, name)
    target = entry.load()
    owner = f"the {singular(kind)} {name!r}"
    check_names(owner, options, keywords(target), accepts_any=takes_any_keyword(target))
    try:
        function: Callable[..., Any] = target(**options)
    except OptionError as error:
        raise OptionError(f"{owner}: {error}") from None
    if not callable(function):
        raise PluginError(f"{entry} gave {function!r}, which cannot be called")
    return function


@dataclass(frozen=True, repr=False)
class Part:
    """A function, with the name and options that it was built from. A plain one has no name."""

    function: Callable[..., Any]
    name: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        if self.name is None:
            return getattr(self.function, "__name__", None) or repr(self.function)
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.options.items())})"


class SamplerPart(Part):
    def __call__(self, info: VideoInfo, rng: np.random.Generator | None = None) -> Any:
        return self.function(info, or_from_torch(rng))


def is_from_a_transform(error: BaseException) -> bool:
    """Whether a user's transform raised this, so that no file is to blame."""
    return hasattr(error, "_from_a_transform")


class Chain:
    """Transforms in a row. A chain of one has the attributes of its transform."""

    _takes_rng = True
    """Tells a transform that is handed a chain, such as `movie-scene`, how to call it."""

    def __init__(self, steps: tuple[Part, ...]) -> None:
        self._steps = steps

    def __call__(self, frames: Any, rng: np.random.Generator | None = None) -> Any:
        return run(self._steps, frames, or_from_torch(rng))[0]

    def __rshift__(self, other: Callable[..., Any]) -> "Chain":
        return Chain(self._steps + steps_of(other)) if callable(other) else NotImplemented

    def __rrshift__(self, other: Callable[..., Any]) -> "Chain":
        return Chain(steps_of(other) + self._steps) if callable(other) else NotImplemented

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or len(self._steps) != 1:
            raise AttributeError(name)
        return getattr(self._steps[0].function, name)

    def __repr__(self) -> str:
        return " >> ".join(map(repr, self._steps)) or "nothing"


def steps_of(function: Callable[..., Any] | None) -> tuple[Part, ...]:
    if isinstance(function, Chain):
        return function._steps
    return () if function is None else (Part(function),)


def normalizes(steps: tuple[Part, ...]) -> bool:
    return any(getattr(step.function, "normalizes", False) for step in steps)


def plan(
    steps: tuple[Part, ...], view: View, rng: np.random.Generator, *, hints: bool = True
) -> tuple[View, tuple[Part, ...]]:
    """Fold the leading steps into a view for the reader, and give the steps that remain."""
    for position, step in enumerate(steps):
        function = step.function
        if isinstance(function, Geometric) and not (function.scales and view.scales):
            view = function.plan(view, rng)
            continue
        wants = getattr(function, "reader_size", None)
        if hints and wants and not view.scales and (size := wants(*view.shape)):
            view = view.scaled(int(size[0]), int(size[1]))
        return view, steps[position:]
    return view, ()


def run(
    steps: tuple[Part, ...], frames: Any, rng: np.random.Generator, resize: Resize = antialiased
) -> tuple[Any, bool]:
    """The result of the steps, and whether it is final rather than pixel values from 0 to 255."""
    final = False
    for position, step in enumerate(steps):
        function = step.function
        if isinstance(frames, torch.Tensor) and frames.ndim == 5 and not final:  # Several views.
            results = [run(steps[position:], view, rng, resize) for view in frames]
            return torch.stack([view for view, _ in results]), results[0][1]
        if isinstance(function, Geometric):
            frames = apply_view(frames, function.plan(View.whole(*frames.shape[-2:]), rng), resize)
        elif isinstance(function, ThreeCrop):
            frames = function(frames, rng)
        else:
            is_pixels = isinstance(frames, torch.Tensor) and not final and resize is not antialiased
            frames = _call(step, to_uint8(frames) if is_pixels else frames, rng)
            final = not (isinstance(frames, torch.Tensor) and frames.dtype == torch.uint8)
    return frames, final


def _call(step: Part, frames: Any, rng: np.random.Generator) -> Any:
    try:
        if step.name is not None:
            return step.function(frames, rng)
        with seeded_globals(rng):
            return step.function(frames.contiguous() if torch.is_tensor(frames) else frames)
    except ZooError as error:
        if not isinstance(error, FrameTooSmall):
            error._from_a_transform = True  # type: ignore[attr-defined]
        raise

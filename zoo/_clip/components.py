"""Samplers and transforms by name, and chains of transforms."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.random import Generator

from zoo._clip import torchvision_steps
from zoo._clip.random import global_states, or_from_torch, seeded_globals, turns
from zoo_core import OptionError, PluginError, Sampler, VideoInfo, View, ZooError
from zoo_core._errors import FrameTooSmall
from zoo_core._registry import installed, pickles, singular
from zoo_kit import check
from zoo_kit.pixels import Resize, antialiased, apply_view, to_uint8

_OTHER_SEEDS = 8


def sampler(name: str, /, **options: Any) -> "SamplerComponent":
    """Build a registered sampler. `sampler(info, rng)` gives indices, `(T,)` or `(clips, T)`."""
    return _build(SamplerComponent, name, options)


def transform(name: str, /, **options: Any) -> "Chain":
    """Build a registered transform of uint8 `(T, C, H, W)`. Chain it with others by `>>`."""
    return Chain((_build(Component, name, options),))


def offers(transform: object, method: str) -> bool:
    """Whether an object has a method itself, and not only through a wrapper's `__getattr__`."""
    return hasattr(type(transform), method) or method in getattr(transform, "__dict__", ())


def says_what_it_needs(sampler: Sampler) -> bool:
    """Whether a sampler has `frames_needed`."""
    function = sampler.function if isinstance(sampler, Component) else sampler
    return offers(function, "frames_needed")


def frames_needed(sampler: Any, info: VideoInfo, otherwise: int) -> int:
    """Return how many frames a video like this one needs for a whole clip."""
    function = sampler.function if isinstance(sampler, Component) else sampler
    return int(function.frames_needed(info)) if says_what_it_needs(sampler) else otherwise


def is_transform(value: object) -> bool:
    return callable(value) or offers(value, "plan_view") or offers(value, "plan_views")


@dataclass(frozen=True, repr=False)
class Component:
    """A sampler or a step, with its registered name and options. A plain function has no name."""

    function: Any
    name: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle the function if possible, to keep changes such as `eval()`. Else rebuild it by name.
        if self.name is None or pickles(self.function):
            return type(self), (self.function, self.name, self.options)
        return _build, (type(self), self.name, self.options)

    def __repr__(self) -> str:
        if self.name is None:
            return getattr(self.function, "__name__", None) or repr(self.function)
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.options.items())})"


class SamplerComponent(Component):
    def __call__(self, info: VideoInfo, rng: np.random.Generator | None = None) -> Any:
        return self.function(info, or_from_torch(rng))


class FixedStep(Component):
    """A step under `augment=False` that has no fixed form, and so must not depend on its draws."""


Steps = tuple[Component, ...]
C = TypeVar("C", bound=Component)


def _build(kind: type[C], name: str, options: Mapping[str, Any]) -> C:
    group = "samplers" if kind is SamplerComponent else "transforms"
    entry = installed().get(group, name)
    function = check.call(f"the {singular(entry.kind)} {name!r}", entry.load(), options)
    if not is_transform(function):
        raise PluginError(f"{entry} gave {function!r}, which cannot be called")
    return kind(function, name, options)


class Chain:
    """Transforms that run one after another. A chain of one has the attributes of its transform."""

    takes_rng = True
    """Tells a transform that is handed a chain, such as `movie-scene`, how to call it."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def __call__(self, frames: Any, rng: np.random.Generator | None = None) -> Any:
        result = run(for_length(self._steps, _length(frames)), frames, or_from_torch(rng))
        return torch.stack(result.views) if result.stacked else result.views[0]

    def __rshift__(self, other: Callable[..., Any]) -> "Chain":
        if not is_transform(other):
            return NotImplemented
        return Chain(self._steps + steps_of(other))

    def __rrshift__(self, other: Callable[..., Any]) -> "Chain":
        if not is_transform(other):
            return NotImplemented
        return Chain(steps_of(other) + self._steps)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or len(self._steps) != 1:
            raise AttributeError(name)
        return getattr(self._steps[0].function, name)

    def __repr__(self) -> str:
        return " >> ".join(map(repr, self._steps)) or "nothing"


def steps_of(function: object) -> Steps:
    if isinstance(function, Chain):
        return function._steps  # noqa: SLF001
    return () if function is None else (Component(function),)


def fixed_sampler(sampler: Sampler) -> Sampler:
    """Return the sampler that `augment=False` uses in place of this one."""
    if isinstance(sampler, Component) and offers(sampler.function, "without_randomness"):
        return SamplerComponent(
            sampler.function.without_randomness(), sampler.name, sampler.options
        )
    return sampler


def fixed_steps(steps: Steps) -> Steps:
    """Return the steps for `augment=False`. Those that then do nothing, as a flip, are dropped."""
    fixed: list[Component] = []
    for step in steps:
        if not offers(step.function, "without_randomness"):
            fixed.append(FixedStep(step.function, step.name, step.options))
            continue
        function = step.function.without_randomness()
        if function is not None:
            fixed.append(Component(function, step.name, step.options))
    return tuple(fixed)


def for_length(steps: Steps, count: int) -> Steps:
    """Return the steps for clips of `count` frames. Most are the same for any length."""
    return tuple(
        replace(step, function=step.function.for_length(count))
        if offers(step.function, "for_length")
        else step
        for step in steps
    )


def _length(frames: Any) -> int:
    """Count the frames of a clip, or of each of several views. An image has one."""
    if isinstance(frames, list | tuple):
        return len(frames)
    shape: Sequence[int] = getattr(frames, "shape", ())
    return int(shape[-4]) if len(shape) >= 4 else 1


class Transformed(NamedTuple):
    """The result of running steps on one clip."""

    views: list[Any]
    stacked: bool
    """Whether a step split the clip into several views."""
    final: bool
    """Whether a step gave something other than uint8, which is then not normalised again."""
    moves: list[tuple[View, ...]]
    """For each view, the known crops, scalings, flips and warps that made it, in their order."""


def run(
    steps: Steps,
    frames: Any,
    rng: np.random.Generator,
    resize: Resize = antialiased,
    *,
    final: bool = False,
) -> Transformed:
    """Apply the steps to frames. After a split, each view goes through the later steps alone."""

    def split(clips: Sequence[torch.Tensor], later: Steps, crops: list[View]) -> Transformed:
        """Run the later steps on each clip. `crops` made the clips, or is empty if unknown."""
        results = [run(later, clip, rng, resize) for clip in clips]
        views, all_moves = [], []
        for number, result in enumerate(results):
            earlier = (*moves, *crops[number : number + 1])
            views += result.views
            all_moves += [(*earlier, *later_moves) for later_moves in result.moves]
        return Transformed(views, True, results[0].final, all_moves)

    moves: list[View] = []
    for position, step in enumerate(steps):
        is_pixels = isinstance(frames, torch.Tensor) and not final
        if is_pixels and frames.ndim == 5:
            return split(list(frames), steps[position:], [])
        if offers(step.function, "plan_view"):
            moves.append(plan_view(step, View.whole(*frames.shape[-2:]), rng))
            frames = apply_view(frames, moves[-1], resize)
        elif offers(step.function, "plan_views"):
            views = list(step.function.plan_views(View.whole(*frames.shape[-2:]), rng))
            crops = [apply_view(frames, view, resize) for view in views]
            if not final:
                return split(crops, steps[position + 1 :], views)
            # Floats stay one tensor, so each later move applies to all of its views.
            rest = run(steps[position + 1 :], torch.stack(crops), rng, resize, final=True)
            return rest._replace(moves=[(*moves, x, *rest.moves[0]) for x in views])
        else:
            # The reference resizes give floats, but a transform is promised uint8.
            if is_pixels and resize is not antialiased:
                frames = to_uint8(frames)
            frames, recorded = _call(step, frames, rng)
            moves += recorded
            final = not (isinstance(frames, torch.Tensor) and frames.dtype == torch.uint8)
    return Transformed([frames], False, final, [tuple(moves)])


def plan_view(step: Component, view: View, rng: np.random.Generator) -> View:
    with _blaming_the_transform():
        planned = _checked_draws(step, partial(step.function.plan_view, view), rng)
    if not isinstance(planned, View):
        raise PluginError(f"plan_view of the transform {step!r} gave {planned!r}, not a zoo.View")
    return planned


def _call(step: Component, frames: Any, rng: Generator) -> tuple[Any, list[View]]:
    """Run a step on pixels. Return its result, and any moves of it that could be recorded."""
    moves: list[View] = []
    function = torchvision_steps.recording(step.function, moves)

    def attempt(rng: Generator) -> Any:
        moves.clear()
        given = _input_for(step, frames)
        if offers(function, "with_moves"):
            result, own_moves = step.function.with_moves(given, rng)
            moves.extend(_checked_moves(step, own_moves))
            return result
        return function(given, rng) if step.name is not None else function(given)

    # A plain function has no `rng` argument, so it draws from the global generators.
    with _blaming_the_transform(), seeded_globals(rng) if step.name is None else nullcontext():
        return _checked_draws(step, attempt, rng), moves


def _checked_moves(step: Component, moves: object) -> Sequence[View]:
    if not isinstance(moves, list | tuple) or not all(isinstance(x, View) for x in moves):
        raise PluginError(
            f"with_moves of the transform {step!r} gave the moves {moves!r:.80}, not a list of "
            "zoo.View"
        )
    return moves


def _input_for(step: Component, frames: Any) -> Any:
    if not torch.is_tensor(frames):
        return frames
    if isinstance(step, FixedStep):  # It may run again, and may change its input.
        return frames.clone(memory_format=torch.contiguous_format)
    return frames if step.name else frames.contiguous()


def _checked_draws(step: Component, run: Callable[[Generator], Any], rng: Generator) -> Any:
    """Run a step. A `FixedStep` that draws must give the same result under other seeds."""
    if not isinstance(step, FixedStep):
        return run(rng)
    with turns.of_transforms:
        before = rng.bit_generator.state, global_states()
        result = run(rng)
        has_drawn = before != (rng.bit_generator.state, global_states())
    if not has_drawn:
        return result
    for seed in range(_OTHER_SEEDS):
        other_rng = np.random.default_rng(seed)
        with seeded_globals(other_rng):
            if not _is_same(run(other_rng), result):
                raise OptionError(
                    f"augment=False cannot fix the step {step!r}, which is random; give an "
                    "evaluation a transform of its own, or use the steps of zoo.transform"
                )
    return result


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor):
        return torch.equal(first, second)
    return first == second if isinstance(first, View) else np.array_equal(first, second)


@contextmanager
def _blaming_the_transform() -> Iterator[None]:
    """Mark an error as the transform's own, so that no file is replaced or reported for it."""
    try:
        yield
    except ZooError as error:
        error.from_transform = not isinstance(error, FrameTooSmall)
        raise

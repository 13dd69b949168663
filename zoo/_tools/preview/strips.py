"""Turns samples back into pictures and words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image

from zoo._dataset.loaded import Loaded
from zoo._dataset.recipe import Sample
from zoo._sample.following import FieldKind, kind_of
from zoo._tools.preview.overlay import with_boxes, with_mask
from zoo_kit import files
from zoo_kit.pixels import to_images

Frames = list[Image.Image]

FPS = 8
"""At which clips are played."""
_OVERLAYS = ((FieldKind.MASK, with_mask, 3), (FieldKind.BOXES, with_boxes, 2))
"""Each with the number of its axes for one view."""


@dataclass(frozen=True)
class Strip:
    """One view of one sample."""

    frames: Frames
    title: str
    text: str
    notes: list[str]
    """A few words for each frame."""


def strips_of(loaded: Loaded, sample: Sample) -> list[Strip]:
    if not isinstance(sample, dict):
        return []
    kinds = {key: kind_of(x) for key, x in loaded.builder.additions.built_in.items()}
    keys = [loader.key for loader in loaded.builder.loaders]
    keys += (key for key, kind in kinds.items() if kind is FieldKind.FRAMES)
    sample = sample | {
        key: _depth_as_grey(loaded, key, sample[key]) for key in keys if key in sample
    }
    found = {key: views for key in keys if (views := _views(loaded, sample.get(key)))}
    for kind, draw, axes in _OVERLAYS:
        for key in (key for key in kinds if kinds[key] is kind and found):
            _draw(draw, next(iter(found.values())), sample.get(key), axes)
    title = f"{loaded.name} #{sample.get('index')}: {files.name(sample.get('path', ''))}"
    strips = []
    for number in range(max(map(len, found.values()), default=0)):
        for position, (key, views) in enumerate(found.items()):
            if number >= len(views):
                continue
            frames = views[number]
            which = f", {key}" * (len(found) > 1)
            which += f", view {number + 1} of {len(views)}" * (len(views) > 1)
            notes = [] if position else _notes(loaded, sample, number / len(views))
            strips.append(
                Strip(frames, title + which, _words(loaded, sample), notes + [""] * len(frames))
            )
    return strips


def _depth_as_grey(loaded: Loaded, key: str, value: Any) -> Any:
    """From black at no distance to white at the furthest. Other values stay as they are."""
    media = loaded.builder.media.get(key)
    if not (media and media.distances and torch.is_tensor(value)):
        return value
    if loaded.builder.output.frames_first(value).shape[-3] != 1:
        return value
    value = value.nan_to_num(0, 0, 0).clamp(min=0)
    return (255 * value / value.max().clamp(min=1e-9)).to(torch.uint8)


def _draw(draw: Callable[..., Frames], views: list[Frames], value: Any, axes: int) -> None:
    """`finish` may have changed a field's value, which is then not drawn."""
    if torch.is_tensor(value) and value.ndim in (axes, axes + 1):
        values = value if value.ndim > axes else [value]
        fits = value.shape[-1] == 4 if axes == 2 else value.shape[-2:] == views[0][0].size[::-1]
        if fits and len(values) == len(views) and value.is_floating_point() == (axes == 2):
            views[:] = [draw(frames, own) for frames, own in zip(views, values)]


def _views(loaded: Loaded, value: Any) -> list[Frames]:
    if isinstance(value, Image.Image):
        return [[value.convert("RGB")]]
    if isinstance(value, list):
        views = [view for item in value for view in _views(loaded, item)]
        is_one_clip = value and all(isinstance(item, Image.Image) for item in value)
        return [[view[0] for view in views]] if is_one_clip else views
    if not isinstance(value, torch.Tensor) or value.ndim not in (4, 5):
        return []
    frames = loaded.builder.output.frames_first(value.detach().cpu())
    if frames.shape[-3] not in (1, 3):
        return []
    frames = frames.expand(*frames.shape[:-3], 3, -1, -1)
    if frames.is_floating_point():
        frames = _pixels(loaded, frames.float())
    return [to_images(view) for view in frames.reshape(-1, *frames.shape[-4:])]


def _pixels(loaded: Loaded, frames: torch.Tensor) -> torch.Tensor:
    """Undo the normalisation. Where a user's transform did its own, stretch the values instead."""
    builder = loaded.builder
    functions = [step.function for step in builder.pipeline.steps]
    own = [function.statistics() for function in functions if hasattr(function, "statistics")]
    mean, std = own[-1] if own else (builder.output.mean, builder.output.std)
    values = (frames * torch.tensor(std)[:, None, None] + torch.tensor(mean)[:, None, None]) * 255
    if any(step.name is None for step in builder.pipeline.steps):
        on_levels = (values - values.round()).abs().max() < 0.01
        if not (on_levels and values.min() > -1 and values.max() < 256):
            return (frames - frames.min()) / (frames.max() - frames.min()).clamp(min=1e-9) * 255
    return values


def _notes(loaded: Loaded, sample: Sample, place: float) -> list[str]:
    """Each frame's index and action, for the view that is `place` of the way through them."""

    def of_view(key: str) -> list[int]:
        values = sample.get(key)
        if not isinstance(values, torch.Tensor) or not values.ndim or values.is_floating_point():
            return []
        clips = values.reshape(-1, values.shape[-1])
        numbers: list[int] = clips[int(place * len(clips) + 1e-9)].tolist()
        return numbers

    names = dict(enumerate(loaded.classes or ()))
    indices, actions = of_view("frame_indices"), of_view("actions")
    if len(actions) != len(indices):
        return [str(index) for index in indices]
    return [f"{index}: {names.get(action, action)}" for index, action in zip(indices, actions)]


def _words(loaded: Loaded, sample: Sample) -> str:
    words = [str(sample[key]) for key in ("caption", "prompt", "text", "task") if key in sample]
    words += (f"{key} {sample[key]}" for key in ("verb", "noun") if key in sample)
    if torch.is_tensor(label := sample.get("label")) and label.ndim:
        classes = dict(enumerate(loaded.classes or ()))
        ids = label.nonzero()[:, -1].unique().tolist()  # Of all boxes, where each has its own.
        marked = (f"{classes.get(n, 'label')} ({n})" for n in ids)
        words.insert(0, ", ".join(marked) or "no label")
    elif "label" in sample:
        names = {"-1": "no label", **{str(n): x for n, x in enumerate(loaded.classes or ())}}
        name = sample.get("label_name") or names.get(str(sample["label"]), "label")
        method = f", {sample['method']}" if sample.get("method") else ""
        words.insert(0, f"{name} ({sample['label']}){method}")
    return "; ".join(filter(None, words))

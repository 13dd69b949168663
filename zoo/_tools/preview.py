"""`zoo.preview`, which turns samples back into images and text."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from zoo._dataset.dataset import Dataset
from zoo._dataset.load import build
from zoo._dataset.mix import Mix
from zoo._request.request import DatasetName, Request
from zoo._rows.recipe import Sample
from zoo._sample.alignment import output_like_clips
from zoo._sample.builder import SampleBuilder
from zoo._sample.conversation import conversation_column
from zoo._sample.fetch import Fetch
from zoo._sample.field import Field
from zoo._stored.html_page import html_page
from zoo._tools import in_hand, sheets
from zoo._tools.in_hand import Frames
from zoo._tools.sheets import FPS, Strip
from zoo_core import DecodeError, MetadataError, OptionError
from zoo_kit import check, files
from zoo_kit.errors import warn
from zoo_kit.files import PathLike
from zoo_kit.pixels import to_images

InHand = Mapping[str, Any] | list[Any] | tuple[Any, ...] | torch.Tensor | NDArray[Any]
"""A sample, a batch or a clip."""

_FORMATS = (".png", ".gif", ".html", ".htm")
_FAINTEST_LABEL = 0.1


def preview(
    name: DatasetName | Request | Dataset | InHand,
    root: PathLike | None = None,
    out: PathLike | None = None,
    *,
    count: int = 8,
    **options: Any,
) -> "Preview":
    """Show `count` samples from all over a dataset, as the model sees them, also in a notebook.

    Give a dataset's `name`, `root` and `options`, or a dataset from `zoo.load`. `out` is a `.png`,
    `.gif` or `.html` file to write. A dataset's own `count` or `out` goes in `options={...}`.

    A sample, a batch or a tensor is shown as it is. Its `layout`, `mean` and `std` are guessed
    unless they are given.
    """
    check.integer("count", count)
    if out is not None:
        _format_of(out)
    if not isinstance(name, Mapping | list | tuple | torch.Tensor | np.ndarray):
        result = _of_dataset(name, root, count, options)
    elif root is None:
        check.names("the preview of a sample", options, check.keywords(in_hand.Hints.of))
        result = _of_samples(name, count, in_hand.Hints.of(**options))
    else:
        raise OptionError(f"a sample or a batch has no root; to write a file, give out={root!r}")
    if out is not None:
        result.save(out)
    return result


def _of_dataset(
    name: DatasetName | Request | Dataset,
    root: PathLike | None,
    count: int,
    options: Mapping[str, Any],
) -> "Preview":
    if isinstance(name, Dataset) and root is None and not options:
        dataset = name
    elif not isinstance(name, Dataset) and root is not None:
        request = Request.of(name, root, options)
        dataset = build(request.with_common(seed=request.given_common.get("seed", 0)))
    else:
        raise OptionError("give zoo.preview a name and a root, or only a dataset and out=")
    rows = len(dataset) if isinstance(dataset, Mix) else dataset.row_count
    indices = sheets.spread(rows, count)
    strips = [strip for index in indices for strip in _strips_at(dataset, index)]
    if not strips:
        raise OptionError(f"the samples of {dataset.name} hold no frames to show")
    return Preview(f"{dataset.name}: {len(indices)} of {len(dataset):,} samples", strips)


def _of_samples(value: InHand, count: int, hints: in_hand.Hints) -> "Preview":
    samples = in_hand.samples_in(value)
    shown = sheets.spread(len(samples), count)
    strips = []
    for number in shown:
        sample = {key: _plain(cell) for key, cell in samples[number].items()}
        if "labels" in sample:  # This is the name that transformers' models take.
            sample.setdefault("label", sample["labels"])
        found = {key: in_hand.views_in(cell, hints) for key, cell in sample.items()}
        clips = {key: views for key, views in found.items() if views}
        name = f"#{sample.get('index', number)}"
        if isinstance(sample.get("path"), str):
            name += f": {files.name(sample['path'])}"
        strips += _strips(name, clips, sample, ())
    if not strips:
        raise OptionError(
            "there are no frames to show: a clip is a list of images, or uint8 or floats with "
            "axes for time, height, width and 1 or 3 channels"
        )
    return Preview(f"{len(shown)} of {len(samples):,} samples", strips)


def _plain(cell: Any) -> Any:
    """Turn a number that a batch has made a tensor back into a number."""
    return cell.item() if getattr(cell, "ndim", None) == 0 else cell


def _strips_at(dataset: Dataset, index: int) -> list[Strip]:
    source, *_ = dataset.locate(index, Fetch(dataset.epoch))
    try:
        sample = dataset[index]
    except (DecodeError, MetadataError) as error:
        if source.on_error != "skip" or error.from_transform:
            raise
        warn(f"{error}; its sample is skipped")
        return []
    is_mixed = isinstance(sample, dict) and isinstance(dataset, Mix)
    return strips_of(replace(source, name=sample["source"]) if is_mixed else source, sample)


def _format_of(out: PathLike) -> str:
    suffix = Path(out).suffix.lower()
    if suffix not in _FORMATS:
        raise OptionError(f"out must end in .png, .gif or .html, not {str(out)!r}")
    return suffix


class Preview:
    """What `zoo.preview` returns. A notebook shows it, and `save` writes it to a file."""

    def __init__(self, title: str, strips: list[Strip]) -> None:
        self.title = title
        self.strips = strips

    def save(self, out: PathLike) -> None:
        """Write a contact sheet (`.png`), an animation (`.gif`) or a page with playing clips (`.html`)."""
        kind, path = _format_of(out), Path(out)
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == ".png":
            path.write_bytes(self._repr_png_())
        elif kind == ".gif":
            first, *rest = sheets.animation(self.strips)
            first.save(path, "GIF", save_all=True, append_images=rest, duration=1000 // FPS, loop=0)
        else:
            path.write_text(html_page(self.title, self._repr_html_()), "utf-8")

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        sheets.contact_sheet(self.strips).save(file, "PNG")
        return file.getvalue()

    def _repr_html_(self) -> str:
        return sheets.html_fragment(self.strips)

    def __repr__(self) -> str:
        return f"<preview of {self.title}>"


def strips_of(source: Dataset, sample: Sample) -> list[Strip]:
    """Return a strip for each view of each clip, with the clips of one view next to each other."""
    if not isinstance(sample, dict):
        return []
    place = f"{source.name} #{sample.get('index')}"
    name = f"{place}: {files.name(sample.get('path', ''))}"
    if conversation_column(source.builder):
        has_one_file = len(sample["videos"]) + len(sample["images"]) == 1
        return _of_conversation(name if has_one_file else place, source.builder, sample)
    return _strips(name, _clips(source.builder, sample), sample, source.classes or ())


def _of_conversation(name: str, builder: SampleBuilder, sample: Sample) -> list[Strip]:
    """Return a strip for each video and image. The first has the turns, and is blank if need be."""
    shown: list[tuple[str, Frames, list[str]]] = []
    for number, (video, times) in enumerate(zip(sample["videos"], sample["timestamps"]), 1):
        (frames,) = _views(builder, video)
        shown.append((f"{name}, video {number}", frames, [f"{x:.1f} s" for x in times.tolist()]))
    time_axis = builder.output.time_axis
    for number, image in enumerate(sample["images"], 1):
        (frames,) = _views(builder, image.unsqueeze(time_axis) if torch.is_tensor(image) else image)
        shown.append((f"{name}, image {number}", frames, [""]))
    shown = shown or [(f"{name}, text only", [Image.new("RGB", (256, 2), "white")], [""])]

    turns = []
    for message in sample["messages"]:
        parts = (part.get("text", f"<{part.get('type')}>") for part in message["content"])
        turns.append(f"{message['role']}: {' '.join(parts)}")
    texts = ["\n".join(turns)] + [""] * (len(shown) - 1)
    return [Strip(frames, title, text, notes) for (title, frames, notes), text in zip(shown, texts)]


def _strips(
    name: str, clips: dict[str, list[Frames]], sample: Sample, classes: Sequence[str]
) -> list[Strip]:
    text = _text(classes, sample)
    # `frame_indices` has a row for each view of all names, or else goes with the first clip.
    counts = [len(views) for views in clips.values()]
    indices = sample.get("frame_indices")
    rows = indices.shape[:-1].numel() if isinstance(indices, torch.Tensor) else 0
    strips = []
    for number in range(max(counts, default=0)):
        for position, (key, views) in enumerate(clips.items()):
            if number >= len(views):
                continue
            title = name
            if len(clips) > 1:
                title += f", {key}"
            if len(views) > 1:
                title += f", view {number + 1} of {len(views)}"
            notes = []
            if len(clips) > 1 and rows == sum(counts):
                notes = _notes(classes, sample, (sum(counts[:position]) + number) / sum(counts))
            elif position == 0 and rows <= len(views):
                notes = _notes(classes, sample, number / len(views))
            frames = views[number]
            strips.append(Strip(frames, title, text, notes + [""] * len(frames)))
    return strips


def _clips(builder: SampleBuilder, sample: Sample) -> dict[str, list[Frames]]:
    """By key, return the views of each clip. The fields draw their values over the first."""
    if not builder.pipeline.named:
        return _drawn(builder, builder.fields, sample)
    clips: dict[str, list[Frames]] = {}
    for name, part in builder.parts.items():
        own = {
            key: x for key, x in builder.aligned.items() if builder.view_of_field.get(key) == name
        }
        clips |= _drawn(part, {name: builder.media["video"], **own}, sample)
    return clips


def _drawn(
    builder: SampleBuilder, fields: Mapping[str, Field], sample: Sample
) -> dict[str, list[Frames]]:
    fields = {key: field for key, field in fields.items() if key in sample}
    clips = {}
    for key, field in fields.items():
        views = _views(builder, field.as_clip(sample[key], builder.output))
        if views:
            clips[key] = views
    if not clips:
        return clips

    first = next(iter(clips))
    views, has_view_axis = clips[first], _has_view_axis(sample[first])
    for key, field in fields.items():
        names = field.keys(key) if field.extra_keys else [key]
        parts = [sample.get(name) if has_view_axis else [sample.get(name)] for name in names]
        if all(_has_length(part, len(views)) for part in parts):
            values: Any = zip(*parts) if field.extra_keys else parts[0]
            views[:] = [field.draw(frames, value) for frames, value in zip(views, values)]
    return clips


def _has_length(values: Any, length: int) -> bool:
    is_sequence = isinstance(values, list) or getattr(values, "ndim", 0) > 0
    return is_sequence and len(values) == length


def _has_view_axis(clip: Any) -> bool:
    if isinstance(clip, list):
        return not isinstance(clip[0], Image.Image)
    return isinstance(clip, torch.Tensor) and clip.ndim == 5


def _views(builder: SampleBuilder, value: Any) -> list[Frames]:
    """Return the frames of each view in a value, or nothing if it is no clip."""
    if isinstance(value, Image.Image):
        return [[value.convert("RGB")]]
    if isinstance(value, list):
        if value and all(isinstance(item, Image.Image) for item in value):
            return [[image.convert("RGB") for image in value]]
        return [view for item in value for view in _views(builder, item)]
    if not isinstance(value, torch.Tensor) or value.ndim not in (4, 5):
        return []
    frames = builder.output.frames_first(value.detach().cpu())
    if frames.shape[-3] not in (1, 3):
        return []
    frames = frames.expand(*frames.shape[:-3], 3, -1, -1)
    if frames.is_floating_point():
        frames = _pixels(builder, frames.float())
    return [to_images(view) for view in frames.reshape(-1, *frames.shape[-4:])]


def _pixels(builder: SampleBuilder, frames: torch.Tensor) -> torch.Tensor:
    """Undo the normalisation. Where a user's transform did its own, stretch the values instead."""
    output = output_like_clips(builder.output, builder.pipeline.steps)
    mean, std = (torch.tensor(x)[:, None, None] for x in (output.mean, output.std))
    values = (frames * std + mean) * 255
    if any(step.name is None for step in builder.pipeline.steps):
        are_whole = (values - values.round()).abs().max() < 0.01
        if not (are_whole and values.min() > -1 and values.max() < 256):
            return (frames - frames.min()) / (frames.max() - frames.min()).clamp(min=1e-9) * 255
    return values


def _notes(classes: Sequence[str], sample: Sample, share: float) -> list[str]:
    """Return each frame's index and action, for the view that is `share` of the way through them."""

    def of_view(key: str) -> list[int]:
        values = sample.get(key)
        if not isinstance(values, torch.Tensor) or not values.ndim or values.is_floating_point():
            return []
        clips = values.reshape(-1, values.shape[-1])
        numbers: list[int] = clips[int(share * len(clips) + 1e-9)].tolist()
        return numbers

    names = dict(enumerate(classes))
    indices, actions = of_view("frame_indices"), of_view("actions")
    if len(actions) != len(indices):
        return [str(index) for index in indices]
    return [f"{index}: {names.get(action, action)}" for index, action in zip(indices, actions)]


def _text(classes: Sequence[str], sample: Sample) -> str:
    words = [_label(classes, sample)] if "label" in sample else []
    words += [str(sample[key]) for key in ("caption", "prompt", "text", "task") if key in sample]
    words += [f"{key} {sample[key]}" for key in ("verb", "noun") if key in sample]
    return "; ".join(filter(None, words))


def _label(classes: Sequence[str], sample: Sample) -> str:
    label = sample["label"]
    names = {str(number): name for number, name in enumerate(classes)}
    if torch.is_tensor(label) and label.ndim:
        # It is multi-hot, and may have a row for each box. Label smoothing must not name all classes.
        ids = (label > _FAINTEST_LABEL).nonzero()[:, -1].unique().tolist()
        return ", ".join(f"{names.get(str(x), 'label')} ({x})" for x in ids) or "no label"
    names["-1"] = "no label"
    name = sample.get("label_name") or names.get(str(label), "label")
    if sample.get("method"):
        return f"{name} ({label}), {sample['method']}"
    return f"{name} ({label})"

"""Turns samples back into pictures and words."""

from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image

from zoo._dataset import ClipDataset
from zoo._recipe import Sample
from zoo_plugins import _storage as storage
from zoo_plugins._pixels import to_images


@dataclass(frozen=True)
class Strip:
    """One view of one sample."""

    frames: list[Image.Image]
    title: str
    text: str
    notes: list[str]
    """A few words for each frame."""


def strips_of(dataset: ClipDataset, sample: Sample) -> list[Strip]:
    views = _views(dataset, sample["video"])
    indices = sample["frame_indices"].reshape(-1, sample["frame_indices"].shape[-1]).tolist()
    strips = []
    for number, frames in enumerate(views):
        view = f", view {number + 1} of {len(views)}" if len(views) > 1 else ""
        notes = [str(index) for index in indices[number * len(indices) // len(views)]]
        title = f"{dataset.name} #{sample['index']}: {storage.name(sample['path'])}{view}"
        strips.append(Strip(frames, title, _words(sample), notes))
    return strips


def _views(dataset: ClipDataset, video: Any) -> list[list[Image.Image]]:
    if isinstance(video, list):
        return video if isinstance(video[0], list) else [video]
    output = dataset._maker.output
    frames = output.frames_first(video)
    if frames.is_floating_point():
        mean, std = (torch.tensor(values)[:, None, None] for values in (output.mean, output.std))
        frames = (frames * std + mean) * 255
    return [to_images(view) for view in frames.reshape(-1, *frames.shape[-4:])]


def _words(sample: Sample) -> str:
    return (
        f"{sample.get('label_name') or 'no label'} ({sample['label']})" if "label" in sample else ""
    )

"""Loads a cell that names media: a video, a still, a list of stills, sound or cached tensors."""

import os
import pickle
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from zoo._pipeline import WHOLE, Clip, Cut, Pipeline
from zoo_core import DecodeError
from zoo_core._errors import describe
from zoo_plugins import _media as kinds
from zoo_plugins.readers._base import open_media
from zoo_plugins.readers._sound import read_sound
from zoo_plugins.transforms._geometry import Fit

KEYS = ("path", "index", "replaced", "frame_indices")
"""Every sample has these, so a column of the same name gets an underscore at its end."""
SOUND_RATE = 16_000
TENSORS = kinds.TENSORS


def names_in(cell: Any) -> list[str]:
    """The files that a cell names."""
    items = cell if isinstance(cell, list | tuple | np.ndarray) else [cell]
    return [os.fspath(item) for item in items if isinstance(item, str | os.PathLike) and item]


def is_visual(path: str) -> bool:
    return not kinds.is_a(path, kinds.SOUND + TENSORS)


def load_file(pipeline: Pipeline, path: str, rng: np.random.Generator, cut: Cut = WHOLE) -> Any:
    """A `Clip`, or for sound and tensors the value itself."""
    if kinds.is_a(path, kinds.SOUND):
        return torch.from_numpy(read_sound(path, SOUND_RATE))
    if kinds.is_a(path, TENSORS):
        return load_tensors(path)
    with pipeline.opener.open(path) as video:
        if getattr(video, "is_still", False):
            return pipeline.for_stills().clip(video, rng, replace(cut, frames=None))
        return pipeline.clip(video, rng, cut)


def load_stills(pipeline: Pipeline, paths: list[str], rng: np.random.Generator, cut: Cut) -> Clip:
    """One frame from each file, all with the same random draws and in the first one's size."""
    stills = pipeline.for_stills()
    clips = [stills.load(path, deepcopy(rng), replace(cut, frames=None)) for path in paths]
    return replace(joined(clips, rng), indices=np.arange(len(clips)))


def joined(clips: list[Clip], rng: np.random.Generator) -> Clip:
    """Clips one after another in time. Those of another size are fitted to the first."""
    first = clips[0].views[0]
    fit = Fit(size=(first.shape[-2], first.shape[-1]))
    views = [
        torch.cat([fit(clip.views[number % len(clip.views)], rng) for clip in clips])
        for number in range(len(clips[0].views))
    ]
    return replace(clips[0], views=views)


def load_tensors(path: str, map_location: Any = "cpu", *, allow_pickle: bool = False) -> Any:
    with open_media(path) as file:
        try:
            return torch.load(file, map_location=map_location, weights_only=not allow_pickle)
        except pickle.UnpicklingError as error:
            if allow_pickle:
                raise DecodeError(f"{path}: it is damaged ({describe(error)})") from error
            raise DecodeError(
                f"{path}: it is damaged, or holds more than tensors and plain values. Loading other "
                "objects can run code; if you trust the file, pass allow_pickle=True"
            ) from None
        except Exception as error:
            raise DecodeError(f"{path}: torch cannot load it ({describe(error)})") from error

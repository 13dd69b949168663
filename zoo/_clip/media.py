"""Loads what is not one video: a list of stills, sound, or cached tensors."""

import math
import pickle
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from zoo._clip import parts
from zoo._clip.audio import read_required_audio
from zoo._clip.pipeline import Clip, Pipeline
from zoo._clip.plan import WHOLE, Cut
from zoo_core import DecodeError, MetadataError
from zoo_kit import media
from zoo_kit.errors import Unsupported, describe
from zoo_kit.files import FileError, sparing
from zoo_kit.readers import open_media

SOUND_RATE = 16_000


def has_frames(path: str) -> bool:
    return not media.is_a(path, media.SOUND + media.TENSORS)


def load_sound_or_tensors(path: str, cut: Cut = WHOLE) -> Any:
    if media.is_a(path, media.TENSORS):
        return load_tensors(path)
    if cut.may_be_applied and cut.seconds and cut.seconds[1] < math.inf:
        # Twice the segment's length is enough to tell whether the file goes on beyond that.
        start, end = cut.seconds
        head = read_required_audio(path, SOUND_RATE, 0, 2 * (end - start) + 1)
        if cut.for_duration(len(head) / SOUND_RATE).seconds is None:
            return torch.from_numpy(head)
    return torch.from_numpy(read_required_audio(path, SOUND_RATE, *(cut.seconds or ())))


def load_stills(pipeline: Pipeline, paths: list[str], rng: np.random.Generator, cut: Cut) -> Clip:
    """One frame from each file, all with the same random draws and in the first one's size."""
    pipeline = pipeline.for_first_frame()
    clip = joined([pipeline.load(path, deepcopy(rng), Cut(box=cut.box)) for path in paths], rng)
    frames = np.arange(len(paths))
    indices = np.tile(frames, (pipeline.draws, 1)) if pipeline.draws else frames
    traces = [trace._replace(indices=frames) for trace in clip.traces]
    return replace(clip, plan=replace(clip.plan, indices=indices), traces=traces)


def joined(clips: list[Clip], rng: np.random.Generator) -> Clip:
    """Clips one after another in time. Those of another size are fitted to the first."""
    size = tuple(clips[0].views[0].shape[-2:])
    for clip in clips:
        is_alike = clip.is_depth == clips[0].is_depth and clip.views[0].shape[-2:] == size
        if (clip.is_depth or clips[0].is_depth) and not is_alike:
            raise MetadataError(
                f"{clip.plan.path} differs in size or in kind from {clips[0].plan.path}"
            )
    fit = parts.transform("fit", size=size)
    views = [
        torch.cat([fit(clip.views[number % len(clip.views)], rng) for clip in clips])
        for number in range(len(clips[0].views))
    ]
    return replace(clips[0], views=views)


def load_tensors(path: str, map_location: Any = "cpu", *, allow_pickle: bool = False) -> Any:
    with sparing(path), open_media(path) as file:
        try:
            return torch.load(file, map_location=map_location, weights_only=not allow_pickle)
        except pickle.UnpicklingError as error:
            if allow_pickle:
                raise DecodeError(f"{path}: it is damaged ({describe(error)})") from error
            kind = Unsupported if "Unsupported global" in str(error) else DecodeError
            raise kind(
                f"{path}: it is damaged, or holds more than tensors and plain values. Loading other "
                "objects can run code; if you trust the file, pass allow_pickle=True"
            ) from None
        except FileError:
            raise
        except Exception as error:
            raise DecodeError(f"{path}: torch cannot load it ({describe(error)})") from error

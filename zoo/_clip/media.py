"""Loads the media files that have no frames: audio and tensors."""

import math
import pickle
from typing import Any

import torch

from zoo._clip.audio import read_required_audio
from zoo._clip.plan import WHOLE, Cut
from zoo_core import DecodeError
from zoo_kit import media
from zoo_kit.errors import Unsupported, describe
from zoo_kit.files import FileError, sparing
from zoo_kit.readers import open_media

SOUND_RATE = 16_000


def has_frames(path: str) -> bool:
    return not media.is_a(path, media.SOUND + media.TENSORS)


def load_sound_or_tensors(path: str, cut: Cut = WHOLE) -> Any:
    """Load a file of tensors, or the row's segment of a file's audio."""
    if media.is_a(path, media.TENSORS):
        return load_tensors(path)
    if cut.may_be_cut and cut.seconds and cut.seconds[1] < math.inf:
        # Twice the segment's length is enough to tell whether the file goes on beyond that.
        start, end = cut.seconds
        head = read_required_audio(path, SOUND_RATE, 0, 2 * (end - start) + 1)
        if cut.for_duration(len(head) / SOUND_RATE).seconds is None:
            return torch.from_numpy(head)
    return torch.from_numpy(read_required_audio(path, SOUND_RATE, *(cut.seconds or ())))


def load_tensors(path: str, map_location: Any = "cpu", *, allow_pickle: bool = False) -> Any:
    """Load a `.pth` file. Without `allow_pickle`, it cannot run code."""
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

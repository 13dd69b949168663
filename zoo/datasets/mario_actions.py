"""Super Mario Bros. frames with the action taken at each, for action-conditioned world models."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
import torch

from zoo._parts import sampler, transform
from zoo._recipe import Recipe, Row, Sample
from zoo.datasets import _finding
from zoo_core import MetadataError, OptionError
from zoo_core import _options as check
from zoo_plugins import _storage as storage
from zoo_plugins.labels import _text
from zoo_plugins.readers._image import frames_among

_ACTIONS = ("nothing", "right", "right+A", "right+B", "right+A+B", "A", "left")
_FILE = "actions.txt"


def mario_actions(
    root: str,
    *,
    num_frames: Annotated[int, "frames in a clip, spread over the folder"] = 17,
    size: Annotated[int | tuple[int, int], "what frames are resized to"] = 256,
    latent_scale: Annotated[int, "pixels for each cell of the grid"] = 8,
    num_actions: Annotated[int, "actions go from 0 to one below this"] = 7,
) -> Recipe:
    """Folders of game frames, each with the controller's action at every frame.

    Layouts:
        <clip>/0.png, 1.png, ... and <clip>/actions.txt, with an integer on a line for each frame

    Sample:
        video    float32 (C, T, H, W), in [-1, 1]
        actions  int64 (T,), of the sampled frames; dataset.classes names them
        grid     float32 (4, T, H // latent_scale, W // latent_scale): t, y, x and actions[t]

    Get the data: record it with an emulator, such as the package gym-super-mario-bros.
    """
    if check.integer("latent_scale", latent_scale) > min(check.pair("size", size)):
        raise OptionError(f"latent_scale={latent_scale} leaves no grid at size={size}")
    check.integer("num_actions", num_actions)
    folders, files = storage.listing(root)
    with_actions = storage.exist([storage.join(root, f"{name}/{_FILE}") for name in folders])
    clips = [
        name
        for name, labelled in zip(folders, with_actions)
        if labelled or frames_among(storage.listing(storage.join(root, name)).files)
    ] or ["."] * (_FILE in files)
    if not clips:
        raise _finding.not_found(mario_actions, root, "no folders of frames")
    actions = [storage.join(root, f"{name}/{_FILE}") for name in clips]
    return Recipe(
        table=pd.DataFrame({"path": clips, "_actions": actions}),
        sampler=sampler("uniform", num_frames=num_frames),
        transform=transform("resize", size=size, interpolation="lanczos"),
        classes=[*_ACTIONS, *(f"action {n}" for n in range(len(_ACTIONS), num_actions))][
            :num_actions
        ],
        finish=_Actions(latent_scale, num_actions),
        reference="pillow",
        files=["_actions"],
    )


@dataclass(frozen=True)
class _Actions:
    latent_scale: int
    num_actions: int

    def __call__(self, sample: Sample, row: Row, rng: np.random.Generator) -> Sample:
        assert row.info is not None
        assert row.size is not None
        indices = sample["frame_indices"]
        actions = self._read(row["_actions"], row.info.num_frames, indices)
        height, width = (side // self.latent_scale for side in row.size)
        grid = torch.empty(
            *actions.shape[:-1], 4, actions.shape[-1], height, width, dtype=torch.float32
        )
        grid[..., 0, :, :, :] = torch.arange(actions.shape[-1])[:, None, None]
        grid[..., 1, :, :, :] = torch.arange(height)[:, None]
        grid[..., 2, :, :, :] = torch.arange(width)
        grid[..., 3, :, :, :] = actions[..., None, None]
        return {**sample, "actions": actions, "grid": grid}

    def _read(self, path: str, frames: int, indices: torch.Tensor) -> torch.Tensor:
        lines = list(_text.lines(_text.read_text(path)))
        actions, last = [], 0
        for last, line in lines:
            if not line.strip().isdecimal() or int(line) >= self.num_actions:
                cause = f"an action is an integer from 0 to {self.num_actions - 1}, not {line.strip()!r}"
                raise _text.error(path, last, cause)
            actions.append(int(line))
        if len(actions) >= frames:
            return torch.tensor(actions)[indices]
        if last > len(actions):
            blank = next(n for n, (number, _) in enumerate(lines, 1) if number != n)
            cause = f"the line is empty, and {frames} frames have only {len(actions)} actions"
            raise _text.error(path, blank, cause)
        if indices.shape == (len(actions),):
            return torch.tensor(actions)
        raise MetadataError(
            f"{path}, line {last + 1}: it ends after {len(actions)} actions, but there are {frames} "
            f"frames; it needs a line for each, or exactly {indices.shape[-1]} for the sampled ones"
        )

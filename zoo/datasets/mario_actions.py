"""Super Mario Bros. frames with the action taken at each, for action-conditioned world models."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch

from zoo import MetadataError, OptionError, Recipe, Row, layouts, sampler, transform
from zoo_kit import check, media, text
from zoo_kit.check import Count

_ACTIONS = ("nothing", "right", "right+A", "right+B", "right+A+B", "A", "left")
_FILE = "actions.txt"


def mario_actions(
    root: str,
    *,
    num_frames: Annotated[int, "frames in a clip, spread over the folder"] = 17,
    size: Annotated[int | tuple[int, int], "what frames are resized to"] = 256,
    latent_scale: Annotated[Count, "pixels for each cell of the grid"] = 8,
    num_actions: Annotated[Count, "actions go from 0 to one below this"] = 7,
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
    folder = layouts.Folder(root)
    with_actions = folder.has(f"{name}/{_FILE}" for name in folder.folders())
    clips = [
        name
        for name, labelled in zip(folder.folders(), with_actions)
        if labelled or media.frames_among((folder / name).files())
    ] or ["."] * (_FILE in folder.files())
    if not clips:
        raise folder.not_found(mario_actions, "no folders of frames")
    actions = [folder.locate(f"{name}/{_FILE}") for name in clips]
    table = pd.DataFrame({"path": clips, "_actions": actions})
    return _from_rows({"table": table}, num_frames, size, latent_scale, num_actions)


@layouts.from_rows(mario_actions)
def _from_rows(
    stored: dict[str, Any],
    num_frames: int,
    size: int | tuple[int, int],
    latent_scale: int,
    num_actions: int,
) -> Recipe:
    if latent_scale > min(check.pair("size", size)):
        raise OptionError(f"latent_scale={latent_scale} leaves no grid at size={size}")
    return Recipe(
        table=stored["table"],
        sampler=sampler("uniform", num_frames=num_frames),
        transform=transform("resize", size=size, interpolation="lanczos"),
        classes=[_ACTIONS[n] if n < len(_ACTIONS) else f"action {n}" for n in range(num_actions)],
        finish=_Actions(latent_scale, num_actions),
        reference="pillow",
        files=["_actions"],
        picture="stored",
    )


@dataclass(frozen=True)
class _Actions:
    latent_scale: int
    num_actions: int

    def __call__(self, sample: dict[str, Any], row: Row, rng: np.random.Generator) -> Any:
        assert row.info is not None
        assert row.size is not None
        indices = sample["frame_indices"]
        actions = self._read(row["_actions"], row.info.num_frames, indices)
        height, width = (side // self.latent_scale for side in row.size)
        *clips, length = actions.shape
        grid = torch.empty(*clips, 4, length, height, width, dtype=torch.float32)
        grid[..., 0, :, :, :] = torch.arange(length)[:, None, None]
        grid[..., 1, :, :, :] = torch.arange(height)[:, None]
        grid[..., 2, :, :, :] = torch.arange(width)
        grid[..., 3, :, :, :] = actions[..., None, None]
        return {**sample, "actions": actions, "grid": grid}

    def _read(self, path: str, frames: int, indices: torch.Tensor) -> torch.Tensor:
        lines = list(text.lines(text.read_text(path)))
        actions, last = [], 0
        for last, line in lines:
            if not line.strip().isdecimal() or int(line) >= self.num_actions:
                cause = f"an action is an integer from 0 to {self.num_actions - 1}, not {line.strip()!r}"
                raise text.error(path, last, cause)
            actions.append(int(line))
        if len(actions) >= frames:
            return torch.tensor(actions)[indices]
        if last > len(actions):
            blank = next(n for n, (number, _) in enumerate(lines, 1) if number != n)
            cause = f"the line is empty, and {frames} frames have only {len(actions)} actions"
            raise text.error(path, blank, cause)
        if indices.shape == (len(actions),):
            return torch.tensor(actions)
        raise MetadataError(
            f"{path}, line {last + 1}: it ends after {len(actions)} actions, but there are {frames} "
            f"frames; it needs a line for each, or exactly {indices.shape[-1]} for the sampled ones"
        )

"""A plugin that follows the manual of commit 663a481, and nothing else. It must never be changed.

Its parts, options and columns have names that `zoo` itself might want one day.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import torch.nn.functional as F
from PIL import Image

import zoo


class StackReader:
    def __init__(self, path, threads=1):
        self.frames = np.load(path)
        count, height, width, _ = self.frames.shape
        self.info = zoo.VideoInfo(count, 10, height, width, clock=lambda: np.arange(count) / 10 + 3)

    def read(self, indices, size=None):
        if any(index < 0 for index in indices):
            raise IndexError(indices)
        frames = self.frames[list(indices)]
        if size is None:
            return frames
        scaled = [Image.fromarray(x).resize(size[::-1], Image.Resampling.BILINEAR) for x in frames]
        return np.stack(scaled)

    def close(self):
        pass


@dataclass
class Segments:
    num_frames: int

    def __call__(self, info, rng):
        last = int(rng.integers(info.num_frames // 2, info.num_frames))
        return [max(last - 2 * back, 0) for back in range(self.num_frames)][::-1]


@dataclass
class Square:
    side: int

    def reader_size(self, height, width):
        return self.side, self.side

    def __call__(self, frames, rng):
        frames = F.interpolate(frames.contiguous(), self.side, mode="bilinear", antialias=True)
        return frames.flip(-2) if rng.random() < 0.5 else frames


def read_rows(path):
    return pd.DataFrame(map(json.loads, Path(path).read_text().splitlines()))


@dataclass
class Finish:
    root: str
    options: dict

    def __call__(self, sample, row, rng):
        seen = {
            "note": Path(self.root, row["_note"]).read_text(),
            "frames": row.info.num_frames,
            "seconds": round(float(row.info.timestamps[-1]), 3),
            "size": list(row.size),
            "stills": [still.get("title") for still in row.stills],
            "draw": int(rng.integers(1000)),
        }
        return {**sample, **seen, **self.options}


def clips(
    root: str,
    *,
    num_frames: Annotated[int, "frames in a clip"] = 3,
    side: Annotated[int, "the height and the width"] = 48,
    by_column: Annotated[bool, "load the media columns"] = False,
    audio: str = "own audio",
    columns: str = "own columns",
    views: str = "own views",
    spare: int = 0,
) -> zoo.Recipe:
    """Uses every field of a recipe."""
    table = zoo.read_labels(f"{root}/clips.rows")
    stills = pd.DataFrame({"path": ["0.png", "1.png", "2.png"], "title": ["a", "b", "c"]})
    return zoo.Recipe(
        table=table.rename(columns={"path": "first"}) if by_column else table,
        sampler=zoo.sampler("segments", num_frames=num_frames),
        transform=zoo.transform("square", side=side) >> zoo.transform("flip"),
        mean=(0.4, 0.5, 0.6),
        std=0.5,
        classes=["no", "yes"],
        train=False,
        finish=Finish(root, {"options": [audio, columns, views]}),
        reference=("torch-uint8", "pillow"),
        media=["other"] if by_column else None,
        operators={"audio": str.upper},
        repeat=2,
        stills=0 if by_column else 2,
        still_table=None if by_column else stills,
        files=["_note"],
        unused={"spare": "in this dataset"},
    )


@zoo.hookimpl
def register_readers(register):
    register("stack", StackReader, summary="NumPy stacks", extensions=[".stack.npy"], priority=1)


@zoo.hookimpl
def register_samplers(register):
    register("segments", Segments)


@zoo.hookimpl
def register_transforms(register):
    register("square", f"{__name__}:Square")


@zoo.hookimpl
def register_label_loaders(register):
    register("rows", read_rows, extensions=[".rows"])


@zoo.hookimpl
def register_datasets(register):
    register("clips", f"{__name__}:clips", summary="Every field of a recipe")

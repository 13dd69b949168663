"""Draws and writes the demo's clips. Most show a ball, and their class is how it moves."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from zoo._stored.encode import encode

# Mirroring changes none of these, so they survive a flip in training.
MOTIONS = {
    "abseiling": "sinks",
    "rock climbing": "rises",
    "jogging": "runs sideways",
    "balloon blowing": "swells",
}
COLOURS = {
    "red": (230, 70, 60),
    "yellow": (245, 205, 70),
    "green": (90, 210, 110),
    "blue": (90, 160, 250),
    "white": (240, 240, 240),
}
X264 = {"preset": "superfast", "g": "30"}
_CODECS = {
    ".avi": ("mpeg4", {"b": "1M"}),
    ".webm": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8"}),
}


@dataclass(frozen=True)
class Scene:
    frames: NDArray[np.uint8]
    caption: str
    cover: NDArray[np.float32]
    """How much of each pixel the ball covers, from 0 to 1."""


def ball(
    motion: str, rng: np.random.Generator, *, count: int = 72, size: tuple[int, int] = (96, 128)
) -> Scene:
    colour = list(COLOURS)[rng.integers(len(COLOURS))]
    travel = np.linspace(-1, 1, count)[:, None, None] * rng.uniform(0.2, 0.28)
    still = np.zeros_like(travel)
    y = rng.uniform(0.42, 0.58) + {"sinks": travel, "rises": -travel}.get(motion, still)
    x = rng.uniform(-0.1, 0.1) + travel * (rng.choice([-1, 1]) if "sideways" in motion else 0)
    radius = rng.uniform(0.12, 0.17) + (travel * 0.35 if motion == "swells" else still)

    height, width = size
    rows = (np.arange(height, dtype=np.float32)[:, None] + 0.5) / height
    columns = (np.arange(width, dtype=np.float32) + 0.5 - width / 2) / height
    distance = np.hypot((rows - y).astype(np.float32), (columns - x).astype(np.float32))
    cover = ((radius.astype(np.float32) - distance) * height + 0.5).clip(0, 1) * 15
    shades = np.linspace(rng.uniform(20, 90, 3), COLOURS[colour], 16).astype(np.uint8)
    frames = shades.take(cover.astype(np.uint8), axis=0)
    return Scene(frames, f"A {colour} ball {motion}.", cover / 15)


def platform_game(actions: list[int]) -> NDArray[np.uint8]:
    """A block that walks, runs and jumps as Mario's seven actions say."""
    frames = np.empty((len(actions), 120, 128, 3), np.uint8)
    frames[:, :96], frames[:, 96:] = (110, 160, 250), (170, 100, 50)
    left, height = 24, 0
    for frame, action in zip(frames, actions):
        left = min(max(left + (0, 3, 3, 6, 6, 0, -3)[action], 0), 116)
        height = min(height + 10, 60) if action in (2, 4, 5) else max(height - 10, 0)
        frame[80 - height : 96 - height, left : left + 12] = COLOURS["red"]
    return frames


def write_clip(path: Path, scene: Scene, fps: float = 30) -> None:
    """Write a video in its extension's usual codec, or a folder of JPEGs if there is no extension."""
    if path.suffix:
        codec, options = _CODECS.get(path.suffix, ("libx264", X264))
        encode(path, scene.frames, fps, options, codec=codec)
        return
    path.mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(scene.frames):
        Image.fromarray(frame).save(path / f"{index:05}.jpg", quality=90)


def write_text(path: Path, lines: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def write_json(path: Path, *values: Any) -> None:
    """Write each value on a line of its own."""
    write_text(path, [json.dumps(value) for value in values])

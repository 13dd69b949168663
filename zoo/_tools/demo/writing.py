"""Writes the demo's files."""

import json
from pathlib import Path
from typing import Any

from PIL import Image

from zoo._tools.demo.scenes import Scene
from zoo._tools.encode import encode

X264 = {"preset": "superfast", "g": "30"}
_CODECS = {
    ".avi": ("mpeg4", {"b": "1M"}),
    ".webm": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8"}),
}


def write_clip(path: Path, scene: Scene, fps: float = 30) -> None:
    """A video in the codec that is usual for its extension; with no extension, a folder of JPEGs."""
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
    """Each value on a line."""
    write_text(path, [json.dumps(value) for value in values])

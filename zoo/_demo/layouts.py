"""Writes each demo dataset as its real counterpart lies on disk."""

import string
from collections.abc import Callable
from pathlib import Path

import numpy as np

from zoo._demo.scenes import MOTIONS, Scene, ball
from zoo._encode import write_video


def _write(path: Path, scene: Scene) -> None:
    write_video(path, scene.frames, options={"preset": "superfast", "g": "30"})


def _write_text(path: Path, lines: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _kinetics400(root: Path, rng: np.random.Generator) -> None:
    for split, per_class in (("train", 24), ("val", 8)):
        lines = ["label,youtube_id,time_start,time_end,split"]
        for label, motion in list(MOTIONS.items()) * per_class:
            video = "".join(rng.choice(list(string.ascii_letters + "-_"), 11))
            _write(root / split / f"{video}_000000_000010.mp4", ball(motion, rng))
            lines.append(f"{label},{video},0,10,{split}")
        _write_text(root / "annotations" / f"{split}.csv", lines)


WRITERS: dict[str, Callable[[Path, np.random.Generator], None]] = {
    "kinetics400": _kinetics400,
}

"""Writes each demo dataset in the layout of its real counterpart."""

import json
import string
import wave
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from zoo._stored.encode import Track, encode
from zoo._tools.demo import published
from zoo._tools.demo.scenes import MOTIONS, X264, Scene, ball, platform_game, write_clip, write_text


def _clips(root: Path, rng: np.random.Generator) -> None:
    """Videos of two motions in a row, with a hum, a video of the ball's outline, and its mask."""
    lines = ["path,start,end,label,split,outline,mask,boxes,heights"]
    for number, split in enumerate(("train", "train", "val")):
        motions = list(MOTIONS.values())[number : number + 2]
        scenes = [ball(motion, rng, count=90) for motion in motions]
        cover = np.concatenate([scene.cover for scene in scenes])
        frames = np.concatenate([scene.frames for scene in scenes])
        hum = (0.3 * np.sin(np.arange(6 * 16_000) / (6 + number))).astype(np.float32)
        sound = Track(16_000, iter([hum]))
        encode(root / f"videos/{number}.mp4", frames, 30, X264, audio=sound)
        outline = (255 * (np.abs(cover - 0.5) < 0.49)).astype(np.uint8)[::2, ..., None]
        encode(root / f"outlines/{number}.mp4", outline.repeat(3, axis=3), 15, X264)
        (root / f"masks/{number}").mkdir(parents=True, exist_ok=True)
        for index, mask in enumerate((cover > 0.5).astype(np.uint8)):
            Image.fromarray(mask).save(root / f"masks/{number}/{index:05}.png")
        np.save(root / f"masks/{number}.npy", cover.sum(axis=2).argmax(axis=1))
        for start, motion, scene in zip((0, 3), motions, scenes):
            _, rows, columns = scene.cover.nonzero()
            box = [int(x) for x in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)]
            files = f'outlines/{number}.mp4,masks/{number},"[{box}]",masks/{number}.npy'
            lines.append(f"videos/{number}.mp4,{start},{start + 3},{motion},{split},{files}")
    write_text(root / "clips.csv", lines)


def _kinetics400(root: Path, rng: np.random.Generator) -> None:
    for split, per_class in (("train", 24), ("val", 8)):
        lines = ["label,youtube_id,time_start,time_end,split"]
        for label, motion in list(MOTIONS.items()) * per_class:
            video = "".join(rng.choice(list(string.ascii_letters + "-_"), 11))
            write_clip(root / split / f"{video}_000000_000010.mp4", ball(motion, rng))
            lines.append(f"{label},{video},0,10,{split}")
        write_text(root / "annotations" / f"{split}.csv", lines)


def _any_ball(rng: np.random.Generator, **options: Any) -> Scene:
    return ball(str(rng.choice(list(MOTIONS.values()))), rng, **options)


def _faceforensics(root: Path, rng: np.random.Generator) -> None:
    pairs = {"train": ("000", "003"), "val": ("001", "004"), "test": ("002", "005")}
    for split, pair in pairs.items():
        write_text(root / "splits" / f"{split}.json", [json.dumps([pair])])
        for target, source in (pair, pair[::-1]):
            scene = _any_ball(rng)
            write_clip(root / f"original_sequences/youtube/c23/videos/{target}.mp4", scene)
            scene.frames[:, 32:64, 48:80] ^= 96  # The "manipulated" patch.
            fake = f"manipulated_sequences/Deepfakes/c23/videos/{target}_{source}.mp4"
            write_clip(root / fake, scene)


def _t2v(root: Path, rng: np.random.Generator) -> None:
    rows = []
    for number in range(6):
        scene = _any_ball(rng)
        write_clip(root / f"videos/{number}.mp4", scene)
        rows.append({"path": f"videos/{number}.mp4", "cap": [scene.caption], "frame_idx": "4:70"})
    write_text(root / "captions.json", [json.dumps(rows, indent=1)])


def _mario_actions(root: Path, rng: np.random.Generator) -> None:
    for number in range(4):
        actions = rng.integers(7, size=6).repeat(4).tolist()
        write_text(root / f"clip_{number:06}/actions.txt", list(map(str, actions)))
        for position, frame in enumerate(platform_game(actions)):
            Image.fromarray(frame).save(root / f"clip_{number:06}/{position}.png")


def _unified(root: Path, rng: np.random.Generator) -> None:
    lines = ["video,prompt,input_audio"]
    for number, (count, size) in enumerate([(33, (96, 128))] * 2 + [(17, (128, 96))] * 2):
        scene = _any_ball(rng, count=count, size=size)
        write_clip(root / f"{number}.mp4", scene)
        lines.append(f"{number}.mp4,{scene.caption},tone.wav")
    for number in range(2):
        Image.fromarray(_any_ball(rng).frames[0]).save(root / f"still{number}.png")
        lines.append(f"still{number}.png,A ball at rest.,")
    with wave.open(str(root / "tone.wav"), "wb") as sound:
        sound.setparams((1, 2, 22050, 0, "NONE", ""))
        sound.writeframes((8000 * np.sin(np.arange(22050) / 8)).astype("<i2").tobytes())
    write_text(root / "metadata.csv", lines)


def _video_folder(root: Path, rng: np.random.Generator) -> None:
    for motion in ("rises", "sinks"):
        for number in range(2):
            write_clip(root / motion / f"{number}.mp4", ball(motion, rng))


def _published(name: str, root: Path, rng: np.random.Generator) -> None:
    def draw(count: int, motion: str = "") -> Scene:
        return ball(motion, rng, count=count) if motion else _any_ball(rng, count=count)

    published.WRITERS[name](root, draw)


WRITERS: dict[str, Callable[[Path, np.random.Generator], None]] = {
    "clips": _clips,
    "kinetics400": _kinetics400,
    "faceforensics": _faceforensics,
    "t2v": _t2v,
    "mario-actions": _mario_actions,
    "unified": _unified,
    "video-folder": _video_folder,
    **{name: partial(_published, name) for name in published.WRITERS},
}


def write(folder: Path, name: str) -> Path:
    """Write one dataset under `folder`, the same each time, and give its root."""
    WRITERS[name](folder / name, np.random.default_rng(list(name.encode())))
    return folder / name

"""One file of each kind that people train on, taken from the real clips or encoded from one."""

import shutil
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.benchmarks.long_files import repeated
from tests.support import encode, plain_decode

_CLIP = "kinetics/ehLnj7pXnYE_000027_000037.mp4"
_ROBOT = "datasets/lerobot/v2.1/videos/chunk-000/observation.images.cam_high/episode_000029.mp4"
_REPEATS = 180


class Kind(NamedTuple):
    path: Path
    frames: int = 16
    stride: int = 4
    repeats: Path | None = None
    """A shorter file with the same frames, of which a plain decode is quick."""
    needs_every_packet: bool = False
    """Whether each packet holds the next frame, and is needed for those after it."""

    def reference(self):
        if self.path.is_dir():
            return np.stack([Image.open(x) for x in sorted(self.path.iterdir())])
        return plain_decode(self.repeats or self.path)


def _scaled(frames, size):
    return [np.asarray(Image.fromarray(frame).resize(size)) for frame in frames]


def _write_pictures(folder, frames):
    folder.mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{number:05}.jpg", quality=90)


def _write_shard(path, clip):
    with tarfile.open(path, "w") as shard:
        shard.add(clip, "clip.mp4")


def kinds(media, folder):
    """Each file is alone in a folder, as kohakuclip reads folders. Those that exist are used again."""
    clip = media / _CLIP

    def made(name, write):
        path = folder / name.replace(".", "-") / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write(path)
        return path

    def copied(name, source):
        return made(name, lambda path: shutil.copy(media / source, path))

    def encoded(name, codec, size=(640, 360), **options):
        def write(path):
            encode(path, _scaled(plain_decode(clip), size), codec=codec, options=options)

        return made(name, write)

    # Transport streams and Matroska get a keyframe every two seconds, as recorders write them.
    recorded = encoded("recorded.mp4", "libx264", g="60")

    def long(name):
        return Kind(made(name, lambda path: repeated(recorded, path, _REPEATS)), repeats=recorded)

    fast_vp9 = {"crf": "35", "b": "0", "cpu-used": "4"}
    pictures = made("frames", lambda x: _write_pictures(x, _scaled(plain_decode(clip), (456, 256))))
    shard = made("shard.tar", lambda path: _write_shard(path, clip))
    return {
        "UCF101, AVI": Kind(
            copied("ucf.avi", "awkward/v_SoccerJuggling_g23_c01.avi"), needs_every_packet=True
        ),
        "HMDB51, AVI": Kind(
            copied("hmdb.avi", "awkward/RATRACE_wave_f_nm_np1_fr_goo_37.avi"), stride=2
        ),
        "VP9, 240p WebM": Kind(encoded("vp9.webm", "libvpx-vp9", (426, 240), **fast_vp9)),
        "HEVC, 360p MP4": Kind(encoded("hevc.mp4", "libx265", preset="fast")),
        "AV1, 360p MP4": Kind(encoded("av1.mp4", "libsvtav1", preset="8")),
        "30 minutes, Matroska": long("long.mkv"),
        "30 minutes, MPEG-TS": long("long.ts"),
        "30 minutes, MP4": long("long.mp4"),
        "Kinetics, 180p": Kind(encoded("small.mp4", "libx264", (320, 180))),
        "LeRobot, 2 frames of AV1": Kind(
            copied("robot.mp4", _ROBOT), frames=2, stride=3, needs_every_packet=True
        ),
        "a folder of JPEGs": Kind(pictures),
        "a shard's member, 360p": Kind(shard / "clip.mp4", repeats=clip),
    }

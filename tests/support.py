"""Files to test on, and references that share no code with the library."""

import csv
import json
import os
import re
import subprocess
import sys
import warnings
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from zoo_core import ZooWarning

REPO = Path(__file__).parent.parent
_REAL = os.environ.get("ZOO_REAL_MEDIA")


def real(name=""):
    if not _REAL:
        pytest.skip("ZOO_REAL_MEDIA is not set")
    return Path(_REAL) / name


def real_videos(prefix=""):
    """The rows of expected.tsv, as parameters."""
    if not _REAL:
        return [pytest.param(None, marks=pytest.mark.skip(reason="ZOO_REAL_MEDIA is not set"))]
    with open(Path(_REAL) / "expected.tsv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [pytest.param(row, id=row["path"]) for row in rows if row["path"].startswith(prefix)]


def golden(name):
    text = (REPO / "tests" / "golden" / f"{name}.jsonl").read_text("utf-8")
    return [json.loads(line) for line in text.splitlines()]


def pattern(count, height=48, width=64, seed=0):
    """Smooth coloured waves that move, so that no two frames and no two places look alike."""
    phase = np.random.default_rng(seed).uniform(0, 6, 3)
    t, y, x = np.ogrid[:count, :height, :width]
    y, x = y / height, x / width
    waves = [7 * x + 2 * y + 0.31 * t, 3 * x - 6 * y + 0.17 * t, 9 * x * y + 0.05 * t]
    return np.stack([128 + 90 * np.sin(w + p) for w, p in zip(waves, phase)], -1).astype(np.uint8)


def encode(
    path,
    frames=80,
    *,
    codec="libx264",
    fps=30,
    pix_fmt="yuv420p",
    options=None,
    container=None,
    muxer=None,
    prepare=None,
    times=None,
):
    """Write frames, or so many frames of `pattern`. `prepare(output, stream)` may change more."""
    frames = pattern(frames) if isinstance(frames, int) else frames
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    options = dict(options or {})
    if codec == "libx264":  # With AVX-512 it otherwise gives other bytes from run to run.
        options["x264-params"] = ":".join(
            filter(None, [options.get("x264-params"), "cpu-independent=1"])
        )
    if codec == "libx265":
        options["x265-params"] = "log-level=none:pools=none:" + options.get("x265-params", "")
    with av.open(f"file:{path}", "w", format=container, container_options=muxer) as output:
        stream = output.add_stream(codec, rate=Fraction(fps), options=options)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt, encoder.thread_count = pix_fmt, 1
        if prepare:
            prepare(output, stream)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number if times is None else times[number]
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return Path(path)


def timed(path, frames, milliseconds, **options):
    """Write frames, each at its own time."""

    def prepare(output, stream):
        stream.codec_context.time_base = stream.time_base = Fraction(1, 1000)

    return encode(path, frames, times=list(map(int, milliseconds)), prepare=prepare, **options)


def remux(source, path, change):
    """Copy the video packets. `change(number, packet)` gives each one, or `None` to drop it."""
    with av.open(str(source)) as container, av.open(str(path), "w") as output:
        stream = output.add_stream_from_template(container.streams.video[0])
        packets = (packet for packet in container.demux(video=0) if packet.size)
        for number, packet in enumerate(packets):
            if (packet := change(number, packet)) is not None:
                packet.stream = stream
                output.mux(packet)
    return path


def plain_open(path):
    lenient = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
    return av.open(f"file:{path}", **lenient)


def plain_frames(path):
    """One decode from the start, turned as a player shows it."""
    with plain_open(path) as container:
        stream, first = container.streams.best("video"), None
        for frame in container.decode(stream):
            if first is None:
                first, matrix = frame, frame.side_data.get("DISPLAYMATRIX")
            yield _Picture(frame, first, matrix)


class _Picture:
    def __init__(self, frame, first, matrix):
        self.frame, self.first, self.matrix = frame, first, matrix

    def rgb(self):
        pixels = self.frame.to_ndarray(
            format="rgb24", width=self.first.width, height=self.first.height
        )
        if self.matrix is None:
            return pixels
        a, b, _, c, d = np.sign(np.frombuffer(bytes(self.matrix), np.int32)[:5])
        y, x = np.indices(pixels.shape[:2])
        new_x, new_y = a * x + c * y, b * x + d * y
        shown = np.zeros((np.ptp(new_y) + 1, np.ptp(new_x) + 1, 3), np.uint8)
        shown[new_y - new_y.min(), new_x - new_x.min()] = pixels
        return shown


def plain_decode(path, indices=None):
    """All frames as one array, or only some of them."""
    if indices is None:
        return np.stack([picture.rgb() for picture in plain_frames(path)])
    indices = np.asarray(indices).ravel().tolist()
    pictures = zip(range(max(indices) + 1), plain_frames(path))
    kept = {number: picture.rgb() for number, picture in pictures if number in indices}
    return np.stack([kept[number] for number in indices])


def plain_times(path):
    """The time of each frame of a plain decode, in seconds from the first; NaN if it has none.

    They are sorted, because an AVI stamps its frames in decoding order.
    """
    times = np.sort(np.array([picture.frame.time for picture in plain_frames(path)], float))
    return times - times[0]


def floats(frames):
    """`(T, H, W, C)` pixels as float `(T, C, H, W)`."""
    return torch.from_numpy(np.array(frames)).permute(0, 3, 1, 2).float()


def kinetics_formula(frames, *, antialias=False, scale=256, size=224):
    """The three crops of the evaluation pipeline, each `(C, T, H, W)`."""
    video = (floats(frames) / 255 - 0.45) / 0.225
    height, width = video.shape[-2:]
    long = int(max(height, width) / min(height, width) * scale)
    shape = (scale, long) if width > height else (long, scale)
    video = F.interpolate(video, shape, mode="bilinear", antialias=antialias).transpose(0, 1)
    side, steps = (scale - size) // 2, (0, (long - size) // 2, long - size)
    corners = [(side, step) if width > height else (step, side) for step in steps]
    return [video[..., top : top + size, left : left + size] for top, left in corners]


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@contextmanager
def one_warning(pattern):
    """Exactly one `ZooWarning`, which matches."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    said = [str(x.message) for x in caught if issubclass(x.category, ZooWarning)]
    assert len(said) == 1, said
    assert re.search(pattern, said[0]), said


def greys(levels, side=32):
    return np.stack([np.full((side, side, 3), level, np.uint8) for level in levels])


def frame_folder(path, levels):
    path.mkdir(parents=True)
    for number, frame in enumerate(greys(levels), 1):
        Image.fromarray(frame).save(path / f"img_{number:05d}.png")


def python(*arguments, env=None, cwd=REPO, timeout=240, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        timeout=timeout,
        **options,
    )


def started_by(method, script):
    """Python's arguments to run a script, unchanged, where workers start by that method."""
    code = "import multiprocessing as m, runpy; m.set_start_method({!r}); runpy.run_path({!r}, run_name='__main__')"
    return "-c", code.format(method, str(script))


def cli(*arguments, **options):
    return python("-m", "zoo", *arguments, **options)


def install_plugin(folder, package, source):
    """Lay out a distribution as pip would. Put `folder` on the path to use it."""
    module = package.replace("-", "_")
    write(folder / f"{module}.py", source)
    info = folder / f"{module}-1.0.dist-info"
    write(info / "METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    write(info / "entry_points.txt", f"[zoo]\n{module} = {module}\n")


def noisy_clip(path, frames=200):
    """Large for its length, so that a few frames are a small part of it."""
    noise = np.random.default_rng(0).integers(256, size=(frames, 48, 64, 3), dtype=np.uint8)
    return encode(path, noise, options={"g": "10", "preset": "ultrafast", "crf": "1"})


def assert_same(dataset, plain):
    """The first and the last sample have all that those of `plain` have, but for their paths."""
    assert len(dataset) == len(plain)
    for index in (0, len(plain) - 1):
        ours, theirs = dataset[index], plain[index]
        for key in theirs.keys() - {"path"}:
            assert np.array_equal(ours[key], theirs[key]), key

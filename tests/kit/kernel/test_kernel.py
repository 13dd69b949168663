"""The C kernel against arithmetic in float64, on every CPU, and within its memory."""

import itertools
import os
import platform
import shutil
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import zoo
from tests.plugins.readers.test_png import filtered_rows
from tests.support import encode, pattern, plain_decode, write
from zoo_core import View
from zoo_kit import _kernel
from zoo_kit._kernel import ClipWriter, Orientation, PixelFormat, Planes
from zoo_kit.ffmpeg import planes_of
from zoo_kit.pixels import normalize
from zoo_kit.readers import write_view

SOURCES = _kernel.LIBRARY.parent
STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SHARES = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
"""Of red and blue in luma, in BT.709, BT.601 and BT.2020."""


class Case(NamedTuple):
    """A frame's three planes, as stored, and a view of it as displayed."""

    planes: list
    format: PixelFormat
    orientation: Orientation
    view: View
    axes: tuple
    is_float: bool

    def __repr__(self):
        return repr(self[1:])

    @property
    def described(self):
        addresses = [x for plane in self.planes for x in (plane.ctypes.data, plane.strides[0])]
        return Planes(self.format, addresses, None)

    def zeros(self):
        shape = np.array((*self.view.shape, 3))[list(self.axes)]
        return np.zeros(shape, "f4" if self.is_float else "u1").transpose(np.argsort(self.axes))

    def written(self):
        out = self.zeros()
        writer = ClipWriter([([0], self.view, [out])], STATISTICS if self.is_float else None)
        writer.write(0, self.described, self.orientation)
        return out


def random_view(rng, height, width):
    """Any crop, scaling and second crop, with flips, and at times of a copy with another size."""

    def crop(view):
        if rng.random() < 0.3:
            return view
        rows, columns = (int(rng.integers(1, side + 1)) for side in view.shape)
        top, left = (rng.integers(room + 1) for room in np.subtract(view.shape, (rows, columns)))
        return view.cropped(top, left, rows, columns)

    is_copy = rng.random() < 0.2
    view = crop(View.whole(*((height * 2 + 1, width * 3) if is_copy else (height, width))))
    if rng.random() < 0.75:
        factors = np.exp(rng.uniform(-2.5, 1, 2))
        size = (max(round(side * factor), 1) for side, factor in zip(view.shape, factors))
        view = crop(view.scaled(*size, rng.choice(["bilinear", "bicubic", "lanczos"]).item()))
    rows, columns = view.shape
    if columns >= 32 and rng.random() < 0.5:  # Rows of whole vectors are written in another way.
        view = view.cropped(0, 0, rows, columns - columns % 32)
    flips = (rng.random(2) < 0.3).tolist()
    return View(view.rows, view.columns, flips[0], view.interpolation, upside_down=flips[1])


def random_case(seed, low=0, high=256):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, rng.choice([8, 70, 300]), 2).tolist()

    def plane(rows, columns):
        """Its rows are padded, and may run upwards. The last has no padding."""
        stride = columns + int(rng.choice([0, 1, 37]))
        memory = rng.integers(low, high, (rows - 1) * stride + columns, np.uint8)
        array = np.ndarray((rows, columns), np.uint8, memory, strides=(stride, 1))
        return array[::-1] if rng.random() < 0.2 else array

    kind = rng.choice(["yuv", "yuv", "grey", "planar", "packed", "padded"])
    format = PixelFormat(height, width)
    if kind == "yuv":
        down, across = [(2, 2), (2, 2), (1, 2), (1, 1), (2, 1), (1, 4), (4, 4)][rng.integers(7)]
        chroma = -(-height // down), -(-width // across)
        planes = [plane(height, width), plane(*chroma), plane(*chroma)]
        matrix, full_range = int(rng.choice(list(SHARES))), bool(rng.integers(2))
        format = PixelFormat(height, width, 1, (down, across), matrix, full_range)
    elif kind == "grey":
        planes = [plane(height, width)] * 3
    elif kind == "planar":
        planes = [plane(height, width) for _ in range(3)]
    else:
        step = 3 if kind == "packed" else 4
        packed = plane(height, (width - 1) * step + 3)
        planes = [packed[:, channel::step] for channel in range(3)]
        format = PixelFormat(height, width, step)
    orientation = Orientation(*(rng.random(3) < 0.2).tolist())
    view = random_view(rng, *((width, height) if orientation.transposed else (height, width)))
    axes = [(2, 0, 1), (2, 0, 1), (0, 1, 2), (1, 2, 0)][rng.integers(4)]
    return Case(planes, format, orientation, view, axes, bool(rng.integers(2)))


def weight(distance, interpolation):
    if interpolation == "bilinear":
        return np.clip(1 - distance, 0, None)
    if interpolation == "lanczos":
        return np.sinc(distance) * np.sinc(distance / 3) * (distance < 3)
    inner = 1.5 * distance**3 - 2.5 * distance**2 + 1
    outer = -0.5 * distance**3 + 2.5 * distance**2 - 4 * distance + 2
    return np.select([distance < 1, distance < 2], [inner, outer])


def axis_matrix(span, pixels, interpolation):
    """The weight of each of `pixels` for each pixel of the result."""
    start, stop = span.start * pixels / span.source, span.stop * pixels / span.source
    step = (stop - start) / span.size
    centres = start + (np.arange(span.first, span.first + span.length) + 0.5) * step
    positions = np.arange(pixels)
    weights = weight(np.abs(positions + 0.5 - centres[:, None]) / max(step, 1), interpolation)
    weights *= (np.floor(start + 1e-9) <= positions) & (positions < np.ceil(stop - 1e-9))
    return weights / weights.sum(axis=1, keepdims=True)


def in_float64(planes, format, orientation, view):
    """Make full-size RGB, rotate it, and apply the view, with no rounding."""
    down, across = format.subsampling
    first, *others = (plane.astype(np.float64) for plane in planes)
    others = [x.repeat(down, 0).repeat(across, 1)[: format.height, : format.width] for x in others]
    pixels = np.stack([first, *others], axis=2)
    if format.matrix:
        red, blue = SHARES[format.matrix]
        luma = np.array([red, 1 - red - blue, blue])
        to_yuv = [luma, ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)]
        pixels -= (0 if format.full_range else 16, 128, 128)
        pixels *= 1 if format.full_range else 255 / np.array([219, 224, 224])
        pixels = pixels @ np.linalg.inv(to_yuv).T
    pixels = pixels.swapaxes(0, 1) if orientation.transposed else pixels
    pixels = pixels[:: -1 if orientation.mirror_rows else 1]
    pixels = pixels[:, :: -1 if orientation.mirror_columns else 1]
    rows = axis_matrix(view.rows, pixels.shape[0], view.interpolation)
    columns = axis_matrix(view.columns, pixels.shape[1], view.interpolation)
    result = (rows @ pixels.transpose(2, 0, 1) @ columns.T).transpose(1, 2, 0)
    return result[:: -1 if view.upside_down else 1, :: -1 if view.flip else 1].clip(0, 255)


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32))
def test_any_view_of_any_frame_is_within_rounding_of_float64(seed):
    case = random_case(seed, 64, 192)  # No filter overshoots a byte then.
    out = case.written()
    if case.is_float:
        out = (out * STATISTICS[1] + STATISTICS[0]) * 255
    errors = out - in_float64(*case[:4])
    # Between the two axes, each plane is rounded once. Blue is up to 1.2 Y + 2.2 U.
    gain = 3.4 if case.format.matrix else 1
    overshoot = 1 if case.view.interpolation == "bilinear" else 1.6
    assert np.abs(errors).max() < 0.65 + 0.55 * gain * overshoot
    if errors.size > 3000 and min(case.format[:2]) > 30 and case.view.rows.step > 0.9:
        assert np.abs(errors).mean() < 0.55


def test_the_reference_scales_as_pillow_does():
    grey = np.random.default_rng(0).uniform(64, 192, (50, 70)).astype(np.float32)
    for name, size in itertools.product(("bilinear", "bicubic", "lanczos"), ((20, 31), (77, 90))):
        view = View.whole(50, 70).scaled(*size, name)
        ours = in_float64([grey] * 3, PixelFormat(50, 70), Orientation(), view)
        pillows = Image.fromarray(grey).resize(size[::-1], Image.Resampling[name.upper()])
        assert np.allclose(ours[..., 0], pillows, atol=1e-3)


@pytest.mark.parametrize("level", [0, 1, 127, 255])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos"])
def test_a_flat_frame_stays_flat_at_any_scale(level, interpolation):
    for size in ((1, 1), (3, 500), (3000, 2)):
        out = np.empty((*size, 3), np.uint8)
        view = View.whole(2000, 90).scaled(*size, interpolation)
        write_view(np.full((2000, 90, 3), level, np.uint8), view, out)
        assert (out == level).all()


def test_floats_are_exactly_torchs():
    frames = torch.arange(256, dtype=torch.uint8).repeat(2, 3, 3, 1)
    shift, scale = (torch.tensor([255 * x for x in xs])[:, None, None] for xs in STATISTICS)
    assert torch.equal(normalize(frames, *STATISTICS), (frames.float() - shift) / scale)


@pytest.mark.parametrize("matrix", _kernel.LUMA_WEIGHTS)
@pytest.mark.parametrize("full_range", [False, True])
def test_colours_are_ffmpegs(matrix, full_range):
    planes = np.random.default_rng(0).integers(16, 236, (3, 32, 64), np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
    frame.colorspace, frame.color_range = matrix, 1 + full_range
    out = np.empty((32, 64, 3), np.uint8)
    ClipWriter([([0], View.whole(32, 64), [out])]).write(0, planes_of(frame))
    assert np.abs(out - frame.to_ndarray(format="rgb24").astype(int)).max() <= 1


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p", "yuv422p", "yuv420p10le"])
def test_a_scaled_read_is_closer_to_float64_than_scaling_a_plain_decode(tmp_path, pix_fmt):
    path = encode(tmp_path / "a.mp4", pattern(1, 240, 320), pix_fmt=pix_fmt)
    with av.open(str(path)) as container:
        frame = next(container.decode(video=0))
    dtype, unit = ("<u2", 4) if "10" in pix_fmt else ("u1", 1)
    planes = [np.frombuffer(x, dtype).reshape(x.height, -1)[:, : x.width] for x in frame.planes]
    subsampling = 240 // len(planes[1]), 2
    format = PixelFormat(240, 320, 1, subsampling, 6, full_range="j" in pix_fmt)
    view = View.whole(240, 320).scaled(112, 150)
    exact = in_float64([plane / unit for plane in planes], format, Orientation(), view)
    with zoo.open_video(path) as video:
        error = np.abs(video.read([0], (112, 150))[0] - exact).mean()
    plain = Image.fromarray(plain_decode(path)[0]).resize((150, 112), Image.Resampling.BILINEAR)
    assert error < min(0.45, np.abs(plain - exact).mean())


def test_an_array_that_does_not_fit_is_refused():
    frame, view = np.zeros((8, 8, 3), np.uint8), View.whole(8, 8)
    read_only = np.broadcast_to(np.uint8(0), (8, 8, 3))
    for out in (np.zeros((8, 7, 3), np.uint8), np.zeros((8, 8, 3), np.int16), read_only):
        with pytest.raises(ValueError, match="array"):
            write_view(frame, view, out)
    outside = View(view.rows._replace(start=8, stop=16), view.columns)
    with pytest.raises(ValueError, match="not inside"):
        write_view(frame, outside, frame.copy())


def recorded(case):
    """A case as replay.c reads it, and the memory of the result that this machine gives."""

    def array(data):
        return struct.pack("q", data.nbytes) + data.tobytes()

    def memory_of(view):
        return view if view.base is None else memory_of(view.base)

    out = case.written()
    statistics = STATISTICS if case.is_float else None
    work = _kernel._Workspace(case.format, case.orientation, case.view, out.strides, statistics)
    parts = [bytes(work.job), *(array(x) for taps in (*work._rows, *work._columns) for x in taps)]
    for plane in case.planes:
        offset = plane.ctypes.data - memory_of(plane).ctypes.data
        parts += [struct.pack("qq", offset, plane.strides[0]), array(memory_of(plane))]
    parts.append(struct.pack("qq", work.offset, out.nbytes))
    return b"".join(parts), memory_of(out).tobytes()


def recorded_pngs(count):
    """The input of replay.c for some PNGs, and what it must give."""
    calls, results = [struct.pack("q", count)], []
    for seed in range(count):
        rows = filtered_rows(seed)
        height, width, data = len(rows), rows.shape[1] // 3, bytearray(rows)
        calls.append(struct.pack("qqq", height, width, len(data)) + data)
        Planes.of_png(data, height, width)
        results.append(data)
    return b"".join(calls), b"".join(results)


def assert_replays_alike(tmp_path, compiler, runner=()):
    program = tmp_path / "replay"
    source = Path(__file__).with_name("replay.c")
    subprocess.run([*compiler, f"-I{SOURCES}", source, "-o", program], check=True)
    cases = [random_case(seed) for seed in range(600)]
    calls, results = zip(*map(recorded, cases))
    png_calls, unfiltered = recorded_pngs(50)
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
    with write(tmp_path / "calls", b"".join([png_calls, *calls])).open("rb") as file:
        run = subprocess.run([*runner, program], stdin=file, capture_output=True, env=environment)
    assert run.returncode == 0, run.stderr.decode()
    assert run.stdout.startswith(unfiltered)
    position = len(unfiltered)
    for case, expected in zip(cases, results):
        for way in ("plain C", "SIMD"):
            is_same = run.stdout[position : position + len(expected)] == expected
            assert is_same, f"{way} differs on {case}"
            position += len(expected)


@pytest.mark.skipif(not shutil.which("gcc"), reason="it needs gcc")
@pytest.mark.slow
def test_plain_c_gives_the_same_bytes_and_nothing_strays_outside_its_memory(tmp_path):
    sanitizers = "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    assert_replays_alike(tmp_path, ["gcc", "-O1", *sanitizers])


@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="it needs qemu-user")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it compares with x86-64")
@pytest.mark.slow
def test_arm_gives_the_same_bytes(tmp_path):
    compiler = [sys.executable, "-m", "ziglang", "cc", "-O3", "-target", "aarch64-linux-none"]
    assert_replays_alike(tmp_path, [*compiler, "-ffreestanding", "-nostdlib"], ["qemu-aarch64"])


def test_threads_that_write_the_same_view_keep_apart():
    view = View.whole(300, 400).scaled(200, 250)

    def levels_written(level):
        frame, out = np.full((300, 400, 3), level, np.uint8), np.empty((200, 250, 3), np.uint8)
        found = set()
        for _ in range(100):
            write_view(frame, view, out)
            found |= {out.min(), out.max()}
        return found

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(levels_written, range(0, 200, 50))) == [{0}, {50}, {100}, {150}]

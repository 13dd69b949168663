"""The `decord` and `opencv` readers are exact, or they say why not and what to use."""

import gc
import importlib.util
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import zoo
from tests.memory import needs_glibc, resident_bytes
from tests.support import (
    encode,
    pattern,
    plain_decode,
    plain_open,
    plain_times,
    python,
    real,
    real_videos,
    write,
)

ROUNDING = 4
KEYS = {"g": "12", "bf": "3"}
needs_decord = pytest.mark.skipif(not importlib.util.find_spec("decord"), reason="no decord")


@pytest.fixture(params=[pytest.param("decord", marks=needs_decord), "opencv"])
def reader(request):
    return request.param


def assert_close(frames, expected):
    assert frames.shape == expected.shape
    assert np.abs(frames.astype(np.int16) - expected).max() <= ROUNDING


def assert_exact(path, reader, threads=1):
    expected = plain_decode(path)
    count = len(expected)
    times = plain_times(path)
    with plain_open(path) as container:  # An MP4 states its average rate.
        stated = container.streams.video[0].average_rate if path.suffix == ".mp4" else None
        rate = float(stated or (count - 1) / times[-1])
    with zoo.open_video(path, reader, threads=threads) as video:
        assert (video.info.num_frames, video.info.height, video.info.width) == expected.shape[:3]
        assert video.info.fps == pytest.approx(rate, rel=5e-3)  # Matroska rounds times.
        assert np.allclose(video.info.timestamps, times, rtol=0, atol=1e-6)
        for index in [count - 1, *np.random.default_rng(0).integers(count, size=8), 0]:
            assert_close(video.read([index]), expected[[index]])
        order = [count // 2, 0, count // 2, *range(count)]
        assert_close(video.read(order), expected[order])


def refusal(path, reader):
    with pytest.raises(zoo.DecodeError) as caught, zoo.open_video(path, reader) as video:
        video.read(range(video.info.num_frames))
    assert str(path) in str(caught.value)
    return str(caught.value)


def turned(degrees, mirror=False):
    return lambda output, stream: stream.set_display_rotation(degrees, hflip=mirror)


ORDINARY = {
    "b-frames.mp4": {"options": KEYS},
    "444.mp4": {"options": KEYS, "pix_fmt": "yuv444p"},
    "open-gop.mp4": {"options": {**KEYS, "x264-params": "open-gop=1"}},
    "uneven.mp4": {"options": KEYS, "times": [n + n * n // 20 for n in range(80)]},
    "ntsc.mp4": {"options": KEYS, "fps": "30000/1001"},
    "one.mp4": {"frames": 1},
    "90.mp4": {"options": KEYS, "prepare": turned(90)},
    "180.mp4": {"options": KEYS, "prepare": turned(180)},
    "270.mp4": {"options": KEYS, "prepare": turned(270)},
    "h264.mkv": {"options": KEYS},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": "keyint=12"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "8"}},
    "mpeg4.avi": {"codec": "mpeg4"},
}
DOUBTFUL = {
    "mirrored.mp4": {"prepare": turned(90, mirror=True)},
    "h264.ts": {"options": KEYS},
    "h264.avi": {"options": KEYS},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"g": "12", "bf": "2"}},
    "raw.h264": {"options": KEYS},
    "edit-list.mp4": {"options": KEYS, "times": range(-17, 63)},
    "ten-bits.mp4": {"pix_fmt": "yuv420p10le"},
    "tiny.mp4": {"frames": pattern(5, 2, 2)},
    "av1.mkv": {"codec": "libsvtav1", "frames": pattern(5, 64, 64)},
}
# All other files, made or real, must be read.
BY_BOTH = {
    *("raw.h264", "ten-bits.mp4", "cros_resolution_change_500frames-vp9.ivf"),
    *("media3_bear-vp9-odd-dimensions.webm", "torchcodec_h264_10bits.mp4"),
}
REFUSED = {
    "decord": {
        *BY_BOTH,
        *("mirrored.mp4", "h264.ts", "tiny.mp4", "av1.mkv", "filetype_fixture.wmv.asf"),
        *("media3_sample_h265.ts", "media3_sample_rotate_and_reflect.mp4"),
        *("moviepy_-video-with-dash-.mp4", "moviepy_no_duration.webm", "torchcodec_av1_video.mkv"),
    },
    "opencv": {*BY_BOTH, "torchcodec_nasa_13013.mp4"},
    "opencv 4": {
        *("av1.mkv", "torchcodec_av1_video.mkv", "decord_video_0.mov", "mediabunny_cursed-vfr.mp4"),
        "media3_sample_edit_list_only_preroll_sync_sample.mp4",
    },
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_files_are_exact(reader, name, tmp_path):
    assert_exact(encode(tmp_path / name, **ORDINARY[name]), reader)


def may_refuse(reader, name):
    import cv2

    is_old = reader == "opencv" and cv2.__version__.startswith("4.")
    return name in REFUSED[reader] or (is_old and name in REFUSED["opencv 4"])


@pytest.mark.parametrize("name", DOUBTFUL)
def test_other_files_are_exact_unless_known_to_be_refused(reader, name, tmp_path):
    path = encode(tmp_path / name, **DOUBTFUL[name])
    try:
        assert_exact(path, reader)
    except zoo.DecodeError:
        assert may_refuse(reader, name)
        assert "reader='pyav'" in refusal(path, reader)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p"])
def test_any_even_size_is_read(reader, pix_fmt, tmp_path):
    for height, width in [(16, 16), *((18 + 2 * n, 34 + 2 * n) for n in range(16))]:
        path = encode(tmp_path / "clip.mp4", pattern(2, height, width), pix_fmt=pix_fmt)
        with zoo.open_video(path, reader) as video:
            assert_close(video.read([0, 1]), plain_decode(path))


def test_a_nearly_still_scene_gives_the_very_frame(reader, tmp_path):
    frames = np.repeat(pattern(1), 80, axis=0)
    frames[:, :8, :8] = np.arange(100, 180)[:, None, None, None]
    times = [n + n // 30 for n in range(80)]
    path = encode(tmp_path / "still.mp4", frames, options={**KEYS, "qp": "1"}, times=times)
    expected = plain_decode(path).astype(np.int16)
    for index in range(31, 80, 6):
        with zoo.open_video(path, reader) as video:
            errors = np.abs(expected - video.read([index])).sum(axis=(1, 2, 3))
        assert errors[index] == errors.min()


@pytest.mark.parametrize("row", real_videos())
@pytest.mark.slow
def test_real_files(reader, row):
    path, count = real(row["path"]), int(row["frames"])
    if not count:
        assert "no video stream" in refusal(path, reader)
        return
    # The start of a large file is enough to need a seek, and keeps the plain decode short.
    last = min(count - 1, 10**8 // 2 // (int(row["height"]) * int(row["width"])))
    indices, frames, message = [last, last // 3], None, None
    try:
        with zoo.open_video(path, reader, threads=1) as video:
            size = (video.info.num_frames, video.info.height, video.info.width)
            frames = np.concatenate([video.read([index]) for index in indices])
    except zoo.DecodeError as error:
        message = str(error)
    if message:
        assert may_refuse(reader, path.name), message
        assert "reader='pyav'" in message
    else:
        assert size == (count, int(row["height"]), int(row["width"]))
        assert_close(frames, plain_decode(path, indices))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_fresh_seek_in_a_file_of_x264_148(reader, threads):
    path = real("faceforensics/519.mp4")
    with zoo.open_video(path, reader, threads=threads) as video:
        assert_close(video.read([260]), plain_decode(path, [260]))
        assert video._reader._trusts_seeks


def test_scaling(reader, clip):
    with zoo.open_video(clip, reader) as video, zoo.open_video(clip) as default:
        frames, expected = video.read([50, 3], (24, 40)), default.read([50, 3], (24, 40))
    assert frames.shape == (2, 24, 40, 3)
    assert np.abs(frames.astype(np.int16) - expected).mean() < 3


def test_the_pixels_are_the_librarys_and_are_checked(clip, monkeypatch):
    import cv2

    convert = cv2.cvtColor
    monkeypatch.setattr(cv2, "cvtColor", lambda *arguments: convert(*arguments) | 1)
    with zoo.open_video(clip, "opencv") as video:
        assert (video.read([60]) & 1).all()
        monkeypatch.setattr(cv2, "cvtColor", lambda *arguments: convert(*arguments) | 16)
        with pytest.raises(zoo.DecodeError, match="frame 61 differs.*reader='pyav'"):
            video.read([61])
        monkeypatch.undo()
        assert_close(video.read([61]), plain_decode(clip, [61]))


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_reach_the_library(reader, threads, clip, monkeypatch):
    module = importlib.import_module("decord" if reader == "decord" else "cv2")
    name = "VideoReader" if reader == "decord" else "VideoCapture"
    zoo.open_video(clip, reader).close()
    original, seen = getattr(module, name), set()

    def spy(*arguments, **options):
        seen.add(options["num_threads"] if options else arguments[-1][-1])
        return original(*arguments, **options)

    monkeypatch.setattr(module, name, spy)
    assert_exact(clip, reader, threads)
    assert seen == {threads}


@needs_decord
def test_decords_global_bridge_does_not_matter(clip):
    import decord

    with decord.bridge.use_torch():
        assert_exact(clip, "decord")


@pytest.mark.parametrize("name", ["a b.mp4", "видео 動画.mp4", "http:c.mp4", "-i.mp4", "5%d.mp4"])
def test_awkward_names(reader, name, clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(clip, name)
    with zoo.open_video(name, reader) as video:
        assert_close(video.read([40]), plain_decode(clip, [40]))


def test_a_name_that_is_a_pattern_is_refused(reader, clip, tmp_path):
    assert "pattern" in refusal(shutil.copy(clip, tmp_path / "%d.png"), reader)


@pytest.mark.parametrize(("name", "other"), [("a.gif", "gif"), ("a.png", "image")])
def test_pictures_name_their_reader(reader, name, other, tmp_path):
    Image.fromarray(pattern(1)[0]).save(tmp_path / name)
    assert f"reader='{other}'" in refusal(tmp_path / name, reader)


@pytest.fixture(scope="module")
def bad(tmp_path_factory):
    """Each bad file, with words that its error has."""
    root = tmp_path_factory.mktemp("bad")
    data = encode(root / "good.mp4", options=KEYS, muxer={"movflags": "faststart"}).read_bytes()
    middle = (data.index(b"mdat") + len(data)) // 2
    matroska = encode(root / "good.mkv", options=KEYS).read_bytes()
    return {
        write(root / "empty.mp4"): "empty",
        write(root / "text.mp4", "not a video\n" * 50): "not a media file",
        write(root / "list.mp4", "ffconcat version 1.0\nfile good.mp4\n"): "not a media file",
        write(root / "cut.mp4", data[:middle]): "cut short",
        write(root / "cut.mkv", matroska[: len(matroska) * 2 // 3]): "cut short",
        write(root / "hole.mp4", data[:middle] + bytes(600) + data[middle + 600 :]): "damaged",
        root: "folder",
        root / "missing.mp4": "does not exist",
    }


def test_bad_input_is_refused_quietly(reader, bad, capfd):
    for path, cause in bad.items():
        assert cause in refusal(path, reader).removeprefix(str(path))
    assert not capfd.readouterr().err


@needs_glibc
@pytest.mark.slow
def test_memory_descriptors_and_threads_stay_level(reader, bad, tmp_path):
    good = encode(tmp_path / "good.mp4", pattern(30, 144, 256), options=KEYS)
    no_duration = encode(tmp_path / "live.mkv", 5, muxer={"live": "1"})
    refused = [no_duration, encode(tmp_path / "ten.mp4", 2, pix_fmt="yuv420p10le")]

    def rounds(count):
        for _ in range(count):
            for path in [good, *refused, *bad]:
                try:
                    with zoo.open_video(path, reader, threads=1) as video:
                        video.read([video.info.num_frames - 1, 1])
                except zoo.DecodeError:
                    assert path != good
        counts = [len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task")]
        return resident_bytes(), counts

    gc.collect()
    gc.disable()
    try:
        before, after = rounds(10), rounds(60)
    finally:
        gc.enable()
    assert after[1] == before[1]
    assert after[0] - before[0] < 8 * 2**20


def test_a_missing_library_says_what_to_install(clip, kinetics):
    script = """
import sys
sys.modules["decord"] = sys.modules["cv2"] = None
import zoo
clip, root = sys.argv[1:]
print(zoo.open_video(clip).read([3]).shape)
for name in ("decord", "opencv"):
    for ask in (zoo.open_video, lambda _, name: zoo.load("kinetics400", root=root, reader=name)):
        try:
            ask(clip, name)
        except zoo.PluginError as error:
            print(error)
"""
    result = python("-c", script, clip, kinetics)
    shape, *messages = result.stdout.splitlines()
    assert (shape, len(messages)) == ("(1, 48, 64, 3)", 4), result.stderr
    assert all("pip install decord" in text and "x86-64" in text for text in messages[:2])
    assert all("pip install opencv-python-headless" in text for text in messages[2:])

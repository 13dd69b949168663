"""The two codecs of a prepared copy."""

import os
from fractions import Fraction

import av
import numpy as np
import pytest

import zoo
from tests.support import REPO, encode, pattern, plain_decode, real, timed
from zoo.testing import frame_numbers, numbered_frames

pytestmark = pytest.mark.usefixtures("tasks_run")


def prepared(source, out, **options):
    """The copy of the one video in a folder, at its full size."""
    zoo.prepare("video-folder", source.parent, out, side=10_000, **options)
    (path,) = out.rglob("*.mp4")
    return path


def codec_of(path):
    with av.open(str(path)) as container:
        return container.streams.video[0].codec_context.name


def decibels(ours, theirs):
    return 10 * np.log10(255**2 / np.mean(np.square(ours - theirs.astype(float))))


def test_a_change_of_codec_redoes_the_files(tmp_path):
    source = encode(tmp_path / "source/a.mp4", 20)
    path = prepared(source, tmp_path / "copy")
    first = path.read_bytes()
    assert codec_of(path) == "mpeg4"
    assert first.index(b"moov") < first.index(b"mdat")
    assert codec_of(prepared(source, tmp_path / "copy", codec="h264")) == "h264"
    result = zoo.prepare("video-folder", source.parent, tmp_path / "copy", side=10_000)
    assert (path.read_bytes(), result.size) == (first, len(first))
    with pytest.raises(zoo.OptionError, match="codec 'av1'"):
        prepared(source, tmp_path / "copy", codec="av1")


@pytest.mark.parametrize("codec", ["mpeg4", "h264"])
@pytest.mark.parametrize(
    "milliseconds",
    [[0], [0, 40], np.arange(17) * 7, np.cumsum([0, *[1, 33, 500, 20, 90_000] * 8])],
    ids=len,
)
def test_frames_keep_their_numbers_and_times(tmp_path, codec, milliseconds):
    count = len(milliseconds)
    source = timed(tmp_path / "source/a.mkv", numbered_frames(count), milliseconds)
    path = prepared(source, tmp_path / "copy", codec=codec)
    assert list(frame_numbers(plain_decode(path))) == list(range(count))
    with zoo.open_video(path) as video:
        assert np.allclose(video.info.timestamps * 1000, milliseconds, atol=1e-3)
        for number in reversed(range(count)):
            assert np.array_equal(video.read([number]), plain_decode(path, [number]))


def test_a_rate_beyond_the_codecs_own_clock(tmp_path):
    source = encode(tmp_path / "source/a.mp4", 20, fps=Fraction(120_000, 1001))
    path = prepared(source, tmp_path / "copy")
    with av.open(str(path)) as container:
        assert container.streams.video[0].average_rate == Fraction(120_000, 1001)
        frame = next(container.decode(video=0))
    assert (codec_of(path), frame.colorspace, frame.color_range) == ("mpeg4", 6, 1)


@pytest.mark.parametrize(
    ("size", "quality", "codec"),
    [
        ((2, 2), 20, "mpeg4"),
        ((16, 8190), 20, "mpeg4"),
        ((16, 8192), 20, "h264"),
        ((48, 64), 0, "h264"),
        ((48, 64), 8, "mpeg4"),
        ((48, 64), 37, "mpeg4"),
        ((48, 64), 45, "h264"),
    ],
)
def test_what_mpeg4_cannot_hold_is_h264(tmp_path, size, quality, codec):
    source = encode(tmp_path / "source/a.mp4", pattern(18, *size))
    path = prepared(source, tmp_path / "copy", quality=quality)
    assert (codec_of(path), plain_decode(path).shape) == (codec, (18, *size, 3))


def test_quality_means_much_the_same_in_both(tmp_path):
    frames = plain_decode(real("kinetics/abseiling_k400.mp4"), range(33))
    source = encode(tmp_path / "source/a.mkv", frames[:, :128, :192].copy(), codec="ffv1")
    found = {}
    for codec in ("mpeg4", "h264"):
        paths = [prepared(source, tmp_path / f"{x}", quality=x, codec=codec) for x in (14, 20, 26)]
        found[codec] = [decibels(plain_decode(path), plain_decode(source)) for path in paths]
    assert found["mpeg4"] == sorted(found["mpeg4"], reverse=True)
    assert found["mpeg4"] == pytest.approx(found["h264"], abs=2.5)


@pytest.mark.slow
def test_the_real_clips(tmp_path):
    (folder := tmp_path / "source/val/yoga").mkdir(parents=True)
    for pattern_of_names in ("kinetics/*.mp4", "faceforensics/???.mp4", "awkward/*.avi"):
        for path in real().glob(pattern_of_names):
            (folder / path.name).symlink_to(path)
    out = zoo.prepare("kinetics400", tmp_path / "source", tmp_path / "copy", split="val")
    sizes = np.zeros(2)
    source = zoo.load("kinetics400", tmp_path / "source", split="val")
    for ours, theirs in zip(zoo.load("kinetics400", out), source, strict=True):
        error = ((ours["video"] - theirs["video"]) * 0.225).square().mean()
        assert -10 * error.log10() >= 34, theirs["path"]
        with zoo.open_video(theirs["path"]) as video:
            if video.info.height == 720:
                sizes += os.path.getsize(ours["path"]), os.path.getsize(theirs["path"])
    assert 0 < sizes[0] <= sizes[1] / 2


def test_a_copy_in_mpeg4_always_opens():
    """Never write this copy again: it stands for what users have stored."""
    options = {"num_frames": 8, "size": (48, 64), "output": "uint8", "layout": "THWC"}
    (sample,) = zoo.load("video-folder", REPO / "tests/prepared-v4-mpeg4", **options)
    assert codec_of(sample["path"]) == "mpeg4"
    assert sample["frame_indices"].tolist() == list(range(0, 40, 5))
    assert list(frame_numbers(sample["video"].numpy())) == list(range(0, 40, 5))

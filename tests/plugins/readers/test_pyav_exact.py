"""The `pyav` reader against one plain decode."""

import numpy as np
import pytest
import torch.nn.functional as F

import zoo
from tests.support import encode, floats, pattern, plain_decode, plain_times, real, real_videos


def assert_exact(path, count=None, reads=4, expected=None):
    """Fresh and used readers, with one thread and with two."""
    times = plain_times(path) if expected is None else None
    if count is None:
        expected = plain_decode(path) if expected is None else expected
        count = len(expected)
    rng = np.random.default_rng(count)
    requests = [[count - 1], *(rng.integers(count, size=3).tolist() for _ in range(reads)), [0, 0]]
    if expected is None:
        needed = sorted({index for request in requests for index in request})
        expected = dict(zip(needed, plain_decode(path, needed)))
    with zoo.open_video(path, threads=2) as used:
        assert (used.info.num_frames, used.info.height, used.info.width) == (
            count,
            *expected[0].shape[:2],
        )
        for request in requests:
            with zoo.open_video(path, threads=1) as fresh:
                for reader in (fresh, used):
                    for index, frame in zip(request, reader.read(request), strict=True):
                        assert np.array_equal(frame, expected[index]), f"frame {index} of {request}"
        assert len(used.info.timestamps) == count
        if times is not None and (np.diff(times) > 0).all():
            assert np.allclose(used.info.timestamps, times, rtol=0, atol=1e-6)
        assert used.info.timestamps[0] == 0
        assert (np.diff(used.info.timestamps) > 0).all()
        return used.info


@pytest.mark.parametrize("row", real_videos())
@pytest.mark.slow
def test_real_files(row):
    if row["frames"] == "0":
        with pytest.raises(zoo.DecodeError, match="no video stream"):
            zoo.open_video(real(row["path"]))
        return
    info = assert_exact(real(row["path"]), int(row["frames"]), reads=2)
    assert (info.height, info.width) == (int(row["height"]), int(row["width"]))
    assert 0.5 < info.fps < 121


def test_a_made_clip(clip):
    info = assert_exact(clip)
    assert info == zoo.VideoInfo(80, 30.0, 48, 64)
    assert np.allclose(info.timestamps, np.arange(80) / 30)


def test_an_ordinary_mp4_decodes_only_what_is_needed(tmp_path, decoded):
    options = {"g": "40", "bf": "3", "x264-params": "b-adapt=0:b-pyramid=none:scenecut=0"}
    path = encode(tmp_path / "a.mp4", 120, options=options)
    with zoo.open_video(path) as video:
        assert decoded == []
        assert np.array_equal(video.read([45, 57]), plain_decode(path, [45, 57]))
    assert len(decoded) == 8  # The references 40, 44, ... 60, and the two wanted B-frames.


def test_reading_frame_by_frame_decodes_each_about_once(clip, decoded):
    with zoo.open_video(clip) as video:
        frames = [video.read([index])[0] for index in range(80)]
    assert np.array_equal(frames, plain_decode(clip))
    assert len(decoded) < 90


@pytest.mark.parametrize(
    "pix_fmt", ["yuv420p", "yuvj420p", "yuv422p", "yuv444p", "yuv420p10le", "gray"]
)
@pytest.mark.parametrize("size", [(100, 150), (77, 131), (400, 500)])
def test_scaling_keeps_colours(tmp_path, pix_fmt, size):
    def bt709(output, stream):
        stream.codec_context.colorspace = 1

    path = encode(tmp_path / "a.mp4", pattern(2, 240, 320), pix_fmt=pix_fmt, prepare=bt709)
    expected = F.interpolate(floats(plain_decode(path)), size, mode="bilinear", antialias=True)
    with zoo.open_video(path) as video:
        frames = video.read([0, 1], size)
    assert frames.flags.c_contiguous
    assert (floats(frames) - expected).abs().mean() < 2.2  # FFmpeg rounds down, by up to 2.


def test_wrong_requests(clip):
    with zoo.open_video(clip) as video:
        assert video.read([]).shape == (0, 48, 64, 3)
        for index in (80, -1):
            with pytest.raises(IndexError, match="it has 80 frames"):
                video.read([0, index])
        with pytest.raises(TypeError):
            video.read([0.5])
    with pytest.raises(ValueError, match="closed"):
        video.read([0])


@pytest.mark.parametrize(
    ("pix_fmt", "size", "worst"),
    [("yuv420p", (240, 320), 3), ("yuv422p", (240, 320), 3), ("yuv420p", (243, 321), 0),
     ("yuv420p10le", (240, 320), 0), ("yuv411p", (240, 320), 0)],
)  # fmt: skip
def test_a_crop_has_a_plain_decodes_colours_at_sharp_edges(tmp_path, pix_fmt, size, worst):
    bars = np.random.default_rng(0).choice([0, 255], (1, 49, 65, 3)).astype(np.uint8)
    frames = bars.repeat(5, 1).repeat(5, 2)[:, : size[0], : size[1]]
    path = encode(tmp_path / "a.mkv", frames, codec="ffv1", pix_fmt=pix_fmt)
    with zoo.open_video(path) as video:
        crop = video.read_view([0], zoo.View.whole(*size).cropped(11, 33, 200, 201))
    assert np.abs(crop - plain_decode(path)[:, 11:211, 33:234].astype(int)).max() <= worst

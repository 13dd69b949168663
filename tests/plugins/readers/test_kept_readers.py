"""Decoders that outlive their reader, and reads that share their frames."""

import os
import shutil
import threading
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from tests.plugins.readers.test_pyav_kinds import coding
from tests.support import encode, pattern, plain_decode, python
from zoo_plugins.readers._pyav import cache, stream

KINDS = {
    "h264.mp4": "libx264", "h264.ts": "libx264", "h264.avi": "libx264", "hevc.mkv": "libx265",
    "vp9.webm": "libvpx-vp9", "av1.mp4": "libsvtav1", "mpeg4.avi": "mpeg4", "mpeg2.mkv": "mpeg2video",
}  # fmt: skip
COUNT = 120


class _Videos(UserDict):
    def __repr__(self):
        return "videos"  # Hypothesis would print every frame.


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """By name, each file and its frames."""
    folder, frames = tmp_path_factory.mktemp("kinds"), pattern(COUNT, 64, 64)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SVT_LOG", "1")
        paths = [
            encode(folder / name, frames, codec=codec, fps=25, options=coding(codec, 50, 3, True))
            for name, codec in KINDS.items()
        ]
    return _Videos({path.name: (path, plain_decode(path)) for path in paths})


@pytest.fixture(autouse=True)
def _nothing_kept():
    cache._close_all()


def read(path, indices, threads=1):
    with zoo.open_video(path, threads=threads) as video:
        return video.read(indices)


@settings(max_examples=60)
@given(
    name=st.sampled_from(list(KINDS)),
    threads=st.sampled_from([1, 2]),
    room=st.sampled_from([2**28, 2**18]),
    steps=st.lists(
        st.tuples(st.sampled_from([-70, -3, 0, 1, 3, 8, 30]), st.integers(1, 9), st.integers(1, 4)),
        min_size=4,
        max_size=14,
    ),
)
def test_any_run_of_reads_equals_a_plain_decode(videos, name, threads, room, steps):
    (path, expected), start = videos[name], 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZOO_KEPT_READER_BYTES", str(room))
        if threads == 1:  # With more, FFmpeg may refuse to start at an open group.
            patch.delattr(stream.FrameStream, "_attempt_again")
        for hop, count, stride in steps:
            start = (start + hop) % COUNT
            indices = np.minimum(start + stride * np.arange(count), COUNT - 1)
            frames = read(path, indices, threads)
            assert np.array_equal(frames, expected[indices])
            frames[:] = 0  # What is kept must be a copy.


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(("stride", "hop"), [(1, 4), (2, 3)])
@pytest.mark.parametrize("augment", [False, True])
@pytest.mark.slow
def test_overlapping_windows_decode_each_frame_about_once(
    videos, decoded, monkeypatch, name, stride, hop, augment
):
    path = videos[name][0]
    options = {"num_frames": 8, "stride": stride, "window_frames": 8 * stride, "window_hop": hop}
    dataset = zoo.load(
        "clips", path.parent, metadata=[name], size=32, scale=40, augment=augment, seed=0, **options
    )
    swept = [sample["video"] for sample in dataset]
    assert COUNT * 0.9 <= len(decoded) <= COUNT * 1.3
    monkeypatch.setenv("ZOO_KEPT_READER_BYTES", "0")
    cache._close_all()
    assert all(torch.equal(video, sample["video"]) for video, sample in zip(swept, dataset))


def test_av1_frames_that_nothing_refers_to_are_skipped(videos, decoded):
    path, expected = videos["av1.mp4"]
    assert np.array_equal(read(path, [45]), expected[[45]])
    assert 45 in decoded
    assert len(decoded) < 36


def test_kept_readers_hold_no_file_and_are_few(tmp_path, clip):
    before = len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))
    for number in range(20):
        path = shutil.copy(clip, tmp_path / f"{number}.mp4")
        read(path, [0], threads=2), read(path, [1], threads=2)
    assert len(cache._streams) == 8
    assert len(os.listdir("/proc/self/fd")) <= before[0]
    assert len(os.listdir("/proc/self/task")) <= before[1] + 8 * 2


def test_a_file_that_comes_once_is_not_kept(clip):
    read(clip, [0])
    assert not cache._streams


def test_the_bound_holds(tmp_path, clip, monkeypatch):
    monkeypatch.setenv("ZOO_KEPT_READER_BYTES", "400000")
    for number in range(5):
        path = shutil.copy(clip, tmp_path / f"{number}.mp4")
        for start in range(0, 40, 4):
            read(path, range(start, start + 40))
    assert len(cache._streams) <= 400_000 // (18 * 48 * 64 * 2)


def test_a_file_that_was_replaced_is_opened_afresh(tmp_path):
    path = encode(tmp_path / "a.mp4", pattern(30, seed=1))
    read(path, [0, 1, 2]), read(path, [1, 2, 3])
    encode(path, pattern(30, seed=2))
    assert np.array_equal(read(path, [2, 3, 4]), plain_decode(path, [2, 3, 4]))


def test_a_closed_reader_stays_closed(clip):
    read(clip, [0])
    video = zoo.open_video(clip, threads=1)
    video.close()
    video.close()
    with zoo.open_video(clip, threads=1) as one, zoo.open_video(clip, threads=1) as other:
        assert one.stream is not other.stream
        with pytest.raises(ValueError, match="closed"):
            video.read([0])


def test_threads_never_share_a_decoder(videos):
    (path, expected), start = videos["h264.mp4"], threading.Barrier(4)

    def sweep(first):
        start.wait()
        spans = [range(n, n + 6) for n in range(first, 100, 4)]
        return all(np.array_equal(read(path, span), expected[span]) for span in spans)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(sweep, range(4)))


def test_nothing_crosses_a_fork(clip):
    """The child could neither use nor free a decoder whose threads stayed in the parent."""
    code = """
import os, sys, zoo
def read(index):
    with zoo.open_video(sys.argv[1], threads=2) as video:
        return video.read([index]).tobytes()
expected = read(9)
read(1), read(2)
held = zoo.open_video(sys.argv[1], threads=2)
held.read([3])
read(4), read(5)
if not (child := os.fork()):
    held.close()
    os._exit(read(9) != expected)
sys.exit(os.waitpid(child, 0)[1] != 0 or read(9) != expected)
"""
    assert python("-c", code, clip).returncode == 0

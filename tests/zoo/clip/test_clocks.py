"""What a file says of its times: a held last frame, a rate, and audio that strays from its count."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import zoo
from tests.support import encode, greys, write

RATE, FPS, BLOCK = 16_000, 10, 800
"""A block of audio lasts half a frame."""
SMALL = {"scale": 16, "size": 16}


def held(path, codec="libx264", reordered=0, muxer=None):
    """Ten frames in a second, of which the last stays until 10 s."""
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w", options=muxer or {}) as output:
        stream = output.add_stream(codec, FPS, {"bf": str(reordered)}, width=32, height=32)
        frames = [av.VideoFrame.from_ndarray(x, "rgb24") for x in greys(range(0, 40, 4))]
        packets = [packet for frame in [*frames, None] for packet in stream.encode(frame)]
        for packet in packets:
            packet.duration = 91 if packet.pts == 9 else 1
        output.mux(packets)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"reordered": 2}),
        ("a.mp4", {"codec": "mpeg4"}),
        ("a.mp4", {"muxer": {"movflags": "frag_keyframe+empty_moov"}}),
        ("a.mkv", {"reordered": 2}),
        ("a.webm", {"codec": "libvpx"}),
        ("a.flv", {}),
        ("a.avi", {"codec": "mpeg4"}),
    ],
)
def test_a_last_frame_lasts_as_long_as_its_file_says(tmp_path, name, options):
    path = held(tmp_path / name, **options)
    for _ in range(3):  # Later opens use the cached index, and then the cached reader.
        with zoo.open_video(path) as video:
            assert (video.info.num_frames, video.info.duration) == (10, pytest.approx(10))


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png"])
def test_the_last_frame_of_an_animation(tmp_path, name):
    first, *rest = map(Image.fromarray, greys(range(0, 200, 20)))
    first.save(tmp_path / name, save_all=True, append_images=rest, duration=[100] * 9 + [9100])
    with zoo.open_video(tmp_path / name) as video:
        assert video.info.duration == pytest.approx(10)


def test_rows_and_windows_may_lie_in_a_held_frame(tmp_path):
    root, copy = held(tmp_path / "data/a.mkv").parent, tmp_path / "copy"
    rows = [{"path": "a.mkv", "start": 3, "end": 5}, {"path": "a.mkv"}]
    options = {"metadata": rows, "num_frames": 2, "audio": RATE, **SMALL}
    zoo.prepare("clips", root, copy, workers=1, **options)
    for folder in (root, copy):
        sample = zoo.load("clips", folder, **options)[0]
        assert (sample["frame_indices"].tolist(), len(sample["audio"])) == ([9, 9], 2 * RATE)
        assert len(zoo.load("clips", folder, window_seconds=2, **options)) == 1 + 5


@pytest.mark.parametrize(
    "sampler",
    [zoo.sampler("steady", num_frames=9, fps=1), zoo.sampler("head", num_frames=9, target_fps=1)],
    ids=["steady", "head"],
)
def test_a_held_frame_fills_a_clip_at_a_rate(tmp_path, sampler):
    root = held(tmp_path / "a.mp4").parent
    dataset = zoo.load("video-folder", root, sampler=sampler, short="error")
    assert dataset.plan(0).indices[1:].tolist() == [9] * 8


@pytest.mark.parametrize("rate", [15, Fraction(60000, 1001)], ids=str)
@pytest.mark.parametrize(
    ("container", "codec"),
    [("h264", "libx264"), ("hevc", "libx265"), ("m4v", "mpeg4"), ("mpeg2video", "mpeg2video")],
)
def test_a_bare_stream_has_the_rate_that_it_states(tmp_path, container, codec, rate):
    path = encode(tmp_path / "a.bin", 12, codec=codec, container=container, fps=rate)
    with zoo.open_video(path) as video:
        assert video.info.fps == pytest.approx(float(rate))
        assert video.info.timestamps == pytest.approx(np.arange(12) / float(rate), abs=1e-4)


@pytest.mark.skipif("libsvtav1" not in av.codecs_available, reason="FFmpeg lacks SVT-AV1")
def test_av1_has_the_size_of_its_frames_and_not_its_headers_bound(tmp_path):
    options = {"svtav1-params": "sframe-dist=8:pred-struct=1:lp=1", "preset": "10"}
    path = encode(tmp_path / "a.mp4", greys(range(12), 128), codec="libsvtav1", options=options)
    with zoo.open_video(path) as video:
        assert video.read([11]).shape == (1, 128, 128, 3)


def film(path, seconds, starts, level=lambda start: start / 200, codec="pcm_s16le"):
    """A video with a block of audio at each of `starts`, whose level tells when it belongs."""
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as output:
        video = output.add_stream("libx264", FPS, {"preset": "ultrafast"}, width=16, height=16)
        audio = output.add_stream(codec, RATE, layout="mono")
        for pixels in greys(np.arange(seconds * FPS) % 256, 16):
            output.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        for start in starts:
            samples = np.full((1, BLOCK), level(start), np.float32)
            frame = av.AudioFrame.from_ndarray(samples, "flt", "mono")
            frame.sample_rate, frame.time_base = RATE, Fraction(1, RATE)
            frame.pts = round(start * RATE)
            output.mux(audio.encode(frame))
        output.mux(video.encode(None) + audio.encode(None))
    return path


def heard(root, times):
    """The time that the audio tells at each of these, by every way of reading it."""
    (path,) = root.iterdir()
    whole, copy = zoo.read_audio(path), root.with_name("copy")
    rows = [{"path": path.name, "start": time, "end": time + 0.1} for time in times]
    options = {"metadata": rows, "num_frames": 1, "audio": RATE, **SMALL}
    zoo.prepare("clips", root, copy, workers=1, **options)
    routes = [
        [whole[round(time * RATE) :][: 2 * BLOCK] for time in times],
        [zoo.read_audio(path, RATE, time, time + 0.1) for time in times],
        *([x["audio"].numpy() for x in zoo.load("clips", y, **options)] for y in (root, copy)),
    ]
    return [[200 * float(np.median(samples)) for samples in route] for route in routes]


BLOCKS = np.arange(0, 10, BLOCK / RATE)


@pytest.mark.parametrize(
    ("seconds", "starts", "times", "expected"),
    [
        (10, BLOCKS * 1.05, [1, 5, 9], [1, 5, 9]),
        (9, BLOCKS * 0.95, [1, 5, 8], [1, 5, 8]),
        (9, BLOCKS - 0.04 * np.floor(BLOCKS), [1, 5, 8], [1, 5, 8]),
        (80, BLOCKS + 70 * (BLOCKS >= 5), [4, 6, 74, 76], [4, 0, 0, 76]),
    ],
    ids=["slow", "fast", "joined", "paused"],
)
def test_audio_keeps_the_videos_clock(tmp_path, seconds, starts, times, expected):
    root = film(tmp_path / "data/a.mkv", seconds, starts).parent
    assert heard(root, times) == [pytest.approx(expected, abs=0.08)] * 4


def test_audio_in_transport_streams_that_were_joined(tmp_path):
    """Each part's audio ends before its video, so counting samples would not do."""
    parts = [
        film(tmp_path / f"{at}.ts", 3, BLOCKS[:50], lambda x, at=at: (x + at) / 200, "mp2")
        for at in (0, 3, 6)
    ]
    root = write(tmp_path / "data/a.ts", b"".join(x.read_bytes() for x in parts)).parent
    expected = [1, 4, 0, 6.5, 8]
    assert heard(root, [1, 4, 5.8, 6.5, 8]) == [pytest.approx(expected, abs=0.1)] * 4


def test_one_wrong_timestamp_moves_no_audio(tmp_path):
    data = bytearray(film(tmp_path / "a.flv", 4, BLOCKS[:80], codec="aac").read_bytes())
    at, tags = 13, []
    while at < len(data):  # A tag has its type, its size and its time in 1, 3 and 3 bytes.
        tags += [at] if data[at] == 8 else []
        at += 15 + int.from_bytes(data[at + 1 : at + 4])
    data[tags[20] + 4 : tags[20] + 7] = (500_000).to_bytes(3)
    found = zoo.read_audio(write(tmp_path / "b.flv", bytes(data)))
    assert np.array_equal(found, zoo.read_audio(tmp_path / "a.flv"))


def test_a_damaged_packet_is_an_error_only_where_its_audio_is_wanted(tmp_path):
    path = film(tmp_path / "a.mkv", 4, BLOCKS[:80], codec="flac")
    with av.open(str(path)) as container:
        packet = next(x for x in container.demux(audio=0) if x.pts * x.time_base >= 0.5)
        data = path.read_bytes().replace(bytes(packet), bytes(packet.size))
    damaged = write(tmp_path / "b.mkv", data)
    with pytest.raises(zoo.DecodeError, match="b.mkv: its audio is damaged"):
        zoo.read_audio(damaged)
    for span in ((0, 0.3), (0.9, 2)):
        assert np.array_equal(*(zoo.read_audio(x, RATE, *span) for x in (damaged, path)))

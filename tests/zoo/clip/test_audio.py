"""The option `audio` and `zoo.read_audio`, against the noise that was put in and a plain decode."""

from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest

import zoo
from tests.support import encode, frame_folder, greys, plain_open, real, real_videos

RATE, SOURCE_RATE, FPS = 16_000, 48_000, 25
TWO_MILLISECONDS = 32
SMALL = {"scale": 16, "size": 16}


def noise(seconds, rate):
    """Smooth enough for every codec, and never the same twice."""
    knots = np.random.default_rng(0).uniform(-0.4, 0.4, 2000 * seconds)
    return np.interp(np.arange(seconds * rate) * 2000 / rate, range(len(knots)), knots).astype("f4")


def film(path, codec="aac", seconds=8, picture_at=0, sound_at=0):
    with av.open(str(path), "w") as output:
        video = None
        if picture_at is not None:
            video = output.add_stream("libx264", FPS, {"g": "50"}, width=32, height=32)
        sound = output.add_stream(codec, SOURCE_RATE, layout="stereo")
        for second, samples in enumerate(noise(seconds, SOURCE_RATE).reshape(seconds, -1)):
            for number, pixels in enumerate(greys(range(FPS)) if video else ()):
                picture = av.VideoFrame.from_ndarray(pixels, "rgb24")
                picture.pts = round((picture_at + second) * FPS) + number
                output.mux(video.encode(picture))
            frame = av.AudioFrame.from_ndarray(np.tile(samples, (2, 1)), "fltp", "stereo")
            frame.sample_rate, frame.time_base = SOURCE_RATE, Fraction(1, SOURCE_RATE)
            frame.pts = round((sound_at + second) * SOURCE_RATE)
            output.mux(sound.encode(frame))
        output.mux(sound.encode(None) + (video.encode(None) if video else []))
    return path


def plain_sound(path):
    """One decode from the start, moved so that it begins with the first frame."""
    with plain_open(path) as container:
        zero = next(container.decode(video=0)).time if container.streams.video else None
    with plain_open(path) as container:
        resampler, frames = av.AudioResampler("flt", rate=RATE), list(container.decode(audio=0))
    late = 0 if zero is None else round((frames[0].time - zero) * RATE)
    pieces = [x.to_ndarray().reshape(x.samples, -1) for f in frames for x in resampler.resample(f)]
    return shifted(np.concatenate(pieces).mean(axis=1), late)


def shifted(samples, late):
    return np.pad(samples, (max(late, 0), 0))[max(-late, 0) :]


def lag(found, whole, start):
    """In samples, from where it should be in the whole sound to where it fits best."""
    found, reach = np.asarray(found), 2000
    around = shifted(np.pad(whole, (0, len(found) + reach)), reach - round(start * RATE))
    around = around[: len(found) + 2 * reach]
    size = 2 * len(around)
    match = np.fft.irfft(np.fft.rfft(around, size) * np.fft.rfft(found, size).conj())[: 2 * reach]
    best = around[match.argmax() :][: len(found)]
    assert np.corrcoef(best, found)[0, 1] > 0.9
    return abs(match.argmax() - reach)


@pytest.mark.parametrize("starts", [(0, 0), (0, 0.5), (0.6, 0), (30, 30.2)], ids=str)
@pytest.mark.parametrize(
    "kind",
    ["aac.mp4", "aac.mkv", "aac.ts", "libopus.mkv", "libopus.mp4", "libmp3lame.mkv", "ac3.ts"],
)
@pytest.mark.slow
def test_audio_is_on_the_videos_clock(tmp_path, kind, starts):
    path = film(tmp_path / kind, kind.partition(".")[0], 8, *starts)
    whole, times = plain_sound(path), [0, 0.32, 1.72, 3.0, 6.04]
    rows = [{"path": kind, "start": start, "end": start + 1} for start in times]
    frames = zoo.sampler("rate", fps=3)
    dataset = zoo.load("clips", tmp_path, metadata=rows, sampler=frames, audio=RATE, **SMALL)
    for start, sample in zip(times, dataset):
        assert (sample["audio"].shape, sample["has_audio"]) == ((RATE,), True)
        assert lag(sample["audio"], whole, start) <= TWO_MILLISECONDS
        assert np.array_equal(zoo.read_audio(path, RATE, start, start + 1), sample["audio"])
    if kind.startswith("aac"):  # The muxers know its delay, so the sound is where it was put.
        put_in = shifted(noise(8, RATE), round((starts[1] - starts[0]) * RATE))
        assert lag(dataset[3]["audio"], put_in, 3) <= TWO_MILLISECONDS


def test_an_edit_list_that_hides_the_start(tmp_path):
    with (
        av.open(str(film(tmp_path / "a.mp4"))) as source,
        av.open(str(tmp_path / "b.mp4"), "w") as output,
    ):
        streams = {x: output.add_stream_from_template(x) for x in source.streams}
        for packet in (x for x in source.demux() if x.size):
            earlier = round(Fraction("1.2") / packet.time_base)
            packet.pts, packet.dts = packet.pts - earlier, packet.dts - earlier
            packet.stream = streams[packet.stream]
            output.mux(packet)
    with zoo.open_video(tmp_path / "b.mp4") as video:
        assert video.info.num_frames == (8 - 1.2) * FPS
    for start in (0, 4):
        found = zoo.read_audio(tmp_path / "b.mp4", RATE, start, start + 1)
        assert lag(found, noise(8, RATE), start + 1.2) <= TWO_MILLISECONDS


@pytest.mark.parametrize(
    "kind", ["pcm_s16le.wav", "flac.flac", "libmp3lame.mp3", "aac.m4a", "libopus.ogg"]
)
def test_files_of_audio_alone(tmp_path, kind):
    path = film(tmp_path / kind, kind.partition(".")[0], picture_at=None)
    found = zoo.read_audio(path, start=5.5, end=6)
    assert (found.dtype, found.shape) == (np.float32, (8000,))
    assert lag(found, plain_sound(path), 5.5) <= TWO_MILLISECONDS
    assert len(zoo.read_audio(path, 8000, 7, 99)) == pytest.approx(8000, abs=200)
    with pytest.raises(zoo.MetadataError, match="start=20 is past its end"):
        zoo.read_audio(path, start=20)


@pytest.mark.parametrize("row", real_videos("kinetics"))
def test_real_files(row):
    with plain_open(path := real(row["path"])) as container:
        has_sound, seconds = bool(container.streams.audio), container.duration / 1e6
    found = zoo.read_audio(path, RATE, seconds / 2, seconds * 0.8)
    assert (
        lag(found, plain_sound(path), seconds / 2) <= TWO_MILLISECONDS
        if has_sound
        else not found.any()
    )


@pytest.mark.parametrize("end", ["mp4", "mkv", "ts"])
def test_it_seeks(tmp_path, monkeypatch, end):
    from zoo_plugins.readers._pyav import audio

    path, packets, decode = film(tmp_path / f"a.{end}", seconds=40), [], audio._decode
    monkeypatch.setattr(audio, "_decode", lambda x: packets.append(x) or decode(x))
    assert lag(zoo.read_audio(path, RATE, 30, 32), noise(40, RATE), 30) <= TWO_MILLISECONDS
    assert len(packets) * 1024 / SOURCE_RATE < 2.5


@pytest.mark.parametrize("options", [{"clips": 3, "crops": 3}, {"views": 3, "seed": 0}])
@pytest.mark.parametrize("seconds", [8, 30])
def test_a_fixed_length_is_centred_on_each_clip(tmp_path, options, seconds):
    film(tmp_path / "a.mkv", "flac", seconds)
    options = {"num_frames": 4, "audio": RATE, "audio_seconds": 2.0, **SMALL, **options}
    sample = zoo.load("clips", tmp_path, metadata="*.mkv", **options)[0]
    assert sample["audio"].shape == (3, 2 * RATE)
    for audio, indices in zip(sample["audio"], sample["frame_indices"].tolist()):
        start = (indices[0] + indices[-1] + 1) / 2 / FPS - 1
        assert lag(audio, noise(seconds, RATE), start) <= TWO_MILLISECONDS
        assert not audio[: max(round(-start * RATE), 0)].any()
        assert not audio[round((seconds - start + 0.002) * RATE) :].any()


def test_files_without_audio_give_zeros(tmp_path):
    encode(tmp_path / "a.mkv", 60)
    frame_folder(tmp_path / "b", range(60))
    frames = zoo.sampler("window", num_frames=5, stride=1)
    dataset = zoo.load(
        "clips", tmp_path, metadata=["a.mkv", "b"], sampler=frames, audio=RATE, **SMALL
    )
    for _ in range(5):  # In Matroska, five frames last 166 or 167 ms.
        (batch,) = zoo.loader(dataset, 2)
        assert batch["audio"].shape == (2, round(RATE / 6))
        assert (batch["audio"].any(), batch["has_audio"].tolist()) == (False, [False, False])
    assert zoo.read_audio(tmp_path / "a.mkv", 1000).tolist() == [0] * 2000


def test_audio_of_unequal_lengths_names_the_option(tmp_path):
    film(tmp_path / "a.mp4", seconds=2)
    rows = [{"path": "a.mp4", "end": 1}, {"path": "a.mp4"}]
    dataset = zoo.load("clips", tmp_path, metadata=rows, sampler="segments", audio=RATE, **SMALL)
    with pytest.raises(zoo.OptionError, match="audio_seconds"):
        list(zoo.loader(dataset, 2))


def test_a_segment_cuts_a_column_of_audio(tmp_path):
    film(tmp_path / "a.mp4")
    film(tmp_path / "a.wav", "pcm_s16le", picture_at=None)
    rows = [
        {"video": "a.mp4", "input_audio": "a.wav", "from": a, "to": b}
        for a, b in pairwise([2, 3, 4, 6])
    ]
    dataset = zoo.load(
        "unified", tmp_path, metadata=rows, columns={"start": "from", "end": "to"}, num_frames=5
    )
    assert lag(dataset[1]["input_audio"], noise(8, RATE), 3) <= TWO_MILLISECONDS
    batches = zoo.loader(dataset, 3, buckets=True)
    assert sorted(x["input_audio"].shape for x in batches) == [(1, 2 * RATE), (2, RATE)]


@pytest.mark.parametrize(
    ("cut", "start", "seconds"),
    [({"frame_range": [25, 50]}, 1, 1), ({"start": 2, "end": 5}, 0, 3)],
    ids=["by frames", "already cut"],
)
def test_a_column_of_audio_is_cut_as_its_video_is(tmp_path, cut, start, seconds):
    film(tmp_path / "a.mp4", seconds=3)
    film(tmp_path / "a.wav", "pcm_s16le", 3, picture_at=None)
    rows = [{"video": "a.mp4", "input_audio": "a.wav", **cut}]
    sample = zoo.load("unified", tmp_path, metadata=rows, num_frames=5)[0]
    assert (sample["frame_indices"][0], len(sample["input_audio"])) == (start * FPS, seconds * RATE)
    assert lag(sample["input_audio"], noise(3, RATE), start) <= TWO_MILLISECONDS


def test_prepare_takes_the_audio_along(tmp_path):
    (root := tmp_path / "data").mkdir()
    film(root / "a.ts", sound_at=0.5)
    encode(root / "mute.mp4", 20)
    options = {"num_frames": 4, "size": 16}
    zoo.prepare("video-folder", root, tmp_path / "copy", workers=1, **options)
    with pytest.raises(zoo.OptionError, match="holds no audio.*audio=16000"):
        zoo.load("video-folder", tmp_path / "copy", audio=RATE, **options)
    zoo.prepare("video-folder", root, tmp_path / "copy", workers=1, audio=RATE, **options)
    options |= {"audio": RATE, "window_seconds": 3}
    both = [zoo.load("video-folder", x, **options) for x in (root, tmp_path / "copy")]
    assert [x["has_audio"] for x in both[1]] == [True, True, True, False]
    for ours, theirs in zip(*both):
        assert ours["audio"].shape == theirs["audio"].shape
        assert not ours["has_audio"] or lag(theirs["audio"], ours["audio"].numpy(), 0) <= 1
    with pytest.raises(zoo.OptionError, match="audio at only 16000 Hz.*audio=44100"):
        zoo.load("video-folder", tmp_path / "copy", audio=44_100, size=16)


def test_the_end_is_on_the_videos_clock_too(tmp_path):
    late = film(tmp_path / "a.mkv", "flac", 3, 10, 10)
    assert len(zoo.read_audio(late, RATE, 0, 100)) == 3 * RATE
    with pytest.raises(zoo.MetadataError, match="past its end at 3.000"):
        zoo.read_audio(late, RATE, 4, 5)
    endless = encode(tmp_path / "live.mkv", 60, muxer={"live": "1"})
    assert zoo.read_audio(endless, 1000).tolist() == [0] * 2000


NPZ_PLUGIN = """
import numpy as np, zoo
from zoo_kit.readers import BaseReader, write_view

class NpzReader(BaseReader):
    reads_urls = False

    def __init__(self, path):
        super().__init__(path)
        self.arrays = dict(np.load(path))
        self.info = zoo.VideoInfo(len(self.arrays["frames"]), 25, 32, 32)

    def write_frames(self, wanted, view, slot):
        for index in wanted:
            write_view(self.arrays["frames"][index], view, slot(index))

    def read_audio(self, rate, start, end):
        return self.arrays["audio"][round(start * rate) :] if "audio" in self.arrays else None

@zoo.hookimpl
def register_readers(register):
    register("npz", NpzReader, extensions=[".npz"])
"""


def test_a_plugins_reader_gives_audio(tmp_path, plugin):
    plugin("zoo-npz", NPZ_PLUGIN)
    (root := tmp_path / "data").mkdir()
    frames, audio = np.zeros((3 * FPS, 32, 32, 3), np.uint8), noise(3, RATE)
    np.savez(root / "a.npz", frames=frames, audio=audio)
    np.savez(root / "b.npz", frames=frames)
    assert np.array_equal(zoo.read_audio(root / "a.npz", RATE, 1, 2), audio[RATE : 2 * RATE])
    assert zoo.read_audio(root / "b.npz", RATE, 2, 9).tolist() == [0] * RATE
    options = {"num_frames": 25, "size": 16, "audio": RATE}
    copy = zoo.prepare("video-folder", root, tmp_path / "copy", workers=1, **options)
    for folder in (root, copy):
        dataset = zoo.load("video-folder", folder, window_seconds=1, sampler="uniform", **options)
        assert [sample["has_audio"] for sample in dataset] == [True] * 3 + [False] * 3
        assert np.abs(dataset[1]["audio"].numpy() - audio[RATE : 2 * RATE]).max() < 1e-4
    np.savez(root / "c.npz", frames=frames, audio=audio.astype(np.float64))
    with pytest.raises(zoo.PluginError, match=r"float64 .* for .*c\.npz, not float32"):
        zoo.read_audio(root / "c.npz")


def test_a_reader_without_audio_leaves_it_to_another(tmp_path):
    film(tmp_path / "a.mp4", seconds=2)
    options = {"num_frames": 4, "size": 16, "audio": RATE, "seed": 0}
    ours, theirs = (
        zoo.load("video-folder", tmp_path, reader=x, **options)[0] for x in (None, "opencv")
    )
    assert theirs["has_audio"]
    assert np.array_equal(ours["audio"], theirs["audio"])


FRAMES_ONLY_PLUGIN = """
import types, zoo

def open_frames(path):
    video = zoo.open_video(path, "pyav")
    return types.SimpleNamespace(info=video.info, read=video.read, close=video.close)

@zoo.hookimpl
def register_readers(register):
    register("frames-only", open_frames, extensions=[".xyz"])
"""


def test_read_audio_of_a_format_whose_plugin_has_only_frames(tmp_path, plugin):
    plugin("zoo-frames-only", FRAMES_ONLY_PLUGIN)
    path = film(tmp_path / "a.mkv", "flac", 2).rename(tmp_path / "a.xyz")
    assert lag(zoo.read_audio(path, RATE, 1, 9), noise(2, RATE), 1) <= TWO_MILLISECONDS

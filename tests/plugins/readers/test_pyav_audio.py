"""Audio that starts late, changes on the way, or has stray bytes."""

from fractions import Fraction

import av
import numpy as np
import pytest

import zoo
from tests.support import greys, plain_decode, write
from zoo import ops

RATE = 16_000


def tone(path, hertz, rate=44_100, layout="mono", codec="libmp3lame", start=0.0, pictures=False):
    """One second of it, from `start`, and if asked two seconds of pictures."""
    bare = {"write_xing": "0", "id3v2_version": "0"} if path.suffix == ".mp3" else {}
    with av.open(str(path), "w", container_options=bare) as output:
        sound = output.add_stream(codec, rate=rate, layout=layout)
        if pictures:
            video = output.add_stream("libx264", rate=10, width=32, height=32, options={"g": "5"})
            for number, pixels in enumerate(greys(range(20))):
                picture = av.VideoFrame.from_ndarray(pixels, "rgb24")
                picture.pts = number
                output.mux(video.encode(picture))
            output.mux(video.encode(None))
        wave = np.sin(2 * np.pi * hertz * np.arange(rate) / rate, dtype=np.float32) / 2
        frame = av.AudioFrame.from_ndarray(
            np.tile(wave, (1 + (layout != "mono"), 1)), "fltp", layout
        )
        frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), round(start * rate)
        output.mux(sound.encode(frame) + sound.encode(None))
    return path


def pitch(sound):
    return np.abs(np.fft.rfft(sound)).argmax() * RATE / len(sound)


@pytest.mark.filterwarnings("ignore:.*do not decode")
@pytest.mark.parametrize(
    ("between", "second"),
    [(b"stray bytes " * 10, {}), (b"", {"rate": 32_000}), (b"", {"layout": "stereo"})],
)
def test_two_files_that_were_joined(tmp_path, between, second):
    low, high = tone(tmp_path / "1.mp3", 440), tone(tmp_path / "2.mp3", 880, **second)
    sound = ops.LoadAudio()(
        write(tmp_path / "a.mp3", low.read_bytes() + between + high.read_bytes())
    )
    assert len(sound) / RATE == pytest.approx(2.1, abs=0.1)
    assert [pitch(sound[2000:14000]), pitch(sound[-14000:-2000])] == pytest.approx(
        [440, 880], abs=5
    )


@pytest.mark.parametrize("end", ["mp4", "mkv", "ts"])
def test_sound_that_starts_after_the_picture(tmp_path, end):
    sound = ops.LoadAudio()(tone(tmp_path / f"a.{end}", 440, codec="aac", start=0.5, pictures=True))
    assert np.flatnonzero(np.abs(sound) > 0.1)[0] / RATE == pytest.approx(0.5, abs=0.005)


def copied(source, path, keep):
    with av.open(str(source)) as container, av.open(str(path), "w") as output:
        streams = {x: output.add_stream_from_template(x) for x in container.streams}
        for packet in (
            x for x in container.demux() if x.size and keep(x.stream.type, x.pts * x.time_base)
        ):
            packet.stream = streams[packet.stream]
            output.mux(packet)
    return path


@pytest.mark.parametrize("end", ["mp4", "mkv", "ts"])
def test_a_gap_in_the_sound_is_silence(tmp_path, end):
    whole = tone(tmp_path / "a.mp4", 440, codec="aac", pictures=True)
    path = copied(
        whole, tmp_path / f"b.{end}", lambda kind, at: kind == "video" or not 0.3 < at < 0.7
    )
    sound = ops.LoadAudio()(path)
    assert len(sound) / RATE == pytest.approx(1, abs=0.05)
    assert np.abs(sound[6000:10_000]).max() == 0


def test_a_recording_that_starts_between_keyframes(tmp_path):
    whole = tone(tmp_path / "a.ts", 440, codec="aac", start=0.8, pictures=True)
    cells = np.frombuffer(whole.read_bytes(), np.uint8).reshape(-1, 188)
    is_video = (cells[:, 1] & 31 == 1) & (cells[:, 2] == 1)
    first = is_video & (np.cumsum(is_video & (cells[:, 1] & 64 > 0)) == 1)
    sound = ops.LoadAudio()(write(tmp_path / "b.ts", cells[~first].tobytes()))
    lost = (20 - len(plain_decode(tmp_path / "b.ts"))) / 10
    assert lost > 0.1
    assert np.flatnonzero(np.abs(sound) > 0.1)[0] / RATE == pytest.approx(0.8 - lost, abs=0.005)


def test_a_column_of_sound_takes_that_of_a_video(tmp_path, place):
    root = place(tmp_path / "data", "mute.mp4")
    tone(root / "a.mp4", 440, codec="aac", pictures=True)
    tone(root / "b.mp4", 880, codec="aac")
    write(
        root / "t.csv", "video,input_audio,prompt\na.mp4,a.mp4,x\na.mp4,b.mp4,x\na.mp4,mute.mp4,x\n"
    )
    report = zoo.check("unified", root, num_frames=5, workers=1)
    assert [(x.path, "no audio" in x.message) for x in report.problems] == [
        (str(root / "mute.mp4"), True)
    ]
    batches = zoo.loader(zoo.load("unified", root, exclude=report), buckets=True, shuffle=False)
    assert [pitch(x["input_audio"][0].numpy()) for x in batches] == pytest.approx([440, 880], abs=5)
    copy = zoo.load("unified", zoo.prepare("unified", root, tmp_path / "copy", exclude=report))
    assert [pitch(x["input_audio"].numpy()) for x in copy] == pytest.approx([440, 880], abs=5)

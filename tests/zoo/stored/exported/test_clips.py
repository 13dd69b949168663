"""The frames and the audio of exported clips, against a plain decode."""

import json
from fractions import Fraction

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import zoo
from tests.support import encode, pattern, plain_decode, remux, timed


def export(tmp_path, rows, name="clips", load=None, **options):
    dataset = zoo.load(name, tmp_path / "in", metadata=pd.DataFrame(rows), **(load or {}))
    zoo.export(dataset, tmp_path / "out", workers=1, **options)
    lines = (tmp_path / "out/metadata.jsonl").read_text().splitlines()
    return [x | {"clip": tmp_path / "out" / x["file_name"]} for x in map(json.loads, lines)]


def numbers(clip, source):
    """For each frame of a clip, the frame of the source that is most like it."""
    errors = [np.abs(source.astype(int) - x).mean(axis=(1, 2, 3)) for x in plain_decode(clip)]
    assert max(x.min() for x in errors) < 5
    return [int(x.argmin()) for x in errors]


def times(clip):
    with av.open(str(clip)) as container:
        stream = container.streams.video[0]
        return [x.time for x in container.decode(stream)], float(stream.duration * stream.time_base)


def test_a_clip_is_its_rows_segment_and_crop(tmp_path):
    source = plain_decode(encode(tmp_path / "in/a.mp4", 60, options={"g": "24"}))
    rows = {"path": "a.mp4", "frame_range": [[31, 44], [5, 6]], "crop": [[8, 41, 4, 45]] * 2}
    first, second = export(tmp_path, rows | {"duration": 2, "width": 64, "score": 0.5})
    assert numbers(first["clip"], source[:, 4:44, 8:40]) == list(range(31, 44))
    assert numbers(second["clip"], source[:, 4:44, 8:40]) == [5]
    assert first.keys() == {"file_name", "clip", "duration", "width", "score"}
    assert (first["duration"], first["width"]) == (pytest.approx(13 / 30), 32)


@pytest.mark.parametrize(("fps", "count"), [(10, 10), (16, 16), (60, 60), (0.5, 2)])
def test_any_rate_keeps_the_first_and_the_last_frame(tmp_path, fps, count):
    source = plain_decode(encode(tmp_path / "in/a.mp4", 60))
    (row,) = export(tmp_path, {"path": ["a.mp4"], "start": 0.5, "end": 1.5}, fps=fps)
    found = numbers(row["clip"], source)
    assert (found[0], found[-1], len(found)) == (15, 44, count)
    assert np.abs(found[:-1] - (15 + np.arange(count - 1) * 30 / fps)).max() <= 0.5
    assert times(row["clip"])[0] == pytest.approx(np.arange(count) / fps, abs=1e-4)


def test_a_variable_rate_keeps_its_times(tmp_path):
    stamps = np.cumsum([0, 40, 40, 200, 10, 90, 33, 500, 40, 40])
    source = plain_decode(timed(tmp_path / "in/a.mkv", pattern(10), stamps))
    (row,) = export(tmp_path, {"path": ["a.mkv"], "frame_range": [[2, 7]]})
    assert numbers(row["clip"], source) == [2, 3, 4, 5, 6]
    found, duration = times(row["clip"])
    assert [*found, duration] == pytest.approx((stamps[2:8] - stamps[2]) / 1000, abs=1e-3)


@pytest.mark.parametrize(("side", "shape"), [(25, (24, 32)), (100, (48, 64))])
def test_side_never_enlarges_and_only_an_unchanged_file_is_copied(tmp_path, side, shape):
    source = encode(tmp_path / "in/a.mp4", 5)
    (row,) = export(tmp_path, {"path": ["a.mp4"]}, side=side, fps=30)
    assert plain_decode(row["clip"]).shape[1:3] == shape
    assert (row["clip"].read_bytes() == source.read_bytes()) == (side == 100)


def test_odd_files_become_plain(tmp_path):
    def wide(output, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    def turned(output, stream):
        stream.set_display_rotation(90)

    encode(tmp_path / "in/wide.mp4", 3, prepare=wide)
    upright = plain_decode(encode(tmp_path / "in/turned.mp4", 3, prepare=turned))
    encode(tmp_path / "in/odd.mp4", pattern(3, 33, 47), pix_fmt="yuv444p")
    rows = export(tmp_path, {"path": ["wide.mp4", "turned.mp4", "odd.mp4"]})
    for row, shape in zip(rows, [(48, 128), (64, 48), (32, 46)], strict=True):
        with av.open(str(row["clip"])) as container:
            frame = next(container.decode(video=0))
            assert (frame.height, frame.width, frame.format.name) == (*shape, "yuv420p")
            assert not frame.rotation
    assert numbers(rows[1]["clip"], upright) == [0, 1, 2]


def clicks_and_flashes(path, codec, rate, layout="stereo"):
    """Four seconds at 25 fps. Each second has a flash at 0.6 s, with a click on the left."""
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as output:
        video = output.add_stream("libx264", 25, width=32, height=32, options={"g": "50"})
        audio = output.add_stream(codec, rate, layout=layout)
        channels = audio.codec_context.layout.nb_channels
        for number in range(100):
            is_flash = number % 25 == 15
            pixels = np.full((32, 32, 3), 250 * is_flash, np.uint8)
            output.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            samples = np.zeros((channels, rate // 25), np.float32)
            samples[0, :100] = 0.8 * is_flash * np.sin(np.arange(100) / 4)
            frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
            frame.sample_rate, frame.pts = rate, number * rate // 25
            output.mux(audio.encode(frame))
        output.mux(video.encode(None))
        output.mux(audio.encode(None))
    return path


def with_edit_list(source, path, seconds):
    """Hide the start of both streams, as `ffmpeg -ss` with `-c copy` does."""
    with av.open(str(source)) as container, av.open(str(path), "w") as output:
        streams = [output.add_stream_from_template(x) for x in container.streams]
        for packet in container.demux():
            if packet.size:
                shift = round(seconds / packet.time_base)
                packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
                packet.stream = streams[packet.stream.index]
                output.mux(packet)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout", "hidden"),
    [
        ("a.mp4", "aac", 44100, "stereo", 0),
        ("a.mp4", "aac", 48000, "stereo", 0.4),
        ("a.mkv", "flac", 16000, "mono", 0),
        ("a.mkv", "flac", 48000, "5.1", 0),
    ],
)
def test_audio_is_in_step(tmp_path, name, codec, rate, layout, hidden):
    source = clicks_and_flashes(tmp_path / "in" / f"whole{name}", codec, rate, layout)
    if hidden:
        with_edit_list(source, tmp_path / "in" / name, hidden)
    else:
        source.rename(tmp_path / "in" / name)
    for row in export(tmp_path, {"path": name, "frame_range": [[0, 20], [53, 76]]}):
        shown, duration = times(row["clip"])
        flash = shown[plain_decode(row["clip"]).mean(axis=(1, 2, 3)).argmax()]
        with av.open(str(row["clip"])) as container:
            stream = container.streams.audio[0]
            frames = list(container.decode(stream))
            assert (stream.codec_context.name, stream.codec_context.rate) == ("aac", rate)
            assert float(stream.duration * stream.time_base) == pytest.approx(duration, abs=2e-3)
        samples = np.concatenate([x.to_ndarray() for x in frames], axis=1)
        assert frames[0].time == 0
        assert (np.abs(samples[0]) > 0.15).argmax() / rate == pytest.approx(flash, abs=2e-3)
        assert len(samples) == (1 if layout == "mono" else 2)
        assert np.abs(samples[1:]).max(initial=0) < 0.02


def test_frames_that_an_edit_list_hides_are_not_exported(tmp_path):
    def earlier(number, packet):
        shift = round(0.2 / packet.time_base)
        packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
        return packet

    (tmp_path / "in").mkdir()
    remux(encode(tmp_path / "whole.mp4", 20), tmp_path / "in/a.mp4", earlier)
    (row,) = export(tmp_path, {"path": ["a.mp4"]})
    with av.open(str(row["clip"])) as container:
        assert container.streams.video[0].frames == 14


@pytest.mark.parametrize(("follow", "scale"), [(None, 1), (["control_video"], 2)])
def test_every_media_column_is_cut(tmp_path, follow, scale):
    source = plain_decode(encode(tmp_path / "in/a.mp4", 30, fps=25))
    frames = pattern(30, 48 * scale, 64 * scale, seed=1)
    control = plain_decode(encode(tmp_path / "in/c.mp4", frames, fps=25))
    control = control[:, : 32 * scale, : 32 * scale]
    clicks_and_flashes(tmp_path / "in/s.mkv", "flac", 16000)
    Image.fromarray(pattern(1, 21, 21)[0]).save(tmp_path / "in/r.jpg")
    cells = {"video": "a.mp4", "control_video": "c.mp4", "reference": ["r.jpg"], "prompt": "p"}
    cells |= {"input_audio": "s.mkv", "frame_range": [10, 20], "crop": [0, 32, 0, 32]}
    (row,) = export(tmp_path, [cells], "unified", {"follow": follow})
    out = tmp_path / "out"
    assert numbers(row["clip"], source[:, :32, :32]) == list(range(10, 20))
    assert numbers(out / row["control_video"], control) == list(range(10, 20))
    assert (out / row["reference"][0]).read_bytes() == (tmp_path / "in/r.jpg").read_bytes()
    sample = zoo.load("unified", out, follow=follow)[0]
    assert sample["file_name"].shape[1] == sample["control_video"].shape[1] == 9
    assert len(sample["input_audio"]) == 6400
    assert sample["prompt"] == "p"


def test_stills_and_folders_of_frames(tmp_path):
    (tmp_path / "in/walk").mkdir(parents=True)
    for number, frame in enumerate(pattern(4)):
        Image.fromarray(frame).save(tmp_path / f"in/walk/{number}.png")
    rows = {"path": ["walk", "walk/1.png"], "crop": [[0, 31, 0, 20]] * 2}
    with pytest.raises(zoo.OptionError, match="folder_fps"):
        export(tmp_path, rows)
    clip, still = export(tmp_path, rows, fps=8)
    assert numbers(clip["clip"], pattern(4)[:, :20, :30]) == [0, 1, 2, 3]
    assert times(clip["clip"])[1] == 0.5
    assert np.array_equal(Image.open(still["clip"]), pattern(4)[1, :20, :31])

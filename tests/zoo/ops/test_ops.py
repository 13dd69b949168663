import pickle
import wave
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from tests.support import encode, golden, pattern, plain_decode, real, write
from zoo import ops
from zoo._clip import video as _video


class Add(ops.Operator):
    def __init__(self, amount):
        self.amount = amount

    def __call__(self, data):
        return data + self.amount


@pytest.mark.parametrize(
    ("operator", "given", "expected"),
    [
        (ops.Identity(), None, None),
        (ops.ToInt(), "07", 7),
        (ops.ToFloat(), "1e2", 100.0),
        (ops.ToStr(), None, ""),
        (ops.ToStr("none"), None, "none"),
        (ops.ToStr("none"), 0, "0"),
        (ops.ToList(), [1], [[1]]),
        (ops.ToAbsolutePath(), "a.mp4", "a.mp4"),
        (ops.ToAbsolutePath(Path("/data")), "x/a.mp4", "/data/x/a.mp4"),
        (ops.ToAbsolutePath("/data"), Path("/x/a.mp4"), "/x/a.mp4"),
        (ops.SequentialProcess(ops.ToInt()), ["1", "2"], [1, 2]),
        (ops.RouteByType([(str, len), ((int, float), Add(1)), (None, repr)]), 1.5, 2.5),
        (ops.RouteByType([(str, len), (None, repr), (int, Add(1))]), 1, "1"),
        (ops.RouteByExtensionName([("png", len), (("JPG", ".gif"), str.lower)]), "A.jpg", "a.jpg"),
        (ops.RouteByExtensionName([("png", len), (None, str.upper)]), "a.apng", "A.APNG"),
        (ops.ToInt() >> Add(1) >> str, "1", "2"),
        (len >> Add(1) >> (Add(2) >> ops.ToList()), "ab", [5]),
    ],
    ids=repr,
)
def test_results_survive_pickling(operator, given, expected):
    for result in (operator(given), pickle.loads(pickle.dumps(operator))(given)):
        assert (result, type(result)) == (expected, type(expected))


def test_chaining_changes_neither_side():
    start = ops.ToInt() >> Add(1)
    assert [(start >> Add(10))("1"), (start >> Add(20))("1"), start("1")] == [12, 22, 2]
    with pytest.raises(TypeError):
        start >> 3


@pytest.mark.parametrize(
    ("operator", "shown"),
    [
        (ops.ToStr("x") >> len >> Add(1), "ToStr(none_value='x') >> len >> Add(amount=1)"),
        (ops.LoadGIF(5), "LoadGIF(num_frames=5, "),
        (ops.LoadAudio() >> ops.Identity(), "LoadAudio(sr=16000) >> Identity()"),
        (ops.LoadTorchPickle(), "LoadTorchPickle(map_location='cpu'"),
        (ops.default_image_operator("/data"), "ToAbsolutePath(base_path='/data') >> LoadImage("),
        (ops.default_video_operator(height=8, width=9), "ImageCropAndResize(height=8, width=9"),
    ],
)
def test_operators_print_readably(operator, shown):
    assert shown in repr(operator)
    assert " at 0x" not in repr(operator)
    assert repr(pickle.loads(pickle.dumps(operator))) == repr(operator)


@pytest.mark.parametrize(
    ("operator", "given"),
    [
        (ops.RouteByType([(int, str)]), "a.xyz"),
        (ops.RouteByExtensionName([("png", str)]), "a.xyz"),
        (ops.SequentialProcess(str), "a.xyz"),
        (ops.ToAbsolutePath(), ["a.xyz"]),
    ],
)
def test_a_value_that_nothing_takes_is_named(operator, given):
    with pytest.raises(zoo.MetadataError, match="a.xyz"):
        operator(given)


@pytest.mark.parametrize(
    "load",
    [
        ops.LoadImage(),
        ops.LoadImage(False),
        ops.LoadVideo(),
        ops.LoadAudio(),
        ops.LoadTorchPickle(),
    ],
)
@pytest.mark.parametrize("content", [None, "", "no media"])
def test_a_bad_file_is_named(tmp_path, load, content):
    if content is not None:
        write(tmp_path / "a.bin", content)
    with pytest.raises(zoo.DecodeError, match=r"a\.bin"):
        load(tmp_path / "a.bin")


def test_load_image(tmp_path):
    Image.new("RGBA", (5, 4), (1, 2, 3, 255)).save(tmp_path / "a.png")
    assert ops.LoadImage()(tmp_path / "a.png").getpixel((4, 3)) == (1, 2, 3)
    assert ops.LoadImage(convert_RGB=False)(tmp_path / "a.png").getpixel((4, 3)) == (1, 2, 3, 255)


@pytest.mark.parametrize("convert", [True, False])
def test_images_are_upright(tmp_path, convert):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (16, 8)).save(tmp_path / "a.jpg", exif=exif)
    image = ops.LoadImage(convert)(tmp_path / "a.jpg")
    assert (image.size, image.mode) == ((8, 16), "RGB" if convert else "L")


@pytest.mark.parametrize("case", [c for c in golden("geometry") if c["dataset"] == "unified"])
def test_golden_sizes(case):
    image = Image.new("L", case["source"][::-1])
    assert ops.ImageCropAndResize(max_pixels=case["max_pixels"])(image).size[::-1] == (
        *case["size"],
    )


@pytest.mark.parametrize(
    ("size", "scaled", "box"),
    [
        ((32, 32), (43, 32), (6, 0, 38, 32)),
        ((31, 128), (128, 96), (0, 32, 128, 63)),
        ((48, 61), (64, 48), (2, 0, 63, 48)),
    ],
)
def test_crop_and_resize_is_pillows(size, scaled, box):
    image = Image.fromarray(pattern(1)[0])
    expected = image.resize(scaled, Image.Resampling.BILINEAR).crop(box)
    assert np.array_equal(ops.ImageCropAndResize(*size)(image), expected)


def test_load_video(clip):
    assert np.array_equal(np.stack(ops.LoadVideo()(clip)), plain_decode(clip)[:77])
    assert ops.LoadVideo(100, 3, 0, lambda image: image.size)(clip) == [(64, 48)] * 78
    frames = ops.LoadVideo(3, target_fps=15)(clip)
    assert np.array_equal(np.stack(frames), plain_decode(clip, [0, 2, 4]))


def test_load_video_scales_in_the_decoder(tmp_path, monkeypatch):
    clip = encode(tmp_path / "a.mp4", pattern(5, 180, 320))
    fit = ops.ImageCropAndResize(96, 96)
    expected = np.stack([fit(Image.fromarray(frame)) for frame in plain_decode(clip, range(5))])
    monkeypatch.delattr(ops.ImageCropAndResize, "__call__")
    monkeypatch.setattr(_video.Video, "read", None)  # It gives frames at full size.
    frames = np.stack(ops.LoadVideo(5, frame_processor=fit)(clip))
    assert np.abs(frames.astype(int) - expected).mean() < 2


def test_load_gif(tmp_path):
    images = [Image.fromarray(frame).quantize() for frame in pattern(7)]
    images[0].save(tmp_path / "a.gif", save_all=True, append_images=images[1:], duration=50)
    expected = np.stack([image.convert("RGB") for image in images[:5]])
    assert np.array_equal(np.stack(ops.LoadGIF()(tmp_path / "a.gif")), expected)


def test_the_default_operators(tmp_path, place):
    for name in ("a.png", "a.webp"):
        Image.fromarray(pattern(1)[0]).save(tmp_path / name)
    video = ops.default_video_operator(place(tmp_path, "a.mp4"), height=16, width=32, num_frames=5)
    for cell, count in [("a.mp4", 5), ("a.png", 1), ("a.webp", 1), (("a.png", "a.webp"), 2)]:
        assert [image.size for image in video(cell)] == [(32, 16)] * count
    image = ops.default_image_operator(tmp_path, max_pixels=1000)
    assert [picture.size for picture in (image("a.png"), *image(["a.png"]))] == [(32, 16)] * 2


def sine(rate, pitch=440):
    return np.sin(2 * np.pi * pitch * np.arange(rate) / rate)


@pytest.mark.parametrize(
    ("channels", "rate", "sr"),
    [
        (1, 16000, 16000),
        (2, 44100, 16000),
        (3, 8000, 22050),
        (6, 48000, 8000),
        (8, 48000, 16000),
        (16, 16000, 16000),
    ],
)
def test_sound_is_the_mean_of_the_channels(tmp_path, channels, rate, sr):
    gains = np.linspace(0.2, 0.8, channels)
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes((32767 * sine(rate)[:, None] * gains).astype("<i2"))
    sound = ops.LoadAudio(sr)(tmp_path / "a.wav")
    assert (sound.shape, sound.dtype) == ((sr,), np.float32)
    assert np.abs(sound - gains.mean() * sine(sr))[50:-50].max() < 0.01


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.flac", "flac", 44100),
        ("a.m4a", "aac", 16000),
        ("a.mp3", "mp3", 44100),
        ("a.wav", "pcm_f32le", 16000),
    ],
)
def test_encoded_sound_keeps_its_pitch(tmp_path, name, codec, rate):
    with av.open(str(tmp_path / name), "w") as output:
        stream = output.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.float32(sine(rate)[None] / 2), "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    sound = ops.LoadAudio()(tmp_path / name)
    assert 16000 <= len(sound) < 17100
    assert np.abs(np.fft.rfft(sound[:16000])).argmax() == 440


def test_the_sound_of_a_real_video():
    path = real("kinetics/abseiling_k400.mp4")
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    seconds = frames[0].time + sum(frame.samples / frame.sample_rate for frame in frames)
    assert len(ops.LoadAudio()(path)) == pytest.approx(16000 * seconds, abs=2)


def test_a_silent_video_has_no_sound(clip):
    with pytest.raises(zoo.DecodeError, match=r"clip\.mp4: it has no audio"):
        ops.LoadAudio()(clip)


def test_load_torch_pickle(tmp_path):
    torch.save({"x": torch.arange(3)}, tmp_path / "a.pth")
    assert ops.LoadTorchPickle()(tmp_path / "a.pth")["x"].tolist() == [0, 1, 2]
    assert ops.LoadTorchPickle("meta")(tmp_path / "a.pth")["x"].is_meta
    torch.save(Path("x"), tmp_path / "b.pth")
    assert ops.LoadTorchPickle(allow_pickle=True)(tmp_path / "b.pth") == Path("x")

"""What a player shows: HDR, pixels that are not square, interlacing, alpha and rare matrices."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import zoo
from tests.support import encode, one_warning, plain_decode, write
from zoo import ops

RAW = {"output": "uint8", "layout": "T H W C"}
PATCHES = np.array([(200, 40, 40), (40, 180, 60), (50, 70, 200), (60,) * 3, (128,) * 3, (200,) * 3])
BT709_TO_BT2020 = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
)
PQ, HLG = 16, 18


def write_planes(path, planes, pix_fmt, codec, options=None, **tags):
    """Frames `(T, H, W, C)` whose channels are those of the pixel format."""
    source = {"yuv444p": "yuv444p", "yuv420p10le": "yuv444p16le"}.get(pix_fmt, "rgba")
    with av.open(str(write(path)), "w") as output:
        stream = output.add_stream(codec, rate=25, options=options)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *planes.shape[1:3], pix_fmt
        for name, value in tags.items():
            setattr(encoder, name, value)
        for number, pixels in enumerate(planes):
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels), source, channel_last=True
            )
            frame.pts = number
            for name, value in tags.items():
                setattr(frame, name, value)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    write(path.with_suffix(".txt"), "A caption")
    return path


def side_by_side(colours):
    return np.broadcast_to(
        np.repeat(colours, 32, axis=0), (5, 32, 32 * len(colours), colours.shape[1])
    )


def colours_of(frame, count=6):
    frame = np.asarray(frame).astype(int)
    return frame[len(frame) // 2, (2 * np.arange(count) + 1) * frame.shape[1] // (2 * count)]


def hdr(path, transfer, patches=PATCHES):
    """The patches by BT.2100's formulas, with their white at the reference white of 203 nits."""
    nits = 203 * (patches / 255) ** 2.4 @ BT709_TO_BT2020.T
    weights = np.array([0.2627, 0.678, 0.0593])
    if transfer == PQ:
        power = (nits / 10_000) ** 0.1593017578125
        rgb = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (nits @ weights / 1000)[:, None] ** (-0.2 / 1.2)
        high = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
        rgb = np.where(scene <= 1 / 12, np.sqrt(3 * scene), high)
    y = rgb @ weights
    yuv = [16 + 219 * y, 128 + 224 * (rgb[:, 2] - y) / 1.8814, 128 + 224 * (rgb[:, 0] - y) / 1.4746]
    planes = side_by_side((np.stack(yuv, 1) * 256).round().astype(np.uint16))
    tags = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9, "color_range": 1}
    return write_planes(path, planes, "yuv420p10le", "libx264", {"qp": "0"}, **tags)


@pytest.mark.parametrize(("transfer", "end"), [(PQ, "mp4"), (HLG, "mov"), (PQ, "mkv"), (HLG, "ts")])
def test_hdr_is_tone_mapped_when_shown(tmp_path, transfer, end):
    path = hdr(tmp_path / f"a.{end}", transfer)
    assert np.abs(colours_of(plain_decode(path)[0]) - PATCHES).max() > 40
    with zoo.open_video(path, picture="shown") as video:
        for size in (None, (32, 191), (8, 48)):
            assert np.abs(colours_of(video.read([1], size)[0]) - PATCHES).max() <= 8
    assert (
        np.abs(colours_of(zoo.load("unified", tmp_path, **RAW)[0]["video"][0]) - PATCHES).max() <= 8
    )
    assert np.array_equal(zoo.open_video(path).read(range(5)), plain_decode(path))


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_highlights_are_not_clipped(tmp_path, transfer):
    nits = np.array([[100], [160], [203], [300], [500], [1000]])
    path = hdr(tmp_path / "a.mp4", transfer, 255 * (nits / 203) ** (1 / 2.4) * np.ones(3))
    greys = colours_of(zoo.open_video(path, picture="shown").read([0])[0])[:, 1]
    assert np.diff(greys).min() >= 2
    assert greys[2] > 230


def test_stored_pixels_that_look_different_are_told_of_once(tmp_path):
    path = hdr(tmp_path / "a.mp4", HLG)
    hdr(tmp_path / "b.mp4", PQ)
    for name, options in (("faceforensics", {}), ("unified", {"resize": "reference"})):
        with one_warning(r"a\.mp4 has HDR.*picture='shown'"):
            list(zoo.load(name, tmp_path, **options))
    stored = zoo.load("unified", tmp_path, picture="stored", **RAW)[0]["video"]
    assert np.array_equal(stored, plain_decode(path))
    with one_warning("HDR.*2 files"):
        report = zoo.check("faceforensics", tmp_path, num_frames=2, workers=1)
    assert (report.problems, report.summary["looks_different"]) == ([], {"HDR": 2})


def test_a_copy_has_the_picture_that_it_was_prepared_with(tmp_path):
    root = hdr(tmp_path / "source/a.mp4", PQ).parent
    shown = zoo.prepare("video-folder", root, tmp_path / "shown", picture="shown", workers=1)
    assert (
        np.abs(colours_of(zoo.load("video-folder", shown, **RAW)[0]["video"][0]) - PATCHES).max()
        <= 12
    )
    with pytest.raises(zoo.OptionError, match="prepared with picture='shown'"):
        zoo.load("video-folder", shown, picture="stored")
    with one_warning("HDR"):
        stored = zoo.prepare("faceforensics", root, tmp_path / "stored", workers=1)
    with one_warning("HDR"):
        zoo.load("faceforensics", stored)[0]


def wide_pixels(path):
    frames = np.zeros((5, 64, 64, 3), np.uint8)
    frames[:, 16:48, 24:40] = 255  # A square, once each pixel is twice as wide as high.

    def widen(output, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    write(path.with_suffix(".txt"), "A square")
    return encode(path, frames, options={"crf": "5"}, prepare=widen)


def white_box(frame):
    bright = np.asarray(frame).mean(axis=2) > 128
    return bright.any(axis=1).sum(), bright.any(axis=0).sum()


@pytest.mark.parametrize("end", ["mp4", "mkv", "ts"])
def test_pixels_are_square_when_shown(tmp_path, end):
    root = wide_pixels(tmp_path / f"source/a.{end}").parent
    write(root / "t.csv", f'video,prompt,crop\na.{end},x,\na.{end},x,"[24, 40, 16, 48]"\n')
    copy = zoo.prepare("unified", root, tmp_path / "copy", workers=1)
    for folder in (root, copy):
        whole, cropped = (x["video"][0] for x in zoo.load("unified", folder, **RAW))
        assert (whole.shape, white_box(whole)) == ((64, 128, 3), (32, 32))
        assert (cropped.shape, white_box(cropped)) == ((32, 32, 3), (32, 32))
    assert white_box(zoo.load("unified", root, picture="stored", **RAW)[0]["video"][0]) == (32, 16)


def test_buckets_know_the_shown_size(tmp_path):
    wide_pixels(tmp_path / "a.mp4")
    encode(tmp_path / "b.mp4", np.zeros((5, 64, 64, 3), np.uint8))
    for picture, count in (("stored", 1), ("shown", 2)):
        dataset = zoo.load("unified", tmp_path, picture=picture, default_caption="x")
        assert len(list(zoo.loader(dataset, 2, buckets=True))) == count


def interlaced(path, frames):
    def top_first(output, stream):
        stream.codec_context.field_order = 2

    if path.suffix == ".mkv":  # This codec leaves it to the container to say so.
        return encode(path, frames, codec="mjpeg", pix_fmt="yuvj422p", prepare=top_first)
    return encode(
        path, frames, options={"crf": "5", "flags": "+ildct+ilme", "x264-params": "tff=1"}
    )


@pytest.mark.parametrize("end", ["mp4", "ts", "mkv"])
def test_no_comb_when_shown_and_the_same_frames_in_any_order(tmp_path, end):
    frames = np.zeros((9, 64, 128, 3), np.uint8)
    for number, field in np.ndindex(9, 2):
        frames[number, field::2, 12 * number + 6 * field :][:, :16] = 255
    path = interlaced(tmp_path / f"a.{end}", frames)
    with zoo.open_video(path, picture="shown") as video:
        shown = video.read(range(video.info.num_frames))
        assert np.array_equal(
            np.concatenate([video.read([n]) for n in (8, 3, 0)]), shown[[8, 3, 0]]
        )
    combs = [np.abs(np.diff(x.astype(int), axis=1)).mean() for x in (shown, plain_decode(path))]
    assert len(shown) == 9
    assert combs[0] < combs[1] / 4


def test_stored_fields_are_not_scaled_alone(tmp_path):
    y, x = np.ogrid[:96, :96]
    frames = np.broadcast_to((255 * ((x + y) // 8 % 2)).astype(np.uint8)[..., None], (3, 96, 96, 3))
    path = interlaced(tmp_path / "a.mp4", frames.copy())
    expected = Image.fromarray(plain_decode(path)[0]).resize((32, 32), Image.Resampling.BILINEAR)
    assert np.abs(zoo.open_video(path).read([0], (32, 32))[0] - np.array(expected, int)).mean() < 2


CUTOUT = np.array([(200, 0, 0, 255), (200, 0, 0, 128), (0, 200, 0, 0)], np.uint8)


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.webm", "libvpx", "yuva420p"),
        ("a.mov", "prores_ks", "yuva444p10le"),
        ("a.mov", "qtrle", "argb"),
        ("a.mkv", "ffv1", "bgra"),
        ("a.png", None, None),
    ],
)
def test_alpha_is_shown_over_the_background(tmp_path, name, codec, pix_fmt):
    if codec:
        write_planes(
            tmp_path / name, side_by_side(CUTOUT), pix_fmt, codec, {"auto-alt-ref": "0", "g": "2"}
        )
    else:
        Image.fromarray(side_by_side(CUTOUT)[0]).save(tmp_path / name)
    operator = {"main_data_operator": ops.default_video_operator(tmp_path)}
    for options, ground in (({}, (255, 255, 255)), ({"background": (0, 0, 255)}, (0, 0, 255))):
        expected = np.array([(200, 0, 0), np.add((200, 0, 0), ground) / 2, ground])
        frames = [zoo.open_video(tmp_path / name, **options).read([3 * bool(codec)])[0]]
        for how in (RAW, operator):
            frames += [
                zoo.load("unified", tmp_path, default_caption="", **how, **options)[0]["video"][-1]
            ]
        assert np.abs([colours_of(frame, 3) - expected for frame in frames]).max() <= 8


def test_the_ycgco_matrix(tmp_path):
    r, g, b = PATCHES.T
    planes = np.stack([g / 2 + (r + b) / 4, g / 2 - (r + b) / 4 + 128, (r - b) / 2 + 128], 1)
    frames = side_by_side(planes.round().astype(np.uint8))
    path = write_planes(
        tmp_path / "a.mp4",
        frames,
        "yuv444p",
        "libx264",
        {"qp": "0", "x264-params": "colormatrix=YCgCo:fullrange=on"},
    )
    for size in (None, (16, 96)):
        assert np.abs(colours_of(zoo.open_video(path).read([0], size)[0]) - PATCHES).max() <= 3


@pytest.mark.parametrize(
    "options", [{"picture": "seen"}, {"background": "red"}, {"background": (0, 0, 256)}]
)
def test_wrong_values(clip, options):
    for call in (
        lambda: zoo.open_video(clip, **options),
        lambda: zoo.load("t2v", clip.parent, **options),
    ):
        with pytest.raises(zoo.OptionError, match=next(iter(options))):
            call()

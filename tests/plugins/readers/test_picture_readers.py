import numpy as np
import pytest
from PIL import Image, ImageOps, ImageSequence

import zoo
from tests.support import pattern, plain_decode, real, write
from zoo_kit.readers import ClipWriter
from zoo_plugins.readers import _jpeg

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


def read_all(path, reader=None):
    with zoo.open_video(path, reader) as video:
        return video.read(range(video.info.num_frames))


def over_white(image):
    rgba = np.asarray(ImageOps.exif_transpose(image).convert("RGBA")) / 255
    return (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:]) * 255


def animation(path, frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, **options)
    return path


@pytest.mark.parametrize(
    "name",
    [
        "dispose_bgnd.gif",
        "dispose_prev.gif",
        "hopper.gif",
        "iss634.gif",
        "transparent.gif",
        "transparent.webp",
        "hopper.jpg",
        "hopper_gray.jpg",
        "hopper_orientation_6.jpg",
        "hopper_orientation_8.jpg",
        "pil123rgba.png",
        "pil_sample_cmyk.jpg",
        "blend_op_over.png",
    ],
)
def test_real_pictures_in_any_order(name):
    with Image.open(real(f"images/{name}")) as image:
        skip = int(bool(image.info.get("default_image")))
        expected = [over_white(frame) for frame in ImageSequence.Iterator(image)][skip:]
    with zoo.open_video(real(f"images/{name}")) as video:
        assert video.info.num_frames == len(expected)
        for index in np.random.default_rng(0).permutation(len(expected)):
            assert np.abs(video.read([index])[0] - expected[index]).max() <= 1


def test_a_real_16_bit_picture_is_scaled():
    values = np.asarray(Image.open(real("images/i_trns.png")))
    expected = np.where(values == 255, 255, values / 257)
    assert np.abs(read_all(real("images/i_trns.png"))[0, ..., 1] - expected).max() <= 0.5


def test_16_bit_values_are_scaled(tmp_path):
    Image.fromarray(np.array([[0, 257, 32896, 65535]], np.uint16)).save(tmp_path / "a.png")
    assert read_all(tmp_path / "a.png")[0, 0].tolist() == [[v] * 3 for v in (0, 1, 128, 255)]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_exif_orientation(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    stored = pattern(1, 32, 48)[0]
    Image.fromarray(stored).save(tmp_path / f"a.{suffix}", exif=exif)
    assert (
        np.abs(read_all(tmp_path / f"a.{suffix}")[0] - np.rot90(stored, -1).astype(int)).mean() < 8
    )


@pytest.mark.parametrize(("disposal", "left"), [(1, RED), (2, WHITE)])
def test_disposal_and_transparency(tmp_path, disposal, left):
    frames = [Image.new("P", (12, 4)) for _ in range(2)]
    for number, frame in enumerate(frames):
        frame.putpalette([0, 0, 0, *RED, *GREEN])
        frame.paste(number + 1, (4 * number, 0, 4 * number + 4, 4))
    options = {"disposal": disposal, "optimize": False, "transparency": 0}
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:], **options)
    with zoo.open_video(tmp_path / "a.gif") as video:
        second, first = (video.read([index])[0, 0, ::4].tolist() for index in (1, 0))
    assert first == [list(RED), list(WHITE), list(WHITE)]
    assert second == [list(left), list(GREEN), list(WHITE)]


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_time_comes_from_the_delays(tmp_path, suffix):
    frames = np.array([RED, GREEN, BLUE], np.uint8)[:, None, None].repeat(8, 1).repeat(8, 2)
    path = animation(tmp_path / f"a.{suffix}", frames, duration=[40, 0, 160], lossless=True)
    with zoo.open_video(path) as video:
        assert np.allclose(video.info.timestamps, [0, 0.04, 0.14])
        assert video.info.fps == pytest.approx(10)
        assert np.array_equal(video.read([2, 0, 2, 1]), frames[[2, 0, 2, 1]])
    with pytest.raises(zoo.DecodeError, match="reader='gif'"):
        zoo.open_video(path, "image")


def test_content_wins_over_a_wrong_extension(tmp_path, clip):
    gif = animation(tmp_path / "a.gif", pattern(3))
    expected = read_all(gif)
    assert np.array_equal(read_all(gif.rename(tmp_path / "a.mp4")), expected)
    for name in ("b.gif", "b.jpg", "b", "b.xyz"):
        assert np.array_equal(
            read_all(write(tmp_path / name, clip.read_bytes())), plain_decode(clip)
        )


def test_a_folder_is_in_natural_order_and_decodes_only_what_is_wanted(tmp_path, monkeypatch):
    frames = pattern(12)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"frame_{number}.{'PNG' if number % 2 else 'bmp'}")
    for stray in ("actions.txt", "._frame_1.png", "flow_x_00001.jpg"):
        write(tmp_path / stray, "stray")
    decoded, write_frame = [], ClipWriter.write
    monkeypatch.setattr(ClipWriter, "write", lambda *a: decoded.append(a[1]) or write_frame(*a))
    with zoo.open_video(tmp_path) as video:
        assert video.info == zoo.VideoInfo(12, 30, 48, 64)
        assert np.array_equal(video.read([11, 2, 2]), frames[[11, 2, 2]])
    assert decoded == [2, 11]


def test_frames_of_another_size_are_scaled_to_the_first(tmp_path):
    Image.new("RGB", (8, 6), RED).save(tmp_path / "1.png")
    Image.new("RGB", (20, 20), BLUE).save(tmp_path / "2.png")
    assert (read_all(tmp_path)[1] == np.full((6, 8, 3), BLUE)).all()


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "still.png", "grey.png", "jpg"])
@pytest.mark.parametrize("damage", ["cut", "hole"])
def test_damage(tmp_path, suffix, damage):
    frames = np.random.default_rng(0).integers(256, size=(5, 48, 64, 3), dtype=np.uint8)
    path = tmp_path / f"a.{suffix}"
    if suffix in ("gif", "png", "webp"):
        animation(path, frames, duration=40)
    else:
        Image.fromarray(frames[0, ..., 0] if "grey" in suffix else frames[0]).save(path)
    data, middle = path.read_bytes(), path.stat().st_size // 2
    length = middle // 2
    write(
        path, data[:middle] + (bytes(length) + data[middle + length :] if damage == "hole" else b"")
    )
    with pytest.raises(zoo.DecodeError, match=path.name):
        read_all(path)


def test_a_flat_jpeg_is_no_hole(tmp_path):
    Image.new("RGB", (800, 800), "grey").save(tmp_path / "a.jpg", optimize=True)
    assert bytes(256) in (tmp_path / "a.jpg").read_bytes()
    assert (read_all(tmp_path / "a.jpg") == 128).all()


def test_kinetics_frame_lists(tmp_path):
    frames = pattern(9)
    (tmp_path / "rawframes_val/yoga/a b").mkdir(parents=True)
    for number, frame in enumerate(frames, 1):
        Image.fromarray(frame).save(
            tmp_path / f"rawframes_val/yoga/a b/img_{number:05}.jpg", quality=98
        )
    write(tmp_path / "kinetics400_val_list_rawframes.txt", "yoga/a b 9 398\n")
    options = {
        "num_frames": 3,
        "stride": 1,
        "scale": 48,
        "size": 48,
        "output": "uint8",
        "layout": "THWC",
    }
    sample = zoo.load("kinetics400", tmp_path, **options)[0]
    assert (sample["label_name"], sample["frame_indices"].tolist()) == ("yoga", [3, 4, 5])
    assert np.abs(sample["video"].numpy() - frames[3:6, :, 8:56].astype(int)).mean() < 4


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"subsampling": 0, "quality": 100},
        {"subsampling": 1, "optimize": True, "comment": "a remark"},
        {"progressive": True},
        {"restart_marker_rows": 1},
        {"keep_rgb": True},
    ],
)
def test_jpegs_have_the_pixels_that_pillow_gives(tmp_path, mode, options):
    Image.fromarray(pattern(1, 49, 67)[0]).convert(mode).save(tmp_path / "a.jpg", **options)
    with Image.open(tmp_path / "a.jpg") as image:
        assert np.array_equal(read_all(tmp_path / "a.jpg")[0], image.convert("RGB"))


def test_a_jpeg_with_changed_bytes_fares_as_it_does_in_pillow(tmp_path):
    """It is the second frame, as the first is opened for its size."""
    Image.fromarray(pattern(1)[0]).save(tmp_path / "0.jpg")
    whole, rng, refused = (tmp_path / "0.jpg").read_bytes(), np.random.default_rng(0), 0
    for number in range(300):
        data = bytearray(whole)
        data[rng.integers(2, len(data))] = rng.choice([0, 1, 255, 217])
        write(tmp_path / "1.jpg", bytes(data if number % 5 else data[: rng.integers(3, len(data))]))
        try:
            with Image.open(tmp_path / "1.jpg") as image:
                expected = np.asarray(image.convert("RGB"))
        except (OSError, SyntaxError):
            refused += 1
            with pytest.raises(zoo.DecodeError, match=r"1\.jpg"):
                read_all(tmp_path)
            continue
        frames = read_all(tmp_path)
        assert expected.shape != frames[1].shape or np.array_equal(frames[1], expected)
    assert 60 <= refused < 200


@pytest.mark.parametrize("reader", ["gif", "image"])
def test_the_wrong_reader_is_not_the_files_fault(clip, reader):
    with pytest.raises(zoo.DecodeError, match="reader='pyav'") as caught:
        zoo.open_video(clip, reader)
    assert caught.value.kind == "unsupported"


@pytest.mark.parametrize("subsampling", ["4:2:0", "4:2:2", "4:4:4"])
@pytest.mark.parametrize("shape", [(256, 448), (241, 323)])
def test_scaled_jpegs_are_pillows_within_rounding(tmp_path, subsampling, shape):
    blocks = np.random.default_rng(0).integers(50, 200, (2, 37, 64, 3), np.uint8)
    for number, frame in enumerate(blocks.repeat(7, 1).repeat(7, 2)):
        image = Image.fromarray(frame[: shape[0], : shape[1]])
        image.save(tmp_path / f"{number}.jpg", quality=80 + 10 * number, subsampling=subsampling)
    images = [Image.open(tmp_path / f"{number}.jpg") for number in range(2)]
    with zoo.open_video(tmp_path) as video:
        assert np.array_equal(video.read([0, 1]), images)
        for size in ((224, 300), (500, 600), (40, 70)):
            expected = [x.resize(size[::-1], Image.Resampling.BILINEAR) for x in images]
            errors = np.abs(video.read([0, 1], size) - np.array(expected, int))
            assert errors.mean() < 0.6
            assert errors.max() <= 4


@pytest.mark.parametrize("comment", [b"CS=ITU601", b"Intel(R) JPEG Library, version 1,5,4,36"])
def test_a_jpegs_comment_changes_no_pixel(tmp_path, comment):
    image = Image.fromarray(pattern(1, 240, 320)[0])
    image.save(tmp_path / "0.jpg", comment=comment)
    image.save(tmp_path / "1.jpg")
    with zoo.open_video(tmp_path) as video:
        first, second = video.read([0, 1], (200, 300)).astype(int)
    assert np.abs(first - second).max() <= 3


@pytest.mark.parametrize("size", [None, (200, 300), (30, 40)])
def test_a_cut_jpeg_is_refused_at_any_size(tmp_path, size):
    Image.fromarray(pattern(1, 240, 320)[0]).save(tmp_path / "0.jpg")
    data = (tmp_path / "0.jpg").read_bytes()
    write(tmp_path / "1.jpg", data[: len(data) // 2])
    with zoo.open_video(tmp_path) as video, pytest.raises(zoo.DecodeError, match=r"1\.jpg"):
        video.read([0, 1], size)


@pytest.mark.parametrize("has_simplejpeg", [True, False])
def test_whole_jpegs_reach_every_place_that_wants_them(tmp_path, monkeypatch, has_simplejpeg):
    if not has_simplejpeg:
        monkeypatch.setattr(_jpeg, "simplejpeg", None)
    for number, frame in enumerate(pattern(3)):
        Image.fromarray(frame).save(tmp_path / f"{number}.jpg")
    expected = np.stack([Image.open(tmp_path / f"{number}.jpg") for number in range(3)])
    other_shape = Image.fromarray(pattern(1, 64, 48)[0])  # It has as many bytes as those.
    other_shape.save(tmp_path / "3.jpg")
    scaled = Image.open(tmp_path / "3.jpg").resize((64, 48), Image.Resampling.BILINEAR)
    whole = zoo.View.whole(48, 64)
    with zoo.open_video(tmp_path) as video:
        assert np.array_equal(video.read([2, 0, 2, 1]), expected[[2, 0, 2, 1]])
        assert np.abs(video.read([3]) - np.array(scaled, int)).max() <= 2
        outs = np.zeros((3, 2, 48, 64, 3), np.uint8)
        video.write_views([([0, 1], whole.flipped(), outs[0])])
        video.write_views([([0, 1], whole, outs[1]), ([1, 2], whole, outs[2])])
    assert np.array_equal(outs, [expected[:2, :, ::-1], expected[:2], expected[1:]])

"""AVA's boxes and DAVIS's masks lie on what they mark, in the right frames."""

import numpy as np
import pytest
from PIL import Image

import zoo
from tests.support import encode, frame_folder, write
from zoo.testing import frame_numbers, numbered_frames

AS_IT_IS = {"transform": zoo.transform("flip", p=0), "output": "uint8", "layout": "T H W C"}
LINES = (
    "film,0904,0.25,0.25,0.5,0.75,80,0\nfilm,0905,0.1,0.1,0.2,0.2,1,0\n"
    "film,0904,0.5,0.0,1.0,1.0,12,1\nfilm,0904,0.25,0.25,0.5,0.75,1,0\n"
)


@pytest.fixture
def ava(tmp_path):
    write(tmp_path / "annotations/ava_val_v2.2.csv", LINES)
    return tmp_path


@pytest.mark.parametrize("fps", [30, 25, 24])
def test_a_clip_of_ava_is_centred_on_its_keyframe_at_any_rate(ava, fps):
    encode(ava / "videos_15min/film.mkv", numbered_frames(200), fps=fps)
    sample = zoo.load("ava", ava, split="val", **AS_IT_IS)[0]
    times = np.array(frame_numbers(sample["video"])) / fps
    assert (times[16], sample["timestamp"], sample["video_id"]) == (4, 904, "film")
    assert np.abs(times - (4 + np.arange(-16, 16) / 15)).max() <= 0.5 / fps + 1e-3


def test_a_whole_film_starts_at_zero(ava):
    encode(ava / "videos/film.mp4", numbered_frames(910, 24, 32), fps=1)
    sample = zoo.load("ava", ava, split="val", **AS_IT_IS)[1]
    assert frame_numbers(sample["video"])[16] == 905


def test_avas_frames_start_at_second_900(ava):
    frame_folder(ava / "rawframes/film", range(200))
    sample = zoo.load("ava", ava, split="val", augment=True, **AS_IT_IS)[0]
    assert sample["video"][:, 0, 0, 0].tolist() == list(range(88, 152, 2))


def test_frames_of_other_videos_start_at_zero(ava):
    frame_folder(ava / "rawframes/film", range(200))
    write(ava / "annotations/ava_val_v2.2.csv", LINES.replace(",090", ","))
    sample = zoo.load("ava", ava, split="val", **AS_IT_IS)[0]
    assert sample["video"][16, 0, 0, 0] == 4 * 30


@pytest.mark.parametrize("rest", [",0.98", ",1", "-1,0.5", ",9e-05"])
def test_a_detectors_boxes_have_no_action(ava, rest):
    frame_folder(ava / "frames/film", range(200))
    lines = f"film,0902,0.25,0.25,0.5,0.75,{rest}\nfilm,0902,0.5,0.0,1.0,1.0,12,1\n"
    write(ava / "annotations/ava_val_v2.2.csv", lines)
    (sample,) = zoo.load("ava", ava, split="val", **AS_IT_IS)
    assert sample["boxes"].tolist() == [[8, 8, 16, 24], [16, 0, 32, 32]]
    assert sample["label"].nonzero().tolist() == [[1, 11]]


def test_a_film_that_ends_before_its_keyframe_is_an_error(ava, place):
    with pytest.raises(zoo.MetadataError, match=r"film\.mp4: its row is at 904\.000 s"):
        zoo.load("ava", place(ava, "videos/film.mp4"), split="val")[0]


def test_lines_of_one_box_are_merged_and_excluded_keyframes_left_out(ava):
    frame_folder(ava / "frames/film", range(200))
    write(ava / "annotations/ava_val_excluded_timestamps_v2.2.csv", "film,0905\n")
    (sample,) = zoo.load("ava", ava, split="val", **AS_IT_IS)
    assert sample["boxes"].tolist() == [[8, 8, 16, 24], [16, 0, 32, 32]]
    assert sample["label"].shape == (2, 80)
    assert sample["label"].nonzero().tolist() == [[0, 0], [0, 79], [1, 11]]


def test_a_copy_takes_along_what_lies_beside_the_chosen_table(ava, place):
    write(ava / "annotations/ava_val_excluded_timestamps_v2.2.csv", "film,0905\n")
    root, table = place(ava / "root", "videos_15min/film.mp4"), ava / "annotations/ava_val_v2.2.csv"
    zoo.prepare("ava", root, ava / "fast", split="val", annotations=table, workers=1)
    assert zoo.load("ava", ava / "fast").table["timestamp"].tolist() == [904]
    with pytest.raises(zoo.OptionError, match="root must be above"):
        zoo.load("ava", root / "videos_15min", split="val", annotations=table)


def test_a_line_with_no_box_is_a_keyframe_with_nobody(ava):
    frame_folder(ava / "frames/film", range(200))
    write(ava / "annotations/ava_val_v2.2.csv", f"film,0903\nfilm,0904,,,,,,\n{LINES}")
    found = [(x["timestamp"], len(x["boxes"])) for x in zoo.load("ava", ava, split="val")]
    assert found == [(903, 0), (904, 2), (905, 1)]


def test_avas_test_split_has_no_boxes(tmp_path):
    frame_folder(tmp_path / "frames/film", range(100))
    write(tmp_path / "annotations/ava_test_v2.1.txt", "film\n")
    write(tmp_path / "annotations/ava_included_timestamps_v2.1.txt", "0902\n")
    (sample,) = zoo.load("ava", tmp_path, split="test")
    assert (sample["boxes"].shape, sample["label"].shape) == ((0, 4), (0, 80))


def test_boxes_follow_scaling_crop_and_flip(ava):
    frames = np.zeros((160, 96, 128, 3), np.uint8)
    frames[:, 24:72, 32:64] = 255
    encode(ava / "videos_15min/film.mp4", frames)
    options = {"split": "val", "augment": True, "scale": 64, "size": 56, "output": "uint8"}
    for seed in range(6):
        sample = zoo.load("ava", ava, seed=seed, **options)[0]
        y, x = (sample["video"][0, 16] > 127).numpy().nonzero()
        lit = [x.min(), y.min(), x.max() + 1, y.max() + 1]
        np.testing.assert_allclose(sample["boxes"][0], lit, atol=1)


def test_boxes_in_pixels_are_refused(tmp_path):
    write(
        tmp_path / "ava_train_v2.2.csv", "film,0902,0.1,0.1,0.2,0.2,1,0\nfilm,0902,9,9,50,70,1,0\n"
    )
    with pytest.raises(zoo.MetadataError, match=r"line 2.*shares of the width"):
        zoo.load("ava", tmp_path)


def write_sequence(root, listed, masks=12, size="480p"):
    """Each id has its own grey in the frames, and all ids have one colour in the palette."""
    ids = np.zeros((12, 48, 80), np.uint8)
    for number, frame in enumerate(ids):
        frame[8:24, 4 * number : 4 * number + 16], frame[32:, 40:], frame[:4, 64:] = 1, 2, 255
    for kind in ("JPEGImages", "Annotations"):
        (root / kind / size / "car").mkdir(parents=True)
    for number, frame in enumerate(ids):
        grey = (80 * frame.clip(max=3)).astype(np.uint8)
        Image.fromarray(grey).save(root / f"JPEGImages/{size}/car/{number:05}.jpg", quality=98)
        if number < masks:
            (mask := Image.fromarray(frame)).putpalette([9] * 768)
            mask.save(root / f"Annotations/{size}/car/{number:05}.png")
    write(root / "ImageSets" / listed, "car\n")
    return ids


def test_davis_gives_the_palettes_indices_from_the_first_frame(tmp_path):
    ids = write_sequence(tmp_path / "DAVIS", "2017/val.txt", size="Full-Resolution")
    (sample,) = zoo.load("davis", tmp_path, split="val", **AS_IT_IS)
    assert (sample["frame_indices"].tolist(), sample["video_name"]) == ([*range(8)], "car")
    assert np.array_equal(sample["mask"], ids[:8])


def test_masks_follow_the_frames_scaling_crop_and_flip(tmp_path):
    write_sequence(tmp_path, "2017/train.txt")
    starts = set()
    for seed in range(6):
        (sample,) = zoo.load("davis", tmp_path, seed=seed, scale=64, size=56, output="uint8")
        agrees = (sample["video"][0] / 80).round() == sample["mask"].clip(max=3)
        assert agrees.float().mean() > 0.96
        assert set(sample["frame_indices"].diff().tolist()) == {1}
        starts.add(sample["frame_indices"][0].item())
    assert len(starts) > 1


def test_a_frame_with_no_mask_is_void(tmp_path):
    ids = write_sequence(tmp_path, "2017/test-dev.txt", masks=1)
    (sample,) = zoo.load("davis", tmp_path, split="test", **AS_IT_IS)
    assert np.array_equal(sample["mask"][0], ids[0])
    assert (sample["mask"][1:] == 255).all()


@pytest.mark.parametrize("listed", ["2016/val.txt", "480p/val.txt", "2017/val.txt"])
def test_a_black_and_white_mask_is_one_object(tmp_path, listed):
    ids = write_sequence(tmp_path, listed)
    Image.fromarray(np.uint8(255) * (ids[0] == 1)).save(tmp_path / "Annotations/480p/car/00000.png")
    (sample,) = zoo.load("davis", tmp_path, split="val", **AS_IT_IS)
    assert np.array_equal(sample["mask"][0], ids[0] == 1)


@pytest.mark.parametrize("listed", ["2016/val.txt", "480p/val.txt"])
def test_the_lists_of_2016_in_the_download_of_2017_give_one_object(tmp_path, listed):
    ids = write_sequence(tmp_path, listed)
    (sample,) = zoo.load("davis", tmp_path, split="val", year=2016, **AS_IT_IS)
    assert np.array_equal(sample["mask"], np.where(ids == 2, 1, ids)[:8])


def test_a_mask_beyond_the_last_frame_is_named(tmp_path):
    write_sequence(tmp_path, "2017/val.txt")
    (tmp_path / "JPEGImages/480p/car/00011.jpg").unlink()
    with pytest.raises(
        zoo.MetadataError, match="car has an image with the number 11.* from 0 to 10"
    ):
        zoo.load("davis", tmp_path, split="val")[0]

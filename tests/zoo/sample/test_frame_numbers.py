"""Masks, second folders and annotations find a frame by the number in its name."""

import pytest
from PIL import Image

import zoo
from tests.support import write
from zoo import fields
from zoo_kit import media


def every_frame(info, rng):
    return range(info.num_frames)


EVERY_FRAME = {"sampler": every_frame, "size": 16, "output": "uint8"}


def folder(path, numbers, form="{:05d}.png"):
    """Each image's grey level is its number."""
    path.mkdir(parents=True)
    for number in numbers:
        Image.new("L", (16, 16), number).save(path / form.format(number))


def load(root, frames, others, field):
    folder(root / "frames", frames, "cam2_{}_v1.png")
    folder(root / "others", others)
    rows = [{"path": "frames", "other": "others"}]
    return zoo.load("clips", root, metadata=rows, fields={"other": field}, **EVERY_FRAME)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["7.png"], [7]),
        (["a_08.jpg", "a_09.jpg", "a_10.jpg"], [8, 9, 10]),
        (["v2_0_rgb8.jp2", "v2_5_rgb8.jp2", "v2_15_rgb8.jp2"], [0, 5, 15]),
        (["a.png", "b.png"], None),
        (["a_1.png", "b_1.png"], None),
        (["1.png", "cover.png", "9.png"], None),
    ],
)
def test_the_numbers_in_names(names, expected):
    numbers = media.numbers_in(names)
    assert (numbers and list(numbers)) == expected


@pytest.mark.parametrize(
    ("frames", "masks", "fill", "expected"),
    [
        ([1, 2, 3, 4], [1, 3], 99, [1, 99, 3, 99]),
        ([0, 5, 10, 20], [5, 20], 99, [99, 5, 99, 20]),
        ([0, 5, 10], [], 99, [99, 99, 99]),
        ([0, 1, 3], [0, 1, 2, 3], None, [0, 1, 3]),
        ([1, 2, 3], [0, 1, 2], None, [0, 1, 2]),
        ([0, 5, 10], [0, 1, 2], 99, [0, 1, 2]),
        ([100, 133, 167], [0, 1, 2], None, [0, 1, 2]),
    ],
)
def test_a_mask_goes_with_the_frame_of_its_number(tmp_path, frames, masks, fill, expected):
    sample = load(tmp_path, frames, masks, fields.Mask("other", fill=fill))[0]
    assert sample["frame_indices"].tolist() == list(range(len(frames)))
    assert sample["other"][:, 0, 0].tolist() == expected


@pytest.mark.parametrize("field", [fields.Mask("other"), fields.Frames("other")])
@pytest.mark.parametrize(
    ("frames", "others", "cause"),
    [
        ([0, 1, 2, 4], [0, 1, 3, 4], "the number 3, and no frame"),
        ([0, 1, 2], [0, 1, 2, 3, 4, 5], "the number 3, and no frame"),
        ([0, 5, 10], [0, 10], "none has the number 5"),
    ],
)
def test_numbers_that_disagree_are_refused(tmp_path, field, frames, others, cause):
    with pytest.raises(zoo.MetadataError, match=cause):
        load(tmp_path, frames, others, field)[0]


def test_a_prepared_copy_keeps_the_numbers(tmp_path):
    dataset = load(tmp_path / "data", [2, 4, 8], range(2, 9), fields.Frames("other"))
    chosen = {"other": fields.Frames("other"), "mask": fields.Mask("other", fill=99)}
    copy = zoo.prepare(dataset.with_options(fields=chosen), tmp_path / "copy", workers=1)
    sample = zoo.load("clips", copy, fields=chosen, **EVERY_FRAME)[0]
    assert sample["other"][0, :, 0, 0].tolist() == sample["mask"][:, 0, 0].tolist() == [2, 4, 8]


def epic_kitchens(root, *actions):
    folder(root / "P01/rgb_frames/P01_101", [*range(1, 11), *range(31, 61)], "frame_{:010d}.png")
    lines = [
        "narration_id,video_id,start_timestamp,stop_timestamp,start_frame,stop_frame,"
        "narration,verb_class,noun_class"
    ]
    lines += [
        f"a,P01_101,00:00:00.80,00:00:01.12,{start},{stop},lift,3,3" for start, stop in actions
    ]
    return write(root / "EPIC_100_train.csv", "\n".join(lines)).parent


def test_an_actions_frames_after_a_gap(tmp_path):
    root = epic_kitchens(tmp_path / "data", (41, 48), (57, 61))
    copy = zoo.prepare("epic-kitchens-100", root, tmp_path / "copy", workers=1, size=16, scale=16)
    for place in (root, copy):
        dataset = zoo.load("epic-kitchens-100", place, scale=16, **EVERY_FRAME)
        assert [x["frame_indices"].tolist() for x in dataset] == [
            [*range(20, 28)],
            [*range(36, 40)],
        ]
    windows = zoo.load("epic-kitchens-100", root, window_frames=4, **EVERY_FRAME)
    assert [x["video"][0, 0, 0, 0] for x in windows] == [41, 45, 57]


@pytest.mark.parametrize("action", [(12, 20), (5, 35), (55, 70)])
def test_an_action_whose_frames_are_absent(tmp_path, action):
    with pytest.raises(zoo.MetadataError, match=f"asks for frames {action[0]} to {action[1]}"):
        zoo.load("epic-kitchens-100", epic_kitchens(tmp_path, action))[0]

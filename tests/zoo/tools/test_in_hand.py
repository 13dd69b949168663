import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from tests.support import encode, pattern

PIXELS = torch.from_numpy(pattern(6))
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def normalised(mean, std):
    return (PIXELS / 255 - torch.tensor(mean)) / torch.tensor(std)


def error(strip, expected=PIXELS):
    return np.abs(np.stack(strip.frames).astype(int) - np.asarray(expected)).max()


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 0, 1, 2), (0, 3, 1, 2), (3, 1, 2, 0)])
@pytest.mark.parametrize("length", [1, 3, 6])
def test_layouts(order, length):
    pixels = PIXELS[:length] // torch.tensor([1, 2, 3], dtype=torch.uint8)
    (strip,) = zoo.preview(pixels.permute(order)).strips
    assert error(strip, pixels) == 0


@pytest.mark.parametrize(
    "statistics", [(0, 1), (0.5, 0.5), (0.45, 0.225), (0, 1 / 255), IMAGENET, CLIP]
)
def test_the_usual_statistics_are_undone(statistics):
    clip = normalised(*statistics).requires_grad_()
    assert error(zoo.preview({"pixel_values": clip}).strips[0]) == 0


def test_values_between_the_levels():
    assert error(zoo.preview(normalised(0.5, 0.5).bfloat16()).strips[0]) <= 1
    assert error(zoo.preview(normalised(*IMAGENET).half()).strips[0]) <= 12


def test_what_is_given_is_not_guessed():
    clip = normalised(0.1, 3.0).permute(2, 1, 0, 3)
    assert error(zoo.preview(clip, layout="W H T C", mean=0.1, std=3).strips[0]) == 0


def test_a_batch_looks_like_its_dataset(tmp_path):
    rows = [{"path": encode(tmp_path / f"{x}.mp4", 20).name, "label": x} for x in "ab"]
    crop = zoo.transform("random-crop", size=16)
    views = {"global": (1, zoo.transform("random-crop", size=32)), "local": (2, crop)}
    dataset = zoo.load("clips", tmp_path, metadata=rows, views=views, num_frames=4, seed=0)
    expected = zoo.preview(dataset).strips
    batch = zoo.collate([dataset[0], dataset[1]])
    strips = zoo.preview(batch, out=tmp_path / "batch.png").strips
    assert Image.open(tmp_path / "batch.png").height > 6 * 120
    for strip, other in zip(strips + zoo.preview(dataset[1]).strips, expected + expected[3:]):
        assert error(strip, np.stack(other.frames)) == 0
        assert (strip.text, strip.notes) == (other.text, other.notes)
    assert len(strips) == 6


def test_ragged_clips_with_captions():
    batch = {"clips": [PIXELS, PIXELS[:2, :20]], "caption": ["one", "two"]}
    strips = zoo.preview(batch).strips
    assert [(len(x.frames), x.text) for x in strips] == [(6, "one"), (2, "two")]


def test_a_pair_of_clips_and_labels():
    strips = zoo.preview((torch.stack([PIXELS, PIXELS]), torch.tensor([4, 7]))).strips
    assert [strip.text for strip in strips] == ["label (4)", "label (7)"]


@pytest.mark.parametrize("value", [{}, [], {"boxes": torch.zeros(2, 8, 3, 4)}, torch.zeros(5)])
def test_nothing_to_show(value):
    with pytest.raises(zoo.OptionError, match="no frames"):
        zoo.preview(value)


def test_mixed_and_smoothed_labels():
    batch = {"pixel_values": PIXELS[None], "labels": torch.tensor([[0.02, 0.66, 0.02, 0.3]])}
    assert zoo.preview(batch).strips[0].text == "label (1), label (3)"

"""Fields follow torchvision's v2 flips, crops and resizes, which keep their own draws and pixels."""

import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from zoo import fields

v2 = pytest.importorskip("torchvision.transforms.v2")
tv_tensors = pytest.importorskip("torchvision.tv_tensors")

HEIGHT, WIDTH, BOX = 61, 80, [22, 14, 50, 36]
ROW = {"path": "frames", "mask": "masks", "boxes": [BOX]}
FIELDS = {
    "mask": fields.Mask("mask"),
    "boxes": fields.Boxes("boxes"),
    "again": fields.Frames("path"),
}
FOLLOWED = [
    v2.RandomHorizontalFlip(),
    v2.RandomVerticalFlip(),
    v2.CenterCrop((40, 51)),
    v2.RandomCrop(48),
    v2.RandomCrop(48, pad_if_needed=True),
    v2.RandomResizedCrop((70, 50), scale=(0.5, 1)),
    v2.RandomCrop((HEIGHT, WIDTH), padding=4),
    v2.RandomCrop(50, padding=(9, 3), fill=(0, 90, 200)),
    v2.Compose([v2.RandomCrop(70, pad_if_needed=True), v2.Resize((HEIGHT, WIDTH))]),
    v2.CenterCrop(70),
    v2.CenterCrop((49, 89)),
    v2.Pad(3),
    v2.Pad((1, 2, 3, 4), fill=20),
    v2.Compose([v2.CenterCrop(20), v2.Pad([7, 5])]),
    v2.RandomZoomOut(side_range=(1, 2)),
    v2.Resize(40),
    v2.RandomShortestSize([50, 70]),
    v2.RandomApply([v2.RandomVerticalFlip(1), v2.Resize(50), v2.RandomCrop(44), v2.Resize(60)]),
    v2.RandomChoice([v2.RandomHorizontalFlip(1), v2.RandomCrop(50)]),
    v2.RandomOrder([v2.RandomVerticalFlip(), v2.RandomHorizontalFlip(), v2.RandomCrop(50)]),
    v2.Compose(
        [v2.Compose([v2.RandomResizedCrop(32)]), v2.Lambda(lambda x: x), v2.RandomHorizontalFlip()]
    ),
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("scene")
    ids = np.zeros((HEIGHT, WIDTH), np.uint8)
    ids[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 1
    for folder, level in (("frames", 255), ("masks", 1)):
        (root / folder).mkdir()
        for number in range(2):
            Image.fromarray(ids * level).save(root / folder / f"{number}.png")
    return root


def load(root, step, **options):
    options = {"fields": FIELDS, "num_frames": 2, "output": "uint8", "seed": 0, **options}
    return zoo.load("clips", root, metadata=[ROW] * 6, transform=step, **options)


@pytest.mark.parametrize("step", FOLLOWED, ids=lambda step: type(step).__name__)
def test_fields_move_as_torchvisions_own_boxes_and_masks_do(root, step):
    expected = []

    def with_a_box(frames):
        """A plain function gets the same seeds as the step itself would."""
        box = tv_tensors.BoundingBoxes(
            [BOX], format="XYXY", canvas_size=(HEIGHT, WIDTH), dtype=torch.float32
        )
        frames, box = step(frames, box)
        expected.append(box.as_subclass(torch.Tensor))
        return frames

    for sample, plain in zip(load(root, step), load(root, with_a_box, fields=None), strict=True):
        assert torch.equal(sample["video"], plain["video"])
        torch.testing.assert_close(sample["boxes"], expected[-1], atol=1e-3, rtol=0)
        levels = sample["video"][0]
        assert sample["mask"][levels > 230].all()
        assert not sample["mask"][levels < 25].any()
        assert (sample["again"].int() - sample["video"]).abs().float().mean() < 1


def test_several_views_that_are_upside_down(root):
    chain = zoo.transform("random-crop", size=50) >> v2.RandomVerticalFlip(1)
    sample = load(root, chain, views=3)[0]
    assert torch.equal(sample["again"], sample["video"])
    assert torch.equal(sample["mask"] == 1, sample["video"][:, 0] == 255)


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomAffine((10, 10)),
        v2.RandomRotation(5),
        v2.Compose([v2.RandomRotation(10), v2.RandomResizedCrop(48)]),
        v2.RandomCrop((HEIGHT, WIDTH), padding=2, padding_mode="reflect"),
        v2.Compose([v2.Pad(9, padding_mode="edge"), v2.Resize((HEIGHT, WIDTH))]),
        v2.Compose([v2.RandomHorizontalFlip(), v2.RandomPerspective()]),
    ],
    ids=lambda step: type(step).__name__,
)
def test_warps_and_padding_with_the_frames_own_pixels_are_refused(root, step):
    with pytest.raises(zoo.OptionError, match=f"{type(step).__name__}(?s:.*)cannot follow"):
        load(root, step)[0]


def test_colours_may_change_around_an_unknown_step(root):
    colours = [v2.GaussianBlur(9, (0.1, 2)), v2.ColorJitter(0.4, 0.4), v2.RandomSolarize(128)]
    crop = v2.RandomResizedCrop(24, scale=(0.7, 1))
    for steps in (colours, [crop, *colours, v2.RandomErasing()]):
        assert load(root, v2.Compose([*steps, v2.Lambda(torch.clone)]))[0]["mask"].any()

"""Buckets, prepared copies and fields, with a chain that starts with `rand-augment`."""

import numpy as np
import pytest
import torch

import zoo
from tests.support import encode, pattern, plain_decode
from zoo import fields

SIZES = [(192, 256), (240, 200), (200, 200)]
CROP = zoo.transform("random-resized-crop", size=32, scale=(0.3, 1))
CHAIN = zoo.transform("rand-augment") >> CROP >> zoo.transform("flip")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sizes")
    for number, size in enumerate(SIZES):
        encode(root / f"{number}.mp4", pattern(2, *size))
    return root


def options(transform):
    rows = [{"path": f"{number}.mp4", "boxes": [[80, 70, 120, 130]]} for number in range(3)]
    boxes = {"boxes": fields.Boxes("boxes")}
    return {"metadata": rows, "fields": boxes, "num_frames": 2, "transform": transform}


def test_buckets_go_by_the_later_steps(root):
    dataset = zoo.load("clips", root, **options(CHAIN))
    batches = list(zoo.loader(dataset, 3, buckets=True, num_workers=0))
    assert [batch["video"].shape[0] for batch in batches] == [3]


def test_a_copy_is_sized_by_the_later_steps_and_gives_its_sources_samples(
    root, tmp_path, monkeypatch
):
    # The other operations have steps, which would amplify the encoder's errors.
    smooth = ["rotate", "shear-x", "translate-y", "brightness", "invert"]
    first = zoo.transform("rand-augment", ops=smooth, magnitude=3)
    given = options(first >> CROP >> zoo.transform("flip"))
    out = zoo.prepare("clips", root, tmp_path / "copy", workers=1, **given)
    del given["metadata"]
    copy = zoo.load("clips", out, output="uint8", seed=0, **given)
    source = zoo.load("clips", root, output="uint8", seed=0, **(options(None) | given))
    assert all(max(plain_decode(path).shape[1:3]) < 100 for path in copy.table.path)

    sides = []
    transform = type(first.with_moves.__self__)
    with_moves = transform.with_moves

    def recording(self, frames, rng):
        sides.append(max(frames.shape[-2:]))
        return with_moves(self, frames, rng)

    monkeypatch.setattr(transform, "with_moves", recording)
    for epoch in range(8):
        copy.set_epoch(epoch)
        source.set_epoch(epoch)
        for index in range(3):
            ours, theirs = copy[index], source[index]
            assert (ours["video"].float() - theirs["video"]).abs().mean() < 4
            assert torch.allclose(ours["boxes"], theirs["boxes"], atol=0.3)
    assert max(sides[::2]) < 100 < min(sides[1::2])


def test_boxes_follow_the_warps(tmp_path):
    frames = np.full((2, 96, 128, 3), 128, np.uint8)
    frames[:, 40:56, 50:78] = 240
    encode(tmp_path / "a.mp4", frames)
    warps = ["rotate", "shear-x", "shear-y", "translate-x", "translate-y"]
    chain = zoo.transform("rand-augment", ops=warps, num_ops=1, p=1) >> zoo.transform("flip")
    given = options(chain) | {"metadata": [{"path": "a.mp4", "boxes": [[50, 40, 78, 56]]}] * 15}
    for sample in zoo.load("clips", tmp_path, output="uint8", seed=0, **given):
        *_, rows, columns = np.nonzero(sample["video"].numpy() > 184)
        bright = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert sample["boxes"].flatten().tolist() == pytest.approx(bright, abs=1.5)


@pytest.mark.parametrize(
    ("name", "p", "acts"),
    [
        ("rand-augment", 1, False),
        ("erase", 1, False),
        ("grayscale", 0.99, False),
        ("solarize", 0.99, False),
        ("grayscale", 1, True),
        ("solarize", 1, True),
    ],
)
def test_only_a_step_that_draws_nothing_acts_without_augmentation(root, name, p, acts):
    plain = zoo.load("clips", root, augment=False, **options(CROP))
    changed = zoo.load("clips", root, augment=False, **options(CROP >> zoo.transform(name, p=p)))
    assert torch.equal(plain[0]["video"], changed[0]["video"]) != acts

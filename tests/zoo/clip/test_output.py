"""Clips that the reader writes straight to the sample's memory."""

import itertools

import pytest
import torch

import zoo
from tests.support import encode, pattern


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    encode(folder / "a.mp4", pattern(12, 240, 320))
    return folder


def load(root, **options):
    return zoo.load("clips", root, metadata=["a.mp4"], num_frames=4, stride=2, seed=0, **options)


@pytest.mark.parametrize("output", ["float", "uint8"])
@pytest.mark.parametrize("views", [None, 2])
def test_every_layout_is_the_same_with_and_without_a_later_step(root, output, views):
    chain = zoo.transform("random-resized-crop", size=(40, 56)) >> zoo.transform("flip", p=1)
    for axes in itertools.permutations("CTHW"):
        options = {"layout": " ".join(axes), "output": output, "views": views}
        direct = load(root, transform=chain, **options)[0]["video"]
        assert direct.is_contiguous()
        assert torch.equal(
            direct, load(root, transform=chain >> torch.clone, **options)[0]["video"]
        )


def test_memory_is_reused_only_when_no_view_of_a_clip_is_left(root):
    dataset = load(root, size=224, scale=256)
    frame = dataset[0]["video"][:, 0].numpy()
    address, before = frame.ctypes.data, frame.copy()
    dataset.set_epoch(1)
    other = dataset[0]["video"]
    assert other.data_ptr() != address
    assert (frame == before).all()
    del frame
    assert dataset[0]["video"].data_ptr() == address


def test_a_part_of_a_read_keeps_its_memory(root):
    with zoo.open_video(root / "a.mp4") as video:
        part = video.read(range(12))[3, ::2].T
        before = part.copy()
        for _ in range(3):
            video.read([11] * 12)
    assert (part == before).all()

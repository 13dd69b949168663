"""Fields follow pads and warps, wherever those stand in a chain."""

from functools import reduce
from operator import rshift

import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from tests.support import encode
from tests.zoo.sample.test_fields import LOSSLESS, extent, in_rgb, mask_folder
from zoo import View, fields, transform
from zoo_kit.pixels import from_images, to_images

HEIGHT, WIDTH, BOX = 96, 128, [20, 24, 100, 70]
KINDS = {"plain": (0, 1), "turned": (90, 1), "wide": (0, 2), "turned-wide": (90, 2)}
"""The rotation of each file, and the width of its pixels."""
FIELDS = {
    "mask": fields.Mask("masks"),
    "boxes": fields.Boxes("boxes"),
    "again": fields.Frames("path"),
    "centre": lambda row, clip: np.array(clip.view.map_points(60, 47)),
    "is_shown": lambda row, clip: clip.view.shows(60, 47),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Files that all show a white rectangle at `BOX`, once they are upright."""
    root = tmp_path_factory.mktemp("scene")
    ids = np.zeros((HEIGHT, WIDTH), np.uint8)
    ids[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 1
    mask_folder(root / "masks", [ids] * 2)
    for kind, (degrees, aspect) in KINDS.items():

        def prepare(output, stream, degrees=degrees, aspect=aspect):
            stream.set_display_rotation(degrees)
            stream.codec_context.sample_aspect_ratio = aspect

        stored = np.rot90(255 * ids, -degrees // 90)
        encode(root / f"{kind}.mp4", in_rgb(stored, 2), prepare=prepare, **LOSSLESS)
    return root


def load(root, chain, kind="plain", chosen=FIELDS, **options):
    rows = [{"path": f"{kind}.mp4", "masks": "masks", "boxes": [BOX]}]
    options = {"num_frames": 1, "output": "uint8", "seed": 0, **options}
    return zoo.load("clips", root, metadata=rows, fields=chosen, transform=chain, **options)


def some_warp(shape, rng):
    """A rotation and a shear about the centre, and a shift."""
    angle, shear = rng.uniform(-0.6, 0.6), rng.uniform(-0.2, 0.2)
    cos, sin, centre = np.cos(angle), np.sin(angle), np.array(shape[::-1]) / 2
    linear = np.array([[cos, -sin], [sin, cos]]) @ [[1, shear], [0, 1]]
    shift = centre - linear @ centre + rng.uniform(-0.2, 0.2, 2) * centre
    return np.block([[linear, shift[:, None]], [np.array([0, 0, 1])]])


class PlannedWarp:
    def plan_view(self, view, rng):
        return view.warped(some_warp(view.shape, rng), view.shape)


class PillowWarp:
    """Moves the pixels by itself, and reports how."""

    def __call__(self, frames, rng):
        return self.with_moves(frames, rng)[0]

    def with_moves(self, frames, rng):
        shape = frames.shape[-2:]
        matrix = some_warp(shape, rng)
        options = shape[::-1], Image.AFFINE, np.linalg.inv(matrix)[:2].ravel(), Image.BILINEAR
        warped = from_images([image.transform(*options) for image in to_images(frames)])
        return warped, [View.whole(*shape).warped(matrix, shape)]


def some_step(rng):
    size = tuple(rng.integers(70, 110, 2).tolist())
    steps = [
        transform("random-resized-crop", size=size, scale=(0.6, 1)),
        transform("multi-scale-crop", size=size),
        transform("center-crop"),
        transform("resize", size=size),
        transform("flip", p=1),
        transform("pad", size=size),
        PlannedWarp(),
        PillowWarp(),
    ]
    return steps[rng.integers(len(steps))]


def grown(inside, pixels=1):
    return torch.max_pool2d(inside[None].float(), 2 * pixels + 1, 1, pixels)[0].bool()


@pytest.mark.parametrize("seed", range(120))
def test_an_object_its_mask_and_its_box_agree_to_a_pixel(root, seed):
    rng = np.random.default_rng(seed)
    chain = reduce(rshift, [some_step(rng) for _ in range(rng.integers(1, 5))], transform("flip"))
    sample = load(root, chain, list(KINDS)[seed % len(KINDS)], seed=seed)[0]
    drawn, mask, box = sample["video"][0, 0] > 127, sample["mask"][0] == 1, sample["boxes"][0]
    for other in (mask, sample["again"][0, 0] > 127):
        assert not (drawn & ~grown(other)).any()
        assert not (other & ~grown(drawn)).any()

    # A sharp corner may pass between the centres of a few pixels, so a finer mask finds the ends.
    assert (extent(mask)[:2] >= box[:2].numpy() - 0.5).all()
    assert (extent(mask)[2:] <= box[2:].numpy() + 0.5).all()
    finer = chain >> transform("resize", size=tuple(8 * side for side in mask.shape))
    ends = extent(load(root, finer, list(KINDS)[seed % len(KINDS)], seed=seed)[0]["mask"][0]) / 8
    np.testing.assert_allclose(box, ends, atol=1)
    if sample["is_shown"]:
        assert grown(drawn)[tuple(sample["centre"].long().flip(0))]


def test_the_bars_have_no_id_of_an_object(root):
    chosen = {
        "mapped": fields.Mask("masks", ids={0: 5}),
        "ignored": fields.Mask("masks", fill=-1),
        "again": FIELDS["again"],
    }
    sample = load(root, transform("pad", size=128, fill=114), chosen=chosen)[0]
    assert sample["video"][0, 0, 15:17, 0].tolist() == [114, 0]
    assert sample["mapped"][0, 15:17, 0].tolist() == [0, 5]
    assert sample["ignored"][0, 15:17, 0].tolist() == [-1, 0]
    assert torch.equal(sample["again"], sample["video"])


def test_several_views_are_padded_and_warped(root):
    chain = transform("random-crop", size=(60, 90)) >> transform("pad", size=90) >> PillowWarp()
    sample = load(root, chain, views=3)[0]
    assert ((sample["video"][:, 0] > 127) != sample["mask"]).float().mean() < 0.005


@pytest.mark.parametrize("warp", [transform("rand-augment", p=1), PlannedWarp()], ids=type)
def test_an_unknown_step_beside_a_warp_may_only_change_colours(root, warp):
    chain = transform("pad", size=100) >> transform("flip") >> warp
    for seed in range(3):
        assert load(root, chain >> torch.clone, seed=seed)[0]["mask"].any()
    with pytest.raises(zoo.OptionError, match="cannot follow"):
        load(root, chain >> (lambda frames: frames.flip(-1)))[0]


def test_moves_must_be_views(root):
    class Matrices(PillowWarp):
        def with_moves(self, frames, rng):
            return frames, [np.eye(3)]

    with pytest.raises(zoo.PluginError, match=r"not a list of zoo\.View"):
        load(root, Matrices())[0]

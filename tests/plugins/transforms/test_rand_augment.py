"""`rand-augment`, against Pillow."""

from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

import zoo
from tests.plugins.transforms.test_colour import run

# The frames span several tiles of a warp, and differ in their histograms.
NOISE = np.random.default_rng(0).integers(256, size=(3, 101, 187, 3), dtype=np.uint8)
NOISE[0] = NOISE[0] // [2, 3, 5] + 30
NOISE[1, 20:70, 40:150] = 200
NOISE[2, ..., 1] = 77
CLIP = torch.from_numpy(NOISE).permute(0, 3, 1, 2)
WARP = {"resample": Image.Resampling.BICUBIC, "fillcolor": (128, 128, 128)}


def affine(image, *matrix):
    return image.transform(image.size, Image.Transform.AFFINE, matrix, **WARP)


def posterize(image, bits):
    return ImageOps.posterize(image, bits) if bits else Image.new("RGB", image.size)


def solarize_add(image, amount):
    return image.point(lambda value: value + amount if value < 128 else value)


WARPS = {
    "rotate": lambda image, u: image.rotate(30 * u, **WARP),
    "shear-x": lambda image, u: affine(image, 1, 0.3 * u, 0, 0, 1, 0),
    "shear-y": lambda image, u: affine(image, 1, 0, 0, 0.3 * u, 1, 0),
    "translate-x": lambda image, u: affine(image, 1, 0, 0.45 * u * image.width, 0, 1, 0),
    "translate-y": lambda image, u: affine(image, 1, 0, 0, 0, 1, 0.45 * u * image.height),
}
EXACT = {
    "autocontrast": lambda image, _: ImageOps.autocontrast(image),
    "equalize": lambda image, _: ImageOps.equalize(image),
    "invert": lambda image, _: ImageOps.invert(image),
    "posterize": lambda image, u: posterize(image, 4 - int(4 * abs(u))),
    "solarize": lambda image, u: ImageOps.solarize(image, 256 - int(256 * abs(u))),
    "solarize-add": lambda image, u: solarize_add(image, int(110 * abs(u))),
}
BLENDS = {
    "saturation": lambda image, u: ImageEnhance.Color(image).enhance(1 + 0.9 * u),
    "contrast": lambda image, u: ImageEnhance.Contrast(image).enhance(1 + 0.9 * u),
    "brightness": lambda image, u: ImageEnhance.Brightness(image).enhance(1 + 0.9 * u),
    "sharpness": lambda image, u: ImageEnhance.Sharpness(image).enhance(1 + 0.9 * u),
}
PILLOW = WARPS | EXACT | BLENDS


def most_levels(name):
    """Pillow rounds the grey that these two blend with, and then rounds the blend down."""
    return 2 if name in ("saturation", "contrast") else int(name not in EXACT)


def only(name, magnitude=7):
    return {"ops": [name], "num_ops": 1, "p": 1, "magnitude": magnitude, "magnitude_std": 0}


def by_pillow(name, strength, frames=NOISE):
    images = [PILLOW[name](Image.fromarray(frame), strength) for frame in frames]
    return torch.from_numpy(np.array(images)).permute(0, 3, 1, 2).int()


@pytest.mark.parametrize("magnitude", [0, 2.6, 7, 10])
@pytest.mark.parametrize("name", PILLOW)
def test_an_operation_is_pillows_with_either_sign(name, magnitude):
    expected = [by_pillow(name, sign * magnitude / 10) for sign in (1, -1)]
    signs = set()
    for seed in range(6):
        result = run("rand-augment", CLIP, seed, **only(name, magnitude))
        errors = [(result - frames).abs() for frames in expected]
        sign = np.argmin([error.sum() for error in errors])
        signs.add(sign)
        assert errors[sign].max() <= most_levels(name)
        if name in WARPS:
            assert errors[sign].float().mean() < 0.005
    assert len(signs) == 2 or torch.equal(*expected)


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (2, 3)])
@pytest.mark.parametrize("name", PILLOW)
def test_tiny_frames(name, size):
    frames = NOISE[:1, : size[0], : size[1]]
    result = run("rand-augment", torch.from_numpy(frames).permute(0, 3, 1, 2), **only(name))
    assert min(
        (result - by_pillow(name, u, frames)).abs().max() for u in (0.7, -0.7)
    ) <= most_levels(name)


@pytest.mark.parametrize("name", PILLOW)
def test_any_layout_gives_the_same_and_is_not_changed(name):
    clip = CLIP[..., :20, :30]
    expected = run("rand-augment", clip.clone(), **only(name))
    strided = clip.repeat_interleave(2, -1)[..., ::2]
    turned = clip.transpose(2, 3).contiguous().transpose(2, 3)
    for frames in (clip, clip.contiguous(), strided, turned, clip.float()):
        before = frames.clone()
        assert torch.equal(run("rand-augment", frames, **only(name)), expected)
        assert torch.equal(frames, before)
    grey = clip[:, :1]
    as_rgb = run("rand-augment", grey.expand(-1, 3, -1, -1), **only(name))
    assert torch.equal(run("rand-augment", grey, **only(name)), as_rgb[:, :1])


def test_a_draw_holds_for_the_whole_clip():
    still = CLIP[:1, :, :20, :30].expand(3, -1, -1, -1)
    for seed in range(30):
        result = run("rand-augment", still, seed)
        assert (result == result[0]).all()


def test_each_draw_is_applied_with_probability_p():
    transform = zoo.transform("rand-augment")
    rng = np.random.default_rng(0)
    counts = Counter(len(transform.with_moves(CLIP[:1, :, :4, :4], rng)[1]) for _ in range(1500))
    # A third of the operations are warps, so each of the four draws gives one with p = 1/6.
    shares = [counts[number] / 1500 for number in range(3)]
    assert shares == pytest.approx([625 / 1296, 500 / 1296, 150 / 1296], abs=0.035)


@pytest.mark.parametrize(("magnitude", "mean", "std"), [(7, 77, 5.5), (10, 107.8, 3.2)])
def test_the_magnitude_is_normal_and_clipped(magnitude, mean, std):
    options = only("solarize-add", magnitude) | {"magnitude_std": 0.5}
    black = torch.zeros(1, 3, 2, 2, dtype=torch.uint8)
    added = [run("rand-augment", black, seed, **options).max().item() for seed in range(300)]
    assert (np.mean(added), np.std(added)) == pytest.approx((mean - 0.4, std), abs=0.8)
    assert max(added) <= 110


def test_its_moves_follow_the_pixels():
    frames = torch.full((1, 3, 80, 120), 128, dtype=torch.uint8)
    frames[..., 36:42, 50:56] = 228
    transform = zoo.transform("rand-augment", ops=list(WARPS), num_ops=3, p=1, magnitude=2.5)
    for seed in range(20):
        result, moves = transform.with_moves(frames, np.random.default_rng(seed))
        assert torch.equal(result, transform(frames, np.random.default_rng(seed)))
        point = 53, 39
        for move in moves:
            point = move.map_points(*point)
        rows, columns = np.nonzero(result[0, 0].numpy() > 178)
        assert point == pytest.approx((columns.mean() + 0.5, rows.mean() + 0.5), abs=0.6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ops": ["rotat"]}, "rotate"),
        ({"ops": "rotate"}, "a list of names"),
        ({"ops": []}, "a list of names"),
        ({"magnitude": 11}, "from 0 to 10"),
        ({"num_ops": 1.5}, "an integer"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(zoo.OptionError, match=message):
        zoo.transform("rand-augment", **options)

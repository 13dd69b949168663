import colorsys
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from tests.support import floats, golden, pattern

FRAMES = pattern(6)
IMAGES = [Image.fromarray(frame) for frame in FRAMES]
CLIP = floats(FRAMES).byte()
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
RAW = {"type": "VideoToTensor", "mean": 0, "std": 1 / 255}


def run(name, frames=CLIP, seed=0, **options):
    return zoo.transform(name, **options)(frames, np.random.default_rng(seed))


def draws(name, frames=CLIP, count=200, **options):
    part, rng = zoo.transform(name, **options), np.random.default_rng(0)
    return [part(frames, rng) for _ in range(count)]


def pillow(height, width, interpolation="bilinear"):
    method = Image.Resampling[interpolation.upper()]
    return floats([image.resize((width, height), method) for image in IMAGES])


def ruler(height, width):
    """Two frames in which red counts rows and green counts columns."""
    y, x = np.indices((height, width))
    return floats([np.stack([y, x, 0 * x], -1)] * 2).byte()


def corner(view):
    return tuple(view[0, :2, 0, 0].tolist())


def flat(*colour):
    return torch.tensor(colour, dtype=torch.uint8)[:, None, None].repeat(3, 1, 2, 2)


def assert_close(found, expected, most=1):
    assert found.shape == expected.shape
    assert (found.float() - expected).abs().max() <= most


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize(
    ("name", "size", "scaled", "kept"),
    [
        ("resize", (20, 90), (20, 90), np.s_[...]),
        ("resize", 16, (16, 16), np.s_[...]),
        ("short-side", 20, (20, 26), np.s_[...]),
        ("fit", 20, (20, 27), np.s_[..., 4:24]),
        ("fit", (10, 32), (24, 32), np.s_[..., 7:17, :]),
    ],
)
def test_scaling_is_pillows(name, size, scaled, kept, interpolation):
    expected = pillow(*scaled, interpolation)[kept]
    assert_close(run(name, size=size, interpolation=interpolation), expected, 2)


def test_a_short_side_from_a_range():
    shapes = {tuple(x.shape[-2:]) for x in draws("short-side", ruler(20, 10), size=(4, 8))}
    assert shapes == {(8, 4), (10, 5), (12, 6), (14, 7)}


@pytest.mark.parametrize("case", [c for c in golden("geometry") if "max_pixels" in c])
def test_fit_chooses_the_golden_size(case):
    frame = torch.zeros(1, 3, *case["source"], dtype=torch.uint8)
    fitted = run("fit", frame, max_pixels=case["max_pixels"], multiple_of=16)
    assert list(fitted.shape[-2:]) == case["size"]


def test_center_crop():
    assert run("center-crop", size=(41, 59)).equal(CLIP[..., 3:44, 2:61])
    assert run("center-crop", size=(41, 59), rounding="nearest").equal(CLIP[..., 4:45, 2:61])
    assert run("center-crop").equal(CLIP[..., 8:56])


def test_random_crop_reaches_every_place():
    views = draws("random-crop", frames := ruler(6, 9), size=(4, 6))
    assert {corner(view) for view in views} == set(np.ndindex(3, 4))
    for view in views:
        top, left = corner(view)
        assert view.equal(frames[..., top : top + 4, left : left + 6])


@pytest.mark.parametrize(
    ("shape", "corners"),
    [
        ((7, 13), [(1, 0), (1, 4), (1, 9)]),
        ((13, 7), [(0, 1), (4, 1), (9, 1)]),
        ((8, 8), [(0, 2), (2, 2), (4, 2)]),
    ],
)
def test_three_crop(shape, corners):
    views = run("three-crop", ruler(*shape), size=4)
    assert (views.shape, [corner(view) for view in views]) == ((3, 2, 3, 4, 4), corners)


def test_random_resized_crop_draws_boxes_of_the_right_area_and_ratio():
    views = draws("random-resized-crop", ruler(100, 100), size=100, scale=(0.2, 0.6))
    assert all(view[0].equal(view[1]) for view in views)
    height, width = np.array([np.ptp(view[0, :2].numpy(), axis=(1, 2)) + 1.0 for view in views]).T
    area, ratio = height * width / 100**2, np.log(width / height) / np.log(4 / 3)
    assert np.quantile(area, [0, 0.5, 1]) == pytest.approx([0.2, 0.4, 0.6], abs=0.04)
    assert np.quantile(ratio, [0, 0.5, 1]) == pytest.approx([-1, 0, 1], abs=0.15)


def test_random_resized_crop_falls_back_to_the_centre():
    frames = ruler(12, 200)
    assert run("random-resized-crop", frames, size=(12, 16), scale=(0.9, 1)).equal(
        frames[..., 92:108]
    )


def test_flip():
    assert run("flip", p=1).equal(CLIP.flip(-1))
    assert run("flip", p=0).equal(CLIP)


@pytest.mark.parametrize(
    ("name", "options", "share"),
    [
        ("flip", {}, 0.5),
        ("blur", {"radius_min": 1}, 0.5),
        ("color-jitter", {"brightness": 0.9, "p": 0.8}, 0.8),
    ],
)
def test_probabilities(name, options, share):
    changed = [not view.equal(CLIP[:1]) for view in draws(name, CLIP[:1], **options)]
    assert np.mean(changed) == pytest.approx(share, abs=0.1)


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_jitter_blends_with_one_factor(name):
    frames = CLIP[:2] // 4 + 64  # No factor takes these out of range.
    grey = (frames * torch.tensor([0.299, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True)
    base = {"brightness": 0, "contrast": grey.mean((2, 3), keepdim=True), "saturation": grey}[name]
    away, factors = frames.float() - base, []
    for view in draws("color-jitter", frames, 80, **{name: 0.5}):
        factors.append(float(((view - base) * away).sum() / (away * away).sum()))
        assert_close(view, base + factors[-1] * away, 1.6)
    assert (min(factors), max(factors)) == pytest.approx((0.5, 1.5), abs=0.07)


@pytest.mark.parametrize("colour", [(200, 40, 40), (40, 200, 90)])
def test_hue_turns_both_ways(colour):
    views = draws("color-jitter", flat(*colour), hue=0.2)
    hue, _, value = np.array([colorsys.rgb_to_hsv(*v[0, :, 0, 0].tolist()) for v in views]).T
    turns = (hue - colorsys.rgb_to_hsv(*colour)[0] + 0.5) % 1 - 0.5
    assert (turns.min(), turns.max()) == pytest.approx((-0.2, 0.2), abs=0.015)
    assert set(value) == {200}


@pytest.mark.parametrize("consistent", [True, False])
@pytest.mark.parametrize(("name", "options"), [("color-jitter", {"brightness": 0.5}), ("blur", {})])
def test_one_draw_for_the_clip_unless_told(name, options, consistent):
    view = run(name, CLIP[[0, 0]], p=1, consistent=consistent, **options)
    assert view[0].equal(view[1]) == consistent


def test_blur_is_gaussian():
    edge = torch.zeros(1, 3, 8, 40, dtype=torch.uint8)
    edge[..., 20:] = 255
    expected = 255 * torch.special.ndtr((torch.arange(40) - 19.5) / 2)
    assert_close(run("blur", edge, radius_min=2, radius_max=2, p=1)[0, 0, 4], expected, 4)


def imagenet(pixels):
    return (pixels / 255 - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]


def test_normalize():
    assert_close(run("normalize", mean=MEAN, std=STD), imagenet(CLIP), 1e-5)
    assert_close(run("normalize"), CLIP / 127.5 - 1, 1e-5)


def test_chains_run_in_order():
    chain = (lambda x: x[..., :10]) >> zoo.transform("flip", p=1) >> (lambda x: x[..., :4])
    assert chain(CLIP).equal(CLIP[..., 6:10].flip(-1))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resize", {}, "size"),
        ("resize", {"size": 0}, "size"),
        ("resize", {"size": 8, "interpolation": "cubic"}, "bicubic"),
        ("short-side", {"size": (9, 4)}, "size"),
        ("center-crop", {"size": 49}, "does not fit"),
        ("random-resized-crop", {"size": 8, "scale": (0.5, 2)}, "scale"),
        ("fit", {"size": 8, "max_pixels": 9}, "no effect"),
        ("flip", {"p": 2}, "p"),
        ("color-jitter", {"hue": 0.6}, "hue"),
        ("blur", {"radius_min": 3}, "radius_max"),
        ("normalize", {"std": 0}, "std"),
        ("normalize", {"mean": (1, 2)}, "mean"),
        ("movie-scene", {"num_keyframe": 4}, "whole shots"),
        ("movie-scene", {"train": [{"type": "VideoRandomFlip"}]}, "VideoRandomHFlip"),
        ("movie-scene", {"train": [{"type": "VideoRandomResizedCrop"}]}, "size"),
        ("movie-scene", {"train": [{"type": "VideoRandomColorJitter", "hu": 1}]}, "hue"),
        ("movie-scene", {"eval": ["VideoRandomHFlip"]}, "type"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(zoo.OptionError, match=message):
        run(name, **options)


@pytest.mark.parametrize("frames", [IMAGES, CLIP], ids=["pil", "tensor"])
def test_movie_scene_evaluation(frames):
    shots = zoo.transform("movie-scene", is_train=False)(frames)
    expected = imagenet(pillow(256, 341, "bicubic")[..., 16:240, 58:282])
    assert shots.dtype == torch.float32
    assert_close(shots, expected.reshape(2, 3, 3, 224, 224), 2.1 / 255 / min(STD))


def test_movie_scene_trains_with_the_documented_chain():
    chain = (
        zoo.transform("random-resized-crop", size=224, scale=(0.14, 1))
        >> zoo.transform("flip")
        >> zoo.transform(
            "color-jitter", brightness=0.2, contrast=0.2, saturation=0.2, hue=0.05, p=0.8
        )
        >> zoo.transform("blur", radius_min=0.1, radius_max=2.0, p=0.5, consistent=False)
    )
    for seed in range(6):
        expected = imagenet(chain(CLIP[:3], np.random.default_rng(seed)))
        assert_close(run("movie-scene", IMAGES[:3], seed), expected[None], 1e-5)


def test_movie_scene_switches_modes():
    part = zoo.transform("movie-scene", num_keyframe=2)
    assert not part(IMAGES).equal(part(IMAGES))
    part.eval()
    assert part(IMAGES).equal(run("movie-scene", num_keyframe=2, is_train=False))
    part.train()
    assert not part(IMAGES).equal(part(IMAGES))


def test_movie_scene_takes_configs_and_transforms():
    config = [{"type": "VideoResizedCenterCrop", "image_size": 48, "crop_size": 40}, RAW]
    mirror = zoo.transform("flip", p=1)
    part = pickle.loads(pickle.dumps(zoo.transform("movie-scene", train=config, eval=mirror)))
    assert_close(part(CLIP).flatten(0, 1), CLIP[..., 4:44, 12:52], 1e-3)
    part.eval()
    assert_close(part(CLIP).flatten(0, 1), imagenet(CLIP.flip(-1)), 1e-5)


def test_movie_scene_takes_any_mode_of_image():
    grey = [image.convert("L") for image in IMAGES]
    assert_close(
        run("movie-scene", grey, train=[RAW])[0, 0, 2], torch.tensor(np.array(grey[0])), 1e-3
    )

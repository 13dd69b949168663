"""The changes of colour and `blur`, against references that share no code with them."""

import colorsys

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps

import zoo

NOISE = np.random.default_rng(0).integers(256, size=(2, 21, 35, 3), dtype=np.uint8)
NOISE[0] //= 2  # The frames then differ in their mean.
NOISE[1, :7] = NOISE[1, :7] // 86 * 127  # Grey and pure colours have equal channels.
CLIP = torch.from_numpy(NOISE).permute(0, 3, 1, 2)
STRENGTHS = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.5}
BOTH = [("color-jitter", STRENGTHS), ("blur", {"p": 1}), ("blur", {"p": 1, "radius_min": 1.5})]


def run(name, frames=CLIP, seed=0, **options):
    return zoo.transform(name, **options)(frames, np.random.default_rng(seed))


def worst_error(result, expected):
    return np.abs(result.permute(0, 2, 3, 1).numpy() - np.asarray(expected, float)).max()


def adjusted(frame, name, amount):
    """One component of the jitter, in float64."""
    if name == "hue":
        hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in frame.reshape(-1, 3).tolist()]
        rgb = [colorsys.hsv_to_rgb((hue + amount) % 1, *rest) for hue, *rest in hsv]
        return np.reshape(rgb, frame.shape)
    grey = frame @ [[0.299], [0.587], [0.114]]
    base = {"brightness": 0, "contrast": grey.mean(), "saturation": grey}[name]
    return (base + amount * (frame - base)).clip(0, 255)


def released_draws(rng, strengths):
    """The amounts and their order, drawn as every release draws them."""
    amounts = [
        (name, rng.uniform(-v, v) if name == "hue" else rng.uniform(max(0, 1 - v), 1 + v))
        for name, v in strengths.items()
    ]
    return [amounts[position] for position in rng.permutation(len(amounts))]


@pytest.mark.parametrize("consistent", [True, False])
@pytest.mark.parametrize(
    ("strengths", "most"),
    [
        ({}, 0),
        ({"brightness": 1.5}, 0.51),
        ({"contrast": 1.5}, 0.7),
        ({"saturation": 1.5}, 0.9),
        ({"hue": 0.5}, 0.51),
        (STRENGTHS, 4),  # Later components amplify the rounding of earlier ones.
    ],
)
def test_jitter_is_within_rounding_of_float64(strengths, most, consistent):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rng.random()  # This draw decides whether it acts.
        draws, expected = None, []
        for frame in NOISE.astype(float):
            if draws is None or not consistent:
                draws = released_draws(rng, strengths)
            for name, amount in draws:
                frame = adjusted(frame, name, amount)
            expected.append(frame)
        result = run("color-jitter", seed=seed, consistent=consistent, **strengths)
        assert worst_error(result, expected) <= most


@pytest.mark.parametrize("radii", [(0, 0), (0.1, 0.6), (0.6, 1.4), (1.42, 2), (2, 6), (30, 40)])
def test_blur_is_within_rounding_of_pillow_up_to_the_borders(radii):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        rng.random()  # This draw decides whether it acts.
        blurs = map(ImageFilter.GaussianBlur, rng.uniform(*radii, len(NOISE)).tolist())
        expected = [np.asarray(Image.fromarray(x).filter(blur)) for x, blur in zip(NOISE, blurs)]
        options = {"radius_min": radii[0], "radius_max": radii[1], "p": 1, "consistent": False}
        # Pillow rounds six times.
        assert worst_error(run("blur", seed=seed, **options), expected) <= 3


@pytest.mark.parametrize("sigma", [0.8, 1.2, 2, 3])
def test_blur_damps_a_wave_as_a_gaussian_does(sigma):
    rows, columns = np.indices((48, 48))
    wave = 127 * np.sin(0.3 * rows + 0.2 * columns)[None, ..., None]
    expected = 127 + wave * np.exp(-(sigma**2) * (0.3**2 + 0.2**2) / 2)
    frames = torch.from_numpy(127 + wave).permute(0, 3, 1, 2)
    result = run("blur", frames, radius_min=sigma, radius_max=sigma, p=1)
    assert worst_error(result[..., 12:36, 12:36], expected[:, 12:36, 12:36]) <= 2


@pytest.mark.parametrize(("name", "options"), BOTH)
@pytest.mark.parametrize(
    "frames",
    [
        CLIP.contiguous(),
        CLIP[..., 3:17, 5:30],
        CLIP[..., ::2, ::3],
        CLIP[..., :1, :1],
        CLIP.transpose(2, 3),
        CLIP[:1, :, :1].expand(2, 3, 5, 35),
        CLIP.float() + 0.25,
    ],
)
def test_any_layout_gives_the_same_packed_pixels(name, options, frames):
    before = frames.clone()
    packed = torch.from_numpy(frames.byte().permute(0, 2, 3, 1).numpy().copy())
    result = run(name, frames, **options)
    assert result.equal(run(name, packed.permute(0, 3, 1, 2), **options))
    assert (result.dtype, result.shape) == (torch.uint8, frames.shape)
    assert result.permute(0, 2, 3, 1).is_contiguous()
    assert frames.equal(before)


@pytest.mark.parametrize(("name", "options"), BOTH)
def test_a_grey_clip_keeps_its_one_channel(name, options):
    grey = CLIP[:, :1]
    result = run(name, grey, **options)
    assert result.equal(run(name, grey.repeat(1, 3, 1, 1), **options)[:, :1])
    assert not result.equal(grey)


def test_grayscale_is_pillows():
    expected = [Image.fromarray(frame).convert("L").convert("RGB") for frame in NOISE]
    result = run("grayscale", p=1)
    assert worst_error(result, expected) <= 1
    assert (result == result[:, :1]).all()


@pytest.mark.parametrize("threshold", [0, 1, 127.5, 128, 255, 256])
def test_solarize_is_pillows(threshold):
    expected = [ImageOps.solarize(Image.fromarray(frame), threshold) for frame in NOISE]
    assert worst_error(run("solarize", p=1, threshold=threshold), expected) == 0


@pytest.mark.parametrize(("name", "p"), [("grayscale", 0.1), ("solarize", 0.5)])
def test_it_acts_on_all_frames_or_none(name, p):
    bright = 255 - CLIP
    changed = np.array(
        [(run(name, bright, seed) != bright).flatten(1).any(1) for seed in range(400)]
    )
    assert (changed[:, 0] == changed[:, 1]).all()
    assert changed.mean() == pytest.approx(p, abs=3 * (p * (1 - p) / 400) ** 0.5)

"""The measures `sharpness` and `brightness`."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageStat

import zoo
import zoo.testing


class TestSharpness(zoo.testing.MeasureTests):
    name = "sharpness"


class TestBrightness(zoo.testing.MeasureTests):
    name = "brightness"


def discs():
    rng = np.random.default_rng(0)
    image = Image.new("RGB", (1440, 1080), "teal")
    for x, y, size in rng.integers([-100, -100, 20], [1440, 1080, 250], size=(200, 3)).tolist():
        colour = tuple(rng.integers(40, 256, 3).tolist())
        ImageDraw.Draw(image).ellipse([x, y, x + size, y + size], colour)
    return image


LARGE = discs()
SMALL = LARGE.resize((480, 360))


@pytest.fixture
def table_of(tmp_path):
    def measured(images):
        for number, image in enumerate(images):
            zoo.testing.write_video(tmp_path / f"videos/{number}.mp4", np.stack([image] * 2))
        options = {"shots": False, "measures": ["crop", "brightness", "sharpness"], "workers": 1}
        table = zoo.curate("video-folder", tmp_path / "videos", tmp_path / "out", **options)
        return table.sort_values("path")

    return measured


def test_sharpness_falls_with_blur(table_of):
    images = [SMALL.filter(ImageFilter.GaussianBlur(radius)) for radius in (0, 0.4, 1, 2, 4, 8)]
    assert (np.diff(table_of(images)["sharpness"]) < 0).all()


def test_sharpness_does_not_follow_the_resolution_or_the_contrast(table_of):
    images = [LARGE, LARGE.resize((960, 720)), SMALL, ImageEnhance.Brightness(SMALL).enhance(0.3)]
    large, medium, small, dark = table_of(images)["sharpness"]
    assert [large, medium] == pytest.approx([small, small], rel=0.08)
    assert dark == pytest.approx(small, rel=0.15)  # The encoder smooths dark frames more.


def test_brightness_is_the_mean_luma(table_of):
    images = [SMALL, *(Image.new("RGB", (64, 48), name) for name in ("black", "white", "red"))]
    expected = [ImageStat.Stat(image.convert("L")).mean[0] / 255 for image in images]
    table = table_of(images)
    assert list(table["brightness"]) == pytest.approx(expected, abs=0.01)
    assert list(table["sharpness"][1:]) == [0, 0, 0]


def test_bars_change_neither(table_of):
    table = table_of([SMALL, np.pad(SMALL, [(0, 0), (80, 80), (0, 0)])])
    for name in ("brightness", "sharpness"):
        plain, boxed = table[name]
        assert boxed == pytest.approx(plain, rel=0.03)

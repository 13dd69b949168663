"""The limits of `resize` on a frame's area, and the sampler `qwen`, beside qwen-vl-utils."""

import math

import numpy as np
import pytest
import torch

import zoo
from tests.support import golden

ROWS = golden("qwen")
VIDEOS = [row for row in ROWS if row["kind"] == "video"]
RNG = np.random.default_rng(0)


def qwens_resize(row):
    """The transform with the defaults of qwen-vl-utils, under the row's options."""
    options = row["options"]
    side = options.get("multiple_of", 28)
    if row["kind"] == "image":
        limits = {
            "min_pixels": options.get("min_pixels", 4 * side**2),
            "max_pixels": options.get("max_pixels", 16384 * side**2),
        }
    else:
        least = options.get("min_pixels", 128 * side**2)
        most = max(768 * side**2, int(1.05 * least))
        limits = {
            "min_pixels": least,
            "max_pixels": min(options.get("max_pixels", most), most),
            "total_pixels": options.get("total_pixels", 0.9 * 128000 * side**2),
        }
    return zoo.transform("resize", multiple_of=side, rounding="nearest", **limits)


def size_of(transform, height, width, count=1):
    return transform.for_length(count).plan_view(zoo.View.whole(height, width), RNG).shape


@pytest.mark.parametrize("row", ROWS)
def test_sizes_are_qwens(row):
    count = len(row.get("indices", [0]))
    assert size_of(qwens_resize(row), row["height"], row["width"], count) == tuple(row["size"])


@pytest.mark.parametrize("row", VIDEOS)
def test_frames_are_qwens(row):
    first = math.ceil(row.get("start", 0) * row["fps"])
    last = min(math.floor(row.get("end", 1e6) * row["fps"]), row["num_frames"] - 1)
    options = {k: v for k, v in row["options"].items() if k in ("fps", "min_frames", "max_frames")}
    info = zoo.VideoInfo(last - first + 1, row["fps"], row["height"], row["width"])
    assert (first + zoo.sampler("qwen", **options)(info)).tolist() == row["indices"]


@pytest.mark.parametrize(
    ("options", "count", "size"),
    [
        ({"min_pixels": 100}, 1, (48, 64)),
        ({"min_pixels": 4 * 48 * 64}, 1, (96, 128)),
        ({"min_pixels": 3000, "multiple_of": 20}, 1, (60, 80)),
        ({"total_pixels": 48 * 64}, 2, (48, 64)),
        ({"total_pixels": 48 * 64}, 8, (24, 32)),
        ({"total_pixels": 48 * 64, "max_pixels": 12 * 16}, 8, (12, 16)),
        ({"total_pixels": 1, "min_pixels": 24 * 32}, 8, (24, 32)),
        ({"multiple_of": (10, 25)}, 1, (40, 50)),
        ({"multiple_of": (10, 25), "rounding": "nearest"}, 1, (50, 75)),
    ],
)
def test_each_limit_works_alone(options, count, size):
    frames = torch.zeros(count, 3, 48, 64, dtype=torch.uint8)
    assert zoo.transform("resize", **options)(frames).shape[-2:] == size


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"size": 8, "min_pixels": 64}, "min_pixels"),
        ({"size": 8, "total_pixels": 64}, "total_pixels"),
        ({"size": 8, "rounding": "nearest"}, "rounding"),
        ({"max_pixels": 63, "min_pixels": 64}, "less than min_pixels"),
        ({"max_pixels": 64, "rounding": "up"}, "nearest"),
        ({"total_pixels": 0}, "total_pixels"),
    ],
)
def test_wrong_options(options, words):
    with pytest.raises(zoo.OptionError, match=words):
        zoo.transform("resize", **options)


def test_the_count_has_no_tolerance():
    a_hair_under_33_seconds = zoo.VideoInfo(989, 30000 / 1001, 8, 8)
    assert len(zoo.sampler("qwen")(a_hair_under_33_seconds)) == 64


def test_a_long_video_is_spaced_in_float32():
    indices = zoo.sampler("qwen")(zoo.VideoInfo(108_000, 30, 8, 8)).tolist()
    assert indices == torch.linspace(0, 107_999, 768).round().tolist()
    assert indices != np.linspace(0, 107_999, 768).round().tolist()

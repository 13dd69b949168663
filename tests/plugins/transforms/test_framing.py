"""The letterbox and the multi-scale crop."""

from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import zoo
from tests.support import encode, pattern
from zoo import View, transform
from zoo._clip import components
from zoo._clip.opener import Opener
from zoo._clip.pipeline import Pipeline
from zoo._clip.plan import WHOLE
from zoo._clip.video import Video
from zoo._stored.prepared.videos import needed_size
from zoo_kit.pixels import to_tensor


@pytest.mark.parametrize("shape", [(48, 96), (96, 48), (16, 20), (40, 40)])
@pytest.mark.parametrize("fill", [0, 114, (10, 20, 30)])
def test_pad_is_as_pillows(shape, fill):
    frames = pattern(1, *shape)
    colour = tuple(np.resize(fill, 3).tolist())
    expected = ImageOps.pad(Image.fromarray(frames[0]), (40, 40), Image.BILINEAR, colour)
    found = transform("pad", size=40, fill=fill)(to_tensor(frames))[0].permute(1, 2, 0)
    np.testing.assert_allclose(found.int(), expected, atol=1)


def test_the_reader_scales_for_pad_and_buckets_foresee_it(tmp_path, monkeypatch):
    for name, shape in (("wide", (48, 96)), ("tall", (96, 48))):
        encode(tmp_path / f"{name}.mp4", pattern(4, *shape))
    asked, write = set(), Video._write

    def spy(self, targets, statistics):
        asked.update(view.shape for _, view, _ in targets)
        write(self, targets, statistics)

    monkeypatch.setattr(Video, "_write", spy)
    rows = [{"path": "wide.mp4"}, {"path": "tall.mp4"}]
    videos = zoo.load(
        "clips", tmp_path, metadata=rows, num_frames=2, transform=transform("pad", size=32)
    )
    [batch] = zoo.loader(videos, batch_size=2, buckets=True, num_workers=0)
    assert batch["video"].shape == (2, 3, 2, 32, 32)
    assert asked == {(16, 32), (32, 16)}


@pytest.mark.parametrize(
    ("name", "size"), [("pad", (24, 32)), ("multi-scale-crop", (49, 65))], ids=str
)
def test_prepare_keeps_the_pixels_that_are_needed(name, size):
    steps = components.steps_of(transform(name, size=32))
    pipeline = Pipeline(Opener(threads=1), zoo.sampler("uniform", num_frames=1), steps)
    assert needed_size(pipeline, (96, 128), WHOLE, 32) == size


def test_the_multi_scale_crop_draws_every_published_box():
    step, rng = transform("multi-scale-crop", size=224), np.random.default_rng(0)
    views = [step.plan_view(View.whole(257, 340), rng) for _ in range(2000)]
    assert {view.shape for view in views} == {(224, 224)}
    found = {(x.rows.start, x.columns.start, x.rows.stop, x.columns.stop) for x in views}
    boxes = [(257, 257), (224, 224), (192, 192), (169, 169), (257, 224), (224, 192), (192, 169)]
    places = [*product((0, 2, 4), (0, 2, 4)), (1, 1), (1, 3), (3, 1), (3, 3)]
    expected = set()
    for (height, width), (down, across) in product(boxes + [x[::-1] for x in boxes], places):
        top, left = down * ((257 - height) // 4), across * ((340 - width) // 4)
        expected.add((top, left, top + height, left + width))
    assert found == expected


@pytest.mark.parametrize(("side", "cropped"), [(222, 224), (226, 224), (227, 227)])
def test_a_side_near_the_size_becomes_it_where_it_fits(side, cropped):
    step = transform("multi-scale-crop", size=224, scales=[1])
    view = step.plan_view(View.whole(side, 400), np.random.default_rng(0))
    assert view.columns.stop - view.columns.start == cropped
    assert view.rows.stop - view.rows.start == min(cropped, side)


def test_the_fixed_form_of_the_multi_scale_crop_is_the_centre():
    frames = to_tensor(pattern(1, 32, 64))
    fixed = transform("multi-scale-crop", size=32).without_randomness()
    assert torch.equal(fixed(frames, None), frames[..., 16:48])


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        *(("pad", "fill", x) for x in (-1, 256, 0.5, (1, 2), "grey")),
        *(("multi-scale-crop", "scales", x) for x in ([], [0], [1.5], 0.5)),
    ],
)
def test_bad_options(name, option, value):
    with pytest.raises(zoo.OptionError, match=option):
        transform(name, size=8, **{option: value})

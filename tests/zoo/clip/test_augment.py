"""`augment=False` fixes the random steps of any sampler and chain."""

import numpy as np
import pytest
import torch

import zoo
from tests.support import floats, plain_decode

T = zoo.transform
PIXELS = {"output": "uint8", "layout": "T C H W"}


@pytest.fixture
def load(clip):
    def load(**options):
        options = {"sampler": zoo.sampler("uniform", num_frames=2), **PIXELS, **options}
        return zoo.load("video-folder", clip.parent, **options)

    return load


@pytest.fixture
def frames(clip):
    return floats(plain_decode(clip, [0, 40]))


def is_close(video, expected):
    return video.shape == expected.shape and (video - expected).abs().mean() < 1.5


@pytest.mark.parametrize(
    "step",
    [T("flip"), T("flip", p=0.9), T("color-jitter", brightness=0.8), T("blur", p=0.9)],
    ids=repr,
)
def test_crops_are_central_and_random_changes_are_dropped(load, frames, step):
    dataset = load(transform=T("random-crop", size=32) >> step, augment=False)
    for _ in range(5):
        assert is_close(dataset[0]["video"], frames[..., 8:40, 16:48])


def test_a_random_resized_crop_becomes_the_central_square(load, frames):
    dataset = load(transform=T("random-resized-crop", size=48)).with_options(augment=False)
    assert is_close(dataset[0]["video"], frames[..., 8:56])


def test_a_step_that_draws_nothing_still_acts(load, frames):
    dataset = load(transform=T("flip", p=1) >> (lambda x: 255 - x), augment=False)
    assert is_close(dataset[0]["video"], 255 - frames.flip(-1))


def test_a_users_sampler_takes_the_middle(load):
    sampler = zoo.sampler("segments", num_frames=2, random=True)
    dataset = load(sampler=sampler, augment=False)
    assert {tuple(dataset.plan(0).indices) for _ in range(9)} == {(20, 60)}


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x.flip(-1) if torch.rand(1) < 0.5 else x,
        lambda x: x.roll(np.random.randint(9), -1),
    ],
)
def test_a_random_step_that_cannot_be_fixed_is_refused(load, step):
    with pytest.raises(zoo.OptionError, match="augment=False cannot fix the step <lambda>"):
        load(transform=step, augment=False, seed=0)[0]


def test_a_step_whose_draws_change_nothing_passes(load, frames):
    dataset = load(transform=lambda x: x.neg_() if torch.rand(1) < 2 else x, augment=False)
    assert is_close(dataset[0]["video"].neg(), frames)

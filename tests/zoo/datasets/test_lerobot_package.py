"""Samples, statistics and depth are those of the package `lerobot`, on a dataset that it writes."""

import numpy as np
import pytest
import torch

import zoo
from tests.robots import CAMERAS, DEPTH, FPS, record, their_class
from tests.support import pattern

pytest.importorskip("lerobot")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
OFFSETS = {"action": [0, 1 / FPS, 5 / FPS], CAMERAS[0]: [-2 / FPS, 0]}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    depth = np.random.default_rng(0).integers(200, 9000, (24, 64, 96, 1), np.uint16)
    return record(tmp_path_factory.mktemp("lerobot") / "robot", pattern(24, 64, 96), 2, depth)


@pytest.fixture(scope="module")
def theirs(root):
    return their_class()("local/robot", root, delta_timestamps=OFFSETS)


def test_samples(root, theirs):
    ours = zoo.load("lerobot", root, offsets=OFFSETS, layout="T C H W")
    assert (len(ours), ours.fps) == (len(theirs), theirs.fps)
    for number, sample in enumerate(ours):
        expected = theirs[number]
        for key in ("action", "action_is_pad", f"{CAMERAS[0]}_is_pad", "observation.state"):
            assert torch.equal(sample[key], expected[key])
        for key in CAMERAS:
            assert (sample[key] - expected[key]).abs().mean() < 2 / 255
        # LeRobot computes in float32, so it rounds a few codes to the other millimetre.
        error = (sample[DEPTH][0] - expected[DEPTH]).abs()
        assert error.max() <= 1
        assert error.mean() < 0.01
        assert sample["task"] == expected["task"]


def test_stats(root, theirs):
    ours = zoo.load("lerobot", root).stats
    for key in ("action", "observation.state", *CAMERAS, DEPTH):
        for name in ("mean", "std", "min", "max"):
            expected = theirs.meta.stats[key][name]
            assert ours[key][name].shape == expected.shape
            np.testing.assert_allclose(ours[key][name], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "name"), [("mean-std", "MEAN_STD"), ("min-max", "MIN_MAX"), ("quantile", "QUANTILES")]
)
def test_normalize(root, theirs, mode, name):
    from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature
    from lerobot.processor import NormalizerProcessorStep

    stats = theirs.meta.stats
    features = {"action": PolicyFeature(FeatureType.ACTION, (6,))}
    step = NormalizerProcessorStep(features, {FeatureType.ACTION: NormalizationMode[name]}, stats)
    expected = step({"action": theirs[5]["action"]})["action"]
    # LeRobot's quantiles are approximate, so those are taken from it.
    given = stats if mode == "quantile" else None
    ours = zoo.load("lerobot", root, offsets=OFFSETS, normalize=mode, stats=given)
    np.testing.assert_allclose(ours[5]["action"], expected, atol=1e-4)

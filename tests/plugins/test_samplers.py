import numpy as np
import pytest

import zoo
from tests.support import golden


def info(count, fps=30, **more):
    return zoo.VideoInfo(count, fps, 8, 8, **more)


def draws(sampler, count):
    rng = np.random.default_rng(0)
    return np.array([sampler(info(count), rng) for _ in range(600)])


@pytest.mark.parametrize(
    "case", golden("samplers"), ids=lambda c: f"{c['sampler']}-{c['video_frames']}"
)
def test_golden_indices(case):
    indices = zoo.sampler(case["sampler"], **case["options"])(
        info(case["video_frames"], case["fps"])
    )
    assert indices.dtype == np.int64
    assert indices.tolist() == case["indices"]


def test_range_includes_both_ends_and_clamps():
    sampler = zoo.sampler("range", num_frames=4, start=2, end=11)
    assert sampler(info(20)).tolist() == [2, 5, 8, 11]
    assert sampler(info(7)).tolist() == [2, 5, 6, 6]


def test_a_random_window_reaches_both_ends():
    clips = draws(zoo.sampler("window", num_frames=4, stride=2), 12)
    assert set(clips[:, 0]) == {0, 1, 2, 3, 4}
    assert set(clips[:, -1] - clips[:, 0]) == {7}


def test_a_random_interval_covers_the_slack():
    clips = draws(zoo.sampler("interval", num_frames=4, stride=2, random=True), 12)
    assert set(clips[:, 0]) == {0, 1, 2, 3}


def test_interval_with_one_frame():
    assert zoo.sampler("interval", num_frames=1, stride=4, clips=3)(info(30)).tolist() == [
        [5],
        [15],
        [25],
    ]
    assert set(draws(zoo.sampler("interval", num_frames=1, stride=4, random=True), 5)[:, 0]) == {
        *range(5)
    }


def test_head_follows_time_at_a_target_rate():
    sampler = zoo.sampler("head", num_frames=5, target_fps=10)
    assert sampler(info(90)).tolist() == [0, 3, 6, 9, 12]
    assert sampler(info(12)).tolist() == [0]
    uneven = info(6, 10, clock=lambda: [5.0, 5.01, 5.02, 5.11, 5.32, 5.41])
    assert sampler(uneven).tolist() == [0, 3, 3, 4, 5]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("unifrom", {}, "did you mean 'uniform'"),
        ("uniform", {"num_frame": 2}, "did you mean 'num_frames'"),
        ("uniform", {}, "needs a value for num_frames"),
        ("uniform", {"num_frames": 0}, "at least 1"),
        ("uniform", {"num_frames": 2.5}, "an integer"),
        ("range", {"num_frames": 2, "start": 5, "end": 1}, "end must be"),
        ("interval", {"num_frames": 2, "stride": 1, "target_fps": 0}, "above 0"),
    ],
)
def test_wrong_options(name, options, message):
    with pytest.raises(zoo.OptionError, match=message):
        zoo.sampler(name, **options)

from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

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


def test_segments():
    assert zoo.sampler("segments", num_frames=4)(info(10)).tolist() == [1, 3, 6, 8]
    assert zoo.sampler("segments", num_frames=4)(info(2)).tolist() == [0, 0, 1, 1]
    assert zoo.sampler("segments", num_frames=2, clips=2)(info(16)).tolist() == [[2, 10], [6, 14]]
    clips = draws(zoo.sampler("segments", num_frames=4, random=True), 10)
    assert [set(part) for part in clips.T] == [{0, 1, 2}, {2, 3, 4}, {5, 6, 7}, {7, 8, 9}]
    assert len(set(map(tuple, clips))) > 70  # Each part has a draw of its own.


STEPS = st.lists(st.integers(1, 30).map(lambda x: Fraction(x, 100)), max_size=30)


@given(STEPS, st.integers(1, 6), st.integers(1, 12))
def test_steady_goes_by_real_times(steps, count, fps):
    times = [0, *accumulate(steps)]
    video = info(len(times), 7, clock=lambda: [5 + float(time) for time in times])

    def clip(start):
        wanted = (start + Fraction(i, fps) for i in range(count))
        return tuple(min(range(len(times)), key=lambda n: abs(times[n] - at)) for at in wanted)

    fitting = [clip(time) for time in times if time + Fraction(count - 1, fps) < times[-1] + 0.0009]
    sampler, rng = zoo.sampler("steady", num_frames=count, fps=fps), np.random.default_rng(0)
    assert {tuple(sampler(video, rng)) for _ in range(400)} == set(fitting or [clip(0)])
    middle = zoo.sampler("steady", num_frames=count, fps=fps, random=False)(video)
    assert tuple(middle) == (fitting[(len(fitting) - 1) // 2] if fitting else clip(0))
    assert (sampler.function.frames_needed(video) <= len(times)) == bool(fitting)


@pytest.mark.parametrize(
    ("video", "options", "count"),
    [
        (info(90), {}, 6),
        (info(104), {}, 6),
        (info(90), {"multiple_of": 4}, 4),
        (info(90), {"min_frames": 10, "multiple_of": 4}, 8),
        (info(90), {"max_frames": 5}, 5),
        (info(5), {"fps": 100}, 5),
        (info(3), {"multiple_of": 4}, 4),
        (info(3), {}, 1),
        (info(60, clock=lambda: np.floor(np.arange(60) * 1000 / 30) / 1000), {}, 4),
        (info(20, clock=lambda: np.arange(20) * 0.5), {"fps": 1}, 9),
    ],
)
def test_rate(video, options, count):
    expected = [round(n * (video.num_frames - 1) / max(count - 1, 1)) for n in range(count)]
    assert zoo.sampler("rate", **options)(video).tolist() == expected

import cv2
import numpy as np
import pandas as pd
import pytest

from tests.benchmarks.duplicates import line, synthetic
from zoo_kit.measures import Shot
from zoo_plugins.measures._duplicates import duplicates


def studio(seed, count=60):
    """A fixed background, before which a small figure wanders in a way of its own."""
    coarse = np.random.default_rng(0).integers(40, 215, (5, 8, 3), np.uint8)
    frames = np.stack([cv2.resize(coarse, (96, 54), interpolation=cv2.INTER_CUBIC)] * count)
    steps = np.random.default_rng(seed).normal(0, 1.5, (count, 2)).cumsum(0)
    for frame, (x, y) in zip(frames, 15 * np.sin(steps / 15)):
        cv2.circle(frame, (round(48 + x), round(27 + y)), 7, (255, 255, 255), -1)
    return frames


def slide(text):
    frame = np.full((180, 320, 3), 240, np.uint8)
    frame[:40] = 30, 60, 140
    cv2.putText(frame, text, (20, 100), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 0), 1)
    return np.stack([frame] * 20)


def scaled(frames, factor):
    options = {"fx": factor, "fy": factor, "interpolation": cv2.INTER_AREA}
    return np.stack([cv2.resize(frame, None, **options) for frame in frames])


def shot_of(frames, fps=25):
    return Shot(len(frames) / fps, frames[::10], frames, np.arange(len(frames)) / fps)


def table_of(**shots):
    shots = {name: x if isinstance(x, Shot) else shot_of(x) for name, x in shots.items()}
    return pd.DataFrame([line(name, shot) | duplicates(shot) for name, shot in shots.items()])


def groups_of(table):
    groups = table.assign(**duplicates.across(table)).groupby("duplicate_group")["path"]
    return sorted(sorted(paths) for _, paths in groups)


@pytest.mark.parametrize(
    "repeat",
    [
        lambda x: scaled(x, 0.5),
        lambda x: x[12:],
        lambda x: x[:-12],
        lambda x: x[6:-6],
        lambda x: shot_of(x[::2], fps=12.5),
    ],
)
def test_a_changed_repeat_is_told_from_other_takes_of_its_scene(repeat):
    takes = {f"take{seed}": studio(seed) for seed in range(8)}
    groups = groups_of(table_of(**takes, repeat=repeat(takes["take3"])))
    assert [group for group in groups if len(group) > 1] == [["repeat", "take3"]]


def test_a_crop_need_not_be_exact():
    table = table_of(a=studio(0), b=shot_of(studio(0)).cropped(1, 95, 0, 54), c=studio(1))
    table.at[1, "crop"] = [1, 95, 0, 54]
    assert groups_of(table) == [["a", "b"], ["c"]]


def test_frozen_shots_are_told_by_their_detail():
    first, second = slide("Results of the year"), slide("What comes next")
    assert groups_of(table_of(a=first, b=second, c=scaled(first, 0.75))) == [["a", "c"], ["b"]]


def test_flat_shots_and_single_frames_have_groups_of_their_own():
    black = np.zeros((20, 9, 16, 3), np.uint8)
    table = table_of(a=black, b=black, c=black[:1, :1, :1], d=studio(0)[:1])
    assert groups_of(table) == [["a"], ["b"], ["c"], ["d"]]
    assert groups_of(table[:1]) == [["a"]]


def test_a_long_shot_matches_though_other_moments_of_it_were_seen():
    def seen(frames):
        numbers = np.flatnonzero(np.arange(len(frames)) // 8 % 8 == 0)
        return Shot(len(frames) / 25, frames[::200], frames[numbers], numbers / 25)

    frames = studio(1, 3000)
    table = table_of(a=seen(frames), b=seen(frames[605:]), c=seen(studio(2, 3000)))
    assert groups_of(table) == [["a", "b"], ["c"]]
    assert table["_signature"].str.len().max() < 600


def test_the_largest_then_the_longest_is_kept_with_all_its_rows_in_any_order():
    frames = studio(0)
    table = table_of(a=scaled(frames, 0.5), b=frames[6:], c=frames, d=frames, e=studio(1))
    table = table.iloc[[0, 1, 2, 2, 3, 4]].reset_index(drop=True)
    expected = table.assign(**duplicates.across(table))
    assert expected["duplicate"].tolist() == [True, True, False, False, True, False]
    assert expected["duplicate_group"].tolist() == [0, 0, 0, 0, 0, 1]
    shuffled = table.sample(frac=1, random_state=0)
    assert shuffled.assign(**duplicates.across(shuffled)).sort_index().equals(expected)


def test_repeats_are_found_in_a_table_of_several_buckets():
    table = synthetic(1200)
    table = table.assign(**duplicates.across(table))
    table = table[~table["footage"].str.startswith("black")]
    assert table.groupby("footage")["duplicate_group"].nunique().max() == 1
    assert table.groupby("duplicate_group")["footage"].nunique().max() == 1

"""The measure `crop`, on files whose bars are known."""

import shutil

import cv2
import numpy as np
import pytest

import zoo
import zoo.testing
from tests.support import pattern, real

HEIGHT, WIDTH = 240, 426
WHOLE = [0, WIDTH, 0, HEIGHT]


class TestCrop(zoo.testing.MeasureTests):
    name = "crop"


def boxed(box, gain=1, black=0):
    left, right, top, bottom = box
    frames = np.full((10, HEIGHT, WIDTH, 3), black, np.uint8)
    frames[:, top:bottom, left:right] = pattern(10, bottom - top, right - left) * gain
    return frames


def crop_in(folder):
    out = folder.parent / "out"
    table = zoo.curate("video-folder", folder, out, shots=False, measures=["crop"], workers=1)
    return list(table["crop"][0])


@pytest.fixture
def crop_of(tmp_path):
    def measured(frames):
        zoo.testing.write_video(tmp_path / "videos/a.mp4", np.asarray(frames, np.uint8))
        return crop_in(tmp_path / "videos")

    return measured


@pytest.mark.parametrize(
    "box",
    [
        [0, 426, 29, 211],
        [145, 281, 0, 240],
        [53, 373, 30, 210],
        [0, 426, 9, 190],
        [37, 426, 0, 240],
    ],
    ids=["letterbox", "pillarbox", "both", "uneven", "one side"],
)
@pytest.mark.parametrize("gain", [1, 0.15])
def test_bars_are_found(crop_of, box, gain):
    assert crop_of(boxed(box, gain)) == pytest.approx(box, abs=2)


def test_bars_may_be_the_black_of_the_limited_range(crop_of):
    box = [0, WIDTH, 30, 210]
    assert crop_of(boxed(box, black=16)) == pytest.approx(box, abs=2)


def test_subtitles_and_a_logo_are_part_of_a_bar(crop_of):
    box = [0, WIDTH, 45, 195]
    frames = boxed(box)
    for frame in frames:
        for row in (213, 230):
            cv2.putText(frame, "Where were you all of last night?", (70, row), 0, 0.55, [255] * 3)
        cv2.circle(frame, (390, 20), 12, (255, 200, 0), -1)
    assert crop_of(frames) == pytest.approx(box, abs=2)


def test_a_hidden_edge_mirrors_the_other(crop_of):
    frames = boxed([0, WIDTH, 30, 210])
    frames[:, :60, :380] = 0
    assert crop_of(frames) == pytest.approx([0, WIDTH, 30, 210], abs=2)


@pytest.mark.parametrize("gain", [0, 0.05, 0.25])
def test_dark_footage_has_no_bars(crop_of, gain):
    assert crop_of(boxed(WHOLE, gain)) == WHOLE


def test_a_vignette_is_no_bar(crop_of):
    y, x = np.ogrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
    light = np.clip(2 - 2.5 * np.maximum(abs(x), abs(y)), 0, 1)
    assert crop_of(boxed(WHOLE) * light[..., None]) == WHOLE


def test_a_night_sky_is_no_bar(crop_of):
    frames = boxed(WHOLE)
    for house, roof in enumerate([70, 95, 60, 110, 80, 100]):
        frames[:, :roof, 71 * house : 71 * (house + 1)] = 0
    assert crop_of(frames) == WHOLE


def test_a_dark_sky_over_a_straight_horizon_is_no_bar(crop_of):
    assert crop_of(boxed([0, WIDTH, 80, HEIGHT], black=(6, 8, 16))) == WHOLE


def test_a_title_on_black_has_no_bars(crop_of):
    frames = boxed(WHOLE, 0)
    for frame in frames:
        cv2.putText(frame, "THE END", (60, 142), 0, 2.2, [255] * 3, 6)
    assert crop_of(frames) == WHOLE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "box"),
    [
        ("awkward/v_SoccerJuggling_g23_c01.avi", [0, 320, 13, 227]),
        ("faceforensics/519.mp4", [9, 631, 0, 480]),
        ("awkward/RATRACE_wave_f_nm_np1_fr_goo_37.avi", [0, 560, 0, 240]),
    ],
)
def test_real_clips(tmp_path, name, box):
    (tmp_path / "videos").mkdir()
    shutil.copy(real(name), tmp_path / "videos")
    assert crop_in(tmp_path / "videos") == pytest.approx(box, abs=4)

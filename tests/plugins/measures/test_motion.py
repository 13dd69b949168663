"""The measure `motion`, on files that move at a known speed."""

import cv2
import numpy as np
import pytest

import zoo
import zoo.testing


class TestMotion(zoo.testing.MeasureTests):
    name = "motion"


def scene():
    """A texture with detail at several scales, which wraps around."""
    rng = np.random.default_rng(0)
    frequencies = np.hypot(*np.meshgrid(np.fft.fftfreq(512), np.fft.fftfreq(512))) + 0.01
    image = np.fft.ifft2(np.fft.fft2(rng.normal(size=(512, 512))) / frequencies**1.5).real
    return np.dstack([(120 + 40 * image / image.std()).clip(0, 255).astype(np.uint8)] * 3)


SCENE = scene()


def pan(distances, size=(256, 144)):
    """Frames that have moved diagonally by these distances, in short sides."""
    shifts = [np.array([[1, 0, 0.8 * x], [0, 1, 0.6 * x]]) for x in distances * min(size)]
    return np.stack([cv2.warpAffine(SCENE, x, size, borderMode=cv2.BORDER_WRAP) for x in shifts])


@pytest.fixture
def motion_of(tmp_path):
    def measured(frames, fps):
        zoo.testing.write_video(tmp_path / "videos/a.mp4", frames, fps=fps)
        options = {"shots": False, "measures": ["crop", "motion"], "workers": 1}
        table = zoo.curate("video-folder", tmp_path / "videos", tmp_path / "out", **options)
        return table["motion"][0]

    return measured


@pytest.mark.parametrize("speed", [0.02, 0.2, 1.5])
@pytest.mark.parametrize(("fps", "size"), [(10, (256, 144)), (60, (144, 256)), (25, (96, 96))])
def test_a_pan_gives_its_speed(motion_of, speed, fps, size):
    frames = pan(np.arange(fps) / fps * speed, size)
    assert motion_of(frames, fps) == pytest.approx(speed, rel=0.15)


@pytest.mark.parametrize("source_fps", [10, 24, 30])
def test_repeated_frames_do_not_change_the_speed(motion_of, source_fps):
    times = np.arange(90) * source_fps // 60 / source_fps
    assert motion_of(pan(0.8 * times), 60) == pytest.approx(0.8, rel=0.15)


@pytest.mark.parametrize("noise", [0, 3])
@pytest.mark.parametrize("count", [1, 15, 600])
def test_a_frozen_shot_has_none(motion_of, count, noise):
    frames = pan(np.zeros(count), (128, 72))
    grain = noise * np.random.default_rng(0).standard_normal((count, 72, 128, 1), np.float32)
    assert motion_of((frames + grain).clip(0, 255).astype(np.uint8), 30) < 0.002


@pytest.mark.parametrize("count", [50, 1100])
@pytest.mark.parametrize("speed", [0.05, 0.4])
def test_half_a_shot_frozen_gives_half(motion_of, count, speed):
    times = np.minimum(np.arange(count), count // 2) / 30
    assert motion_of(pan(speed * times, (160, 90)), 30) == pytest.approx(speed / 2, rel=0.15)


def test_half_a_frame_frozen_gives_half(motion_of):
    frames = pan(np.arange(30) / 30 * 0.3)
    frames[:, :, :128] = frames[0, :, :128]
    assert motion_of(frames, 30) == pytest.approx(0.15, rel=0.15)


def test_the_short_side_is_that_inside_the_bars(motion_of):
    frames = np.pad(pan(np.arange(30) / 30 * 0.3, (256, 96)), [(0, 0), (48, 48), (0, 0), (0, 0)])
    assert motion_of(frames, 30) == pytest.approx(0.3, rel=0.1)


def test_a_change_of_light_is_no_motion(motion_of):
    frames = pan(np.zeros(30)) * np.linspace(1, 0.8, 30)[:, None, None, None]
    assert motion_of(frames.astype(np.uint8), 30) < 0.002

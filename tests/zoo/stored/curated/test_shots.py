"""Shot detection, on footage whose transitions are known."""

from itertools import pairwise

import cv2
import numpy as np
import pytest

import zoo
from tests import films, support
from zoo._stored.curated.shots import ShotDetector


def scene(seed, count=40, speed=1.0, size=(90, 160)):
    """A pan over a random landscape with detail at all scales, at `speed` pixels a frame."""
    rng = np.random.default_rng(seed)
    height, width = size[0], size[1] + int(count * speed) + 2
    layers = [rng.normal(0, 24, (height // n + 2, width // n + 2, 3)) for n in (4, 10, 30)]
    image = rng.uniform(90, 150, 3) + sum(cv2.resize(x, (width, height)) for x in layers)
    image = image.clip(0, 255).astype(np.uint8)
    centres = [((size[1] - 1) / 2 + at * speed, (height - 1) / 2) for at in range(count)]
    return [cv2.getRectSubPix(image, size[::-1], centre) for centre in centres]


def lit(frames, gains):
    gains = np.broadcast_to(gains, len(frames))
    return [cv2.convertScaleAbs(frame, alpha=gain) for frame, gain in zip(frames, gains)]


def labelled(frames, fps=30, times=None, chunk=64):
    frames = np.stack(frames)
    times = np.arange(len(frames)) / fps if times is None else times
    detector, labels = ShotDetector(), []
    for at in range(0, len(frames), chunk):
        labels += detector.add(frames[at : at + chunk], times[at : at + chunk])
    labels += detector.finish()
    assert len(labels) == len(frames)
    return labels


def found(frames, **options):
    return films.cuts_and_gaps(labelled(frames, **options))


LOOKS = {
    "plain": lambda frames: frames,
    "dark": lambda frames: lit(frames, 0.12),
    "letterboxed": lambda frames: np.pad(frames, [(0, 0), (16, 16), (0, 0), (0, 0)]),
    "pillarboxed": lambda frames: np.pad(frames, [(0, 0), (0, 0), (90, 90), (0, 0)]),
    "tiny": lambda frames: [cv2.resize(x, (16, 9), interpolation=cv2.INTER_AREA) for x in frames],
}


@pytest.mark.parametrize("look", LOOKS)
@pytest.mark.parametrize("fps", [10, 30, 60])
def test_cuts_are_exact(look, fps):
    frames = scene(0) + scene(1, 6) + scene(2, speed=0) + scene(3, speed=3)
    assert found(LOOKS[look](frames), fps=fps) == ({40, 46, 86}, [])


def test_a_jump_within_a_scene_is_a_cut():
    frames = scene(0, 150)
    assert found(frames[:40] + frames[110:]) == ({40}, [])


def test_a_brief_bright_shot_is_no_flash():
    assert found(lit(scene(0), 0.6) + scene(1, 3) + lit(scene(2), 0.6)) == ({40, 43}, [])


def test_repeated_and_frozen_frames_are_no_cuts():
    frames = scene(0, 60, speed=5)
    numbers = [at * 12 // 30 for at in range(75)] + [30] * 40 + list(range(31, 60))
    assert found([frames[at] for at in numbers] + scene(1)) == ({len(numbers)}, [])


def test_a_variable_rate_makes_no_cuts():
    numbers = np.cumsum(np.random.default_rng(0).choice([1, 1, 1, 2, 6], 60))
    frames = scene(0, numbers[-1] + 1, speed=2)
    times = np.append(numbers, numbers[-1] + np.arange(1, 41)) / 60
    assert found([frames[at] for at in numbers] + scene(1), times=times) == ({60}, [])


@pytest.mark.parametrize("shares", [[1], [0.5, 0.5], [1, 1, 1], [0.5, 1, 0.5], [1, 0.6, 0.3]])
def test_flashes_stay_in_their_shot(shares):
    frames = scene(0, 80, speed=2)
    for first in (20, 26, 32, 60):
        for at, share in enumerate(shares, first):
            frames[at] = films.blend(frames[at], np.full_like(frames[at], 255), share)
    assert set(labelled(frames)) == {0}


@pytest.mark.parametrize("effect", ["pan", "zoom", "dark", "light"])
@pytest.mark.parametrize("speed", [0, 1, 8])
def test_motion_and_light_leave_a_shot_whole(effect, speed):
    frames = films.shot(np.stack(scene(0, 60, speed)), 0, 60, 30, (90, 160), effect, None)
    assert set(labelled(frames)) == {0}


@pytest.mark.parametrize("look", ["plain", "letterboxed"])
@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize(("length", "hold"), [(3, 0), (15, 1), (30, 300)])
def test_a_fade_is_in_neither_shot(look, level, length, hold):
    first, second = scene(0, 30 + length), scene(1, 30 + length)
    fade = films.fade(first[30:], second[:length], level, hold)
    frames = first[:30] + fade + second[length:]
    assert found(LOOKS[look](frames)) == (set(), [range(30, 30 + len(fade))])


def test_fades_at_the_ends_of_a_file():
    frames = scene(0, 70)
    start, end = films.fade([], frames[:15], 0, 200), films.fade(frames[55:], [], 0, 0)
    assert found(start + frames[15:55] + end) == (set(), [range(215), range(255, 270)])


@pytest.mark.parametrize("look", ["plain", "dark", "letterboxed"])
@pytest.mark.parametrize("length", [5, 20, 58])
def test_a_dissolve_is_in_neither_shot(look, length):
    first, second = scene(0, 70 + length, 0.2), scene(1, 70 + length, 0.2)
    frames = first[:70] + films.dissolve(first[70:], second[:length]) + second[length:]
    cuts, (gap,) = found(LOOKS[look](frames))
    assert not cuts
    assert (gap.start, gap.stop) == pytest.approx((70, 70 + length), abs=length // 10)


def test_chunks_do_not_matter_and_the_delay_is_bounded():
    clips = [np.stack(scene(seed, 150, 0.5)) for seed in range(4)]
    film = films.splice(clips, 4, sizes=[(45, 80)])
    times = np.arange(len(film.frames)) / film.fps
    detector, labels = ShotDetector(), []
    for at in range(len(times)):
        labels += detector.add(film.frames[at : at + 1], times[at : at + 1])
        assert at - len(labels) < 6 * film.fps
        assert len(detector._frames) < 9 * film.fps
    assert times[-1] > 12
    assert labels + detector.finish() == labelled(film.frames, film.fps, chunk=10_000)


@pytest.mark.parametrize("count", [1, 2, 3, 30])
@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_short_blank_clip_with_no_times_is_one_shot(count, level):
    frames = np.full((count, 1, 2, 3), level, np.uint8)
    assert labelled(frames, times=np.zeros(count)) == [0] * count


def test_curate_gives_the_shots_of_a_file(tmp_path):
    second, third = scene(1, 50), scene(2, 50)
    frames = scene(0) + second[:40] + films.fade(second[40:], third[:10], 0, 4) + third[10:]
    support.encode(tmp_path / "in" / "film.mp4", frames)
    shots = zoo.curate("video-folder", tmp_path / "in", tmp_path / "out", measures=[], workers=1)
    assert list(map(list, shots["frame_range"])) == [[0, 40], [40, 80], [104, 144]]


@pytest.mark.slow
def test_real_clips_are_split_only_at_their_cuts(tmp_path):
    cuts = {"SOX5yA1l24A.mp4": [138, 219, 292]}  # These are model-labelled.
    root = support.real("kinetics")
    shots = zoo.curate("video-folder", root, tmp_path, measures=[], workers=1)
    for path in root.iterdir():
        ends = [0, *cuts.get(path.name, []), len(support.plain_times(path))]
        ranges = shots["frame_range"][shots["path"] == path.name]
        assert list(map(tuple, ranges)) == list(pairwise(ends))

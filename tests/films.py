"""Seeded films with known cuts, fades and dissolves, spliced from uncut clips."""

from itertools import groupby, islice, pairwise
from typing import NamedTuple

import av
import cv2
import numpy as np

UNCUT = {
    "kinetics/5JzkrOVhPOw_000027_000037.mp4": (0, 300),
    "kinetics/R6llTwEh07w.mp4": (0, 300),
    "kinetics/SOX5yA1l24A.mp4": (0, 138),
    "kinetics/abseiling_k400.mp4": (0, 250),
    "kinetics/b6yQZjPE26c_000023_000033.mp4": (0, 300),
    "kinetics/dAeUFSdYG1I_000010_000020.mp4": (0, 300),
    "kinetics/ehLnj7pXnYE_000027_000037.mp4": (0, 300),
    "faceforensics/519.mp4": (0, 300),
    "faceforensics/634.mp4": (0, 300),
    "awkward/v_SoccerJuggling_g23_c01.avi": (0, 240),
}
"""The frames of real clips that hold no cut. They are model-labelled."""
EFFECTS = ("flash", "pan", "zoom", "dark", "light", "frozen", "repeats", None, None, None)


class Film(NamedTuple):
    frames: np.ndarray
    fps: int
    labels: list
    """For each frame, the number of its shot, or None in a fade or a dissolve."""


def real_clips(media, width=320):
    """The frames of each of `UNCUT`, which are taken to come 30 times a second."""
    clips = []
    for name, (start, stop) in UNCUT.items():
        with av.open(str(media / name)) as container:
            frames = islice(container.decode(video=0), start, stop)
            small = (x.reformat(width, width * 9 // 16, "rgb24") for x in frames)
            clips.append(np.stack([x.to_ndarray() for x in small]))
    return clips


def shot(clip, start, count, fps, size, effect, rng):
    """`count` frames of `size`, which is (height, width), from the frame `start` of a clip."""
    steps = np.arange(count)
    if effect == "frozen":
        steps = steps - np.clip(steps - count // 3, 0, count // 3)
    seconds = steps / fps
    if effect == "repeats":
        seconds = np.floor(seconds * 12) / 12
    # A clip that is too short plays backwards from its end.
    last = len(clip) - 1
    numbers = last - abs((start + (seconds * 30).astype(int)) % (2 * last) - last)
    height, width = clip.shape[1:3]
    frames = []
    for number, done in zip(numbers, np.linspace(0, 1, count)):
        share = {"pan": 0.55, "zoom": 1 - 0.45 * done}.get(effect, 1)
        left = (1 - share) * (done if effect == "pan" else 0.5)
        patch = round(width * share), round(height * share)
        centre = (width * (left + share / 2) - 0.5, height / 2 - 0.5)
        frame = cv2.getRectSubPix(clip[number], patch, centre)
        frame = cv2.resize(frame, size[::-1])
        gain = {"dark": 0.18, "light": 1 - 0.5 * done}.get(effect, 1)
        frames.append(cv2.convertScaleAbs(frame, alpha=gain))
    if effect == "flash":
        length, strength = rng.integers(1, 4), rng.choice([0.4, 0.7, 1])
        for first in count // 2 + (length + 3) * np.arange(rng.integers(1, 4)):
            for at in range(first, min(first + length, count - 4)):
                frames[at] = blend(frames[at], np.full_like(frames[at], 255), strength)
    return frames


def blend(first, second, share):
    return cv2.addWeighted(first, 1 - share, second, share, 0)


def dissolve(before, after):
    shares = np.linspace(0, 1, len(before) + 2)[1:-1]
    return [blend(*frames) for frames in zip(before, after, shares)]


def fade(before, after, level, hold):
    flat = np.full_like([*before, *after][0], level)
    out, back = dissolve(before, [flat] * len(before)), dissolve([flat] * len(after), after)
    return [*out, *[flat] * hold, *back]


def splice(clips, seed, shots=10, sizes=((180, 320), (240, 320), (256, 144))):
    """A film with shots of 0.5 to 3 seconds. One cut in six is a jump within a clip."""
    rng = np.random.default_rng(seed)
    fps = int(rng.choice([10, 15, 24, 25, 30, 30, 50, 60]))
    size = sizes[rng.integers(len(sizes))]
    joins = rng.choice(["cut", "jump", "dissolve", "fade"], shots + 1, p=[0.5, 0.1, 0.22, 0.18])
    lengths = [round(fps * 0.2 * 10 ** rng.random()) for _ in joins]
    for at, join in enumerate(joins):
        if join in ("cut", "jump") or (join == "dissolve" and at in (0, shots)):
            lengths[at] = 0
        elif join == "fade":
            lengths[at] = max(lengths[at] // 2, 2)

    frames, labels, tail = [], [], []
    source, start, effect = 0, 0, None
    for number, (join, length) in enumerate(zip(joins, lengths)):
        own, head = [], []
        if number < shots:
            count = length + round(fps * rng.uniform(0.5, 3)) + lengths[number + 1]
            if join == "jump":
                start += rng.integers(30, 90)
            else:
                source = (source + rng.integers(1, len(clips))) % len(clips)
                start, effect = rng.integers(len(clips[source])), rng.choice(EFFECTS)
            own = shot(clips[source], start, count, fps, size, effect, rng)
            start += count * 30 // fps
            head = own[:length]
        if length and join == "fade":
            hold = rng.choice([0, 1, fps // 2])
            between = fade(tail, head, rng.choice([0, 0, 255]), hold)
        else:
            between = dissolve(tail, head)
        stop = len(own) - lengths[min(number + 1, shots)]
        body, tail = own[length:stop], own[stop:]
        frames += between + body
        labels += [None] * len(between) + [number] * len(body)

    rows, columns = [(0, 0), (0, 0), (size[0] // 6, 0), (0, size[1] // 4)][rng.integers(4)]
    bars = (0, 0), (rows, rows), (columns, columns), (0, 0)
    return Film(np.pad(np.stack(frames), bars), fps, labels)


def cuts_and_gaps(labels):
    """The first frames after hard cuts, and the ranges of frames that are in no shot."""
    pairs = enumerate(pairwise(labels), 1)
    cuts = {at for at, pair in pairs if None not in pair and pair[0] != pair[1]}
    gaps = []
    for label, run in groupby(range(len(labels)), labels.__getitem__):
        if label is None:
            numbers = list(run)
            gaps.append(range(numbers[0], numbers[-1] + 1))
    return cuts, gaps

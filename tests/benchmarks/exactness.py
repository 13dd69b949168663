"""Which readers give the count and the frames of a plain decode, on the files of expected.tsv.

python -m tests.benchmarks.exactness [MEDIA]
"""

import argparse
import csv
import importlib.metadata
import multiprocessing
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import torch  # noqa: F401  # Before decord.

import zoo
from tests.benchmarks.measure import media, print_table
from tests.support import plain_decode

RIGHT, WRONG, REFUSED, LOST = "right", "wrong without an error", "refused", "hung or crashed"
MEAN_ERROR = 3
"""The most that a right frame is off on average. It allows for other ways to scale chroma."""


def ours(name):
    def read(path, indices):
        with zoo.open_video(path, name, threads=1) as video:
            return video.info.num_frames, [video.read([index])[0] for index in indices]

    return read


def with_torchcodec(path, indices):
    from torchcodec.decoders import VideoDecoder

    video = VideoDecoder(path, seek_mode="exact", dimension_order="NHWC", num_ffmpeg_threads=1)
    return len(video), [video[index].numpy() for index in indices]


def with_decord(path, indices):
    import decord

    video = decord.VideoReader(path, num_threads=1)
    return len(video), [video[index].asnumpy() for index in indices]  # Seeks accurately.


def with_opencv(path, indices):
    import cv2

    video = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    count, frames = int(video.get(cv2.CAP_PROP_FRAME_COUNT)), []
    for index in indices:
        video.set(cv2.CAP_PROP_POS_FRAMES, index)
        found, frame = video.read()
        if not found:
            raise EOFError
        frames.append(frame[..., ::-1])
    return count, frames


WAYS = {
    'zoo, `reader="pyav"`': ("av", ours("pyav")),
    'zoo, `reader="decord"`': ("decord", ours("decord")),
    'zoo, `reader="opencv"`': ("cv2", ours("opencv")),
    "torchcodec": ("torchcodec", with_torchcodec),
    "decord": ("decord", with_decord),
    "OpenCV": ("cv2", with_opencv),
}


def can_import(module):
    """Tried in a child, so that no library is loaded into another's process."""
    command = [sys.executable, "-c", f"import {module}"]
    return subprocess.run(command, capture_output=True).returncode == 0


def error(frame, expected):
    return np.abs(frame[::2, ::2].astype(np.int16) - expected[::2, ::2]).mean()


def is_right(frame, index, expected):
    """Close to the frame that was asked for, and not clearly closer to one next to it."""
    if frame.shape != expected[index].shape:
        return False
    errors = {n: error(frame, expected[n]) for n in (index - 1, index, index + 1) if n in expected}
    return errors[index] <= min(MEAN_ERROR, min(errors.values()) + 0.25)


def judge(read, path, count, indices, expected, answer):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        found, frames = read(path, indices)
    except Exception:
        answer.send(REFUSED)
    else:
        right = found == count and all(is_right(*pair, expected) for pair in zip(frames, indices))
        answer.send(RIGHT if right else WRONG)


def in_child(limit, *arguments):
    context = multiprocessing.get_context("fork")
    answers, answer = context.Pipe(duplex=False)
    child = context.Process(target=judge, args=(*arguments, answer))
    child.start()
    answer.close()
    try:
        return answers.recv() if answers.poll(limit) else LOST
    except EOFError:
        return LOST
    finally:
        child.kill()
        child.join()
        answers.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    media(parser)
    parser.add_argument("--limit", type=float, default=30, help="seconds for one reader and file")
    arguments = parser.parse_args()
    with open(arguments.media / "expected.tsv", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if int(row["frames"])]
    present = {module for module in {module for module, _ in WAYS.values()} if can_import(module)}
    ways = {name: read for name, (module, read) in WAYS.items() if module in present}
    tally = {name: Counter() for name in ways}
    for row in rows:
        path, count = str(arguments.media.absolute() / row["path"]), int(row["frames"])
        indices = [count * 2 // 3, count - 1, count // 4, 0]
        near = sorted({n + step for n in indices for step in (-1, 0, 1)} & set(range(count)))
        expected = dict(zip(near, plain_decode(path, near)))
        for name, read in ways.items():
            outcome = in_child(arguments.limit, read, path, count, indices, expected)
            tally[name][outcome] += 1
            if outcome != RIGHT:
                print(f"{row['path']}: {name}: {outcome}", file=sys.stderr, flush=True)
    outcomes = (RIGHT, WRONG, REFUSED, LOST)
    print_table(
        [f"of {len(rows)} files", *outcomes],
        [[name, *(counts[outcome] for outcome in outcomes)] for name, counts in tally.items()],
    )
    packages = importlib.metadata.packages_distributions()
    names = sorted({name for module in (*present, "torch") for name in packages[module]})
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in names))


if __name__ == "__main__":
    main()

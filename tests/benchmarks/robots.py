"""`lerobot`: an epoch of shuffled steps, with two cameras and a chunk of actions, against LeRobot.

python -m tests.benchmarks.robots MEDIA
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch

import zoo
from tests.benchmarks import measure
from tests.robots import CAMERAS, FPS, record, their_class
from tests.support import plain_decode

TARGET = 1.5
MOST_DIFFERENT = 2
"""In levels of 255, on average."""
FOOTAGE = "datasets/lerobot/v2.1/videos/chunk-000/observation.images.cam_high/episode_000029.mp4"
CHUNK = {"action": [step / FPS for step in range(50)]}


def epoch(dataset, number):
    for index in np.random.default_rng(number).permutation(len(dataset)).tolist():
        dataset[index]


def difference(ours, theirs):
    """The mean difference of some frames in levels. All else must be equal."""
    levels = []
    for index in range(0, len(ours), 10):
        sample, expected = ours[index], theirs[index]
        for key in ("action", "action_is_pad", "observation.state"):
            assert torch.equal(sample[key], expected[key]), f"{key} differs at step {index}"
        levels += [255 * (sample[x][:, 0] - expected[x]).abs().mean().item() for x in CAMERAS]
    assert max(levels) < MOST_DIFFERENT, f"frames differ by {max(levels):.2f} levels"
    return statistics.mean(levels)


def compare(root, rounds):
    ours = zoo.load("lerobot", root, offsets=CHUNK, threads=1)
    theirs = their_class()("local/robot", root, delta_timestamps=CHUNK, video_backend="torchcodec")
    apart = difference(ours, theirs)
    ways = {"zoo": lambda n: epoch(ours, n), "lerobot": lambda n: epoch(theirs, n)}
    times = measure.interleaved(ways, rounds)
    milliseconds = [f"{1000 * statistics.median(x) / len(ours):.1f}" for x in times.values()]
    ratio = measure.shown(times["lerobot"], times["zoo"])
    print(f"CPU time for a step; the target is {TARGET} times.\n")
    header = ["steps", "zoo, ms", "LeRobotDataset, ms", "times as fast", "levels apart"]
    measure.print_table(header, [[len(ours), *milliseconds, ratio, f"{apart:.2f}"]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=60)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(measure.hardware(), "\n")
    frames = plain_decode(arguments.media / FOOTAGE, list(range(arguments.steps)))
    with tempfile.TemporaryDirectory() as folder:
        compare(record(Path(folder) / "robot", frames, episodes=2), arguments.rounds)


if __name__ == "__main__":
    main()

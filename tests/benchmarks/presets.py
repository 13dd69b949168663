"""A 5×3 `videomae` evaluation against decord and OpenCV, for each clip of a folder.

python -m tests.benchmarks.presets FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import cv2  # isort: skip (decord must come after torch)
import decord  # isort: skip

import zoo
from tests.benchmarks import measure

TARGET = 1.3
MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None, None]
STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None, None]


def with_decord(path):
    """The authors' steps, but with one decode for all 15 views, where their dataset has one each."""
    reader = decord.VideoReader(path, num_threads=1)
    every_fourth = np.arange(0, len(reader), 4)
    step = max(len(every_fourth) - 16, 0) / 4
    clips = [every_fourth.take(int(c * step) + np.arange(16), mode="clip") for c in range(5)]
    wanted = np.unique(clips)
    frames = reader.get_batch(wanted.tolist()).asnumpy()
    height, width = (224 * side // min(frames.shape[1:3]) for side in frames.shape[1:3])
    scaled = np.stack([cv2.resize(frame, (width, height)) for frame in frames])

    views = torch.empty(15, 3, 16, 224, 224)
    for number, view in enumerate(views):
        clip, crop = divmod(number, 3)
        top, left = (crop * (side - 224) // 2 for side in (height, width))
        pixels = scaled[wanted.searchsorted(clips[clip]), top : top + 224, left : left + 224]
        view.copy_(torch.from_numpy(pixels).permute(3, 0, 1, 2)).sub_(255 * MEAN).div_(255 * STD)
    return views


def time_clip(dataset, index, rounds):
    """The times of both ways, and the mean difference of their results in grey levels."""
    ways = {
        "zoo": lambda _: dataset[index]["video"],
        "decord": lambda _: with_decord(dataset.table.path[index]),
    }
    results = {}
    times = measure.interleaved(ways, rounds, check=results.__setitem__)
    difference = ((results["zoo"] - results["decord"]) * STD * 255).abs().mean().item()
    assert difference < 1, f"{dataset.table.path[index]} differs by {difference:.2f} levels"
    return times, difference


def row(name, times, difference):
    milliseconds = [round(1000 * np.median(x)) for x in times.values()]
    return [name, *milliseconds, measure.shown(times["decord"], times["zoo"]), f"{difference:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()
    measure.as_in_a_large_dataset()
    cv2.setNumThreads(1)
    options = {"preset": "videomae", "augment": False, "threads": 1, "limit": arguments.limit}
    dataset = zoo.load("video-folder", arguments.folder, **options)
    results = [time_clip(dataset, index, arguments.rounds) for index in range(len(dataset))]
    rows = [row(Path(path).name, *result) for path, result in zip(dataset.table.path, results)]
    total = {way: np.sum([x[way] for x, _ in results], axis=0) for way in ("zoo", "decord")}
    rows.append(row("all", total, np.mean([difference for _, difference in results])))
    print(f"CPU time on one thread; the target is {TARGET} times. {measure.hardware()}\n")
    header = ["clip", "zoo, ms", "decord and OpenCV, ms", "times as fast", "levels apart"]
    measure.print_table(header, rows)


if __name__ == "__main__":
    main()

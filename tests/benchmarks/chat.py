"""`chat`: a 720p sample against qwen-vl-utils, an hour's video, and a table of a million rows.

python -m tests.benchmarks.chat MEDIA
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np

import zoo
from tests.benchmarks import measure
from tests.benchmarks.long_files import repeated
from tests.support import encode, pattern, python

TARGET = 1.5
MOST_DIFFERENT = 2
"""In levels of 255, on average."""
CLIPS = ["5JzkrOVhPOw_000027_000037.mp4", "b6yQZjPE26c_000023_000033.mp4"]
"""The clips of the folder `kinetics` that are 720p."""

# A new process measures `work`, once a first small sample has paid for the imports.
MEASURED = """
import sys, time, zoo
def megabytes(name):
    lines = open("/proc/self/status")
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) * 1024 / 1e6
zoo.load("chat", sys.argv[1], threads=1)[0]
open("/proc/self/clear_refs", "w").write("5")
before, start = megabytes("VmRSS"), time.perf_counter()
result = zoo.load("chat", sys.argv[2], threads=1){work}
print(time.perf_counter() - start, megabytes("VmHWM") - before, megabytes("VmRSS") - before, {size})
"""


def write_table(folder, videos):
    folder.mkdir(exist_ok=True)
    with open(folder / "train.jsonl", "w") as file:
        for number, video in enumerate(videos):
            turns = [
                {"from": "human", "value": f"<video>\nWhat happens in clip {number}?"},
                {
                    "from": "gpt",
                    "value": f"A red fox trots across the frozen lake, {number} times.",
                },
            ]
            print(json.dumps({"video": str(video), "conversations": turns}), file=file)
    return folder


def with_qwen(path):
    """The frames as floats, and their indices."""
    from qwen_vl_utils import fetch_video

    frames, metadata = fetch_video({"video": str(path)}, return_video_metadata=True)
    return frames, metadata["frames_indices"]


def time_clip(dataset, index, path, rounds):
    """The times of both ways, and the mean difference of their frames in levels."""
    ways = {"zoo": lambda _: dataset[index], "qwen": lambda _: with_qwen(path)}
    results = {}
    times = measure.interleaved(ways, rounds, check=results.__setitem__)
    sample, (theirs, indices) = results["zoo"], results["qwen"]
    ours = sample["videos"][0]
    assert ours.shape == theirs.shape, f"{path} gives {ours.shape}, and not {theirs.shape}"
    with zoo.open_video(path) as video:
        assert video.info.nearest(np.asarray(sample["timestamps"][0])).tolist() == indices
    difference = (ours - theirs).abs().mean().item()
    assert difference < MOST_DIFFERENT, f"{path} differs by {difference:.2f} levels"
    return times, difference


def compare(paths, scratch, rounds):
    os.environ.update(FORCE_QWENVL_VIDEO_READER="torchcodec", TORCHCODEC_NUM_THREADS="1")
    dataset = zoo.load("chat", write_table(scratch / "720p", paths), threads=1)
    rows = []
    for index, path in enumerate(paths):
        times, difference = time_clip(dataset, index, path, rounds)
        milliseconds = [round(1000 * statistics.median(x)) for x in times.values()]
        ratio = measure.shown(times["qwen"], times["zoo"])
        rows.append([path.name, *milliseconds, ratio, f"{difference:.2f}"])
    print(f"CPU time on one thread; the target is {TARGET} times.\n")
    header = ["clip", "zoo, ms", "qwen-vl-utils, ms", "times as fast", "levels apart"]
    measure.print_table(header, rows)


def measured(small, root, work, size):
    """Seconds, the peak and the lasting growth in MB, and the value of `size`."""
    script = MEASURED.format(work=work, size=size)
    return map(float, python("-c", script, small, root, check=True).stdout.split())


def an_hour(small, scratch):
    frames = np.tile(pattern(10, 360, 640), (30, 1, 1, 1))
    source = encode(scratch / "ten.mp4", frames, options={"g": "10", "preset": "ultrafast"})
    root = write_table(scratch / "hour", [repeated(source, scratch / "hour.mp4", 360)])
    seconds, peak, _, needed = measured(small, root, "[0]", "result['videos'][0].nbytes / 1e6")
    header = ["", "s", "peak growth, MB", "its frames, MB", "ratio"]
    figures = [f"{seconds:.1f}", round(peak), round(needed), f"{peak / needed:.2f}"]
    measure.print_table(header, [["a sample of an hour at 360p", *figures]])


def many_rows(small, scratch, count):
    root = write_table(scratch / "many", [small / "clip.mp4"] * count)
    seconds, peak, kept, rows = measured(small, root, "", "len(result)")
    assert rows == count
    size = (root / "train.jsonl").stat().st_size / 1e6
    header = ["", "s", "peak growth, MB", "kept, MB", "the JSONL, MB"]
    figures = [f"{seconds:.1f}", round(peak), round(kept), round(size)]
    measure.print_table(header, [[f"loading {count:,} rows", *figures]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["speed", "hour", "rows"])
    arguments = parser.parse_args()
    measure.as_in_a_large_dataset()
    print(measure.hardware(), "\n")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        small = write_table(scratch / "small", ["clip.mp4"])
        encode(small / "clip.mp4", 4)
        if arguments.only in (None, "speed"):
            paths = [(arguments.media / "kinetics" / name).resolve() for name in CLIPS]
            compare(paths, scratch, arguments.rounds)
        if arguments.only in (None, "hour"):
            an_hour(small, scratch)
        if arguments.only in (None, "rows"):
            many_rows(small, scratch, arguments.rows)


if __name__ == "__main__":
    main()

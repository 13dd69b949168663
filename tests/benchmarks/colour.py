"""`color-jitter` and `blur` beside torchvision v2's, on a uint8 clip of 16×224×224 and one thread.

python -m tests.benchmarks.colour
"""

import argparse
import math
import statistics

import cv2
import numpy as np
import torch
import torchvision
from torchvision.transforms import v2

import zoo
from tests.benchmarks import measure

STRENGTHS = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1}
SIGMAS = (0.3, 1, 2, 5)
LAYOUTS = {"packed": torch.channels_last, "planar": torch.contiguous_format}


def cases():
    """Yield a title, our transform and torchvision's."""
    yield (
        "jitter, all four",
        zoo.transform("color-jitter", **STRENGTHS),
        v2.ColorJitter(**STRENGTHS),
    )
    for name, strength in STRENGTHS.items():
        alone = {name: strength}
        yield name, zoo.transform("color-jitter", **alone), v2.ColorJitter(**alone)
    for sigma in SIGMAS:
        size = 2 * math.ceil(3 * sigma) + 1
        ours = zoo.transform("blur", radius_min=sigma, radius_max=sigma, p=1)
        yield f"blur, sigma {sigma}, kernel {size}", ours, v2.GaussianBlur(size, sigma)


def compare(ours, theirs, clips, rounds):
    """Return our milliseconds and our lead in each layout, and torchvision's in its faster one."""
    rng = np.random.default_rng(0)
    ways = {}
    for layout, clip in clips.items():
        ways["zoo", layout] = lambda _, clip=clip: ours(clip, rng)
        ways["torchvision", layout] = lambda _, clip=clip: theirs(clip)
    times = measure.interleaved(ways, rounds)
    peer = min((times["torchvision", layout] for layout in clips), key=statistics.median)
    cells = [f"{statistics.median(peer) * 1e3:.1f}"]
    for layout in clips:
        own = times["zoo", layout]
        cells += [f"{statistics.median(own) * 1e3:.1f}", measure.shown(peer, own)]
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    noise = torch.randint(256, (16, 3, 224, 224), dtype=torch.uint8)
    clips = {name: noise.contiguous(memory_format=layout) for name, layout in LAYOUTS.items()}

    print(f"{measure.hardware()}; torchvision {torchvision.__version__}, OpenCV {cv2.__version__}")
    print("A dataset's steps get planar frames. torchvision has the faster layout for it.\n")
    header = ["", "torchvision, ms"]
    for layout in LAYOUTS:
        header += [f"zoo, {layout}, ms", "times as fast"]
    rows = [[title, *compare(ours, theirs, clips, rounds)] for title, ours, theirs in cases()]
    measure.print_table(header, rows)


if __name__ == "__main__":
    main()

"""VideoMAE's training sample from a prepared copy, beside torchcodec and torchvision v2.

python -m tests.benchmarks.augment MEDIA

Both read the same frames of the same copy, on one thread. A round is several draws of every clip,
since one draw may have no operation of RandAugment and the next four.
"""

import argparse
import math
import random
import statistics
import tempfile
from pathlib import Path

import cv2
import torch
import torchvision
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import zoo
from tests.benchmarks import measure, workloads

OPTIONS = {"split": "train", "preset": "videomae"}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LAYOUTS = {"packed": torch.channels_last, "planar": torch.contiguous_format}
# torchvision has no bicubic warp for tensors, so it gets the cheaper bilinear one.
WARP = {"interpolation": v2.InterpolationMode.BILINEAR, "fill": 128}


def affine(clip, translate=(0, 0), shear=(0, 0)):
    degrees = [math.degrees(math.atan(slope)) for slope in shear]
    return F.affine(clip, 0, list(translate), 1, degrees, center=[0, 0], **WARP)


OPERATIONS = [
    lambda clip, _: F.autocontrast(clip),
    lambda clip, _: F.equalize(clip),
    lambda clip, _: F.invert(clip),
    lambda clip, u: F.posterize(clip, 4 - int(4 * abs(u))),
    lambda clip, u: F.solarize(clip, min(256 - int(256 * abs(u)), 255)),
    lambda clip, u: clip + (clip < 128).byte().mul_(int(110 * abs(u))),
    lambda clip, u: F.adjust_saturation(clip, 1 + 0.9 * u),
    lambda clip, u: F.adjust_contrast(clip, 1 + 0.9 * u),
    lambda clip, u: F.adjust_brightness(clip, 1 + 0.9 * u),
    lambda clip, u: F.adjust_sharpness(clip, 1 + 0.9 * u),
    lambda clip, u: F.rotate(clip, 30 * u, **WARP),
    lambda clip, u: affine(clip, shear=(0.3 * u, 0)),
    lambda clip, u: affine(clip, shear=(0, 0.3 * u)),
    lambda clip, u: affine(clip, translate=(0.45 * u * clip.shape[-1], 0)),
    lambda clip, u: affine(clip, translate=(0, 0.45 * u * clip.shape[-2])),
]
AFTERWARDS = v2.Compose(
    [
        v2.RandomResizedCrop(224, antialias=False),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD, inplace=True),
        v2.RandomErasing(0.25, (0.02, 1 / 3), (0.3, 1 / 0.3), value="random", inplace=True),
    ]
)


def with_torchvision(path, indices, layout):
    decoder = VideoDecoder(path, num_ffmpeg_threads=1, seek_mode="approximate")
    clip = decoder.get_frames_at(indices).data.contiguous(memory_format=layout)
    for operation in random.choices(OPERATIONS, k=4):
        if random.random() < 0.5:
            strength = min(max(random.gauss(0.7, 0.05), 0), 1)
            clip = operation(clip, random.choice([strength, -strength]))
    return AFTERWARDS(clip).transpose(0, 1)


def compare(dataset, rounds, draws):
    """Return each way's seconds for a sample, in each round."""
    jobs = []
    for epoch in range(rounds * draws):
        dataset.set_epoch(epoch)
        plans = [dataset.plan(index) for index in range(len(dataset))]
        jobs.append(list(zip(dataset.table.path, [plan.indices.tolist() for plan in plans])))

    def ours(number):
        for epoch in range(number * draws, (number + 1) * draws):
            dataset.set_epoch(epoch)
            for index in range(len(dataset)):
                video = dataset[index]["video"]
        return video

    def theirs(number, layout):
        random.seed(number)
        torch.manual_seed(number)
        for epoch in range(number * draws, (number + 1) * draws):
            for path, indices in jobs[epoch]:
                video = with_torchvision(path, indices, layout)
        return video

    def check(name, video):
        assert (video.shape, video.dtype) == ((3, 16, 224, 224), torch.float32), name

    ways = {"zoo": ours}
    for name, layout in LAYOUTS.items():
        ways[name] = lambda number, layout=layout: theirs(number, layout)
    times = measure.interleaved(ways, rounds, check=check)
    samples = draws * len(dataset)
    return {name: [seconds / samples for seconds in each] for name, each in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--draws", type=int, default=3, help="of each clip, in a round")
    parser.add_argument("--sides", type=int, nargs="+", default=[0, 256], help="0 is the default")
    arguments = parser.parse_args()
    measure.as_in_a_large_dataset()
    cv2.setNumThreads(1)

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        clips = sorted(arguments.media.glob("kinetics/*.mp4"))
        root = workloads.linked(Path(scratch, "source/train/yoga"), clips).parents[1]
        for side in arguments.sides:
            out = Path(scratch, f"copy {side}")
            zoo.prepare("kinetics400", root, out, side=side or None, **OPTIONS)
            dataset = workloads.load("kinetics400", out, **OPTIONS)
            times = compare(dataset, arguments.rounds, arguments.draws)
            best = min(LAYOUTS, key=lambda name: statistics.mean(times[name]))
            cells = [f"{statistics.mean(each) * 1e3:.0f}" for each in times.values()]
            rows.append([side or "default", *cells, measure.shown(times[best], times["zoo"])])

    print(f"{measure.hardware()}; torchvision {torchvision.__version__}, OpenCV {cv2.__version__}")
    peers = [f"torchvision, {name}, ms" for name in LAYOUTS]
    measure.print_table(["the copy's side", "zoo, ms", *peers, "times as fast"], rows)


if __name__ == "__main__":
    main()

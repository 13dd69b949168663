"""The measure `duplicates`: how many changed repeats of real shots it finds, and how it scales.

python -m tests.benchmarks.duplicates MEDIA [--seeds 1 2] [--scale]
"""

import argparse
import itertools
import resource
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd

from tests.benchmarks import measure
from zoo._clip.opener import Opener
from zoo._stored.curated.measuring import Measures
from zoo._stored.curated.reading import Segment, shots_in
from zoo_core import View
from zoo_kit.measures import Shot
from zoo_plugins.measures._duplicates import duplicates

CLIPS = (
    "faceforensics/519.mp4",
    "faceforensics/634.mp4",
    "kinetics/*.mp4",
    "awkward/v_SoccerJuggling_g23_c01.avi",
    "datasets/chat/*/data/mllm_demo_data/[13].mp4",
    "datasets/chat/*/data/mllm_demo_data/2.avi",
    "datasets/lerobot/v2.1/videos/*/*/*.mp4",
)
CHANGES = {
    "scaled": {"side": 180},
    "recoded": {"crf": 36, "rate": 0.8},
    "boxed": {"bars": True},
    "trimmed": {"trim": True},
    "all": {"side": 180, "crf": 32, "rate": 0.8, "bars": True, "trim": True},
}
SIDE = 256


def decoded(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        scale = SIDE / min(stream.width, stream.height)
        size = {name: round(getattr(stream, name) * scale / 2) * 2 for name in ("width", "height")}
        frames = [x.to_ndarray(format="rgb24", **size) for x in container.decode(stream)]
        return np.stack(frames), round(stream.average_rate)


def shots_of(media, rng):
    """Segments of 1 to 4 s that do not overlap. Some are made dark, frozen or flat."""
    for number, path in enumerate(x for glob in CLIPS for x in sorted(media.glob(glob))):
        frames, fps = decoded(path)
        start = 0
        while start + fps <= len(frames):
            shot = frames[start : start + round(fps * rng.uniform(1, 4))]
            kind = rng.choice(["plain", "dark", "frozen", "flat"], p=[0.76, 0.1, 0.1, 0.04])
            if kind == "dark":
                shot = shot // 5
            elif kind == "frozen":
                shot = shot[[len(shot) // 2] * len(shot)]
            elif kind == "flat":
                shot = np.full_like(shot, rng.choice([0, 128]))
            yield f"{number}-{start}-{kind}", shot, fps
            start += len(shot)


def write(path, frames, fps, rng, side=SIDE, crf=22, rate=1, bars=False, trim=False):
    if trim:
        fifth = len(frames) // 5
        frames = frames[rng.choice([0, fifth // 2, fifth]) :][: len(frames) - fifth]
    new_fps = round(fps * rate)
    frames = frames[np.arange(len(frames) * new_fps // fps) * fps // new_fps]
    height, width = (round(x * side / SIDE / 2) * 2 for x in frames.shape[1:3])
    above, beside = rng.permutation([0, rng.integers(10, 30) * 2]).tolist() if bars else (0, 0)
    with av.open(str(path), "w") as container:
        options = {"crf": str(crf), "preset": "veryfast", "threads": "1"}
        stream = container.add_stream("libx264", new_fps, options=options)
        stream.height, stream.width = height + 2 * above, width + 2 * beside
        for frame in frames:
            scaled = cv2.resize(frame, (width, height))
            boxed = cv2.copyMakeBorder(scaled, above, above, beside, beside, cv2.BORDER_CONSTANT)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(boxed)))
        container.mux(stream.encode())


def write_all(media, folder, seed):
    rng = np.random.default_rng(seed)
    for name, frames, fps in shots_of(media, rng):
        for change, options in {"original": {}, **CHANGES}.items():
            write(folder / f"{name}.{change}.mp4", frames, fps, rng, **options)


def score(table):
    """Count repeats that were found, and shots that were grouped with other footage.

    Each change is also grouped with the originals alone, where no third copy can link the two.
    """
    names = table["path"].str.extract(r"(?P<shot>(?P<clip>\d+)-\d+-(?P<kind>\w+))\.(?P<change>\w+)")
    counts = {}
    for change in CHANGES:
        chosen = names["change"].isin(["original", change]) & (names["kind"] != "flat")
        groups = names[chosen].assign(group=duplicates.across(table[chosen])["duplicate_group"])
        is_found = groups.groupby("shot")["group"].nunique() == 1
        counts[f"found: {change}"] = is_found.sum(), len(is_found)
    names["group"] = duplicates.across(table)["duplicate_group"]
    is_mixed = names.groupby("group")["shot"].transform("nunique") > 1
    counts["files grouped with another shot"] = is_mixed.sum(), len(names)
    shots = names.drop_duplicates(["shot", "group"])
    pairs = (itertools.combinations(sorted(x), 2) for _, x in shots.groupby("group")["shot"])
    sizes = names.groupby("clip")["shot"].nunique()
    wrong = len(set(itertools.chain(*pairs)))
    counts["wrong pairs, of the pairs within a clip"] = wrong, (sizes * (sizes - 1) // 2).sum()
    return counts


def measured(folder):
    """The table that `across` is given in `zoo.curate(shots=False)`, which keeps no signatures."""
    measures = Measures.named(["crop", "duplicates"])
    lines = []
    for path in sorted(folder.iterdir()):
        with Opener(threads=1).open(str(path)) as video:
            info = video.info
            whole = Segment(range(info.num_frames), View.whole(info.height, info.width))
            (found,) = shots_in(video, [whole], detects=False)
        values, shot = measures.of_shot(found.shot, path.name)
        lines.append(line(path.name, shot) | values)
    return pd.DataFrame(lines)


def line(path, shot):
    height, width = shot.frames[0].shape[:2]
    columns = {"path": path, "frame_range": [0, len(shot.times)], "duration": shot.duration}
    return columns | {"height": height, "width": width, "crop": [0, width, 0, height]}


def quality(media, seeds):
    totals = {}
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            write_all(media, Path(folder), seed)
            for name, counts in score(measured(Path(folder))).items():
                totals[name] = totals.get(name, 0) + np.array(counts)
    rows = [(name, part, whole, f"{part / whole:.1%}") for name, (part, whole) in totals.items()]
    measure.print_table(["", "count", "of", "share"], rows)


def synthetic(count):
    """Shots of which 5% each are black or one intro, and 20% are of one studio.

    Every tenth is a trimmed repeat of the one before it. `footage` says what each shows.
    """
    rng = np.random.default_rng(0)
    studio = rng.uniform(40, 215, (6, 6, 3))
    intro = studio[::-1] + rng.normal(0, 3, (30, 6, 6, 3)).cumsum(0)
    lines, frames = [], intro
    for number in range(count):
        kind = rng.choice(["black", "intro", "studio", "other"], p=[0.05, 0.05, 0.2, 0.7])
        footage = f"{kind} {number}"
        if number % 10 == 9:
            frames, footage = frames[6:], lines[-1]["footage"]
        elif kind == "black":
            frames = np.zeros_like(intro)
        elif kind == "intro":
            frames, footage = intro, kind
        else:
            scene = studio if kind == "studio" else rng.uniform(40, 215, studio.shape)
            frames = scene + rng.normal(0, 1, intro.shape).cumsum(0)
        pixels = (frames + rng.normal(0, 0.3, frames.shape)).clip(0, 255).astype(np.uint8)
        shot = Shot(len(pixels) / 10, pixels[::8], pixels, np.arange(len(pixels)) / 10)
        lines.append(line(f"{number}.mp4", shot) | duplicates(shot) | {"footage": footage})
    return pd.DataFrame(lines)


def scale(counts):
    everything = synthetic(max(counts))
    rows = []
    for count in counts:
        table = everything[:count]
        start = time.process_time()
        table = table.assign(**duplicates.across(table))
        seconds = time.process_time() - start
        groups = table[~table["footage"].str.startswith("black")].groupby("footage")
        is_whole = (groups["duplicate_group"].nunique() == 1)[groups.size() > 1]
        mixed = (table.groupby("duplicate_group")["footage"].nunique() > 1).sum()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        rows.append((f"{count:,}", f"{seconds:.1f}", peak, f"{is_whole.mean():.1%}", mixed))
    header = ["shots", "CPU seconds", "peak MiB of the process", "repeats found", "mixed groups"]
    measure.print_table(header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measure.media(parser)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2], help="0 set the limits")
    parser.add_argument("--scale", action="store_true", help="time the grouping instead")
    arguments = parser.parse_args()
    if arguments.scale:
        scale([10_000, 100_000])
    else:
        quality(arguments.media, arguments.seeds)


if __name__ == "__main__":
    main()

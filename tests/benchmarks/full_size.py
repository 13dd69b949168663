"""The time from `zoo.load` to the first batch of 8, for each published dataset at its full size.

Every video is a link to one small clip, so this measures the tables and the search for files.
Each figure is the median of three processes.

    python -m tests.benchmarks.full_size FOLDER [NAME ...]
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.support import REPO, encode, pattern, python, write

MEASURE = """
import resource, sys, time, warnings
import zoo
warnings.simplefilter("error", zoo.ZooWarning)
zoo.load, zoo.loader  # Imports torch and pandas.
start = time.perf_counter()
dataset = zoo.load(sys.argv[1], sys.argv[2])
loaded = time.perf_counter()
next(iter(zoo.loader(dataset, 8)))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
print(len(dataset), loaded - start, time.perf_counter() - start, peak)
"""


def classes(name):
    return (REPO / f"zoo/datasets/classes/{name}.txt").read_text().splitlines()


def link(root, names, frames=90, fps=30):
    is_a_picture = (names := list(names))[0].endswith(".jpg")
    (source := root.parent / f"source{'.jpg' if is_a_picture else '.mp4'}").unlink(missing_ok=True)
    if is_a_picture:
        Image.fromarray(pattern(1)[0]).save(source)
    else:
        encode(source, np.resize(pattern(90), (frames, 48, 64, 3)), fps=fps, options={"g": "30"})
    for folder in {name.rpartition("/")[0] for name in names}:
        (root / folder).mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(names):
        if number % 60_000 == 0:  # A file can have only so many links.
            first = shutil.copy(source, root / name)
        else:
            os.link(first, f"{root}/{name}")


def lines(path, rows):
    write(path, "".join(f"{row}\n" for row in rows))


def kinetics(root, version, count):
    names, ids = classes(f"kinetics{version}"), [f"{n * 7919 % count:011x}" for n in range(count)]
    link(root, (f"train/{x}_000010_000020.mp4" for x in ids))
    rows = (f'"{names[n % version]}",{x},10,20,train' for n, x in enumerate(ids))
    lines(root / "annotations/train.csv", ["label,youtube_id,time_start,time_end,split", *rows])


def ucf101(root):
    names = [f"{x}/v_{x}_g{n:02}_c01.avi" for x in classes("ucf101") for n in range(132)]
    link(root, (f"UCF-101/{name}" for name in names))
    lines(root / "ucfTrainTestlist/trainlist01.txt", (f"{name} 1" for name in names[:9537]))


def hmdb51(root):
    link(root, (f"{x}/a_{x}_{n}.avi" for x in classes("hmdb51") for n in range(133)))
    for x in classes("hmdb51"):
        rows = (f"a_{x}_{n}.avi {1 if n < 70 else 2} " for n in range(133))
        lines(root / f"testTrainMulti_7030_splits/{x}_test_split1.txt", rows)


def ssv2(root):
    link(root, (f"20bn-something-something-v2/{n}.webm" for n in range(220_847)))
    names = classes("ssv2")
    rows = [
        {"id": str(n), "label": f"doing {n}", "template": names[n % 174], "placeholders": ["a"]}
        for n in range(168_913)
    ]
    write(root / "labels/train.json", json.dumps(rows))


def epic(root, as_frames=False):
    ids = [f"P{n % 37:02}_{n // 37:02}" for n in range(37 if as_frames else 700)]
    if as_frames:  # One folder for each participant, of the average length.
        frames = range(1, 28_572)
        link(root, (f"{x[:3]}/rgb_frames/{x}/frame_{n:010}.jpg" for x in ids for n in frames))
    else:
        link(root, (f"{x[:3]}/videos/{x}.MP4" for x in ids))
    header = "narration_id,video_id,start_timestamp,stop_timestamp,start_frame,stop_frame,narration"
    rows = (
        f"{n},{ids[n % len(ids)]},00:00:00.{n % 99:02},00:00:02.50,9,150,open door,3,3"
        for n in range(67_217)
    )
    lines(root / "EPIC_100_train.csv", [f"{header},verb_class,noun_class", *rows])


def charades(root):
    link(root, (f"Charades_v1/V{n:04}.mp4" for n in range(9848)))
    rows = (f"V{n:04},A person cooks.,c092 1 2;c147 0 2,3" for n in range(7985))
    lines(root / "Charades/Charades_v1_train.csv", ["id,script,actions,length", *rows])


def activitynet(root):
    link(root, (f"videos/v_{n:011}.mp4" for n in range(19_994)))
    entry = {"duration": 3, "timestamps": [[0, 2]] * 4, "sentences": [" A woman dances."] * 4}
    write(root / "captions/train.json", json.dumps({f"v_{n:011}": entry for n in range(10_009)}))


def ava(root):
    ids = [f"film{n:07}" for n in range(235)]
    link(root, (f"videos_15min/{x}.mp4" for x in ids), 901 * 30)
    boxes = [f"0.{n}31,0.162,0.670,0.995,{action},{n}" for n in (0, 1) for action in (12, 17)]
    rows = (f"{x},{t:04},{box}" for x in ids for t in range(902, 1799) for box in boxes)
    lines(root / "annotations/ava_train_v2.2.csv", rows)


def msr_vtt(root):
    link(root, (f"videos/video{n}.mp4" for n in range(10_000)))
    videos = [{"video_id": f"video{n}"} for n in range(10_000)]
    sentences = [{**video, "caption": "a person explains something"} for video in videos * 20]
    write(root / "MSRVTT_data.json", json.dumps({"videos": videos, "sentences": sentences}))


def msvd(root):
    link(root, (f"YouTubeClips/v{n}_0_9.avi" for n in range(1970)))
    lines(root / "AllVideoDescriptions.txt", (f"v{n % 1970}_0_9 a cat eats" for n in range(80_827)))


def celeb_df(root):
    names = [f"Celeb-{'real' if n < 890 else 'synthesis'}/id{n}_0000.mp4" for n in range(6529)]
    link(root, names)
    lines(root / "List_of_testing_videos.txt", (f"1 {name}" for name in names[:518]))


def dfdc(root):
    link(root, (f"dfdc_train_part_{n % 50}/v{n}.mp4" for n in range(119_154)))
    for part in range(50):
        rows = {
            f"v{n}.mp4": {"label": "FAKE", "original": "a.mp4"} for n in range(part, 119_154, 50)
        }
        write(root / f"dfdc_train_part_{part}/metadata.json", json.dumps(rows))


def davis(root):
    link(root, (f"JPEGImages/480p/s{x}/{n:05}.jpg" for x in range(60) for n in range(70)))
    for x, n in np.ndindex(60, 70):
        (folder := root / f"Annotations/480p/s{x}").mkdir(parents=True, exist_ok=True)
        Image.new("P", (64, 48)).save(folder / f"{n:05}.png")
    lines(root / "ImageSets/2017/train.txt", (f"s{x}" for x in range(60)))


def lerobot(root, is_v3):
    """20,000 episodes of 500 steps, with two cameras, and a state and an action of 14 numbers."""
    count, length, each = 20_000, 500, 200 if is_v3 else 1
    number = "{file_index}" if is_v3 else "{episode_index}"
    files, cameras = range(count // each), ["front", "top"]
    link(root, (f"videos/{x}/{n}.mp4" for x in cameras for n in files), length * each)
    steps = np.tile(np.arange(length), each)
    values = np.random.default_rng(0).random(14 * len(steps), np.float32)
    vector = pa.FixedSizeListArray.from_arrays(values, 14)
    (root / "data").mkdir()
    for n in files:
        rows = {"action": vector, "state": vector, "frame_index": steps, "task_index": 0 * steps}
        rows["episode_index"] = np.repeat(np.arange(n * each, (n + 1) * each), length)
        table = pa.table({**rows, "timestamp": np.float32(steps / 30)})
        pq.write_table(table, root / f"data/{n}.parquet", row_group_size=length)
    features = {x: {"dtype": "video"} for x in cameras}
    features |= {x: {"dtype": "float32", "shape": [14]} for x in ("action", "state")}
    info = {"codebase_version": "v3.0" if is_v3 else "v2.1", "fps": 30, "features": features}
    info |= {
        "data_path": f"data/{number}.parquet",
        "video_path": f"videos/{{video_key}}/{number}.mp4",
    }
    write(root / "meta/info.json", json.dumps(info))
    numbers = np.arange(count)
    episodes = {"episode_index": numbers, "length": 0 * numbers + length}
    if not is_v3:
        write(root / "meta/tasks.jsonl", '{"task_index": 0, "task": "Wave."}')
        return lines(root / "meta/episodes.jsonl", map(json.dumps, pa.table(episodes).to_pylist()))
    for x in ("data", "videos/front", "videos/top"):
        episodes |= {f"{x}/chunk_index": 0 * numbers, f"{x}/file_index": numbers // each}
        episodes[f"{x}/from_timestamp"] = numbers % each * length / 30
    (root / "meta/episodes/chunk-000").mkdir(parents=True)
    pq.write_table(pa.table(episodes), root / "meta/episodes/chunk-000/file-000.parquet")
    return pq.write_table(
        pa.table({"task_index": [0], "task": ["Wave."]}), root / "meta/tasks.parquet"
    )


CASES = {
    "kinetics600": lambda root: kinetics(root, 600, 392_000),
    "kinetics700": lambda root: kinetics(root, 700, 545_000),
    "ucf101": ucf101,
    "hmdb51": hmdb51,
    "ssv2": ssv2,
    "epic-kitchens-100": epic,
    "epic-kitchens-100 frames": lambda root: epic(root, as_frames=True),
    "charades": charades,
    "activitynet-captions": activitynet,
    "ava": ava,
    "msr-vtt": msr_vtt,
    "msvd": msvd,
    "celeb-df": celeb_df,
    "dfdc": dfdc,
    "davis": davis,
    "lerobot v3.0": lambda root: lerobot(root, is_v3=True),
    "lerobot v2.1": lambda root: lerobot(root, is_v3=False),
}

if __name__ == "__main__":
    print(
        "| dataset | rows | loaded, s | first batch, s | peak memory, GB |\n|---|---|---|---|---|"
    )
    for case in sys.argv[2:] or CASES:
        if not (root := Path(sys.argv[1], case)).exists():
            root.mkdir(parents=True)
            CASES[case](root)
        results = [python("-c", MEASURE, case.split()[0], root) for _ in range(3)]
        assert not any(x.returncode for x in results), results[0].stderr
        rows, loaded, first, peak = np.median([np.float64(x.stdout.split()) for x in results], 0)
        print(f"| {case} | {rows:,.0f} | {loaded:.1f} | {first:.1f} | {peak:.1f} |", flush=True)

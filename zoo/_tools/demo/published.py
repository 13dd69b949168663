"""Writes a few samples of each published dataset, laid out as its download is."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
from PIL import Image

from zoo._tools.demo.scenes import MOTIONS, Scene, write_clip, write_json, write_text

_FRAMES = 66


class DrawScene(Protocol):
    def __call__(self, count: int, motion: str = "") -> Scene:
        """Draw a new scene of `count` frames, by default with a random motion."""


def _kinetics(count: int, root: Path, draw: DrawScene) -> None:
    for split in ("train", "val"):
        lines = ["label,youtube_id,time_start,time_end,split"]
        for number, label in enumerate(("abseiling", "jogging")):
            video = f"{split}{count}{number}".ljust(11, "_")
            write_clip(root / split / f"{video}_000000_000010.mp4", draw(_FRAMES, MOTIONS[label]))
            lines.append(f"{label},{video},0,10,{split}")
        write_text(root / f"annotations/{split}.csv", lines)


def _ucf101(root: Path, draw: DrawScene) -> None:
    for split, group in (("train", "g08"), ("test", "g01")):
        ids = {f"{x}/v_{x}_{group}_c01.avi": n for x, n in (("Archery", 3), ("YoYo", 101))}
        for name in ids:
            write_clip(root / "UCF-101" / name, draw(_FRAMES), 25)
        lines = [f"{name} {number}" if split == "train" else name for name, number in ids.items()]
        write_text(root / f"ucfTrainTestlist/{split}list01.txt", lines)


def _hmdb51(root: Path, draw: DrawScene) -> None:
    for name, motion in (("climb", "rises"), ("dive", "sinks")):
        uses = {f"Ball_[{use}]_{name}_f_cm_np1_fr_med_{use}.avi": use for use in (1, 2)}
        for file in uses:
            write_clip(root / name / file, draw(_FRAMES, motion))
        lines = [f"{file} {use} " for file, use in uses.items()]
        write_text(root / f"testTrainMulti_7030_splits/{name}_test_split1.txt", lines)


def _ssv2(root: Path, draw: DrawScene) -> None:
    for split, first in (("train", 1), ("validation", 3)):
        rows = []
        for number, way in enumerate(("up", "down"), first):
            scene = draw(_FRAMES, "rises" if way == "up" else "sinks")
            write_clip(root / f"20bn-something-something-v2/{number}.webm", scene, 12)
            label, template = f"moving a ball {way}", f"Moving [something] {way}"
            rows.append({"id": str(number), "label": label, "template": template})
        write_json(root / f"labels/{split}.json", rows)


def _epic_kitchens_100(root: Path, draw: DrawScene) -> None:
    header = "narration_id,video_id,start_timestamp,stop_timestamp,narration,verb_class,noun_class"
    for split, video in (("train", "P01_101"), ("validation", "P01_11")):
        write_clip(root / f"P01/videos/{video}.MP4", draw(80))
        lines = [header, f"{video}_0,{video},00:00:00.00,00:00:01.20,take ball,0,1"]
        lines.append(f"{video}_1,{video},00:00:01.00,00:00:02.50,put ball,1,1")
        write_text(root / f"EPIC_100_{split}.csv", lines)
    write_text(root / "EPIC_100_verb_classes.csv", ["id,key", "0,take", "1,put"])
    write_text(root / "EPIC_100_noun_classes.csv", ["id,key", "0,tap", "1,ball"])


def _charades(root: Path, draw: DrawScene) -> None:
    for split, videos in (("train", ("00607", "150E6")), ("test", ("AB12C", "XY34Z"))):
        lines = ["id,script,actions,length"]
        for video, actions in zip(videos, ("c150 0.0 1.0;c154 0.5 1.3", "")):
            scene = draw(_FRAMES)
            write_clip(root / f"Charades_v1/{video}.mp4", scene)
            lines.append(f"{video},{scene.caption},{actions},2.2")
        write_text(root / f"Charades/Charades_v1_{split}.csv", lines)


def _activitynet_captions(root: Path, draw: DrawScene) -> None:
    for split in ("train", "val_1"):
        video = f"v_{split}".ljust(13, "0")
        scene = draw(80)
        write_clip(root / f"videos/{video}.mp4", scene)
        times, sentences = [[0, 1.2], [1, 2.7]], [scene.caption, " It goes on."]
        entry = {"duration": 2.67, "timestamps": times, "sentences": sentences}
        write_json(root / f"captions/{split}.json", {video: entry})


def _ava(root: Path, draw: DrawScene) -> None:
    for split in ("train", "val"):
        video, lines = split.ljust(11, "0"), []
        scene = draw(150)
        write_clip(root / f"videos_15min/{video}.mp4", scene)
        for second in (2, 3):
            cover = scene.cover[30 * second]
            rows, columns = cover.nonzero()
            box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            corners = ",".join(f"{x:.3f}" for x in box / (2 * cover.shape[::-1]))
            lines += [f"{video},090{second},{corners},{action},0" for action in (10, 80)]
        write_text(root / f"annotations/ava_{split}_v2.2.csv", lines)


def _msr_vtt(root: Path, draw: DrawScene) -> None:
    videos, sentences = [], []
    for number, split in enumerate(("train", "train", "validate")):
        scene = draw(_FRAMES)
        write_clip(root / f"TrainValVideo/video{number}.mp4", scene)
        videos.append({"video_id": f"video{number}", "split": split})
        texts = (scene.caption, "A ball moves.")
        sentences += [{"video_id": f"video{number}", "caption": text} for text in texts]
    write_json(root / "train_val_videodatainfo.json", {"videos": videos, "sentences": sentences})


def _msvd(root: Path, draw: DrawScene) -> None:
    lines = []
    for split, stems in (("train", ["-ball_one_1_3", "ball_two_5_7"]), ("val", ["ball_3_0_2"])):
        for stem in stems:
            scene = draw(_FRAMES)
            write_clip(root / f"YouTubeClips/{stem}.avi", scene)
            lines += [f"{stem} {scene.caption}", f"{stem} A ball moves."]
        write_text(root / f"{split}_list.txt", stems)
    write_text(root / "AllVideoDescriptions.txt", lines)


def _celeb_df(root: Path, draw: DrawScene) -> None:
    held_out = ["1 YouTube-real/00170.mp4", "0 Celeb-synthesis/id1_id0_0007.mp4"]
    names = ["Celeb-real/id0_0000.mp4", "Celeb-synthesis/id0_id1_0000.mp4"]
    for name in names + [line[2:] for line in held_out]:
        write_clip(root / name, draw(_FRAMES))
    write_text(root / "List_of_testing_videos.txt", held_out)


def _dfdc(root: Path, draw: DrawScene) -> None:
    part = {"aaaa.mp4": {"label": "REAL"}, "bbbb.mp4": {"label": "FAKE", "original": "aaaa.mp4"}}
    for name in part:
        write_clip(root / "dfdc_train_part_0" / name, draw(_FRAMES))
    write_json(root / "dfdc_train_part_0/metadata.json", part)
    write_clip(root / "validation/4000.mp4", draw(_FRAMES))
    write_text(root / "validation/labels.csv", ["filename,label", "4000.mp4,1"])


def _davis(root: Path, draw: DrawScene) -> None:
    for split, names in (("train", ["ball", "bounce"]), ("val", ["roll"])):
        for name in names:
            scene = draw(12)
            write_clip(root / f"DAVIS/JPEGImages/480p/{name}", scene)
            masks = root / f"DAVIS/Annotations/480p/{name}"
            masks.mkdir(parents=True, exist_ok=True)
            for index, ids in enumerate((scene.cover > 0.5).astype(np.uint8)):
                mask = Image.fromarray(ids)
                mask.putpalette([0, 0, 0, 128, 0, 0])
                mask.save(masks / f"{index:05}.png")
        write_text(root / f"DAVIS/ImageSets/2017/{split}.txt", names)


def _lerobot(root: Path, draw: DrawScene) -> None:
    """The format v2.1. The state is where the ball is, and the action is its next move."""
    cameras, length = ["observation.images.front", "observation.images.top"], 12
    data, videos = "data/episode_{episode_index}.parquet", "videos/{video_key}/{episode_index}.mp4"
    (root / "data").mkdir(parents=True, exist_ok=True)
    for episode in range(2):
        for camera in cameras:
            path = root / videos.format(video_key=camera, episode_index=episode)
            scene = draw(length)
            write_clip(path, scene, 10)
        state = np.array([np.argwhere(cover).mean(0) for cover in scene.cover], np.float32)
        steps, action = np.arange(length), np.diff(state, axis=0, append=state[-1:])
        rows = {"observation.state": list(state), "action": list(action), "frame_index": steps}
        rows |= {"timestamp": np.float32(steps / 10), "episode_index": episode, "task_index": 0}
        pd.DataFrame(rows).to_parquet(root / data.format(episode_index=episode))
    features = {key: {"dtype": "video", "shape": [96, 128, 3]} for key in cameras}
    features |= {key: {"dtype": "float32", "shape": [2]} for key in ("observation.state", "action")}
    info = {"codebase_version": "v2.1", "fps": 10, "splits": {"train": "0:2"}}
    paths = {"data_path": data, "video_path": videos}
    write_json(root / "meta/info.json", {**info, **paths, "features": features})
    write_json(root / "meta/tasks.jsonl", {"task_index": 0, "task": "Follow the ball."})
    episodes = ({"episode_index": episode, "length": length} for episode in range(2))
    write_json(root / "meta/episodes.jsonl", *episodes)


WRITERS: dict[str, Callable[[Path, DrawScene], None]] = {
    "kinetics600": partial(_kinetics, 600),
    "kinetics700": partial(_kinetics, 700),
    "ucf101": _ucf101,
    "hmdb51": _hmdb51,
    "ssv2": _ssv2,
    "epic-kitchens-100": _epic_kitchens_100,
    "charades": _charades,
    "ava": _ava,
    "activitynet-captions": _activitynet_captions,
    "msr-vtt": _msr_vtt,
    "msvd": _msvd,
    "celeb-df": _celeb_df,
    "dfdc": _dfdc,
    "davis": _davis,
    "lerobot": _lerobot,
}

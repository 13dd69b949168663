"""Small synthetic datasets, each in the layout of its real counterpart.

Most clips show a ball, and their class is how it moves.
"""

import json
import string
import wave
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from zoo._stored.encode import Track, encode
from zoo.layouts import ClassMap

Writer = Callable[[Path, Generator], None]

# Mirroring changes none of these, so they survive a flip in training.
_MOTIONS = {
    "abseiling": "sinks",
    "rock climbing": "rises",
    "jogging": "runs sideways",
    "balloon blowing": "swells",
}
_COLOURS = {
    "red": (230, 70, 60),
    "yellow": (245, 205, 70),
    "green": (90, 210, 110),
    "blue": (90, 160, 250),
    "white": (240, 240, 240),
}
_FRAMES = 66
_X264 = {"preset": "superfast", "g": "30"}
_CODECS = {
    ".avi": ("mpeg4", {"b": "1M"}),
    ".webm": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8"}),
}


@dataclass(frozen=True)
class Scene:
    frames: NDArray[np.uint8]
    caption: str
    cover: NDArray[np.float32]
    """How much of each pixel the ball covers, from 0 to 1."""


def ball(
    rng: Generator, motion: str = "", *, count: int = 72, size: tuple[int, int] = (96, 128)
) -> Scene:
    """Draw `count` frames of a ball, by default with a random motion."""
    motion = motion or str(rng.choice(list(_MOTIONS.values())))
    colour = list(_COLOURS)[rng.integers(len(_COLOURS))]
    travel = np.linspace(-1, 1, count)[:, None, None] * rng.uniform(0.2, 0.28)
    still = np.zeros_like(travel)
    y = rng.uniform(0.42, 0.58) + {"sinks": travel, "rises": -travel}.get(motion, still)
    x = rng.uniform(-0.1, 0.1) + travel * (rng.choice([-1, 1]) if "sideways" in motion else 0)
    radius = rng.uniform(0.12, 0.17) + (travel * 0.35 if motion == "swells" else still)

    height, width = size
    rows = (np.arange(height, dtype=np.float32)[:, None] + 0.5) / height
    columns = (np.arange(width, dtype=np.float32) + 0.5 - width / 2) / height
    distance = np.hypot((rows - y).astype(np.float32), (columns - x).astype(np.float32))
    cover = ((radius.astype(np.float32) - distance) * height + 0.5).clip(0, 1) * 15
    shades = np.linspace(rng.uniform(20, 90, 3), _COLOURS[colour], 16).astype(np.uint8)
    frames = shades.take(cover.astype(np.uint8), axis=0)
    return Scene(frames, f"A {colour} ball {motion}.", cover / 15)


def _box_around(cover: NDArray[np.float32]) -> list[int]:
    """Return `[x0, y0, x1, y1]` of all that the ball covers, in one frame or in several."""
    *_, rows, columns = cover.nonzero()
    return [int(x) for x in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)]


def _platform_game(actions: list[int]) -> NDArray[np.uint8]:
    """Draw a block that walks, runs and jumps as Mario's seven actions say."""
    frames = np.empty((len(actions), 120, 128, 3), np.uint8)
    frames[:, :96], frames[:, 96:] = (110, 160, 250), (170, 100, 50)
    left, height = 24, 0
    for frame, action in zip(frames, actions):
        left = min(max(left + (0, 3, 3, 6, 6, 0, -3)[action], 0), 116)
        height = min(height + 10, 60) if action in (2, 4, 5) else max(height - 10, 0)
        frame[80 - height : 96 - height, left : left + 12] = _COLOURS["red"]
    return frames


def _write_clip(path: Path, scene: Scene, fps: float = 30) -> None:
    """Write a video in its extension's usual codec, or a folder of JPEGs if there is no extension."""
    if path.suffix:
        codec, options = _CODECS.get(path.suffix, ("libx264", _X264))
        encode(path, scene.frames, fps, options, codec=codec)
        return
    path.mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(scene.frames):
        Image.fromarray(frame).save(path / f"{index:05}.jpg", quality=90)


def _write_text(path: Path, lines: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _write_json(path: Path, *values: Any) -> None:
    """Write each value on a line of its own."""
    _write_text(path, [json.dumps(value) for value in values])


def _clips(root: Path, rng: Generator) -> None:
    """Videos of two motions in a row, with a hum, a video of the ball's outline, and its mask."""
    lines = ["path,start,end,label,split,outline,mask,boxes,heights"]
    for number, split in enumerate(("train", "train", "val")):
        motions = list(_MOTIONS.values())[number : number + 2]
        scenes = [ball(rng, motion, count=90) for motion in motions]
        cover = np.concatenate([scene.cover for scene in scenes])
        frames = np.concatenate([scene.frames for scene in scenes])
        hum = (0.3 * np.sin(np.arange(6 * 16_000) / (6 + number))).astype(np.float32)
        audio = Track(16_000, iter([hum]))
        encode(root / f"videos/{number}.mp4", frames, 30, _X264, audio=audio)
        outline = (255 * (np.abs(cover - 0.5) < 0.49)).astype(np.uint8)[::2, ..., None]
        encode(root / f"outlines/{number}.mp4", outline.repeat(3, axis=3), 15, _X264)
        (root / f"masks/{number}").mkdir(parents=True, exist_ok=True)
        for index, mask in enumerate((cover > 0.5).astype(np.uint8)):
            Image.fromarray(mask).save(root / f"masks/{number}/{index:05}.png")
        np.save(root / f"masks/{number}.npy", cover.sum(axis=2).argmax(axis=1))
        for start, motion, scene in zip((0, 3), motions, scenes):
            box = _box_around(scene.cover)
            files = f'outlines/{number}.mp4,masks/{number},"[{box}]",masks/{number}.npy'
            lines.append(f"videos/{number}.mp4,{start},{start + 3},{motion},{split},{files}")
    _write_text(root / "clips.csv", lines)


def _kinetics(labels: list[str], train: int, val: int, root: Path, rng: Generator) -> None:
    for split, per_class in (("train", train), ("val", val)):
        lines = ["label,youtube_id,time_start,time_end,split"]
        for label in labels * per_class:
            video = "".join(rng.choice(list(string.ascii_letters + "-_"), 11))
            _write_clip(root / split / f"{video}_000000_000010.mp4", ball(rng, _MOTIONS[label]))
            lines.append(f"{label},{video},0,10,{split}")
        _write_text(root / "annotations" / f"{split}.csv", lines)


def _faceforensics(root: Path, rng: Generator) -> None:
    pairs = {"train": ("000", "003"), "val": ("001", "004"), "test": ("002", "005")}
    for split, pair in pairs.items():
        _write_json(root / "splits" / f"{split}.json", [pair])
        for target, source in (pair, pair[::-1]):
            scene = ball(rng)
            _write_clip(root / f"original_sequences/youtube/c23/videos/{target}.mp4", scene)
            scene.frames[:, 32:64, 48:80] ^= 96  # The "manipulated" patch.
            fake = f"manipulated_sequences/Deepfakes/c23/videos/{target}_{source}.mp4"
            _write_clip(root / fake, scene)


def _t2v(root: Path, rng: Generator) -> None:
    rows = []
    for number in range(6):
        scene = ball(rng)
        _write_clip(root / f"videos/{number}.mp4", scene)
        rows.append({"path": f"videos/{number}.mp4", "cap": [scene.caption], "frame_idx": "4:70"})
    _write_text(root / "captions.json", [json.dumps(rows, indent=1)])


def _chat(root: Path, rng: Generator) -> None:
    rows: list[dict[str, Any]] = []

    def add(question: str, answer: str, **media: str) -> None:
        turns = [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]
        rows.append({"id": f"{len(rows):03}", **media, "conversations": turns})

    for number in range(4):
        scene = ball(rng)
        _write_clip(root / f"videos/{number}.mp4", scene)
        add("<video>\nWhat happens?", scene.caption, video=f"videos/{number}.mp4")
    Image.fromarray(ball(rng, count=2).frames[0]).save(root / "ball.png")
    add("<image>\nWhat is this?", "A ball.", image="ball.png")
    add("Is a ball round?", "Yes.")
    _write_text(root / "chat.jsonl", list(map(json.dumps, rows)))


def _mario_actions(root: Path, rng: Generator) -> None:
    for number in range(4):
        actions = rng.integers(7, size=6).repeat(4).tolist()
        _write_text(root / f"clip_{number:06}/actions.txt", list(map(str, actions)))
        for position, frame in enumerate(_platform_game(actions)):
            Image.fromarray(frame).save(root / f"clip_{number:06}/{position}.png")


def _unified(root: Path, rng: Generator) -> None:
    lines = ["video,prompt,input_audio"]
    for number, (count, size) in enumerate([(33, (96, 128))] * 2 + [(17, (128, 96))] * 2):
        scene = ball(rng, count=count, size=size)
        _write_clip(root / f"{number}.mp4", scene)
        lines.append(f"{number}.mp4,{scene.caption},tone.wav")
    for number in range(2):
        Image.fromarray(ball(rng).frames[0]).save(root / f"still{number}.png")
        lines.append(f"still{number}.png,A ball at rest.,")
    with wave.open(str(root / "tone.wav"), "wb") as file:
        file.setparams((1, 2, 22050, 0, "NONE", ""))
        file.writeframes((8000 * np.sin(np.arange(22050) / 8)).astype("<i2").tobytes())
    _write_text(root / "metadata.csv", lines)


def _video_folder(root: Path, rng: Generator) -> None:
    for motion in ("rises", "sinks"):
        for number in range(2):
            _write_clip(root / motion / f"{number}.mp4", ball(rng, motion))


def _ucf101(root: Path, rng: Generator) -> None:
    for split, group in (("train", "g08"), ("test", "g01")):
        ids = {f"{x}/v_{x}_{group}_c01.avi": n for x, n in (("Archery", 3), ("YoYo", 101))}
        for name in ids:
            _write_clip(root / "UCF-101" / name, ball(rng, count=_FRAMES), 25)
        lines = [f"{name} {number}" if split == "train" else name for name, number in ids.items()]
        _write_text(root / f"ucfTrainTestlist/{split}list01.txt", lines)


def _hmdb51(root: Path, rng: Generator) -> None:
    for name, motion in (("climb", "rises"), ("dive", "sinks")):
        uses = {f"Ball_[{use}]_{name}_f_cm_np1_fr_med_{use}.avi": use for use in (1, 2)}
        for file in uses:
            _write_clip(root / name / file, ball(rng, motion, count=_FRAMES))
        lines = [f"{file} {use} " for file, use in uses.items()]
        _write_text(root / f"testTrainMulti_7030_splits/{name}_test_split1.txt", lines)


def _ssv2(root: Path, rng: Generator) -> None:
    for split, first in (("train", 1), ("validation", 3)):
        rows = []
        for number, way in enumerate(("up", "down"), first):
            scene = ball(rng, "rises" if way == "up" else "sinks", count=_FRAMES)
            _write_clip(root / f"20bn-something-something-v2/{number}.webm", scene, 12)
            label, template = f"moving a ball {way}", f"Moving [something] {way}"
            rows.append({"id": str(number), "label": label, "template": template})
        _write_json(root / f"labels/{split}.json", rows)


def _epic_kitchens_100(root: Path, rng: Generator) -> None:
    header = "narration_id,video_id,start_timestamp,stop_timestamp,narration,verb_class,noun_class"
    for split, video in (("train", "P01_101"), ("validation", "P01_11")):
        _write_clip(root / f"P01/videos/{video}.MP4", ball(rng, count=80))
        lines = [header, f"{video}_0,{video},00:00:00.00,00:00:01.20,take ball,0,1"]
        lines.append(f"{video}_1,{video},00:00:01.00,00:00:02.50,put ball,1,1")
        _write_text(root / f"EPIC_100_{split}.csv", lines)
    _write_text(root / "EPIC_100_verb_classes.csv", ["id,key", "0,take", "1,put"])
    _write_text(root / "EPIC_100_noun_classes.csv", ["id,key", "0,tap", "1,ball"])


def _charades(root: Path, rng: Generator) -> None:
    for split, videos in (("train", ("00607", "150E6")), ("test", ("AB12C", "XY34Z"))):
        lines = ["id,script,actions,length"]
        for video, actions in zip(videos, ("c150 0.0 1.0;c154 0.5 1.3", "")):
            scene = ball(rng, count=_FRAMES)
            _write_clip(root / f"Charades_v1/{video}.mp4", scene)
            lines.append(f"{video},{scene.caption},{actions},2.2")
        _write_text(root / f"Charades/Charades_v1_{split}.csv", lines)


def _activitynet_captions(root: Path, rng: Generator) -> None:
    for split in ("train", "val_1"):
        video = f"v_{split}".ljust(13, "0")
        scene = ball(rng, count=80)
        _write_clip(root / f"videos/{video}.mp4", scene)
        times, sentences = [[0, 1.2], [1, 2.7]], [scene.caption, " It goes on."]
        entry = {"duration": 2.67, "timestamps": times, "sentences": sentences}
        _write_json(root / f"captions/{split}.json", {video: entry})


def _thumos14(root: Path, rng: Generator) -> None:
    for part, subset in (("val", "validation"), ("test", "test")):
        videos = [f"video_{subset}_000000{number}" for number in (1, 2)]
        for video in videos:
            _write_clip(root / f"videos/{part}/{video}.mp4", ball(rng, count=_FRAMES))
        times = {"HighJump": "0.2 1.0", "Diving": "1.3 2.0"}
        for name in ClassMap.in_package("zoo.datasets", "classes/thumos14.txt").names:
            lines = [f"{video}  {times[name]}" for video in videos if name in times]
            _write_text(root / f"annotations_{part}/{name}_{part}.txt", lines)


def _qvhighlights(root: Path, rng: Generator) -> None:
    for split, qids in (("train", (1, 2)), ("val", (3,))):
        rows = []
        for qid in qids:
            video, scene = f"ball_{qid:06}_60.0_210.0", ball(rng, count=_FRAMES)
            _write_clip(root / f"videos/{video}.mp4", scene, 11)
            row: dict[str, Any] = {"qid": qid, "query": scene.caption, "duration": 6, "vid": video}
            row |= {"relevant_windows": [[2, 4]], "relevant_clip_ids": [1]}
            rows.append(row | {"saliency_scores": [[2, 4, 3]]})
        _write_json(root / f"highlight_{split}_release.jsonl", *rows)


def _vggsound(root: Path, rng: Generator) -> None:
    for split in ("train", "test"):
        lines = []
        for number, label in enumerate(("basketball bounce", '"bird chirping, tweeting"')):
            name = f"{split:_<10}{number}_000030.mp4"
            hum = (0.3 * np.sin(np.arange(2 * 16_000) / (6 + number))).astype(np.float32)
            frames = ball(rng, count=_FRAMES).frames
            encode(root / "video" / name, frames, 30, _X264, audio=Track(16_000, iter([hum])))
            lines.append(f"{name},{label}")
        _write_text(root / f"{split}.csv", lines)


def _ava(root: Path, rng: Generator) -> None:
    for split in ("train", "val"):
        video, lines = split.ljust(11, "0"), []
        scene = ball(rng, count=150)
        _write_clip(root / f"videos_15min/{video}.mp4", scene)
        for second in (2, 3):
            cover = scene.cover[30 * second]
            shares = np.divide(_box_around(cover), 2 * cover.shape[::-1])
            corners = ",".join(f"{x:.3f}" for x in shares)
            lines += [f"{video},090{second},{corners},{action},0" for action in (10, 80)]
        _write_text(root / f"annotations/ava_{split}_v2.2.csv", lines)


def _msr_vtt(root: Path, rng: Generator) -> None:
    videos, sentences = [], []
    for number, split in enumerate(("train", "train", "validate")):
        scene = ball(rng, count=_FRAMES)
        _write_clip(root / f"TrainValVideo/video{number}.mp4", scene)
        videos.append({"video_id": f"video{number}", "split": split})
        texts = (scene.caption, "A ball moves.")
        sentences += [{"video_id": f"video{number}", "caption": text} for text in texts]
    _write_json(root / "train_val_videodatainfo.json", {"videos": videos, "sentences": sentences})


def _msvd(root: Path, rng: Generator) -> None:
    lines = []
    for split, stems in (("train", ["-ball_one_1_3", "ball_two_5_7"]), ("val", ["ball_3_0_2"])):
        for stem in stems:
            scene = ball(rng, count=_FRAMES)
            _write_clip(root / f"YouTubeClips/{stem}.avi", scene)
            lines += [f"{stem} {scene.caption}", f"{stem} A ball moves."]
        _write_text(root / f"{split}_list.txt", stems)
    _write_text(root / "AllVideoDescriptions.txt", lines)


def _celeb_df(root: Path, rng: Generator) -> None:
    held_out = ["1 YouTube-real/00170.mp4", "0 Celeb-synthesis/id1_id0_0007.mp4"]
    names = ["Celeb-real/id0_0000.mp4", "Celeb-synthesis/id0_id1_0000.mp4"]
    for name in names + [line[2:] for line in held_out]:
        _write_clip(root / name, ball(rng, count=_FRAMES))
    _write_text(root / "List_of_testing_videos.txt", held_out)


def _dfdc(root: Path, rng: Generator) -> None:
    part = {"aaaa.mp4": {"label": "REAL"}, "bbbb.mp4": {"label": "FAKE", "original": "aaaa.mp4"}}
    for name in part:
        _write_clip(root / "dfdc_train_part_0" / name, ball(rng, count=_FRAMES))
    _write_json(root / "dfdc_train_part_0/metadata.json", part)
    _write_clip(root / "validation/4000.mp4", ball(rng, count=_FRAMES))
    _write_text(root / "validation/labels.csv", ["filename,label", "4000.mp4,1"])


def _davis(root: Path, rng: Generator) -> None:
    for split, names in (("train", ["ball", "bounce"]), ("val", ["roll"])):
        for name in names:
            scene = ball(rng, count=12)
            _write_clip(root / f"DAVIS/JPEGImages/480p/{name}", scene)
            masks = root / f"DAVIS/Annotations/480p/{name}"
            masks.mkdir(parents=True, exist_ok=True)
            for index, ids in enumerate((scene.cover > 0.5).astype(np.uint8)):
                mask = Image.fromarray(ids)
                mask.putpalette([0, 0, 0, 128, 0, 0])
                mask.save(masks / f"{index:05}.png")
        _write_text(root / f"DAVIS/ImageSets/2017/{split}.txt", names)


def _youtube_vos(root: Path, rng: Generator) -> None:
    """Every fifth frame. In `valid`, only the third image has a mask."""
    splits = {"train": ["003234408d", "0043f083b5"], "valid": ["0062f687f1"]}
    for split, names in splits.items():
        for name in names:
            scene = ball(rng, count=12)
            for number, (frame, cover) in enumerate(zip(scene.frames, scene.cover)):
                stem = f"{name}/{5 * number:05}"
                _write_image(root / f"{split}/JPEGImages/{stem}.jpg", frame)
                if split == "train" or number == 2:
                    ids = (cover > 0.5).astype(np.uint8)
                    _write_image(root / f"{split}/Annotations/{stem}.png", ids)
    objects = {"objects": {"1": {"category": "ball", "frames": [f"{5 * x:05}" for x in range(12)]}}}
    _write_json(root / "train/meta.json", {"videos": dict.fromkeys(splits["train"], objects)})


def _sa_v(root: Path, rng: Generator) -> None:
    """The objects are the ball and its core, so they overlap."""
    for name in ("sav_000001", "sav_000002"):
        scene = ball(rng, count=40)
        _write_clip(root / f"sav_train/sav_000/{name}.mp4", scene, 24)
        masklet = [[_rle(cover > 0.5), _rle(cover > 0.9)] for cover in scene.cover[::4]]
        _write_json(root / f"sav_train/sav_000/{name}_manual.json", {"masklet": masklet})
    scene = ball(rng, count=32)
    _write_clip(root / "sav_val/JPEGImages_24fps/sav_000262", scene)
    for index in range(0, 32, 4):
        path = root / f"sav_val/Annotations_6fps/sav_000262/000/{index:05}.png"
        _write_image(path, scene.cover[index] > 0.5)
    _write_text(root / "sav_val/sav_val.txt", ["sav_000262"])


def _rle(mask: NDArray[np.bool_]) -> dict[str, Any]:
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    return {"size": mask.shape, "counts": np.diff([0, *changes, mask.size]).tolist()}


def _write_image(path: Path, pixels: NDArray[Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def _mot17(root: Path, rng: Generator) -> None:
    for name in ("train/MOT17-02-DPM", "train/MOT17-04-DPM", "test/MOT17-01-DPM"):
        folder, scene = root / "MOT17" / name, ball(rng, count=12)
        (folder / "img1").mkdir(parents=True, exist_ok=True)
        lines = []
        for number, (frame, cover) in enumerate(zip(scene.frames, scene.cover), 1):
            Image.fromarray(frame).save(folder / f"img1/{number:06}.jpg", quality=90)
            x0, y0, x1, y1 = _box_around(cover)
            lines.append(f"{number},1,{x0 + 1},{y0 + 1},{x1 - x0},{y1 - y0},1,1,1")
        facts = ["[Sequence]", "imDir=img1", "frameRate=25", "seqLength=12"]
        _write_text(folder / "seqinfo.ini", facts)
        if name.startswith("train"):
            _write_text(folder / "gt/gt.txt", lines)


def _realestate10k(root: Path, rng: Generator) -> None:
    for number, split in enumerate(("train", "train", "test")):
        name, video = f"{number:03}ba11000000000", f"ball_house{number}"
        _write_clip(root / f"video_clips/{video}/{name}.mp4", ball(rng, count=_FRAMES))
        lines = [f"https://www.youtube.com/watch?v={video}"]
        for frame in range(_FRAMES):
            pose = f"1 0 0 0 0 1 0 0 0 0 1 {-frame / 100}"
            lines.append(f"{1_000_000 + 33_367 * frame} 0.6 0.8 0.5 0.5 0 0 {pose}")
        _write_text(root / f"RealEstate10K/{split}/{name}.txt", lines)


def _lerobot(root: Path, rng: Generator) -> None:
    """The format v2.1. The state is where the ball is, and the action is its next move."""
    cameras, length = ["observation.images.front", "observation.images.top"], 12
    data, videos = "data/episode_{episode_index}.parquet", "videos/{video_key}/{episode_index}.mp4"
    (root / "data").mkdir(parents=True, exist_ok=True)
    for episode in range(2):
        for camera in cameras:
            path = root / videos.format(video_key=camera, episode_index=episode)
            scene = ball(rng, count=length)
            _write_clip(path, scene, 10)
        state = np.array([np.argwhere(cover).mean(0) for cover in scene.cover], np.float32)
        steps, action = np.arange(length), np.diff(state, axis=0, append=state[-1:])
        rows = {"observation.state": list(state), "action": list(action), "frame_index": steps}
        rows |= {"timestamp": np.float32(steps / 10), "episode_index": episode, "task_index": 0}
        pd.DataFrame(rows).to_parquet(root / data.format(episode_index=episode))
    features = {key: {"dtype": "video", "shape": [96, 128, 3]} for key in cameras}
    features |= {key: {"dtype": "float32", "shape": [2]} for key in ("observation.state", "action")}
    info = {"codebase_version": "v2.1", "fps": 10, "splits": {"train": "0:2"}}
    paths = {"data_path": data, "video_path": videos}
    _write_json(root / "meta/info.json", {**info, **paths, "features": features})
    _write_json(root / "meta/tasks.jsonl", {"task_index": 0, "task": "Follow the ball."})
    episodes = ({"episode_index": episode, "length": length} for episode in range(2))
    _write_json(root / "meta/episodes.jsonl", *episodes)


def _question(path: Path, rng: Generator) -> tuple[str, list[str], int]:
    """Write a clip, and return a question on it, the options, and which of those is right."""
    options = list(_MOTIONS.values())
    answer = int(rng.integers(len(options)))
    _write_clip(path, ball(rng, options[answer], count=_FRAMES))
    return "What does the ball do?", options, answer


def _video_mme(root: Path, rng: Generator) -> None:
    rows = []
    for number, video in enumerate(("-ball_one00", "ball_two000"), 1):
        question, options, answer = _question(root / f"data/{video}.mp4", rng)
        row: dict[str, Any] = {"video_id": f"00{number}", "videoID": video, "duration": "short"}
        row |= {"domain": "Sports", "sub_category": "Balls", "task_type": "Action Recognition"}
        row |= {"question_id": f"00{number}-1", "question": question, "answer": "ABCD"[answer]}
        rows.append(row | {"options": [f"{x}. It {option}." for x, option in zip("ABCD", options)]})
    (root / "videomme").mkdir(exist_ok=True)
    pd.DataFrame(rows).to_parquet(root / "videomme/test-00000-of-00001.parquet")
    cue = ["1", "00:00:00,000 --> 00:00:01,500", '<font color="white">Watch the ball.</font>']
    _write_text(root / "subtitle/-ball_one00.srt", cue)


def _mvbench(root: Path, rng: Generator) -> None:
    folders = {"action_count": "perception/videos", "moving_count": "clevrer/video_validation"}
    for task, folder in folders.items():
        question, options, answer = _question(root / f"video/{folder}/video_10.mp4", rng)
        row = {"video": "video_10.mp4", "question": question, "candidates": options}
        _write_json(root / f"json/{task}.json", [{**row, "answer": options[answer]}])


def _next_qa(root: Path, rng: Generator) -> None:
    for split, videos in (("train", (3001, 3002)), ("val", (4001,))):
        lines = ["video,frame_count,width,height,question,answer,qid,type,a0,a1,a2,a3,a4"]
        for video in videos:
            question, options, answer = _question(root / f"NExTVideo/0001/{video}.mp4", rng)
            lines.append(f"{video},66,128,96,{question},{answer},0,DO,{','.join(options)},none")
        _write_text(root / f"{split}.csv", lines)


def _longvideobench(root: Path, rng: Generator) -> None:
    rows = []
    for video in ("ball_one", "ball_two"):
        question, options, answer = _question(root / f"videos/{video}.mp4", rng)
        row: dict[str, Any] = {"id": f"{video}_0", "video_id": video, "video_path": f"{video}.mp4"}
        row |= {"question": question, "candidates": options, "correct_choice": answer}
        row |= {"question_category": "S2E", "topic_category": "LV-Life", "level": "L1-Perception"}
        row |= {"subtitle_path": f"{video}_en.json", "starting_timestamp_for_subtitles": 10}
        rows.append(row | {"duration_group": 15})
        cue = {"timestamp": [10.0, 11.5], "text": "Watch the ball."}
        _write_json(root / f"subtitles/{video}_en.json", [cue])
    _write_json(root / "lvb_val.json", rows)


PUBLISHED: dict[str, Writer] = {
    "kinetics600": partial(_kinetics, ["abseiling", "jogging"], 1, 1),
    "kinetics700": partial(_kinetics, ["abseiling", "jogging"], 1, 1),
    "ucf101": _ucf101,
    "hmdb51": _hmdb51,
    "ssv2": _ssv2,
    "epic-kitchens-100": _epic_kitchens_100,
    "charades": _charades,
    "ava": _ava,
    "thumos14": _thumos14,
    "qvhighlights": _qvhighlights,
    "vggsound": _vggsound,
    "activitynet-captions": _activitynet_captions,
    "msr-vtt": _msr_vtt,
    "msvd": _msvd,
    "video-mme": _video_mme,
    "mvbench": _mvbench,
    "next-qa": _next_qa,
    "longvideobench": _longvideobench,
    "celeb-df": _celeb_df,
    "dfdc": _dfdc,
    "davis": _davis,
    "youtube-vos": _youtube_vos,
    "sa-v": _sa_v,
    "mot17": _mot17,
    "realestate10k": _realestate10k,
    "lerobot": _lerobot,
}
WRITERS: dict[str, Writer] = {
    "clips": _clips,
    "kinetics400": partial(_kinetics, list(_MOTIONS), 24, 8),
    "faceforensics": _faceforensics,
    "t2v": _t2v,
    "chat": _chat,
    "mario-actions": _mario_actions,
    "unified": _unified,
    "video-folder": _video_folder,
    **PUBLISHED,
}


def write(folder: Path, name: str) -> Path:
    """Write one dataset under `folder`, the same each time, and return its root."""
    WRITERS[name](folder / name, np.random.default_rng(list(name.encode())))
    return folder / name

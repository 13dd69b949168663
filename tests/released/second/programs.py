"""Programs written against commit 59ec32b. `test_released.py` names any whose result was wrong."""

import hashlib
from functools import partial

import numpy as np
import torch

import zoo
from tests.released import programs as first
from tests.released.programs import SMALL

SQUARE = {"num_frames": 4, "size": 40}


def seen(value, root, key=""):
    """As the first release's, with audio by some of its values and each mask by a digest."""
    if isinstance(value, dict):
        return {key: seen(item, root, key) for key, item in value.items()}
    if isinstance(value, list):
        return [seen(item, root, key) for item in value]
    if not torch.is_tensor(value):
        return first.seen(value, root)
    facts = {"tensor": f"{value.dtype} {list(value.shape)}"}
    if key == "audio":
        places = np.linspace(0.02, 0.98, 16) * value.shape[-1]
        levels = 200 * value[..., places.astype(int)]
        return {**facts, "waveform": levels.flatten().round().int().tolist()}
    if value.dtype == torch.int64 and value.ndim >= 3:
        return {**facts, "digest": hashlib.sha256(str(value.tolist()).encode()).hexdigest()[:12]}
    if value.is_floating_point() and value.ndim < 4:
        if value.numel() > 50:
            return {**facts, "nonzero": value.nonzero().tolist(), "sum": float(value.sum())}
        return {**facts, "values": value.double().numpy().round(4).tolist()}
    return first.seen(value, root)


def last_second(row, clip):
    return round(float(clip.timestamps[-1]), 4)


def datasets(data):
    """For each case, a function that makes the dataset."""

    def load(name, folder, **options):
        return partial(zoo.load, name, data / folder, seed=3, **options)

    clips = partial(load, "clips", "clips", split="train", **SMALL)
    kinetics = partial(load, "kinetics400", "kinetics", **SMALL)
    fields = {
        "depth": zoo.fields.Frames("depth"),
        "mask": zoo.fields.Mask("mask", ids={3: 1}),
        "corners": zoo.fields.Boxes("boxes"),
        "speeds": zoo.fields.PerFrame("speed"),
        "last": last_second,
    }
    part = zoo.transform
    chain = part("resize", size=(50, 56)) >> part("random-crop", size=40) >> part("flip")
    offsets = {"action": [-0.1, 0, 0.2], "observation.images.top": [-0.2, 0]}
    stills = load("t2v", "t2v", lengths=[1], size=40)
    videos = load("t2v", "captioned", lengths=[1, 5, 17], sizes=[(32, 48), (48, 32)])
    return {
        "kinetics400": kinetics(split="train", timestamps=True),
        "kinetics600": load("kinetics600", "later_kinetics", **SMALL),
        "kinetics700": load("kinetics700", "later_kinetics", **SMALL),
        "ucf101": load("ucf101", "ucf101", **SMALL),
        "ucf101, test": load("ucf101", "ucf101", split="test", fold=2, crops=3, **SMALL),
        "hmdb51": load("hmdb51", "hmdb51", **SMALL),
        "ssv2": load("ssv2", "ssv2", **SMALL),
        "epic-kitchens-100": load("epic-kitchens-100", "epic_kitchens", label="verb", **SMALL),
        "charades": load("charades", "charades", **SMALL),
        "ava": load("ava", "ava", **SMALL),
        "activitynet-captions": load("activitynet-captions", "activitynet_captions", **SQUARE),
        "msr-vtt": load("msr-vtt", "msr_vtt", caption="random", caption_dropout=0.3, **SQUARE),
        "msvd": load("msvd", "msvd", caption="each", **SQUARE),
        "faceforensics": load("faceforensics", "faceforensics", augment=False, **SQUARE),
        "celeb-df": load("celeb-df", "celeb_df", **SQUARE),
        "dfdc": load("dfdc", "dfdc", **SQUARE),
        "davis": load("davis", "davis", **SMALL),
        "lerobot, v2": load("lerobot", "lerobot_v2", offsets=offsets),
        "lerobot, v3": load("lerobot", "lerobot_v3", offsets=offsets, transform=chain),
        "lerobot, a sampler": load(
            "lerobot", "lerobot_v3", sampler=zoo.sampler("segments", num_frames=3, random=True)
        ),
        "mario-actions": load("mario-actions", "mario", **SQUARE),
        "t2v, lengths and sizes": videos,
        "t2v, shards": load("t2v", "shards", target_fps=15, **SQUARE),
        "unified, follow": load(
            "unified",
            "clips",
            metadata=[{"video": "videos/0.mov", "control_video": "depth.mp4", "prompt": "A"}],
            follow=["control_video"],
            num_frames=5,
            transform=chain,
        ),
        "video-folder": load(
            "video-folder", "video_folder", num_frames=3, size=40, where="label > 0"
        ),
        "clips": clips(),
        "clips, val": clips(split="val", clips=2),
        "fields": clips(fields=fields),
        "fields and views": clips(fields=fields, views=2, stride=2),
        "windows of seconds": clips(window_seconds=0.4, window_hop=0.24, stride=2, timestamps=True),
        "windows of frames": kinetics(split="val", window_frames=32, stride=2),
        "audio": clips(audio=16_000, stride=2),
        "audio and views": clips(audio=8000, audio_seconds=0.2, views=2, stride=2),
        "no audio": kinetics(split="val", audio=8000, stride=2),
        "select": lambda: kinetics()().select([7, 2, 4]).with_options(size=32),
        "split": lambda: kinetics()().split(0.7, 0.3, seed=1)[1],
        "split by a column": lambda: clips(split=None)().split(0.6, 0.4, by="path")[0],
        "mix": lambda: zoo.mix({"stills": stills(), "videos": videos()}),
        "mix with weights": lambda: zoo.mix(
            {"stills": stills(), "videos": videos()}, weights={"stills": 3, "videos": 1}, length=9
        ),
    }


def samples(data, case):
    dataset = datasets(data)[case]()
    last = len(dataset) - 1
    found = {"length": len(dataset), "classes": (dataset.classes or [])[:3]}
    for epoch, index in ((0, 0), (0, last), (2, last // 2)):
        dataset.set_epoch(epoch)
        found[f"epoch {epoch}, index {index}"] = seen(dataset[index], data)
    return found


RESUMES = {
    "another batch size": "shuffled",
    "more ranks": "shuffled",
    "a third size": "more ranks",
    "balance, fewer ranks": "balance and ranks",
    "synced buckets, fewer ranks": "synced buckets",
    "shards, more ranks": "shards",
    "full buckets, fewer ranks": "full buckets",
}
"""The cases that go on from the state of another, which has other sizes."""


def loaders(data):
    """For each case, a function that makes the loader."""
    tiny = {"num_frames": 2, "size": 16}

    def kinetics(**options):
        return zoo.load("kinetics400", data / "kinetics", seed=1, scale=20, **tiny, **options)

    def shapes(**options):
        sizes = [(16, 32), (32, 16)]
        return zoo.load("t2v", data / "captioned", seed=2, lengths=[1, 5], sizes=sizes, **options)

    def shards():
        return zoo.load("t2v", data / "shards", seed=4, **tiny)

    def mixed(**options):
        videos = zoo.load("t2v", data / "t2v", seed=5, **tiny)
        return zoo.mix({"shards": shards(), "videos": videos}, **options)

    def scored():
        return zoo.load("clips", data / "clips", seed=6, scale=20, **tiny)

    def loader(dataset, size, rank=0, of=1, **options):
        return lambda: zoo.loader(dataset(), size, rank=rank, world_size=of, **options)

    weighted = partial(mixed, weights={"shards": 1, "videos": 2}, length=10)
    return {
        "shuffled": loader(kinetics, 3),
        "another batch size": loader(kinetics, 2),
        "more ranks": loader(kinetics, 2, 1, of=2),
        "a third size": loader(kinetics, 1, 2, of=3),
        "an evaluation": loader(partial(kinetics, augment=False), 2, 2, of=3),
        "windows": loader(partial(kinetics, split="val", window_frames=24), 2),
        "weights of a column": loader(scored, 2, weights="score"),
        "weights and ranks": loader(kinetics, 2, 1, of=2, weights=list(range(11))),
        "balance and ranks": loader(kinetics, 1, 2, of=3, balance="label"),
        "balance, fewer ranks": loader(kinetics, 2, 0, of=2, balance="label"),
        "mix": loader(mixed, 3, 1, of=2),
        "mix with weights": loader(weighted, 4, drop_last=True),
        "mix with balance": loader(mixed, 2, 0, of=2, balance="source"),
        "a size for each bucket": loader(shapes, lambda shape: 1 + shape[1] // 16, buckets=True),
        "synced buckets": loader(shapes, 1, 1, of=2, buckets="synced"),
        "synced buckets, fewer ranks": loader(shapes, 2, buckets="synced"),
        "shards": loader(shards, 3, shuffle="shards"),
        "shards and ranks": loader(shards, 2, 1, of=2, shuffle="shards"),
        "shards, more ranks": loader(shards, 2, 2, of=3, shuffle="shards"),
        "full buckets": loader(partial(shapes, limit=7), 1, 1, of=2, buckets="synced"),
        "full buckets, fewer ranks": loader(partial(shapes, limit=7), 2, buckets="synced"),
    }


def batches(data, loader):
    """The rest of the present pass, and the next pass. The frames' indices pin each sample's draw."""
    keys = ("index", "source", "frame_indices")
    return [
        {key: np.asarray(batch[key]).tolist() for key in keys if key in batch}
        for _ in range(2)
        for batch in loader
    ]


def interrupted(data, case):
    """The state from which a case goes on."""
    return _state_of(data, RESUMES.get(case, case))


def _state_of(data, case):
    """After one batch of the second epoch, or one more than the state that it resumed."""
    loader = loaders(data)[case]()
    if case in RESUMES:
        loader.load_state_dict(interrupted(data, case))
    else:
        loader.set_epoch(1)
    next(iter(loader))
    return loader.state_dict()

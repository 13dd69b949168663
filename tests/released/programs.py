"""Programs written against commit 663a481. Each gives what it sees, as plain values."""

import random
from itertools import islice

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

import zoo
from zoo import ops

SMALL = {"num_frames": 4, "scale": 48, "size": 40}


def probes(frames):
    """Pixels at fixed places of a clip's first and last frame. They pin its crop and its flip."""
    height, width = frames.shape[-2:]
    rows, columns = (np.linspace(2, side - 3, 4).astype(int) for side in (height, width))
    corners = frames[..., 1, :, :, :][..., [0, -1], :, :][..., rows, :][..., columns]
    return corners.flatten().float().round().int().tolist()


def seen(value, root):
    """A sample or a batch, with only some of its pixels. Floats from -1 to 1 span 200 levels."""
    if isinstance(value, dict):
        return {key: seen(item, root) for key, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], Image.Image):
        clip = torch.from_numpy(np.stack(value)).permute(3, 0, 1, 2)
        return {"images": len(value), **seen(clip, root)}
    if isinstance(value, list | tuple):
        return [seen(item, root) for item in value]
    if isinstance(value, torch.Tensor):
        facts = {"tensor": f"{value.dtype} {list(value.shape)}"}
        if value.ndim >= 4 and value.shape[-4] == 3:
            return {**facts, "pixels": probes(value * (100.0 if value.is_floating_point() else 1))}
        if value.numel() > 200:
            return {**facts, "sum": round(float(value.double().sum()))}
        return {**facts, "values": value.tolist()}
    return value.replace(str(root), "/data") if type(value) is str else value


def noisy(frames):
    """A plain callable that draws from all three global generators."""
    top, left = random.randrange(6), int(np.random.randint(6))
    frames = frames[..., top : top + 40, left : left + 40]
    return frames.flip(-2) if torch.rand(()) < 0.5 else frames


def with_a_draw(cell):
    return f"{cell} {random.randrange(1000)}"


def datasets(data):
    """For each case the name, the folder and the options."""
    part = zoo.transform
    video = ops.LoadVideo(5, frame_processor=ops.ImageCropAndResize(48, 48))
    operators = {
        "data_file_keys": ["video"],
        "main_data_operator": ops.ToAbsolutePath(data / "unified") >> video,
        "special_operator_map": {"prompt": ops.ToStr() >> with_a_draw},
    }
    chain = (
        part("short-side", size=(48, 56)) >> noisy >> part("random-crop", size=36) >> part("flip")
    )
    twice = (
        part("resize", size=56)
        >> part("flip")
        >> part("random-resized-crop", size=44, scale=(0.6, 1))
    )
    colour = (
        part("fit", size=48)
        >> part("color-jitter", brightness=0.2, p=0.7)
        >> part("blur")
        >> part("random-crop", size=40)
    )
    clips = zoo.sampler("interval", num_frames=3, stride=2, clips=2, random=True)
    columns = {"metadata": "tables/columns.json", "num_frames": 5}
    return {
        "kinetics400, train": ("kinetics400", "kinetics", {"split": "train", **SMALL}),
        "kinetics400, val": ("kinetics400", "kinetics", {"split": "val", **SMALL}),
        "kinetics400, views": (
            "kinetics400",
            "kinetics",
            {"split": "val", "clips": 2, "crops": 3, **SMALL},
        ),
        "kinetics400, reference": ("kinetics400", "kinetics", {"resize": "reference", **SMALL}),
        "kinetics400, replaced": (
            "kinetics400",
            "faulty",
            {"on_error": "replace", "missing": "unchecked", "exclude": ["train/cut.mkv"], **SMALL},
        ),
        "a plain random callable": (
            "kinetics400",
            "kinetics",
            {"num_frames": 4, "transform": chain},
        ),
        "two scalings": (
            "kinetics400",
            "kinetics",
            {"num_frames": 4, "transform": twice, "output": "uint8"},
        ),
        "colour before a crop": (
            "kinetics400",
            "kinetics",
            {"sampler": clips, "transform": colour},
        ),
        "faceforensics": (
            "faceforensics",
            "faceforensics",
            {"split": "train", "num_frames": 4, "size": 48},
        ),
        "t2v": ("t2v", "t2v", {"num_frames": 4, "size": 48, "caption": "random"}),
        "t2v, frames as stills": ("t2v", "t2v", {"num_frames": 4, "size": 48, "num_images": 2}),
        "t2v, stills": (
            "t2v",
            "t2v",
            {
                "num_frames": 4,
                "size": 48,
                "num_images": 2,
                "image_metadata": "images/stills.csv",
                "caption": "random",
            },
        ),
        "mario-actions": ("mario-actions", "mario", {"num_frames": 4, "size": 48}),
        "unified": ("unified", "unified", {"num_frames": 13, "repeat": 2}),
        "unified, columns": ("unified", "unified", {**columns, "height": 48, "width": 56}),
        "unified, random": ("unified", "unified", {**columns, "transform": chain}),
        "unified, pil": ("unified", "unified", {"num_frames": 5, "output": "pil"}),
        "unified, operators": ("unified", "unified", operators),
        "video-folder": ("video-folder", "video_folder", {"num_frames": 4, "size": (48, 56)}),
        "plugin": ("clips", "for_the_plugin", {}),
        "plugin, own options": (
            "clips",
            "for_the_plugin",
            {"audio": "a", "columns": "b", "views": "c", "side": 56, "resize": "reference"},
        ),
        "plugin, by column": ("clips", "for_the_plugin", {"by_column": True}),
    }


def samples(data, case):
    name, folder, options = datasets(data)[case]
    dataset = zoo.load(name, data / folder, seed=3, **options)
    found = {"length": len(dataset), "classes": (dataset.classes or [])[:3]}
    found["transform"] = repr(options.get("transform"))  # A prepared copy stores this.
    for epoch in (0, 2):
        dataset.set_epoch(epoch)
        for index in sorted({*range(epoch // 2, min(len(dataset), 8), 2), len(dataset) - 1}):
            found[f"epoch {epoch}, index {index}"] = seen(dataset[index], data)
    return found


def loaders(data):
    """For each case, a function that makes the loader."""

    def kinetics(**options):
        return zoo.load("kinetics400", data / "kinetics", **SMALL, **options)

    def mixed():
        return zoo.load("unified", data / "unified", seed=2, repeat=2)

    def joined():
        return ConcatDataset(
            [Subset(kinetics(seed=1), [9, 1, 4, 6]), kinetics(seed=1, split="val")]
        )

    plain = {"num_frames": 4, "transform": zoo.transform("resize", size=48) >> noisy}
    return {
        "plain": lambda: zoo.loader(kinetics(seed=1), 3),
        "the loader's seed": lambda: zoo.loader(
            zoo.load("kinetics400", data / "kinetics", **plain), 2, seed=5, drop_last=True
        ),
        "in order": lambda: zoo.loader(kinetics(augment=False), 2, seed=0, rank=1, world_size=2),
        "ranks": lambda: zoo.loader(kinetics(seed=1), 2, rank=2, world_size=3),
        "buckets": lambda: zoo.loader(mixed(), 5, buckets=True),
        "buckets and ranks": lambda: zoo.loader(mixed(), 3, buckets=True, rank=1, world_size=2),
        "torch's wrappers": lambda: zoo.loader(joined(), 2),
    }


def batches(data, loader):
    """The rest of the present pass, and the next pass."""
    keys = ("index", "frame_indices", "video")
    return [seen({key: b[key] for key in keys}, data) for _ in range(2) for b in loader]


def interrupted(data, case):
    """The state after one batch of the second epoch."""
    loader = loaders(data)[case]()
    list(loader)
    list(islice(loader, 1))
    return loader.state_dict()


def report(data):
    return zoo.check("kinetics400", data / "faulty", workers=1, **SMALL)

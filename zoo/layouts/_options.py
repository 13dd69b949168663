"""Groups of options that datasets share, and those for recognising actions and forged faces."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import wraps
from typing import Annotated, Any, Literal

import pandas as pd

from zoo._clip.components import Chain, sampler, transform
from zoo._rows.recipe import OptionOf, Recipe
from zoo._stored.prepared.from_rows import from_rows
from zoo.layouts._download import Download
from zoo.layouts._labels import Labels
from zoo_core import OptionError, Sampler
from zoo_kit import check
from zoo_kit.check import Count, Size

DatasetFunction = Callable[..., Recipe]

MEAN, STD = 0.45, 0.225
_TIME, _SPACE = OptionOf("sampler"), OptionOf("transform")
_STRIDE = "frames between those of a clip, at target_fps; None spreads them over the video"
_TARGET_FPS = "the rate that stride is counted in; None counts the file's own frames"
_FLIP = "mirror half of the training clips; by default unless direction matters"
_BY_NAME = inspect.Parameter.KEYWORD_ONLY


def options(**groups: Any) -> Callable[[DatasetFunction], DatasetFunction]:
    """A decorator. Each group is a dataclass, whose fields become options of the dataset.

    The group's values are their defaults. The function gets the group, with the user's values,
    as its parameter of the same name. If its first parameter is `download`, it gets a `Download`
    there in place of the root, and the dataset has the options `split` and `annotations`.
    """
    names = {key: [field.name for field in fields(group)] for key, group in groups.items()}

    def decorate(function: DatasetFunction) -> DatasetFunction:
        first, *own = inspect.signature(function).parameters.values()
        root, *of_download = inspect.signature(Download).parameters.values()
        of_download = of_download if first.name == "download" else []

        @wraps(function)
        def dataset(root: str, **given: Any) -> Recipe:
            for key, group in groups.items():
                given[key] = replace(group, **_taken(given, names[key]))
                # Before any table is read. A group with its defaults is made at import, when the
                # samplers may not be registered yet, so `__post_init__` cannot do this.
                getattr(given[key], "_check", lambda: None)()
            if not of_download:
                return function(root, **given)
            download = Download(root, **_taken(given, [x.name for x in of_download]))
            return function(download, **given)

        parameters = [root, *of_download]
        parameters += (x.replace(kind=_BY_NAME) for x in own if x.name not in groups)
        parameters += (
            inspect.Parameter(x.name, _BY_NAME, default=getattr(group, x.name), annotation=x.type)
            for group in groups.values()
            for x in fields(group)
        )
        vars(dataset)["__signature__"] = inspect.Signature(parameters)
        vars(dataset)["groups"] = groups
        return dataset

    return decorate


def stores_rows(dataset: DatasetFunction) -> DatasetFunction:
    """A decorator that lets a prepared copy store the dataset's rows, and none of its tables.

    It is for a dataset of `options(clip=...)` that returns what `clip.recipe` gives for plain data.
    One that passes a function there, or changes the result, needs `from_rows`.
    """
    from_rows(dataset, fixed=["classmap"])(_recipe_of_clip)
    return dataset


def _recipe_of_clip(
    stored: dict[str, Any], root: str, clip: Any, labels: Labels | None = None
) -> Recipe:
    recipe: Recipe = clip.recipe(**(labels or Labels()).applied_to(stored, root))
    return recipe


def _taken(given: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: given.pop(name) for name in names if name in given}


def split_and_fields(split: str | Download, given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the split's name, and the recipe's `given` fields with those that a `Download` adds."""
    if not isinstance(split, Download):
        return split, given
    # The published results of a benchmark come from its pixels as they are stored.
    return split.split, {"annotations": split.annotations, "picture": "stored"} | given


@dataclass(frozen=True, kw_only=True)
class Recognition:
    """Options for the sampling and crops of Kinetics."""

    num_frames: Annotated[int, "frames in a clip", _TIME] = 16
    stride: Annotated[float | None, _STRIDE, _TIME] = 4
    target_fps: Annotated[float | None, _TARGET_FPS, _TIME] = 30
    minus_interval: Annotated[bool, "end a clip one stride early, not one frame", _TIME] = False
    scale: Annotated[Count, "the short side before cropping", _SPACE] = 256
    size: Annotated[Size, "the crop"] = 224
    clips: Annotated[Count, "views in time", _TIME] = 1
    crops: Annotated[Literal[1, 3], "views in space: 1 or 3", _SPACE] = 1
    flip: Annotated[bool | None, _FLIP, _SPACE] = None
    augment: Annotated[bool | None, "a random clip and crop; by default in train"] = None
    mean: Annotated[float | Sequence[float], "subtracted from x/255"] = MEAN
    std: Annotated[float | Sequence[float], "divides what is left"] = STD

    def __post_init__(self) -> None:
        check.arguments(type(self), vars(self))

    def is_random(self, split: str) -> bool:
        if self.augment is None:
            return split == "train" and self.clips == self.crops == 1
        return bool(self.augment)

    def recipe(
        self, table: pd.DataFrame, split: str | Download, *, flip: bool = True, **fields: Any
    ) -> Recipe:
        """Return the recipe for a table. `fields` are its others, and win over the options."""
        split, fields = split_and_fields(split, fields)
        random, of_stride = self.is_random(split), ("target_fps", "minus_interval")
        mirrors = flip if self.flip is None else self.flip
        ours: dict[str, Any] = {
            "sampler": self._sampler(random),
            "transform": view_transform(self.scale, self.size, self.crops, random, flip=mirrors),
            "facts": {"split": split, "flip": flip} | fields.pop("facts", {}),
            "mean": self.mean,
            "std": self.std,
            "train": split == "train" and random and self.clips == 1,
        }
        unused = dict.fromkeys(of_stride if self.stride is None else (), "without a stride")
        return Recipe(table=table, unused=unused | fields.pop("unused", {}), **ours | fields)

    def _check(self) -> None:
        if self.is_random("train") and self.crops > 1:
            raise OptionError("crops=3 takes fixed crops and augment=True a random one; choose one")
        self.recipe(pd.DataFrame(), "train")

    def _sampler(self, random: bool) -> Sampler:
        if self.stride is None:
            return sampler("segments", num_frames=self.num_frames, clips=self.clips, random=random)
        names = ("num_frames", "stride", "target_fps", "clips", "minus_interval")
        return sampler("interval", **{name: getattr(self, name) for name in names}, random=random)


def view_transform(
    scale: int, size: int | tuple[int, int], crops: int, random: bool, *, flip: bool = True
) -> Chain:
    if min(check.pair("size", size)) > scale:
        raise OptionError(f"a crop of size={size} does not fit in a short side of scale={scale}")
    if random:
        jitter = transform("short-side", size=(scale, 1.25 * scale), ratio_first=True)
        cropped = jitter >> transform("random-crop", size=size)
        return cropped >> transform("flip") if flip else cropped
    crop = "three-crop" if crops == 3 else "center-crop"
    return transform("short-side", size=scale, ratio_first=True) >> transform(crop, size=size)


@dataclass(frozen=True, kw_only=True)
class Forgery:
    """Options for Latte's preprocessing of FaceForensics."""

    num_frames: Annotated[int, "frames in a clip"] = 16
    stride: Annotated[int, "a clip spans num_frames times this many frames"] = 3
    size: Annotated[Size, "the short side, and the centre crop"] = 256
    augment: Annotated[bool | None, "a random window and a flip; None does so in train"] = None

    def __post_init__(self) -> None:
        check.arguments(type(self), vars(self))

    def recipe(self, table: pd.DataFrame, split: str | Download, **fields: Any) -> Recipe:
        """Return the recipe for a table whose `label` is 0 for real, 1 for fake or -1."""
        split, fields = split_and_fields(split, fields)
        random = split == "train" if self.augment is None else bool(self.augment)
        frames = sampler("window", num_frames=self.num_frames, stride=self.stride, random=random)
        height, width = check.pair("size", self.size)
        view = transform("fit", size=self.size)
        if height == width:
            crop = transform("center-crop", size=self.size, rounding="nearest")
            view = transform("short-side", size=height) >> crop
        names = table["label"].map({0: "real", 1: "fake", -1: ""})
        table = table.drop(columns="label_name", errors="ignore")
        table.insert(list(table).index("label") + 1, "label_name", names)
        ours: dict[str, Any] = {
            "sampler": frames,
            "transform": view >> transform("flip") if random else view,
            "facts": {"split": split} | fields.pop("facts", {}),
            "classes": ("real", "fake"),
            "train": random and split == "train",
            "reference": "torch-scale-factor" if height == width else "torch",
        }
        return Recipe(table=table, **ours | fields)

    def _check(self) -> None:
        self.recipe(pd.DataFrame({"label": []}), "train")

"""The clips and captions of text-to-video training, with Open-Sora-Plan's and Latte's preprocessing."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import torch

from zoo._clip.components import sampler, transform
from zoo._rows.recipe import OptionOf, Recipe, Row
from zoo.layouts._cleaning import CLEANERS
from zoo.layouts._download import Download, default_picture, split_and_annotations
from zoo_core import OptionError, Sampler
from zoo_kit import check
from zoo_kit.check import Count, CountOrZero, Positive, Probability
from zoo_kit.errors import describe, require
from zoo_kit.tables import TEXT

_Caption = Literal["first", "random", "each"]
_Cleaning = Literal["basic", "deepfloyd", "none"]
_TIME = OptionOf("sampler")
_STRIDE = "a clip spans num_frames times this many frames; None spreads it over the video"


@dataclass(frozen=True, kw_only=True)
class Captioned:
    """Options for the clips and captions of `t2v`."""

    num_frames: Annotated[int, "frames in a clip"] = 16
    stride: Annotated[int | None, _STRIDE] = 4
    size: Annotated[int | tuple[int, int], "what the centre square is resized to"] = 256
    target_fps: Annotated[Positive | None, "frames at this rate, in place of stride", _TIME] = None
    lengths: Annotated[Sequence[int] | None, "the longest of these that a row fills"] = None
    sizes: Annotated[Sequence[tuple[int, int]] | None, "the one nearest in aspect ratio"] = None
    augment: Annotated[bool | None, "random frames, not the middle; None does so in train"] = None
    caption: Annotated[_Caption, "of a row's captions: first, random, or each as a row"] = "first"
    caption_dropout: Annotated[Probability, "the share of captions that are empty"] = 0
    cleaning: Annotated[_Cleaning, "basic, deepfloyd or none"] = "basic"
    tokenizer: Annotated[Any, "a Hugging Face tokenizer, or its name or folder"] = None
    max_length: Annotated[Count, "tokens, padded or truncated"] = 120
    num_images: Annotated[CountOrZero, "images to append in time, for joint image training"] = 0

    def __post_init__(self) -> None:
        check.arguments(type(self), vars(self))

    def recipe(self, table: pd.DataFrame, split: str | Download, **fields: Any) -> Recipe:
        """Return the recipe for a table whose `caption` holds texts or lists of texts.

        `fields` are the recipe's others, and win over those that the options give.
        """
        picture = default_picture(split)
        split, annotations = split_and_annotations(split)
        random = split == "train" if self.augment is None else bool(self.augment)
        frames, unused = self._sampler(random)
        view = transform("center-crop", rounding="nearest") >> transform("resize", size=self.size)
        if self.sizes is not None:
            view, unused["size"] = transform("fit", sizes=self.sizes), "beside sizes"
        if self.tokenizer is None:
            unused["max_length"] = "without a tokenizer"
        fewest = min(self.lengths or [self.num_frames])
        if self.num_images > fewest and fields.get("still_table") is None:
            raise OptionError(f"num_images={self.num_images} is more than num_frames={fewest}")
        if self.caption == "each":
            table = table.astype({"caption": object}).explode("caption")
            table = table.assign(caption=table["caption"].astype(TEXT).fillna(""))
        ours: dict[str, Any] = {
            "annotations": annotations,
            "picture": picture,
            "short": "allow" if self.lengths is None else "error",
            "sampler": frames,
            "transform": view,
            "train": random and split == "train",
            "facts": {"split": split} | fields.pop("facts", {}),
            "finish": self._text,
            "reference": "torch-antialiased-aligned",
            "stills": self.num_images,
        }
        return Recipe(table=table, unused=unused | fields.pop("unused", {}), **ours | fields)

    def _check(self) -> None:
        empty = pd.DataFrame({"caption": []})
        self.recipe(empty, "train", still_table=empty)

    def _sampler(self, random: bool) -> tuple[Sampler, dict[str, str]]:
        """Return the sampler, and the options that have no effect beside it."""
        count, fps = self.num_frames, self.target_fps
        if self.stride is None and fps is None and self.lengths is None:
            return sampler("segments", num_frames=count, random=random), {}
        pace: dict[str, Any] = {"stride": 1 if self.stride is None else self.stride}
        unused = {}
        if fps is not None:
            pace, unused["stride"] = {"fps": fps}, "beside target_fps"
        if self.lengths is None:
            name = "window" if fps is None else "steady"
            return sampler(name, num_frames=count, **pace, random=random), unused
        start = "random" if random else "centre"
        longest = sampler("longest", lengths=self.lengths, **pace, start=start)
        return longest, unused | {"num_frames": "beside lengths"}

    @cached_property
    def _text(self) -> "_Text":
        CLEANERS[self.cleaning]("")  # This fails at once if an extra is missing.
        at_random, tokenizer = self.caption == "random", _tokenizer(self.tokenizer)
        return _Text(at_random, self.cleaning, tokenizer, self.max_length, self.caption_dropout)


def _tokenizer(given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        auto = require("transformers", "a tokenizer by name", "text").AutoTokenizer
        try:
            given = auto.from_pretrained(os.fspath(given), trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise OptionError(f"cannot load the tokenizer {given!r}: {describe(error)}") from error
    if given is not None and not callable(given):
        raise OptionError(f"tokenizer must be a tokenizer, or its name or folder, not {given!r}")
    if getattr(given, "pad_token", "") is None:
        raise OptionError("the tokenizer cannot pad: set its pad_token, and pass the object")
    return given


@dataclass(frozen=True)
class _Text:
    random: bool
    cleaning: str
    tokenizer: Any
    max_length: int
    dropout: float
    ignores_clips = True

    def __call__(self, sample: dict[str, Any], row: Row, rng: np.random.Generator) -> Any:
        caption = sample["caption"] = self._caption(row, rng)
        if self.tokenizer is not None:
            others = [caption if x == row else self._caption(x, rng) for x in row.stills]
            tokens = self.tokenizer(
                [caption, *others],
                max_length=self.max_length,
                padding="max_length",
                truncation=True,
                add_special_tokens=True,
                return_attention_mask=True,
            )
            for key in ("input_ids", "attention_mask"):
                values = torch.as_tensor(tokens[key], dtype=torch.int64)
                sample[key] = values if others else values[0]
        return sample

    def _caption(self, row: Mapping[str, Any], rng: np.random.Generator) -> str:
        cell = row["caption"]
        choices = [cell] if isinstance(cell, str) else cell or [""]
        caption = choices[rng.integers(len(choices)) if self.random else 0]
        return (
            "" if self.dropout and rng.random() < self.dropout else CLEANERS[self.cleaning](caption)
        )

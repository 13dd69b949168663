"""The clips and captions of text-to-video training, with Open-Sora-Plan's and Latte's preprocessing."""

import html
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Literal
from urllib.parse import unquote_plus

import numpy as np
import pandas as pd
import torch

from zoo._clip.components import sampler, transform
from zoo._rows.recipe import OptionOf, Recipe, Row
from zoo.layouts._download import Download
from zoo.layouts._options import split_and_fields
from zoo_core import OptionError, Sampler
from zoo_kit import check
from zoo_kit.check import Count, CountOrZero, Positive, Probability
from zoo_kit.errors import describe, require
from zoo_kit.tables import TEXT

_Caption = Literal["first", "random", "each"]
_Cleaning = Literal["basic", "deepfloyd", "none"]
_TIME = OptionOf("sampler")
_STRIDE = "a clip spans num_frames times this many frames; None spreads it over the video"

_Rule = Callable[[str], str]
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")  # Those that are not whitespace.


@dataclass(frozen=True, kw_only=True)
class Captioned:
    """Options for the clips and captions of `t2v`."""

    num_frames: Annotated[int, "frames in a clip"] = 16
    stride: Annotated[int | None, _STRIDE] = 4
    size: Annotated[int | tuple[int, int], "what the centre square is resized to"] = 256
    target_fps: Annotated[Positive | None, "frames at this rate, in place of stride", _TIME] = None
    lengths: Annotated[Sequence[int] | None, "the longest of these that a row fills"] = None
    sizes: Annotated[Sequence[tuple[int, int]] | None, "the one nearest in aspect ratio"] = None
    upscale: Annotated[bool, "False takes the largest of sizes that a row covers"] = True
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
        split, fields = split_and_fields(split, fields)
        random = split == "train" if self.augment is None else bool(self.augment)
        frames, unused = self._sampler(random)
        view = transform("center-crop", rounding="nearest") >> transform("resize", size=self.size)
        if self.sizes is None:
            unused["upscale"] = "without sizes"
        else:
            limit = {} if self.upscale else {"upscale": False}
            view, unused["size"] = transform("fit", sizes=self.sizes, **limit), "beside sizes"
        if self.tokenizer is None:
            unused["max_length"] = "without a tokenizer"
        fewest = min(self.lengths or [self.num_frames])
        if self.num_images > fewest and fields.get("still_table") is None:
            raise OptionError(f"num_images={self.num_images} is more than num_frames={fewest}")
        if self.caption == "each":
            table = table.astype({"caption": object}).explode("caption")
            table = table.assign(caption=table["caption"].astype(TEXT).fillna(""))
        ours: dict[str, Any] = {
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
        _CLEANERS[self.cleaning]("")  # This fails at once if an extra is missing.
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
    """The `finish` that chooses, drops, cleans and tokenizes a sample's caption."""

    random: bool
    cleaning: str
    tokenizer: Any
    max_length: int
    dropout: float
    ignores_clips = reads_only_cells = True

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
        if self.dropout and rng.random() < self.dropout:
            return ""
        return _CLEANERS[self.cleaning](caption)


def basic(caption: str) -> str:
    """Unescape HTML entities, drop control characters, collapse whitespace and trim."""
    return " ".join(_CONTROL.sub("", html.unescape(caption)).split())


def deepfloyd(caption: object) -> str:
    """What DeepFloyd IF and Open-Sora-Plan 1.0 trained with. It destroys text, as they did."""
    text = str(caption)
    for rule in 2 * list(_DEEPFLOYD.values()):
        text = rule(text)
    return text


def _replace(pattern: str, replacement: str = "") -> _Rule:
    return partial(re.compile(pattern).sub, replacement)


def _blank(pattern: str) -> _Rule:
    return _replace(pattern, " ")


def _address(prefix: str) -> _Rule:
    after_prefix = r"(?:/{1,3}|[a-zA-Z0-9%])"
    host = r"[a-zA-Z0-9.\-]{1,253}\.(?:com|co|ru|net|org|edu|gov|it)[\w/-]*\b/?(?!@)"
    return _replace(rf"\b(?:{prefix}:{after_prefix}|{host})")


def _text_of_html(text: str) -> str:
    bs4 = require("bs4", "cleaning='deepfloyd'", "text")
    with warnings.catch_warnings():  # It warns of captions that look like file names.
        warnings.simplefilter("ignore")
        try:
            return str(bs4.BeautifulSoup(text, "html.parser").text)
        except bs4.ParserRejectedMarkup:  # Such as `<![x`. It is not HTML, so it is all text.
            return text


def _repair(text: str) -> str:
    fixed: str = require("ftfy", "cleaning='deepfloyd'", "text").fix_text(text)
    return html.unescape(html.unescape(fixed)).strip()


def _without_many_joiners(text: str) -> str:
    return re.sub("[-_]", " ", text) if text.count("-") + text.count("_") >= 4 else text


_EXTENSION = "(?:png|jpg|jpeg|bmp|webp|eps|pdf|apk|mp4)"
_LETTERS = "[a-zA-Z]+"
_NUMBER = r"\d++\.?\d*"
_DASHES = r"\-\u058a\u05be\u1400\u1806\u2010-\u2015\u2e17\u2e1a\u2e3a\u2e3b\u2e40\u301c\u3030\u30a0"
_SMALL_DASHES = r"\ufe31\ufe32\ufe58\ufe63\uff0d"

# The lookbehinds and bounds keep the time linear in a caption that has no spaces.
_DEEPFLOYD: dict[str, _Rule] = {
    "form data": unquote_plus,
    "lower case": lambda text: text.strip().lower(),
    "person": _replace("<person>", "person"),
    "http addresses": _address("https?"),
    "www addresses": _address("www"),
    "html": _text_of_html,
    "mentions": _replace(r"@\w+"),
    "ideographs": _replace(r"[\u31c0-\u9fff]+"),
    "dashes": _replace(f"[{_DASHES}{_SMALL_DASHES}]+", "-"),
    "double quotes": _replace("[`´«»“”¨]", '"'),
    "single quotes": _replace("[‘’]", "'"),
    "quote entity": _replace("&quot;?"),
    "ampersand entity": _replace("&amp"),
    "ip addresses": _blank(r"\d{1,3}(?:\.\d{1,3}){3}"),
    "time at the end": _replace(r"\d:\d\d\s+$"),
    "written line breaks": _blank(r"\\n"),
    "short numbered tags": _replace(r"#\d{1,3}\b"),
    "long numbered tags": _replace(r"#\d{5,}\b"),
    "long numbers": _replace(r"\b\d{6,}\b"),
    "file names": _replace(rf"(?<!\S)\S+\.{_EXTENSION}"),
    "runs of quotes": _replace("[\"']{2,}", '"'),
    "runs of dots": _blank(r"\.{2,}"),
    "symbols": _blank(r"[#&()*/@\[\\\]{|}~¡§©®·º½¾¿•™]+"),
    "lone dots": _blank(r"(?<!\s)\s+\.\s+"),
    "many joiners": _without_many_joiners,
    "repair": _repair,
    "codes like ab1234": _replace(r"\b[a-zA-Z]{1,3}\d{3,15}\b"),
    "codes like x2y": _replace(rf"\b{_LETTERS}\d+{_LETTERS}\b"),
    "codes like 3d2": _replace(rf"\b\d+{_LETTERS}\d+\b"),
    "shipping": _replace(r"(?:worldwide\s+)?(?:free\s+)?shipping"),
    "download": _replace(r"(?:free\s)?download(?:\sfree)?"),
    "click": _replace(r"\bclick\b\s(?:for|on)\s\w+"),
    "extensions": _replace(rf"\b{_EXTENSION}(?:\simages?)?"),
    "page numbers": _replace(r"\bpage\s+\d+\b"),
    "codes like a1b2c3": _blank(rf"\b\d*{_LETTERS}\d+{_LETTERS}\d[a-zA-Z\d]*\b"),
    "dimensions": _replace(rf"\b{_NUMBER}[xх×]{_NUMBER}\b"),
    "spaced colons": _replace(r"\b\s+:\s+", ": "),
    "space after punctuation": _replace(r"(\D[,./])\b", r"\1 "),
    "whitespace": _blank(r"\s+"),
    "enclosing quotes": _replace(r"(?s)^[\"'](.+)[\"']$", r"\1"),
    "leading punctuation": _replace(r"^['_,\-:;]"),
    "trailing punctuation": _replace(r"['_,\-:+]$"),
    "hidden file": _replace(r"^\.\S+$"),
    "trim": str.strip,
}

_CLEANERS: dict[str, _Rule] = {"basic": basic, "deepfloyd": deepfloyd, "none": str}

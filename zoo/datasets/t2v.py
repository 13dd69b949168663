"""Captioned videos for text-to-video training, with Open-Sora-Plan's and Latte's preprocessing."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch

from zoo._labels import Labels
from zoo._parts import sampler, transform
from zoo._recipe import FAULT, Recipe, Row, Sample
from zoo._selection import bounds
from zoo.datasets import _captions, _finding
from zoo.datasets import _unified_tables as tables
from zoo.datasets._cleaning import CLEANERS
from zoo_core import OptionError
from zoo_core import _options as check
from zoo_core._errors import describe, require
from zoo_plugins import _media
from zoo_plugins import _storage as storage
from zoo_plugins._storage import PathLike
from zoo_plugins.labels._cells import PATH_COLUMNS

_CAPTIONS = ("caption", "cap", "text", "prompt", "captions", "description", "name")
_CUTS = {"frame_range": ("frame_range", "frame_idx", "cut"), "crop": ("crop",)}


def t2v(
    root: str,
    *,
    metadata: Annotated[PathLike | None, "the table of captions; by default found in root"] = None,
    num_frames: Annotated[int, "frames in a clip"] = 16,
    stride: Annotated[int, "a clip spans num_frames times this many frames"] = 4,
    size: Annotated[int | tuple[int, int], "what the centre square is resized to"] = 256,
    augment: Annotated[bool, "a random window, not the centre one"] = True,
    caption: Annotated[str, "which of a row's captions: first or random"] = "first",
    cleaning: Annotated[str, "basic, deepfloyd or none"] = "basic",
    tokenizer: Annotated[Any, "a Hugging Face tokenizer, or its name or folder"] = None,
    max_length: Annotated[int, "tokens, padded or truncated"] = 120,
    num_images: Annotated[int, "stills to append in time, for joint image training"] = 0,
    image_metadata: Annotated[PathLike | None, "a table to draw them from; else the clip"] = None,
) -> Recipe:
    """Videos with captions, from a table or from text files beside them.

    Layouts:
        Open-Sora-Plan:  a JSON array of path and cap; optionally frame_idx or cut, and crop
        WebVid:          a CSV of videoid, page_dir, name; videos/<page_dir>/<videoid>.mp4
        OpenVid-1M:      a CSV of video, caption; the files in video/
        Hugging Face:    metadata.csv, .jsonl or .parquet of file_name, text; also in <split>/
        DiffSynth:       metadata.csv, .json or .jsonl of video, prompt
        no table:        clip.mp4 beside clip.txt

    Sample:
        video           float32 (C, T + num_images, H, W), in [-1, 1]
        caption         the cleaned caption
        input_ids       with a tokenizer: int64 (max_length,), or (1 + num_images, max_length)
        attention_mask  likewise

    Get the data: bring your own, or see https://huggingface.co/datasets/nkp37/OpenVid-1M
    """
    frames = sampler(
        "window", num_frames=num_frames, stride=stride, random=check.flag("augment", augment)
    )
    view = transform("center-crop", rounding="nearest") >> transform("resize", size=size)
    if check.integer("num_images", num_images, least=0) > num_frames and image_metadata is None:
        raise OptionError(
            f"num_images={num_images} is more than the clip's num_frames={num_frames}"
        )
    CLEANERS[check.choice("cleaning", cleaning, CLEANERS)]("")  # Fails now if an extra is missing.
    finish = _Text(
        check.choice("caption", caption, ("first", "random")) == "random",
        cleaning,
        _tokenizer(tokenizer),
        check.integer("max_length", max_length),
    )
    unused = {} if tokenizer is not None else {"max_length": "without a tokenizer"}
    stills = []
    if image_metadata is not None:
        stills = [_finding.option_file(root, image_metadata, "image_metadata")]
    if not num_images:
        unused["image_metadata"] = "with num_images=0"
    return Recipe(
        table=_clips(root, metadata, stills),
        sampler=frames,
        transform=view,
        train=augment,
        finish=finish,
        reference="torch-antialiased-aligned",
        stills=num_images,
        still_table=_from_table(root, _read(stills[0]), "image") if stills and num_images else None,
        unused=unused,
    )


def _read(path: str) -> Labels:
    return tables.read(path, ("path", "prompt"))


def _clips(root: str, metadata: PathLike | None, stills: list[str]) -> pd.DataFrame:
    if metadata is not None:
        return _from_table(root, _read(_finding.option_file(root, metadata, "metadata")), "video")
    found = _captions.find_table(root, other_than=stills)
    table = _read(found) if found else None
    if table is not None:
        complete = table.find(*_CAPTIONS) and table.find(*PATH_COLUMNS, "videoid")
        if complete or _captions.is_metadata(table.path):
            return _from_table(root, table, "video")
    files = storage.walk(root)
    videos = _finding.videos(files)
    captions = _captions.sidecars(root, videos, files)
    lacking = [name for name, caption in zip(videos, captions) if caption is None]
    if len(lacking) == len(videos):
        # The table is deeper, as in `annotations/`; or it is faulty, and its error says how.
        names = _captions.tables_among(files)
        found = found or _captions.only_candidate(root, names, stills)
        sheets = [storage.join(root, n) for n in names if n.lower().endswith((".csv", ".jsonl"))]
        if found := found or next((path for path in sheets if path not in stills), None):
            return _from_table(root, _read(found), "video")
    if not videos:
        raise _finding.not_found(t2v, root, "no table of captions and no videos")
    clips = pd.DataFrame({"path": videos, "caption": [text or "" for text in captions]})
    if lacking:
        faults = {name: _captions.no_sidecar(root, name) for name in lacking}
        return clips.assign(**{FAULT: clips["path"].map(faults).fillna("")})
    _captions.warn_of_empty(clips["caption"], root)
    return clips


def _from_table(root: str, table: Labels, kind: str) -> pd.DataFrame:
    if not len(table):
        raise table.empty()
    paths = _paths(table, kind)
    bases = [root, storage.parent(table.path), *(storage.join(root, n) for n in (f"{kind}s", kind))]
    if table.find("videoid"):
        bases.insert(0, storage.join(root, "videos"))
    base, _ = _finding.best_base(bases, paths)
    rows = pd.DataFrame(
        {"path": storage.join_all(base, paths), "caption": _captions.from_column(table, *_CAPTIONS)}
    )
    _captions.warn_of_empty(rows["caption"], table.path)
    for name, spellings in _CUTS.items():
        for column in filter(None, map(table.find, spellings)):
            cells = table.parsed(column, partial(bounds, name))
            rows[name] = rows[name].combine_first(cells) if name in rows else cells
    return rows


def _paths(table: Labels, kind: str) -> "pd.Series[str]":
    names = list(dict.fromkeys((kind, f"{kind}_path", *PATH_COLUMNS)))
    columns = list(filter(None, map(table.find, names)))
    if not columns and table.find("videoid"):
        folders = table.text("page_dir") + "/" if table.find("page_dir") else ""
        return folders + table.text("videoid") + ".mp4"
    # Beside a column of paths, `video` may hold a title or an id.
    with_files = (c for c in columns if _media.is_a(str(table.rows[c].iloc[0]), _media.ANY))
    return table.text(*dict.fromkeys((*with_files, *names)))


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
        raise OptionError(
            "the tokenizer cannot pad: set its pad_token, and pass the tokenizer itself"
        )
    return given


@dataclass(frozen=True)
class _Text:
    random: bool
    cleaning: str
    tokenizer: Any
    max_length: int

    def __call__(self, sample: Sample, row: Row, rng: np.random.Generator) -> Sample:
        caption = sample["caption"] = self._caption(row, rng)
        if self.tokenizer is not None:
            others = [
                caption if still == row else self._caption(still, rng) for still in row.stills
            ]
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
        return CLEANERS[self.cleaning](choices[rng.integers(len(choices)) if self.random else 0])

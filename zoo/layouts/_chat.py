"""The options and the recipe of conversations about videos and images, with Qwen's rules."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
import pandas as pd

from zoo._clip.components import sampler, transform
from zoo._rows.recipe import OptionOf, Recipe
from zoo._sample.conversation import Attachment, Conversation
from zoo._sample.processors import component_for, multiple_for
from zoo.layouts._table import IN_MEMORY, Table
from zoo.layouts._turns import KINDS, Name, names_in_cell, names_in_turns, read_turns
from zoo_core import MetadataError, OptionError, Sampler, VideoInfo
from zoo_kit import check, media
from zoo_kit.cells import CUT_COLUMNS, is_blank, names_in
from zoo_kit.check import Count, Positive
from zoo_kit.tables import TEXT

Locate = Callable[["pd.Series[str]", str], "pd.Series[str]"]

_TIME, _SPACE = OptionOf("sampler"), OptionOf("transform")
_PAIR = 2
"""Qwen's models take frames two at a time."""
_FRAME_RATE = 2.0
_DEFAULT_MULTIPLE = 28
# These areas are in tokens, each of which is a square of `multiple_of` pixels.
_VIDEO_TOKENS, _IMAGE_TOKENS, _TOTAL_TOKENS = (128, 768), (4, 16384), 115_200
_INTERPOLATION = "rgb-bicubic"
_SIDES = ("resized_height", "resized_width")
_OF_A_ROW = ("video_start", "video_end", "sample_fps")
"""A column with one of these names applies to the row's videos whose parts do not say."""
_TAKEN = ("timestamps", "video_metadata", *CUT_COLUMNS)
_NOT_FOR_CONVERSATIONS = ("views", "window_seconds", "window_frames", "preset", "short")


@dataclass(frozen=True, kw_only=True)
class Chat:
    """Options for the frames and the sizes of the media in conversations."""

    fps: Annotated[Positive, "frames taken for each second", _TIME] = 2
    min_frames: Annotated[Count, "the fewest frames of a video", _TIME] = 4
    max_frames: Annotated[Count, "the most frames of a video", _TIME] = 768
    min_pixels: Annotated[Count | None, "the least area of a frame or an image", _SPACE] = None
    max_pixels: Annotated[Count | None, "the greatest area of a frame or an image", _SPACE] = None
    total_pixels: Annotated[Count | None, "the area of all pairs of a video's frames", _SPACE] = (
        None
    )
    multiple_of: Annotated[Count, "what each side is a multiple of", _SPACE] = _DEFAULT_MULTIPLE
    processor: Annotated[Any, "a processor of transformers; it sets multiple_of", _SPACE] = None

    def recipe(
        self, table: pd.DataFrame | Table, locate: Locate | None = None, **given: Any
    ) -> Recipe:
        """Return the recipe of a table with a column `messages`. `given` are fields of `Recipe`.

        It may have the columns `videos`, `images`, `audios` and `_system` too. `locate` turns names
        of one kind of media into paths.
        """
        if not isinstance(table, Table):
            table = Table(IN_MEMORY, table)
        rows = table.rows.rename(columns={name: f"{name}_" for name in _TAKEN})
        written = {f"_{kind}s": rows[f"{kind}s"] for kind in KINDS if f"{kind}s" in rows}
        paths = _paths(table, locate or (lambda names, kind: names))
        rows = rows.drop(columns="audios", errors="ignore").assign(**written, **paths)
        return self.restored(rows, **given)

    def restored(self, table: pd.DataFrame, **given: Any) -> Recipe:
        """Like `recipe`, for the table of an earlier recipe, as a prepared copy stores that."""
        options = self._for_processor()
        unused = dict.fromkeys(_NOT_FOR_CONVERSATIONS, "in a conversation")
        unused["timestamps"] = "in a conversation, which always has them"
        return Recipe(
            table=table,
            sampler=options._sampler(),  # noqa: SLF001
            transform=options._transform("video"),  # noqa: SLF001
            media=[f"{kind}s" for kind in KINDS if f"{kind}s" in table],
            conversation=_Reader(options),
            defaults={"output": "uint8", "layout": "T C H W"},
            unused=unused | given.pop("unused", {}),
            **{"folder_fps": _FRAME_RATE, **given},
        )

    def _check(self) -> None:
        check.integer("max_frames", self.max_frames, least=_PAIR)
        if self.min_pixels and self.max_pixels and self.max_pixels < self.min_pixels:
            raise OptionError(f"max_pixels={self.max_pixels} is under min_pixels={self.min_pixels}")

    def _for_processor(self) -> "Chat":
        """Return the options with the processor's `multiple_of`, and without the processor."""
        if self.processor is None:
            return self
        components = (component_for(self.processor, kind) for kind in ("video", "image"))
        multiple = multiple_for(next(filter(None, components), self.processor))
        if multiple is None:
            raise OptionError(
                f"processor must have a patch_size and a merge_size, as Qwen's do, and "
                f"{type(self.processor).__name__} has not; give multiple_of in its place"
            )
        if self.multiple_of not in (_DEFAULT_MULTIPLE, multiple):
            raise OptionError(f"multiple_of={self.multiple_of}, but the processor needs {multiple}")
        return replace(self, multiple_of=multiple, processor=None)

    def _for_part(self, part: Mapping[str, Any]) -> "Chat":
        """Return the options under those of one part."""
        own = {name: part[name] for name in _OF_A_PART if name in part}
        if "nframes" in part:
            count = max(round(check.integer("nframes", part["nframes"]) / _PAIR), 1) * _PAIR
            own.update(min_frames=count, max_frames=count)
        if not own:
            return self
        # A table such as Parquet may have made floats of the whole numbers.
        own = {k: int(x) if isinstance(x, float) and x.is_integer() else x for k, x in own.items()}
        check.arguments(Chat, own)
        if "max_pixels" in own and self.min_pixels:
            own.setdefault("min_pixels", min(self.min_pixels, own["max_pixels"]))
        if "min_pixels" in own and self.max_pixels:
            own.setdefault("max_pixels", max(self.max_pixels, own["min_pixels"]))
        options = replace(self, **own)
        options._check()  # noqa: SLF001
        return options

    def _sampler(self) -> Sampler:
        return sampler("qwen", fps=self.fps, min_frames=self.min_frames, max_frames=self.max_frames)

    def _transform(self, kind: str) -> Callable[..., Any]:
        token = self.multiple_of**2
        fewest, most = _VIDEO_TOKENS if kind == "video" else _IMAGE_TOKENS
        least = self.min_pixels or min(fewest * token, self.max_pixels or fewest * token)
        limits = {"max_pixels": self.max_pixels or max(most * token, least)}
        if kind == "video":
            greatest = max(most * token, int(1.05 * least))
            limits["max_pixels"] = min(greatest, self.max_pixels or greatest)
            limits["total_pixels"] = self.total_pixels or _TOTAL_TOKENS * token
        return transform(
            "resize",
            min_pixels=least,
            multiple_of=self.multiple_of,
            rounding="nearest",
            interpolation=_INTERPOLATION,
            **limits,
        )


_OF_A_PART = [x.name for x in fields(Chat) if x.name not in ("multiple_of", "processor")]


@dataclass(frozen=True)
class _EveryFrame:
    """A sampler for frames that were chosen already. The last is repeated to fill a pair."""

    otherwise: Sampler
    """It chooses among frames that are too many."""
    most: int
    rate: float
    """Frames count as chosen if they come no faster than this."""

    def __call__(self, info: VideoInfo, rng: np.random.Generator) -> Any:
        count = math.ceil(info.num_frames / _PAIR) * _PAIR
        if count > self.most or info.fps > self.rate:
            return self.otherwise(info, rng)
        return np.minimum(np.arange(count), info.num_frames - 1)


@dataclass(frozen=True)
class _Reader:
    """A recipe's `conversation`. Turns are read with their sample, so that a table loads quickly."""

    options: Chat

    def __call__(self, row: Mapping[str, Any]) -> Conversation:
        cells = {kind: row[f"_{kind}s"] for kind in KINDS if f"_{kind}s" in row}
        in_columns = {kind: names_in_cell(cell, kind) for kind, cell in cells.items()}
        path_of = {}
        for kind, names in _flat_names(in_columns, row["messages"]).items():
            path_of[kind] = dict(zip(names, names_in(row.get(f"{kind}s")), strict=True))

        messages = read_turns(row["messages"], row.get("_system"), in_columns)
        of_row = {name: row[name] for name in _OF_A_ROW if not is_blank(row.get(name))}
        attachments = []
        for part in (part for message in messages for part in message["content"]):
            kind = part.get("type")
            if kind not in KINDS:
                continue
            name, paths = part["name"], path_of[kind]
            path = [paths[frame] for frame in name] if isinstance(name, list) else paths[name]
            try:
                attachments.append(self._attachment(of_row | part, path))
            except OptionError as error:
                raise MetadataError(f"in the part of {names_in(path)[0]}: {error}") from None
            part.clear()
            part["type"] = kind
        return Conversation(messages, attachments)

    def _attachment(self, part: Mapping[str, Any], path: Name) -> Attachment:
        kind, name = part["type"], part["name"]
        options = self.options._for_part(part)  # noqa: SLF001
        chooser, rate = options._sampler(), None  # noqa: SLF001
        if isinstance(name, list) or not media.is_a(name, media.ANY):
            fastest = math.inf if isinstance(name, list) else options.fps
            chooser = _EveryFrame(chooser, options.max_frames, fastest)
            if "sample_fps" in part:
                rate = check.positive("sample_fps", part["sample_fps"])
        start = max(check.number("video_start", part.get("video_start", 0), least=-math.inf), 0)
        end = math.inf
        if "video_end" in part:
            end = check.number("video_end", part["video_end"], least=start)
        resize = options._transform(kind)  # noqa: SLF001
        if all(side in part for side in _SIDES):
            step = options.multiple_of
            size = [max(round(check.positive(x, part[x]) / step), 1) * step for x in _SIDES]
            resize = transform("resize", size=tuple(size), interpolation=_INTERPOLATION)
        return Attachment(kind, path, chooser, resize, start, end, rate)


def _flat_names(in_columns: Mapping[str, list[Name]], turns: Any) -> dict[str, list[str]]:
    """By kind, return each file of a row: those in its columns, and then those in its parts."""
    named = [(kind, name) for kind, names in in_columns.items() for name in names]
    flat: dict[str, list[str]] = {kind: [] for kind in KINDS}
    for kind, name in (*named, *names_in_turns(turns)):
        flat[kind] += name if isinstance(name, list) else [name]
    return flat


def _paths(table: Table, locate: Locate) -> dict[str, "pd.Series[Any]"]:
    """Return the columns `videos`, `images` and any `audios`, with the path of every file."""
    rows = table.rows
    owners: dict[str, list[int]] = {kind: [] for kind in KINDS}
    names: dict[str, list[str]] = {kind: [] for kind in KINDS}

    def add(position: int, kind: str, found: Iterable[Name]) -> None:
        for name in found:
            frames = name if isinstance(name, list) else [name]
            names[kind] += frames
            owners[kind] += [position] * len(frames)

    position = 0
    try:
        for kind in (kind for kind in KINDS if f"{kind}s" in rows):
            for position, cell in enumerate(rows[f"{kind}s"].tolist()):
                add(position, kind, names_in_cell(cell, kind))
        for position, turns in enumerate(rows["messages"].tolist()):
            for kind, name in names_in_turns(turns):
                add(position, kind, [name])
    except ValueError as error:
        raise table.error(position, str(error)) from None

    columns = {}
    for kind in KINDS if names["audio"] else ("video", "image"):
        unsorted = np.array(owners[kind], np.int64)
        order = np.argsort(unsorted, kind="stable")
        positions = unsorted[order]
        paths = pd.Series(names[kind], dtype=TEXT).iloc[order].set_axis(rows.index[positions])
        paths = locate(paths, kind) if len(paths) else paths
        columns[f"{kind}s"] = _by_row(paths, positions, len(rows)).set_axis(rows.index)
    return columns


def _by_row(paths: "pd.Series[str]", positions: np.ndarray, count: int) -> "pd.Series[Any]":
    """Return each row's list of paths. If no row has several, plain text is far quicker."""
    if (np.diff(positions) > 0).all():
        return paths.set_axis(positions).reindex(range(count), fill_value="")
    items, starts = paths.tolist(), positions.searchsorted(np.arange(count + 1)).tolist()
    return pd.Series([items[start:end] for start, end in pairwise(starts)], dtype=object)

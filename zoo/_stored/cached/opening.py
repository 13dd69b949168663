"""The dataset `cache`, and the field that adds stored outputs to a sample."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from zoo._clip import components
from zoo._clip.output import Output
from zoo._dataset.dataset import Dataset
from zoo._dataset.mix import Mix
from zoo._request.hints import NothingFound
from zoo._rows.files import NamedFiles
from zoo._rows.recipe import Recipe, Sample
from zoo._rows.rows import ArrowColumn, ArrowTable, Rows
from zoo._sample.builder import SampleBuilder
from zoo._sample.context import SampleContext
from zoo._sample.forecast import BucketKey, Forecast
from zoo._sample.media import MediaColumn
from zoo._stored import tables
from zoo._stored.cached import layout
from zoo._stored.cached.layout import Location, Manifest
from zoo_core import MetadataError, OptionError
from zoo_kit import files
from zoo_kit.cells import CUT_COLUMNS
from zoo_kit.check import Count, Probability

CAPTIONS = ("caption", "prompt")
ROW = "_cached_row"
_OPTIONS_OF_MEDIA = (
    "reader", "sampler", "transform", "layout", "output", "resize", "short", "threads", "picture",
    "background", "folder_fps", "augment", "audio_seconds", "window_hop", "columns", "encoding",
)  # fmt: skip


def cached(
    root: str,
    *,
    caption_dropout: Annotated[Probability, "the share of samples with an empty caption"] = 0,
    repeat: Annotated[Count | None, "multiplies the length; by default as in the source"] = None,
) -> Recipe:
    """The outputs that `zoo.cache` stored, with the columns of their rows. It needs no video.

    Layouts:
        a cache:  zoo-cache.json, table.parquet and shards/*.safetensors

    Sample:
        each output  a tensor, a number or a text, from one of the row's draws
        path         the row's file, relative to the root of the source
        the source's other keys, except those of media

    Get the data: run zoo.cache on any dataset.
    """
    manifest = finished_manifest(root)
    if caption_dropout and manifest.no_dropout:
        raise OptionError(f"caption_dropout cannot be used on {root}: {manifest.no_dropout}")
    lines = manifest.read_table(root)
    field = StoredOutputs.of(ROW, root, manifest, lines, manifest.keys)
    rows = first_draws(lines.drop_columns([*manifest.tensors, layout.CLIP]), manifest)
    of_samples = {*manifest.keys, *CUT_COLUMNS, layout.SOURCE}
    ours = [name for name in rows if name in of_samples]
    return Recipe(
        table=rows[ours].assign(**{ROW: np.arange(len(rows))}),
        user_table=rows.drop(columns=ours),
        sampler=components.sampler("head", num_frames=1),
        transform=None,
        holds_media=False,
        fields={ROW: replace(field, dropout=caption_dropout)},
        classes=manifest.classes,
        train=manifest.train,
        repeat=repeat or manifest.repeat,
        split_by=layout.GROUP,
        arrange=partial(_as_mix, manifest.sources) if manifest.sources else None,
        unused=dict.fromkeys(_OPTIONS_OF_MEDIA, "on a cache, which holds no media"),
    )


def annotated(dataset: Dataset, root: str, is_kept: NDArray[np.bool_]) -> Dataset:
    """Add the outputs in a cache to the dataset that it was made from, whose rows a mask marks."""
    manifest = finished_manifest(root)
    lines = manifest.read_table(root)
    outputs = [name for function in manifest.functions.values() for name in function["outputs"]]
    dataset.refuse_reserved(outputs)
    plain = [name for name in outputs if name not in manifest.tensors]
    columns = first_draws(lines.select([*plain, layout.DRAW]), manifest)
    result = dataset if is_kept.all() else dataset.select(is_kept)
    # An earlier call may have added such a column already.
    column = f"{ROW}_{max(len(source.builder.aligned) for source in dataset.sources)}"
    field = StoredOutputs.of(column, root, manifest, lines, outputs)
    if not (field.names or field.empty_caption):
        return result.with_columns(columns)
    columns[column] = np.arange(result.row_count)
    field = replace(field, follows_caption=True)
    annotated = result.with_columns(columns).with_field(column, field)
    if dataset.epoch:
        annotated.set_epoch(dataset.epoch)
    return annotated


def finished_manifest(root: str) -> Manifest:
    manifest = Manifest.under(root)
    if manifest is None:
        raise NothingFound(f"{root} has no {layout.MANIFEST}, so zoo.cache did not write it.")
    if not manifest.complete:
        raise MetadataError(
            f"the cache {root} is unfinished: its run was stopped, or is still going on. To finish "
            "it, call the same zoo.cache or zoo.annotate again, which keeps the finished outputs"
        )
    return manifest


def first_draws(lines: pa.Table, manifest: Manifest) -> pd.DataFrame:
    """Return a line for each row. The table has one for each of its draws."""
    if manifest.draws > 1:
        lines = lines.take(np.arange(0, len(lines), manifest.draws))
    return tables.from_arrow(lines, "").drop(columns=layout.DRAW)


def _as_mix(sources: list[dict[str, Any]], dataset: Dataset) -> Dataset:
    """Mix the rows of a cache as its sources were mixed. A filter shrinks an epoch with the rows."""
    numbers = np.asarray(dataset.rows.arrow(layout.SOURCE).cells)
    is_weighted = any(source["samples"] != source["rows"] for source in sources)

    def mixed(chosen: list[int], depth: int) -> Dataset:
        if len(sources[chosen[0]]["names"]) == depth:
            return dataset.take(np.flatnonzero(numbers == chosen[0]))
        by_name: dict[str, list[int]] = {}
        for number in chosen:
            by_name.setdefault(sources[number]["names"][depth], []).append(number)
        members = {name: mixed(inner, depth + 1) for name, inner in by_name.items()}
        weights = {name: sum(sources[x]["samples"] for x in own) for name, own in by_name.items()}
        if not (is_weighted and any(weights.values())):
            return Mix(members, None, None)
        share_left = np.isin(numbers, chosen).sum() / sum(sources[x]["rows"] for x in chosen)
        return Mix(members, weights, max(round(sum(weights.values()) * share_left), 1))

    return mixed(np.unique(numbers).tolist(), 0)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class StoredOutputs(MediaColumn):
    """Adds the keys that a row's cells cannot give: tensors, and all that differs between draws.

    Its column has each row's number in the cache.
    """

    root: str
    manifest: Manifest
    lines: ArrowTable
    """Those keys, and the shape of the clip, with a line for each draw of each row."""
    names: tuple[str, ...]
    empty_caption: dict[str, Any]
    """The cells that a dropped caption changes."""
    dropout: float = 0
    follows_caption: bool = False

    names_files = False
    must_stack = False

    @classmethod
    def of(
        cls,
        column: str,
        root: str,
        manifest: Manifest,
        lines: pa.Table,
        keys: list[str],
    ) -> "StoredOutputs":
        """Make the field for some of the cache's `keys`."""
        in_lines = {*manifest.varying, *manifest.lists_as_tensors}
        plain = tables.from_arrow(lines.select([x for x in keys if x in in_lines]), "")
        columns = dict(ArrowTable.of(plain).columns)
        tensors = [name for name in keys if name in manifest.tensors]
        columns |= {name: ArrowColumn.of(lines[name]) for name in (*tensors, layout.CLIP)}
        table = ArrowTable(columns, pd.RangeIndex(len(lines)))
        names = (*plain.columns, *tensors)
        empty = {name: cell for name, cell in manifest.empty_caption.items() if name in keys}
        return cls(
            column, root=root, manifest=manifest, lines=table, names=names, empty_caption=empty
        )

    def __repr__(self) -> str:
        return f"<the outputs in {self.root}>"

    @property
    def stored_draws(self) -> int:
        return self.manifest.draws

    def keys(self, key: str) -> list[str]:
        return [name for name in self.names if name in self.manifest.tensors]

    def cells(self, row: Mapping[str, Any], visit: int = 0) -> dict[str, Any]:
        """Return the cells of the draw that a row gives when it has come `visit` times before."""
        line = row[self.column] * self.manifest.draws + visit % self.manifest.draws
        return {name: self.lines.columns[name].cell(line) for name in self.names}

    def plain_cells(self, row: Mapping[str, Any], visit: int) -> dict[str, Any]:
        """Return those that are no locations."""
        return {x: y for x, y in self.cells(row, visit).items() if x not in self.manifest.tensors}

    def add_to_sample(self, key: str, context: SampleContext) -> None:
        cells = self.cells(context.row, context.fetch.visit)
        if self.dropout and context.rng.random() < self.dropout:
            cells |= self.empty_caption
        context.sample.update(self.loaded(cells))

    def after_finish(self, sample: Sample) -> None:
        """Beside the source's own media, the outputs follow a caption that the source has dropped."""
        if self.follows_caption and any(sample.get(key) == "" for key in CAPTIONS):
            sample.update(self.loaded({x: y for x, y in self.empty_caption.items() if x in sample}))

    def loaded(self, cells: Mapping[str, Any]) -> Sample:
        """Turn cells into the values of a sample. A tensor that a row lacks is left out."""
        values = {}
        for name, cell in cells.items():
            if name in self.manifest.tensors:
                if cell is not None:
                    values[name] = Location(**cell).read(self.root)
            elif name in self.manifest.lists_as_tensors and cell is not None:
                values[name] = torch.tensor(cell, dtype=torch.float64, device="cpu")
            else:
                values[name] = cell
        return values

    def identity(self, name: str, row: Mapping[str, Any], visit: int) -> Hashable:
        """Return what tells a stored value from any other, wherever it is stored."""
        cell = self.cells(row, visit)[name]
        return cell and (cell["dtype"], *cell["shape"], cell["checksum"])

    def named_files(self, rows: Rows, builder: SampleBuilder) -> NamedFiles:
        """The files of a cache are its shards. Beside a video, the tools look after the video."""
        if builder.media:
            return NamedFiles.each_once([], [])
        draws = self.manifest.draws
        numbers = np.asarray(rows.arrow(self.column).cells)
        lines = (numbers[:, None] * draws + np.arange(draws)).ravel()
        parts = []
        for name in self.keys(""):
            shards = pc.struct_field(self.lines.columns[name].cells, "file").combine_chunks()
            codes = shards.dictionary_encode()
            places = np.asarray(codes.indices.fill_null(-1))[lines]
            filled = np.flatnonzero(places >= 0)
            used, places = np.unique(places[filled], return_inverse=True)
            paths = [files.join(self.root, x) for x in codes.dictionary.take(used).to_pylist()]
            parts.append(NamedFiles(paths, places, filled // draws))
        return NamedFiles.joined(parts)

    def check_shard(self, path: str, row: Mapping[str, Any]) -> None:
        """Read the tensors that a row has in one shard."""
        for draw in range(self.manifest.draws):
            cells = self.cells(row, draw)
            for cell in filter(None, map(cells.get, self.keys(""))):
                if files.join(self.root, cell["file"]) == path:
                    Location(**cell).read(self.root)

    def forecast(self, forecast: Forecast) -> BucketKey | None:
        if forecast.builder.media:
            return None
        shape = self.lines.columns[layout.CLIP].cell(self._first_line(forecast))
        return BucketKey(shape and tuple(shape))

    def forecast_key(self, name: str, forecast: Forecast) -> BucketKey | None:
        if name not in self.keys(""):
            return None
        cell = self.lines.columns[name].cell(self._first_line(forecast))
        return BucketKey.of_tensor(cell["shape"]) if cell else BucketKey()

    def _first_line(self, forecast: Forecast) -> int:
        return int(forecast.row[self.column]) * self.manifest.draws

    def as_clip(self, value: Any, output: Output) -> Any:
        return None

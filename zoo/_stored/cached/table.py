"""Joins the stored outputs to the cells of their rows, as the table and the manifest of a cache."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from zoo._dataset.dataset import Dataset
from zoo._dataset.mix import SOURCE, Mix
from zoo._dataset.selection import related_rows
from zoo._rows.rows import ArrowColumn
from zoo._stored import tables
from zoo._stored.cached import layout
from zoo._stored.cached.layout import Location, Manifest
from zoo._stored.cached.opening import CAPTIONS
from zoo._stored.cached.plan import Plan
from zoo._stored.cached.source import Source
from zoo._stored.cached.store import Entry
from zoo._stored.columns import portable_under
from zoo._stored.digest import Digester
from zoo._stored.prepared.privacy import Secrets
from zoo_core import PluginError
from zoo_kit import files
from zoo_kit.cells import CUT_COLUMNS
from zoo_kit.tables import TEXT

Columns = dict[str, list[Any]]
"""Each has a cell for each line."""
_OF_EVERY_SAMPLE = ("index", "replaced")


def table_of(
    dataset: Dataset, plan: Plan, entries: Mapping[str, Entry], is_kept: np.ndarray
) -> tuple[bytes, Manifest]:
    """Return the Parquet file and the manifest. `is_kept` is a mask over the dataset's rows."""
    count = int(is_kept.sum()) * plan.draws
    keys, outputs, clips = _keys_and_outputs(plan, entries, is_kept, count)
    tensors = [name for name, cells in keys.items() if _holds_tensors(name, cells)]
    if "label" in outputs and "label_name" in keys and "label_name" not in outputs:
        keys["label_name"] = _names_of(keys["label"], dataset.classes)
        outputs["label_name"] = outputs["label"]

    rows = np.flatnonzero(is_kept).repeat(plan.draws)
    others = _other_columns(plan.sources).iloc[rows].reset_index(drop=True)
    plain = {name: _series(cells) for name, cells in keys.items() if name not in tensors}
    frame = pd.concat(
        [pd.DataFrame(plain), others.drop(columns=list(keys), errors="ignore")], axis=1
    )
    frame[layout.DRAW] = np.arange(count) % plan.draws
    frame[layout.GROUP] = related_rows(dataset.sources)[rows]
    paths = (
        x
        for source in plan.sources
        for x in (source.dataset.root, *source.dataset.rows.column("path"))
    )
    table = tables.to_arrow(frame, (), Secrets.of(paths).removed_from)
    for name in tensors:
        locations = [cell and cell._asdict() for cell in keys[name]]
        table = table.append_column(name, pa.array(locations, layout.LOCATION))
    table = table.append_column(layout.CLIP, pa.array(clips, pa.list_(pa.int32())))
    data = tables.as_bytes(table)

    functions = {
        name: {
            "reads": list(function.keys),
            "version": function.version,
            "outputs": [output for output, owner in outputs.items() if owner == name],
        }
        for name, function in plan.functions.items()
    }
    as_tensors = {x for source in plan.sources for x in source.dataset.builder.lists_as_tensors}
    empty_caption = _with_empty_caption(plan, entries, keys, outputs)
    return data, Manifest(
        complete=True,
        table_hash=xxh3_128_hexdigest(data),
        draws=plan.draws,
        functions=functions,
        keys=list(keys),
        tensors=tensors,
        lists_as_tensors=sorted(as_tensors.intersection(plain).difference(outputs)),
        varying=[x for x in plain if _varies(keys[x], plan.draws)],
        empty_caption=empty_caption,
        no_dropout=plan.no_dropout,
        classes=dataset.classes,
        train=dataset.train,
        repeat=1 if isinstance(dataset, Mix) else dataset.repeat,
        sources=_sources(dataset),
    )


def _keys_and_outputs(
    plan: Plan, entries: Mapping[str, Entry], is_kept: np.ndarray, count: int
) -> tuple[Columns, dict[str, str], list[Any]]:
    """Return the keys of the samples, the function that gave each output, and the clips' shapes."""
    cells: Columns = {}
    results: Columns = {}
    owners: dict[str, str] = {}
    clips: list[Any] = []
    portable = [_portable(source) for source in plan.sources]
    lines = (x for x in plan.planned if is_kept[plan.row_of(x.draw)])
    for line, (draw, wanted, _) in enumerate(lines):
        path = draw.cells.get("path")
        for name, cell in draw.cells.items():
            if name not in cells:
                cells[name] = [None] * count
            key = plan.key_of_tensor(draw, name)
            stored = entries[key].tensors[name] if key else portable[draw.source](cell, path)
            cells[name][line] = stored
        clip = None
        for function, (key, *_) in wanted.items():
            entry = entries[key]
            clip = clip or entry.provenance.clip
            for name, value in (entry.cells | entry.tensors).items():
                if name not in results:
                    results[name], owners[name] = [None] * count, function
                if owners[name] != function:
                    both = f"{owners[name]!r} and {function!r}"
                    raise PluginError(f"the functions {both} both give the output {name!r}")
                results[name][line] = value
        clips.append(clip)
    cells = {name: x for name, x in cells.items() if name not in _OF_EVERY_SAMPLE}
    return cells | results, owners, clips


def _portable(source: Source) -> Callable[..., Any]:
    """Make the function that gives a cell without the place of the root, or of the row's `path`."""
    root = source.dataset.root
    under_root = portable_under(root)

    def portable(cell: Any, path: str | None) -> Any:
        stored = under_root(cell)
        if isinstance(stored, str) and stored == path and os.path.isabs(stored):
            return os.path.basename(stored) if files.is_url(root) else os.path.relpath(stored, root)
        return stored

    return portable


def _other_columns(sources: Sequence[Source]) -> pd.DataFrame:
    """The columns that `where` sees, apart from those that name media, for all rows."""
    parts = []
    for number, source in enumerate(sources):
        builder, rows = source.dataset.builder, source.dataset.rows
        omitted = {"path", *builder.files.names, *builder.path_columns, *builder.embedded}
        omitted.update(builder.passed_through, source.dataset.other_file_columns)
        table = source.dataset.every_column()
        columns = {x: table[x] for x in map(str, table) if x not in omitted and x[:1] != "_"}
        columns |= {x: rows.to_pandas([x])[x] for x in CUT_COLUMNS if x in rows.names}
        portable, paths = _portable(source), rows.column("path")
        for name, cells in columns.items():
            if cells.dtype.kind == "O":
                values = cells.astype(object).where(cells.notna(), None)
                columns[name] = pd.Series(list(map(portable, values, paths)), dtype=object)
        part = pd.DataFrame(columns, pd.RangeIndex(len(rows)))
        if source.names:
            part[layout.SOURCE] = number
            if SOURCE not in part:
                part[SOURCE] = source.names[0]
        parts.append(part)
    table = pd.concat(parts, ignore_index=True)
    objects = [name for name in map(str, table) if table[name].dtype == object]
    return table.assign(**{name: _series(table[name].tolist()) for name in objects})


def _series(cells: list[Any]) -> "pd.Series[Any]":
    """A column in one of Parquet's own types, if one holds all of its cells."""
    if {type(cell) for cell in cells} - {type(None)} == {int, float}:
        return pd.Series(cells, dtype=np.float64)
    series = pd.Series(cells, dtype=object)
    column = ArrowColumn.of(series)
    if column.is_pickled or pa.types.is_null(column.cells.type):
        return series
    if column.is_text:
        return series.astype(TEXT)
    if column.holds_objects or column.cells.null_count:
        return pd.Series(pd.arrays.ArrowExtensionArray(column.cells))
    return column.to_pandas()


def _holds_tensors(name: str, cells: list[Any]) -> bool:
    kinds = {isinstance(cell, Location) for cell in cells if cell is not None}
    if len(kinds) > 1:
        raise PluginError(f"{name!r} is a tensor in some rows, and a number or a text in others")
    return True in kinds


def _names_of(labels: list[Any], classes: list[str] | None) -> list[Any]:
    """The names of labels that a function has replaced, so that the two columns agree."""
    names = dict(enumerate(classes or ()))
    return [x if isinstance(x, str) else names.get(x) if type(x) is int else None for x in labels]


def _varies(cells: list[Any], draws: int) -> bool:
    text = Digester("\0").text
    return any(text(cells[draw::draws]) != text(cells[::draws]) for draw in range(1, draws))


def _with_empty_caption(
    plan: Plan, entries: Mapping[str, Entry], keys: Columns, outputs: Mapping[str, str]
) -> dict[str, Any]:
    """The cells that a dropped caption changes, as the manifest holds them."""
    if plan.no_dropout or not plan.empty:
        return {}
    draw, wanted, _ = plan.empty
    cells = dict(draw.cells)
    for name in cells:
        key = plan.key_of_tensor(draw, name)
        cells[name] = entries[key].tensors[name] if key else cells[name]
    for function, (key, *_) in wanted.items():
        given = entries[key].cells | entries[key].tensors
        own = [name for name, owner in outputs.items() if owner == function]
        cells |= {name: given.get(name) for name in own if name not in CAPTIONS}
    return {x: y._asdict() if isinstance(y, Location) else y for x, y in cells.items() if x in keys}


def _sources(dataset: Dataset) -> list[dict[str, Any]]:
    if not isinstance(dataset, Mix):
        return []
    leaves = dataset.leaves(len(dataset))
    return [
        {"names": list(names), "rows": len(source.rows), "samples": samples}
        for names, source, samples in leaves
    ]

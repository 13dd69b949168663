"""`zoo.prepare`."""

import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd

from zoo._clip.components import Chain
from zoo._clip.picture import looks_different
from zoo._dataset.dataset import Dataset
from zoo._dataset.load import Given, requests_of
from zoo._processes import parallel
from zoo._processes.progress import Progress
from zoo._request.request import Request
from zoo._rows.problems import Problem, warn_of_files
from zoo._rows.rows import Rows
from zoo._stored.job import Job, refuse_outside_failures
from zoo._stored.prepared import layout
from zoo._stored.prepared.layout import Copy, Manifest
from zoo._stored.prepared.mirror import Mirror
from zoo._stored.prepared.privacy import Secrets
from zoo._stored.prepared.source import Source, as_json
from zoo._stored.prepared.stored_rows import StoredRows
from zoo._stored.prepared.videos import Tag
from zoo._stored.prepared.writer import Encoding, File, Writer
from zoo._stored.sources import checked_out, refuse_other_data, refuse_overlap
from zoo_core import DecodeError, OptionError
from zoo_core._errors import without_secrets
from zoo_kit import check, files
from zoo_kit.errors import warn

_TIMEOUT_SECONDS = 120
_STARTS_A_FORMULA = ("=", "+", "-", "@")


@dataclass(frozen=True)
class Result:
    root: str
    files: int
    """The number of media files in the copy."""
    problems: list[Problem]
    """The sources that could not be read. Their rows are not in the copy."""
    size: int = 0
    """The bytes of the files that the copy's rows name."""

    def __fspath__(self) -> str:
        return self.root


def prepare(
    name: Given,
    root: files.PathLike | None = None,
    out: files.PathLike | None = None,
    *,
    side: check.Count | None = None,
    quality: Annotated[float, check.Rule(check.number, most=51)] = 20,
    codec: Literal["mpeg4", "h264"] = "mpeg4",
    whole_tables: bool = False,
    workers: int | None = None,
    ray: bool | str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Write a copy of a dataset that loads many times faster, with `zoo.load(name, root=out)`.

    `side` is the copy's short side; by default it is what the dataset's `options` need. `quality`
    is on the scale of x264's CRF, where lower is better. The `codec` "mpeg4" loads fastest, and
    "h264" suits other tools. `whole_tables` lets the tables of a dataset without
    `layouts.from_rows` keep the rows that were dropped. `ray` is `True` or a cluster's address.
    `progress` is called with the numbers of files done and in all. A dataset's option that has the
    name of one of these goes in `options={...}`.

    Call it again after an interruption or a change to the source: it does only what is needed.
    `name` may also be a loaded dataset, with no `root`. Each source of a mix gets a folder in `out`.
    """
    settings = {"side": side, "quality": quality, "codec": codec, "whole_tables": whole_tables}
    check.arguments(prepare, settings)
    encoding = Encoding(side and int(side), float(quality), codec)
    runner = parallel.Runner(workers, ray, progress, _TIMEOUT_SECONDS)
    if out is None and isinstance(name, Dataset):
        root, out = None, root
    out = checked_out("prepare", out)
    requests = requests_of(name, root, options)
    for source in filter(None, requests):
        if not all(re.fullmatch(r"\w[\w. -]*", part) for part in source.split("/")):
            raise OptionError(f"the source {source!r} needs a name that a folder can have")
    results = []
    for source, request in requests.items():
        loaded = name.by_name()[source].without_windows() if isinstance(name, Dataset) else None
        request, folder = request.without_windows(), files.join(out, source or ".")
        results.append(_prepare_source(request, loaded, folder, encoding, whole_tables, runner))
    problems = [problem for result in results for problem in result.problems]
    return Result(out, sum(x.files for x in results), problems, sum(x.size for x in results))


def _prepare_source(
    request: Request,
    loaded: Dataset | None,
    out: str,
    encoding: Encoding,
    whole_tables: bool,
    runner: parallel.Runner,
) -> Result:
    _check_folder(request, out)
    with request.access():
        source = Source.load(request, loaded)
        copy = source.copy_at(out)
        media = source.media_files(copy)
        needed = media + source.other_files(copy, media)
        secrets = Secrets.of([copy.source, *(file.source for file in needed)])
        tables: StoredRows | Mirror
        if source.from_rows:
            tables = StoredRows(source, copy, secrets)
        else:
            tables = Mirror(source, copy, needed, whole_tables=whole_tables)
        manifest = tables.describe(_manifest(source, copy, needed, encoding))
    pipeline = source.dataset.on_one_thread().builder.pipeline
    writer = Writer(copy, pipeline, encoding)
    tasks = [writer.task(file) for file in needed]

    job = Job("prepare", out, layout.FOLDERS, request.settings)
    with job.locked():
        earlier = Manifest.under(out)
        if earlier and earlier.source != manifest.source and job.has_seen_sources_of(tasks):
            earlier = replace(earlier, source=manifest.source)  # The source has moved.
        if earlier:
            _refuse_another_call(out, earlier, manifest)
        job.write(layout.MANIFEST, manifest.to_bytes())  # It marks the copy as unfinished.
        records, problems = job.run(writer, tasks, runner, writer.has_right_size)
        refuse_outside_failures("prepare", out, problems, request.common.missing)
        rows, stills = _rows_with_files(source, copy, {x.name for x in needed} - records.keys())
        if not len(rows):
            first = problems[0].message
            raise DecodeError(f"none of the {len(media):,} files could be read: {first}")
        job.remove_leftovers()
        Path(copy.data).mkdir(exist_ok=True)  # It stays empty if every file is from elsewhere.

        written = [(file, records[file.name].value) for file in media if file.name in records]
        job.write(layout.FILES, _as_csv(_table_of_files(written), secrets))
        job.write(layout.TABLE, _as_csv(_table_of_rows(source, rows, copy), secrets))
        manifest = tables.write(job, manifest, rows, stills)
        unreadable = [
            {"path": without_secrets(x.path), "kind": x.kind, "message": x.message}
            for x in problems
        ]
        manifest = replace(manifest, complete=True, unreadable=unreadable)
        job.write(layout.MANIFEST, manifest.to_bytes())

    if not pipeline.opener.picture.stored_on_purpose:
        causes = {file.source: tag.get("looks_different") for file, tag in written if tag}
        warn_of_files([looks_different(path, tuple(x)) for path, x in causes.items() if x])
    if problems:
        first = problems[0].message
        warn(f"{len(problems):,} files could not be read and are not in the copy: {first}")
    size = sum(record.files[name][0] for name, record in records.items())
    return Result(out, len(written), problems, size)


def _manifest(source: Source, copy: Copy, needed: list[File], encoding: Encoding) -> Manifest:
    """The manifest of the unfinished copy, as yet without the dataset's options."""
    builder = source.dataset.builder
    picture = builder.pipeline.opener.picture
    named_steps = tuple(step for step in builder.pipeline.steps if step.name)
    settings = {
        "side": encoding.side,
        "quality": encoding.quality,
        "transform": None if encoding.side else repr(Chain(named_steps)),
        "picture": picture.kind,
        "background": as_json(picture.background),
    }
    if builder.audio_rate:
        settings["audio"] = builder.audio_rate
    folder_fps = source.request.common.folder_fps
    if folder_fps:
        settings["folder_fps"] = folder_fps if isinstance(folder_fps, str) else float(folder_fps)
    if copy.recoded_columns:
        settings["recoded"] = list(copy.recoded_columns)
    needs = {
        "cells": any(files.is_a_cell(file.source) for file in needed),
        "queries": copy.by_query,
        "bare_urls": copy.bare_urls,
    }
    return Manifest(
        dataset=source.dataset.name,
        source=without_secrets(copy.source),
        options={},
        option_files={},
        settings=settings,
        classes=source.dataset.classes,
        needs=[name for name, is_needed in needs.items() if is_needed],
    )


def _check_folder(request: Request, out: str) -> None:
    refuse_overlap(out, request.root, has_pattern=bool(request.pattern))
    refuse_other_data(out, lambda: Manifest.under(out))


def _refuse_another_call(out: str, earlier: Manifest, manifest: Manifest) -> None:
    """A run removes what its rows do not need, so a mistaken `out` would destroy another copy."""
    # An older copy may lack a setting, or have another default picture. Its videos are redone.
    settings = manifest.settings | earlier.settings | {"picture": manifest.settings["picture"]}
    was, now = asdict(replace(earlier, settings=settings)), asdict(manifest)
    if manifest.stored and not earlier.stored:  # The two kinds record some options differently.
        unlike = earlier.option_files.keys() | (manifest.stored.digests.keys() - manifest.options)
        for call in (was, now):
            call["options"] = {key: x for key, x in call["options"].items() if key not in unlike}
            call["option_files"] = {}
    for key in ("dataset", "source", "options", "option_files", "settings"):
        if was[key] != now[key]:
            raise OptionError(
                f"{out} holds another copy: its {key} were {was[key]!r:.300}, and are now "
                f"{now[key]!r:.300}; give a new or empty folder"
            )


def _rows_with_files(source: Source, copy: Copy, failed: set[str]) -> tuple[Rows, Rows | None]:
    """The rows, and those of any table of images, whose files are all in the copy."""
    rows, stills = source.dataset.rows, source.dataset.builder.still_rows
    lost_rows: list[int] = []
    lost_stills: list[int] = []
    for use in source.uses if failed else ():
        column = use.field.column if use.field.aligned else None
        if copy.name_for(use.path, column) not in failed:
            continue
        if use.rows is rows:
            lost_rows.append(use.number)
        else:
            lost_stills.append(use.number)
    if stills is not None:
        stills = stills.without(np.array(lost_stills, np.int64))
    return rows.without(np.array(lost_rows, np.int64)), stills


def _table_of_files(written: list[tuple[File, dict[str, Any] | None]]) -> pd.DataFrame:
    lines = []
    for file, value in written:
        tag = Tag.from_json(value) if value else None
        facts = [tag.frames, tag.fps, tag.height, tag.width, *tag.picture] if tag else [None] * 6
        lines.append([file.name, without_secrets(file.source), *facts])
    return pd.DataFrame(lines, columns=layout.FILE_COLUMNS, dtype=object)


def _table_of_rows(source: Source, rows: Rows, copy: Copy) -> pd.DataFrame:
    """The rows as other tools can use them, with paths relative to the copy."""

    def in_copy(cell: Any) -> Any:
        if isinstance(cell, list):
            return [in_copy(item) for item in cell]
        if isinstance(cell, str) and cell:
            return copy.name_of(files.join(copy.source, cell))
        return cell

    table = rows.to_pandas([column for column in rows.names if not column.startswith("_")])
    for column in {"path", *source.dataset.builder.files.names}.intersection(table):
        table[column] = table[column].map(in_copy)
    return table


def _as_csv(table: pd.DataFrame, secrets: Secrets) -> bytes:
    """Lists become JSON, and text that a spreadsheet would run as a formula gets a `'` in front."""

    def as_text(cell: Any) -> Any:
        if isinstance(cell, list | tuple | dict):
            cell = json.dumps(cell, ensure_ascii=False, default=str)
        if pd.api.types.is_number(cell) or pd.isna(cell) is True:
            return cell
        text = secrets.removed_from(str(cell))
        is_a_formula = text.lstrip().startswith(_STARTS_A_FORMULA) or text.startswith(("\t", "\r"))
        return f"'{text}" if is_a_formula else text

    table = table.copy()
    for name, cells in table.items():
        if cells.dtype.kind == "O":
            table[name] = pd.Series([as_text(cell) for cell in cells], table.index, dtype=object)
    # With this line ending, a cell that holds either of its characters is quoted.
    text = table.to_csv(index=False, header=list(map(as_text, table)), lineterminator="\r\n")
    return text.encode()

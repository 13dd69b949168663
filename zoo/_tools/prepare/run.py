"""`zoo.prepare`."""

import os
import re
import shutil
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from zoo._clip.picture import looks_different
from zoo._clip.prepared import DATA, Copy, Tag
from zoo._dataset.build import build
from zoo._dataset.dataset import BaseDataset
from zoo._dataset.following import FieldKind
from zoo._dataset.manifest import FILES, MANIFEST, TABLE, Manifest
from zoo._dataset.options import Common
from zoo._dataset.problems import Problem, problem_with
from zoo._dataset.request import Request
from zoo._processes import parallel
from zoo._processes.child import WorkerLost
from zoo._tools.prepare import jobs, shards, tables
from zoo._tools.prepare.options import manifest_for
from zoo._tools.prepare.writer import SCRATCH, CannotWrite, Writer, atomically
from zoo._tools.requests import Given, requests_of
from zoo.layouts._shards import recording
from zoo_core import DecodeError, MetadataError, OptionError, ZooWarning
from zoo_core._errors import without_secrets
from zoo_kit import check, files
from zoo_kit.errors import warn

_LOCK = ".lock"
_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Result:
    root: str
    files: int
    """The media files in the copy."""
    problems: list[Problem]
    """The sources that could not be read. Their rows are not in the copy."""

    def __fspath__(self) -> str:
        return self.root


def prepare(
    name: Given,
    root: files.PathLike | None = None,
    out: files.PathLike | None = None,
    *,
    side: int | None = None,
    quality: float = 20,
    workers: int | None = None,
    ray: bool | str | None = None,
    progress: parallel.Progress | None = None,
    **options: Any,
) -> Result:
    """Write a copy of a dataset that loads many times faster, with `zoo.load(name, root=out)`.

    `side` is the copy's short side; by default it is what the dataset's `options` need. `quality`
    is x264's CRF, where lower is better. `ray` is `True` or a cluster's address. `progress` is
    called with the numbers of files done and in all. After any interruption, call it again. A
    dataset's option that has the name of one of these goes in `options={...}`.

    `name` may also be a loaded dataset, with no `root`. Each source of a mix gets a folder in `out`.
    """
    side = None if side is None else check.integer("side", side)
    check.number("quality", quality, most=51)
    runner = parallel.Runner(workers, ray, progress, _TIMEOUT_SECONDS)
    if out is None and isinstance(name, BaseDataset):
        root, out = None, root
    if out is None:
        raise OptionError("prepare needs out, the folder for the copy")
    requests = requests_of(name, root, options)
    if "" in requests:
        return _prepare(requests[""].without_windows(), out, side, quality, runner)
    out = files.absolute(out, "out")
    for source in requests:
        if not all(re.fullmatch(r"\w[\w. -]*", part) for part in source.split("/")):
            raise OptionError(f"the source {source!r} needs a name that a folder can have")
    parts = [
        _prepare(request.without_windows(), files.join(out, source), side, quality, runner)
        for source, request in requests.items()
    ]
    return Result(out, sum(x.files for x in parts), [p for x in parts for p in x.problems])


def _prepare(
    request: Request, out: files.PathLike, side: int | None, quality: float, runner: parallel.Runner
) -> Result:
    out = _checked_out(request, out)
    with request.access():
        if not request.pattern and Manifest.under(request.root):
            raise OptionError(f"{request.root} is a prepared copy already; prepare from its source")
        with recording() as readings:
            loaded = build(request)
        if loaded.builder.pipeline.opener.prepared:
            raise OptionError(f"{loaded.root} is a prepared copy already; prepare from its source")
        request = replace(request, root=loaded.root)
        copy = Copy(out, without_secrets(request.root))
        columns = loaded.builder.files
        if {*loaded.builder.media, *columns.with_operators}.isdisjoint(columns.names):
            raise OptionError(f"{request.root} has no videos to prepare")
        of_fields = loaded.field_files
        masks = of_fields.columns_of(FieldKind.MASK)
        recoded = [x for x in of_fields.columns_of(FieldKind.FRAMES) if x not in masks]
        copy = replace(copy, recoded_columns=tuple(sorted(recoded)))
        manifest, option_jobs = manifest_for(request, loaded, copy, side, quality)
        copy = replace(copy, source=request.root)  # With its credentials, unlike in the manifest.
        copy = replace(copy, by_query=jobs.differ_by_query(loaded, copy))
        media = jobs.media_jobs(loaded, copy)
        manifest = replace(manifest, rows=tables.rows_kept(request, loaded, copy, media))
        taken = {job.name for job in media}
        extra = [
            *jobs.other_jobs(loaded, copy, shards.files_under(request, readings)),
            *shards.table_jobs(copy, readings),
            *jobs.field_jobs(loaded, copy, media),
            *option_jobs,
        ]
        others = list({job.name: job for job in extra if job.name not in taken}.values())
        others = shards.without_media(others, loaded.builder.embedded)
        has_cells = any(files.is_a_cell(job.source) for job in media + others)
        needs = {"shards": readings, "cells": has_cells, "queries": copy.by_query}
        manifest = replace(manifest, needs=[name for name, is_needed in needs.items() if is_needed])

    with _claimed(copy.root, manifest):
        pipeline = loaded.on_one_thread().builder.pipeline
        results = runner.map(Writer(copy, pipeline, side, quality), media + others)
        problems = sorted(
            problem_with(job.source, x.kind, x.cause) if isinstance(x, WorkerLost) else x
            for job, x in zip(media + others, results)
            if isinstance(x, Problem | WorkerLost)
        )
        done = [(job, tag) for job, tag in zip(media, results) if isinstance(tag, Tag | None)]
        if not done:
            first = problems[0].message
            raise DecodeError(f"none of the {len(media):,} files could be read: {first}")
        table = tables.of_rows(loaded, copy, {job.name for job, _ in done})
        _write(copy.root, FILES, tables.of_files(done).to_csv(index=False))
        _write(copy.root, TABLE, table.to_csv(index=False))
        finished = replace(manifest, complete=True, unreadable=[asdict(p) for p in problems])
        _write(copy.root, MANIFEST, finished.text())
        _compare(request, copy, manifest, table)
    odd = [(job.source, tag.looks_different) for job, tag in done if tag and tag.looks_different]
    if odd and not pipeline.opener.picture.stored_on_purpose:
        warn(looks_different(*odd[0]) + f" ({len(odd):,} files are like this)" * (len(odd) > 1))
    if problems:
        first = problems[0].message
        warn(f"{len(problems):,} files could not be read and are not in the copy: {first}")
    return Result(copy.root, len(done), problems)


def _checked_out(request: Request, out: files.PathLike) -> str:
    path = files.absolute(out, "out")
    if files.is_url(path):
        raise OptionError(f"out must be a local folder, not {path}; upload the finished copy")
    if not files.is_url(root := request.root):
        ours, theirs = Path(path).resolve(), Path(root).resolve()
        if (ours.is_relative_to(theirs) and not request.pattern) or theirs.is_relative_to(ours):
            raise OptionError(f"out, {path}, must be outside the source, {root}, and not hold it")
    if os.path.lexists(path) and not Manifest.under(path):
        names = set(os.listdir(path)) if os.path.isdir(path) else {path}
        if held := sorted(names - {_LOCK, SCRATCH, "lost+found"}):
            hint = "give a new or empty folder"
            raise OptionError(f"{path} holds other data, such as {held[0]}; {hint}")
    return path


@contextmanager
def _claimed(root: str, manifest: Manifest) -> Iterator[None]:
    """Locks `root` against other runs, and marks the copy as unfinished."""
    try:
        Path(root, SCRATCH).mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(Path(root, _LOCK)).acquire(timeout=5)
    except filelock.Timeout:
        raise OptionError(f"another prepare is writing to {root}") from None
    except OSError as error:
        raise CannotWrite.to(root, error) from None
    with lock:
        if earlier := Manifest.under(root):
            # A copy need not have every setting. Each of its files says how it was made.
            earlier = replace(earlier, settings=manifest.settings | earlier.settings)
            for key in ("dataset", "source", "options", "option_files", "settings"):
                if (was := getattr(earlier, key)) != (now := getattr(manifest, key)):
                    raise OptionError(
                        f"{root} holds another copy: its {key} were {was!r}, and are now {now!r}; "
                        "give a new or empty folder"
                    )
        _write(root, MANIFEST, manifest.text())
        Path(root, DATA).mkdir(exist_ok=True)  # It stays empty if every file is from elsewhere.
        try:
            yield
        finally:
            shutil.rmtree(Path(root, SCRATCH), ignore_errors=True)


def _write(root: str, name: str, text: str) -> None:
    with atomically(root, name) as path:
        path.write_bytes(text.encode())


def _compare(request: Request, copy: Copy, manifest: Manifest, table: pd.DataFrame) -> None:
    """A dataset's function may look at things that the mirror lacks. Find that out now."""
    kept = manifest.options.keys() | manifest.option_files.keys()
    options = {key: value for key, value in request.own.items() if key not in kept}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ZooWarning)
            unchecked = Common(missing="unchecked")
            loaded = build(Request(request.entry, copy.root, options, unchecked, given={}))
        paths = [copy.name_of(path) if path else path for path in loaded.rows.column("path")]
        if lacking := Counter(table["path"]) - Counter(paths):
            raise MetadataError(f"it lacks a row of {min(lacking)}")
    except Exception as error:
        _write(copy.root, MANIFEST, manifest.text())
        raise MetadataError(
            f"the files are in {copy.root}, but the dataset's function does not find the same rows "
            f"in {copy.data}: {error}. Copy there what else it reads, and run prepare again"
        ) from error

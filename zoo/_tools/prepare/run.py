"""`zoo.prepare`."""

import re
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from zoo._clip.picture import looks_different
from zoo._clip.prepared import Copy, Tag
from zoo._dataset.dataset import Dataset
from zoo._dataset.request import Request
from zoo._processes import parallel
from zoo._processes.child import WorkerLost
from zoo._rows.problems import Problem, problem_with
from zoo._rows.rows import Rows
from zoo._stored.prepared.manifest import FILES, MANIFEST, TABLE, Manifest
from zoo._tools.prepare import folder, jobs, tables
from zoo._tools.prepare import options as remembered
from zoo._tools.prepare.jobs import Job
from zoo._tools.prepare.mirror import Mirror
from zoo._tools.prepare.rows import store
from zoo._tools.prepare.secrets import Secrets
from zoo._tools.prepare.source import Source
from zoo._tools.prepare.writer import Writer, Written
from zoo._tools.requests import Given, requests_of
from zoo_core import DecodeError, OptionError
from zoo_core._errors import without_secrets
from zoo_kit import check, files
from zoo_kit._blame import is_files_fault
from zoo_kit.errors import warn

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
    whole_tables: bool = False,
    workers: int | None = None,
    ray: bool | str | None = None,
    progress: parallel.Progress | None = None,
    **options: Any,
) -> Result:
    """Write a copy of a dataset that loads many times faster, with `zoo.load(name, root=out)`.

    `side` is the copy's short side; by default it is what the dataset's `options` need. `quality`
    is x264's CRF, where lower is better. `whole_tables` lets the tables of a dataset without
    `layouts.from_rows` keep the rows that were left out. `ray` is `True` or a cluster's address.
    `progress` is called with the numbers of files done and in all. After any interruption, call it
    again. A dataset's option that has the name of one of these goes in `options={...}`.

    `name` may also be a loaded dataset, with no `root`. Each source of a mix gets a folder in `out`.
    """
    side = None if side is None else check.integer("side", side)
    check.number("quality", quality, most=51)
    runner = parallel.Runner(workers, ray, progress, _TIMEOUT_SECONDS)
    run = _Run(side, quality, check.flag("whole_tables", whole_tables), runner)
    if out is None and isinstance(name, Dataset):
        root, out = None, root
    if out is None:
        raise OptionError("prepare needs out, the folder for the copy")
    requests = requests_of(name, root, options)
    if "" in requests:
        return run.prepare(requests[""].without_windows(), out)
    out = files.absolute(out, "out")
    for source in requests:
        if not all(re.fullmatch(r"\w[\w. -]*", part) for part in source.split("/")):
            raise OptionError(f"the source {source!r} needs a name that a folder can have")
    parts = [
        run.prepare(request.without_windows(), files.join(out, source))
        for source, request in requests.items()
    ]
    return Result(out, sum(x.files for x in parts), [p for x in parts for p in x.problems])


@dataclass(frozen=True)
class _Run:
    """The settings of one call of `prepare`."""

    side: int | None
    quality: float
    whole_tables: bool
    runner: parallel.Runner

    def prepare(self, request: Request, out: files.PathLike) -> Result:
        out = folder.checked(request, out)
        with request.access():
            source = _load(request)
            loaded, copy = source.loaded, _copy_of(source, out)
            media = jobs.media_jobs(loaded, copy)
            extra = [*jobs.field_jobs(loaded, copy, media), *jobs.named_jobs(source, copy)]
            taken = {job.name for job in media}
            others = list({job.name: job for job in extra if job.name not in taken}.values())
            secrets = Secrets.of([loaded.root, *(job.source for job in media + others)])
            manifest = self._manifest(source, copy, media + others)
            if source.from_rows:
                mirror = None
                options, stored = remembered.of_stored_rows(source, copy, secrets)
                manifest = replace(manifest, options=options, stored=stored)
            else:
                mirror = Mirror(source, copy, whole_tables=self.whole_tables)
                options, named, option_jobs = remembered.of_a_mirror(source, mirror.reducer)
                manifest = replace(manifest, options=options, option_files=named)

        with folder.claimed(copy.root, manifest):
            written, problems = self._write_files(source, copy, media + others)
            done = [(job, written[job.name].tag) for job in media if job.name in written]
            failed = {job.name for job in media + others} - written.keys()
            rows, stills = _rows_with_files(source, copy, failed)
            if not len(rows):
                first = problems[0].message
                raise DecodeError(f"none of the {len(media):,} files could be read: {first}")
            folder.write(copy.root, FILES, tables.as_csv(tables.of_files(done), secrets))
            table = tables.of_rows(loaded, rows, copy)
            folder.write(copy.root, TABLE, tables.as_csv(table, secrets))
            names = {name for result in written.values() for name in result.names}
            if mirror:
                folder.remove_all_but(copy.root, names.union(mirror.write(option_jobs, names)))
                manifest = mirror.checked(manifest, rows)
            else:
                manifest, of_rows = store(source, rows, stills, copy, manifest, secrets)
                folder.remove_all_but(copy.root, names.union(of_rows))
            unreadable = [asdict(x) | {"path": without_secrets(x.path)} for x in problems]
            manifest = replace(manifest, complete=True, unreadable=unreadable)
            folder.write(copy.root, MANIFEST, manifest.text())
        _warn(source, done, problems)
        return Result(copy.root, len(done), problems)

    def _manifest(self, source: Source, copy: Copy, all_jobs: list[Job]) -> Manifest:
        """That of the unfinished copy, as yet without its options."""
        needs = {
            "shards": source.readings and not source.from_rows,
            "cells": any(files.is_a_cell(job.source) for job in all_jobs),
            "queries": copy.by_query,
            "bare_urls": copy.bare_urls,
        }
        return Manifest(
            dataset=source.loaded.name,
            source=without_secrets(copy.source),
            options={},
            option_files={},
            settings=remembered.settings_of(source, copy, self.side, self.quality),
            classes=source.loaded.classes,
            needs=[name for name, is_needed in needs.items() if is_needed],
        )

    def _write_files(
        self, source: Source, copy: Copy, all_jobs: list[Job]
    ) -> tuple[dict[str, Written], list[Problem]]:
        """By name, the files that are in the copy; and those that are damaged."""
        pipeline = source.loaded.on_one_thread().builder.pipeline
        results = self.runner.map(Writer(copy, pipeline, self.side, self.quality), all_jobs)
        written, problems = {}, []
        for job, result in zip(all_jobs, results):
            if isinstance(result, WorkerLost):
                problems.append(problem_with(job.source, result.kind, result.cause))
            elif isinstance(result, Problem):
                problems.append(result)
            else:
                written[job.name] = result
        _refuse_outside_failures(source.request, copy, sorted(problems))
        return written, sorted(problems)


def _load(request: Request) -> Source:
    if not request.pattern and Manifest.under(request.root):
        raise OptionError(f"{request.root} is a prepared copy already; prepare from its source")
    source = Source.load(request)
    builder, root = source.loaded.builder, source.loaded.root
    if builder.pipeline.opener.prepared:
        raise OptionError(f"{root} is a prepared copy already; prepare from its source")
    if not any(x.names_files and x.keys(key) for key, x in builder.media.items()):
        raise OptionError(f"{root} has no videos to prepare")
    return source


def _copy_of(source: Source, out: str) -> Copy:
    """Its `source` has the credentials, unlike the manifest's."""
    recoded = tuple(source.loaded.builder.recoded_columns)
    # A function that runs on the copy finds the URLs in its tables without their secrets.
    copy = Copy(out, source.loaded.root, recoded, bare_urls=not source.from_rows)
    copy = replace(copy, by_query=jobs.differ_by_query(source.loaded, copy))
    if copy.by_query and jobs.differ_by_query(source.loaded, copy):
        raise OptionError(
            f"{source.loaded.name} has URLs that differ only in their credentials, which a copy "
            "must not hold; give the dataset a layouts.from_rows, so that its copy needs no URL"
        )
    return copy


def _refuse_outside_failures(request: Request, copy: Copy, problems: list[Problem]) -> None:
    """Only a file's own fault may cost the copy its rows."""
    # A file that was there a moment ago has gone with its disk, or is being moved.
    was_there = request.common.missing != "unchecked"
    failures = [
        x for x in problems if not is_files_fault(x.kind) or (x.kind == "missing" and was_there)
    ]
    if failures:
        error = DecodeError(
            f"{copy.root} is unfinished, as {len(failures):,} file(s) could not be read that may "
            f"well be intact: {failures[0].message}. Remove the cause and run the same prepare "
            "again, which keeps the finished files; exclude= leaves a file out on purpose"
        )
        error.kind = failures[0].kind
        raise error


def _rows_with_files(source: Source, copy: Copy, failed: set[str]) -> tuple[Rows, Rows | None]:
    """The rows, and those of any table of stills, whose files are all in the copy."""
    loaded = source.loaded
    lost = [
        use.number
        for use in loaded.builder.file_uses(loaded.rows)
        if use.rows is loaded.rows and use.field.name_in_copy(copy, use.path) in failed
    ]
    stills = loaded.builder.still_rows
    if stills is not None:
        is_lost = [copy.name_of(path) in failed for path in stills.column("path")]
        stills = stills.without(np.flatnonzero(is_lost))
    return loaded.rows.without(np.array(lost, np.int64)), stills


def _warn(source: Source, done: list[tuple[Job, Tag | None]], problems: list[Problem]) -> None:
    odd = [(job.source, tag.looks_different) for job, tag in done if tag and tag.looks_different]
    if odd and not source.loaded.builder.pipeline.opener.picture.stored_on_purpose:
        warn(looks_different(*odd[0]) + f" ({len(odd):,} files are like this)" * (len(odd) > 1))
    if problems:
        first = problems[0].message
        warn(f"{len(problems):,} files could not be read and are not in the copy: {first}")

"""`zoo.prepare`."""

import os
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

from zoo import _parallel as parallel
from zoo._load import build, load
from zoo._prepare import jobs, tables
from zoo._prepare.copy import Copy, Tag
from zoo._prepare.manifest import FILES, MANIFEST, TABLE, Manifest
from zoo._prepare.options import manifest_for
from zoo._prepare.writer import SCRATCH, Writer, atomically
from zoo._problems import Problem
from zoo._request import Request
from zoo_core import DecodeError, MetadataError, OptionError, ZooWarning
from zoo_core import _options as check
from zoo_core._errors import warn, without_secrets
from zoo_plugins import _storage as storage

_LOCK = ".lock"
_PATIENCE_SECONDS = 120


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
    name: str,
    root: storage.PathLike,
    out: storage.PathLike,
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
    called with the numbers of files done and in all. After any interruption, call it again.
    """
    side = None if side is None else check.integer("side", side)
    check.number("quality", quality, most=51)
    runner = parallel.Runner(workers, ray, progress, _PATIENCE_SECONDS)
    request = Request.checked(name, root, options)
    copy = Copy(_checked_out(request, out), without_secrets(request.root))
    with request.access():
        if Manifest.under(request.root):
            raise OptionError(f"{request.root} is a prepared copy already; prepare from its source")
        recipe = request.recipe()
        if recipe.media == ():
            raise OptionError(f"{request.root} has no videos to prepare")
        dataset = build(request, recipe)
        manifest, option_jobs = manifest_for(request, recipe, dataset, copy, side, quality)
        source = replace(copy, source=request.root)
        media = jobs.media_jobs(dataset, recipe, source)
        taken = {job.name for job in media}
        others = [
            job
            for job in jobs.other_jobs(dataset, recipe, source) + option_jobs
            if job.name not in taken
        ]

    with _claimed(copy.root, manifest):
        pipeline = dataset._on_one_thread()._maker.pipeline
        results = runner.map(Writer(source, pipeline, side, quality), media + others)
        problems = sorted(
            Problem.lost(job.source, result) if isinstance(result, parallel.Lost) else result
            for job, result in zip(media + others, results)
            if isinstance(result, Problem | parallel.Lost)
        )
        done = [
            (job, tag) for job, tag in zip(media, results) if tag is None or isinstance(tag, Tag)
        ]
        if not done:
            raise DecodeError(
                f"none of the {len(media):,} files could be read: {problems[0].message}"
            )
        table = tables.rows(dataset, recipe, source, {job.name for job, _ in done})
        _write(copy.root, FILES, tables.files(done).to_csv(index=False))
        _write(copy.root, TABLE, table.to_csv(index=False))
        finished = replace(manifest, complete=True, unreadable=[asdict(p) for p in problems])
        _write(copy.root, MANIFEST, finished.text())
        _compare(request, copy, manifest, table)
    if problems:
        warn(
            f"{len(problems):,} files could not be read and are not in the copy: {problems[0].message}"
        )
    return Result(copy.root, len(done), problems)


def _checked_out(request: Request, out: storage.PathLike) -> str:
    path = storage.absolute(out, "out")
    if storage.is_url(path):
        raise OptionError(
            f"out must be a local folder, not {path}; upload the copy when it is done"
        )
    if not storage.is_url(request.root):
        ours, theirs = Path(path).resolve(), Path(request.root).resolve()
        if ours.is_relative_to(theirs) or theirs.is_relative_to(ours):
            raise OptionError(
                f"out, {path}, must be outside the source, {request.root}, and not hold it"
            )
    if os.path.lexists(path) and not Manifest.under(path):
        held = (
            set(os.listdir(path)) - {_LOCK, SCRATCH, "lost+found"}
            if os.path.isdir(path)
            else {path}
        )
        if held:
            raise OptionError(
                f"{path} holds other data, such as {min(held)}; give a new or empty folder"
            )
    return path


@contextmanager
def _claimed(root: str, manifest: Manifest) -> Iterator[None]:
    """Makes `root` this run's alone, and marks it as unfinished."""
    Path(root, SCRATCH).mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(Path(root, _LOCK)).acquire(timeout=5)
    except filelock.Timeout:
        raise OptionError(f"another prepare is writing to {root}") from None
    with lock:
        if earlier := Manifest.under(root):
            for key in ("dataset", "source", "options", "option_files", "settings"):
                if (was := getattr(earlier, key)) != (now := getattr(manifest, key)):
                    raise OptionError(
                        f"{root} holds another copy: its {key} were {was!r}, and are now {now!r}; "
                        "give a new or empty folder"
                    )
        _write(root, MANIFEST, manifest.text())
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
            loaded = load(manifest.dataset, copy.root, missing="unchecked", **options)
        paths = [copy.name_of(path) if path else path for path in loaded._rows.column("path")]
        if lacking := Counter(table["path"]) - Counter(paths):
            raise MetadataError(f"it lacks a row of {min(lacking)}")
    except Exception as error:
        _write(copy.root, MANIFEST, manifest.text())
        raise MetadataError(
            f"the files are in {copy.root}, but the dataset's function does not find the same rows "
            f"in {copy.data}: {error}. Copy there what else it reads, and run prepare again"
        ) from error

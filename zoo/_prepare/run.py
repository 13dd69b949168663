"""`zoo.prepare`."""

import json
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

from zoo import _overrides
from zoo import _parallel as parallel
from zoo._dataset import ClipDataset
from zoo._load import build, load
from zoo._parts import Chain
from zoo._prepare import jobs
from zoo._prepare.copy import DATA, Copy, Tag
from zoo._prepare.manifest import FILE_COLUMNS, FILES, MANIFEST, OPTIONS, TABLE, Manifest
from zoo._prepare.writer import SCRATCH, Writer, atomically
from zoo._problems import Problem
from zoo._recipe import Recipe
from zoo._request import Request
from zoo._selection import files_of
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
        manifest, option_jobs = _manifest(request, recipe, dataset, copy, side, quality)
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
        table = _table(dataset, recipe, source, {job.name for job, _ in done})
        _write(copy.root, FILES, _files(done).to_csv(index=False))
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


def _manifest(
    request: Request,
    recipe: Recipe,
    dataset: ClipDataset,
    copy: Copy,
    side: int | None,
    quality: float,
) -> tuple[Manifest, list[jobs.Job]]:
    """Options that shape a clip are not kept: they are the caller's choice at each load."""
    options, files, copies = {}, {}, []
    for key in request.own.keys() - _overrides.shaping_options(request, recipe):
        value = request.own[key]
        if path := _file_named(request.root, value):
            inside = storage.relative(path, request.root)
            files[key] = f"{DATA}/{inside}" if inside else f"{OPTIONS}/{key}/{storage.name(path)}"
            copies.append(jobs.Job(path, files[key]))
        elif value is not None and (plain := _as_json(value)) is not None:
            options[key] = plain
    steps = tuple(step for step in dataset._maker.pipeline.steps if step.name)
    settings = {"side": side, "quality": quality, "transform": None if side else repr(Chain(steps))}
    manifest = Manifest(dataset.name, copy.source, options, files, settings, dataset.classes)
    return manifest, copies


def _file_named(root: str, value: object) -> str | None:
    if not isinstance(value, storage.PATH_TYPES) or "." not in storage.name(os.fspath(value)):
        return None
    paths = storage.join(root, os.fspath(value)), storage.absolute(value)
    return next(
        (path for path in paths if storage.exists(path) and not storage.is_folder(path)), None
    )


def _as_json(value: object) -> Any:
    try:
        return json.loads(json.dumps(value, default=os.fspath))
    except (TypeError, ValueError):
        return None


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


def _files(done: list[tuple[jobs.Job, Tag | None]]) -> pd.DataFrame:
    rows = [
        [job.name, without_secrets(job.source)]
        + ([tag.frames, tag.fps, tag.height, tag.width, *tag.picture] if tag else [None] * 6)
        for job, tag in done
    ]
    return pd.DataFrame(rows, columns=FILE_COLUMNS, dtype=object)


def _table(dataset: ClipDataset, recipe: Recipe, copy: Copy, present: set[str]) -> pd.DataFrame:
    """The rows as other tools can use them: paths relative to the copy, and lists as JSON."""

    def located(cell: Any) -> Any:
        if isinstance(cell, list):
            return [located(item) for item in cell]
        return (
            copy.name_of(storage.join(dataset.root, cell))
            if isinstance(cell, str) and cell
            else cell
        )

    files, owners = files_of(dataset._rows, recipe, dataset.root)
    lost = {int(row) for path, row in zip(files, owners) if copy.name_of(path) not in present}
    table = dataset.table.drop(index=list(lost))
    table = table[[column for column in table.columns if not column.startswith("_")]]
    for column in table.columns:
        if column in ("path", *(recipe.media or ())):
            table[column] = table[column].map(located)
        if table[column].dtype == object:
            table[column] = table[column].map(_as_cell)
    return table


def _as_cell(value: Any) -> Any:
    return (
        json.dumps(value, ensure_ascii=False, default=str)
        if isinstance(value, list | dict)
        else value
    )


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

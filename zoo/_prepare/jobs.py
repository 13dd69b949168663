"""Which files a copy needs."""

import os
from dataclasses import dataclass, field

from zoo._dataset import ClipDataset
from zoo._labels import is_table
from zoo._media import names_in
from zoo._pipeline import Cut
from zoo._prepare.copy import Copy, is_encoded
from zoo._recipe import Recipe
from zoo._samples import cut_of
from zoo._selection import files_of
from zoo_core._registry import installed
from zoo_plugins import _media as kinds
from zoo_plugins import _storage as storage

_ARCHIVES = (".tar", ".gz", ".tgz", ".zip", ".7z", ".rar", ".xz", ".bz2", ".zst")
_SMALL_BYTES = 2**24
_ROWS_TRIED = 100


@dataclass(frozen=True)
class Job:
    source: str
    name: str
    """In the copy."""
    encoded: bool = False
    cuts: list[Cut] = field(default_factory=list)
    """Of the rows that name it. With none, nothing says how it is used, and it keeps its size."""


def media_jobs(dataset: ClipDataset, recipe: Recipe, copy: Copy) -> list[Job]:
    jobs: dict[str, Job] = {}
    maker = dataset._maker
    by_operator = not set(recipe.media or ()).isdisjoint(recipe.operators)
    for rows, owner in ((dataset._rows, recipe), (maker.still_rows, None)):
        if rows is None:
            continue
        has_crops = "crop" in rows.names
        for path, number in zip(*files_of(rows, owner, dataset.root)):
            name = copy.name_of(path)
            job = jobs.setdefault(name, Job(path, name, is_encoded(path)))
            if not by_operator and (has_crops or not job.cuts):
                job.cuts.append(cut_of(rows[int(number)] if has_crops else {}))
    return list(jobs.values())


def other_jobs(dataset: ClipDataset, recipe: Recipe, copy: Copy) -> list[Job]:
    """Files that rows name, and those that the dataset's function may read: tables and small files."""
    root, rows = dataset.root, dataset._rows
    media = (*installed().extensions("readers"), *kinds.ANY, *_ARCHIVES)
    loose = [storage.join(root, name) for name in storage.walk(root) if not kinds.is_a(name, media)]
    paths = [
        path
        for path, version in zip(loose, storage.versions(loose))
        if version and (is_table(path) or version.size <= _SMALL_BYTES)
    ]
    for column in set(rows.names) - {"path", *(recipe.media or ())}:
        tried = _files_in(root, rows.column(column, 0, _ROWS_TRIED))
        if column in recipe.files or any(storage.exist(tried)):
            named = _files_in(root, rows.column(column))
            paths += [path for path, there in zip(named, storage.exist(named)) if there]
    names = {copy.name_of(path, encoded=False): path for path in paths}
    return [Job(path, name) for name, path in sorted(names.items())]


def _files_in(root: str, cells: list[object]) -> list[str]:
    """URLs in other columns only say where something came from, and are never opened."""
    names = (name for cell in cells for name in names_in(cell))
    likely = (
        name for name in names if len(name) < 1024 and os.path.splitext(name)[1][1:].isalnum()
    )
    paths = dict.fromkeys(storage.join(root, name) for name in likely)
    return [path for path in paths if storage.relative(path, root)]

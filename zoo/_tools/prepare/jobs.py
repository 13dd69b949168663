"""Which files a copy needs."""

import os
from dataclasses import dataclass, field

from zoo._clip.plan import WHOLE, Cut
from zoo._clip.prepared import Copy, is_encoded
from zoo._dataset.cells import names_in
from zoo._dataset.loaded import Loaded
from zoo.layouts._table import is_table
from zoo_core._registry import installed
from zoo_kit import files
from zoo_kit import media as kinds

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
    """Of the rows that name it. With none, it has no plan to go by, and keeps its size."""


def media_jobs(loaded: Loaded, copy: Copy) -> list[Job]:
    jobs: dict[str, Job] = {}
    is_planned = loaded.builder.media.keys() >= set(loaded.builder.files.names)
    for path, rows, row in loaded.media_files():
        name, has_crops = copy.name_of(path), "crop" in rows.names
        job = jobs.setdefault(name, Job(path, name, is_encoded(path)))
        if is_planned and (has_crops or not job.cuts):
            job.cuts.append(Cut.of(rows[row]) if has_crops else WHOLE)
    return list(jobs.values())


def other_jobs(loaded: Loaded, copy: Copy) -> list[Job]:
    """Files that rows name, and those that the dataset's function may read: tables and small files."""
    root, rows = loaded.root, loaded.rows
    media = (*installed().extensions("readers"), *kinds.ANY, *_ARCHIVES)
    loose = [files.join(root, name) for name in files.walk(root) if not kinds.is_a(name, media)]
    paths = [
        path
        for path, version in zip(loose, files.versions(loose))
        if version and (is_table(path) or version.size <= _SMALL_BYTES)
    ]
    for column in set(rows.names) - {"path", *loaded.builder.files.names}:
        tried = _files_in(root, rows.column(column, 0, _ROWS_TRIED))
        if column in loaded.other_file_columns or any(files.exist(tried)):
            named = _files_in(root, rows.column(column))
            paths += [path for path, there in zip(named, files.exist(named)) if there]
    names = {copy.name_of(path, encoded=False): path for path in paths}
    return [Job(path, name) for name, path in sorted(names.items())]


def _files_in(root: str, cells: list[object]) -> list[str]:
    """URLs in other columns only say where something came from, and are never opened."""
    names = (name for cell in cells for name in names_in(cell))
    likely = (x for x in names if len(x) < 1024 and os.path.splitext(x)[1][1:].isalnum())
    paths = dict.fromkeys(files.join(root, name) for name in likely)
    return [path for path in paths if files.relative(path, root)]

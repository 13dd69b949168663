"""Which files a copy needs."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo._clip.plan import WHOLE, Cut
from zoo._clip.prepared import Copy, is_encoded
from zoo._dataset.dataset import Dataset
from zoo._rows.cells import names_in
from zoo._tools.prepare.source import Source
from zoo.layouts._table import is_table
from zoo_core import OptionError
from zoo_kit import files
from zoo_kit import media as kinds

_ROWS_TRIED = 100


@dataclass(frozen=True)
class Job:
    source: str
    name: str
    """In the copy."""
    encoded: bool = False
    cuts: list[Cut] = field(default_factory=list)
    """Of the rows that name it. With none, it has no plan to go by, and keeps its size."""
    sound_rate: int | None = None
    """If its sound is wanted."""
    content: Any = None
    """What to write as JSON, if it is from no file."""


def media_jobs(loaded: Dataset, copy: Copy) -> list[Job]:
    """A video that only gives its sound, or holds depth, is copied as it is."""
    builder = loaded.builder
    uses = list(builder.file_uses(loaded.rows))
    of_media = [use for use in uses if not use.field.aligned]
    recoded = {use.path for use in of_media if use.field.storage == "recoded"}
    recoded -= {use.path for use in of_media if use.field.storage == "exact"}
    rates = {use.path: use.field.audio_rate for use in of_media if use.field.audio_rate}
    is_planned = all(x.loads_clips for x in builder.media.values() if x.names_files)

    jobs: dict[str, Job] = {}
    for path, _, rows, number in of_media:
        name = copy.name_of(path)
        rate = max(builder.audio_rate or 0, rates.get(path, 0)) or None
        encoded = is_encoded(path) and path in recoded
        job = jobs.setdefault(name, Job(path, name, encoded, sound_rate=rate))
        if is_planned and "crop" not in rows.names:
            job.cuts[:] = [WHOLE]
        elif is_planned and rows[number]["path"] == path:  # The crop may not fit other files.
            job.cuts.append(Cut.of(rows[number]))
    for path, each, rows, _ in uses:
        if each.aligned and copy.recodes(each.column, path):
            name = copy.name_of(path)
            jobs.setdefault(name, Job(path, name, True, [] if "crop" in rows.names else [WHOLE]))
    return list(jobs.values())


def differ_by_query(loaded: Dataset, copy: Copy) -> bool:
    """Whether two URLs would have one name in the copy."""
    paths = [use.path for use in loaded.builder.file_uses(loaded.rows)]
    urls = {files.without_signature(path): path for path in paths if files.is_http(path)}
    return len({copy.name_of(path) for path in urls.values()}) < len(urls)


def field_jobs(loaded: Dataset, copy: Copy, media: list[Job]) -> list[Job]:
    """The files of fields that must stay as they are, such as masks."""
    uses = (use for use in loaded.builder.file_uses(loaded.rows) if use.field.aligned)
    exact = dict.fromkeys(
        (x.path, id(x.field)) for x in uses if not copy.recodes(x.field.column, x.path)
    )
    fields = {id(each): each for each in loaded.builder.aligned.values()}
    jobs, recoded = [], {job.source for job in media if job.encoded}
    for path, owner in exact:
        name = copy.name_of(path, encoded=False)
        if files.is_folder(path):
            frames = fields[owner].files_in_folder(path)
            jobs += [Job(files.join(path, frame), f"{name}/{frame}") for frame in frames]
        elif path in recoded:
            raise OptionError(
                f"{path} is both a video to recode and a field's file to keep as it is"
            )
        else:
            jobs.append(Job(path, name))
    return jobs


def named_jobs(source: Source, copy: Copy) -> list[Job]:
    """The files that the rows name in other columns, for `finish` or the user to read."""
    loaded = source.loaded
    root, rows = loaded.root, loaded.rows
    taken = {
        "path",
        *loaded.builder.files.names,
        *(x.column for x in loaded.builder.aligned.values()),
    }
    paths = []
    for column in sorted(set(rows.names) - taken - set(loaded.builder.embedded)):
        if column in loaded.other_file_columns:
            paths += [files.join(root, x) for cell in rows.column(column) for x in names_in(cell)]
        elif any(files.exist(_files_in(root, rows.column(column, 0, _ROWS_TRIED)))):
            shared = _tables_of_other_rows(source, column)
            paths += [path for path in _files_in(root, rows.column(column)) if path not in shared]
    paths = list(dict.fromkeys(paths))
    paths = [x for x, there in zip(paths, files.exist(paths)) if there and not files.is_folder(x)]
    return [Job(path, copy.name_of(path, encoded=False)) for path in paths]


def _tables_of_other_rows(source: Source, column: str) -> set[str]:
    """A table that left-out rows name too, as the one that they are from, holds their cells."""
    table = source.recipe.table
    if column not in table:
        return set()
    cells = np.delete(table[column].to_numpy(), source.loaded.rows.positions).tolist()
    return {path for path in _files_in(source.loaded.root, cells) if is_table(files.name(path))}


def _files_in(root: str, cells: list[object]) -> list[str]:
    """What the cells may name under the root. A video that no row loads is not needed."""
    names = (name for cell in cells for name in names_in(cell))
    likely = (x for x in names if len(x) < 1024 and os.path.splitext(x)[1][1:].isalnum())
    paths = dict.fromkeys(files.join(root, name) for name in likely)
    inside = ((path, files.relative(path, root)) for path in paths)
    return [
        path
        for path, name in inside
        if name and ".." not in name.split("/") and not kinds.is_a(name, kinds.VIDEO)
    ]

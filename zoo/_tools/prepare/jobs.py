"""Which files a copy needs."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo._clip.media import SOUND_RATE
from zoo._clip.plan import WHOLE, Cut
from zoo._clip.prepared import Copy, is_encoded
from zoo._dataset.loaded import Loaded
from zoo._rows.cells import names_in
from zoo._sample.depth import depth_videos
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


def media_jobs(loaded: Loaded, copy: Copy) -> list[Job]:
    """A video that only gives its sound, or holds depth, is copied as it is."""
    jobs: dict[str, Job] = {}
    audio, for_sound = loaded.builder.additions.audio, loaded.videos(as_sound=True)
    only_sound = for_sound - loaded.videos(as_sound=False) if for_sound else set()
    distances = {column: media.distances for column, media in loaded.builder.media.items()}
    unchanged = only_sound | depth_videos(loaded.rows, loaded.builder.files, distances)
    is_planned = loaded.builder.media.keys() >= set(loaded.builder.files.names)
    for path, rows, row in loaded.media_files():
        name, has_crops = copy.name_of(path), "crop" in rows.names
        rate = max(audio.rate if audio else 0, SOUND_RATE * (path in for_sound)) or None
        encoded = is_encoded(path) and path not in unchanged
        job = jobs.setdefault(name, Job(path, name, encoded, sound_rate=rate))
        if is_planned and (has_crops or not job.cuts):
            job.cuts.append(Cut.of(rows[row]) if has_crops else WHOLE)
    for path, each, _ in loaded.field_files.in_rows(loaded.rows):
        if copy.recodes(each.column, path):  # A row's crop counts the pixels of its first video.
            cuts = [] if "crop" in loaded.rows.names else [WHOLE]
            jobs.setdefault(name := copy.name_of(path), Job(path, name, True, cuts))
    return list(jobs.values())


def differ_by_query(loaded: Loaded, copy: Copy) -> bool:
    """Whether two URLs would have one name in the copy."""
    paths = [path for path, *_ in (*loaded.media_files(), *loaded.field_files.in_rows(loaded.rows))]
    urls = {files.without_signature(path): path for path in paths if files.is_http(path)}
    return len({copy.name_of(path) for path in urls.values()}) < len(urls)


def field_jobs(loaded: Loaded, copy: Copy, media: list[Job]) -> list[Job]:
    """The files of fields that must stay as they are, such as masks."""
    found = loaded.field_files.in_rows(loaded.rows)
    paths = dict.fromkeys(path for path, each, _ in found if not copy.recodes(each.column, path))
    jobs, recoded = [], {job.source for job in media if job.encoded}
    for path in paths:
        name = copy.name_of(path, encoded=False)
        if files.is_folder(path):
            frames = kinds.frames_among(files.listing(path).files)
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
    taken = {"path", *loaded.builder.files.names, *(x.column for x in loaded.field_files.fields)}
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

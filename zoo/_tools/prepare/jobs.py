"""Which files a copy needs."""

import os
from dataclasses import dataclass, field

from zoo._clip.media import SOUND_RATE
from zoo._clip.plan import WHOLE, Cut
from zoo._clip.prepared import Copy, is_encoded
from zoo._dataset.cells import names_in
from zoo._dataset.loaded import Loaded
from zoo.layouts._table import is_table
from zoo_core import OptionError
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
    sound_rate: int | None = None
    """If its sound is wanted."""
    text: str | None = None
    """What to write, if it is from no file."""
    cells_kept: tuple[str, ...] | None = None
    """For a Parquet file that holds media: the columns whose bytes stay in it."""


def media_jobs(loaded: Loaded, copy: Copy) -> list[Job]:
    """A video that only gives its sound is copied as it is."""
    jobs: dict[str, Job] = {}
    audio, for_sound = loaded.builder.additions.audio, loaded.videos(as_sound=True)
    only_sound = for_sound - loaded.videos(as_sound=False) if for_sound else set()
    is_planned = loaded.builder.media.keys() >= set(loaded.builder.files.names)
    for path, rows, row in loaded.media_files():
        name, has_crops = copy.name_of(path), "crop" in rows.names
        rate = max(audio.rate if audio else 0, SOUND_RATE * (path in for_sound)) or None
        encoded = is_encoded(path) and path not in only_sound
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


def other_jobs(loaded: Loaded, copy: Copy, under_root: list[str]) -> list[Job]:
    """Files that rows name, and those that the dataset's function may read: tables and small files."""
    root, rows = loaded.root, loaded.rows
    media = (*installed().extensions("readers"), *kinds.ANY, *_ARCHIVES)
    loose = [files.join(root, name) for name in under_root if not kinds.is_a(name, media)]
    paths = [
        path
        for path, version in zip(loose, files.versions(loose))
        if version and (is_table(path) or version.size <= _SMALL_BYTES)
    ]
    paths += [path for path in loaded.annotations if files.relative(path, root)]
    taken = {"path", *loaded.builder.files.names, *(x.column for x in loaded.field_files.fields)}
    for column in set(rows.names) - taken - set(loaded.builder.embedded):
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

"""What stands in a copy for shards, and for Parquet files that hold media."""

import json
import warnings
from collections.abc import Collection, Iterable
from dataclasses import replace

import pyarrow as pa

from zoo._clip.prepared import DATA, Copy
from zoo._dataset.request import Request
from zoo._tools.prepare.jobs import Job
from zoo._tools.prepare.metadata import as_json
from zoo.layouts._folder import Folder
from zoo.layouts._shards import IN_A_COPY, Reading, stored
from zoo_core import ZooWarning
from zoo_kit import files, parquet, tables


def files_under(request: Request, readings: list[Reading]) -> list[str]:
    """What the dataset's function may have read. Of a root that is a shard, that is in its rows."""
    if any(reading.shards == ["."] for reading in readings):
        return []
    with warnings.catch_warnings(action="ignore", category=ZooWarning):
        return Folder(request.pattern or request.root).walk()


def table_jobs(copy: Copy, readings: list[Reading]) -> list[Job]:
    """The copy's files lie in plain folders, so the rows that shards gave are written down."""
    if not readings:
        return []
    reading, own_name = readings[-1], files.name(copy.source)
    text = json.dumps(stored(reading, own_name), default=as_json)
    jobs = [Job("the shards", f"{DATA}/{IN_A_COPY}", text=text)]
    if reading.rows is None and reading.shards == ["."]:
        jobs.append(Job(copy.source, f"{DATA}/{own_name}"))
    return jobs


def without_media(jobs: Iterable[Job], kept: Collection[str]) -> list[Job]:
    """Marks the Parquet files that hold media. The cells of the columns `kept` stay in them."""
    return [
        replace(job, cells_kept=tuple(kept))
        if job.text is None and files.holds_files(job.source)
        else job
        for job in jobs
    ]


def slim_table(copy: Copy, job: Job) -> pa.Table:
    """Each file's name in place of its bytes: relative to the root, or else in full."""

    def named(path: str | None) -> str | None:
        if not path or not files.is_a_cell(path):
            return path
        return files.relative(path, copy.source) or files.without_credentials(path)

    table = parquet.read(job.source, in_place=True, other_than=job.cells_kept or ())
    for number, cells in enumerate(table.columns):
        if cells.type == pa.large_string():
            names = tables.strings(list(map(named, cells.to_pylist())))
            table = table.set_column(number, table.column_names[number], names)
    return table

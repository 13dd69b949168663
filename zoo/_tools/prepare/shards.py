"""What stands in a copy for shards, and for Parquet files that hold media."""

from collections.abc import Collection

import pyarrow as pa

from zoo._clip.prepared import DATA, Copy
from zoo._tools.prepare.jobs import Job
from zoo._tools.prepare.reduce import Reducer
from zoo.layouts._shards import IN_A_COPY, Reading, stored
from zoo_kit import files, parquet, tables


def table_jobs(copy: Copy, readings: list[Reading], reducer: Reducer) -> list[Job]:
    """The copy's files lie in plain folders, so the rows that shards gave are written down."""
    if not readings:
        return []
    reading, own_name = readings[-1], files.name(copy.source)
    if reading.rows is not None:
        reading = reading._replace(rows=reducer.of_frame(reading.rows))
    content = reducer.without_secrets(stored(reading, own_name))
    jobs = [Job("the shards", f"{DATA}/{IN_A_COPY}", content=content)]
    if reading.rows is None and reading.shards == ["."]:
        jobs.append(Job(copy.source, f"{DATA}/{own_name}"))
    return jobs


def slim_table(copy: Copy, source: str, embedded: Collection[str]) -> pa.Table:
    """A Parquet file with each file's name in place of its bytes, but for the columns `embedded`."""

    def named(path: str | None) -> str | None:
        if not path or not files.is_a_cell(path):
            return path
        return files.relative(path, copy.source) or files.without_credentials(path)

    if not files.holds_files(source):
        return parquet.read(source)
    table = parquet.read(source, in_place=True, other_than=embedded)
    for number, cells in enumerate(table.columns):
        if cells.type == pa.large_string():
            names = tables.strings(list(map(named, cells.to_pylist())))
            table = table.set_column(number, table.column_names[number], names)
    return table

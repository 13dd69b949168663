"""An archive's members in flat buffers, sorted by name, and the cache folder that keeps them."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterator

import pyarrow as pa

from zoo_kit.files._archives.members import Fault, Member, Scan
from zoo_kit.files._disk_cache import CacheEntry

MEMBERS, TEXTS = "members", "texts"
"""The two files of an index. Workers need only the first."""
_FORMAT = 3
"""Raise it with any change to what a scan finds, or to how that is stored."""
_AFTER_SLASH = chr(ord("/") + 1)


class Index:
    def __init__(self, table: pa.Table) -> None:
        self.table, self.names = table, table["name"].chunk(0)
        self._numbers = [table[name].chunk(0) for name in Member._fields]
        fault = json.loads(table.schema.metadata[b"fault"])
        self.fault = Fault(*fault) if fault else None

    def _place(self, name: str, start: int = 0) -> int:
        return bisect_left(self.names, name, start, key=lambda item: item.as_py())

    def find(self, name: str) -> Member | None:
        at = self._place(name)
        if at == len(self.names) or self.names[at].as_py() != name:
            return None
        return Member(*(column[at].as_py() for column in self._numbers))

    def span(self, folder: str) -> range:
        """The places of all that lies under a folder."""
        if not folder:
            return range(len(self.names))
        return range(self._place(f"{folder}/"), self._place(folder + _AFTER_SLASH))

    def under(self, folder: str) -> list[str]:
        span, skipped = self.span(folder), len(folder) + bool(folder)
        names: list[str] = self.names[span.start : span.stop].to_pylist()
        return [name[skipped:] for name in names] if skipped else names

    def entries(self, folder: str) -> Iterator[tuple[str, bool]]:
        """The names in a folder, and whether each is a folder. It jumps over what those hold."""
        span, prefix = self.span(folder), f"{folder}/" * bool(folder)
        at = span.start
        while at < span.stop:
            entry, slash, _ = self.names[at].as_py()[len(prefix) :].partition("/")
            yield entry, bool(slash)
            at = self._place(prefix + entry + _AFTER_SLASH, at) if slash else at + 1


def _tables(scan: Scan) -> dict[str, pa.Table]:
    fault = json.dumps(scan.finish())
    names = sorted(scan.members)
    members = [scan.members[name] for name in names]
    columns = {"name": pa.array(names, pa.large_string())}
    for number, field in enumerate(Member._fields):
        columns[field] = pa.array([member[number] for member in members], pa.int64())
    texts = pa.array([scan.texts.get(name) for name in names], pa.large_binary())
    return {MEMBERS: pa.table(columns, metadata={"fault": fault}), TEXTS: pa.table({"text": texts})}


def _entry(key: str, tag: str, part: str) -> CacheEntry:
    return CacheEntry(f"archive index {_FORMAT}, {part} of {key}", tag)


def is_cached(key: str, tag: str) -> bool:
    return _entry(key, tag, TEXTS).exists()  # It is written last.


def load(key: str, tag: str, part: str, scan: Callable[[], Scan]) -> pa.Table:
    """Read one table of an archive's index. If it is not cached, one process scans and others wait."""
    entry = _entry(key, tag, part)
    data = entry.read()
    if data is None:
        with _entry(key, tag, MEMBERS).locked():
            data = entry.read()
            if data is None:
                tables = _tables(scan())
                for name, table in tables.items():
                    _entry(key, tag, name).write(_serialized(table))
                return tables[part]
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()


def _serialized(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_batch(pa.record_batch([x.chunk(0) for x in table.columns], table.schema))
    return memoryview(sink.getvalue())

"""An archive's members in flat buffers, sorted by name, and the cache folder that keeps them."""

import json
import logging
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import pyarrow as pa

from zoo_kit.files._archives.members import Fault, Member, Scan
from zoo_kit.files._cache import cache_folder, locked, write_whole

_log = logging.getLogger("zoo")

MEMBERS, TEXTS = "members", "texts"
"""The two files of an index. Workers need only the first."""
_FOLDER = "archives-v2"
_WORTH_MAPPING = 2**17
"""A larger file is mapped, so that all processes share it."""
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


def _path(key: str, tag: str, part: str) -> Path:
    return cache_folder().joinpath(_FOLDER, key[:2], f"{key}.{tag}.{part}")


def is_kept(key: str, tag: str) -> bool:
    with suppress(OSError, RuntimeError):
        return _path(key, tag, TEXTS).exists()  # It is written last.
    return False


def load(key: str, tag: str, part: str, scan: Callable[[], Scan]) -> pa.Table:
    """`key` names the archive and `tag` its version. One process scans it, and the others wait."""
    with ExitStack() as stack:
        try:
            path = _path(key, tag, part)
            if (table := _read(path)) is None:
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(path.with_name(f"{key}.lock")))
                table = _read(path)
        except (OSError, RuntimeError) as error:
            _log.warning("the indexes of archives are not cached: %s", error)
            return _tables(scan())[part]
        if table is not None:
            return table
        tables = _tables(scan())
        try:
            for old in {*path.parent.glob(f"{key}.*.*")}:
                with suppress(PermissionError):  # Windows refuses while it is mapped.
                    old.unlink(missing_ok=True)
            for name, table in tables.items():
                _write(_path(key, tag, name), table)
        except OSError as error:
            _log.warning("the indexes of archives are not cached: %s", error)
        return tables[part]


def _write(path: Path, table: pa.Table) -> None:
    """Arrow's stream format, and then its checksum."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_batch(pa.record_batch([x.chunk(0) for x in table.columns], table.schema))
    data = sink.getvalue()
    write_whole(path, data, zlib.crc32(data).to_bytes(4))


def _read(path: Path) -> pa.Table | None:
    """`None` if it is absent or damaged."""
    try:
        with (pa.memory_map if path.stat().st_size > _WORTH_MAPPING else pa.OSFile)(
            str(path)
        ) as file:
            whole = file.read_buffer()
    except OSError:
        return None
    if len(whole) <= 4 or zlib.crc32(data := whole[:-4]).to_bytes(4) != whole[-4:].to_pybytes():
        return None
    return pa.ipc.open_stream(data).read_all()

"""An archive's members, sorted by name in Arrow buffers: how they are found, checked and cached."""

import json
import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import pyarrow as pa
import pyarrow.compute as pc

from zoo_kit.archives import Archive, Link, Member, names_need
from zoo_kit.errors import UNREACHABLE
from zoo_kit.files._backend import Ranges, range_file
from zoo_kit.files._disk_cache import CacheEntry
from zoo_kit.files._errors import AMBIGUOUS, CUT_OFF, LFS_CAUSE, Fault, is_damage, is_lfs_pointer
from zoo_kit.files._paths import HIDDEN, member_name

_VERSION = 3
"""Raise it with any change to what a scan finds, or to how that is stored."""
_AFTER_SLASH, _AFTER_DIGITS = chr(ord("/") + 1), chr(ord("9") + 1)

_TEXT_EXTENSIONS = (".txt", ".cls", ".json")
_LONGEST_TEXT, _MOST_TEXT = 2**16, 2**28
_MOST_LINKS = 8
_COMPARED_BYTES = 2**22
_LEADS_OUTSIDE = re.compile(r"(?:^|[/\\])\.\.(?:[/\\]|$)|^[./]*(?:[A-Za-z]:[/\\]|\\)")
_NEVER_DATA = re.compile(rf"{HIDDEN}|(?:^|/)(?:readme|licen[cs]e)(?:\.md|\.txt)?$", re.IGNORECASE)


class Index:
    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self._columns = {name: table[name].chunk(0) for name in table.column_names}
        self._names = self._columns["name"]
        fault = json.loads(table.schema.metadata[b"fault"])
        self.fault = Fault(*fault) if fault else None

    def __len__(self) -> int:
        return len(self._names)

    def _position(self, name: str, start: int = 0) -> int:
        return bisect_left(self._names, name, start, key=lambda item: item.as_py())

    def find(self, name: str) -> Member | None:
        """Return the member as its format gave it. One with an offset also gets its `record`."""
        position = self._position(name)
        if position == len(self) or self._names[position].as_py() != name:
            return self.find(name.replace("*/", "")) if "*/" in name else None
        row = {key: column[position].as_py() for key, column in self._columns.items()}
        if row["own_name"] is not None:
            name = row["own_name"].decode(errors="surrogateescape")
        offset = row["start"] if row["is_in_place"] else None
        record = range(row["start"], row["stop"])
        return Member(name, row["size"], offset, record, row["method"], row["checksum"])

    def span(self, folder: str) -> range:
        """The positions of all members under a folder.

        `walk.*` is a folder too. It holds `walk.000.jpg` as `000.jpg`, so that the numbered images
        of a WebDataset row can be read as a folder of frames.
        """
        if not folder:
            return range(len(self))
        prefix = self._prefix(folder)
        if prefix != f"{folder}/":
            return range(self._position(f"{prefix}0"), self._position(prefix + _AFTER_DIGITS))
        return range(self._position(prefix), self._position(folder + _AFTER_SLASH))

    def _prefix(self, folder: str) -> str:
        """Return what the names of a folder's members start with."""
        prefix = f"{folder}/" if folder else ""
        if folder.endswith("*") and self._position(prefix) == self._position(folder + _AFTER_SLASH):
            return folder.removesuffix("*")
        return prefix

    def names_under(self, folder: str) -> list[str]:
        names: list[str] = self._relative_names(folder).to_pylist()
        return names

    def table_under(self, folder: str, texts: pa.Array) -> pa.Table:
        span = self.span(folder)
        rows = slice(span.start, span.stop)
        columns = {"start": self._columns["start"][rows], "text": texts[rows]}
        return pa.table({"name": self._relative_names(folder), **columns})

    def _relative_names(self, folder: str) -> pa.Array:
        span = self.span(folder)
        names = self._names[span.start : span.stop]
        return pc.utf8_replace_slice(names, 0, len(self._prefix(folder)), "") if folder else names

    def entries(self, folder: str) -> Iterator[tuple[str, bool]]:
        """Yield the names in a folder, and whether each is a folder. It jumps over their content."""
        span = self.span(folder)
        prefix = self._prefix(folder)
        position = span.start
        while position < span.stop:
            entry, slash, _ = self._names[position].as_py()[len(prefix) :].partition("/")
            yield entry, bool(slash)
            if slash:
                position = self._position(prefix + entry + _AFTER_SLASH, position)
            else:
                position += 1


class CachedIndex:
    """The index of one version of an archive, in the cache folder.

    Its short texts are cached apart from its members, because workers need only the members.
    """

    def __init__(
        self,
        title: str,
        stamp: str,
        format: Archive,
        opened: Callable[[], AbstractContextManager[Ranges]],
    ) -> None:
        self._members = CacheEntry(f"archive members {_VERSION} of {title}", stamp)
        self._texts = CacheEntry(f"archive texts {_VERSION} of {title}", stamp)
        self._format = format
        self._opened = opened

    def exists(self) -> bool:
        return self._texts.exists()  # It is written last.

    def members(self) -> Index:
        return Index(self._read_or_scan(self._members))

    def texts(self) -> pa.Array:
        """For each member, its bytes if it is a short caption, label or JSON file, or else null."""
        return self._read_or_scan(self._texts)["text"].chunk(0)

    def _read_or_scan(self, entry: CacheEntry) -> pa.Table:
        data = entry.read()
        if data is None:
            with self._members.locked():  # One process scans, and the others wait for its result.
                data = entry.read()
                if data is None:
                    with self._opened() as ranges:
                        members, texts = _Scan(self._format, ranges).tables()
                    self._members.write(_serialized(members))
                    self._texts.write(_serialized(texts))
                    return members if entry is self._members else texts
        return pa.ipc.open_stream(pa.py_buffer(data)).read_all()


def _serialized(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_batch(pa.record_batch([x.chunk(0) for x in table.columns], table.schema))
    return memoryview(sink.getvalue())


class _Scan:
    """Runs a format's `scan`, and applies the rules for names and links that all formats share."""

    def __init__(self, format: Archive, ranges: Ranges) -> None:
        self._format = format
        self._read = ranges.read
        self._size = ranges.size
        self._file = range_file(ranges.read, ranges.size)
        self._members: dict[str, Member] = {}
        self._texts: dict[tuple[int | None, int | None], bytes] = {}
        """By offset and size, so that a link finds the text of its target."""
        self._damage: list[Fault] = []
        self._skipped: dict[str, list[str]] = defaultdict(list)
        """Names, by the reason."""
        self._repeated: list[str] = []
        self._names_encoding: str | None = None

    def tables(self) -> tuple[pa.Table, pa.Table]:
        """Return the table of members, and that of their texts."""
        items = self._items()
        encoding = self._format.encoding
        if encoding and names_need(encoding, (_as_bytes(item.name) for item in items)):
            self._names_encoding = encoding
        for item in items:
            if isinstance(item, Member):
                self._add(self._safe_name(item.name), item)
        self._add_links([item for item in items if isinstance(item, Link)])
        names = sorted(self._members)
        members = [self._members[name] for name in names]
        table = pa.table(_columns(names, members), metadata={"fault": json.dumps(self._fault())})
        texts = [self._texts.get((member.offset, member.size)) for member in members]
        return table, pa.table({"text": pa.array(texts, pa.large_binary())})

    def _items(self) -> list[Member | Link]:
        if is_lfs_pointer(self._file):
            self._damage.append(Fault(UNREACHABLE, LFS_CAUSE))
            return []
        items, room = [], _MOST_TEXT
        for item in self._scanned():
            if isinstance(item, Exception):
                self._damage.append(Fault.of(item, self._format.path))
                continue
            if isinstance(item, Member) and item.offset is not None:
                if item.size is None or min(item.offset, item.size) < 0:
                    raise ValueError(f"the offset or the size of {item.name!a:.200} is not valid")
                stop = item.offset + item.size
                if stop > self._size:
                    self._damage.append(Fault(CUT_OFF, f"it is cut off inside {item.name!a:.200}"))
                    continue
                # A text is read now, while a remote archive's nearby bytes are still cached.
                is_short = item.size <= min(_LONGEST_TEXT, room)
                if is_short and item.name.lower().endswith(_TEXT_EXTENSIONS):
                    self._texts[item.offset, item.size] = self._read(item.offset, stop)
                    room -= item.size
            items.append(item)
        return items

    def _scanned(self) -> Iterator[Member | Link | Exception]:
        try:
            yield from self._format.scan(self._file)
        except Exception as error:
            if not is_damage(error):
                raise
            yield error

    def _decoded(self, name: str) -> str:
        """Decode a name that is not UTF-8. Without an encoding, the byte 0xE9 becomes `%E9`."""
        if name.isascii():
            return name
        if self._names_encoding:
            return _as_bytes(name).decode(self._names_encoding, "replace")
        return re.sub("[\udc80-\udcff]", lambda match: f"%{ord(match[0]) & 0xFF:02X}", name)

    def _safe_name(self, name: str) -> str:
        """Return a name that cannot lead out of a folder that it is joined to, or "" to skip it."""
        name = self._decoded(name)
        if _LEADS_OUTSIDE.search(name):
            self._skipped["the name leads outside the archive"].append(name)
            return ""
        return member_name(name)

    def _add(self, name: str, member: Member) -> None:
        if not name:
            return
        earlier = self._members.get(name)
        if earlier and not _NEVER_DATA.search(name) and not self._are_copies(earlier, member):
            self._repeated.append(name)
        self._members[name] = member

    def _are_copies(self, one: Member, other: Member) -> bool:
        if one is other:
            return True
        if one.size is None or (one.size, one.checksum) != (other.size, other.checksum):
            return False
        if one.offset is None or other.offset is None:
            return one.checksum != 0 or one.size == 0
        for start in range(0, one.size, _COMPARED_BYTES):
            stop = min(start + _COMPARED_BYTES, one.size)
            first = self._read(one.offset + start, one.offset + stop)
            if first != self._read(other.offset + start, other.offset + stop):
                return False
        return True

    def _add_links(self, links: list[Link]) -> None:
        pairs = []
        for link in links:
            name, target = self._safe_name(link.name), self._decoded(link.target)
            if link.is_symbolic and target.startswith("/"):
                target = ".."  # No member has this name.
            elif link.is_symbolic:
                target = posixpath.join(posixpath.dirname(name), target)
            if name:
                pairs.append((name, member_name(target)))
        targets = dict(pairs)
        for name, target in pairs:
            for _ in range(_MOST_LINKS):
                if target not in self._members:
                    target = targets.get(target, target)
            if target in self._members:
                self._add(name, self._members[target])
            else:
                self._skipped["it is a link to no file in the archive"].append(name)

    def _fault(self) -> Fault | None:
        """Sum up all that is wrong with the archive."""
        if self._repeated:
            return Fault(
                AMBIGUOUS,
                f"{len(self._repeated):,} file(s) are hidden by a later member with the same name "
                f"and other content, such as {self._repeated[0]!a:.200}; pack them under different "
                "names, or unpack the archive to keep only the last of each",
            )
        faults = self._damage[:1]
        for reason, names in self._skipped.items():
            cause = f"{len(names):,} member(s), such as {names[0]!a:.200}, are skipped, as {reason}"
            faults.append(Fault("damaged", cause))
        return Fault(faults[0].kind, "; ".join(x.cause for x in faults)) if faults else None


def _as_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _columns(names: list[str], members: list[Member]) -> dict[str, pa.Array]:
    own_names: list[bytes | None] = []
    starts, stops = [], []
    for name, member in zip(names, members):
        if member.offset is None:
            # The format may look the member up by the name that it gave.
            own_names.append(None if member.name == name else _as_bytes(member.name))
            starts.append(member.record.start)
            stops.append(member.record.stop)
        else:
            own_names.append(None)
            starts.append(member.offset)
            stops.append(member.offset + (member.size or 0))
    return {
        "name": pa.array(names, pa.large_string()),
        "own_name": pa.array(own_names, pa.large_binary()),
        "size": pa.array([x.size for x in members], pa.int64()),
        "start": pa.array(starts, pa.int64()),
        "stop": pa.array(stops, pa.int64()),
        "is_in_place": pa.array([x.offset is not None for x in members], pa.bool_()),
        "method": pa.array([x.method for x in members], pa.int64()),
        "checksum": pa.array([x.checksum for x in members], pa.uint64()),
    }

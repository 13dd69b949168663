"""An archive's members, sorted by name in Arrow buffers, and the scan that finds and checks them."""

import json
import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from zoo_kit.archives import Archive, Link, Member, names_need
from zoo_kit.errors import UNREACHABLE, CutOff, is_damage
from zoo_kit.files._access import AMBIGUOUS, Fault
from zoo_kit.files._backend import LFS_CAUSE, Ranges, is_lfs_pointer
from zoo_kit.files._paths import HIDDEN, member_name

_AFTER_SLASH, _AFTER_DIGITS = chr(ord("/") + 1), chr(ord("9") + 1)

_TEXT_EXTENSIONS = (".txt", ".cls", ".json")
_LONGEST_TEXT, _MOST_TEXT = 2**16, 2**28
_MOST_LINKS = 8
_COMPARED_BYTES = 2**22
_LEADS_OUTSIDE = re.compile(r"(?:^|[/\\])\.\.(?:[/\\]|$)|^[./]*(?:[A-Za-z]:[/\\]|\\)")
_NEVER_DATA = re.compile(rf"{HIDDEN}|(?:^|/)(?:readme|licen[cs]e)(?:\.md|\.txt)?$", re.IGNORECASE)


class MemberIndex:
    """Finds the members in the bytes that a scan has given, without copying those."""

    def __init__(self, data: memoryview) -> None:
        batch = _deserialized(data)
        self._columns = dict(zip(batch.schema.names, batch.columns))
        self._names = self._columns["name"]
        fault = json.loads(batch.schema.metadata[b"fault"])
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

    def table_under(self, folder: str, texts: memoryview) -> pa.Table:
        span = self.span(folder)
        rows = slice(span.start, span.stop)
        columns = {
            "start": self._columns["start"][rows],
            "text": _deserialized(texts)["text"][rows],
        }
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


class ArchiveScan:
    """Runs a format's `scan`, and applies the rules for names and links that all formats share."""

    def __init__(self, format: Archive, ranges: Ranges) -> None:
        self._format = format
        self._read = ranges.read
        self._size = ranges.size
        self._file = ranges.file()
        self._members: dict[str, Member] = {}
        self._texts: dict[tuple[int | None, int | None], bytes] = {}
        """By offset and size, so that a link finds the text of its target."""
        self._damage: list[Fault] = []
        self._skipped: dict[str, list[str]] = defaultdict(list)
        """Names, by the reason."""
        self._repeated: list[str] = []
        self._names_encoding: str | None = None

    def run(self) -> dict[str, memoryview]:
        """Return the bytes to cache: the "members", and the short "texts" that some of them hold."""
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
        texts = [self._texts.get((member.offset, member.size)) for member in members]
        return {
            "members": _serialized(_columns(names, members), fault=json.dumps(self._fault())),
            "texts": _serialized({"text": pa.array(texts, pa.large_binary())}),
        }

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
                    cause = f"it is cut off inside {item.name!a:.200}"
                    self._damage.append(Fault(CutOff.kind, cause))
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
    # A format may look a member that has no offset up by the name that it gave.
    own_names = [
        _as_bytes(member.name) if member.offset is None and member.name != name else None
        for name, member in zip(names, members)
    ]
    starts = [x.record.start if x.offset is None else x.offset for x in members]
    stops = [x.record.stop if x.offset is None else x.offset + (x.size or 0) for x in members]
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


def _serialized(columns: dict[str, pa.Array], **metadata: str) -> memoryview:
    batch = pa.record_batch(list(columns.values()), list(columns), metadata=metadata)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return memoryview(sink.getvalue())


def _deserialized(data: memoryview) -> pa.RecordBatch:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch()

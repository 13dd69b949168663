"""The folder of an export: the files that a writer names, and the pieces that those are made of.

A piece is made in a hidden folder, and stays there only until a file holds its bytes. The journal
says where in which file those are, so a later run takes them from there.
"""

import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from zoo._stored.job import Job
from zoo._stored.results import JournalLine, Results, new_staging, staged_files, writing
from zoo_core import PluginError
from zoo_kit.writers import File, Media

COMMAND = "export"
WORK = ".zoo-export"
"""All of the job's own files are hidden, so that no tool takes them for data."""
PIECES = "pieces"
_JOURNAL = ".zoo-job-files.jsonl"
_CHUNK_BYTES = 2**22


class Folder(Results):
    """The exported files. A record's value has the offset of each piece in it, by its digest."""

    def __init__(self, root: str) -> None:
        super().__init__(COMMAND, root, ())
        self._journal = self.root / _JOURNAL
        self._holders: dict[str, set[str]] = defaultdict(set)
        """By digest, the files that hold a piece."""
        self._needed: dict[str, tuple[Path, Media]] = {}
        """By digest, the pieces of this run, each with its path for when no file holds it."""

    def write_journal(self, records: dict[str, JournalLine]) -> None:
        self.write(_JOURNAL, b"".join(records[name].line() for name in sorted(records)))

    def drop_damaged(self) -> None:
        """Remove the files that are not as they were written, and learn what the others hold."""
        for record in list(self.records.values()):
            if self.is_intact(record):
                self._remember(record)
            else:
                self._remove(record.name)
        self.write_journal(self.records)

    def holds(self, digest: str) -> bool:
        return bool(self._holders.get(digest))

    def media(self, record: JournalLine) -> Media:
        """Return the piece that a record of `Pieces` stands for, and keep it through this run."""
        ((name, (size, digest)),) = record.files.items()
        media = Media(PurePosixPath(name).suffix, size, digest, partial(self._read, digest))
        self._needed.setdefault(digest, (self.root / WORK / name, media))
        return media

    def publish(self, wanted: Iterable[File], writer: object) -> int:
        """Make these the folder's files, and return their bytes. Unchanged ones are not touched."""
        names: set[str] = set()
        for file in wanted:
            check_file(file, names, writer)
            names.add(file.name)
            key = _key(file)
            if file.name not in self.records or self.records[file.name].key != key:
                with writing(COMMAND, self.root / file.name):
                    self._publish(file, key)
        for name in self.records.keys() - names:
            self._remove(name)
        self.write_journal(self.records)
        return sum(record.files[name][0] for name, record in self.records.items())

    def _publish(self, file: File, key: str) -> None:
        staging = new_staging(self.root)
        offsets = self._assemble(file, staging / file.name)
        record = JournalLine(file.name, key, [], [], staged_files(staging), offsets)
        self._release(file.name, successor=record)
        self._remember(self.commit(record, staging))
        for digest in offsets:
            self._needed[digest][0].unlink(missing_ok=True)

    def _assemble(self, file: File, path: Path) -> dict[str, int]:
        """Write a file's parts, and return the offsets of its pieces."""
        path.parent.mkdir(parents=True, exist_ok=True)
        match file.parts:
            case [Media(digest=digest)]:
                with suppress(OSError):  # The piece may be in a file, or there may be no links.
                    os.link(self._needed[digest][0], path)
                    return {digest: 0}
        offsets = {}
        with path.open("wb") as out:
            for part in file.parts:
                if isinstance(part, Media):
                    offsets[part.digest] = out.tell()
                    out.writelines(self._chunks(part.digest))
                else:
                    out.write(part)
        return offsets

    def _release(self, name: str, successor: JournalLine | None = None) -> None:
        """Forget a file. If it has a successor, first take out the needed pieces that would be lost."""
        for digest in self.records[name].value if name in self.records else ():
            is_lost = self._holders[digest] == {name} and digest in self._needed
            if successor and is_lost and digest not in successor.value:
                path, media = self._needed[digest]
                staging = new_staging(self.root)
                self._assemble(File(path.name, [media]), staging / path.name)
                path.parent.mkdir(parents=True, exist_ok=True)
                (staging / path.name).replace(path)
                shutil.rmtree(staging)
            self._holders[digest].discard(name)
        self.records.pop(name, None)

    def _remember(self, record: JournalLine) -> None:
        self.records[record.name] = record
        for digest in record.value:
            self._holders[digest].add(record.name)

    def _remove(self, name: str) -> None:
        self._release(name)
        with writing(COMMAND, self.root / name):
            if _is_inside(name):  # The journal may have come from elsewhere.
                (self.root / name).unlink(missing_ok=True)
                for parent in PurePosixPath(name).parents[:-1]:
                    with suppress(OSError):
                        (self.root / parent).rmdir()

    def _chunks(self, digest: str) -> Iterator[bytes]:
        (path, media), offset = self._needed[digest], 0
        if self.holds(digest):
            name = min(self._holders[digest])
            path, offset = self.root / name, self.records[name].value[digest]
        with path.open("rb") as file:
            file.seek(offset)
            for left in range(media.size, 0, -_CHUNK_BYTES):
                yield file.read(min(left, _CHUNK_BYTES))

    def _read(self, digest: str) -> bytes:
        return b"".join(self._chunks(digest))


class Pieces(Job):
    """The job that makes the pieces. One that an exported file holds counts as stored."""

    folder: Folder

    def is_intact(self, record: JournalLine) -> bool:
        return self._is_held(record) or super().is_intact(record)

    def _is_held(self, record: JournalLine) -> bool:
        return all(self.folder.holds(digest) for _, digest in record.files.values())

    def drop_second_copies(self) -> None:
        """Remove the files of the pieces that are in an exported file."""
        for record in filter(self._is_held, self.records.values()):
            for name in record.files:
                (self.root / name).unlink(missing_ok=True)


def check_file(file: File, earlier: set[str], writer: object) -> None:
    """Refuse what a writer gave, unless it is a new file inside the export."""
    if not isinstance(file, File) or not all(isinstance(x, bytes | Media) for x in file.parts):
        raise PluginError(f"{writer} gave {file!r:.80}, not a File with a list of bytes and Media")
    if not _is_inside(file.name) or file.name in earlier:
        raise PluginError(
            f"{writer} gave the name {file.name!r}, which is repeated, hidden or outside the export"
        )


def _is_inside(name: str) -> bool:
    is_visible = all(part and not part.startswith(".") for part in name.split("/"))
    return is_visible and "\\" not in name and ":" not in name


def _key(file: File) -> str:
    """A digest of a file's content, for which no piece is read."""
    hasher = hashlib.sha256()
    for part in file.parts:
        hasher.update(part.digest.encode() if isinstance(part, Media) else part)
    return hasher.hexdigest()[:32]

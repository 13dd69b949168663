"""A local folder of results, with a journal of those that are finished.

A result is committed atomically, so a kill or a full disk loses only what was not committed yet.
"""

import json
import os
import shutil
import tempfile
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from zoo_core import OptionError, ZooError
from zoo_kit import files
from zoo_kit.errors import describe

COMMIT_SECONDS = 30
"""A process that gathers small results commits them this often."""
JOURNAL = "zoo-job.jsonl"
_JOURNAL_OF_RANK = ".zoo-job-{}.jsonl"
"""Each further rank has a journal of its own, as appending to one file is unsafe over a network."""
_LOCK = ".lock"
_SCRATCH = ".unfinished"


class CannotWrite(ZooError, OSError):
    """The folder of results cannot be written, so the job stops."""


@dataclass(frozen=True)
class JournalLine:
    """A finished result. It is one line of the journal."""

    name: str
    key: str
    stamps: list[str | None]
    """For each source, the stamp of its fingerprint, if that is reliable."""
    hashes: list[str | None]
    """For each source, the hash of its content. A URL has none, as that would fetch it twice."""
    files: dict[str, list[Any]]
    """The size and the hash of each file that the task wrote."""
    value: Any
    """What the job's function returned."""

    def line(self) -> bytes:
        return json.dumps(vars(self)).encode() + b"\n"


def other_data_in(root: str) -> list[str]:
    """What a folder holds, apart from the traces of a job that stopped before its first write."""
    if not os.path.lexists(root):
        return []
    names = os.listdir(root) if os.path.isdir(root) else [root]
    return sorted(set(names) - {_LOCK, _SCRATCH, "lost+found"})


class Results:
    """The results under `root`, as one process sees them.

    `command` is what messages call the run. `folders` are the subfolders of `root` that belong to
    it; it removes nothing elsewhere. Only rank 0 takes the lock and removes files. While it holds
    the lock, the other ranks may read the journal and commit.
    """

    def __init__(self, command: str, root: str, folders: Collection[str], rank: int = 0) -> None:
        self.root = Path(root)
        self.records: dict[str, JournalLine] = {}
        self._command = command
        self._folders = folders
        self._journal = self.root / (_JOURNAL_OF_RANK.format(rank) if rank else JOURNAL)
        self._journal_time = 0
        self._written: set[str] = set()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out of the folder. Call all other methods inside this block."""
        with writing(self._command, self.root):
            self.root.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.root / _LOCK)
            with suppress(filelock.Timeout):
                lock.acquire(timeout=5)
        if not lock.is_locked:
            raise OptionError(f"another {self._command} is writing to {self.root}")
        try:
            with writing(self._command, self.root):  # The run before removes it as it ends.
                (self.root / _SCRATCH).mkdir(exist_ok=True)
            self.read_journal()
            yield
        finally:
            shutil.rmtree(self.root / _SCRATCH, ignore_errors=True)
            lock.release()

    def new_mark(self) -> str:
        """Leave a mark until the run ends, by which another process knows the same folder."""
        with writing(self._command, self.root):
            return new_staging(self.root).name

    def has_mark(self, mark: str) -> bool:
        return (self.root / _SCRATCH / mark).exists()

    def read_journal(self) -> None:
        for path in (self.root / JOURNAL, *self._journals_of_ranks()):
            with suppress(FileNotFoundError), open(path, "rb") as journal:
                self._journal_time = self._journal_time or os.fstat(journal.fileno()).st_mtime_ns
                for line in journal:
                    with suppress(ValueError, TypeError):  # A kill may have cut a line short.
                        record = JournalLine(**json.loads(line))
                        self.records[record.name] = record

    def _journals_of_ranks(self) -> list[Path]:
        return sorted(self.root.glob(_JOURNAL_OF_RANK.format("*")))

    def is_intact(self, record: JournalLine) -> bool:
        """Whether a result's files are as they were committed."""
        for name, (size, content) in record.files.items():
            path = self.root / name
            try:
                status = path.stat()
            except OSError:
                return False
            was_touched = status.st_ctime_ns >= self._journal_time
            if status.st_size != size or (was_touched and hash_if_readable(str(path)) != content):
                return False
        return True

    def write(self, name: str, data: bytes) -> None:
        """Atomically write a file that every run makes anew, such as a table of the results."""
        scratch, target = self.root / _SCRATCH / "file", self.root / name
        with writing(self._command, target):
            scratch.write_bytes(data)
            _sync(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            scratch.replace(target)
        self._written.add(name)

    def add(self, name: str, value: Any, contents: dict[str, bytes]) -> JournalLine:
        """Commit a result that this process has made. `contents` has its files by name.

        A name must stand for its bytes, as a file that is in use may be replaced.
        """
        with writing(self._command, self.root):
            staging = new_staging(self.root)
            for file, data in contents.items():
                (staging / file).parent.mkdir(parents=True, exist_ok=True)
                (staging / file).write_bytes(data)
            record = JournalLine(name, "", [], [], staged_files(staging), value)
            self._move_in(record, staging)
        return record

    def commit(self, record: JournalLine, staging: Path) -> JournalLine:
        """Move a result's files into place. A kill at any step leaves no record with an older file."""
        with writing(self._command, self.root / record.name):
            for name in record.files:
                (self.root / name).unlink(missing_ok=True)
            self._move_in(record, staging)
        return record

    def _move_in(self, record: JournalLine, staging: Path) -> None:
        with open(self._journal, "ab") as journal:
            journal.write(record.line())
        for name in record.files:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(self.root / name)
        shutil.rmtree(staging)

    def write_journal(self, records: dict[str, JournalLine]) -> None:
        """Make these records the one journal."""
        self.write(JOURNAL, b"".join(records[name].line() for name in sorted(records)))
        with writing(self._command, self.root):
            for journal in self._journals_of_ranks():
                journal.unlink()

    def keep_only(self, records: dict[str, JournalLine]) -> None:
        """Make these records the journal, and remove the files that nothing names."""
        self.write_journal(records)
        names = self._written.union(*(record.files for record in records.values()))
        wanted = {self.root / name for name in names}
        by_spelling = {_folded(path): path for path in wanted}

        def is_wanted(path: Path) -> bool:
            if path in wanted:
                return True
            # Some file systems list a name in another case or Unicode form than it was written in.
            twin = by_spelling.get(_folded(path))
            return twin is not None and path.lstat() == twin.lstat()

        with writing(self._command, self.root):
            for top in self._folders:
                for folder, _, found in os.walk(self.root / top, topdown=False):
                    for name in found:
                        if not is_wanted(Path(folder, name)):
                            Path(folder, name).unlink()
                    if not os.listdir(folder):
                        os.rmdir(folder)


def new_staging(root: Path) -> Path:
    """Make the folder in which a result's files stay until they are committed."""
    return Path(tempfile.mkdtemp(dir=root / _SCRATCH))


def staged_files(staging: Path) -> dict[str, list[Any]]:
    """Flush a result's files to the disk, and return the size and the hash of each by its name."""
    found = {}
    for path in sorted(path for path in staging.rglob("*") if path.is_file()):
        _sync(path)
        name = path.relative_to(staging).as_posix()
        found[name] = [path.stat().st_size, hash_if_readable(str(path))]
    return found


def hash_if_readable(path: str) -> str | None:
    """The hash of a local file. If a source cannot be read, its task will say why."""
    if files.is_url(path):
        return None
    with suppress(OSError, ZooError):
        return files.content_hash(path)
    return None


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _folded(path: Path) -> str:
    return unicodedata.normalize("NFC", str(path)).casefold()


@contextmanager
def writing(command: str, path: Path) -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except OSError as error:
        raise CannotWrite(
            f"cannot write {path}: {describe(error)}. Make room or fix the folder, and run the same "
            f"{command} again; finished files are kept"
        ) from None

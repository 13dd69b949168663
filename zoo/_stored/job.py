"""The incremental job, which brings a folder of results up to date with their sources.

A job is given all of its tasks at every run. It skips those whose stored result is still valid, runs
the others on workers, commits each result atomically, and removes what is no longer named. So the
folder ends up as a first run would leave it, whatever earlier runs did and wherever they stopped.
"""

import hashlib
import json
import os
import shutil
import tempfile
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import filelock

from zoo._processes.parallel import Runner
from zoo._processes.worker import WorkerLost
from zoo._rows.problems import Problem, problem_with
from zoo_core import DecodeError, MetadataError, OptionError, ZooError
from zoo_kit import files
from zoo_kit.errors import describe

Work = TypeVar("Work")

JOURNAL = "zoo-job.jsonl"
_LOCK = ".lock"
_SCRATCH = ".unfinished"
_VERSION = 1
"""It is part of every key, so the records of another version count as out of date."""
_SOURCES_COMPARED = 8


class CannotWrite(ZooError, OSError):
    """The folder of results cannot be written, so the job stops."""


@dataclass(frozen=True)
class Task(Generic[Work]):
    name: str
    """Identifies the result from run to run. It must not depend on where the sources are."""
    sources: tuple[str, ...]
    """The files, or folders of frames, that the result is made from."""
    options: Any
    """Everything else that the result depends on, as plain data for JSON."""
    work: Work
    """The argument for the job's function."""

    @property
    def blamed_path(self) -> str:
        """The path that a failure of the task is reported under."""
        return self.sources[0] if self.sources else self.name

    @property
    def key(self) -> str:
        text = json.dumps([_VERSION, self.options], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class JournalLine:
    """A finished task. It is one line of the journal."""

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
        return json.dumps(asdict(self)).encode() + b"\n"


def other_data_in(root: str) -> list[str]:
    """What a folder holds, apart from the traces of a job that stopped before its first write."""
    if not os.path.lexists(root):
        return []
    names = os.listdir(root) if os.path.isdir(root) else [root]
    return sorted(set(names) - {_LOCK, _SCRATCH, "lost+found"})


class Job:
    """One run on the local folder `root`.

    `command` is what messages call the job. `folders` are the subfolders of `root` that belong to
    it; it removes nothing elsewhere. Sources are read with the `settings` for URLs.
    """

    def __init__(
        self, command: str, root: str, folders: Collection[str], settings: files.Settings | None
    ) -> None:
        self._command = command
        self._root = Path(root)
        self._folders = folders
        self._settings = settings
        self._records: dict[str, JournalLine] = {}
        self._journal_time = 0
        self._written: set[str] = set()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out of the folder. Call all other methods inside this block."""
        with _writing(self._command, self._root):
            (self._root / _SCRATCH).mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self._root / _LOCK)
            with suppress(filelock.Timeout):
                lock.acquire(timeout=5)
        if not lock.is_locked:
            raise OptionError(f"another {self._command} is writing to {self._root}")
        try:
            self._read_journal()
            yield
        finally:
            shutil.rmtree(self._root / _SCRATCH, ignore_errors=True)
            lock.release()

    def has_seen_sources_of(self, tasks: Sequence[Task[Any]]) -> bool:
        """Whether the stored results come from the same files, which may have moved since."""
        known = [task for task in tasks if task.name in self._records][:_SOURCES_COMPARED]
        return bool(self._with_same_sources(known, self._stamps(known)))

    def run(
        self,
        function: Callable[[Work, Path], Any],
        tasks: Sequence[Task[Work]],
        runner: Runner,
        is_valid: Callable[[Work, Any], bool] = lambda work, value: True,
    ) -> tuple[dict[str, JournalLine], list[Problem]]:
        """Do the tasks that need doing. Return the records by name, and the unreadable sources.

        `function(work, folder)` writes a task's files into an empty folder, under the names that
        they are to have in the root, and returns plain data. `is_valid(work, value)` may reject a
        stored value for a reason that the task's options cannot express.
        """
        stamps = self._stamps(tasks)
        stored = [task for task in tasks if self._is_stored(task)]
        stored = [task for task in stored if is_valid(task.work, self._records[task.name].value)]
        done = self._with_same_sources(stored, stamps)
        # A source that cannot be reached just now may well be unchanged, so its result stays.
        unknown = [task.name for task in stored if None in stamps[task.name]]
        self._keep_only({name: self._records[name] for name in unknown} | done)

        pending = [(task, stamps[task.name]) for task in tasks if task.name not in done]
        staged = partial(_run_staged, function, self._command, self._root, self._settings)
        problems = []
        with closing(runner.each(staged, pending, skipped=len(done))) as results:
            for position, result in results:
                task, _ = pending[position]
                if isinstance(result, WorkerLost):
                    problems.append(problem_with(task.blamed_path, result.kind, result.cause))
                elif isinstance(result, Problem):
                    problems.append(result)
                else:
                    done[task.name] = self._commit(*result)
        self._records = done
        return done, sorted(problems)

    def write(self, name: str, data: bytes) -> None:
        """Atomically write a file that every run makes anew, such as a table of the results."""
        scratch, target = self._root / _SCRATCH / "file", self._root / name
        with _writing(self._command, target):
            scratch.write_bytes(data)
            _sync(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            scratch.replace(target)
        self._written.add(name)

    def remove_leftovers(self) -> None:
        """Remove the results of tasks that have failed. Call it once the run counts as a success."""
        self._keep_only(self._records)

    def _read_journal(self) -> None:
        with suppress(FileNotFoundError), open(self._root / JOURNAL, "rb") as journal:
            self._journal_time = os.fstat(journal.fileno()).st_mtime_ns
            for line in journal:
                with suppress(ValueError, TypeError):  # A kill may have cut the last line short.
                    record = JournalLine(**json.loads(line))
                    self._records[record.name] = record

    def _stamps(self, tasks: Sequence[Task[Any]]) -> dict[str, list[str | None]]:
        """For each task's name, the stamps that its sources have now."""
        paths = list(dict.fromkeys(path for task in tasks for path in task.sources))
        with files.access(self._settings):
            fingerprints = files.fingerprints(paths)
        found = {path: x.stamp for path, x in zip(paths, fingerprints) if x and x.is_reliable}
        return {task.name: [found.get(path) for path in task.sources] for task in tasks}

    def _is_stored(self, task: Task[Any]) -> bool:
        """Whether the task was done with the same options, and its files are as it left them."""
        record = self._records.get(task.name)
        if record is None or record.key != task.key:
            return False
        for name, (size, content) in record.files.items():
            path = self._root / name
            try:
                status = path.stat()
            except OSError:
                return False
            was_touched = status.st_ctime_ns >= self._journal_time
            if status.st_size != size or (was_touched and _hash_if_readable(str(path)) != content):
                return False
        return True

    def _with_same_sources(
        self, tasks: Sequence[Task[Any]], stamps: dict[str, list[str | None]]
    ) -> dict[str, JournalLine]:
        """The records of the tasks whose sources are unchanged, with their present stamps.

        A new stamp may only mean that a file was copied or touched, so then its content decides.
        """
        doubts: dict[str, list[tuple[str, str]]] = {}
        for task in tasks:
            record = self._records[task.name]
            sources = zip(task.sources, stamps[task.name], record.stamps, record.hashes)
            changed = [(path, old) for path, now, then, old in sources if not now or now != then]
            comparable = [(path, old) for path, old in changed if old]
            if len(task.sources) == len(record.stamps) and comparable == changed:
                doubts[task.name] = comparable
        paths = list({path for pairs in doubts.values() for path, _ in pairs})
        with files.access(self._settings):
            hashes = dict(zip(paths, files.each(_hash_if_readable, paths, threads=True)))
        return {
            name: replace(self._records[name], stamps=stamps[name])
            for name, pairs in doubts.items()
            if all(hashes[path] == old for path, old in pairs)
        }

    def _commit(self, record: JournalLine, staging: Path) -> JournalLine:
        """Move a task's files into place. A kill at any step leaves no record with an older file."""
        with _writing(self._command, self._root / record.name):
            for name in record.files:
                (self._root / name).unlink(missing_ok=True)
            with open(self._root / JOURNAL, "ab") as journal:
                journal.write(record.line())
            for name in record.files:
                (self._root / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(self._root / name)
            shutil.rmtree(staging)
        return record

    def _keep_only(self, records: dict[str, JournalLine]) -> None:
        """Make these records the journal, and remove the job's files that nothing names."""
        self.write(JOURNAL, b"".join(records[name].line() for name in sorted(records)))
        names = self._written.union(*(record.files for record in records.values()))
        wanted = {self._root / name for name in names}
        by_spelling = {_folded(path): path for path in wanted}

        def is_wanted(path: Path) -> bool:
            if path in wanted:
                return True
            # Some file systems list a name in another case or Unicode form than it was written in.
            twin = by_spelling.get(_folded(path))
            return twin is not None and path.lstat() == twin.lstat()

        with _writing(self._command, self._root):
            for top in self._folders:
                for folder, _, found in os.walk(self._root / top, topdown=False):
                    for name in found:
                        if not is_wanted(Path(folder, name)):
                            Path(folder, name).unlink()
                    if not os.listdir(folder):
                        os.rmdir(folder)


def _run_staged(
    function: Callable[[Any, Path], Any],
    command: str,
    root: Path,
    settings: files.Settings | None,
    pending: tuple[Task[Any], list[str | None]],
) -> tuple[JournalLine, Path] | Problem:
    """Run one task in a worker. Its files stay in a folder of their own until they are committed."""
    task, stamps = pending
    with files.access(settings, reads_media=True), _writing(command, root / task.name):
        staging = Path(tempfile.mkdtemp(dir=root / _SCRATCH))
        try:
            # The hashes come first, so that a source that changes meanwhile is redone next time.
            hashes = [_hash_if_readable(path) for path in task.sources]
            value = json.loads(json.dumps(function(task.work, staging)))
        except (DecodeError, MetadataError) as error:
            shutil.rmtree(staging)
            return Problem.of(task.blamed_path, error)
        written = {}
        for path in sorted(path for path in staging.rglob("*") if path.is_file()):
            _sync(path)
            name = path.relative_to(staging).as_posix()
            written[name] = [path.stat().st_size, _hash_if_readable(str(path))]
    return JournalLine(task.name, task.key, stamps, hashes, written, value), staging


def _hash_if_readable(path: str) -> str | None:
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
def _writing(command: str, path: Path) -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except OSError as error:
        raise CannotWrite(
            f"cannot write {path}: {describe(error)}. Make room or fix the folder, and run the same "
            f"{command} again; finished files are kept"
        ) from None

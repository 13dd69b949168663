"""The incremental job, which brings a folder of results up to date with their sources.

A job is given all of its tasks at every run. It skips those whose stored result is still valid, runs
the others on workers, commits each result atomically, and removes what is no longer named. So the
folder ends up as a first run would leave it, whatever earlier runs did and wherever they stopped.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from zoo._processes.parallel import Runner
from zoo._processes.worker import WorkerLost
from zoo._rows.problems import Problem, problem_with
from zoo._stored.results import (
    JournalLine,
    Results,
    hash_if_readable,
    new_staging,
    staged_files,
    writing,
)
from zoo_core import DecodeError, MetadataError
from zoo_kit import files
from zoo_kit.errors import is_files_fault

Work = TypeVar("Work")

_VERSION = 1
"""It is part of every key, so the records of another version count as out of date."""
_SOURCES_COMPARED = 8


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


class Job(Results):
    """One run on the local folder `root`. Sources are read with the `settings` for URLs."""

    def __init__(
        self, command: str, root: str, folders: Collection[str], settings: files.Settings | None
    ) -> None:
        super().__init__(command, root, folders)
        self._settings = settings

    def has_seen_sources_of(self, tasks: Sequence[Task[Any]]) -> bool:
        """Whether the stored results come from the same files, which may have moved since."""
        known = [task for task in tasks if task.name in self.records][:_SOURCES_COMPARED]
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
        stored = [task for task in stored if is_valid(task.work, self.records[task.name].value)]
        done = self._with_same_sources(stored, stamps)
        # A source that cannot be reached just now may well be unchanged, so its result stays.
        unknown = [task.name for task in stored if None in stamps[task.name]]
        self.keep_only({name: self.records[name] for name in unknown} | done)

        pending = [(task, stamps[task.name]) for task in tasks if task.name not in done]
        staged = partial(_run_staged, function, self._command, self.root, self._settings)
        problems = []
        with closing(runner.each(staged, pending, skipped=len(done))) as results:
            for position, result in results:
                task, _ = pending[position]
                if isinstance(result, WorkerLost):
                    problems.append(problem_with(task.blamed_path, result.kind, result.cause))
                elif isinstance(result, Problem):
                    problems.append(result)
                else:
                    done[task.name] = self.commit(*result)
        self.records = done
        return done, sorted(problems)

    def remove_leftovers(self) -> None:
        """Remove the results of tasks that have failed. Call it once the run counts as a success."""
        self.keep_only(self.records)

    def _stamps(self, tasks: Sequence[Task[Any]]) -> dict[str, list[str | None]]:
        """For each task's name, the stamps that its sources have now."""
        paths = list(dict.fromkeys(path for task in tasks for path in task.sources))
        with files.access(self._settings):
            fingerprints = files.fingerprints(paths)
        found = {path: x.stamp for path, x in zip(paths, fingerprints) if x and x.is_reliable}
        return {task.name: [found.get(path) for path in task.sources] for task in tasks}

    def _is_stored(self, task: Task[Any]) -> bool:
        """Whether the task was done with the same options, and its files are as it left them."""
        record = self.records.get(task.name)
        return record is not None and record.key == task.key and self.is_intact(record)

    def _with_same_sources(
        self, tasks: Sequence[Task[Any]], stamps: dict[str, list[str | None]]
    ) -> dict[str, JournalLine]:
        """The records of the tasks whose sources are unchanged, with their present stamps.

        A new stamp may only mean that a file was copied or touched, so then its content decides.
        """
        doubts: dict[str, list[tuple[str, str]]] = {}
        for task in tasks:
            record = self.records[task.name]
            sources = zip(task.sources, stamps[task.name], record.stamps, record.hashes)
            changed = [(path, old) for path, now, then, old in sources if not now or now != then]
            comparable = [(path, old) for path, old in changed if old]
            if len(task.sources) == len(record.stamps) and comparable == changed:
                doubts[task.name] = comparable
        paths = list({path for pairs in doubts.values() for path, _ in pairs})
        with files.access(self._settings):
            hashes = dict(zip(paths, files.each(hash_if_readable, paths, threads=True)))
        return {
            name: replace(self.records[name], stamps=stamps[name])
            for name, pairs in doubts.items()
            if all(hashes[path] == old for path, old in pairs)
        }


def refuse_outside_failures(command: str, out: str, problems: list[Problem], missing: str) -> None:
    """Stop unless each problem is the file's own fault, as only that may cost the results its rows.

    `missing` is that option of the dataset.
    """
    # A file that was there a moment ago has gone with its disk, or is being moved.
    was_there = missing != "unchecked"
    failures = [
        x for x in problems if not is_files_fault(x.kind) or (x.kind == "missing" and was_there)
    ]
    if failures:
        error = DecodeError(
            f"{out} is unfinished, as {len(failures):,} file(s) could not be read that may "
            f"well be intact: {failures[0].message}. Remove the cause and run the same {command} "
            "again, which keeps the finished files; exclude= drops a file on purpose"
        )
        error.kind = failures[0].kind
        raise error


def _run_staged(
    function: Callable[[Any, Path], Any],
    command: str,
    root: Path,
    settings: files.Settings | None,
    pending: tuple[Task[Any], list[str | None]],
) -> tuple[JournalLine, Path] | Problem:
    """Run one task in a worker. Its files stay in a folder of their own until they are committed."""
    task, stamps = pending
    with files.access(settings, reads_media=True), writing(command, root / task.name):
        staging = new_staging(root)
        try:
            # The hashes come first, so that a source that changes meanwhile is redone next time.
            hashes = [hash_if_readable(path) for path in task.sources]
            value = json.loads(json.dumps(function(task.work, staging)))
        except (DecodeError, MetadataError) as error:
            shutil.rmtree(staging)
            return Problem.of(task.blamed_path, error)
        written = staged_files(staging)
    return JournalLine(task.name, task.key, stamps, hashes, written, value), staging
